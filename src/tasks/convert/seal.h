/* The card and the examples are there to be edited, so no inventory lists them. Each ends in a comment with a checksum
 * of the rest instead, which tells a later conversion whether it is still as pippin wrote it. */
#ifndef PIPPIN_TASKS_CONVERT_SEAL_H
#define PIPPIN_TASKS_CONVERT_SEAL_H

#include "base/buffer.h"

/* Adds the last line. The ending of `name` says how a comment is spelled. */
pippin_status pippin_seal(pippin_buffer *text, const char *name, pippin_error *err);
/* Fails unless the file is as it was sealed. */
pippin_status pippin_seal_check(const char *path);

#endif
