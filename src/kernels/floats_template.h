/* A register of floats. A level's floats.h defines LANES, includes this, then defines the primitives declared here. */
#ifndef PIPPIN_KERNELS_FLOATS_TEMPLATE_H
#define PIPPIN_KERNELS_FLOATS_TEMPLATE_H

#include <math.h>

#include "base/bytes.h"
#include "kernels/simd.h"

#define ALL_LANES ((1u << LANES) - 1)

typedef uint64_t word_pairs __attribute__((vector_size(4 * LANES)));

INLINE floats splat(float x);
INLINE floats fused(floats a, floats b, floats c); /* a * b + c, rounded once. */
INLINE floats larger(floats a, floats b);          /* These two keep a NaN in `b`, and may lose one in `a`. */
INLINE floats smaller(floats a, floats b);
INLINE words nearest_integers(floats x);
INLINE unsigned lanes_at_most(floats a, floats b); /* A bit per lane, clear for NaN. */
INLINE unsigned lanes_equal(floats a, floats b);
INLINE floats pick(unsigned lanes, floats set, floats clear); /* Ignores bits past the last lane. */
INLINE floats load_fp16(const void *from);
INLINE void store_fp16(void *to, floats x);
INLINE void transpose_lanes(floats rows[LANES]);

/* The first `count` lanes, with `fill` in the others. Tails go through these, and then through the code of the body. */
INLINE floats load_part(const void *from, size_t count, float fill) {
    if (count == LANES) return load_floats(from);
    floats x = splat(fill);
    memcpy(&x, from, count * sizeof(float));
    return x;
}

INLINE void store_part(void *to, floats x, size_t count) { memcpy(to, &x, count * sizeof(float)); }

INLINE floats load_fp16_part(const void *from, size_t count) {
    if (count == LANES) return load_fp16(from);
    uint16_t halves[LANES] = {0};
    memcpy(halves, from, count * sizeof *halves);
    return load_fp16(halves);
}

/* Runs the statement for each register's worth of `n` elements, `count` of them from `i`. The body's copy of it has a
 * constant count. */
#define EACH_PART(n, ...)                                                                                              \
    do {                                                                                                               \
        size_t i = 0;                                                                                                  \
        for (const size_t count = LANES; i + count <= (n); i += count) __VA_ARGS__;                                    \
        const size_t count = (n) % LANES;                                                                              \
        if (count) __VA_ARGS__;                                                                                        \
    } while (0)

INLINE float sum_of_lanes(floats x) {
    float sums[4] = {x[0], x[1], x[2], x[3]};
    UNROLLED for (int lane = 4; lane < LANES; lane++) sums[lane % 4] += x[lane];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* Splits exp(x) into the result times 2^k, for |x| up to 104. `exponent` gets k + 127 in its low bits. */
INLINE floats exp_fraction(floats x, words *exponent) {
    const float rounder = 0x1.8p23f + 127; /* Leaves no room for a fraction. */
    const float log2_e = 0x1.715476p0f, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    floats rounded = fused(x, splat(log2_e), splat(rounder)), k = rounded - rounder;
    floats r = fused(k, splat(-ln2_low), fused(k, splat(-ln2_high), x));
    *exponent = (words)rounded;
    /* For |r| up to ln(2) / 2, the Taylor series to degree 7 is within an eighth of a unit in the last place. */
    static const float series[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    floats sum = splat(1.0f / 5040);
    UNROLLED for (size_t i = 0; i < sizeof series / sizeof *series; i++) sum = fused(sum, r, splat(series[i]));
    return sum;
}

#endif
