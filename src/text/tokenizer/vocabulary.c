#include "text/tokenizer/vocabulary.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "text/tokenizer/unicode.h"

enum { ID_MASK = (1 << PIPPIN_TOKEN_ID_BITS) - 1 };

/* Visible Latin-1 characters stand for themselves; the other 68 bytes, in order, are U+0100 and up. */
static int byte_for(uint32_t code) {
    if (code < 0x100) return code <= ' ' || (code >= 0x7f && code <= 0xa0) || code == 0xad ? -1 : (int)code;
    int place = (int)code - 0x100;
    return place <= ' ' ? place : place < 67 ? place - 33 + 0x7f : place == 67 ? 0xad : -1;
}

void pippin_spell_bytes(const char *bytes, size_t size, pippin_buffer *spelling) {
    for (size_t i = 0; i < size; i++) {
        uint32_t code = (uint8_t)bytes[i];
        if (byte_for(code) < 0) code = 0x100 + (code <= ' ' ? code : code == 0xad ? 67 : code - 0x7f + 33);
        char text[4];
        pippin_buffer_add(spelling, text, pippin_utf8_encode(code, text));
    }
}

/* Returns the number of bytes, or SIZE_MAX for a spelling that is its own text. */
static size_t unspell(const char *spelling, size_t size, char *out) {
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (uint8_t)spelling[at++];
        if (code >= 0xe0) return SIZE_MAX;
        if (code >= 0x80) code = (code & 0x1f) << 6 | (spelling[at++] & 0x3f);
        int byte = byte_for(code);
        if (byte < 0) return SIZE_MAX;
        out[count++] = (char)byte;
    }
    return count;
}

bool pippin_unspell_bytes(const char *spelling, size_t size, pippin_buffer *bytes) {
    pippin_buffer_truncate(bytes, 0);
    char *out = pippin_buffer_extend(bytes, size);
    size_t count = out ? unspell(spelling, size, out) : SIZE_MAX;
    if (count != SIZE_MAX) pippin_buffer_truncate(bytes, count);
    return count != SIZE_MAX;
}

static uint64_t mix(uint64_t hash) { return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15u; }

/* A token in two parts, with its mixed hash. */
typedef struct {
    pippin_token_stem stem;
    const char *bytes;
    size_t size;
    bool literal;
    uint64_t hash;
} token_key;

static token_key key_of(const char *bytes, size_t size, bool literal) {
    return (token_key){PIPPIN_NO_STEM, bytes, size, literal, mix(pippin_hash(PIPPIN_HASH_START, bytes, size))};
}

static uint32_t tag_of(token_key key) { return (uint32_t)key.hash & ~(uint32_t)ID_MASK; }

static const uint32_t *first_slot(const pippin_vocabulary *vocabulary, token_key key) {
    return &vocabulary->slots[key.hash >> 40 & vocabulary->slot_mask];
}

/* The slot that holds this token, or the empty one where it belongs. */
static inline uint32_t *find_slot(const pippin_vocabulary *vocabulary, token_key key) {
    for (size_t at = (size_t)(first_slot(vocabulary, key) - vocabulary->slots);; at++) {
        uint32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (!*slot) return slot;
        if ((*slot & ~(uint32_t)ID_MASK) != tag_of(key)) continue;
        const pippin_token_entry *token = &vocabulary->tokens[(*slot & ID_MASK) - 1];
        const char *bytes = vocabulary->bytes.data + token->offset;
        if (token->size == key.stem.size + key.size && token->literal == key.literal &&
            (!key.stem.size || !memcmp(bytes, key.stem.text, key.stem.size)) &&
            !memcmp(bytes + key.stem.size, key.bytes, key.size))
            return slot;
    }
}

int32_t pippin_vocabulary_find(const pippin_vocabulary *vocabulary, const char *bytes, size_t size, bool literal) {
    if (size > vocabulary->longest) return -1;
    return (int32_t)(*find_slot(vocabulary, key_of(bytes, size, literal)) & ID_MASK) - 1;
}

int32_t pippin_vocabulary_find_byte(const pippin_vocabulary *vocabulary, int byte) {
    char name[8];
    return pippin_vocabulary_find(vocabulary, name, (size_t)snprintf(name, sizeof name, "<0x%02X>", byte & 0xff),
                                  false);
}

static size_t beginning_of(const pippin_vocabulary *vocabulary, uint64_t mixed) {
    return mixed >> 32 & vocabulary->beginning_mask;
}

pippin_token_search pippin_token_search_start(const pippin_vocabulary *vocabulary, pippin_token_stem stem,
                                              const char *text, size_t size) {
    return (pippin_token_search){.vocabulary = vocabulary,
                                 .stem = stem,
                                 .text = text,
                                 .limit = pippin_min(size, vocabulary->longest),
                                 .hash = pippin_hash(PIPPIN_HASH_START, stem.text, stem.size)};
}

/* The hash grows by a character at a time, so the table and its filter serve as a trie. */
int32_t pippin_token_search_next(pippin_token_search *search) {
    const pippin_vocabulary *vocabulary = search->vocabulary;
    while (search->size < search->limit) {
        size_t length = pippin_character_size(search->text[search->size]);
        search->hash = pippin_hash(search->hash, search->text + search->size, length);
        search->size += length;
        token_key key = {search->stem, search->text, search->size, false, mix(search->hash)};
        size_t bit = beginning_of(vocabulary, key.hash);
        if (!(vocabulary->beginnings[bit / 8] >> bit % 8 & 1)) search->limit = 0;
        uint32_t slot = *find_slot(vocabulary, key);
        if (slot) return (int32_t)(slot & ID_MASK) - 1;
    }
    return -1;
}

static pippin_status index_beginnings(pippin_vocabulary *vocabulary, pippin_error *err) {
    size_t bytes = 2 * (vocabulary->slot_mask + 1);
    vocabulary->beginnings = calloc(bytes, 1);
    vocabulary->beginning_mask = 8 * bytes - 1;
    if (!vocabulary->beginnings) return pippin_fail_nomem(err);
    for (const pippin_token_entry *token = vocabulary->tokens; token < vocabulary->tokens + vocabulary->size; token++) {
        const char *text = vocabulary->bytes.data + token->offset;
        uint64_t hash = PIPPIN_HASH_START;
        for (size_t at = 1; at < token->size; at++) {
            hash = pippin_hash(hash, text + at - 1, 1);
            size_t bit = beginning_of(vocabulary, mix(hash));
            if ((text[at] & 0xc0) != 0x80) vocabulary->beginnings[bit / 8] |= 1 << bit % 8;
        }
    }
    return PIPPIN_OK;
}

/* A search waits for a slot, then for its token, then for the token's bytes. Here many wait at once. */
void pippin_vocabulary_find_many(const pippin_vocabulary *vocabulary, const pippin_token_stem *spellings, size_t count,
                                 pippin_buffer *scratch, int32_t *ids) {
    assert(count <= PIPPIN_MAX_FINDS);
    token_key keys[PIPPIN_MAX_FINDS];
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += spellings[i].size;
    pippin_buffer_truncate(scratch, 0);
    char *bytes = pippin_buffer_extend(scratch, total);
    if (!bytes) return;
    for (size_t i = 0; i < count; bytes += spellings[i++].size) {
        size_t size = vocabulary->byte_level ? unspell(spellings[i].text, spellings[i].size, bytes) : SIZE_MAX;
        keys[i] = size == SIZE_MAX ? key_of(spellings[i].text, spellings[i].size, vocabulary->byte_level)
                                   : key_of(bytes, size, false);
        __builtin_prefetch(first_slot(vocabulary, keys[i]));
    }
    for (size_t i = 0; i < count; i++) {
        ids[i] = (int32_t)pippin_max(*first_slot(vocabulary, keys[i]) & ID_MASK, 1) - 1;
        __builtin_prefetch(&vocabulary->tokens[ids[i]]);
    }
    for (size_t i = 0; i < count; i++) __builtin_prefetch(vocabulary->bytes.data + vocabulary->tokens[ids[i]].offset);
    for (size_t i = 0; i < count; i++) ids[i] = (int32_t)(*find_slot(vocabulary, keys[i]) & ID_MASK) - 1;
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
    token_key key = key_of(bytes, size, literal);
    if (vocabulary->slots) *find_slot(vocabulary, key) = tag_of(key) | (uint32_t)(id + 1);
    vocabulary->longest = pippin_max(vocabulary->longest, size);
    vocabulary->tokens[id] = token;
    if (id >= vocabulary->size) vocabulary->size = (int32_t)id + 1;
    return PIPPIN_OK;
}

pippin_status pippin_vocabulary_allocate(pippin_vocabulary *vocabulary, size_t ids, size_t findable,
                                         pippin_error *err) {
    if (ids - 1 > PIPPIN_MAX_TOKEN_ID)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "token ids reach %zu; the limit is %d", ids - 1, PIPPIN_MAX_TOKEN_ID);
    size_t slots = 2;
    while (slots < 2 * findable) slots *= 2;
    vocabulary->tokens = calloc(ids, sizeof *vocabulary->tokens);
    vocabulary->slots = findable ? calloc(slots, sizeof *vocabulary->slots) : NULL;
    vocabulary->slot_mask = slots - 1;
    return vocabulary->tokens && (vocabulary->slots || !findable) ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status read_entry(const pippin_json *vocab, size_t index, pippin_token_stem *spelling, int64_t *id,
                                pippin_error *err) {
    if (vocab->kind == PIPPIN_JSON_OBJECT) {
        *spelling = (pippin_token_stem){vocab->members[index].key, vocab->members[index].key_size};
        if (pippin_json_int(&vocab->members[index].value, id) && *id >= 0) return PIPPIN_OK;
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "entry %zu of the vocabulary has no valid id", index);
    }
    const pippin_json *pair = &vocab->items[index];
    if (pair->kind != PIPPIN_JSON_ARRAY || pair->count != 2 || pair->items[0].kind != PIPPIN_JSON_STRING)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "entry %zu of the vocabulary is not a token and its score", index);
    *spelling = (pippin_token_stem){pair->items[0].text, pair->items[0].count};
    *id = (int64_t)index;
    return PIPPIN_OK;
}

pippin_status pippin_vocabulary_read(pippin_vocabulary *vocabulary, const pippin_json *vocab, size_t extra,
                                     pippin_error *err) {
    pippin_token_stem spelling = PIPPIN_NO_STEM;
    int64_t id = 0;
    size_t ids = vocab->count;
    for (size_t i = 0; i < vocab->count; i++) {
        PIPPIN_TRY(read_entry(vocab, i, &spelling, &id, err));
        ids = pippin_max(ids, (size_t)id + 1);
    }
    PIPPIN_TRY(pippin_vocabulary_allocate(vocabulary, ids + extra, vocab->count + extra, err));
    pippin_buffer bytes = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < vocab->count && status == PIPPIN_OK; i++) {
        read_entry(vocab, i, &spelling, &id, err);
        if (vocabulary->byte_level && pippin_unspell_bytes(spelling.text, spelling.size, &bytes))
            status = pippin_vocabulary_add(vocabulary, id, bytes.data, bytes.size, false, err);
        else if (bytes.failed)
            status = pippin_fail_nomem(err);
        else
            status = pippin_vocabulary_add(vocabulary, id, spelling.text, spelling.size, vocabulary->byte_level, err);
    }
    pippin_buffer_free(&bytes);
    return status != PIPPIN_OK || vocabulary->byte_level ? status : index_beginnings(vocabulary, err);
}

void pippin_vocabulary_free(pippin_vocabulary *vocabulary) {
    free(vocabulary->tokens);
    free(vocabulary->slots);
    free(vocabulary->beginnings);
    pippin_buffer_free(&vocabulary->bytes);
}
