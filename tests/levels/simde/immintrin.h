/* Takes the place of the compiler's header: SIMDe, and by their definitions the few intrinsics that its 0.7 lacks. */
#ifndef PIPPIN_TEST_LEVELS_IMMINTRIN_H
#define PIPPIN_TEST_LEVELS_IMMINTRIN_H

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "amx.h"

typedef union {
    simde__m512 floats;
    simde__m512i integers;
    __m256 float_halves[2];
    __m256i integer_halves[2];
    __m128 quarters[4];
    int32_t lanes[16];
} emulated_zmm;

typedef union {
    __m256i whole;
    __m128i halves[2];
    uint16_t shorts[16];
    uint8_t bytes[32];
} emulated_ymm;

static inline simde__m512 emulated_cvtph_ps(__m256i x) {
    emulated_ymm in = {x};
    return (emulated_zmm){.float_halves = {_mm256_cvtph_ps(in.halves[0]), _mm256_cvtph_ps(in.halves[1])}}.floats;
}

static inline __m256i emulated_cvtps_ph(simde__m512 x, int rounding) {
    if (rounding != _MM_FROUND_TO_NEAREST_INT) __builtin_trap();
    emulated_zmm in = {x};
    emulated_ymm out;
    for (int i = 0; i < 2; i++) out.halves[i] = _mm256_cvtps_ph(in.float_halves[i], _MM_FROUND_TO_NEAREST_INT);
    return out.whole;
}

static inline simde__m512i emulated_cvtps_epi32(simde__m512 x) {
    emulated_zmm in = {x}, out;
    for (int i = 0; i < 2; i++) out.integer_halves[i] = _mm256_cvtps_epi32(in.float_halves[i]);
    return out.integers;
}

static inline simde__m512 emulated_shuffle_f32x4(simde__m512 a, simde__m512 b, int order) {
    emulated_zmm in[2] = {{a}, {b}}, out;
    for (int i = 0; i < 4; i++) out.quarters[i] = in[i / 2].quarters[order >> 2 * i & 3];
    return out.floats;
}

static inline simde__m512i emulated_cvtepu8_epi32(__m128i x) {
    emulated_ymm in = {.halves = {x}};
    emulated_zmm out;
    for (int i = 0; i < 16; i++) out.lanes[i] = in.bytes[i];
    return out.integers;
}

static inline simde__m512i emulated_cvtepi8_epi32(__m128i x) {
    emulated_zmm out = {.integer_halves = {_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8))}};
    return out.integers;
}

static inline simde__m512i emulated_cvtepu16_epi32(__m256i x) {
    emulated_ymm in = {x};
    emulated_zmm out;
    for (int i = 0; i < 16; i++) out.lanes[i] = in.shorts[i];
    return out.integers;
}

static inline __m128i emulated_cvtepi32_epi8(simde__m512i x) {
    emulated_zmm in = {.integers = x};
    emulated_ymm out;
    for (int i = 0; i < 16; i++) out.bytes[i] = (uint8_t)in.lanes[i];
    return out.halves[0];
}

static inline __m256i emulated_cvtepi32_epi16(simde__m512i x) {
    emulated_zmm in = {.integers = x};
    emulated_ymm out;
    for (int i = 0; i < 16; i++) out.shorts[i] = (uint16_t)in.lanes[i];
    return out.whole;
}

static inline int32_t emulated_reduce_add_epi32(simde__m512i x) {
    emulated_zmm in = {.integers = x};
    uint32_t sum = 0;
    for (int i = 0; i < 16; i++) sum += (uint32_t)in.lanes[i];
    return (int32_t)sum;
}

static inline int32_t emulated_reduce_max_epi32(simde__m512i x) {
    emulated_zmm in = {.integers = x};
    int32_t largest = INT32_MIN;
    for (int i = 0; i < 16; i++) largest = in.lanes[i] > largest ? in.lanes[i] : largest;
    return largest;
}

#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph emulated_cvtps_ph
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_shuffle_f32x4 emulated_shuffle_f32x4
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_cvtepi32_epi16 emulated_cvtepi32_epi16
#define _mm512_reduce_add_epi32 emulated_reduce_add_epi32
#define _mm512_reduce_max_epi32 emulated_reduce_max_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbssd
#define _tile_loadconfig amx_load_config
#define _tile_release amx_release
#define _tile_loadd amx_load
#define _tile_stored amx_store
#define _tile_zero amx_zero
#define _tile_dpbssd amx_dot_signed

#endif
