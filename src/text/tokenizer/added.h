/* Added tokens: found in the text before it is split, leftmost and longest first. */
#ifndef PIPPIN_TEXT_TOKENIZER_ADDED_H
#define PIPPIN_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer.h"
#include "text/tokenizer/listing.h"
#include "text/tokenizer/normalize.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    const char *text;
    size_t size;
    int32_t id;
    bool single_word, strip_left, strip_right;
} pippin_added_token;

typedef struct {
    pippin_added_token *tokens; /* Sorted bytewise. */
    size_t count;
    bool first_bytes[256];
} pippin_added_set;

typedef struct {
    pippin_added_set raw, normalized; /* Looked for before and after normalisation. */
    pippin_added_set written;         /* All of them, as a template spells them. */
    bool normalizes_marks;            /* `normalized` has a mark or a special token. */
    pippin_arena arena;
} pippin_added_tokens;

/* Enters the new tokens of `list` in `vocabulary`, which has room for them. `next_id` is the number of tokens that it
 * holds. */
pippin_status pippin_added_tokens_read(pippin_added_tokens *added, const pippin_listed_token *list, size_t count,
                                       const pippin_normalizer *normalizer, pippin_vocabulary *vocabulary,
                                       int32_t next_id, pippin_error *err);

/* Makes a mark of each token in `text`, unless it is white space. */
void pippin_added_mark(pippin_added_tokens *added, pippin_vocabulary *vocabulary, const char *text, size_t size);

/* The next token spelled at or after `from`, or NULL. */
const pippin_added_token *pippin_added_find(const pippin_added_set *set, const char *text, size_t size, size_t from,
                                            pippin_text_range *match);

/* Applies the token's flags: false if it must be a whole word and is not; else widens `match` over the white space that
 * the token swallows. The text before `done` has been encoded already. */
bool pippin_added_claim(const pippin_added_token *token, const char *text, size_t size, size_t done,
                        pippin_text_range *match);

#endif
