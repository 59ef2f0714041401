#include "kernels/avx2/matrix_primitives.h"

enum { TILE_VECTORS = 2, TILE_ROWS = 4, FLOAT_ROWS = 6, UNSIGNED_WEIGHTS = true, NARROW_NIBBLE_SUMS = false };

/* Given the intrinsics, GCC 12 copies each sum to another register and back. */
INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
    return sum;
}

INLINE ints dot_shorts(ints sum, ints weights, ints x) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
    return sum;
}

INLINE ints dot_nibbles(ints sum, ints weights, ints x) { return dot_bytes(sum, weights, x); }

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_avxvnni = MATRIX_TILES;
