/* SMMLA multiplies eight inputs of two rows by eight weights of two channels. Its result is a square: both channels of
 * the first row, then both of the second. The float sums are kept as such squares until the panel ends. */
#include <arm_neon.h>

#define LANES 4
#define BELOW pippin_matrix_tiles_neondot
#include "kernels/tall_template.h"

enum { EIGHTS = PIPPIN_INT8_BLOCK / 8, ROW_PAIRS = TALL_ROWS / 2, CHANNEL_PAIRS = PIPPIN_PANEL / 2 };
_Static_assert(TALL_ROWS % 2 == 0, "rows are taken in pairs");

#define EACH_EIGHT UNROLLED for (int e = 0; e < EIGHTS; e++)

/* One block of two rows. */
typedef struct {
    int8x16_t eights[EIGHTS];
    int32x4_t corrections;
    float32x4_t scales;
} row_pair;

INLINE void pair_rows(const pippin_int8_block *a, const pippin_int8_block *b, row_pair *out) {
    EACH_EIGHT out->eights[e] = vcombine_s8(vld1_s8(a->values + 8 * e), vld1_s8(b->values + 8 * e));
    out->corrections = vcombine_s32(vdup_n_s32(a->correction), vdup_n_s32(b->correction));
    out->scales = vcombine_f32(vdup_n_f32(a->scale), vdup_n_f32(b->scale));
}

/* Word `index` of four channels, as bytes. */
INLINE int32x4_t unpack(pippin_panel_format format, const uint8_t *steps, int index, const uint8_t *palette) {
    if (format == PIPPIN_PANEL_INT8) return (int32x4_t)load_ints(steps + index * PIPPIN_PANEL_STEP_BYTES);
    uint8x16_t stored = vld1q_u8(steps + index / 2 * PIPPIN_PANEL_STEP_BYTES);
    uint8x16_t nibbles = index % 2 ? vshrq_n_u8(stored, 4) : vandq_u8(stored, vdupq_n_u8(15));
    return (int32x4_t)(format == PIPPIN_PANEL_INT4 ? nibbles : vqtbl1q_u8(vld1q_u8(palette), nibbles));
}

/* The weights of four channels stay in registers while the rows pass. */
INLINE void add_channels(pippin_panel_format format, const pippin_packed_tile *tile, const uint8_t *block,
                         size_t channel, const row_pair *x, size_t pairs, float32x4_t sums[ROW_PAIRS][CHANNEL_PAIRS]) {
    const uint8_t *steps = block + tile->layout->scale_bytes + channel * 4;
    const uint8_t *palette = header_of(tile) + offsetof(pippin_panel_header, palettes) + channel * 4;
    int8x16_t weights[2][EIGHTS];
    EACH_EIGHT {
        int32x4_t first = unpack(format, steps, 2 * e, palette), second = unpack(format, steps, 2 * e + 1, palette);
        weights[0][e] = (int8x16_t)vzip1q_s32(first, second);
        weights[1][e] = (int8x16_t)vzip2q_s32(first, second);
    }
    float32x4_t four =
        tile->layout->scale_bytes ? vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(block + channel * 2))) : vdupq_n_f32(1);
    const float32x4_t scales[2] = {vcombine_f32(vget_low_f32(four), vget_low_f32(four)),
                                   vcombine_f32(vget_high_f32(four), vget_high_f32(four))};
    for (size_t pair = 0; pair < pairs; pair++) {
        int32x4_t dots[2];
        dots[0] = dots[1] = format == PIPPIN_PANEL_INT4 ? x[pair].corrections : vdupq_n_s32(0);
        EACH_EIGHT {
            dots[0] = vmmlaq_s32(dots[0], x[pair].eights[e], weights[0][e]);
            dots[1] = vmmlaq_s32(dots[1], x[pair].eights[e], weights[1][e]);
        }
        float32x4_t *sum = &sums[pair][channel / 2];
        UNROLLED for (int i = 0; i < 2; i++) sum[i] =
            vfmaq_f32(sum[i], vcvtq_f32_s32(dots[i]), vmulq_f32(scales[i], x[pair].scales));
    }
}

INLINE void multiply_panel(pippin_panel_format format, const pippin_packed_tile *tile) {
    const size_t rows = tile->rows, pairs = pippin_divide_up(rows, 2);
    float32x4_t sums[ROW_PAIRS][CHANNEL_PAIRS];
    memset(sums, 0, pairs * sizeof *sums);
    for (size_t block = 0; block < tile->layout->columns / PIPPIN_INT8_BLOCK; block++) {
        prefetch_share(tile, block);
        const pippin_int8_block *inputs = inputs_at(tile, block);
        row_pair x[ROW_PAIRS];
        for (size_t row = 0; row < rows; row += 2) /* An odd row pairs with itself. */
            pair_rows(inputs + row, inputs + pippin_min(row + 1, rows - 1), &x[row / 2]);
        for (size_t channel = 0; channel < PIPPIN_PANEL; channel += LANES)
            add_channels(format, tile, block_at(tile, block), channel, x, pairs, sums);
    }
    for (size_t row = 0; row < rows; row++)
        UNROLLED for (int i = 0; i < CHANNEL_PAIRS; i++)
            vst1_f32(tile->sums + row * PIPPIN_PANEL + 2 * i,
                     row % 2 ? vget_high_f32(sums[row / 2][i]) : vget_low_f32(sums[row / 2][i]));
}

void pippin_use_tall_tiles_i8mm(pippin_matrix_tiles *tiles) { use_tall_tiles(tiles); }
