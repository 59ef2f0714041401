#include "text/stream.h"
#include "text/tokenizer/parts.h"

static const pippin_token_entry *token_for(const pippin_tokenizer *tokenizer, int32_t id) {
    const pippin_vocabulary *vocabulary = &tokenizer->vocabulary;
    return id >= 0 && id < vocabulary->size && vocabulary->tokens[id].exists ? &vocabulary->tokens[id] : NULL;
}

int32_t pippin_tokenizer_vocab_size(const pippin_tokenizer *tokenizer) { return tokenizer->vocabulary.size; }

pippin_token_text pippin_tokenizer_token_text(const pippin_tokenizer *tokenizer, int32_t id, bool first) {
    if (!token_for(tokenizer, id)) return (pippin_token_text){0};
    const pippin_vocabulary *table = first ? tokenizer->decoder.first : tokenizer->decoder.later;
    const pippin_token_entry *token = &table->tokens[id];
    return (pippin_token_text){.bytes = pippin_buffer_text(&table->bytes) + token->offset,
                               .size = token->size,
                               .is_fallback = token->literal && !table->byte_level};
}

size_t pippin_tokenizer_stripped(const pippin_tokenizer *tokenizer, char *byte) {
    *byte = tokenizer->decoder.strip;
    return tokenizer->decoder.strip_count;
}

const char *pippin_tokenizer_token_bytes(const pippin_tokenizer *tokenizer, int32_t id, size_t *size) {
    pippin_token_text text = pippin_tokenizer_token_text(tokenizer, id, false);
    *size = text.size;
    return text.bytes;
}

int32_t pippin_tokenizer_token_id(const pippin_tokenizer *tokenizer, const char *text, size_t size) {
    if (!text) return -1;
    const pippin_vocabulary *vocabulary = &tokenizer->vocabulary;
    int32_t id = pippin_vocabulary_find(vocabulary, text, size, true);
    if (id < 0) id = pippin_vocabulary_find(vocabulary, text, size, false);
    if (vocabulary->byte_level || (id >= 0 && vocabulary->tokens[id].added)) return id;
    id = pippin_vocabulary_find(tokenizer->decoder.later, text, size, false);
    return id >= 0 ? id : pippin_vocabulary_find(tokenizer->decoder.later, text, size, true);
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
    pippin_detokenizer_free(&stream);
    size_t bytes = out.size;
    PIPPIN_TRY(pippin_buffer_take(&out, text, err));
    if (size) *size = bytes;
    return PIPPIN_OK;
}
