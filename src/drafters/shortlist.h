/* The part of the vocabulary that a request drafts from, in whole panels of the head. Tokenizers number their tokens
 * roughly by frequency, so it starts with the lowest ids. It gains the panel of each token in the text, and when those
 * are often new, as in another language, the run of lowest ids doubles. */
#ifndef PIPPIN_DRAFTERS_SHORTLIST_H
#define PIPPIN_DRAFTERS_SHORTLIST_H

#include "base/arena.h"

typedef struct {
    size_t vocab_size, first_ids;
    bool *listed;    /* By panel. */
    int32_t *panels; /* Ascending. */
    size_t count;
    size_t leading; /* Panels in the run of lowest ids. */
    size_t seen;    /* Tokens of the text. */
    size_t debt;    /* Rises with each token that was not listed, and falls with the others. */
} pippin_shortlist;

/* How many of the lowest ids a list starts with, when `asked` for so many, or for 0. */
size_t pippin_shortlist_start(size_t vocab_size, size_t asked);
/* False when out of memory. */
bool pippin_shortlist_init(pippin_shortlist *list, pippin_arena *arena, size_t vocab_size, size_t first_ids);
void pippin_shortlist_restart(pippin_shortlist *list);
/* The text has only grown since the last call. */
void pippin_shortlist_grow(pippin_shortlist *list, const int32_t *tokens, size_t length);
void pippin_shortlist_join(pippin_shortlist *list, const pippin_shortlist *other); /* Adds its panels. */

size_t pippin_shortlist_size(const pippin_shortlist *list); /* In ids. */
int32_t pippin_shortlist_id(const pippin_shortlist *list, size_t index);
/* From a row of logits for the ids of `whole`, which includes the list, to one for its own. */
void pippin_shortlist_select(const pippin_shortlist *list, const pippin_shortlist *whole, const float *row, float *out);

#endif
