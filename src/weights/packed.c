/* Writes the packed copy, and reads rows back from it. */
#include "weights/packed.h"

#include <assert.h>
#include <math.h>
#include <stdatomic.h>

#include "weights/decode.h"
#include "weights/palette.h"
#include "weights/quantize.h"

enum {
    TASK_BYTES = 1 << 20,  /* Of panels, between releases of mapped pages. */
    STAGED_COLUMNS = 512,  /* Of a panel whose codes cannot be read in place. */
    ERROR_UNITS = 1 << 10, /* Palette errors add up as integers, so that threads cannot change the total. */
    MAX_ERROR_UNITS = 1 << 30
};

/* Of a palette rounded to int8, over its median magnitude. This is about what rounding the inputs costs. */
static const float TOLERATED_PALETTE_ERROR = 1.0f / 160;

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_matrix_source *source;
    const pippin_packed *packed;
    size_t task_panels;
    atomic_uint_fast64_t palette_error; /* Squared, over all panels; ERROR_UNITS for one at the tolerance. */
} packing;

/* The rows of the source that one panel holds. */
typedef struct {
    size_t first, count;
    uint8_t *panel;
} panel_rows;

static void pack_floats(const packing *job, panel_rows rows) {
    const pippin_panel_layout *layout = &job->packed->layout;
    pippin_int16_block rounded[PIPPIN_PANEL] = {0};
    _Alignas(64) float x[PIPPIN_INT16_BLOCK];
    uint8_t *block = rows.panel;
    for (size_t column = 0; column < layout->columns; column += PIPPIN_INT16_BLOCK, block += layout->block_bytes) {
        size_t n = pippin_min(layout->columns - column, PIPPIN_INT16_BLOCK);
        for (size_t i = 0; i < rows.count; i++) {
            pippin_decode_row(job->tiles, job->source, rows.first + i, column, n, x);
            job->tiles->round_int16(x, n, &rounded[i], 1);
            memcpy(block + i * sizeof(float), &rounded[i].scale, sizeof(float));
        }
        job->tiles->interleave(&(pippin_interleaving){
            .rows = rounded, .row_bytes = sizeof *rounded, .words = n / 2, .steps = block + layout->scale_bytes});
    }
}

static void interleave_codes(const packing *job, const void *codes, size_t row_bytes, size_t first, size_t n,
                             uint8_t *panel) {
    const pippin_panel_layout *layout = &job->packed->layout;
    bool nibbles = layout->format != PIPPIN_PANEL_INT8;
    uint8_t *block = panel + layout->header_bytes + first / PIPPIN_INT8_BLOCK * layout->block_bytes;
    job->tiles->interleave(&(pippin_interleaving){.rows = codes,
                                                  .row_bytes = row_bytes,
                                                  .words = n / (nibbles ? 8 : 4),
                                                  .flip = job->packed->flip,
                                                  .nibbles = nibbles,
                                                  .steps = block + layout->scale_bytes,
                                                  .gap = layout->scale_bytes,
                                                  .gap_shift = nibbles ? 2 : 3});
}

static void pack_wide_palettes(const packing *job, panel_rows rows) {
    const pippin_panel_layout *layout = &job->packed->layout;
    for (size_t column = 0; column < layout->columns; column += STAGED_COLUMNS) {
        int8_t staged[PIPPIN_PANEL][STAGED_COLUMNS] = {0};
        size_t n = pippin_min(layout->columns - column, STAGED_COLUMNS);
        for (size_t i = 0; i < rows.count; i++) {
            float x[STAGED_COLUMNS];
            pippin_decode_row(job->tiles, job->source, rows.first + i, column, n, x);
            for (size_t k = 0; k < n; k += PIPPIN_INT8_BLOCK) {
                uint16_t bits = pippin_int8_scale(job->tiles->largest(x + k, PIPPIN_INT8_BLOCK));
                float scale = pippin_fp16_to_float(bits);
                if (scale < INFINITY) job->tiles->quantize_int8(x + k, PIPPIN_INT8_BLOCK, 1 / scale, staged[i] + k);
                memcpy(rows.panel + (column + k) / PIPPIN_INT8_BLOCK * layout->block_bytes + i * sizeof bits, &bits,
                       sizeof bits);
            }
        }
        interleave_codes(job, staged, sizeof staged[0], column, n, rows.panel);
    }
}

/* Copies `n` codes of a row to zeroed memory. */
static void gather_codes(const pippin_matrix_source *source, size_t row, size_t first, size_t n, uint8_t *out) {
    const uint8_t *data = source->data.data;
    size_t bits = pippin_dtype_bits(source->data.dtype);
    if (!source->transposed) {
        memcpy(out, data + (row * source->columns + first) * bits / 8, n * bits / 8);
        return;
    }
    for (size_t i = 0; i < n; i++) {
        size_t bit = ((first + i) * source->rows + row) * bits;
        out[i * bits / 8] |= (uint8_t)((data[bit / 8] >> bit % 8 & ((1u << bits) - 1)) << i * bits % 8);
    }
}

static void pack_codes(const packing *job, panel_rows rows) {
    const pippin_matrix_source *source = job->source;
    if (rows.count == PIPPIN_PANEL && !source->transposed) {
        size_t row_bytes = pippin_dtype_bytes(source->data.dtype, source->columns);
        interleave_codes(job, (const uint8_t *)source->data.data + rows.first * row_bytes, row_bytes, 0,
                         source->columns, rows.panel);
        return;
    }
    for (size_t column = 0; column < source->columns; column += STAGED_COLUMNS) {
        uint8_t staged[PIPPIN_PANEL][STAGED_COLUMNS] = {0};
        size_t n = pippin_min(source->columns - column, STAGED_COLUMNS);
        for (size_t i = 0; i < rows.count; i++) gather_codes(source, rows.first + i, column, n, staged[i]);
        interleave_codes(job, staged, sizeof staged[0], column, n, rows.panel);
    }
}

static void pack_block_scales(const packing *job, panel_rows rows) {
    const pippin_matrix_source *source = job->source;
    const pippin_panel_layout layout = job->packed->layout;
    const pippin_array array = source->scale.array;
    size_t width = pippin_block_columns(source, &source->scale), repeats = width / PIPPIN_INT8_BLOCK;
    size_t stride = pippin_block_index(source, &source->scale, 0, width), count = layout.columns / width;
    uint16_t sign = job->packed->negated ? 0x8000 : 0;
    for (size_t i = 0; i < rows.count; i++) {
        size_t index = pippin_block_index(source, &source->scale, rows.first + i, 0);
        size_t at = layout.header_bytes + i * sizeof sign;
        for (size_t left = count; left; left--, index += stride) {
            uint16_t bits;
            if (array.dtype == PIPPIN_FP16)
                memcpy(&bits, (const uint8_t *)array.data + index * sizeof bits, sizeof bits);
            else
                bits = pippin_float_to_fp16((float)pippin_array_float(array, index));
            bits ^= sign;
            for (size_t r = 0; r < repeats; r++, at += layout.block_bytes) memcpy(rows.panel + at, &bits, sizeof bits);
        }
    }
}

/* The source's scale for a whole row; 1 when it has none, or one per block. */
static float channel_scale(const pippin_matrix_source *source, const pippin_packed *packed, size_t row) {
    if (!source->scale.array.data || packed->layout.scale_bytes) return 1;
    float scale = (float)pippin_array_float(source->scale.array, pippin_block_index(source, &source->scale, row, 0));
    return packed->negated ? -scale : scale;
}

/* What each stored nibble of a row stands for, before its scale. */
static void nibble_values(const pippin_matrix_source *source, const pippin_packed *packed, size_t row, float *out) {
    pippin_array palette = source->palette.array;
    size_t first = palette.data ? pippin_block_index(source, &source->palette, row, 0) * PIPPIN_PALETTE_SIZE : 0;
    int bias = source->data.dtype == PIPPIN_INT4 ? 8 : 0;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++)
        out[i] =
            (palette.data ? (float)pippin_array_float(palette, first + (size_t)i) : (float)(i - bias)) - packed->offset;
}

static void pack_palettes(packing *job, panel_rows rows) {
    pippin_panel_header headers[2] = {0};
    pippin_palette parts[2];
    const pippin_matrix_source *source = job->source;
    size_t sharing = source->palette.array.data ? pippin_block_rows(source, &source->palette) : source->rows;
    float error = 0, total = 0;
    for (size_t i = 0; i < rows.count; i++) {
        if (i == 0 || (rows.first + i) % sharing == 0) {
            float values[PIPPIN_PALETTE_SIZE];
            nibble_values(source, job->packed, rows.first + i, values);
            error = pippin_palette_round(values, &parts[0], &parts[1]) / TOLERATED_PALETTE_ERROR;
        }
        total += error * error;
        for (size_t part = 0; part < 2; part++) {
            headers[part].scales[i] = parts[part].step * channel_scale(source, job->packed, rows.first + i);
            memcpy(headers[part].palettes[i / PIPPIN_PALETTE_SHARE], parts[part].multiples, PIPPIN_PALETTE_SIZE);
        }
    }
    memcpy(rows.panel, headers, sizeof headers);
    job->palette_error += (uint32_t)fminf(total / (float)rows.count * ERROR_UNITS, MAX_ERROR_UNITS);
}

static void pack_panel(packing *job, panel_rows rows) {
    const pippin_panel_layout *layout = &job->packed->layout;
    if (layout->format == PIPPIN_PANEL_INT16) {
        pack_floats(job, rows);
        return;
    }
    if (pippin_has_wide_palettes(job->source)) {
        pack_wide_palettes(job, rows);
        return;
    }
    pack_codes(job, rows);
    if (layout->scale_bytes) pack_block_scales(job, rows);
    if (layout->format == PIPPIN_PANEL_PALETTE4) {
        pack_palettes(job, rows);
    } else if (layout->header_bytes) {
        for (size_t i = 0; i < rows.count; i++) {
            float scale = channel_scale(job->source, job->packed, rows.first + i);
            memcpy(rows.panel + i * sizeof scale, &scale, sizeof scale);
        }
    }
}

static void pack_task(void *context, size_t task, int thread) {
    (void)thread;
    packing *job = context;
    size_t first = task * job->task_panels * PIPPIN_PANEL;
    size_t end = pippin_min(first + job->task_panels * PIPPIN_PANEL, job->source->rows);
    for (size_t row = first; row < end; row += PIPPIN_PANEL)
        pack_panel(job, (panel_rows){row, pippin_min(end - row, PIPPIN_PANEL),
                                     job->packed->panels + row / PIPPIN_PANEL * job->packed->layout.panel_bytes});
    pippin_release_rows(job->source, first, end - first);
}

void pippin_packed_fill(const pippin_compute *compute, const pippin_matrix_source *source, pippin_packed *packed) {
    size_t panels = pippin_panel_count(source), threads = (size_t)pippin_pool_threads(compute->pool);
    packing job = {.tiles = &compute->kernels.matrix,
                   .source = source,
                   .packed = packed,
                   .task_panels = pippin_min(pippin_divide_up(TASK_BYTES, packed->layout.panel_bytes),
                                             pippin_divide_up(panels, threads))};
    pippin_pool_run(compute->pool, pack_task, &job, pippin_divide_up(panels, job.task_panels));
    pippin_release_rows(source, 0, source->rows); /* A fault also maps its neighbours, released or not. */
    packed->refined = job.palette_error > panels * ERROR_UNITS;
}

void pippin_packed_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source,
                       const pippin_packed *packed, size_t row, float *out) {
    assert(packed->lossless && row < source->rows);
    const pippin_panel_layout *layout = &packed->layout;
    const uint8_t *block = packed->panels + row / PIPPIN_PANEL * layout->panel_bytes + layout->header_bytes;
    size_t channel = row % PIPPIN_PANEL;
    bool to_fp16 = source->scale.array.data && source->scale.array.dtype == PIPPIN_FP16;
    float scale = channel_scale(source, packed, row), values[PIPPIN_PALETTE_SIZE];
    nibble_values(source, packed, row, values);
    for (float *x = out; x < out + layout->columns; x += PIPPIN_INT8_BLOCK, block += layout->block_bytes) {
        const uint8_t *word = block + layout->scale_bytes + channel * 4;
        for (size_t k = 0; k < PIPPIN_INT8_BLOCK; word += PIPPIN_PANEL_STEP_BYTES) {
            if (layout->format == PIPPIN_PANEL_INT8) {
                for (size_t i = 0; i < 4; i++) x[k++] = (int8_t)word[i];
            } else {
                for (size_t i = 0; i < 4; i++) x[k + i] = values[word[i] & 15], x[k + i + 4] = values[word[i] >> 4];
                k += 8;
            }
        }
        if (layout->scale_bytes) scale = (float)pippin_array_float((pippin_array){PIPPIN_FP16, block}, channel);
        tiles->rescale(x, PIPPIN_INT8_BLOCK, 0, scale, to_fp16);
    }
}
