/* The primitives that floats_template.h lists, on eight lanes. */
#ifndef PIPPIN_KERNELS_AVX2_FLOATS_H
#define PIPPIN_KERNELS_AVX2_FLOATS_H

#include <immintrin.h>

#define LANES 8
#define AT_LEVEL(stem) stem##_avx2
#include "kernels/floats_template.h"

INLINE floats splat(float x) { return _mm256_set1_ps(x); }
INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats larger(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats smaller(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE words nearest_integers(floats x) { return (words)_mm256_cvtps_epi32(x); }
INLINE unsigned lanes_at_most(floats a, floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)); }
INLINE unsigned lanes_equal(floats a, floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ)); }
INLINE floats load_fp16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_fp16(void *to, floats x) { _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE floats pick(unsigned lanes, floats set, floats clear) {
    words signs = ((words){0} + lanes) << (words){31, 30, 29, 28, 27, 26, 25, 24};
    return _mm256_blendv_ps(clear, set, (floats)signs);
}

INLINE void transpose_lanes(floats rows[LANES]) {
    floats pairs[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    floats fours[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        fours[i] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
        fours[i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xee);
        fours[i + 2] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0x44);
        fours[i + 3] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0xee);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

#endif
