#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { ID_MASK = (1 << PIPPIN_TOKEN_ID_BITS) - 1 };

/* Visible Latin-1 characters stand for themselves; the other 68 bytes, in order, are U+0100 and up. */
static int byte_for(uint32_t code) {
    if (code < 0x100) return code <= ' ' || (code >= 0x7f && code <= 0xa0) || code == 0xad ? -1 : (int)code;
    int place = (int)code - 0x100;
    return place <= ' ' ? place : place < 67 ? place - 33 + 0x7f : place == 67 ? 0xad : -1;
}

/* Leaves in `bytes` what a spelling (valid UTF-8) stands for. False when that is its own text, or memory ran out. */
static bool unspell(const char *spelling, size_t size, pippin_buffer *bytes) {
    pippin_buffer_truncate(bytes, 0);
    char *out = pippin_buffer_extend(bytes, size);
    if (!out) return false;
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (uint8_t)spelling[at++];
        if (code >= 0xe0) return false;
        if (code >= 0x80) code = (code & 0x1f) << 6 | (spelling[at++] & 0x3f);
        int byte = byte_for(code);
        if (byte < 0) return false;
        out[count++] = (char)byte;
    }
    pippin_buffer_truncate(bytes, count);
    return true;
}

/* The slot that holds this token, or the empty one where it belongs. */
static uint32_t *find_slot(const pippin_vocabulary *vocabulary, const char *bytes, size_t size, bool literal,
                           uint32_t *tag) {
    uint64_t hash = pippin_hash(PIPPIN_HASH_START, bytes, size);
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15u;
    *tag = (uint32_t)hash & ~(uint32_t)ID_MASK;
    for (size_t at = hash >> 40;; at++) {
        uint32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (!*slot) return slot;
        if ((*slot & ~(uint32_t)ID_MASK) != *tag) continue;
        const pippin_token_entry *token = &vocabulary->tokens[(*slot & ID_MASK) - 1];
        if (token->size == size && token->literal == literal &&
            !memcmp(vocabulary->bytes.data + token->offset, bytes, size))
            return slot;
    }
}

int32_t pippin_vocabulary_find(const pippin_vocabulary *vocabulary, const char *bytes, size_t size, bool literal) {
    uint32_t tag;
    return (int32_t)(*find_slot(vocabulary, bytes, size, literal, &tag) & ID_MASK) - 1;
}

int32_t pippin_vocabulary_find_spelled(const pippin_vocabulary *vocabulary, const char *spelling, size_t size,
                                       pippin_buffer *scratch) {
    if (!unspell(spelling, size, scratch)) return pippin_vocabulary_find(vocabulary, spelling, size, true);
    return pippin_vocabulary_find(vocabulary, scratch->data, scratch->size, false);
}

pippin_status pippin_vocabulary_add(pippin_vocabulary *vocabulary, int64_t id, const char *bytes, size_t size,
                                    bool literal, pippin_error *err) {
    if (size > PIPPIN_MAX_TOKEN_BYTES || vocabulary->bytes.size > INT32_MAX)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "token %" PRId64 " has %zu bytes; the limit is %d, and 2 GiB for all",
                           id, size, PIPPIN_MAX_TOKEN_BYTES);
    if (vocabulary->tokens[id].exists)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "two tokens have the id %" PRId64, id);
    pippin_token_entry token = {(uint32_t)vocabulary->bytes.size, (uint16_t)size, .exists = true, .literal = literal};
    pippin_buffer_add(&vocabulary->bytes, bytes, size);
    PIPPIN_TRY(pippin_buffer_status(&vocabulary->bytes, err));
    uint32_t tag, *slot = find_slot(vocabulary, bytes, size, literal, &tag);
    *slot = tag | (uint32_t)(id + 1);
    vocabulary->tokens[id] = token;
    if (id >= vocabulary->size) vocabulary->size = (int32_t)id + 1;
    return PIPPIN_OK;
}

static pippin_status allocate(pippin_vocabulary *vocabulary, const pippin_json *vocab, size_t extra,
                              pippin_error *err) {
    size_t ids = vocab->count, slots = 2;
    for (size_t i = 0; i < vocab->count; i++) {
        int64_t id;
        if (!pippin_json_int(&vocab->members[i].value, &id) || id < 0)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "entry %zu of the vocabulary has no valid id", i);
        ids = pippin_max(ids, (size_t)id + 1);
    }
    if (ids + extra - 1 > PIPPIN_MAX_TOKEN_ID)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "token ids reach %zu; the limit is %d", ids + extra - 1,
                           PIPPIN_MAX_TOKEN_ID);
    while (slots < 2 * (vocab->count + extra)) slots *= 2;
    vocabulary->tokens = calloc(ids + extra, sizeof *vocabulary->tokens);
    vocabulary->slots = calloc(slots, sizeof *vocabulary->slots);
    vocabulary->slot_mask = slots - 1;
    return vocabulary->tokens && vocabulary->slots ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_vocabulary_read(pippin_vocabulary *vocabulary, const pippin_json *vocab, size_t extra,
                                     pippin_error *err) {
    if (!pippin_json_is(vocab, PIPPIN_JSON_OBJECT) || !vocab->count)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model has no vocabulary");
    PIPPIN_TRY(allocate(vocabulary, vocab, extra, err));
    pippin_buffer bytes = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < vocab->count && status == PIPPIN_OK; i++) {
        const pippin_json_member *entry = &vocab->members[i];
        int64_t id = 0;
        pippin_json_int(&entry->value, &id);
        if (unspell(entry->key, entry->key_size, &bytes))
            status = pippin_vocabulary_add(vocabulary, id, bytes.data, bytes.size, false, err);
        else if (bytes.failed)
            status = pippin_fail_nomem(err);
        else
            status = pippin_vocabulary_add(vocabulary, id, entry->key, entry->key_size, true, err);
    }
    pippin_buffer_free(&bytes);
    return status;
}

void pippin_vocabulary_free(pippin_vocabulary *vocabulary) {
    free(vocabulary->tokens);
    free(vocabulary->slots);
    pippin_buffer_free(&vocabulary->bytes);
}
