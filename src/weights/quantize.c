#include "weights/quantize.h"

#include <math.h>
#include <stdatomic.h>

#include "weights/decode.h"
#include "weights/palette.h"

enum {
    BUFFERED = 1024,        /* Columns of a row that are decoded at a time. */
    TASK_WEIGHTS = 1 << 19, /* Between releases of mapped pages. */
    PALETTE_ROWS = PIPPIN_PANEL,
    MAX_SAMPLED_ROWS = 4096, /* For a palette that serves the whole matrix. */
    HALF_STEPS = 256         /* On each side of zero, which covers an int8 palette. */
};

/* An input that never varied in calibration still counts this much of the most important in its block. */
static const float LEAST_IMPORTANCE = 1e-6f;

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_matrix_source *source;
    pippin_quantize format;
    const float *importance;
    uint8_t *data, *table;
    const pippin_palette *shared_palette;
    void (*to_fp16)(const float *x, uint16_t *out, size_t n);
    size_t task_rows;
    atomic_bool out_of_range;
} quantizing;

static size_t palette_rows(const pippin_matrix_source *source) {
    return source->rows % PALETTE_ROWS ? source->rows : PALETTE_ROWS;
}

pippin_quantize_plan pippin_quantize_plan_for(const pippin_matrix_source *source) {
    size_t count = source->rows * source->columns, half = sizeof(uint16_t);
    if (source->quantize == PIPPIN_QUANTIZE_FP16) return (pippin_quantize_plan){PIPPIN_QUANTIZE_FP16, count * half, 0};
    if (source->quantize == PIPPIN_QUANTIZE_INT8 || source->columns % PIPPIN_INT8_BLOCK)
        return (pippin_quantize_plan){PIPPIN_QUANTIZE_INT8, count, source->rows * half};
    if (source->quantize == PIPPIN_QUANTIZE_INT4)
        return (pippin_quantize_plan){PIPPIN_QUANTIZE_INT4, count / 2, count / PIPPIN_INT8_BLOCK * half};
    return (pippin_quantize_plan){.format = PIPPIN_QUANTIZE_LUT4,
                                  .data_bytes = count / 2,
                                  .table_bytes = source->rows / palette_rows(source) * PIPPIN_PALETTE_SIZE * half};
}

pippin_matrix_source pippin_quantized_source(const pippin_matrix_source *source, const void *data, const void *table) {
    pippin_matrix_source out = {.rows = source->rows, .columns = source->columns, .data = {PIPPIN_FP16, data}};
    pippin_array entries = {PIPPIN_FP16, table};
    switch (pippin_quantize_plan_for(source).format) {
    case PIPPIN_QUANTIZE_INT8:
        out.data.dtype = PIPPIN_INT8, out.scale = (pippin_blocks){entries, 1, source->columns};
        break;
    case PIPPIN_QUANTIZE_INT4:
        out.data.dtype = PIPPIN_INT4, out.scale = (pippin_blocks){entries, 1, PIPPIN_INT8_BLOCK};
        break;
    case PIPPIN_QUANTIZE_LUT4:
        out.data.dtype = PIPPIN_UINT4, out.palette = (pippin_blocks){entries, palette_rows(source), source->columns};
        break;
    default: break;
    }
    return out;
}

static bool fits_fp16(float value) { return pippin_round_to_fp16(value) <= PIPPIN_FP16_MAX; }

static void put_table(const quantizing *job, size_t index, uint16_t bits) {
    memcpy(job->table + index * sizeof bits, &bits, sizeof bits);
}

/* Decodes from `column` on, and returns how many. */
static size_t read_columns(const quantizing *job, size_t row, size_t column, float *out) {
    size_t n = pippin_min(job->source->columns - column, BUFFERED);
    pippin_decode_row(job->tiles, job->source, row, column, n, out);
    return n;
}

/* Infinite when a weight is not finite. */
static float largest_in_row(const quantizing *job, size_t row) {
    float x[BUFFERED], top = 0;
    for (size_t column = 0; column < job->source->columns; column += BUFFERED) {
        float part = job->tiles->largest(x, read_columns(job, row, column, x));
        top = isnan(part) ? INFINITY : fmaxf(top, part);
    }
    return top;
}

static bool fp16_row(const quantizing *job, size_t row) {
    for (size_t column = 0; column < job->source->columns; column += BUFFERED) {
        float x[BUFFERED];
        uint16_t halves[BUFFERED];
        size_t n = read_columns(job, row, column, x);
        if (!fits_fp16(job->tiles->largest(x, n))) return false;
        if (!job->data) continue;
        job->to_fp16(x, halves, n);
        memcpy(job->data + (row * job->source->columns + column) * sizeof *halves, halves, n * sizeof *halves);
    }
    return true;
}

static bool int8_row(const quantizing *job, size_t row) {
    float top = largest_in_row(job, row), x[BUFFERED];
    uint16_t bits = pippin_float_to_fp16(top / INT8_MAX);
    if (!bits || pippin_fp16_to_float(bits) * (INT8_MAX + 0.25f) < top) bits++; /* Subnormal scales are coarse. */
    float scale = pippin_fp16_to_float(bits);
    if (!fits_fp16(scale * INT8_MAX)) return false;
    put_table(job, row, bits);
    for (size_t column = 0; column < job->source->columns; column += BUFFERED)
        job->tiles->quantize_int8(x, read_columns(job, row, column, x), 1 / scale,
                                  (int8_t *)job->data + row * job->source->columns + column);
    return true;
}

static void block_importance(const quantizing *job, size_t column, float *out) {
    float top = job->importance ? job->tiles->largest(job->importance + column, PIPPIN_INT8_BLOCK) : 0;
    bool weighted = job->importance && top > 0 && top < INFINITY;
    for (size_t i = 0; i < PIPPIN_INT8_BLOCK; i++)
        out[i] = weighted ? fmaxf(job->importance[column + i] / top, LEAST_IMPORTANCE) : 1;
}

static bool int4_block(const quantizing *job, const float *panel, size_t row, size_t rows, size_t column) {
    enum { WORDS = PIPPIN_INT8_BLOCK / 8 };
    float importance[PIPPIN_INT8_BLOCK], scales[PIPPIN_PANEL];
    uint32_t words[WORDS][PIPPIN_PANEL];
    uint16_t halves[PIPPIN_PANEL];
    block_importance(job, column, importance);
    job->tiles->quantize_int4(panel, importance, scales, (uint32_t *)words);
    job->to_fp16(scales, halves, PIPPIN_PANEL);
    for (size_t i = 0; i < rows; i++) {
        size_t element = (row + i) * job->source->columns + column;
        put_table(job, element / PIPPIN_INT8_BLOCK, halves[i]);
        for (size_t word = 0; word < WORDS; word++) memcpy(job->data + element / 2 + word * 4, &words[word][i], 4);
    }
    return fits_fp16(job->tiles->largest(scales, PIPPIN_PANEL) * 8);
}

static bool int4_rows(const quantizing *job, size_t row, size_t rows) {
    _Alignas(64) float panel[PIPPIN_DECODE_DEPTH * PIPPIN_PANEL];
    for (size_t column = 0; column < job->source->columns; column += PIPPIN_DECODE_DEPTH) {
        size_t n = pippin_min(job->source->columns - column, PIPPIN_DECODE_DEPTH);
        pippin_decode_panel(job->tiles, job->source, row, column, n, panel);
        for (size_t k = 0; k < n; k += PIPPIN_INT8_BLOCK)
            if (!int4_block(job, panel + k * PIPPIN_PANEL, row, rows, column + k)) return false;
    }
    return true;
}

/* The bin of `x` among `bins` that are 1 / `per_unit` wide and centred on zero; the outer ones take all beyond. */
static inline int bin_of(float x, float per_unit, int bins) {
    float position = x * per_unit + 0.5f * (float)bins, last = (float)(bins - 1);
    position = position > 0 ? position : 0;
    return (int)(position < last ? position : last);
}

static bool fit_palette(const quantizing *job, size_t first, size_t rows, pippin_palette *out) {
    size_t stride = pippin_divide_up(rows, MAX_SAMPLED_ROWS);
    pippin_histogram histogram = {.range = 0x1p-24f};
    for (size_t row = first; row < first + rows; row += stride)
        histogram.range = fmaxf(histogram.range, largest_in_row(job, row));
    if (histogram.range > PIPPIN_FP16_MAX) return false;
    float x[BUFFERED], per_unit = 0.5f * PIPPIN_HISTOGRAM_BINS / histogram.range;
    for (size_t row = first; row < first + rows; row += stride)
        for (size_t column = 0; column < job->source->columns; column += BUFFERED)
            for (size_t i = 0, n = read_columns(job, row, column, x); i < n; i++)
                histogram.mass[bin_of(x[i], per_unit, PIPPIN_HISTOGRAM_BINS)] +=
                    job->importance ? job->importance[column + i] : 1;
    *out = pippin_palette_fit(&histogram);
    for (size_t i = 0; i < PIPPIN_PALETTE_SIZE; i++)
        put_table(job, first / rows * PIPPIN_PALETTE_SIZE + i,
                  pippin_float_to_fp16(out->step * (float)out->multiples[i]));
    return true;
}

static bool lut4_rows(const quantizing *job, size_t first, size_t rows) {
    pippin_palette palette;
    if (job->shared_palette)
        palette = *job->shared_palette;
    else if (!fit_palette(job, first, rows, &palette))
        return false;

    /* The midpoints between entries are multiples of half a step, so a table finds the nearest entry. */
    uint8_t nearest[2 * HALF_STEPS];
    for (int bin = 0, i = 0; bin < 2 * HALF_STEPS; bin++) {
        while (i + 1 < PIPPIN_PALETTE_SIZE && bin - HALF_STEPS >= palette.multiples[i] + palette.multiples[i + 1]) i++;
        nearest[bin] = (uint8_t)i;
    }
    float x[BUFFERED], per_unit = 2 / palette.step;
    for (size_t row = first; row < first + rows; row++)
        for (size_t column = 0; column < job->source->columns; column += BUFFERED) {
            size_t n = read_columns(job, row, column, x);
            if (!fits_fp16(job->tiles->largest(x, n))) return false;
            uint8_t *out = job->data + (row * job->source->columns + column) / 2;
            for (size_t i = 0; i < n; i += 2)
                out[i / 2] = (uint8_t)(nearest[bin_of(x[i], per_unit, 2 * HALF_STEPS)] |
                                       nearest[bin_of(x[i + 1], per_unit, 2 * HALF_STEPS)] << 4);
        }
    return true;
}

static bool quantize_panel(const quantizing *job, size_t first, size_t rows) {
    if (job->format == PIPPIN_QUANTIZE_INT4) return int4_rows(job, first, rows);
    if (job->format == PIPPIN_QUANTIZE_LUT4) return lut4_rows(job, first, rows);
    for (size_t row = first; row < first + rows; row++)
        if (!(job->format == PIPPIN_QUANTIZE_INT8 ? int8_row(job, row) : fp16_row(job, row))) return false;
    return true;
}

static void quantize_task(void *context, size_t task, int thread) {
    (void)thread;
    quantizing *job = context;
    size_t first = task * job->task_rows, end = pippin_min(first + job->task_rows, job->source->rows);
    for (size_t row = first; row < end && !job->out_of_range; row += PIPPIN_PANEL)
        if (!quantize_panel(job, row, pippin_min(end - row, PIPPIN_PANEL))) job->out_of_range = true;
    pippin_release_rows(job->source, first, end - first);
}

pippin_status pippin_quantize_matrix(const pippin_compute *compute, const pippin_matrix_source *source,
                                     const char *name, const float *importance, void *data, void *table,
                                     pippin_error *err) {
    if (!source->rows || !source->columns) return PIPPIN_OK;
    quantizing job = {.tiles = &compute->kernels.matrix,
                      .source = source,
                      .format = pippin_quantize_plan_for(source).format,
                      .importance = importance,
                      .data = data,
                      .table = table,
                      .to_fp16 = compute->kernels.vector.to_fp16,
                      .task_rows = pippin_round_up(pippin_divide_up(TASK_WEIGHTS, source->columns), PIPPIN_PANEL)};
    pippin_palette palette;
    if (job.format == PIPPIN_QUANTIZE_LUT4 && source->rows % PALETTE_ROWS) {
        job.out_of_range = !fit_palette(&job, 0, source->rows, &palette);
        job.shared_palette = &palette;
    }
    pippin_pool_run(compute->pool, quantize_task, &job, pippin_divide_up(source->rows, job.task_rows));
    pippin_release_rows(source, 0, source->rows);
    if (job.out_of_range)
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: a weight is not finite, or too large for fp16 (65504 at most)",
                           name);
    return PIPPIN_OK;
}
