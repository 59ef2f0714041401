#include "text/tokenizer/merges.h"

#include <string.h>

#include "base/bytes.h"

#define NONE UINT32_MAX
enum { PAIR_BITS = 2 * PIPPIN_TOKEN_ID_BITS };

static uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << PIPPIN_TOKEN_ID_BITS | (uint64_t)right;
}

static size_t first_slot(const pippin_merges *merges, uint64_t key) {
    return (key * 0x9e3779b97f4a7c15u >> 32) * merges->capacity >> 32;
}

/* The slot that holds this pair, or the empty one where it belongs. */
static size_t find_pair(const pippin_merges *merges, uint64_t key) {
    size_t at = first_slot(merges, key);
    while (merges->pairs[at] && (merges->pairs[at] & (((uint64_t)1 << PAIR_BITS) - 1)) != key)
        if (++at == merges->capacity) at = 0;
    return at;
}

/* Appends the two spellings of "a b" or ["a", "b"] to `joined`. */
static bool join_halves(const pippin_json *merge, pippin_buffer *joined, size_t *left_size) {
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

/* Merges are looked up a run at a time, since each search mostly waits for memory. */
enum { RUN = PIPPIN_MAX_FINDS / 3 };

static pippin_status add_run(pippin_merges *merges, const pippin_vocabulary *vocabulary, const pippin_json *list,
                             uint32_t first, pippin_buffer *joined, pippin_buffer *scratch, pippin_error *err) {
    uint32_t ranks[RUN];
    size_t count = 0, cuts[RUN], starts[RUN + 1] = {0};
    pippin_buffer_truncate(joined, 0);
    for (uint32_t rank = first; rank < pippin_min(first + RUN, list->count); rank++) {
        const pippin_json *merge = &list->items[rank];
        if (merge->kind == PIPPIN_JSON_STRING && !strncmp(merge->text, "#version", 8)) continue;
        if (!join_halves(merge, joined, &cuts[count]))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "merge %u is not a pair of tokens", rank);
        ranks[count++] = rank;
        starts[count] = joined->size;
    }
    PIPPIN_TRY(pippin_buffer_status(joined, err));
    pippin_token_stem spellings[3 * RUN]; /* The left token, the right one and the result. */
    for (size_t i = 0; i < count; i++) {
        pippin_token_stem whole = spellings[3 * i + 2] =
            (pippin_token_stem){joined->data + starts[i], starts[i + 1] - starts[i]};
        spellings[3 * i] = (pippin_token_stem){whole.text, cuts[i]};
        spellings[3 * i + 1] = (pippin_token_stem){whole.text + cuts[i], whole.size - cuts[i]};
    }
    int32_t ids[3 * RUN];
    pippin_vocabulary_find_many(vocabulary, spellings, 3 * count, scratch, ids);
    PIPPIN_TRY(pippin_buffer_status(scratch, err));
    for (size_t i = 0; i < count; i++) {
        if (ids[3 * i] < 0 || ids[3 * i + 1] < 0 || ids[3 * i + 2] < 0)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "merge %u needs a token that is not in the vocabulary",
                               ranks[i]);
        size_t at = first_slot(merges, pair_key(ids[3 * i], ids[3 * i + 1]));
        __builtin_prefetch(&merges->pairs[at]);
        __builtin_prefetch(&merges->ranks[at]);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t key = pair_key(ids[3 * i], ids[3 * i + 1]);
        size_t at = find_pair(merges, key);
        merges->pairs[at] = (uint64_t)(ids[3 * i + 2] + 1) << PAIR_BITS | key;
        merges->ranks[at] = ranks[i];
    }
    return PIPPIN_OK;
}

pippin_status pippin_merges_read(pippin_merges *merges, pippin_arena *arena, const pippin_vocabulary *vocabulary,
                                 const pippin_json *list, pippin_error *err) {
    if (!pippin_json_is(list, PIPPIN_JSON_ARRAY))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model has no list of merges");
    if (list->count > PIPPIN_MAX_MERGES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu merges; the limit is %d", list->count, PIPPIN_MAX_MERGES);
    merges->capacity = list->count + list->count / 2 + 1;
    merges->pairs = pippin_arena_new(arena, uint64_t, merges->capacity);
    merges->ranks = pippin_arena_new(arena, uint32_t, merges->capacity);
    if (!merges->pairs || !merges->ranks) return pippin_fail_nomem(err);
    pippin_buffer joined = {0}, scratch = {0};
    pippin_status status = PIPPIN_OK;
    for (uint32_t rank = 0; rank < list->count && status == PIPPIN_OK; rank += RUN)
        status = add_run(merges, vocabulary, list, rank, &joined, &scratch, err);
    pippin_buffer_free(&joined);
    pippin_buffer_free(&scratch);
    return status;
}

bool pippin_merges_at(const pippin_merges *merges, size_t slot, int32_t *left, int32_t *right) {
    uint64_t pair = merges->pairs[slot], mask = (1 << PIPPIN_TOKEN_ID_BITS) - 1;
    *left = (int32_t)(pair >> PIPPIN_TOKEN_ID_BITS & mask);
    *right = (int32_t)(pair & mask);
    return pair;
}

/* The run is a linked list of symbols, and a heap offers the merge of lowest rank, leftmost first. An entry goes
 * stale when its symbol's rank changes, and is then skipped. */
typedef struct {
    int32_t id, merged_id;
    uint32_t rank; /* Of the merge with the next symbol, or NONE. */
    uint32_t previous, next;
} symbol;

typedef struct {
    const pippin_merges *merges;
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
    size_t at = find_pair(m->merges, pair_key(left->id, m->symbols[left->next].id));
    if (!m->merges->pairs[at]) return;
    left->merged_id = (int32_t)(m->merges->pairs[at] >> PAIR_BITS) - 1;
    left->rank = m->merges->ranks[at];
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

void pippin_merges_apply(const pippin_merges *merges, pippin_buffer *ids, size_t start, pippin_buffer *scratch) {
    uint32_t count = (uint32_t)((ids->size - start) / sizeof(int32_t)), left = 0;
    if (count < 2) return;
    /* A merge takes one entry and gives at most two, so the heap stays within twice the symbols. */
    pippin_buffer_truncate(scratch, 0);
    if (!pippin_buffer_reserve(scratch, count * (2 * sizeof(uint64_t) + sizeof(symbol)))) {
        ids->failed = true;
        return;
    }
    uint64_t *heap = (uint64_t *)scratch->data;
    merger m = {.merges = merges, .heap = heap, .symbols = (symbol *)(heap + 2 * (size_t)count)};
    int32_t *run = (int32_t *)(ids->data + start);
    for (uint32_t i = 0; i < count; i++)
        m.symbols[i] = (symbol){.id = run[i], .previous = i ? i - 1 : NONE, .next = i + 1 < count ? i + 1 : NONE};
    merge_all(&m, count);
    for (uint32_t i = 0; i != NONE; i = m.symbols[i].next) run[left++] = m.symbols[i].id;
    pippin_buffer_truncate(ids, start + left * sizeof *run);
}
