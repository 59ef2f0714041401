/* The matrix primitives that AVX2 and AVX-VNNI share: all but the dot products. */
#ifndef PIPPIN_KERNELS_AVX2_MATRIX_PRIMITIVES_H
#define PIPPIN_KERNELS_AVX2_MATRIX_PRIMITIVES_H

#include <immintrin.h>

#define LANES 8
#include "kernels/matrix_lanes.h"

INLINE __m128i low_half(ints x) { return _mm256_castsi256_si128((__m256i)x); }
INLINE __m128i high_half(ints x) { return _mm256_extracti128_si256((__m256i)x, 1); }

INLINE ints look_up(ints tables, ints indices) { return (ints)_mm256_shuffle_epi8((__m256i)tables, (__m256i)indices); }
INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats through_fp16(floats x) { return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
INLINE ints max_ints(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ints min_ints(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }

INLINE int32_t max_of_lanes(ints x) {
    __m128i four = _mm_max_epi32(low_half(x), high_half(x));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE int32_t sum_of_lanes(ints x) {
    __m128i four = _mm_add_epi32(low_half(x), high_half(x));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE ints zip_low(ints a, ints b) {
    return (ints)_mm256_permute2x128_si256(_mm256_unpacklo_epi32((__m256i)a, (__m256i)b),
                                           _mm256_unpackhi_epi32((__m256i)a, (__m256i)b), 0x20);
}

INLINE ints zip_high(ints a, ints b) {
    return (ints)_mm256_permute2x128_si256(_mm256_unpacklo_epi32((__m256i)a, (__m256i)b),
                                           _mm256_unpackhi_epi32((__m256i)a, (__m256i)b), 0x31);
}

INLINE floats load_fp16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE ints load_uint8(const void *from) { return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)); }
INLINE ints load_uint16(const void *from) { return (ints)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)); }
INLINE void store_int16(void *to, ints x) { _mm_storeu_si128(to, _mm_packs_epi32(low_half(x), high_half(x))); }

INLINE void store_int8(void *to, ints x) {
    __m128i shorts = _mm_packs_epi32(low_half(x), high_half(x));
    _mm_storel_epi64(to, _mm_packs_epi16(shorts, shorts));
}

#endif
