#include "kernels/neon/matrix_primitives.h"

/* Two products of at most 128 * 127 fit 16 bits. */
INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    int8x16_t a = (int8x16_t)weights, b = (int8x16_t)x;
    int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return settled((ints)vpadalq_s16((int32x4_t)sum, pairs));
}

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_neon = MATRIX_TILES();
