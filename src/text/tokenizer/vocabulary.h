/* Tokens by id and by their bytes. A byte-level file spells each byte as a printable character, its stand-in; that is
 * undone once, here. */
#ifndef PIPPIN_TEXT_TOKENIZER_VOCABULARY_H
#define PIPPIN_TEXT_TOKENIZER_VOCABULARY_H

#include "base/json.h"

enum {
    PIPPIN_TOKEN_ID_BITS = 21,
    PIPPIN_MAX_TOKEN_ID = (1 << PIPPIN_TOKEN_ID_BITS) - 2,
    PIPPIN_MAX_TOKEN_BYTES = 65535,
    PIPPIN_MAX_FINDS = 96
};

typedef struct {
    uint32_t offset;
    uint16_t size;
    bool exists : 1;
    bool special : 1;
    bool mark : 1;    /* See pippin_text_origin. */
    bool literal : 1; /* Not the model's, or not spelled in stand-ins: the model never yields it. */
    bool added : 1;
    bool normalized : 1; /* An added token that is looked for after normalisation. */
} pippin_token_entry;

typedef struct {
    pippin_token_entry *tokens;
    int32_t size; /* One more than the largest id. */
    pippin_buffer bytes;
    uint32_t *slots; /* Open addressing: some bits of the hash above id + 1, or 0. */
    size_t slot_mask;
    size_t longest; /* The most bytes in a token. */
    bool byte_level;
    uint8_t *beginnings; /* A bit, by a hash of some bytes: a longer token may start with them. */
    size_t beginning_mask;
} pippin_vocabulary;

/* Reads "vocab", an object of ids or a list of [token, score], and leaves room for `extra` more tokens whose ids follow
 * on. `byte_level` is set first. */
pippin_status pippin_vocabulary_read(pippin_vocabulary *vocabulary, const pippin_json *vocab, size_t extra,
                                     pippin_error *err);
/* Makes room for ids below `ids`, and for `findable` tokens to be looked up. With 0, none can be. */
pippin_status pippin_vocabulary_allocate(pippin_vocabulary *vocabulary, size_t ids, size_t findable, pippin_error *err);
pippin_status pippin_vocabulary_add(pippin_vocabulary *vocabulary, int64_t id, const char *bytes, size_t size,
                                    bool literal, pippin_error *err);
void pippin_vocabulary_free(pippin_vocabulary *vocabulary);

typedef struct {
    const char *text;
    size_t size;
} pippin_token_stem;
#define PIPPIN_NO_STEM ((pippin_token_stem){"", 0})

/* The id, or -1. */
int32_t pippin_vocabulary_find(const pippin_vocabulary *vocabulary, const char *bytes, size_t size, bool literal);
/* The same for up to PIPPIN_MAX_FINDS tokens as the file spells them. Running out of memory shows in `scratch`. */
void pippin_vocabulary_find_many(const pippin_vocabulary *vocabulary, const pippin_token_stem *spellings, size_t count,
                                 pippin_buffer *scratch, int32_t *ids);

/* The token <0xNN> of byte fallback, or -1. */
int32_t pippin_vocabulary_find_byte(const pippin_vocabulary *vocabulary, int byte);

/* Appends the stand-ins of some bytes. */
void pippin_spell_bytes(const char *bytes, size_t size, pippin_buffer *spelling);
/* Leaves in `bytes` what a spelling (valid UTF-8) stands for. False when that is its own text, or memory ran out. */
bool pippin_unspell_bytes(const char *spelling, size_t size, pippin_buffer *bytes);

/* Finds the tokens that are a stem followed by a start of some text, shortest first. */
typedef struct {
    const pippin_vocabulary *vocabulary;
    pippin_token_stem stem;
    const char *text;
    size_t size, limit; /* The bytes of the text in the last token found, and in any. */
    uint64_t hash;
} pippin_token_search;

/* Not for a byte-level vocabulary. `text` is valid UTF-8. */
pippin_token_search pippin_token_search_start(const pippin_vocabulary *vocabulary, pippin_token_stem stem,
                                              const char *text, size_t size);
int32_t pippin_token_search_next(pippin_token_search *search); /* -1 after the last. */

#endif
