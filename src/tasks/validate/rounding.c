#include "tasks/validate/rounding.h"

#include <math.h>
#include <stdlib.h>

#include "weights/decode.h"

enum { RUN = 512, ROWS_PER_TASK = 16, MAX_PALETTE = 256 };

/* One row may be this many times worse than the limit. */
#define ROW_SLACK 3
/* Huge scales would excuse anything, so integers must also resemble their source. An unrelated matrix gives 1.4. */
#define MAX_INTEGER_ERROR 0.75

typedef struct {
    double size, error, excess; /* Sums of squares. */
} row_sums;

typedef struct {
    const pippin_compute *compute;
    const pippin_matrix_source *stored, *source;
    pippin_paired_rows paired;
    size_t rows;
    row_sums *sums;
} measurement;

static float entry_or(const pippin_matrix_source *matrix, const pippin_blocks *blocks, size_t row, size_t column,
                      float fallback) {
    if (!blocks->array.data) return fallback;
    return (float)pippin_array_float(blocks->array, pippin_block_index(matrix, blocks, row, column));
}

/* How many columns from `column` on, at most `most`, share its entry. */
static size_t sharing(const pippin_matrix_source *matrix, const pippin_blocks *blocks, size_t column, size_t most) {
    if (!blocks->array.data) return most;
    size_t width = pippin_block_columns(matrix, blocks);
    return pippin_min(most, width - column % width);
}

/* Fills in the allowances of columns that share a scale and a palette, and returns how many those are. */
static size_t allow(const pippin_matrix_source *stored, size_t row, size_t column, size_t most, const float *wanted,
                    float *out) {
    size_t count = sharing(stored, &stored->palette, column, sharing(stored, &stored->scale, column, most));
    float scale = entry_or(stored, &stored->scale, row, column, 1);
    if (!stored->palette.array.data) {
        float half_step = pippin_dtype_is_int(stored->data.dtype) ? fabsf(scale) / 2 : 0x1p-24f;
        for (size_t i = 0; i < count; i++) out[i] = half_step;
        return count;
    }
    size_t entries = pippin_min((size_t)1 << pippin_dtype_bits(stored->data.dtype), MAX_PALETTE);
    size_t first = pippin_block_index(stored, &stored->palette, row, column) * entries;
    float offset = entry_or(stored, &stored->offset, row, column, 0);
    float least = INFINITY, greatest = -INFINITY;
    for (size_t i = 0; i < count; i++) out[i] = INFINITY;
    for (size_t entry = 0; entry < entries; entry++) {
        float value = scale * ((float)pippin_array_float(stored->palette.array, first + entry) - offset);
        least = value < least ? value : least, greatest = value > greatest ? value : greatest;
        for (size_t i = 0; i < count; i++) {
            float distance = fabsf(wanted[i] - value);
            out[i] = distance < out[i] ? distance : out[i];
        }
    }
    /* Or a scale of zero, which leaves one value to choose, would excuse anything. */
    for (size_t i = 0; i < count; i++) out[i] = out[i] < greatest - least ? out[i] : greatest - least;
    return count;
}

static row_sums measure_row(const measurement *work, size_t row) {
    const pippin_matrix_tiles *tiles = &work->compute->kernels.matrix;
    size_t stored_row = work->paired.first_stored + row;
    row_sums sums = {0};
    for (size_t first = 0; first < work->source->columns; first += RUN) {
        size_t count = pippin_min(RUN, work->source->columns - first);
        float wanted[RUN], found[RUN], allowed[RUN] = {0};
        pippin_decode_row(tiles, work->source, work->paired.first_source + row, first, count, wanted);
        pippin_decode_row(tiles, work->stored, stored_row, first, count, found);
        for (size_t i = 0; i < count;)
            i += allow(work->stored, stored_row, first + i, count - i, wanted + i, allowed + i);
        for (size_t i = 0; i < count; i++) {
            double error = fabsf(found[i] - wanted[i]), excess = error - allowed[i] - fabsf(wanted[i]) * 0x1p-10f;
            excess = (excess + fabs(excess)) / 2;
            sums.size += (double)wanted[i] * wanted[i];
            sums.error += error * error;
            sums.excess += excess * excess;
        }
    }
    return sums;
}

static void measure_rows(void *context, size_t task, int thread) {
    (void)thread;
    const measurement *work = context;
    for (size_t i = task * ROWS_PER_TASK; i < pippin_min((task + 1) * ROWS_PER_TASK, work->rows); i++)
        work->sums[i] = measure_row(work, i * (work->paired.count / work->rows));
}

static double relative(double squares, double size) {
    return squares == 0 ? 0 : isfinite(squares) && size > 0 ? sqrt(squares / size) : INFINITY;
}

pippin_status pippin_rounding_measure(const pippin_compute *compute, const pippin_matrix_source *stored,
                                      const pippin_matrix_source *source, pippin_paired_rows paired, size_t most_rows,
                                      pippin_rounding *out, pippin_error *err) {
    measurement work = {.compute = compute,
                        .stored = stored,
                        .source = source,
                        .paired = paired,
                        .rows = pippin_min(paired.count, most_rows)};
    if (!(work.sums = calloc(work.rows, sizeof *work.sums))) return pippin_fail_nomem(err);
    pippin_pool_run(compute->pool, measure_rows, &work, pippin_divide_up(work.rows, ROWS_PER_TASK));
    row_sums total = {0};
    for (size_t i = 0; i < work.rows; i++) {
        total.size += work.sums[i].size;
        total.error += work.sums[i].error;
        total.excess += work.sums[i].excess;
    }
    *out = (pippin_rounding){.error = relative(total.error, total.size), .excess = relative(total.excess, total.size)};
    for (size_t i = 0; i < work.rows; i++) { /* A row of nearly nothing is measured against an average one. */
        double size = fmax(work.sums[i].size, total.size / (double)work.rows);
        out->worst_row_excess = fmax(out->worst_row_excess, relative(work.sums[i].excess, size));
    }
    free(work.sums);
    return PIPPIN_OK;
}

bool pippin_rounding_holds(const pippin_rounding *found, const pippin_matrix_source *stored, double max_excess) {
    unsigned bits = pippin_dtype_bits(stored->data.dtype);
    /* A search for better scales clips the largest values, and calibration those that matter least. */
    if (max_excess < 0) max_excess = bits < 8 ? 0.25 : bits == 8 ? 0.02 : 0.001;
    bool integers = pippin_dtype_is_int(stored->data.dtype) && !stored->palette.array.data;
    return found->excess <= max_excess && found->worst_row_excess <= ROW_SLACK * max_excess &&
           (!integers || found->error <= fmax(MAX_INTEGER_ERROR, max_excess));
}
