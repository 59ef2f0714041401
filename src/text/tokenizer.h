/* What the library needs of a tokenizer beyond the public functions. */
#ifndef PIPPIN_TEXT_TOKENIZER_H
#define PIPPIN_TEXT_TOKENIZER_H

#include "base/buffer.h"
#include "pippin/tokenizer.h"

typedef struct {
    size_t begin, end; /* Byte offsets; `end` is exclusive. */
} pippin_text_range;

/* Appends int32_t ids to `ids`, which keeps its former content on failure. `flags` are PIPPIN_ENCODE_*.
 *
 * A special token that overlaps one of the `plain` ranges (in order, disjoint; NULL for none) stays text. The ranges do
 * not cut the text, so where they hold no special token the ids are those of the text without them. */
pippin_status pippin_tokenizer_append(const pippin_tokenizer *tokenizer, const char *text, size_t size, unsigned flags,
                                      const pippin_text_range *plain, size_t plain_count, pippin_buffer *ids,
                                      pippin_error *err);

#endif
