#include <immintrin.h>

#define LANES 16
#include "kernels/matrix_lanes.h"
#include "kernels/vnni.h"

enum { AVX512_TILE };

INLINE ints look_up(ints tables, ints indices) { return (ints)_mm512_shuffle_epi8((__m512i)tables, (__m512i)indices); }

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats through_fp16(floats x) { return _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
INLINE ints max_ints(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE ints min_ints(ints a, ints b) { return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE int32_t max_of_lanes(ints x) { return _mm512_reduce_max_epi32((__m512i)x); }
INLINE int32_t sum_of_lanes(ints x) { return _mm512_reduce_add_epi32((__m512i)x); }

INLINE ints zip_from(int first, ints a, ints b) {
    ints order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return (ints)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(order + first), (__m512i)b);
}

INLINE ints zip_low(ints a, ints b) { return zip_from(0, a, b); }
INLINE ints zip_high(ints a, ints b) { return zip_from(LANES / 2, a, b); }

INLINE floats load_fp16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE ints load_uint8(const void *from) { return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(from)); }
INLINE ints load_uint16(const void *from) { return (ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)); }
INLINE void store_int8(void *to, ints x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x)); }
INLINE void store_int16(void *to, ints x) { _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x)); }

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_avx512 = MATRIX_TILES();
