#include "kernels/neon/matrix_primitives.h"

INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)x);
}

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_neondot = MATRIX_TILES;
