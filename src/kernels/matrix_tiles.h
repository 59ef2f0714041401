/* The innermost loops of matrix products, and of decoding, packing and quantising weights. Blocking and threading are
 * in src/weights/. A panel is 32 output channels, one to a lane; docs/internals/kernels.md draws the formats. */
#ifndef PIPPIN_KERNELS_MATRIX_TILES_H
#define PIPPIN_KERNELS_MATRIX_TILES_H

#include "base/cpu.h"
#include "base/dtype.h"

enum {
    PIPPIN_PANEL = 32,
    PIPPIN_PANEL_STEP_BYTES = PIPPIN_PANEL * 4, /* A 32-bit word of each channel. */
    PIPPIN_INT8_BLOCK = 32,                     /* Inputs that share a scale. */
    PIPPIN_INT16_BLOCK = 128,
    PIPPIN_INT16_LIMIT = 4095, /* A block's sum of products just fits 32 bits. */
    PIPPIN_PALETTE_SHARE = 4,  /* Channels in 16 bytes of a vector, which a byte shuffle gives one table. */
    PIPPIN_MAX_TILE_ROWS = 12
};

/* Rounded numbers. The scale is NaN when any of them was not finite. */
typedef struct {
    int8_t values[PIPPIN_INT8_BLOCK];
    float scale;
    int32_t correction; /* -8 times the sum of the values: nibbles are stored plus 8. */
} pippin_int8_block;

typedef struct {
    int16_t values[PIPPIN_INT16_BLOCK];
    float scale;
} pippin_int16_block;

typedef enum {
    PIPPIN_PANEL_INT4,
    PIPPIN_PANEL_PALETTE4,
    PIPPIN_PANEL_INT8,
    PIPPIN_PANEL_INT16, /* Meets pippin_int16_block; the others meet pippin_int8_block. */
    PIPPIN_PANEL_FORMATS
} pippin_panel_format;

typedef struct {
    float scales[PIPPIN_PANEL];
    int8_t palettes[PIPPIN_PANEL / PIPPIN_PALETTE_SHARE][16]; /* Stored for PIPPIN_PANEL_PALETTE4 only. */
} pippin_panel_header;

/* All sizes are multiples of 64.
 *
 *   panel  | header, if any | second header, for palettes | block | block | ...
 *   block  | a scale per channel, if any: fp16, but fp32 in PIPPIN_PANEL_INT16 | step | step | ...
 *   step   | word of channel 0 | word of channel 1 | ... | word of channel 31 |
 *   word   the weights for the next 8 (nibbles), 4 (int8) or 2 (int16) inputs */
typedef struct {
    pippin_panel_format format;
    size_t columns; /* A multiple of 32. */
    size_t header_bytes, scale_bytes, block_bytes, panel_bytes;
} pippin_panel_layout;

typedef struct {
    const pippin_panel_layout *layout;
    const uint8_t *panel;
    size_t streams, stream_bytes; /* Panels read side by side, and how far apart they are. */
    size_t header;                /* Which of the panel's headers applies. */
    const void *x;                /* [block][row] */
    size_t rows;                  /* From 1 to `tile_rows`. */
    size_t ahead,
        prefetch_step; /* Prefetching starts `ahead` bytes past `panel`, and moves by `prefetch_step` a block. */
    float *sums;       /* Receives [stream][row][channel]. */
    size_t other_rows; /* Rows of each block of `x` that are not this tile's. */
} pippin_packed_tile;

typedef struct {
    const float *const *x; /* Input k of a row is x[row][(first + k) * step]. */
    size_t rows, first, step, depth;
    const float *panel; /* [depth][channel] */
    float *sums;        /* [row][channel], added to in the order of k. */
} pippin_float_tile;

/* Turns `words` 32-bit words of each of 32 rows into as many steps. */
typedef struct {
    const void *rows;
    size_t row_bytes, words;
    uint32_t flip; /* Bits to invert. */
    bool nibbles;  /* Reorder a word's eight so that the low halves of its bytes hold the first four. */
    void *steps;
    size_t gap, gap_shift; /* Skip `gap` bytes after every 2^gap_shift steps. */
} pippin_interleaving;

typedef struct {
    size_t tile_rows; /* Divides PIPPIN_MAX_TILE_ROWS. */
    /* For few rows: the runs of memory that a thread reads side by side, 1 or 2, and how far down each it prefetches.
     */
    size_t streams, prefetch_bytes;
    void (*packed_tile[PIPPIN_PANEL_FORMATS])(const pippin_packed_tile *tile);
    /* May be NULL. Gives the bits of `packed_tile` for one stream and many whole tiles, which follow each other in `x`.
     * It does its own prefetching. */
    void (*packed_span[PIPPIN_PANEL_FORMATS])(const pippin_packed_tile *span);
    void (*float_tile)(const pippin_float_tile *tile);
    /* out[row][column + channel] = sums[row][channel] + bias[channel], for a whole panel; `bias` may be NULL. */
    void (*store_sums)(const float *sums, size_t rows, const float *bias, float *const *out, size_t column);

    /* n is a multiple of 32. Block b goes to out[b * stride]. */
    void (*round_int8)(const float *x, size_t n, pippin_int8_block *out, size_t stride);
    void (*round_int16)(const float *x, size_t n, pippin_int16_block *out, size_t stride);
    void (*interleave)(const pippin_interleaving *job);

    /* Converts the leading elements, as many as suit the type and the vectors, and returns their number. */
    size_t (*widen)(pippin_array array, size_t n, float *out);
    /* x = (x - offset) * scale, perhaps rounded to fp16. */
    void (*rescale)(float *x, size_t n, float offset, float scale, bool to_fp16);

    /* The results of these three are the same at every level. */
    float (*largest)(const float *x, size_t n); /* In magnitude; not finite if any element is not. */
    void (*quantize_int8)(const float *x, size_t n, float inverse_scale, int8_t *out); /* Does not clamp. */
    /* Of one block of a float panel, with a positive importance per input or NULL: each channel's scale, which is an
     * fp16 number or not finite, and its 32 values as four words of a file, [word][channel]. */
    void (*quantize_int4)(const float *panel, const float *importance, float *scales, uint32_t *words);
} pippin_matrix_tiles;

/* Each exists only on its own architecture. */
extern const pippin_matrix_tiles pippin_matrix_tiles_scalar, pippin_matrix_tiles_avx2, pippin_matrix_tiles_avxvnni,
    pippin_matrix_tiles_avx512, pippin_matrix_tiles_neon, pippin_matrix_tiles_neondot;

#endif
