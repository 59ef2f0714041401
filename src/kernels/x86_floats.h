/* The primitives that AVX2 and AVX-512 spell alike. MM(name) is the intrinsic of the level's width. */
#ifndef PIPPIN_KERNELS_X86_FLOATS_H
#define PIPPIN_KERNELS_X86_FLOATS_H

#include <immintrin.h>

#include "kernels/floats_template.h"

INLINE floats splat(float x) { return MM(set1_ps)(x); }
INLINE floats fused(floats a, floats b, floats c) { return MM(fmadd_ps)(a, b, c); }
INLINE floats larger(floats a, floats b) { return MM(max_ps)(a, b); }
INLINE floats smaller(floats a, floats b) { return MM(min_ps)(a, b); }
INLINE words nearest_integers(floats x) { return (words)MM(cvtps_epi32)(x); }

/* Transposes each square of four rows by four lanes, which is as far as shuffles within 128 bits go. */
INLINE void transpose_fours(const floats rows[LANES], floats fours[LANES]) {
    floats pairs[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = MM(unpacklo_ps)(rows[i], rows[i + 1]);
        pairs[i + 1] = MM(unpackhi_ps)(rows[i], rows[i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        fours[i] = MM(shuffle_ps)(pairs[i], pairs[i + 2], 0x44);
        fours[i + 1] = MM(shuffle_ps)(pairs[i], pairs[i + 2], 0xee);
        fours[i + 2] = MM(shuffle_ps)(pairs[i + 1], pairs[i + 3], 0x44);
        fours[i + 3] = MM(shuffle_ps)(pairs[i + 1], pairs[i + 3], 0xee);
    }
}

#endif
