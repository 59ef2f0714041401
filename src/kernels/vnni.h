/* The dot products of matrix_lanes.h, for AVX-VNNI (8 lanes) and AVX-512 (16). */
#ifndef PIPPIN_KERNELS_VNNI_H
#define PIPPIN_KERNELS_VNNI_H

#include "kernels/simd.h"

/* Given the intrinsics, GCC 12 copies each sum to another register and back. They remain for builds that emulate the
 * instructions. Volatile keeps the order as written, which fits the registers. */
#if LANES == 16 && defined(__AVX512VNNI__)
#define DOT(name, sum, a, b) __asm__ volatile("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif LANES == 16
#define DOT(name, sum, a, b) ((sum) = (ints)_mm512_##name##_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b)))
#elif defined(__AVXVNNI__)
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

#endif
