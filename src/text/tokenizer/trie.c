#include "text/tokenizer/trie.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

enum { NOT_PLAIN = UINT8_MAX };

const uint32_t pippin_plain_spans[PIPPIN_PLAIN_SPANS][2] = {
    {' ', '!'}, {'#', '['}, {']', '~'}, {0xa0, 0x2027}, {0x202a, 0x10ffff}};

static bool spells(const char *bytes, size_t size, const char *text) {
    return size == strlen(text) && !memcmp(bytes, text, size);
}

void pippin_token_spell(const pippin_tokenizer *tokenizer, int32_t id, pippin_buffer *out) {
    size_t size;
    const char *bytes = pippin_tokenizer_token_bytes(tokenizer, id, &size);
    if (!size || size > UINT16_MAX - 2 || memchr(bytes, PIPPIN_CONTROL_FENCE, size)) return;
    bool control =
        pippin_tokenizer_is_special(tokenizer, id) || spells(bytes, size, "<think>") || spells(bytes, size, "</think>");
    if (control) pippin_buffer_add_byte(out, (char)PIPPIN_CONTROL_FENCE);
    pippin_buffer_add(out, bytes, size);
    if (control) pippin_buffer_add_byte(out, (char)PIPPIN_CONTROL_FENCE);
}

typedef struct {
    const char *bytes;
    uint32_t id;
    uint16_t size;
    uint8_t characters; /* Or NOT_PLAIN. */
} entry;

static uint8_t count_plain(const char *bytes, size_t size) {
    uint8_t count = 0;
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t code = 0;
        length = pippin_utf8_decode(bytes + at, size - at, &code);
        size_t span = 0;
        while (span + 1 < PIPPIN_PLAIN_SPANS && code > pippin_plain_spans[span][1]) span++;
        if (!length || code < pippin_plain_spans[span][0] || ++count > PIPPIN_PLAIN_LONGEST) return NOT_PLAIN;
    }
    return count;
}

static size_t group_of(const entry *token) {
    return (token->characters != NOT_PLAIN) * (size_t)256 + (uint8_t)token->bytes[0];
}

static int compare(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (group_of(a) != group_of(b)) return group_of(a) < group_of(b) ? -1 : 1;
    int order = memcmp(a->bytes, b->bytes, pippin_min(a->size, b->size));
    return order ? order : a->size - b->size;
}

/* The nodes that a token shares with the one before it. Its last is always its own. */
static size_t shared_nodes(const entry *tokens, size_t index) {
    const entry *token = &tokens[index];
    if (!index || group_of(token) != group_of(token - 1)) return 0;
    size_t shared = 0, most = pippin_min(token[-1].size, token->size - 1u);
    while (shared < most && token[-1].bytes[shared] == token->bytes[shared]) shared++;
    return shared;
}

/* `path` has room for the nodes of the longest token. */
static void link_nodes(pippin_token_trie *trie, const entry *tokens, size_t count, uint32_t *path) {
    uint32_t used = 0;
    size_t group = 0;
    for (size_t i = 0; i <= count; i++) {
        for (; group <= (i < count ? group_of(&tokens[i]) : 512); group++) trie->starts[group] = used;
        if (i == count) break;
        const entry *token = &tokens[i];
        for (size_t depth = shared_nodes(tokens, i); depth < token->size; depth++) {
            trie->nodes[used] = (pippin_trie_node){
                .token = (uint32_t)trie->words * 32, .depth = (uint16_t)depth, .byte = (uint8_t)token->bytes[depth]};
            path[depth] = used++;
        }
        trie->nodes[used - 1].token = token->id;
        for (size_t depth = 0; depth < token->size; depth++) {
            pippin_trie_node *node = &trie->nodes[path[depth]];
            node->end = used;
            if (token->characters > node->longest) node->longest = token->characters;
        }
        for (size_t most = token->characters; most <= PIPPIN_PLAIN_LONGEST; most++)
            trie->plain_masks[most * trie->words + token->id / 32] |= 1u << token->id % 32;
    }
}

/* Lists the tokens in order, with their bytes in `text`, and returns how many there are. */
static size_t list_tokens(const pippin_tokenizer *tokenizer, entry *tokens, pippin_buffer *text) {
    size_t count = 0;
    for (int32_t id = 0; id < pippin_tokenizer_vocab_size(tokenizer); id++) {
        size_t before = text->size;
        pippin_token_spell(tokenizer, id, text);
        if (text->size > before) tokens[count++] = (entry){.id = (uint32_t)id, .size = (uint16_t)(text->size - before)};
    }
    if (text->failed) return 0;
    for (size_t i = 0, at = 0; i < count; at += tokens[i++].size) {
        tokens[i].bytes = text->data + at;
        tokens[i].characters = count_plain(tokens[i].bytes, tokens[i].size);
    }
    qsort(tokens, count, sizeof *tokens, compare);
    return count;
}

static bool build(pippin_token_trie *trie, const pippin_tokenizer *tokenizer) {
    size_t ids = (size_t)pippin_tokenizer_vocab_size(tokenizer), nodes = 0;
    pippin_buffer text = {0};
    entry *tokens = calloc(ids + 1, sizeof *tokens);
    size_t count = tokens ? list_tokens(tokenizer, tokens, &text) : 0;
    for (size_t i = 0; i < count; i++) {
        nodes += tokens[i].size - shared_nodes(tokens, i);
        trie->depth = pippin_max(trie->depth, tokens[i].size);
    }
    trie->words = pippin_divide_up(ids, 32);
    trie->nodes = calloc(nodes + 1, sizeof *trie->nodes);
    trie->plain_masks = calloc((PIPPIN_PLAIN_LONGEST + 1) * trie->words + 1, sizeof *trie->plain_masks);
    uint32_t *path = calloc(trie->depth + 1, sizeof *path);
    bool built = tokens && !text.failed && trie->nodes && trie->plain_masks && path;
    if (built) link_nodes(trie, tokens, count, path);
    free(path);
    free(tokens);
    pippin_buffer_free(&text);
    return built;
}

void pippin_token_trie_destroy(pippin_token_trie *trie) {
    if (!trie) return;
    free(trie->nodes);
    free(trie->plain_masks);
    free(trie);
}

pippin_status pippin_tokenizer_trie(const pippin_tokenizer *tokenizer, const pippin_token_trie **out,
                                    pippin_error *err) {
    pippin_token_trie *_Atomic *kept = &((pippin_tokenizer *)tokenizer)->trie;
    if ((*out = atomic_load(kept))) return PIPPIN_OK;
    pippin_token_trie *trie = calloc(1, sizeof *trie), *none = NULL;
    bool built = trie && build(trie, tokenizer);
    if (!built || !atomic_compare_exchange_strong(kept, &none, trie)) pippin_token_trie_destroy(trie);
    return (*out = atomic_load(kept)) ? PIPPIN_OK : pippin_fail_nomem(err);
}
