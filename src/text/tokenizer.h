/* What the library needs of a tokenizer beyond the public functions. */
#ifndef PIPPIN_TEXT_TOKENIZER_H
#define PIPPIN_TEXT_TOKENIZER_H

#include "base/buffer.h"
#include "base/text_range.h"
#include "pippin/tokenizer.h"

typedef struct {
    unsigned flags; /* PIPPIN_ENCODE_* */
    /* In order and disjoint. A token that overlaps a range whose origin may not spell it stays text. The ranges do not
     * cut the text, so where they hold no such token the ids are those of the text without them. */
    const pippin_text_range *plain;
    size_t plain_count;
    /* The ids that the caller has room for, or 0. It may get up to twice as many, to say how many there are; past that
     * the work stops with PIPPIN_ERR_LIMIT. */
    size_t room;
} pippin_encode_rules;

/* Appends int32_t ids to `ids`, which keeps its former content on failure. That content counts against the room. */
pippin_status pippin_tokenizer_append(const pippin_tokenizer *tokenizer, const char *text, size_t size,
                                      pippin_encode_rules rules, pippin_buffer *ids, pippin_error *err);

/* How many tokens PIPPIN_ENCODE_ADD_SPECIAL puts before a text, or `after` it. */
size_t pippin_tokenizer_wrapping(const pippin_tokenizer *tokenizer, bool after);

/* What a token adds to a text, inside it or as its `first` token. `bytes` is NULL for an id without a token. */
typedef struct {
    const char *bytes;
    size_t size;
    bool is_fallback; /* It is one byte, spelled <0xNN>. */
} pippin_token_text;
pippin_token_text pippin_tokenizer_token_text(const pippin_tokenizer *tokenizer, int32_t id, bool first);

/* How many times `*byte` is dropped from the start of a decoded text. */
size_t pippin_tokenizer_stripped(const pippin_tokenizer *tokenizer, char *byte);

/* Makes a mark of every added token in `text`, which a template writes. Call it before the tokenizer is shared. */
void pippin_tokenizer_add_marks(pippin_tokenizer *tokenizer, const char *text, size_t size);

#endif
