/* The blocking and threading of attention, for every level. docs/kernels.md explains the method.
 *
 * A query is one head of one row. A unit is a run of queries that read the same key head. It lists the keys that any
 * of its rows sees, and passes over that list twice, a block at a time: for the scores, then for the values. */
#include "kernels/attention.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    BLOCK = PIPPIN_KEY_BLOCK,
    UNIT_QUERIES = 96,       /* More share the transposing of a block; fewer keep their scores in the cache. */
    PREFETCH_BLOCKS = 2,     /* How far requests to memory run ahead of the arithmetic. */
    PARALLEL_WORK = 1 << 14, /* Queries times keys times head size, below which one thread is quicker. */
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

/* One call. Within a key head, query q is head q % group of the wanted row q / group. */
typedef struct {
    const pippin_attention *attention;
    const pippin_attention_tiles *tiles;
    const size_t *rows; /* The wanted ones. */
    size_t group, queries;
    size_t unit_queries, units_per_head, units;
    size_t relayed;      /* This many units have their two passes run as separate tasks. */
    atomic_bool *scored; /* Whether each of those has had its first. */
    char *workspaces;    /* One for each relayed unit, then one for each thread. */
    size_t workspace_size;
} job;

/* A unit stands at the start of its workspace. */
typedef struct {
    size_t kv_head, first, queries, tile_rows;
    size_t keys, blocks;
    size_t row[UNIT_QUERIES];      /* Of each query. */
    size_t offset[UNIT_QUERIES];   /* Of each query, in the input and the output. */
    uint32_t *seen;                /* A bit per key that any of the rows sees. */
    uint32_t *index;               /* Those keys in order, the last one repeated to fill its block. */
    uint32_t *visible;             /* [blocks, queries]: a bit per listed key. */
    pippin_softmax_lanes *softmax; /* [queries] */
    float *panel;                  /* [head_size, BLOCK] */
    float *vectors;                /* The scaled queries in the first pass; the weighted sums in the second. */
    float *scores;                 /* [blocks, queries, BLOCK] */
} unit;

static void *take(char *memory, size_t *used, size_t size) {
    void *taken = memory ? memory + *used : NULL;
    *used += pippin_round_up(size, PIPPIN_CACHE_LINE);
    return taken;
}

/* Returns the size of a workspace, and lays one out unless `memory` is NULL. */
static size_t lay_out(const pippin_attention *attention, char *memory) {
    size_t queries = pippin_min(UNIT_QUERIES, attention->rows * (attention->heads / attention->kv_heads));
    size_t blocks = pippin_divide_up(attention->keys, BLOCK), width = pippin_round_up(attention->head_size, BLOCK);
    size_t used = pippin_round_up(sizeof(unit), PIPPIN_CACHE_LINE);
    unit measured, *u = memory ? (unit *)memory : &measured;
    u->softmax = take(memory, &used, queries * sizeof *u->softmax);
    u->panel = take(memory, &used, width * BLOCK * sizeof(float));
    u->vectors = take(memory, &used, width * queries * sizeof(float));
    u->seen = take(memory, &used, blocks * sizeof(uint32_t));
    u->index = take(memory, &used, blocks * BLOCK * sizeof(uint32_t));
    u->visible = take(memory, &used, blocks * queries * sizeof(uint32_t));
    u->scores = take(memory, &used, blocks * queries * BLOCK * sizeof(float));
    return used;
}

static const pippin_mask_row *mask_row(const pippin_attention *attention, size_t row) {
    if (!attention->scanned || attention->one_scanned_row) return attention->scanned;
    return (const void *)((const char *)attention->scanned + row * pippin_mask_row_size(attention->keys));
}

static bool starts_row(const unit *u, size_t query) { return query == 0 || u->row[query] != u->row[query - 1]; }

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
    if (attention->scanned)
        u->keys = list_seen_keys(attention, u);
    else
        for (u->keys = 0; u->keys < attention->keys; u->keys++) u->index[u->keys] = u->keys;
    u->blocks = pippin_divide_up(u->keys, BLOCK);
    for (size_t i = u->keys; i < u->blocks * BLOCK; i++) u->index[i] = u->index[i - 1];
}

static unit *open_unit(const job *j, size_t workspace, size_t kv_head, size_t first, size_t queries) {
    const pippin_attention *attention = j->attention;
    char *memory = j->workspaces + workspace * j->workspace_size;
    lay_out(attention, memory);
    unit *u = (unit *)memory;
    u->kv_head = kv_head;
    u->first = first;
    u->queries = queries;
    u->tile_rows = pippin_divide_up(queries, pippin_divide_up(queries, j->tiles->tile_rows));
    for (size_t q = 0; q < queries; q++) {
        size_t head = kv_head * j->group + (first + q) % j->group;
        u->row[q] = j->rows[(first + q) / j->group];
        u->offset[q] = (u->row[q] * attention->heads + head) * attention->head_size;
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
    return (pippin_key_block){.data = (const char *)rows->array.data + u->kv_head * rows->head_stride * element,
                              .index = u->index + block * BLOCK,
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
    size_t count = pippin_min(BLOCK, u->keys - block * BLOCK);
    bool biased = false;
    for (size_t q = 0; q < u->queries; q++) {
        const pippin_mask_row *mask = mask_row(attention, u->row[q]);
        visible[q] = starts_row(u, q) ? visible_bits(mask, keys.index, count) : visible[q - 1];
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
                add_bias(attention, u->row[q], keys.index, visible[q], scores + q * BLOCK);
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
static void finish_unit(const job *j, size_t workspace) {
    unit *u = (unit *)(j->workspaces + workspace * j->workspace_size);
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
static void start_unit(const job *j, size_t workspace, size_t number) {
    size_t first = (j->units_per_head - 1 - number % j->units_per_head) * j->unit_queries;
    size_t queries = pippin_min(j->unit_queries, j->queries - first);
    score_pass(j, open_unit(j, workspace, number / j->units_per_head, first, queries));
}

/* The first passes of the relayed units, then the whole units, then the second passes. The pool hands tasks out in
 * order, so a first pass is under way, and nearly always over, before anyone waits for it. */
static void run_task(void *context, size_t task, int thread) {
    const job *j = context;
    if (task < j->relayed) {
        start_unit(j, task, task);
        atomic_store_explicit(&j->scored[task], true, memory_order_release);
    } else if (task < j->units) {
        start_unit(j, j->relayed + thread, task);
        finish_unit(j, j->relayed + thread);
    } else {
        while (!atomic_load_explicit(&j->scored[task - j->units], memory_order_acquire)) sched_yield();
        finish_unit(j, task - j->units);
    }
}

static size_t most_relayed(const pippin_attention *attention, size_t threads) {
    return pippin_min(threads / 2, attention->kv_heads);
}

/* Three heads on two threads would leave one idle for a third of the time, and sharing a head's queries would read its
 * keys twice. Instead one thread scores the odd head before its own, and the other mixes it after its own. */
static void divide(job *j, size_t threads) {
    size_t kv_heads = j->attention->kv_heads;
    size_t parts = pippin_max(pippin_divide_up(j->queries, UNIT_QUERIES), threads / kv_heads);
    j->unit_queries = pippin_divide_up(j->queries, parts);
    if (j->queries > UNIT_QUERIES)
        j->unit_queries = pippin_min(UNIT_QUERIES, pippin_round_up(j->unit_queries, j->tiles->tile_rows));
    j->units_per_head = pippin_divide_up(j->queries, j->unit_queries);
    j->units = kv_heads * j->units_per_head;
    size_t odd = j->units % threads;
    j->relayed = j->units_per_head == 1 && j->units > threads && odd <= most_relayed(j->attention, threads) ? odd : 0;
}

static size_t row_list_size(const pippin_attention *attention) {
    return pippin_round_up(attention->rows * sizeof(size_t), PIPPIN_CACHE_LINE);
}

size_t pippin_attention_scratch(const pippin_compute *compute, const pippin_attention *attention) {
    if (!attention->kv_heads) return 0;
    size_t threads = pippin_pool_threads(compute->pool);
    return row_list_size(attention) + (threads + most_relayed(attention, threads)) * lay_out(attention, NULL);
}

void pippin_attend(const pippin_compute *compute, const pippin_attention *attention, void *scratch) {
    if (!attention->kv_heads || !attention->heads || !attention->head_size) return;
    size_t *rows = scratch, wanted = 0, keys = 0;
    for (size_t row = 0; row < attention->rows; row++) {
        if (attention->wanted && !attention->wanted[row]) continue;
        const pippin_mask_row *mask = mask_row(attention, row);
        keys += mask ? mask->end - mask->begin : attention->keys;
        rows[wanted++] = row;
    }
    if (!wanted) return;
    atomic_bool scored[PIPPIN_MAX_THREADS / 2];
    size_t group = attention->heads / attention->kv_heads;
    job j = {.attention = attention,
             .tiles = &compute->kernels.attention,
             .rows = rows,
             .group = group,
             .queries = wanted * group,
             .scored = scored,
             .workspaces = (char *)scratch + row_list_size(attention),
             .workspace_size = lay_out(attention, NULL)};
    pippin_pool *pool = keys * attention->heads * attention->head_size < PARALLEL_WORK ? NULL : compute->pool;
    divide(&j, pippin_pool_threads(pool));
    for (size_t i = 0; i < j.relayed; i++) atomic_init(&scored[i], false);
    pippin_pool_run(pool, run_task, &j, j.units + j.relayed);
}
