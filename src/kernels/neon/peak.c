#include "kernels/neon/floats.h"

enum { CHAINS = 16 };

/* Products of 4-bit weights may be added in 16 bits, so two instructions are the least. */
INLINE ints dot_nibbles(ints sum, ints a, ints b) {
    __asm__ volatile("smlal %0.8h, %1.8b, %2.8b\n\tsmlal2 %0.8h, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_neon = PEAK_KERNELS;
