#include "weights/importance.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { SIDE = PIPPIN_PANEL, WAITING_ROWS = 256 };

/* Other text will differ from this, the more so the fewer rows there were for each column. So each input counts for a
 * share of itself, and of the median one, more than was measured. */
#define LEAST_DAMPING 0.05f
#define DAMPING_PER_COLUMN 0.4f
/* An embedding's errors count alike in all directions. This many medians stand for that. */
#define LOOK_UP_DAMPING 1.0f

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
                              .waiting = aligned_floats(scratch, width * WAITING_ROWS)};
    if (!made.spans || !made.costs || !made.waiting) return NULL;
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

/* Of 32 columns: [row][32]. */
static float *waiting_panel(const pippin_importance *importance, size_t column) {
    return importance->waiting + column * WAITING_ROWS;
}

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_importance *importance;
    size_t rows;
} summing;

static void sum_panel(void *context, size_t task, int thread) {
    (void)thread;
    const summing *job = context;
    size_t column = task * SIDE;
    const pippin_span *span = job->importance->spans;
    while (column >= span->first + span->width) span++;
    for (size_t row = span->first; row <= column; row += SIDE) {
        const float *x[SIDE];
        for (size_t i = 0; i < SIDE; i++) x[i] = waiting_panel(job->importance, row) + i;
        float *sums = pippin_span_panel(span, column - span->first) + (row - span->first) * SIDE;
        job->tiles->float_tile(
            &(pippin_float_tile){x, SIDE, 0, SIDE, job->rows, waiting_panel(job->importance, column), sums});
    }
}

static void sum_waiting(const pippin_matrix_tiles *tiles, pippin_pool *pool, const pippin_importance *importance,
                        size_t rows) {
    if (rows) pippin_pool_run(pool, sum_panel, &(summing){tiles, importance, rows}, importance->width / SIDE);
}

static void add_scaled(float *restrict sums, const float *restrict x, float factor) {
    for (size_t i = 0; i < SIDE; i++) sums[i] += factor * x[i];
}

/* A row counts by its length, not by the square of that. A text's first token has some inputs thousands of times the
 * usual size: they matter, but must not drown all others. */
bool pippin_importance_add(const pippin_compute *compute, pippin_importance *importance, const float *x) {
    float lanes[SIDE] = {0}, squares = 0;
    for (const float *part = x; part < x + importance->width; part += SIDE)
        for (size_t i = 0; i < SIDE; i++) lanes[i] += part[i] * part[i];
    for (size_t i = 0; i < SIDE; i++) squares += lanes[i];
    if (!(squares < INFINITY)) return false;
    float factor = squares > 0 ? 1 / sqrtf(sqrtf(squares)) : 0;
    for (size_t column = 0; column < importance->width; column += SIDE) {
        float *row = waiting_panel(importance, column) + importance->rows % WAITING_ROWS * SIDE;
        add_scaled(memset(row, 0, SIDE * sizeof *row), x + column, factor);
    }
    if (++importance->rows % WAITING_ROWS == 0)
        sum_waiting(&compute->kernels.matrix, compute->pool, importance, WAITING_ROWS);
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
static float choose_order(const pippin_span *span) {
    ranked ranks[PIPPIN_MAX_SPAN];
    for (uint32_t j = 0; j < span->width; j++) ranks[j] = (ranked){.block_size = *entry(span, j, j), .column = j};
    qsort(ranks, span->width, sizeof *ranks, largest_first);
    float median = ranks[span->width / 2].block_size;
    for (uint32_t first = 0; first < span->width; first += SIDE) {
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
    float even = fmaxf(choose_order(span), 1e-20f) * (share + (looked_up ? LOOK_UP_DAMPING : 0));
    float pivots[PIPPIN_MAX_SPAN];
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
    sum_waiting(tiles, NULL, importance, importance->rows % WAITING_ROWS);
    importance->waiting = NULL;
    for (size_t i = 0; i < importance->span_count; i++)
        if (!finish_span(tiles, importance, &importance->spans[i], looked_up)) return false;
    return true;
}
