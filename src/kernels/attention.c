/* The blocking and threading of attention, for every level. docs/internals/kernels.md explains the method.
 *
 * A query is one head of one row. A unit is a run of queries that read the same key head. It lists the blocks of keys
 * that any of its rows sees, and passes over that list twice: for the scores, then for the values. */
#include "kernels/attention.h"

#include <assert.h>
#include <math.h>
#include <stdatomic.h>

enum {
    BLOCK = PIPPIN_KEY_BLOCK,
    UNIT_QUERIES = 96,   /* More share the transposing of a block; fewer keep their scores in the cache. */
    SPLIT_QUERIES = 32,  /* The most in a unit that several tasks share. */
    PREFETCH_BLOCKS = 2, /* How far requests to memory run ahead of the arithmetic. */
};
static_assert(PIPPIN_PAGE_TOKENS % BLOCK == 0, "a block lies in one page");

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

void pippin_key_quantize(const float *key, size_t size, void *out) {
    const float rounder = 0x1.8p23f; /* Leaves the nearest integer in the low bits of a sum. */
    for (size_t first = 0; first < size; first += PIPPIN_KEY_GROUP) {
        float x[PIPPIN_KEY_GROUP] = {0};
        memcpy(x, key + first, pippin_min(PIPPIN_KEY_GROUP, size - first) * sizeof *x);
        int32_t largest = 0; /* As integers, magnitudes keep their order and NaN is above all. */
        for (size_t i = 0; i < PIPPIN_KEY_GROUP; i++) {
            int32_t magnitude = (int32_t)(pippin_float_bits(x[i]) & INT32_MAX);
            largest = magnitude > largest ? magnitude : largest;
        }
        float peak = pippin_float_from_bits((uint32_t)largest), inverse = peak > 0x1p-100f ? INT8_MAX / peak : 0;
        pippin_key_group group = {.scale = peak / INT8_MAX};
        for (size_t i = 0; i < PIPPIN_KEY_GROUP; i++)
            group.codes[i] = (int8_t)pippin_float_bits(x[i] * inverse + rounder);
        memcpy((char *)out + pippin_key_offset(PIPPIN_INT8, first), &group, sizeof group);
    }
}

/* One call. Within a key head, query q is head q % group of the (q / group)-th wanted row. */
typedef struct {
    const pippin_attention *attention;
    size_t group, queries;
    size_t begin, end; /* The blocks that its rows may see. */
    size_t element;    /* The bytes of one of the strides' elements. */
    size_t unit_queries,
        parts; /* A key head has `parts` tasks in the first loop: units, or if it is split, runs of keys. */
    /* Of a split call: the scores of each key head, and how the second loop divides its columns and queries. */
    float *scores;
    size_t slice_width, slices, slice_queries;
    size_t first_task[2]; /* In each loop. */
} job;

typedef struct {
    const pippin_attention_tiles *tiles;
    size_t count, tasks[2];
    char *workspaces; /* One for each thread. */
    size_t workspace_size;
    bool runs_on;   /* A thread is likely to go on with the next key head. */
    float *relayed; /* Unless NULL, the scores of the first unit, whose second pass is an extra, last task. */
    job jobs[PIPPIN_MAX_ATTENTION_CALLS];
    _Alignas(PIPPIN_CACHE_LINE) atomic_bool relay_reached;
} batch;

typedef struct {
    uint32_t number, seen; /* `seen` has a bit for each key that any of the unit's rows sees. */
} block;

/* A task reads memory in this order, and may ask for what the next will read. */
enum { KEYS, VALUES, NEXT_KEYS, NEXT_VALUES };

/* The part of a unit that one task computes. */
typedef struct {
    const job *job;
    const pippin_attention_tiles *tiles;
    char *workspace;
    size_t kv_head, first, queries, tile_rows;
    size_t first_column, columns;
    int last_read;
    bool one_mask, biased; /* All its queries see the same keys; some have a bias. */
    size_t block_count, score_stride;
    block *blocks;
    pippin_softmax_lanes *softmax; /* [queries] */
    float *panel;                  /* [head_size, BLOCK] in the first pass; a tile's weights in the second. */
    float *vectors;                /* The scaled queries in the first pass; the weighted sums in the second. */
    float *scores;                 /* [queries, BLOCK] for each block's number, `score_stride` apart. */
    /* Of each query. `offset` is into the input and the output. */
    size_t row[UNIT_QUERIES], offset[UNIT_QUERIES];
    const pippin_mask_row *mask[UNIT_QUERIES];
} unit;

static size_t scores_size(const pippin_attention *attention, size_t queries) {
    return pippin_round_up(attention->keys, BLOCK) * queries * sizeof(float);
}

static size_t most_queries(const pippin_attention *attention, size_t limit) {
    return pippin_min(limit, attention->rows * (attention->heads / attention->kv_heads));
}

/* Returns the size of a workspace for that many queries, and lays out the unit's, if it has one. */
static size_t lay_out(const pippin_attention *attention, size_t queries, unit *u) {
    size_t width = pippin_round_up(attention->head_size, BLOCK);
    pippin_carver scratch = {.base = (uint8_t *)u->workspace};
    u->softmax = pippin_carve(&scratch, queries * sizeof *u->softmax);
    u->panel = pippin_carve(&scratch, width * BLOCK * sizeof(float));
    u->vectors = pippin_carve(&scratch, width * queries * sizeof(float));
    u->blocks = pippin_carve(&scratch, pippin_divide_up(attention->keys, BLOCK) * sizeof(block));
    u->scores = pippin_carve(&scratch, scores_size(attention, queries));
    u->score_stride = queries * BLOCK;
    return scratch.used;
}

static size_t workspace_size(const pippin_attention *attention) {
    unit measured;
    measured.workspace = NULL;
    return lay_out(attention, most_queries(attention, UNIT_QUERIES), &measured);
}

static const pippin_mask_row *mask_row(const pippin_attention *attention, size_t row) {
    if (!attention->scanned || attention->one_scanned_row) return attention->scanned;
    return (const void *)((const char *)attention->scanned + row * pippin_mask_row_size(attention->keys));
}

static size_t next_wanted(const pippin_attention *attention, size_t row) {
    while (attention->wanted && !attention->wanted[row]) row++;
    return row;
}

/* With all columns, scores of its own, and no blocks yet. The unit has its job, tiles and workspace. */
static void open_unit(unit *u, size_t kv_head, size_t first, size_t queries) {
    const pippin_attention *attention = u->job->attention;
    size_t group = u->job->group, most = u->tiles->tile_rows, row = next_wanted(attention, 0), member = first;
    lay_out(attention, queries, u);
    assert(u->softmax);
    u->kv_head = kv_head;
    u->first = first;
    u->queries = queries;
    u->tile_rows = queries <= most ? queries : pippin_divide_up(queries, pippin_divide_up(queries, most));
    u->first_column = 0;
    u->columns = attention->head_size;
    u->last_read = VALUES;
    u->one_mask = true;
    u->biased = false;
    for (size_t q = 0; q < queries; q++, member++) {
        for (; member >= group; member -= group) row = next_wanted(attention, row + 1);
        u->row[q] = row;
        u->offset[q] = (row * attention->heads + kv_head * group + member) * attention->head_size;
        u->mask[q] = mask_row(attention, row);
        u->one_mask &= u->mask[q] == u->mask[0];
        u->biased |= u->mask[q] && u->mask[q]->biased;
        memset(u->softmax[q].total, 0, sizeof u->softmax[q].total);
        for (size_t lane = 0; lane < PIPPIN_MAX_LANES; lane++) u->softmax[q].peak[lane] = -INFINITY;
    }
}

static void list_blocks(unit *u, size_t begin, size_t end) {
    size_t keys = u->job->attention->keys, count = 0;
    for (size_t number = begin; number < end; number++) {
        uint32_t seen =
            u->mask[0] ? u->mask[0]->visible[number] : UINT32_MAX >> (BLOCK - pippin_min(BLOCK, keys - number * BLOCK));
        for (size_t q = u->queries - 1; !u->one_mask && q && seen != UINT32_MAX; q--)
            seen |= u->mask[q]->visible[number];
        if (seen) u->blocks[count++] = (block){(uint32_t)number, seen};
    }
    u->block_count = count;
}

/* Writes which keys of a block each query of a tile sees, and returns those that any sees. */
static inline uint32_t seen_by_tile(const unit *u, block b, size_t first, size_t rows, uint32_t *visible) {
    uint32_t seen = 0;
    for (size_t q = 0; q < rows; q++) seen |= visible[q] = u->one_mask ? b.seen : u->mask[first + q]->visible[b.number];
    return seen;
}

/* The keys or values of a block, up to the last that is seen. */
static inline pippin_key_block rows_of(const unit *u, size_t read, block b) {
    const pippin_attention *attention = u->job->attention;
    const pippin_key_rows *rows = read % 2 == VALUES ? &attention->value : &attention->key;
    size_t key = (size_t)b.number * BLOCK, head = u->kv_head + read / 2;
    const char *data = rows->array.data;
    if (rows->pages) {
        data = (char *)rows->pages[key / PIPPIN_PAGE_TOKENS] + rows->offset;
        key %= PIPPIN_PAGE_TOKENS;
    }
    return (pippin_key_block){.data = data + (head * rows->head_stride + key * rows->key_stride) * u->job->element,
                              .count = BLOCK - __builtin_clz(b.seen),
                              .stride = rows->key_stride * u->job->element,
                              .size = attention->head_size,
                              .dtype = rows->array.dtype};
}

/* What the task reads at the `step`-th block from the start of a read. It is empty unless that is one run of memory. */
static inline pippin_upcoming upcoming_at(const unit *u, int read, size_t step) {
    pippin_upcoming nothing = {.data = u->workspace};
    for (; step >= u->block_count; step -= u->block_count)
        if (++read > u->last_read) return nothing;
    pippin_key_block rows = rows_of(u, read, u->blocks[step]);
    if (rows.stride != pippin_key_bytes(rows.dtype, rows.size)) return nothing;
    return (pippin_upcoming){rows.data, rows.count * rows.stride, u->columns < rows.size};
}

/* The blocks that no step runs ahead of. */
static void request_first_blocks(const unit *u, int read) {
    for (size_t step = 0; step < PREFETCH_BLOCKS; step++) {
        pippin_upcoming first = upcoming_at(u, read, step);
        if (first.sliced) return;
#pragma GCC unroll 4
        for (size_t at = 0; at < first.size; at += PIPPIN_CACHE_LINE) __builtin_prefetch(first.data + at);
    }
}

static pippin_upcoming shared_among(pippin_upcoming upcoming, size_t shares) {
    if (shares > 1) upcoming.size /= shares;
    return upcoming;
}

static pippin_upcoming next_share(pippin_upcoming *upcoming) {
    pippin_upcoming share = *upcoming;
    if (!share.sliced) upcoming->data += upcoming->size;
    return share;
}

static void add_bias(const pippin_attention *attention, size_t row, block b, uint32_t visible, float *scores) {
    const float *mask =
        attention->mask + (attention->one_mask_row ? 0 : row * attention->keys) + (size_t)b.number * BLOCK;
    if (visible == UINT32_MAX) {
        float run[BLOCK]; /* A copy, so that the compiler sees no overlap and adds vectors. */
        memcpy(run, mask, sizeof run);
        for (size_t i = 0; i < BLOCK; i++) scores[i] += run[i];
        return;
    }
    for (; visible; visible &= visible - 1) scores[__builtin_ctz(visible)] += mask[__builtin_ctz(visible)];
}

static void score_pass(unit *u) {
    const pippin_attention *attention = u->job->attention;
    const pippin_attention_tiles *tiles = u->tiles;
    size_t size = attention->head_size, queries = u->queries;
    request_first_blocks(u, KEYS);
    for (size_t q = 0; q < queries; q++)
        for (size_t i = 0; i < size; i += BLOCK)
            tiles->scale(attention->query + u->offset[q] + i, attention->scale, u->vectors + i * queries + q * BLOCK,
                         pippin_min(BLOCK, size - i));
    bool direct =
        queries <= tiles->direct_rows && attention->key.array.dtype != PIPPIN_FP32 && size % PIPPIN_MAX_LANES == 0;
    size_t shares = direct ? 1 : 1 + pippin_divide_up(queries, u->tile_rows);
    for (size_t step = 0; step < u->block_count; step++) {
        block b = u->blocks[step];
        pippin_key_block keys = rows_of(u, KEYS, b);
        pippin_upcoming upcoming = shared_among(upcoming_at(u, KEYS, step + PREFETCH_BLOCKS), shares);
        if (!direct) tiles->transpose(&keys, u->panel, next_share(&upcoming));
        for (size_t first = 0; first < queries; first += u->tile_rows) {
            size_t rows = pippin_min(u->tile_rows, queries - first);
            uint32_t visible[PIPPIN_MAX_LANES];
            if (!seen_by_tile(u, b, first, rows, visible)) continue;
            float *scores = u->scores + b.number * u->score_stride + first * BLOCK;
            if (direct)
                tiles->score_direct(u->vectors, queries * BLOCK, rows, &keys, scores, upcoming);
            else
                tiles->score(u->vectors + first * BLOCK, queries * BLOCK, rows, u->panel, size, scores,
                             next_share(&upcoming));
            for (size_t q = 0; u->biased && q < rows; q++)
                if (u->mask[first + q]->biased)
                    add_bias(attention, u->row[first + q], b, visible[q], scores + q * BLOCK);
            tiles->mask(scores, visible, rows, u->softmax + first);
        }
    }
}

/* For scores that other tasks computed. They are masked already, so nothing is written to them. */
static void find_peaks(unit *u) {
    uint32_t all[PIPPIN_MAX_LANES], visible[PIPPIN_MAX_LANES];
    memset(all, 0xff, sizeof all);
    for (const block *b = u->blocks; b < u->blocks + u->block_count; b++)
        for (size_t first = 0; first < u->queries; first += u->tile_rows) {
            size_t rows = pippin_min(u->tile_rows, u->queries - first);
            if (seen_by_tile(u, *b, first, rows, visible))
                u->tiles->mask(u->scores + b->number * u->score_stride + first * BLOCK, all, rows, u->softmax + first);
        }
}

/* A value that nobody sees may be NaN, so only the runs of bits in `seen` are added. */
static inline void mix_runs(const unit *u, size_t rows, pippin_key_block values, uint32_t seen, float *sums,
                            pippin_upcoming upcoming) {
    const char *data = values.data;
    for (uint64_t left = seen; left; upcoming.size = 0) {
        size_t begin = __builtin_ctzll(left);
        values.count = __builtin_ctzll(~(left >> begin));
        values.data = data + begin * values.stride;
        u->tiles->mix(u->panel + begin, rows, &values, sums, upcoming);
        left &= UINT64_MAX << (begin + values.count);
    }
}

/* Writes the results, and notes for each query whether its own is finite. */
static void mix_pass(unit *u, bool *finite) {
    const pippin_attention *attention = u->job->attention;
    size_t queries = u->queries, sum_stride = pippin_round_up(u->columns, PIPPIN_MAX_LANES);
    size_t shares = queries == u->tile_rows ? 1 : pippin_divide_up(queries, u->tile_rows);
    for (size_t q = 0; q < queries; q++) {
        float *peak = u->softmax[q].peak, highest = peak[0];
#pragma GCC unroll 16
        for (size_t lane = 1; lane < PIPPIN_MAX_LANES; lane++) highest = peak[lane] > highest ? peak[lane] : highest;
        peak[0] = highest;
    }
    memset(u->vectors, 0, queries * sum_stride * sizeof(float));
    for (size_t step = 0; step < u->block_count; step++) {
        block b = u->blocks[step];
        pippin_key_block values = rows_of(u, VALUES, b);
        values.first = u->first_column;
        values.size = u->columns;
        pippin_upcoming upcoming = shared_among(upcoming_at(u, VALUES, step + PREFETCH_BLOCKS), shares);
        for (size_t first = 0; first < queries; first += u->tile_rows) {
            size_t rows = pippin_min(u->tile_rows, queries - first);
            uint32_t visible[PIPPIN_MAX_LANES], seen = seen_by_tile(u, b, first, rows, visible);
            if (!seen) continue;
            u->tiles->weigh(u->scores + b.number * u->score_stride + first * BLOCK, rows, u->softmax + first, u->panel);
            mix_runs(u, rows, values, seen, u->vectors + first * sum_stride, next_share(&upcoming));
        }
    }
    for (size_t q = 0; q < queries; q++) {
        uint64_t total = 0;
        for (size_t lane = 0; lane < PIPPIN_COUNT(u->softmax[q].total); lane++) total += u->softmax[q].total[lane];
        float *out = attention->out + u->offset[q] + u->first_column;
        finite[q] = true;
        if (u->mask[q] ? u->mask[q]->end : attention->keys)
            finite[q] = u->tiles->scale(u->vectors + q * sum_stride, PIPPIN_WEIGHT_ONE / (float)total, out, u->columns);
        else
            memset(out, 0, u->columns * sizeof *out);
    }
}

/* A key that only a neighbour sees has weight zero, which is harmless unless its value is infinite or NaN. So a query
 * whose result is not finite gets a second try, alone. */
static void finish_unit(unit *u) {
    bool finite[UNIT_QUERIES], final;
    size_t first = u->first, queries = u->queries, first_column = u->first_column, columns = u->columns;
    mix_pass(u, finite);
    if (u->one_mask) return;
    for (size_t q = 0; q < queries; q++) {
        if (finite[q]) continue; // NOLINT(clang-analyzer-core.uninitialized.Branch): mix_pass wrote each.
        open_unit(u, u->kv_head, first + q, 1);
        list_blocks(u, u->job->begin, u->job->end);
        score_pass(u);
        u->first_column = first_column;
        u->columns = columns;
        mix_pass(u, &final);
    }
}

/* Scores the `part`-th of `parts` runs of a key head's blocks. */
static void score_part(unit *u, size_t kv_head, size_t part, size_t parts, float *scores) {
    const job *j = u->job;
    size_t blocks = j->end - j->begin;
    open_unit(u, kv_head, 0, j->queries);
    list_blocks(u, j->begin + blocks * part / parts, j->begin + blocks * (part + 1) / parts);
    u->scores = scores;
    u->last_read = KEYS;
    score_pass(u);
}

/* Computes some columns of an open unit's results, from the scores of its whole key head. */
static void mix_slice(unit *u, size_t first_column, size_t columns, float *scores) {
    list_blocks(u, u->job->begin, u->job->end);
    u->scores = scores + u->first * BLOCK;
    u->score_stride = u->job->queries * BLOCK;
    u->first_column = first_column;
    u->columns = pippin_min(columns, u->columns - first_column);
    request_first_blocks(u, VALUES);
    find_peaks(u);
    finish_unit(u);
}

static float *scores_of(const job *j, size_t kv_head) {
    return j->scores + kv_head * scores_size(j->attention, j->queries) / sizeof(float);
}

/* Gives the unit its job, tiles and workspace, and returns the task's number within the job. */
static size_t take_task(const batch *b, size_t loop, size_t task, int thread, unit *u) {
    const job *j = b->jobs + b->count - 1;
    while (task < j->first_task[loop]) j--;
    u->job = j;
    u->tiles = b->tiles;
    u->workspace = b->workspaces + (size_t)thread * b->workspace_size;
    return task - j->first_task[loop];
}

/* The loop's first task scores, and its last mixes. Neither may wait, so the later one to get here does the mixing. */
static void run_relay(batch *b, bool scores, int thread) {
    unit u;
    take_task(b, 0, 0, thread, &u);
    if (scores) score_part(&u, 0, 0, 1, b->relayed);
    if (!atomic_exchange_explicit(&b->relay_reached, true, memory_order_acq_rel)) return;
    open_unit(&u, 0, 0, u.job->queries);
    mix_slice(&u, 0, u.columns, b->relayed);
}

static void run_first_loop(void *context, size_t task, int thread) {
    batch *b = context;
    if (b->relayed && (task == 0 || task == b->tasks[0])) {
        run_relay(b, task == 0, thread);
        return;
    }
    unit u;
    size_t number = take_task(b, 0, task, thread, &u);
    const job *j = u.job;
    size_t kv_head = number / j->parts, part = number % j->parts;
    if (j->scores) {
        score_part(&u, kv_head, part, j->parts, scores_of(j, kv_head));
        return;
    }
    /* The last rows come first: under a causal mask, that leaves the short units for the end. */
    size_t first = (j->parts - 1 - part) * j->unit_queries;
    open_unit(&u, kv_head, first, pippin_min(j->unit_queries, j->queries - first));
    list_blocks(&u, j->begin, j->end);
    if (b->runs_on && j->parts == 1 && kv_head + 1 < j->attention->kv_heads) u.last_read = NEXT_VALUES;
    score_pass(&u);
    finish_unit(&u);
}

static void run_second_loop(void *context, size_t task, int thread) {
    unit u;
    size_t number = take_task(context, 1, task, thread, &u);
    const job *j = u.job;
    size_t shares = j->queries / j->slice_queries, slice = number / shares, kv_head = slice / j->slices;
    open_unit(&u, kv_head, number % shares * j->slice_queries, j->slice_queries);
    mix_slice(&u, slice % j->slices * j->slice_width, j->slice_width, scores_of(j, kv_head));
}

static size_t unit_work(const job *j) { return (j->end - j->begin + 1) * j->queries * j->attention->head_size; }

/* The fewest parts to cut `units` equal units into, so that no thread is without one and four fifths of the time is
 * used. From one and a half units a thread, a second loop would cost more than it evens out. */
static size_t parts_for(size_t units, size_t threads) {
    if (2 * units >= 3 * threads) return 1;
    size_t parts = pippin_divide_up(threads, units);
    while (5 * units * parts < 4 * pippin_round_up(units * parts, threads)) parts++;
    return parts;
}

/* A score needs only its key, and a column of the result only that column of the values, so neither cut shows in a
 * result. Where the columns give too few tasks, a single row's queries are cut too. */
static void split(job *j, size_t parts) {
    size_t size = j->attention->head_size;
    j->parts = parts;
    j->slice_width = PIPPIN_MAX_LANES;
    while (2 * j->slice_width * parts <= size) j->slice_width *= 2;
    j->slices = pippin_divide_up(size, j->slice_width);
    j->slice_queries = j->slices < parts && j->queries == j->group ? 1 : j->queries;
}

static void divide_queries(job *j, size_t parts, size_t tile_rows) {
    j->unit_queries = pippin_divide_up(j->queries, pippin_max(pippin_divide_up(j->queries, UNIT_QUERIES), parts));
    if (j->queries > UNIT_QUERIES)
        j->unit_queries = pippin_min(UNIT_QUERIES, pippin_round_up(j->unit_queries, tile_rows));
    j->parts = pippin_divide_up(j->queries, j->unit_queries);
}

/* Room for the scores of `units` of a job's units, or NULL if they are not to be shared. */
static float *share_scores(const job *j, size_t units, pippin_carver *scratch, size_t capacity) {
    size_t size = units * scores_size(j->attention, j->queries);
    return j->queries <= SPLIT_QUERIES && size <= capacity - scratch->used ? pippin_carve(scratch, size) : NULL;
}

static void divide(batch *b, size_t threads, size_t capacity) {
    pippin_carver scratch = {(uint8_t *)b->workspaces, threads * b->workspace_size};
    size_t work = 0, kv_heads = 0;
    for (const job *j = b->jobs; j < b->jobs + b->count; j++) {
        work += j->attention->kv_heads * unit_work(j);
        kv_heads += j->attention->kv_heads;
    }
    for (job *j = b->jobs; j < b->jobs + b->count; j++) {
        size_t heads = j->attention->kv_heads, parts = parts_for(work / unit_work(j), threads);
        if (parts > 1 && parts <= j->end - j->begin) j->scores = share_scores(j, heads, &scratch, capacity);
        if (j->scores)
            split(j, parts);
        else
            divide_queries(j, threads / kv_heads, b->tiles->tile_rows);
        memcpy(j->first_task, b->tasks, sizeof b->tasks);
        b->tasks[0] += heads * j->parts;
        if (j->scores) b->tasks[1] += heads * j->slices * (j->queries / j->slice_queries);
    }
    b->runs_on = b->tasks[0] > threads;
    /* Three heads on two threads would leave one idle for a third of the time. Instead one thread scores the odd head
     * before its own, and the other mixes it after its own. */
    bool odd = b->runs_on && !b->tasks[1] && b->tasks[0] == kv_heads && kv_heads % threads == 1;
    b->relayed = odd ? share_scores(b->jobs, 1, &scratch, capacity) : NULL;
    atomic_init(&b->relay_reached, false);
}

size_t pippin_attention_scratch(const pippin_compute *compute, const pippin_attention *attention) {
    if (!attention->kv_heads) return 0;
    size_t threads = pippin_pool_threads(compute->pool);
    size_t shared_units = threads > 1 ? pippin_min(attention->kv_heads, threads + threads / 2) : 0;
    return threads * workspace_size(attention) +
           shared_units * scores_size(attention, most_queries(attention, SPLIT_QUERIES));
}

/* Returns the multiply-adds of one pass. */
static size_t add_job(batch *b, const pippin_attention *call) {
    size_t wanted = 0, pairs = 0, first_key = call->keys, end_key = 0;
    for (size_t row = 0; row < call->rows; row++) {
        if (call->wanted && !call->wanted[row]) continue;
        const pippin_mask_row *mask = mask_row(call, row);
        size_t begin = mask ? mask->begin : 0, end = mask ? mask->end : call->keys;
        if (end) first_key = pippin_min(first_key, begin);
        end_key = pippin_max(end_key, end);
        pairs += end - begin;
        wanted++;
    }
    if (!wanted || !call->kv_heads || !call->heads || !call->head_size) return 0;
    size_t group = call->heads / call->kv_heads;
    b->jobs[b->count++] = (job){.attention = call,
                                .group = group,
                                .queries = wanted * group,
                                .begin = pippin_min(first_key, end_key) / BLOCK,
                                .end = pippin_divide_up(end_key, BLOCK),
                                .element = pippin_key_offset(call->key.array.dtype, 1)};
    b->workspace_size = pippin_max(b->workspace_size, workspace_size(call));
    return pairs * call->heads * call->head_size;
}

void pippin_attend(const pippin_compute *compute, const pippin_attention *calls, size_t count, void *scratch) {
    assert(count <= PIPPIN_MAX_ATTENTION_CALLS && compute->kernels.attention.tile_rows <= PIPPIN_MAX_LANES);
    batch b; /* Only the jobs in use are written: clearing all would cost as much as a short call. */
    b.tiles = &compute->kernels.attention;
    b.count = b.tasks[0] = b.tasks[1] = b.workspace_size = 0;
    b.workspaces = scratch;
    size_t work = 0, capacity = 0;
    for (const pippin_attention *call = calls; call < calls + count; call++) {
        work += add_job(&b, call);
        capacity = pippin_max(capacity, pippin_attention_scratch(compute, call));
    }
    if (!b.count) return;
    pippin_pool *pool = 2 * work < PIPPIN_PARALLEL_WORK ? NULL : compute->pool; /* To score, and to mix. */
    divide(&b, pippin_pool_threads(pool), capacity);
    pippin_pool_run(pool, run_first_loop, &b, b.tasks[0] + (b.relayed != NULL));
    if (b.tasks[1]) pippin_pool_run(pool, run_second_loop, &b, b.tasks[1]);
}
