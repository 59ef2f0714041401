/* The blocking and threading of attention, for every level. docs/internals/kernels.md explains the method.
 *
 * A query is one head of one row. A unit is a run of queries that read the same key head. It lists the keys that any
 * of its rows sees, and passes over that list twice, a block at a time: for the scores, then for the values. */
#include "kernels/attention.h"

#include <assert.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    BLOCK = PIPPIN_KEY_BLOCK,
    UNIT_QUERIES = 96,   /* More share the transposing of a block; fewer keep their scores in the cache. */
    PREFETCH_BLOCKS = 2, /* How far requests to memory run ahead of the arithmetic. */
};

void pippin_mask_scan_above(const pippin_kernels *kernels, const float *mask, size_t keys, float floor,
                            pippin_mask_row *out) {
    out->biased = kernels->attention.scan(mask, keys, floor, out->visible);
    out->begin = out->end = 0;
    size_t first = 0, end = pippin_divide_up(keys, BLOCK);
    while (end && !out->visible[end - 1]) end--;
    if (!end) return;
    while (!out->visible[first]) first++;
    out->begin = first * BLOCK + __builtin_ctz(out->visible[first]);
    out->end = end * BLOCK - __builtin_clz(out->visible[end - 1]);
}

void pippin_mask_scan(const pippin_kernels *kernels, const float *mask, size_t keys, pippin_mask_row *out) {
    pippin_mask_scan_above(kernels, mask, keys, PIPPIN_MASK_BLOCKED, out);
    size_t key = out->begin;
    while (key < out->end && mask[key] <= PIPPIN_MASK_BLOCKED / 2) key++;
    if (key == out->end) pippin_mask_scan_above(kernels, mask, keys, -INFINITY, out);
}

/* One call. Within a key head, query q is head q % group of the (q / group)-th wanted row. */
typedef struct {
    const pippin_attention *attention;
    const pippin_attention_tiles *tiles;
    size_t group, queries;
    size_t unit_queries, units_per_head;
    size_t first_unit; /* Among those of all calls. */
} job;

typedef struct {
    job jobs[PIPPIN_MAX_ATTENTION_CALLS];
    size_t count, units;
    size_t split;                               /* This many units have their two passes run as separate tasks. */
    atomic_bool scored[PIPPIN_MAX_THREADS / 2]; /* Whether each of those has had its first. */
    char *workspaces;                           /* One for each split unit, then one for each thread. */
    size_t workspace_size;
} batch;

/* A unit stands at the start of its workspace. */
typedef struct {
    const job *job;
    size_t kv_head, first, queries, tile_rows;
    size_t blocks;
    size_t row[UNIT_QUERIES];    /* Of each query. */
    size_t offset[UNIT_QUERIES]; /* Of each query, in the input and the output. */
    uint32_t *seen;              /* A bit per key that any of the rows sees. */
    uint32_t *index;   /* Those keys in order. A block ends with its page, and repeats its last key to fill up. */
    uint32_t *slot;    /* Where each lies in its page. Without pages, this is `index`. */
    uint32_t *visible; /* [blocks, queries]: a bit per listed key. */
    pippin_softmax_lanes *softmax; /* [queries] */
    float *panel;                  /* [head_size, BLOCK] */
    float *vectors;                /* The scaled queries in the first pass; the weighted sums in the second. */
    float *scores;                 /* [blocks, queries, BLOCK] */
} unit;

/* Returns the size of a workspace, and lays one out unless `memory` is NULL. */
static size_t lay_out(const pippin_attention *attention, char *memory) {
    size_t queries = pippin_min(UNIT_QUERIES, attention->rows * (attention->heads / attention->kv_heads));
    size_t blocks = pippin_divide_up(attention->keys, BLOCK), width = pippin_round_up(attention->head_size, BLOCK);
    pippin_carver scratch = {(uint8_t *)memory, pippin_round_up(sizeof(unit), PIPPIN_CACHE_LINE)};
    unit measured, *u = memory ? (unit *)memory : &measured;
    u->softmax = pippin_carve(&scratch, queries * sizeof *u->softmax);
    u->panel = pippin_carve(&scratch, width * BLOCK * sizeof(float));
    u->vectors = pippin_carve(&scratch, width * queries * sizeof(float));
    u->seen = pippin_carve(&scratch, blocks * sizeof(uint32_t));
    u->index = pippin_carve(&scratch, blocks * BLOCK * sizeof(uint32_t));
    u->slot = pippin_carve(&scratch, blocks * BLOCK * sizeof(uint32_t));
    u->visible = pippin_carve(&scratch, blocks * queries * sizeof(uint32_t));
    u->scores = pippin_carve(&scratch, blocks * queries * BLOCK * sizeof(float));
    return scratch.used;
}

static const pippin_mask_row *mask_row(const pippin_attention *attention, size_t row) {
    if (!attention->scanned || attention->one_scanned_row) return attention->scanned;
    return (const void *)((const char *)attention->scanned + row * pippin_mask_row_size(attention->keys));
}

static bool starts_row(const unit *u, size_t query) { return query == 0 || u->row[query] != u->row[query - 1]; }

static size_t fill_block(uint32_t *index, size_t count) {
    for (; count % BLOCK; count++) index[count] = index[count - 1];
    return count;
}

static size_t keys_in_block(const uint32_t *index) {
    size_t count = BLOCK;
    while (count > 1 && index[count - 1] == index[count - 2]) count--;
    return count;
}

static size_t list_seen_keys(const pippin_attention *attention, unit *u) {
    size_t begin = attention->keys, end = 0, count = 0;
    for (size_t q = 0; q < u->queries; q++) {
        const pippin_mask_row *mask = mask_row(attention, u->row[q]);
        if (!mask->end) continue;
        begin = pippin_min(begin, mask->begin);
        end = pippin_max(end, mask->end);
    }
    size_t first_word = begin / BLOCK, end_word = pippin_divide_up(end, BLOCK);
    for (size_t word = first_word; word < end_word; word++) u->seen[word] = 0;
    for (size_t q = 0; q < u->queries; q++) {
        if (!starts_row(u, q)) continue;
        const pippin_mask_row *mask = mask_row(attention, u->row[q]);
        for (size_t word = mask->begin / BLOCK; word * BLOCK < mask->end; word++) u->seen[word] |= mask->visible[word];
    }
    for (size_t word = first_word; word < end_word; word++) {
        if (attention->key.pages && word * BLOCK % PIPPIN_PAGE_TOKENS == 0) count = fill_block(u->index, count);
        uint32_t bits = u->seen[word], base = word * BLOCK, *index = u->index + count;
        if (bits == UINT32_MAX) {
            for (uint32_t i = 0; i < BLOCK; i++) index[i] = base + i;
            count += BLOCK;
        } else {
            for (; bits; bits &= bits - 1) u->index[count++] = base + __builtin_ctz(bits);
        }
    }
    return count;
}

static void list_keys(const pippin_attention *attention, unit *u) {
    size_t count = 0;
    if (attention->scanned)
        count = list_seen_keys(attention, u);
    else
        for (; count < attention->keys; count++) u->index[count] = count;
    u->blocks = fill_block(u->index, count) / BLOCK;
    if (!attention->key.pages) u->slot = u->index;
    for (size_t block = 0; attention->key.pages && block < u->blocks; block++) {
        uint32_t slots[BLOCK]; /* A copy cannot overlap, so the loop becomes vector code. */
        for (size_t i = 0; i < BLOCK; i++) slots[i] = u->index[block * BLOCK + i] % PIPPIN_PAGE_TOKENS;
        memcpy(u->slot + block * BLOCK, slots, sizeof slots);
    }
}

static size_t next_wanted(const pippin_attention *attention, size_t row) {
    while (attention->wanted && !attention->wanted[row]) row++;
    return row;
}

static unit *open_unit(const job *j, char *workspace, size_t kv_head, size_t first, size_t queries) {
    const pippin_attention *attention = j->attention;
    lay_out(attention, workspace);
    unit *u = (unit *)workspace;
    u->job = j;
    u->kv_head = kv_head;
    u->first = first;
    u->queries = queries;
    u->tile_rows = pippin_divide_up(queries, pippin_divide_up(queries, j->tiles->tile_rows));
    size_t row = next_wanted(attention, 0);
    for (size_t skipped = 0; skipped < first / j->group; skipped++) row = next_wanted(attention, row + 1);
    for (size_t q = 0; q < queries; q++) {
        size_t member = (first + q) % j->group;
        if (q && !member) row = next_wanted(attention, row + 1);
        u->row[q] = row;
        u->offset[q] = (row * attention->heads + kv_head * j->group + member) * attention->head_size;
    }
    list_keys(attention, u);
    return u;
}

/* Which of `count` listed keys a row sees. */
static uint32_t visible_bits(const pippin_mask_row *mask, const uint32_t *index, size_t count) {
    uint32_t all = UINT32_MAX >> (BLOCK - count), first = index[0], last = index[count - 1], bits = 0;
    if (!mask) return all;
    if (last < mask->begin || first >= mask->end) return 0;
    if (last - first == count - 1) {
        uint64_t words = mask->visible[first / BLOCK] | (uint64_t)mask->visible[last / BLOCK] << BLOCK;
        return (uint32_t)(words >> first % BLOCK) & all;
    }
    for (size_t i = 0; i < count; i++) bits |= (mask->visible[index[i] / BLOCK] >> index[i] % BLOCK & 1) << i;
    return bits;
}

static uint32_t seen_by_any(const uint32_t *visible, size_t queries) {
    uint32_t bits = 0;
    for (size_t q = 0; q < queries; q++) bits |= visible[q];
    return bits;
}

static pippin_key_block block_of(const pippin_attention *attention, const pippin_key_rows *rows, const unit *u,
                                 size_t block) {
    bool fp16 = rows->array.dtype == PIPPIN_FP16;
    size_t element = fp16 ? sizeof(uint16_t) : sizeof(float);
    const char *data = rows->array.data;
    if (rows->pages) data = (char *)rows->pages[u->index[block * BLOCK] / PIPPIN_PAGE_TOKENS] + rows->offset;
    return (pippin_key_block){.data = data + u->kv_head * rows->head_stride * element,
                              .index = u->slot + block * BLOCK,
                              .stride = rows->key_stride * element,
                              .size = attention->head_size,
                              .fp16 = fp16};
}

/* The first of `shares` equal parts of what the unit reads at `step`, which counts the blocks of both passes.
 * It is empty unless that block is one run of memory. */
static pippin_upcoming upcoming_at(const pippin_attention *attention, const unit *u, size_t step, size_t shares) {
    pippin_upcoming nothing = {(const char *)u, 0};
    if (step >= 2 * u->blocks) return nothing;
    const pippin_key_rows *rows = step < u->blocks ? &attention->key : &attention->value;
    pippin_key_block block = block_of(attention, rows, u, step < u->blocks ? step : step - u->blocks);
    size_t span = block.index[BLOCK - 1] - block.index[0] + 1;
    if (span > BLOCK || rows->key_stride != attention->head_size) return nothing;
    return (pippin_upcoming){block.data + block.index[0] * block.stride, span * block.stride / shares};
}

static pippin_upcoming next_share(pippin_upcoming *upcoming) {
    pippin_upcoming share = *upcoming;
    upcoming->data += upcoming->size;
    return share;
}

static void add_bias(const pippin_attention *attention, size_t row, const uint32_t *index, uint32_t visible,
                     float *scores) {
    const float *mask = attention->mask + (attention->one_mask_row ? 0 : row * attention->keys);
    if (visible == UINT32_MAX && index[BLOCK - 1] - index[0] == BLOCK - 1) {
        float run[BLOCK]; /* A copy, so that the compiler sees no overlap and adds vectors. */
        memcpy(run, mask + index[0], sizeof run);
        for (size_t i = 0; i < BLOCK; i++) scores[i] += run[i];
        return;
    }
    for (; visible; visible &= visible - 1) scores[__builtin_ctz(visible)] += mask[index[__builtin_ctz(visible)]];
}

static void score_block(const job *j, unit *u, size_t block) {
    const pippin_attention *attention = j->attention;
    pippin_key_block keys = block_of(attention, &attention->key, u, block);
    uint32_t *visible = u->visible + block * u->queries;
    float *scores = u->scores + block * u->queries * BLOCK;
    const uint32_t *index = u->index + block * BLOCK;
    size_t count = keys_in_block(index);
    bool biased = false;
    for (size_t q = 0; q < u->queries; q++) {
        const pippin_mask_row *mask = mask_row(attention, u->row[q]);
        visible[q] = starts_row(u, q) ? visible_bits(mask, index, count) : visible[q - 1];
        biased |= mask && mask->biased;
    }
    bool direct = u->queries <= j->tiles->direct_rows && keys.fp16 && keys.size % PIPPIN_MAX_LANES == 0;
    size_t shares = !direct + pippin_divide_up(u->queries, u->tile_rows);
    pippin_upcoming upcoming = upcoming_at(attention, u, block + PREFETCH_BLOCKS, shares);
    if (!direct) j->tiles->transpose(&keys, u->panel, next_share(&upcoming));
    for (size_t first = 0; first < u->queries; first += u->tile_rows) {
        size_t rows = pippin_min(u->tile_rows, u->queries - first);
        if (!seen_by_any(visible + first, rows)) continue;
        if (direct)
            j->tiles->score_direct(u->vectors, u->queries * BLOCK, rows, &keys, scores, next_share(&upcoming));
        else
            j->tiles->score(u->vectors + first * BLOCK, u->queries * BLOCK, rows, u->panel, attention->head_size,
                            scores + first * BLOCK, next_share(&upcoming));
        for (size_t q = first; biased && q < first + rows; q++)
            if (mask_row(attention, u->row[q])->biased)
                add_bias(attention, u->row[q], index, visible[q], scores + q * BLOCK);
        j->tiles->mask(scores + first * BLOCK, visible + first, rows, u->softmax + first);
    }
}

static void score_pass(const job *j, unit *u) {
    const pippin_attention *attention = j->attention;
    for (size_t step = 0; step < PREFETCH_BLOCKS; step++) {
        pippin_upcoming first = upcoming_at(attention, u, step, 1);
        for (size_t at = 0; at < first.size; at += PIPPIN_CACHE_LINE) __builtin_prefetch(first.data + at);
    }
    for (size_t q = 0; q < u->queries; q++) {
        for (size_t i = 0; i < attention->head_size; i += BLOCK)
            j->tiles->scale(attention->query + u->offset[q] + i, attention->scale,
                            u->vectors + i * u->queries + q * BLOCK, pippin_min(BLOCK, attention->head_size - i));
        memset(u->softmax[q].total, 0, sizeof u->softmax[q].total);
        for (size_t lane = 0; lane < PIPPIN_MAX_LANES; lane++) u->softmax[q].peak[lane] = -INFINITY;
    }
    for (size_t block = 0; block < u->blocks; block++) score_block(j, u, block);
    for (size_t q = 0; q < u->queries; q++) {
        float *peak = u->softmax[q].peak, highest = peak[0];
        for (size_t lane = 1; lane < PIPPIN_MAX_LANES; lane++) highest = peak[lane] > highest ? peak[lane] : highest;
        peak[0] = highest;
    }
}

static void mix_block(const job *j, unit *u, size_t block, size_t sum_stride) {
    const pippin_attention *attention = j->attention;
    const uint32_t *visible = u->visible + block * u->queries;
    pippin_key_block values = block_of(attention, &attention->value, u, block);
    size_t shares = pippin_divide_up(u->queries, u->tile_rows);
    pippin_upcoming upcoming = upcoming_at(attention, u, u->blocks + block + PREFETCH_BLOCKS, shares);
    for (size_t first = 0; first < u->queries; first += u->tile_rows) {
        size_t rows = pippin_min(u->tile_rows, u->queries - first);
        uint32_t seen = seen_by_any(visible + first, rows);
        if (!seen) continue;
        float *weights = u->scores + (block * u->queries + first) * BLOCK;
        j->tiles->weigh(weights, rows, u->softmax + first);
        size_t begin = __builtin_ctz(seen), end = BLOCK - __builtin_clz(seen);
        pippin_key_block part = values;
        part.index += begin;
        j->tiles->mix(weights + begin, rows, &part, end - begin, u->vectors + first * sum_stride,
                      next_share(&upcoming));
    }
}

/* Writes the results, and notes for each query whether its own is finite. */
static void mix_pass(const job *j, unit *u, bool *finite) {
    const pippin_attention *attention = j->attention;
    size_t size = attention->head_size, sum_stride = pippin_round_up(size, PIPPIN_MAX_LANES);
    memset(u->vectors, 0, u->queries * sum_stride * sizeof(float));
    for (size_t block = 0; block < u->blocks; block++) mix_block(j, u, block, sum_stride);
    for (size_t q = 0; q < u->queries; q++) {
        uint64_t total = 0;
        for (size_t lane = 0; lane < PIPPIN_COUNT(u->softmax[q].total); lane++) total += u->softmax[q].total[lane];
        float *out = attention->out + u->offset[q];
        const pippin_mask_row *mask = mask_row(attention, u->row[q]);
        finite[q] = true;
        if (mask ? mask->end : attention->keys)
            finite[q] = j->tiles->scale(u->vectors + q * sum_stride, PIPPIN_WEIGHT_ONE / (float)total, out, size);
        else
            memset(out, 0, size * sizeof *out);
    }
}

/* A key that only a neighbour sees has weight zero, which is harmless unless its value is infinite or NaN. So a query
 * whose result is not finite gets a second try, alone. */
static void finish_unit(char *workspace) {
    unit *u = (unit *)workspace;
    const job *j = u->job;
    bool finite[UNIT_QUERIES] = {0}, final;
    size_t kv_head = u->kv_head, first = u->first, queries = u->queries;
    mix_pass(j, u, finite);
    if (u->row[0] == u->row[queries - 1]) return;
    for (size_t q = 0; q < queries; q++) {
        if (finite[q]) continue;
        u = open_unit(j, workspace, kv_head, first + q, 1);
        score_pass(j, u);
        mix_pass(j, u, &final);
    }
}

/* Within a key head the last rows come first: under a causal mask, that leaves the short units for the end. */
static void start_unit(const batch *b, char *workspace, size_t number) {
    const job *j = b->jobs + b->count - 1;
    while (number < j->first_unit) j--;
    number -= j->first_unit;
    size_t first = (j->units_per_head - 1 - number % j->units_per_head) * j->unit_queries;
    size_t queries = pippin_min(j->unit_queries, j->queries - first);
    score_pass(j, open_unit(j, workspace, number / j->units_per_head, first, queries));
}

/* The first passes of the split units, then the whole units, then the second passes. The pool hands tasks out in
 * order, so a first pass is under way, and nearly always over, before anyone waits for it. */
static void run_task(void *context, size_t task, int thread) {
    batch *b = context;
    size_t place = task < b->split ? task : task < b->units ? b->split + (size_t)thread : task - b->units;
    char *workspace = b->workspaces + place * b->workspace_size;
    if (task < b->units)
        start_unit(b, workspace, task);
    else
        while (!atomic_load_explicit(&b->scored[place], memory_order_acquire)) sched_yield();
    if (task < b->split)
        atomic_store_explicit(&b->scored[place], true, memory_order_release);
    else
        finish_unit(workspace);
}

/* Three heads on two threads would leave one idle for a third of the time, and sharing a head's queries would read its
 * keys twice. Instead one thread scores the odd head before its own, and the other mixes it after its own. */
static void divide(batch *b, size_t threads, size_t kv_heads) {
    for (job *j = b->jobs; j < b->jobs + b->count; j++) {
        size_t parts = pippin_max(pippin_divide_up(j->queries, UNIT_QUERIES), threads / kv_heads);
        j->unit_queries = pippin_divide_up(j->queries, parts);
        if (j->queries > UNIT_QUERIES)
            j->unit_queries = pippin_min(UNIT_QUERIES, pippin_round_up(j->unit_queries, j->tiles->tile_rows));
        j->units_per_head = pippin_divide_up(j->queries, j->unit_queries);
        j->first_unit = b->units;
        b->units += j->attention->kv_heads * j->units_per_head;
    }
    size_t odd = b->units % threads;
    b->split = b->units == kv_heads && b->units > threads && odd <= threads / 2 ? odd : 0;
}

size_t pippin_attention_scratch(const pippin_compute *compute, const pippin_attention *attention) {
    size_t threads = pippin_pool_threads(compute->pool);
    return attention->kv_heads ? (threads + threads / 2) * lay_out(attention, NULL) : 0;
}

void pippin_attend(const pippin_compute *compute, const pippin_attention *calls, size_t count, void *scratch) {
    assert(count <= PIPPIN_MAX_ATTENTION_CALLS);
    batch b; /* Only the jobs in use are written: clearing all would cost as much as a short call. */
    b.count = b.units = b.workspace_size = 0;
    b.workspaces = scratch;
    size_t work = 0, kv_heads = 0;
    for (const pippin_attention *call = calls; call < calls + count; call++) {
        size_t wanted = 0;
        for (size_t row = 0; row < call->rows; row++) {
            if (call->wanted && !call->wanted[row]) continue;
            const pippin_mask_row *mask = mask_row(call, row);
            work += (mask ? mask->end - mask->begin : call->keys) * call->heads * call->head_size;
            wanted++;
        }
        if (!wanted || !call->kv_heads || !call->heads || !call->head_size) continue;
        size_t group = call->heads / call->kv_heads;
        b.jobs[b.count++] =
            (job){.attention = call, .tiles = &compute->kernels.attention, .group = group, .queries = wanted * group};
        b.workspace_size = pippin_max(b.workspace_size, lay_out(call, NULL));
        kv_heads += call->kv_heads;
    }
    if (!kv_heads) return;
    pippin_pool *pool = 2 * work < PIPPIN_PARALLEL_WORK ? NULL : compute->pool; /* To score, and to mix. */
    divide(&b, pippin_pool_threads(pool), kv_heads);
    for (size_t i = 0; i < b.split; i++) atomic_init(&b.scored[i], false);
    pippin_pool_run(pool, run_task, &b, b.units + b.split);
}
