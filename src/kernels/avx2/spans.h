/* Products of many rows. A run of a panel's blocks stays in the first-level cache while every tile of rows passes over
 * it. Without a dot product of bytes AVX2 is bound by its instructions, so nibbles are unpacked once for all tiles. */
#ifndef PIPPIN_KERNELS_AVX2_SPANS_H
#define PIPPIN_KERNELS_AVX2_SPANS_H

#include "kernels/matrix_product_template.h"

enum { INT4_RUN_BLOCKS = 16, INT16_RUN_BLOCKS = 2 }; /* About half of that cache. */
enum { QUADS = PIPPIN_INT8_BLOCK / 4, STRIPS = PIPPIN_PANEL / TILE_CHANNELS };

/* A tile's channels of one block, with a byte for each weight. */
typedef struct {
    ints weights[QUADS][TILE_VECTORS];
    floats scales[TILE_VECTORS];
} strip;

INLINE void unpack_block(const pippin_packed_tile *span, size_t at, strip out[STRIPS]) {
    const pippin_panel_layout *layout = span->layout;
    const uint8_t *block = span->panel + layout->header_bytes + at * layout->block_bytes;
    for (int v = 0; v < STRIPS * TILE_VECTORS; v++) {
        const uint8_t *steps = block + layout->scale_bytes + v * VECTOR_BYTES;
        strip *to = &out[v / TILE_VECTORS];
        to->scales[v % TILE_VECTORS] = layout->scale_bytes ? load_fp16(block + v * LANES * 2) : all_floats(1);
        UNROLLED for (int quad = 0; quad < QUADS; quad++) to->weights[quad][v % TILE_VECTORS] =
            unpack(PIPPIN_PANEL_INT4, load_ints(steps + quad / 2 * PIPPIN_PANEL_STEP_BYTES), quad % 2, NULL);
    }
}

INLINE void add_strip(const strip *part, const pippin_int8_block *x, float *sums) {
    const int rows = TILE_ROWS;
    ints dots[TILE_ROWS][TILE_VECTORS] = {0};
    __asm__("" : "+r"(x)); /* Or GCC would keep the inputs of one strip for the next, on the stack. */
    UNROLLED for (int quad = 0; quad < QUADS; quad++) EACH_ROW {
        ints inputs = broadcast_word(x[r].values + quad * 4);
        EACH_VECTOR dots[r][v] = dot_nibbles(dots[r][v], part->weights[quad][v], inputs);
    }
    EACH_ROW EACH_VECTOR {
        float *sum = sums + r * PIPPIN_PANEL + v * LANES;
        floats value = end_of_sum(PIPPIN_PANEL_INT4, dots[r][v], (const uint8_t *)x, r);
        store_floats(sum, multiply_add(value, part->scales[v] * x[r].scale, load_floats(sum)));
    }
}

/* Each tile asks for its share of the weights that follow a run. */
INLINE void prefetch_share(const pippin_packed_tile *span, size_t first, size_t end, size_t row) {
    const pippin_panel_layout *layout = span->layout;
    const size_t share = pippin_divide_up((end - first) * layout->block_bytes, span->rows);
    const uint8_t *next = span->panel + layout->header_bytes + end * layout->block_bytes + row * share;
    for (size_t at = 0; at < TILE_ROWS * share; at += LINE) __builtin_prefetch(next + at, 0, 2);
}

static void int4_span(const pippin_packed_tile *span) {
    const size_t blocks = span->layout->columns / PIPPIN_INT8_BLOCK;
    strip run[INT4_RUN_BLOCKS][STRIPS];
    begin_tile(span);
    for (size_t first = 0, end; first < blocks; first = end) {
        end = pippin_min(first + INT4_RUN_BLOCKS, blocks);
        for (size_t at = first; at < end; at++) unpack_block(span, at, run[at - first]);
        for (size_t row = 0; row < span->rows; row += TILE_ROWS) {
            prefetch_share(span, first, end, row);
            const pippin_int8_block *x = (const pippin_int8_block *)span->x + row * blocks + first * TILE_ROWS;
            for (size_t at = 0; at < end - first; at++, x += TILE_ROWS) {
                UNROLLED for (size_t line = 0; line < TILE_ROWS * sizeof *x; line += LINE)
                    __builtin_prefetch((const uint8_t *)(x + TILE_ROWS * blocks) + line);
                for (size_t i = 0; i < STRIPS; i++)
                    add_strip(&run[at][i], x, span->sums + row * PIPPIN_PANEL + i * TILE_CHANNELS);
            }
        }
    }
    if (span->layout->header_bytes) apply_channel_scales(span);
}

static void int16_span(const pippin_packed_tile *span) {
    const size_t blocks = pippin_divide_up(span->layout->columns, PIPPIN_INT16_BLOCK);
    begin_tile(span);
    for (size_t first = 0, end; first < blocks; first = end) {
        end = pippin_min(first + INT16_RUN_BLOCKS, blocks);
        for (size_t row = 0; row < span->rows; row += TILE_ROWS) {
            prefetch_share(span, first, end, row);
            const pippin_int16_block *x = (const pippin_int16_block *)span->x + row * blocks;
            for (size_t line = 0; line < (end - first) * TILE_ROWS * sizeof *x; line += LINE)
                __builtin_prefetch((const uint8_t *)(x + (blocks + first) * TILE_ROWS) + line);
            pippin_packed_tile tile = {
                .layout = span->layout, .panel = span->panel, .x = x, .sums = span->sums + row * PIPPIN_PANEL};
            for (size_t channel = 0; channel < PIPPIN_PANEL; channel += TILE_CHANNELS)
                add_run(TILE_ROWS, PIPPIN_PANEL_INT16, true, false, &tile, 0, channel, first, end);
        }
    }
    if (span->layout->header_bytes) apply_channel_scales(span);
}

#endif
