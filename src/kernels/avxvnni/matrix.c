#include "kernels/avx2/matrix_primitives.h"

enum {
    TILE_VECTORS = 2,
    TILE_ROWS = 4,
    HELD_ROWS = 2,
    FLOAT_ROWS = 6,
    UNSIGNED_WEIGHTS = true,
    NARROW_NIBBLE_SUMS = false
};

/* Given the intrinsics, GCC 12 copies each sum to another register and back. They remain for builds that emulate the
 * instructions. Volatile keeps the order as written, which fits the registers. */
#if defined(__AVXVNNI__)
#define DOT(name, sum, a, b) __asm__ volatile("%{vex%} vp" #name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#else
#define DOT(name, sum, a, b) ((sum) = (ints)_mm256_##name##_avx_epi32((__m256i)(sum), (__m256i)(a), (__m256i)(b)))
#endif

INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    DOT(dpbusd, sum, weights, x);
    return sum;
}

INLINE ints dot_shorts(ints sum, ints weights, ints x) {
    DOT(dpwssd, sum, weights, x);
    return sum;
}

INLINE ints dot_nibbles(ints sum, ints weights, ints x) { return dot_bytes(sum, weights, x); }

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_avxvnni = MATRIX_TILES;
