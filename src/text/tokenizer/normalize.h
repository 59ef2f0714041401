/* The Unicode normal forms. */
#ifndef PIPPIN_TEXT_TOKENIZER_NORMALIZE_H
#define PIPPIN_TEXT_TOKENIZER_NORMALIZE_H

#include "base/json.h"

/* Any sequence of normal forms comes down to one. A zeroed normaliser changes nothing. */
typedef struct {
    bool active, compatibility, compose;
} pippin_normalizer;

pippin_status pippin_normalizer_read(pippin_normalizer *normalizer, const pippin_json *step, pippin_error *err);

/* Appends the normal form of valid UTF-8 to `out`. */
void pippin_normalize(const pippin_normalizer *normalizer, const char *text, size_t size, pippin_buffer *out);

#endif
