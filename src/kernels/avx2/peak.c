#include "kernels/avx2/floats.h"

enum { CHAINS = 12 };

/* Products of 4-bit weights may be added in 16 bits, so two instructions are the least. */
INLINE ints dot_nibbles(ints sum, ints a, ints b) {
    ints pairs;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sum), "=&x"(pairs) : "x"(a), "x"(b));
    return sum;
}

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_avx2 = PEAK_KERNELS;
