/* The merges of byte-pair encoding: their table, and applying them to a run of tokens. */
#ifndef PIPPIN_TEXT_TOKENIZER_MERGES_H
#define PIPPIN_TEXT_TOKENIZER_MERGES_H

#include "text/tokenizer/vocabulary.h"

enum { PIPPIN_MAX_MERGES = 1 << 22 };

typedef struct {
    uint64_t *pairs; /* Open addressing: the result's id + 1 above the left and right ids, or 0. */
    uint32_t *ranks; /* Beside `pairs`. */
    size_t capacity;
} pippin_merges;

/* The table lives in `arena`. */
pippin_status pippin_merges_read(pippin_merges *merges, pippin_arena *arena, const pippin_vocabulary *vocabulary,
                                 const pippin_json *list, pippin_error *err);

/* The two tokens that the merge in a slot joins. False for an empty slot. */
bool pippin_merges_at(const pippin_merges *merges, size_t slot, int32_t *left, int32_t *right);

/* Merges the int32_t ids from byte `start` of `ids` on, in place. `scratch` takes 36 bytes for each. Running out of
 * memory shows in `ids`. */
void pippin_merges_apply(const pippin_merges *merges, pippin_buffer *ids, size_t start, pippin_buffer *scratch);

#endif
