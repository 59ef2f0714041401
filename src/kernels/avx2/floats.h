/* The primitives that floats_template.h lists, on eight lanes. */
#ifndef PIPPIN_KERNELS_AVX2_FLOATS_H
#define PIPPIN_KERNELS_AVX2_FLOATS_H

#define LANES 8
#define AT_LEVEL(stem) stem##_avx2
#define MM(name) _mm256_##name
#include "kernels/x86_floats.h"

INLINE unsigned lanes_at_most(floats a, floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ)); }
INLINE unsigned lanes_equal(floats a, floats b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ)); }
INLINE floats load_fp16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_fp16(void *to, floats x) { _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE floats pick(unsigned lanes, floats set, floats clear) {
    words signs = ((words){0} + lanes) << (words){31, 30, 29, 28, 27, 26, 25, 24};
    return _mm256_blendv_ps(clear, set, (floats)signs);
}

INLINE void transpose_lanes(floats rows[LANES]) {
    floats fours[LANES];
    transpose_fours(rows, fours);
    UNROLLED for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

#endif
