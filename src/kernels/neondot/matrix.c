#include "kernels/neon/matrix_primitives.h"

/* Given the intrinsic, GCC 12 copies half the sums to other registers. */
INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(x));
    return sum;
}

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_neondot = MATRIX_TILES();
