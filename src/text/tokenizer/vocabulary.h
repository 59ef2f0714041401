/* Tokens by id and by their bytes. The file spells each byte as a printable character; that is undone once, here. */
#ifndef PIPPIN_TEXT_TOKENIZER_VOCABULARY_H
#define PIPPIN_TEXT_TOKENIZER_VOCABULARY_H

#include "base/json.h"

enum {
    PIPPIN_TOKEN_ID_BITS = 21,
    PIPPIN_MAX_TOKEN_ID = (1 << PIPPIN_TOKEN_ID_BITS) - 2,
    PIPPIN_MAX_TOKEN_BYTES = 65535
};

typedef struct {
    uint32_t offset;
    uint16_t size;
    bool exists : 1;
    bool special : 1;
    bool mark : 1;    /* See pippin_text_origin. */
    bool literal : 1; /* Not spelled in stand-ins, so merging never yields it. */
} pippin_token_entry;

typedef struct {
    pippin_token_entry *tokens;
    int32_t size; /* One more than the largest id. */
    pippin_buffer bytes;
    uint32_t *slots; /* Open addressing: some bits of the hash above id + 1, or 0. */
    size_t slot_mask;
} pippin_vocabulary;

/* Reads "vocab", and leaves room for `extra` more tokens whose ids follow on. */
pippin_status pippin_vocabulary_read(pippin_vocabulary *vocabulary, const pippin_json *vocab, size_t extra,
                                     pippin_error *err);
pippin_status pippin_vocabulary_add(pippin_vocabulary *vocabulary, int64_t id, const char *bytes, size_t size,
                                    bool literal, pippin_error *err);
void pippin_vocabulary_free(pippin_vocabulary *vocabulary);

/* The id, or -1. */
int32_t pippin_vocabulary_find(const pippin_vocabulary *vocabulary, const char *bytes, size_t size, bool literal);
/* The same for a token as the file spells it. Running out of memory shows in `scratch`. */
int32_t pippin_vocabulary_find_spelled(const pippin_vocabulary *vocabulary, const char *spelling, size_t size,
                                       pippin_buffer *scratch);

#endif
