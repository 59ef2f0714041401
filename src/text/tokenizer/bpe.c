#include "text/tokenizer/bpe.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "text/tokenizer/fields.h"

#define NONE UINT32_MAX
enum { PAIR_BITS = 2 * PIPPIN_TOKEN_ID_BITS };

static uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << PIPPIN_TOKEN_ID_BITS | (uint64_t)right;
}

/* The slot that holds this pair, or the empty one where it belongs. */
static size_t find_pair(const pippin_bpe *bpe, uint64_t key) {
    size_t at = (key * 0x9e3779b97f4a7c15u >> 32) * bpe->capacity >> 32;
    while (bpe->pairs[at] && (bpe->pairs[at] & (((uint64_t)1 << PAIR_BITS) - 1)) != key)
        if (++at == bpe->capacity) at = 0;
    return at;
}

/* Puts the two spellings of "a b" or ["a", "b"] end to end in `joined`. */
static bool join_halves(const pippin_json *merge, pippin_buffer *joined, size_t *left_size) {
    pippin_buffer_truncate(joined, 0);
    if (merge->kind == PIPPIN_JSON_STRING) {
        const char *space = memchr(merge->text, ' ', merge->count);
        if (!space) return false;
        *left_size = (size_t)(space - merge->text);
        pippin_buffer_add(joined, merge->text, *left_size);
        pippin_buffer_add(joined, space + 1, merge->count - *left_size - 1);
        return true;
    }
    if (merge->kind != PIPPIN_JSON_ARRAY || merge->count != 2) return false;
    for (size_t i = 0; i < 2; i++) {
        if (merge->items[i].kind != PIPPIN_JSON_STRING) return false;
        pippin_buffer_add(joined, merge->items[i].text, merge->items[i].count);
    }
    *left_size = merge->items[0].count;
    return true;
}

static pippin_status add_merge(pippin_bpe *bpe, const pippin_json *merge, uint32_t rank, pippin_buffer *joined,
                               pippin_buffer *scratch, pippin_error *err) {
    if (merge->kind == PIPPIN_JSON_STRING && !strncmp(merge->text, "#version", 8)) return PIPPIN_OK;
    size_t cut;
    if (!join_halves(merge, joined, &cut))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "merge %u is not a pair of tokens", rank);
    PIPPIN_TRY(pippin_buffer_status(joined, err));
    int32_t left = pippin_vocabulary_find_spelled(bpe->vocabulary, joined->data, cut, scratch);
    int32_t right = pippin_vocabulary_find_spelled(bpe->vocabulary, joined->data + cut, joined->size - cut, scratch);
    int32_t result = pippin_vocabulary_find_spelled(bpe->vocabulary, joined->data, joined->size, scratch);
    PIPPIN_TRY(pippin_buffer_status(scratch, err));
    if (left < 0 || right < 0 || result < 0)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "merge %u needs a token that is not in the vocabulary", rank);
    size_t at = find_pair(bpe, pair_key(left, right));
    bpe->pairs[at] = (uint64_t)(result + 1) << PAIR_BITS | pair_key(left, right);
    bpe->ranks[at] = rank;
    return PIPPIN_OK;
}

static pippin_status read_merges(pippin_bpe *bpe, const pippin_json *merges, pippin_error *err) {
    if (!pippin_json_is(merges, PIPPIN_JSON_ARRAY))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model has no list of merges");
    if (merges->count > PIPPIN_MAX_MERGES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu merges; the limit is %d", merges->count, PIPPIN_MAX_MERGES);
    bpe->capacity = merges->count + merges->count / 2 + 1;
    bpe->pairs = calloc(bpe->capacity, sizeof *bpe->pairs);
    bpe->ranks = calloc(bpe->capacity, sizeof *bpe->ranks);
    bpe->merges_whole = calloc((size_t)bpe->vocabulary->size, sizeof *bpe->merges_whole);
    if (!bpe->pairs || !bpe->ranks || !bpe->merges_whole) return pippin_fail_nomem(err);
    pippin_buffer joined = {0}, scratch = {0};
    pippin_status status = PIPPIN_OK;
    for (uint32_t rank = 0; rank < merges->count && status == PIPPIN_OK; rank++)
        status = add_merge(bpe, &merges->items[rank], rank, &joined, &scratch, err);
    pippin_buffer_free(&joined);
    pippin_buffer_free(&scratch);
    return status;
}

static pippin_status read_missing_bytes(pippin_bpe *bpe, const pippin_json *model, pippin_error *err) {
    if (pippin_step_flag(model, "byte_fallback", false))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "byte_fallback is not supported");
    const char *unknown = pippin_json_string(pippin_json_get(model, "unk_token"));
    if (!unknown) return PIPPIN_OK;
    int64_t id;
    if (!pippin_json_int(pippin_json_get(pippin_json_get(model, "vocab"), unknown), &id))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the unk_token is not in the vocabulary");
    bpe->unknown_id = (int32_t)id;
    bpe->fuse_unknown = pippin_step_flag(model, "fuse_unk", false);
    return PIPPIN_OK;
}

static pippin_status measure_tokens(pippin_bpe *bpe, pippin_error *err) {
    const pippin_vocabulary *vocabulary = bpe->vocabulary;
    bpe->longest = calloc(1 << 16, sizeof *bpe->longest);
    if (!bpe->longest) return pippin_fail_nomem(err);
    for (const pippin_token_entry *token = vocabulary->tokens; token < vocabulary->tokens + vocabulary->size; token++) {
        if (token->size < 2) continue;
        const uint8_t *bytes = (const uint8_t *)vocabulary->bytes.data + token->offset;
        uint16_t *longest = &bpe->longest[bytes[0] << 8 | bytes[1]];
        if (token->size > *longest) *longest = token->size;
    }
    return PIPPIN_OK;
}

pippin_status pippin_bpe_read(pippin_bpe *bpe, const pippin_vocabulary *vocabulary, const pippin_json *model,
                              pippin_error *err) {
    *bpe = (pippin_bpe){vocabulary, .unknown_id = -1, .ignore_merges = pippin_step_flag(model, "ignore_merges", false)};
    double dropout;
    if (pippin_json_number(pippin_json_get(model, "dropout"), &dropout) && dropout != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "dropout is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < PIPPIN_COUNT(affixes); i++) {
        const char *affix = pippin_json_string(pippin_json_get(model, affixes[i]));
        if (affix && *affix) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s is not supported", affixes[i]);
    }
    bool complete = true;
    for (int byte = 0; byte < 256; byte++) {
        bpe->byte_ids[byte] = pippin_vocabulary_find(vocabulary, &(char){(char)byte}, 1, false);
        complete &= bpe->byte_ids[byte] >= 0;
    }
    if (!complete) PIPPIN_TRY(read_missing_bytes(bpe, model, err));
    PIPPIN_TRY(measure_tokens(bpe, err));
    return read_merges(bpe, pippin_json_get(model, "merges"), err);
}

void pippin_bpe_free(pippin_bpe *bpe) {
    free(bpe->pairs);
    free(bpe->ranks);
    free(bpe->longest);
    free(bpe->merges_whole);
}

/* Counts the fewest jumps that cross the piece, if each may be as long as any token with the same first two bytes. */
size_t pippin_bpe_fewest_ids(const pippin_bpe *bpe, const char *piece, size_t size) {
    size_t jumps = 0, place = 0, covered = 0, reach = 0;
    int previous = -1;
    for (size_t i = 0; i < size; i++) {
        int byte = (uint8_t)piece[i];
        if (bpe->byte_ids[byte] < 0) continue;
        if (previous >= 0) {
            reach = pippin_max(reach, place + pippin_max(bpe->longest[previous << 8 | byte], 1));
            if (place++ == covered) jumps++, covered = reach;
        }
        previous = byte;
    }
    return jumps;
}

/* The piece is a linked list of symbols, and a heap offers the merge of lowest rank, leftmost first. An entry goes
 * stale when its symbol's rank changes, and is then skipped. */
typedef struct {
    int32_t id, merged_id;
    uint32_t rank; /* Of the merge with the next symbol, or NONE. */
    uint32_t previous, next;
} symbol;

typedef struct {
    const pippin_bpe *bpe;
    symbol *symbols;
    uint64_t *heap; /* The rank above the symbol's index. */
    size_t heap_size;
} merger;

static void heap_push(merger *m, uint64_t entry) {
    size_t at = m->heap_size++;
    for (; at && m->heap[(at - 1) / 2] > entry; at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = entry;
}

static uint64_t heap_pop(merger *m) {
    uint64_t top = m->heap[0], last = m->heap[--m->heap_size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < m->heap_size; at = child) {
        child += m->heap[child + 1] < m->heap[child]; /* At worst this reads `last`, still in its old place. */
        if (last <= m->heap[child]) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return top;
}

static void offer_merge(merger *m, uint32_t index) {
    symbol *left = &m->symbols[index];
    left->rank = NONE;
    if (left->next == NONE) return;
    size_t at = find_pair(m->bpe, pair_key(left->id, m->symbols[left->next].id));
    if (!m->bpe->pairs[at]) return;
    left->merged_id = (int32_t)(m->bpe->pairs[at] >> PAIR_BITS) - 1;
    left->rank = m->bpe->ranks[at];
    heap_push(m, (uint64_t)left->rank << 32 | index);
}

static void merge_all(merger *m, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) offer_merge(m, i);
    while (m->heap_size) {
        uint64_t entry = heap_pop(m);
        uint32_t index = (uint32_t)entry;
        symbol *left = &m->symbols[index];
        if (left->rank != entry >> 32) continue;
        symbol *right = &m->symbols[left->next];
        right->rank = NONE;
        left->id = left->merged_id;
        left->next = right->next;
        if (left->next != NONE) m->symbols[left->next].previous = index;
        if (left->previous != NONE) offer_merge(m, left->previous);
        offer_merge(m, index);
    }
}

/* Returns the number of symbols. */
static uint32_t start_symbols(const pippin_bpe *bpe, const uint8_t *bytes, size_t size, symbol *symbols) {
    uint32_t count = 0;
    for (size_t i = 0; i < size; i++) {
        int32_t id = bpe->byte_ids[bytes[i]];
        if (id < 0 && !(bpe->fuse_unknown && i && bpe->byte_ids[bytes[i - 1]] < 0)) id = bpe->unknown_id;
        if (id < 0) continue;
        symbols[count] = (symbol){.id = id, .previous = count ? count - 1 : NONE, .next = count + 1};
        count++;
    }
    if (count) symbols[count - 1].next = NONE;
    return count;
}

void pippin_bpe_encode(const pippin_bpe *bpe, const char *piece, size_t size, pippin_buffer *scratch,
                       pippin_buffer *ids) {
    int32_t whole = pippin_vocabulary_find(bpe->vocabulary, piece, size, false);
    if (whole >= 0 && (bpe->ignore_merges || atomic_load_explicit(&bpe->merges_whole[whole], memory_order_relaxed))) {
        pippin_buffer_add(ids, &whole, sizeof whole);
        return;
    }
    /* A merge takes one entry and gives at most two, so the heap stays within twice the symbols. */
    if (!pippin_buffer_reserve(scratch, size * (2 * sizeof(uint64_t) + sizeof(symbol)))) {
        ids->failed = true;
        return;
    }
    uint64_t *heap = (uint64_t *)scratch->data;
    merger m = {.bpe = bpe, .heap = heap, .symbols = (symbol *)(heap + 2 * size)};
    uint32_t count = start_symbols(bpe, (const uint8_t *)piece, size, m.symbols);
    if (!count) return;
    merge_all(&m, count);
    for (uint32_t i = 0; i != NONE; i = m.symbols[i].next) pippin_buffer_add(ids, &m.symbols[i].id, sizeof(int32_t));
    if (m.symbols[0].id == whole && m.symbols[0].next == NONE)
        atomic_store_explicit(&bpe->merges_whole[whole], true, memory_order_relaxed);
}
