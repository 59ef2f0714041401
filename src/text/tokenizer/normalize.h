/* The normaliser: steps that each rewrite the whole text. */
#ifndef PIPPIN_TEXT_TOKENIZER_NORMALIZE_H
#define PIPPIN_TEXT_TOKENIZER_NORMALIZE_H

#include "base/json.h"
#include "text/tokenizer/pattern.h"

enum { PIPPIN_MAX_NORMALIZER_STEPS = 32 };

/* A zeroed normaliser changes nothing. */
typedef struct {
    struct pippin_normalizer_step *steps;
    size_t count;
    pippin_arena arena;
} pippin_normalizer;

pippin_status pippin_normalizer_read(pippin_normalizer *normalizer, const pippin_json *step, pippin_error *err);
void pippin_normalizer_free(pippin_normalizer *normalizer);

/* One thread's state. The caller sets the first two fields, and frees the buffers. */
typedef struct {
    const pippin_normalizer *normalizer;
    pippin_searcher *searcher;
    pippin_buffer text, spare; /* The result, and the step before it. */
} pippin_normalizer_run;

/* Leaves the normal form of valid UTF-8 in `run->text`, and moves `ranges`, whose edges are in order and between
 * characters, to what their text became. No character is composed across an edge. */
pippin_status pippin_normalize(pippin_normalizer_run *run, const char *text, size_t size, pippin_text_range *ranges,
                               size_t range_count, pippin_error *err);

/* How many bytes of the normal form the reference traces back to the first character of `text`. Uses `run->text`. */
pippin_status pippin_normalized_head(pippin_normalizer_run *run, const char *text, size_t *head, pippin_error *err);

#endif
