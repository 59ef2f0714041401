#include "weights/quantize.h"

#include <assert.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "weights/decode.h"
#include "weights/levels.h"

enum {
    BUFFERED = 1024,       /* Columns of a row that are decoded at a time. */
    TASK_WEIGHTS = 1 << 19 /* Between releases of mapped pages. */
};

/* Wider palettes in groups of 8 would cost more bits than they save. */
static const struct {
    const char *name;
    pippin_dtype codes;
    size_t palette_rows; /* SIZE_MAX for all. */
    bool block_scales;
} formats[PIPPIN_QUANTIZE_FORMATS] = {{"none"},
                                      {"fp16", PIPPIN_FP16},
                                      {"int8", PIPPIN_INT8},
                                      {"int4", PIPPIN_INT4, .block_scales = true},
                                      {"lut4", PIPPIN_UINT4, 8},
                                      {"lut6", PIPPIN_UINT6, 32},
                                      {"lut8", PIPPIN_UINT8, 32},
                                      {"nl4", PIPPIN_UINT4, SIZE_MAX, .block_scales = true},
                                      {"int8_blocks", PIPPIN_INT8, .block_scales = true}};

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_matrix_source *source;
    pippin_quantize_plan plan;
    const pippin_importance *importance;
    size_t first, end, task_rows;
    uint8_t *data, *table;
    void (*to_fp16)(const float *x, uint16_t *out, size_t n);
    atomic_int status;
} quantizing;

const char *pippin_quantize_name(pippin_quantize format) { return formats[format].name; }

unsigned pippin_palette_bits(pippin_quantize format) {
    return formats[format].palette_rows ? pippin_dtype_bits(formats[format].codes) : 0;
}

bool pippin_has_block_scales(pippin_quantize format) { return formats[format].block_scales; }

static size_t palette_rows(const pippin_matrix_source *source) {
    size_t rows = formats[source->quantize].palette_rows;
    return source->rows % rows ? source->rows : rows;
}

pippin_quantize_plan pippin_quantize_plan_for(const pippin_matrix_source *source) {
    size_t count = source->rows * source->columns, half = sizeof(uint16_t);
    bool falls_back = source->quantize != PIPPIN_QUANTIZE_FP16 && source->columns % PIPPIN_INT8_BLOCK;
    pippin_quantize_plan plan = {.format = falls_back ? PIPPIN_QUANTIZE_INT8 : source->quantize};
    plan.data_bytes = pippin_dtype_bytes(formats[plan.format].codes, count);
    if (plan.format == PIPPIN_QUANTIZE_FP16) return plan;
    unsigned bits = pippin_palette_bits(plan.format);
    if (bits) plan.palette_bytes = source->rows / palette_rows(source) * half << bits;
    size_t scales = formats[plan.format].block_scales ? count / PIPPIN_INT8_BLOCK : source->rows;
    plan.table_bytes = plan.palette_bytes + scales * half;
    return plan;
}

pippin_matrix_source pippin_quantized_source(const pippin_matrix_source *source, const void *data, const void *table) {
    pippin_quantize_plan plan = pippin_quantize_plan_for(source);
    pippin_matrix_source out = {
        .rows = source->rows, .columns = source->columns, .data = {formats[plan.format].codes, data}};
    if (plan.format == PIPPIN_QUANTIZE_FP16) return out;
    pippin_array scales = {PIPPIN_FP16, table ? (const uint8_t *)table + plan.palette_bytes : NULL};
    out.scale = (pippin_blocks){scales, 1, formats[plan.format].block_scales ? PIPPIN_INT8_BLOCK : source->columns};
    if (pippin_palette_bits(plan.format))
        out.palette = (pippin_blocks){{PIPPIN_FP16, table}, palette_rows(source), source->columns};
    return out;
}

/* Where a row's codes go. */
static uint8_t *codes_of(const quantizing *job, size_t row) {
    return job->data + pippin_dtype_bytes(formats[job->plan.format].codes, (row - job->first) * job->source->columns);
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
        memcpy(codes_of(job, row) + column * sizeof *halves, halves, n * sizeof *halves);
    }
    return true;
}

uint16_t pippin_int8_scale(float largest) {
    uint16_t bits = pippin_float_to_fp16(largest / INT8_MAX);
    if (!bits || pippin_fp16_to_float(bits) * (INT8_MAX + 0.25f) < largest) bits++; /* Subnormal scales are coarse. */
    return bits;
}

static bool int8_row(const quantizing *job, size_t row) {
    uint16_t bits = pippin_int8_scale(largest_in_row(job, row));
    float scale = pippin_fp16_to_float(bits), x[BUFFERED];
    if (!fits_fp16(scale * INT8_MAX)) return false;
    put_table(job, row, bits);
    for (size_t column = 0; column < job->source->columns; column += BUFFERED)
        job->tiles->quantize_int8(x, read_columns(job, row, column, x), 1 / scale,
                                  (int8_t *)codes_of(job, row) + column);
    return true;
}

static bool int8_blocks_row(const quantizing *job, size_t row) {
    for (size_t column = 0; column < job->source->columns; column += PIPPIN_INT8_BLOCK) {
        float x[PIPPIN_INT8_BLOCK];
        pippin_decode_row(job->tiles, job->source, row, column, PIPPIN_INT8_BLOCK, x);
        uint16_t bits = pippin_int8_scale(job->tiles->largest(x, PIPPIN_INT8_BLOCK));
        float scale = pippin_fp16_to_float(bits);
        if (!fits_fp16(scale * INT8_MAX)) return false;
        put_table(job, (row * job->source->columns + column) / PIPPIN_INT8_BLOCK, bits);
        job->tiles->quantize_int8(x, PIPPIN_INT8_BLOCK, 1 / scale, (int8_t *)codes_of(job, row) + column);
    }
    return true;
}

static bool int4_block(const quantizing *job, const float *panel, size_t row, size_t rows, size_t column) {
    enum { WORDS = PIPPIN_INT8_BLOCK / 8 };
    float scales[PIPPIN_PANEL];
    uint32_t words[WORDS][PIPPIN_PANEL];
    uint16_t halves[PIPPIN_PANEL];
    job->tiles->quantize_int4(panel, NULL, scales, (uint32_t *)words);
    job->to_fp16(scales, halves, PIPPIN_PANEL);
    for (size_t i = 0; i < rows; i++) {
        put_table(job, ((row + i) * job->source->columns + column) / PIPPIN_INT8_BLOCK, halves[i]);
        uint8_t *codes = job->data + ((row + i - job->first) * job->source->columns + column) / 2;
        for (size_t word = 0; word < WORDS; word++) memcpy(codes + word * 4, &words[word][i], 4);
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

/* For the formats that need a whole panel at once. */
typedef struct {
    pippin_rounded_panel panel;
    float *weights, *block_scales;
    pippin_panel_palettes palettes;
    bool shares_palette;
} workspace;

static bool read_panel(const quantizing *job, workspace *work, size_t row) {
    size_t columns = job->source->columns;
    work->panel.rows = pippin_min(job->source->rows - row, PIPPIN_PANEL);
    for (size_t column = 0; column < columns; column += PIPPIN_DECODE_DEPTH)
        pippin_decode_panel(job->tiles, job->source, row, column, pippin_min(columns - column, PIPPIN_DECODE_DEPTH),
                            work->weights + column * PIPPIN_PANEL);
    return fits_fp16(job->tiles->largest(work->weights, columns * PIPPIN_PANEL));
}

static void put_codes(const quantizing *job, const pippin_rounded_panel *panel, size_t row) {
    unsigned bits = pippin_dtype_bits(formats[job->plan.format].codes);
    for (size_t i = 0; i < panel->rows; i++) {
        uint8_t *out = codes_of(job, row + i);
        for (size_t column = 0; column < panel->columns; column += 8) {
            uint64_t word = 0;
            for (unsigned k = 0; k < 8; k++)
                word |= (uint64_t)panel->codes[(column + k) * PIPPIN_PANEL + i] << k * bits;
            for (unsigned k = 0; k < bits; k++) *out++ = (uint8_t)(word >> k * 8);
        }
    }
}

static bool block_panel(const quantizing *job, workspace *work, size_t row) {
    size_t blocks = job->source->columns / PIPPIN_INT8_BLOCK, first = job->plan.palette_bytes / sizeof(uint16_t);
    bool uneven = job->plan.format == PIPPIN_QUANTIZE_NL4;
    if (!read_panel(job, work, row)) return false;
    pippin_panel_round_blocks(&work->panel, uneven, work->block_scales);
    for (size_t k = 0; !row && k < first; k++) put_table(job, k, pippin_float_to_fp16(pippin_uneven_levels[k]));
    put_codes(job, &work->panel, row);
    for (size_t i = 0; i < work->panel.rows; i++)
        for (size_t block = 0; block < blocks; block++)
            put_table(job, first + (row + i) * blocks + block,
                      pippin_float_to_fp16(work->block_scales[block * PIPPIN_PANEL + i]));
    return fits_fp16(job->tiles->largest(work->block_scales, blocks * PIPPIN_PANEL) * (uneven ? 1 : 8));
}

static bool palette_panel(const quantizing *job, workspace *work, size_t row) {
    pippin_panel_palettes *palettes = &work->palettes;
    if (!read_panel(job, work, row)) return false;
    if (!work->shares_palette) pippin_panel_fit_palettes(&work->panel, palettes);
    pippin_panel_fit_scales(&work->panel, palettes);
    pippin_panel_round_to_palettes(&work->panel, palettes);
    put_codes(job, &work->panel, row);
    size_t size = (size_t)1 << palettes->bits, sharing = palette_rows(job->source);
    for (size_t i = 0; i < work->panel.rows; i++) {
        const float *entries = palettes->entries[i / palettes->group];
        if (!fits_fp16(palettes->scales[i] * fmaxf(-entries[0], entries[size - 1]))) return false;
        put_table(job, job->plan.palette_bytes / sizeof(uint16_t) + row + i, pippin_float_to_fp16(palettes->scales[i]));
        for (size_t k = 0; (row + i) % sharing == 0 && k < size; k++)
            put_table(job, (row + i) / sharing * size + k, pippin_float_to_fp16(entries[k]));
    }
    return true;
}

/* A palette that serves the whole matrix is fitted to its middle panel, by each task alike. */
static bool prepare_palettes(const quantizing *job, workspace *work) {
    size_t group = formats[job->plan.format].palette_rows;
    work->shares_palette = job->source->rows % group;
    work->palettes.bits = pippin_palette_bits(job->plan.format);
    work->palettes.group = work->shares_palette ? PIPPIN_PANEL : group;
    if (!work->shares_palette) return true;
    if (!read_panel(job, work, job->source->rows / 2 / PIPPIN_PANEL * PIPPIN_PANEL)) return false;
    pippin_panel_fit_palettes(&work->panel, &work->palettes);
    return true;
}

static pippin_status quantize_whole_panels(const quantizing *job, size_t first, size_t end) {
    size_t columns = job->source->columns, count = columns * PIPPIN_PANEL;
    uint8_t *memory = malloc((2 * count + columns) * sizeof(float) + count + PIPPIN_CACHE_LINE);
    if (!memory) return PIPPIN_ERR_NOMEM;
    float *weights = (float *)(memory + -(uintptr_t)memory % PIPPIN_CACHE_LINE);
    workspace work = {.panel = {.tiles = job->tiles,
                                .importance = job->importance,
                                .columns = columns,
                                .weights = weights,
                                .errors = weights + count,
                                .codes = (uint8_t *)(weights + 2 * count + columns)},
                      .weights = weights,
                      .block_scales = weights + 2 * count};
    bool in_blocks = formats[job->plan.format].block_scales, fits = in_blocks || prepare_palettes(job, &work);
    for (size_t row = first; fits && row < end; row += PIPPIN_PANEL)
        fits = (in_blocks ? block_panel : palette_panel)(job, &work, row);
    free(memory);
    return fits ? PIPPIN_OK : PIPPIN_ERR_NUMERIC;
}

static pippin_status quantize_range(const quantizing *job, size_t first, size_t end) {
    pippin_quantize format = job->plan.format;
    if (pippin_palette_bits(format) || (format == PIPPIN_QUANTIZE_INT4 && job->importance))
        return quantize_whole_panels(job, first, end);
    bool fits = true;
    for (size_t row = first; fits && row < end; row += format == PIPPIN_QUANTIZE_INT4 ? PIPPIN_PANEL : 1)
        fits = format == PIPPIN_QUANTIZE_INT4   ? int4_rows(job, row, pippin_min(end - row, PIPPIN_PANEL))
               : format == PIPPIN_QUANTIZE_INT8 ? int8_row(job, row)
               : format == PIPPIN_QUANTIZE_FP16 ? fp16_row(job, row)
                                                : int8_blocks_row(job, row);
    return fits ? PIPPIN_OK : PIPPIN_ERR_NUMERIC;
}

static void quantize_task(void *context, size_t task, int thread) {
    (void)thread;
    quantizing *job = context;
    if (job->status != PIPPIN_OK) return;
    size_t first = job->first + task * job->task_rows, end = pippin_min(first + job->task_rows, job->end);
    pippin_status status = quantize_range(job, first, end);
    if (status != PIPPIN_OK) job->status = (int)status;
    pippin_release_rows(job->source, first, end - first);
}

pippin_status pippin_quantize_rows(const pippin_compute *compute, const pippin_matrix_source *source, size_t first,
                                   size_t count, const char *name, const pippin_importance *importance, void *data,
                                   void *table, pippin_error *err) {
    if (!count || !source->columns) return PIPPIN_OK;
    assert(first % PIPPIN_PANEL == 0 && (!importance || importance->width == source->columns));
    quantizing job = {.tiles = &compute->kernels.matrix,
                      .source = source,
                      .plan = pippin_quantize_plan_for(source),
                      .importance = importance,
                      .first = first,
                      .end = first + count,
                      .task_rows = pippin_round_up(pippin_divide_up(TASK_WEIGHTS, source->columns), PIPPIN_PANEL),
                      .data = data,
                      .table = table,
                      .to_fp16 = compute->kernels.vector.to_fp16};
    pippin_pool_run(compute->pool, quantize_task, &job, pippin_divide_up(count, job.task_rows));
    pippin_release_rows(source, first, count);
    if (job.status == PIPPIN_ERR_NUMERIC)
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: a weight is not finite, or too large for fp16 (65504 at most)",
                           name);
    return job.status == PIPPIN_OK ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_quantize_matrix(const pippin_compute *compute, const pippin_matrix_source *source,
                                     const char *name, const pippin_importance *importance, void *data, void *table,
                                     pippin_error *err) {
    return pippin_quantize_rows(compute, source, 0, source->rows, name, importance, data, table, err);
}
