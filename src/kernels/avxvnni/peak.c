#include "kernels/avx2/floats.h"

enum { CHAINS = 12 };

INLINE words dot(words sum, words a, words b) {
#if defined(__AVXVNNI__)
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else /* A build that emulates the instruction. */
    return (words)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
#endif
}

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_avxvnni = PEAK_KERNELS;
