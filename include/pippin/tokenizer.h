/* Text to token ids and back, as a tokenizer.json describes. Include <pippin.h>, not this file. */
#ifndef PIPPIN_TOKENIZER_H
#define PIPPIN_TOKENIZER_H

#include "pippin/core.h"

typedef struct pippin_tokenizer pippin_tokenizer; /* Immutable, so threads may share one. */

/* Flags of pippin_tokenizer_encode. Both together give the default of the `tokenizers` library. */
enum {
    PIPPIN_ENCODE_PARSE_SPECIAL = 1, /* "<|im_end|>" in the text is that control token; otherwise it is plain text. */
    PIPPIN_ENCODE_ADD_SPECIAL = 2    /* Adds what the file's post-processor puts around a text, such as BOS. */
};

/* Flags of pippin_tokenizer_decode. */
enum { PIPPIN_DECODE_SKIP_SPECIAL = 1 };

/* `path` is a tokenizer.json, or a folder that holds one or else vocab.json and merges.txt. Tokens that the files
 * beside it add are read too. PIPPIN_ERR_FORMAT means a damaged file; PIPPIN_ERR_UNSUPPORTED a valid one that needs a
 * step named in `err`. The files are not needed afterwards. */
PIPPIN_API pippin_status pippin_tokenizer_open(const char *path, pippin_tokenizer **out, pippin_error *err);
PIPPIN_API void pippin_tokenizer_close(pippin_tokenizer *tokenizer);

/* Encodes `size` bytes, which may hold NULs. Invalid UTF-8 is PIPPIN_ERR_ARGUMENT. Free `*ids` with pippin_free. */
PIPPIN_API pippin_status pippin_tokenizer_encode(const pippin_tokenizer *tokenizer, const char *text, size_t size,
                                                 unsigned flags, int32_t **ids, size_t *count, pippin_error *err);

/* The same, but more than `max_tokens` ids are PIPPIN_ERR_LIMIT, and a text far past that is not encoded to its end.
 * 0: no limit. */
PIPPIN_API pippin_status pippin_tokenizer_encode_at_most(const pippin_tokenizer *tokenizer, const char *text,
                                                         size_t size, unsigned flags, size_t max_tokens, int32_t **ids,
                                                         size_t *count, pippin_error *err);

/* `*text` is valid UTF-8, with U+FFFD for broken characters, and ends in a NUL; free it with pippin_free. `size` may be
 * NULL. An id without a token gives no text, since models pad their tables; a negative one is PIPPIN_ERR_ARGUMENT. */
PIPPIN_API pippin_status pippin_tokenizer_decode(const pippin_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                                 unsigned flags, char **text, size_t *size, pippin_error *err);

/* One more than the largest id, added tokens included. A model's table may be longer. */
PIPPIN_API int32_t pippin_tokenizer_vocab_size(const pippin_tokenizer *tokenizer);

/* The bytes that a token stands for inside a text: maybe part of a character, and not followed by a NUL. They live as
 * long as the tokenizer. NULL, with a `*size` of 0, for an id without a token. */
PIPPIN_API const char *pippin_tokenizer_token_bytes(const pippin_tokenizer *tokenizer, int32_t id, size_t *size);

/* The id of the one token that stands for exactly these bytes, such as "<|im_end|>" or " yes", or -1. */
PIPPIN_API int32_t pippin_tokenizer_token_id(const pippin_tokenizer *tokenizer, const char *text, size_t size);

/* Whether the file marks this id as a special (control) token. */
PIPPIN_API bool pippin_tokenizer_is_special(const pippin_tokenizer *tokenizer, int32_t id);

#endif
