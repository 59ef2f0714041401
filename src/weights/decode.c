#include "weights/decode.h"

#include <assert.h>

#include "base/mapping.h"

enum { MAX_PALETTE = 256 };

/* Consecutive elements of a stored row, which in a transposed source is a column of the matrix. */
typedef struct {
    size_t row, first, n;
    size_t width;
} stored_run;

/* Steps through the blocks that a run crosses. */
typedef struct {
    size_t index, left, columns;
} block_cursor;

static block_cursor start_cursor(const pippin_blocks *blocks, stored_run run) {
    if (!blocks->array.data) return (block_cursor){.index = 0, .left = SIZE_MAX, .columns = SIZE_MAX};
    return (block_cursor){.index = run.row / blocks->rows * (run.width / blocks->columns) + run.first / blocks->columns,
                          .left = blocks->columns - run.first % blocks->columns,
                          .columns = blocks->columns};
}

static void advance(block_cursor *cursor, size_t count) {
    cursor->left -= count;
    if (!cursor->left) cursor->index++, cursor->left = cursor->columns;
}

static inline float entry_or(pippin_array array, size_t index, float absent) {
    if (!array.data) return absent;
    if (array.dtype != PIPPIN_FP16) return (float)pippin_array_float(array, index);
    uint16_t bits;
    memcpy(&bits, (const uint8_t *)array.data + index * sizeof bits, sizeof bits);
    return pippin_fp16_to_float(bits);
}

static void widen(const pippin_matrix_tiles *tiles, pippin_array array, size_t first, size_t n, float *out) {
    size_t bit = first * pippin_dtype_bits(array.dtype), done = 0;
    if (bit % 8 == 0) done = tiles->widen((pippin_array){array.dtype, (const uint8_t *)array.data + bit / 8}, n, out);
    for (; done < n; done++) out[done] = (float)pippin_array_float(array, first + done);
}

static void apply_palette(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, stored_run run,
                          float *values) {
    size_t entries = (size_t)1 << pippin_dtype_bits(source->data.dtype);
    block_cursor cursor = start_cursor(&source->palette, run);
    for (size_t done = 0, count; done < run.n; done += count) {
        count = pippin_min(run.n - done, cursor.left);
        float *part = values + done, table[MAX_PALETTE];
        if (entries <= MAX_PALETTE && entries <= 2 * count) {
            widen(tiles, source->palette.array, cursor.index * entries, entries, table);
            for (size_t i = 0; i < count; i++) part[i] = table[(int)part[i]];
        } else {
            for (size_t i = 0; i < count; i++)
                part[i] = entry_or(source->palette.array, cursor.index * entries + (size_t)part[i], 0);
        }
        advance(&cursor, count);
    }
}

static void apply_scales(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, stored_run run,
                         float *values) {
    block_cursor scale = start_cursor(&source->scale, run), offset = start_cursor(&source->offset, run);
    bool to_fp16 = source->scale.array.data && source->scale.array.dtype == PIPPIN_FP16;
    bool rounds_difference = to_fp16 && source->offset.array.data && pippin_dtype_is_float(source->offset.array.dtype);
    for (size_t done = 0, count; done < run.n; done += count) {
        count = pippin_min(run.n - done, pippin_min(scale.left, offset.left));
        float shift = entry_or(source->offset.array, offset.index, 0);
        if (rounds_difference) tiles->rescale(values + done, count, shift, 1, true);
        tiles->rescale(values + done, count, rounds_difference ? 0 : shift,
                       entry_or(source->scale.array, scale.index, 1), to_fp16);
        advance(&scale, count);
        advance(&offset, count);
    }
}

static void apply_factors(const pippin_matrix_source *source, stored_run run, float *restrict values) {
    const float *across = source->transposed ? source->column_factors : source->row_factors;
    const float *restrict along = source->transposed ? source->row_factors : source->column_factors;
    for (size_t i = 0; along && i < run.n; i++) values[i] *= along[run.first + i];
    for (size_t i = 0; across && i < run.n; i++) values[i] *= across[run.row];
}

static void decode_widened(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, stored_run run,
                           float *values) {
    if (source->palette.array.data) apply_palette(tiles, source, run, values);
    if (source->scale.array.data || source->offset.array.data) apply_scales(tiles, source, run, values);
    if (source->row_factors || source->column_factors) apply_factors(source, run, values);
    if (source->quantize == PIPPIN_QUANTIZE_FP16) tiles->rescale(values, run.n, 0, 1, true);
}

static void decode_stored(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row,
                          size_t first, size_t n, float *out) {
    stored_run run = {.row = row, .first = first, .n = n, .width = source->transposed ? source->rows : source->columns};
    widen(tiles, source->data, row * run.width + first, n, out);
    decode_widened(tiles, source, run, out);
}

void pippin_decode_copied_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row,
                              const void *stored, float *out) {
    widen(tiles, (pippin_array){source->data.dtype, stored}, 0, source->columns, out);
    decode_widened(tiles, source, (stored_run){.row = row, .n = source->columns, .width = source->columns}, out);
}

void pippin_decode_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row, size_t first,
                       size_t n, float *out) {
    if (source->transposed)
        for (size_t i = 0; i < n; i++) decode_stored(tiles, source, first + i, row, 1, out + i);
    else if (n)
        decode_stored(tiles, source, row, first, n, out);
}

void pippin_decode_panel(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row, size_t first,
                         size_t n, float *out) {
    assert(row < source->rows && first + n <= source->columns);
    size_t channels = pippin_min(source->rows - row, PIPPIN_PANEL);
    if (source->transposed) {
        if (channels < PIPPIN_PANEL) memset(out, 0, n * PIPPIN_PANEL * sizeof *out);
        for (size_t i = 0; i < n; i++) decode_stored(tiles, source, first + i, row, channels, out + i * PIPPIN_PANEL);
        return;
    }
    _Alignas(64) float rows[PIPPIN_PANEL][PIPPIN_DECODE_DEPTH];
    size_t ahead = pippin_dtype_bytes(source->data.dtype, pippin_min(source->columns - first - n, n));
    for (size_t i = 0; i < channels; i++) {
        /* The processor does not follow 32 short runs, so each asks for its row's next. */
        const uint8_t *next = (const uint8_t *)source->data.data +
                              pippin_dtype_bytes(source->data.dtype, (row + i) * source->columns + first + n);
        for (size_t at = 0; at < ahead; at += PIPPIN_CACHE_LINE) __builtin_prefetch(next + at);
        decode_stored(tiles, source, row + i, first, n, rows[i]);
    }
    for (size_t i = channels; i < PIPPIN_PANEL; i++) memset(rows[i], 0, n * sizeof *out);
    tiles->interleave(&(pippin_interleaving){.rows = rows, .row_bytes = sizeof rows[0], .words = n, .steps = out});
}

void pippin_multiply_decoded(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row,
                             const float *const *x, size_t rows, size_t step, float *sums) {
    _Alignas(64) float panel[PIPPIN_DECODE_DEPTH * PIPPIN_PANEL];
    memset(sums, 0, rows * PIPPIN_PANEL * sizeof *sums);
    for (size_t first = 0; first < source->columns; first += PIPPIN_DECODE_DEPTH) {
        size_t depth = pippin_min(source->columns - first, PIPPIN_DECODE_DEPTH);
        pippin_decode_panel(tiles, source, row, first, depth, panel);
        tiles->float_tile(&(pippin_float_tile){x, rows, first, step, depth, panel, sums});
    }
}

static void release_elements(pippin_array array, size_t first, size_t end) {
    size_t start = pippin_dtype_bytes(array.dtype, first);
    pippin_release_mapped((const uint8_t *)array.data + start, pippin_dtype_bytes(array.dtype, end) - start);
}

static void release_blocks(const pippin_matrix_source *source, const pippin_blocks *blocks, size_t first, size_t end) {
    if (!blocks->array.data || !blocks->mapped) return;
    size_t rows = pippin_block_rows(source, blocks), per_row = source->columns / pippin_block_columns(source, blocks);
    size_t from = pippin_divide_up(first, rows), to = end / rows;
    if (from < to) release_elements(blocks->array, from * per_row, to * per_row);
}

void pippin_release_rows(const pippin_matrix_source *source, size_t first, size_t count) {
    if (!count || !source->columns || (source->transposed && count < source->rows)) return;
    if (source->mapped) release_elements(source->data, first * source->columns, (first + count) * source->columns);
    release_blocks(source, &source->scale, first, first + count);
    release_blocks(source, &source->offset, first, first + count);
}
