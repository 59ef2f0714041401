/* The added tokens that tokenizer.json and its side files list, in the order in which transformers adds them. */
#ifndef PIPPIN_TEXT_TOKENIZER_LISTING_H
#define PIPPIN_TEXT_TOKENIZER_LISTING_H

#include "text/side_files.h"

typedef enum {
    PIPPIN_LISTED_OWN,      /* In tokenizer.json. */
    PIPPIN_LISTED_NUMBERED, /* With an id, in a side file. It replaces a token with the same text. */
    PIPPIN_LISTED_NAMED     /* As "eos_token" or among the extra special tokens. It replaces nothing. */
} pippin_listing_kind;

typedef struct {
    pippin_listing_kind kind;
    const pippin_json *token; /* A string, or an object with "content" and flags. */
    int64_t id;               /* Of a NUMBERED one. It only gives the order. */
    size_t place;             /* Makes that order stable. */
} pippin_listed_token;

/* Fills the empty `list` with pippin_listed_token. `own` is tokenizer.json's "added_tokens": an array, or NULL. */
pippin_status pippin_list_added_tokens(pippin_arena *arena, const pippin_json *own, const pippin_side_files *files,
                                       pippin_buffer *list, pippin_error *err);

#endif
