/* The tile of each level, and the primitives that a level defines for the matrix templates.
 * A level defines LANES, includes this file, names its tile, defines the primitives, and includes matrix_template.h. */
#ifndef PIPPIN_KERNELS_MATRIX_LANES_H
#define PIPPIN_KERNELS_MATRIX_LANES_H

#include "kernels/matrix_tiles.h"
#include "kernels/simd.h"

/* A tile has `vectors` of channels, making 16 or 32, and `rows` rows, or `float_rows` for floats. Up to `held` rows,
 * the float sums fit the registers beside the integer ones. `biased`: dot_bytes takes its weights plus 128.
 * `narrow`: dot_nibbles keeps two 16-bit sums in a lane. `streams` and `ahead`: see pippin_matrix_tiles. */
#define TILE(vectors, rows, held, float_rows, biased, narrow, streams, ahead)                                          \
    TILE_VECTORS = (vectors), TILE_ROWS = (rows), HELD_ROWS = (held), FLOAT_ROWS = (float_rows),                       \
    UNSIGNED_WEIGHTS = (biased), NARROW_NIBBLE_SUMS = (narrow), STREAMS = (streams), PREFETCH_BYTES = (ahead)
/* clang-format off */
#define SCALAR_TILE  TILE(4, 2, 2, 2, false, false, 1, 8192)
#define AVX2_TILE    TILE(2, 4, 2, 6, false, true,  2, 1024)
#define AVXVNNI_TILE TILE(2, 4, 2, 6, true,  false, 1, 8192)
#define AVX512_TILE  TILE(2, 6, 6, 8, true,  false, 1, 8192)
#define NEON_TILE    TILE(4, 4, 2, 5, false, false, 2, 8192)
/* clang-format on */

/* Each adds to a lane the dot product of that lane's four bytes, or two 16-bit numbers. `x` is never -128. */
INLINE ints dot_nibbles(ints sum, ints weights, ints x); /* Weights from 0 to 15. */
INLINE ints dot_bytes(ints sum, ints weights, ints x);
INLINE ints dot_shorts(ints sum, ints weights, ints x);
INLINE ints look_up(ints tables, ints indices); /* Bytes, each in the table of its own 16. */

INLINE floats multiply_add(floats a, floats b, floats c);
INLINE floats through_fp16(floats x);
INLINE ints max_ints(ints a, ints b);
INLINE ints min_ints(ints a, ints b);
INLINE int32_t max_of_lanes(ints x);
INLINE int32_t sum_of_lanes(ints x);
INLINE ints zip_low(ints a, ints b); /* a[0], b[0], a[1], b[1] and so on. */
INLINE ints zip_high(ints a, ints b);

/* LANES elements, at any alignment. Stored values fit their type. */
INLINE floats load_fp16(const void *from);
INLINE ints load_uint8(const void *from);
INLINE ints load_uint16(const void *from);
INLINE void store_int8(void *to, ints x);
INLINE void store_int16(void *to, ints x);

INLINE ints all_ints(int32_t x) { return x + (ints){0}; }
INLINE floats all_floats(float x) { return x - (floats){0}; }
INLINE floats to_floats(ints x) { return __builtin_convertvector(x, floats); }

INLINE ints broadcast_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return all_ints(word);
}

/* To the nearest, ties to even, below 2^22 in magnitude: adding 1.5 * 2^23 leaves the integer in the low bits. */
INLINE ints to_nearest(floats x) { return (ints)((words)(x + 0x1.8p23f) - 0x4b400000); }
/* As integers these are in order of magnitude, with infinity and NaN on top. */
INLINE ints magnitude_bits(floats x) { return (ints)x & INT32_MAX; }
INLINE floats choose(ints mask, floats yes, floats no) { return (floats)((mask & (ints)yes) | (~mask & (ints)no)); }

#endif
