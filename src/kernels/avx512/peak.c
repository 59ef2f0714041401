#include "kernels/avx512/floats.h"

enum { CHAINS = 16 };

INLINE words dot(words sum, words a, words b) {
#if defined(__AVX512VNNI__)
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else /* A build that emulates the instruction. */
    return (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#endif
}

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_avx512 = PEAK_KERNELS;
