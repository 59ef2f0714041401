/* What the levels of tall_tiles.h share. A level defines LANES, and BELOW, the tiles of the level below it; includes
 * this file; and defines `multiply_panel`. */
#ifndef PIPPIN_KERNELS_TALL_TEMPLATE_H
#define PIPPIN_KERNELS_TALL_TEMPLATE_H

#include "kernels/simd.h"
#include "kernels/tall_tiles.h"

enum { TALL_ROWS = PIPPIN_MAX_TILE_ROWS, LINE = 64 };

/* The tile has one stream, and more rows than a tile of BELOW. Its sums are set, without the header's scales. As in
 * BELOW, a sum starts at zero and takes one fused multiply-add for each block in turn: the exact integer sum, times the
 * product of the two scales. */
INLINE void multiply_panel(pippin_panel_format format, const pippin_packed_tile *tile);

INLINE const uint8_t *header_of(const pippin_packed_tile *tile) {
    return tile->panel + tile->header * sizeof(pippin_panel_header);
}

INLINE const uint8_t *block_at(const pippin_packed_tile *tile, size_t block) {
    return tile->panel + tile->layout->header_bytes + block * tile->layout->block_bytes;
}

INLINE const pippin_int8_block *inputs_at(const pippin_packed_tile *tile, size_t block) {
    return (const pippin_int8_block *)tile->x + block * tile->rows;
}

INLINE void prefetch_share(const pippin_packed_tile *tile, size_t block) {
    const uint8_t *ahead = block_at(tile, 0) + tile->ahead + block * tile->prefetch_step;
    for (size_t at = 0; at < tile->prefetch_step; at += LINE) __builtin_prefetch(ahead + at);
}

static void apply_channel_scales(const pippin_packed_tile *tile) {
    const uint8_t *scales = header_of(tile);
    for (float *sums = tile->sums; sums < tile->sums + tile->rows * PIPPIN_PANEL; sums += PIPPIN_PANEL)
        UNROLLED for (int c = 0; c < PIPPIN_PANEL; c += LANES)
            store_floats(sums + c, load_floats(sums + c) * load_floats(scales + c * sizeof(float)));
}

/* The instructions take only bytes, so 16-bit weights pass through BELOW, a few rows at a time. */
static void multiply_wide_panel(const pippin_packed_tile *tile) {
    for (size_t row = 0; row < tile->rows; row += BELOW.tile_rows) {
        pippin_packed_tile part = *tile;
        part.rows = pippin_min(tile->rows - row, BELOW.tile_rows);
        part.other_rows = tile->rows - part.rows;
        part.x = (const pippin_int16_block *)tile->x + row;
        part.sums += row * PIPPIN_PANEL;
        part.prefetch_step = tile->prefetch_step * part.rows / tile->rows;
        part.ahead +=
            pippin_divide_up(tile->layout->columns, PIPPIN_INT16_BLOCK) * tile->prefetch_step * row / tile->rows;
        BELOW.packed_tile[PIPPIN_PANEL_INT16](&part);
    }
}

INLINE void tall_tile(pippin_panel_format format, const pippin_packed_tile *tile) {
    if (tile->rows <= BELOW.tile_rows) {
        BELOW.packed_tile[format](tile);
        return;
    }
    for (size_t stream = 0; stream < tile->streams; stream++) {
        pippin_packed_tile one = *tile;
        one.streams = 1;
        one.panel += stream * tile->stream_bytes;
        one.sums += stream * tile->rows * PIPPIN_PANEL;
        if (format == PIPPIN_PANEL_INT16) {
            multiply_wide_panel(&one);
            continue;
        }
        multiply_panel(format, &one);
        if (tile->layout->header_bytes) apply_channel_scales(&one);
    }
}

static void int4_tile(const pippin_packed_tile *tile) { tall_tile(PIPPIN_PANEL_INT4, tile); }
static void palette4_tile(const pippin_packed_tile *tile) { tall_tile(PIPPIN_PANEL_PALETTE4, tile); }
static void int8_tile(const pippin_packed_tile *tile) { tall_tile(PIPPIN_PANEL_INT8, tile); }
static void int16_tile(const pippin_packed_tile *tile) { tall_tile(PIPPIN_PANEL_INT16, tile); }

static void use_tall_tiles(pippin_matrix_tiles *tiles) {
    tiles->tile_rows = TALL_ROWS;
    tiles->packed_tile[PIPPIN_PANEL_INT4] = int4_tile;
    tiles->packed_tile[PIPPIN_PANEL_PALETTE4] = palette4_tile;
    tiles->packed_tile[PIPPIN_PANEL_INT8] = int8_tile;
    tiles->packed_tile[PIPPIN_PANEL_INT16] = int16_tile;
}

#endif
