#include "weights/importance.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { SIDE = PIPPIN_PANEL, BLOCKS = 8, SCALE_BYTES = SIDE * 2, BLOCK_BYTES = SCALE_BYTES + SIDE * SIDE };
_Static_assert((int)SIDE == (int)PIPPIN_INT8_BLOCK, "a square of inputs is a block of a panel");

/* Lifts the scales of blocks well inside the range of fp16. */
#define LIFT 64.0f

/* Other text will differ from this, the more so the fewer rows there were for each column. So each input counts for a
 * share of itself, and of the median one, more than was measured. */
#define LEAST_DAMPING 0.05f
#define DAMPING_PER_COLUMN 0.4f
/* An embedding's errors count alike in all directions. This many medians stand for that. */
#define LOOK_UP_DAMPING 0.3f

static float *aligned_floats(pippin_arena *arena, size_t count) {
    uint8_t *memory = pippin_arena_alloc(arena, count * sizeof(float) + PIPPIN_CACHE_LINE, 1);
    return memory ? (float *)(memory + -(uintptr_t)memory % PIPPIN_CACHE_LINE) : NULL;
}

static size_t triangle_size(size_t width) { return width * (width + SIDE) / 2; }

pippin_importance *pippin_importance_create(pippin_arena *arena, pippin_arena *scratch, size_t width) {
    assert(width && width % SIDE == 0);
    size_t count = pippin_divide_up(width, PIPPIN_MAX_SPAN), panels = width / SIDE;
    pippin_importance made = {.width = width,
                              .span_count = count,
                              .spans = pippin_arena_new(arena, pippin_span, count),
                              .costs = pippin_arena_new(arena, float, width),
                              .waiting = aligned_floats(scratch, width * SIDE),
                              .panels =
                                  (uint8_t *)aligned_floats(scratch, panels * BLOCKS * BLOCK_BYTES / sizeof(float)),
                              .inputs = pippin_arena_new(scratch, pippin_int8_block, width * BLOCKS)};
    if (!made.spans || !made.costs || !made.waiting || !made.panels || !made.inputs) return NULL;
    for (size_t i = 0; i < count; i++) {
        pippin_span *span = &made.spans[i];
        span->first = panels * i / count * SIDE;
        span->width = panels * (i + 1) / count * SIDE - span->first;
        span->triangle = aligned_floats(arena, triangle_size(span->width));
        span->order = pippin_arena_new(arena, uint32_t, span->width);
        if (!span->triangle || !span->order) return NULL;
    }
    return pippin_arena_copy(arena, &made, sizeof made);
}

static void add_scaled(float *restrict sums, const float *restrict x, float factor) {
    for (size_t i = 0; i < SIDE; i++) sums[i] += factor * x[i];
}

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_importance *importance;
    size_t blocks; /* That are not in H, with the one that is waiting. */
} summing;

static const pippin_span *span_of(const pippin_importance *importance, size_t column) {
    const pippin_span *span = importance->spans;
    while (column >= span->first + span->width) span++;
    return span;
}

/* A span's columns are the rows of the product, in tiles of [block][row]. */
static size_t tile_rows_at(const summing *job, const pippin_span *span, size_t first) {
    return pippin_min(span->first + span->width - first, job->tiles->tile_rows);
}

static void round_square(void *context, size_t task, int thread) {
    (void)thread;
    const summing *job = context;
    const pippin_importance *importance = job->importance;
    const pippin_span *span = span_of(importance, task * SIDE);
    _Alignas(64) float columns[SIDE * SIDE];
    pippin_int8_block rounded[SIDE];
    uint8_t *block = importance->panels + (task * BLOCKS + job->blocks - 1) * BLOCK_BYTES;
    job->tiles->interleave(&(pippin_interleaving){.rows = importance->waiting + task * SIDE,
                                                  .row_bytes = importance->width * sizeof(float),
                                                  .words = SIDE,
                                                  .steps = columns});
    job->tiles->round_int8(columns, PIPPIN_COUNT(columns), rounded, 1);
    job->tiles->interleave(&(pippin_interleaving){
        .rows = rounded, .row_bytes = sizeof *rounded, .words = SIDE / 4, .steps = block + SCALE_BYTES});
    for (size_t i = 0, column = task * SIDE; i < SIDE; i++, column++) {
        uint16_t scale = pippin_float_to_fp16(fminf(rounded[i].scale, PIPPIN_FP16_MAX));
        memcpy(block + i * sizeof scale, &scale, sizeof scale);
        rounded[i].scale = pippin_fp16_to_float(scale);
        size_t row = (column - span->first) % job->tiles->tile_rows, first = column - row;
        importance->inputs[first * BLOCKS + (job->blocks - 1) * tile_rows_at(job, span, first) + row] = rounded[i];
    }
}

static void sum_panel(void *context, size_t task, int thread) {
    (void)thread;
    const summing *job = context;
    size_t column = task * SIDE;
    const pippin_span *span = span_of(job->importance, column);
    const pippin_panel_layout layout = {.format = PIPPIN_PANEL_INT8,
                                        .columns = job->blocks * SIDE,
                                        .scale_bytes = SCALE_BYTES,
                                        .block_bytes = BLOCK_BYTES};
    float *sums = pippin_span_panel(span, column - span->first);
    for (size_t first = span->first; first < column + SIDE; first += job->tiles->tile_rows) {
        _Alignas(64) float part[PIPPIN_MAX_TILE_ROWS][SIDE];
        pippin_packed_tile tile = {.layout = &layout,
                                   .panel = job->importance->panels + task * BLOCKS * BLOCK_BYTES,
                                   .streams = 1,
                                   .x = job->importance->inputs + first * BLOCKS,
                                   .rows = tile_rows_at(job, span, first),
                                   .sums = *part};
        job->tiles->packed_tile[PIPPIN_PANEL_INT8](&tile);
        for (size_t i = 0; i < pippin_min(tile.rows, column + SIDE - first); i++, sums += SIDE)
            add_scaled(sums, part[i], 1 / (LIFT * LIFT));
    }
}

/* Rounds the waiting rows, and adds all blocks to H if there is no room for another, or if none will `follow`. */
static void take_waiting(const pippin_matrix_tiles *tiles, pippin_pool *pool, const pippin_importance *importance,
                         bool follow) {
    size_t width = importance->width, rows = importance->rows % SIDE;
    summing job = {.tiles = tiles, .importance = importance, .blocks = (importance->rows - 1) / SIDE % BLOCKS + 1};
    if (rows) memset(importance->waiting + rows * width, 0, (SIDE - rows) * width * sizeof(float));
    if (rows || follow) pippin_pool_run(pool, round_square, &job, width / SIDE);
    if (job.blocks == BLOCKS || !follow) pippin_pool_run(pool, sum_panel, &job, width / SIDE);
}

/* A row counts by its length, not by the square of that. A text's first token has some inputs thousands of times the
 * usual size: they matter, but must not drown all others. */
bool pippin_importance_add(const pippin_compute *compute, pippin_importance *importance, const float *x, float times) {
    float lanes[SIDE] = {0}, squares = 0;
    for (const float *part = x; part < x + importance->width; part += SIDE)
        for (size_t i = 0; i < SIDE; i++) lanes[i] += part[i] * part[i];
    for (size_t i = 0; i < SIDE; i++) squares += lanes[i];
    if (!(squares < INFINITY)) return false;
    float factor = squares > 0 ? LIFT * sqrtf(times / sqrtf(squares)) : 0;
    float *row =
        memset(importance->waiting + importance->rows % SIDE * importance->width, 0, importance->width * sizeof *row);
    for (size_t column = 0; column < importance->width; column += SIDE) add_scaled(row + column, x + column, factor);
    if (++importance->rows % SIDE == 0) take_waiting(&compute->kernels.matrix, compute->pool, importance, true);
    return true;
}

static float *entry(const pippin_span *span, size_t a, size_t b) {
    size_t column = pippin_max(a, b);
    return pippin_span_panel(span, column / SIDE * SIDE) + pippin_min(a, b) * SIDE + column % SIDE;
}

typedef struct {
    float block_size, size;
    uint32_t column;
} ranked;

static int largest_first(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->block_size != b->block_size) return a->block_size > b->block_size ? -1 : 1;
    if (a->column / SIDE == b->column / SIDE && a->size != b->size) return a->size > b->size ? -1 : 1;
    return a->column < b->column ? -1 : a->column > b->column;
}

/* The largest inputs come first, when the most columns are left to make up for them. Returns the median of H's
 * diagonal. */
static float choose_order(const pippin_span *span, bool any_order) {
    ranked ranks[PIPPIN_MAX_SPAN];
    for (uint32_t j = 0; j < span->width; j++) ranks[j] = (ranked){.block_size = *entry(span, j, j), .column = j};
    qsort(ranks, span->width, sizeof *ranks, largest_first);
    float median = ranks[span->width / 2].block_size;
    for (uint32_t first = 0; !any_order && first < span->width; first += SIDE) {
        float sum = 0;
        for (uint32_t j = first; j < first + SIDE; j++) sum += *entry(span, j, j);
        for (uint32_t j = first; j < first + SIDE; j++) ranks[j] = (ranked){sum, *entry(span, j, j), j};
    }
    qsort(ranks, span->width, sizeof *ranks, largest_first);
    for (size_t j = 0; j < span->width; j++) span->order[j] = (uint32_t)span->first + ranks[j].column;
    return median;
}

/* Takes the share of a later, finished panel out of the one at `column`. */
static void subtract_panel(const pippin_matrix_tiles *tiles, const pippin_span *span, const float *pivots,
                           size_t column, size_t later) {
    const float *finished = pippin_span_panel(span, later);
    _Alignas(64) float factors[SIDE][SIDE];
    for (size_t j = 0; j < SIDE; j++)
        for (size_t m = 0; m < SIDE; m++) factors[m][j] = -finished[(column + j) * SIDE + m] * pivots[later + m];
    for (size_t row = 0; row <= column; row += SIDE) {
        const float *x[SIDE];
        for (size_t i = 0; i < SIDE; i++) x[i] = finished + (row + i) * SIDE;
        tiles->float_tile(
            &(pippin_float_tile){x, SIDE, 0, 1, SIDE, *factors, pippin_span_panel(span, column) + row * SIDE});
    }
}

/* `pivots` holds the least that each can be, which only rounding could undercut. */
static void factor_panel(const pippin_span *span, float *pivots, size_t column) {
    float scaled[SIDE][SIDE] = {{0}}; /* The square on the diagonal of U D, transposed. */
    for (size_t k = column + SIDE; k--;) {
        float *row = pippin_span_panel(span, column) + k * SIDE;
        for (size_t j = SIDE; j-- && column + j > k;) {
            if (k >= column) scaled[j][k - column] = row[j];
            row[j] /= pivots[column + j];
            add_scaled(row, scaled[j], -row[j]);
        }
        if (k >= column) pivots[k] = fmaxf(pivots[k], row[k - column]);
    }
}

static bool finish_span(const pippin_matrix_tiles *tiles, const pippin_importance *importance, const pippin_span *span,
                        bool looked_up) {
    pippin_span measured = *span;
    size_t size = triangle_size(span->width) * sizeof(float);
    if (!(measured.triangle = malloc(size))) return false;
    memcpy(measured.triangle, span->triangle, size);
    float share = LEAST_DAMPING + DAMPING_PER_COLUMN * (float)span->width / (float)pippin_max(importance->rows, 1);
    float even = fmaxf(choose_order(span, importance->any_order), 1e-20f) * (share + (looked_up ? LOOK_UP_DAMPING : 0));
    float pivots[PIPPIN_MAX_SPAN] = {0};
    for (size_t j = 0; j < span->width; j++) {
        for (size_t k = 0; k <= j; k++)
            *entry(span, k, j) = *entry(&measured, span->order[k] - span->first, span->order[j] - span->first);
        pivots[j] = share * *entry(span, j, j) + even;
        *entry(span, j, j) += pivots[j];
    }
    free(measured.triangle);
    for (size_t column = span->width; column;) {
        column -= SIDE;
        for (size_t later = column + SIDE; later < span->width; later += SIDE)
            subtract_panel(tiles, span, pivots, column, later);
        factor_panel(span, pivots, column);
    }
    for (size_t j = 0; j < span->width; j++) importance->costs[span->order[j]] = pivots[j];
    return true;
}

bool pippin_importance_finish(const pippin_matrix_tiles *tiles, pippin_importance *importance, bool looked_up) {
    if (importance->rows % ((size_t)BLOCKS * SIDE)) take_waiting(tiles, NULL, importance, false);
    for (size_t i = 0; i < importance->span_count; i++)
        if (!finish_span(tiles, importance, &importance->spans[i], looked_up)) return false;
    return true;
}

void pippin_importance_rescale(pippin_importance *importance, const float *factors) {
    for (size_t j = 0; j < importance->width; j++) importance->costs[j] /= factors[j] * factors[j];
    for (const pippin_span *span = importance->spans; span < importance->spans + importance->span_count; span++)
        for (size_t column = 0; column < span->width; column += SIDE) {
            float own[SIDE], *row = pippin_span_panel(span, column);
            for (size_t j = 0; j < SIDE; j++) own[j] = factors[span->order[column + j]];
            for (size_t k = 0; k < column + SIDE; k++, row += SIDE) {
                float inverse = 1 / factors[span->order[k]];
                for (size_t j = 0; j < SIDE; j++) row[j] *= own[j] * inverse;
            }
        }
}
