/* Drafts what followed the text's own end when that last occurred, which suits copying, editing and quoting. */
#ifndef PIPPIN_DRAFTERS_LOOKUP_H
#define PIPPIN_DRAFTERS_LOOKUP_H

#include "drafters/draft.h"

typedef struct pippin_lookup pippin_lookup; /* An index of one request's text. */

pippin_lookup *pippin_lookup_create(size_t context); /* NULL when out of memory. It goes to free(). */
void pippin_lookup_restart(pippin_lookup *lookup);
/* Adds nothing where there is no match. The text has only grown since the last call. */
void pippin_lookup_draft(pippin_lookup *lookup, pippin_draft *draft);

#endif
