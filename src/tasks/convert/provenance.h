/* Where a release comes from, as its report records it. No local path goes in. */
#ifndef PIPPIN_TASKS_CONVERT_PROVENANCE_H
#define PIPPIN_TASKS_CONVERT_PROVENANCE_H

#include "tasks/convert/conversion.h"

/* Puts "source", with the licence that the card of the source, or else of its base, names. */
pippin_status pippin_put_source(pippin_conversion *conversion);
/* Puts "command", which makes the same release again. It has only the options that can change a byte. */
pippin_status pippin_put_command(pippin_conversion *conversion);

#endif
