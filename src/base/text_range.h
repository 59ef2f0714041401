/* Where the parts of a prompt came from. Templates say so, and tokenizers act on it. */
#ifndef PIPPIN_BASE_TEXT_RANGE_H
#define PIPPIN_BASE_TEXT_RANGE_H

#include <stddef.h>

/* Who wrote a part of a prompt, which decides what it may spell. A mark is an added token that gives a prompt its
 * structure without being flagged special, as <think> and <tool_call> do. */
typedef enum {
    PIPPIN_FROM_TEMPLATE, /* Any token. */
    PIPPIN_FROM_AUTHOR,   /* A system prompt or the model's own words: marks, but no special token. */
    PIPPIN_FROM_STRANGER  /* A user, a tool or a document: neither. */
} pippin_text_origin;

typedef struct {
    size_t begin, end; /* Byte offsets; `end` is exclusive. */
    pippin_text_origin origin;
} pippin_text_range;

#endif
