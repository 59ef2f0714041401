/* The primitives that floats_template.h lists, on sixteen lanes. */
#ifndef PIPPIN_KERNELS_AVX512_FLOATS_H
#define PIPPIN_KERNELS_AVX512_FLOATS_H

#define LANES 16
#define AT_LEVEL(stem) stem##_avx512
#define MM(name) _mm512_##name
#include "kernels/x86_floats.h"

INLINE unsigned lanes_at_most(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE unsigned lanes_equal(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE floats pick(unsigned lanes, floats set, floats clear) { return _mm512_mask_blend_ps(lanes, clear, set); }
INLINE floats load_fp16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void store_fp16(void *to, floats x) { _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE void transpose_lanes(floats rows[LANES]) {
    floats fours[LANES];
    transpose_fours(rows, fours);
    UNROLLED for (int i = 0; i < 4; i++) {
        floats top_even = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0x88);
        floats top_odd = _mm512_shuffle_f32x4(fours[i], fours[i + 4], 0xdd);
        floats bottom_even = _mm512_shuffle_f32x4(fours[i + 8], fours[i + 12], 0x88);
        floats bottom_odd = _mm512_shuffle_f32x4(fours[i + 8], fours[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(top_even, bottom_even, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(top_even, bottom_even, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0xdd);
    }
}

#endif
