#include "text/stream.h"
#include "text/tokenizer/parts.h"

static const pippin_token_entry *token_for(const pippin_tokenizer *tokenizer, int32_t id) {
    const pippin_vocabulary *vocabulary = &tokenizer->vocabulary;
    return id >= 0 && id < vocabulary->size && vocabulary->tokens[id].exists ? &vocabulary->tokens[id] : NULL;
}

int32_t pippin_tokenizer_vocab_size(const pippin_tokenizer *tokenizer) { return tokenizer->vocabulary.size; }

const char *pippin_tokenizer_token_bytes(const pippin_tokenizer *tokenizer, int32_t id, size_t *size) {
    const pippin_token_entry *token = token_for(tokenizer, id);
    *size = token ? token->size : 0;
    return token ? tokenizer->vocabulary.bytes.data + token->offset : NULL;
}

int32_t pippin_tokenizer_token_id(const pippin_tokenizer *tokenizer, const char *text, size_t size) {
    if (!text) return -1;
    int32_t added = pippin_vocabulary_find(&tokenizer->vocabulary, text, size, true);
    return added >= 0 ? added : pippin_vocabulary_find(&tokenizer->vocabulary, text, size, false);
}

bool pippin_tokenizer_is_special(const pippin_tokenizer *tokenizer, int32_t id) {
    const pippin_token_entry *token = token_for(tokenizer, id);
    return token && token->special;
}

pippin_status pippin_tokenizer_decode(const pippin_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                      unsigned flags, char **text, size_t *size, pippin_error *err) {
    *text = NULL;
    if (size) *size = 0;
    if (flags & ~(unsigned)PIPPIN_DECODE_SKIP_SPECIAL)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown decoding flags %#x", flags);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the token id %d is negative", ids[i]);
    pippin_buffer out = {0};
    pippin_detokenizer stream = {.tokenizer = tokenizer, .skip_special = flags & PIPPIN_DECODE_SKIP_SPECIAL};
    for (size_t i = 0; i < count; i++) pippin_detokenizer_push(&stream, ids[i], &out);
    pippin_detokenizer_finish(&stream, &out);
    size_t bytes = out.size;
    PIPPIN_TRY(pippin_buffer_take(&out, text, err));
    if (size) *size = bytes;
    return PIPPIN_OK;
}
