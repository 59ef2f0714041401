#include "kernels/neon/floats.h"
#include "kernels/tall_tiles.h"

enum { CHAINS = 16 };

INLINE ints dot_nibbles(ints sum, ints a, ints b) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

#include "kernels/peak_template.h"

const pippin_peak_kernels pippin_peak_i8mm = PEAK_KERNELS_WITH(peak_int8, (size_t)CHAINS * LANES * 16);
