#include "kernels/avx2/matrix_primitives.h"

enum { AVX2_TILE };

/* Stops the compiler from regrouping a chain of additions, which would keep more products alive than fit. */
INLINE ints settled(ints sum) {
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

/* A block adds 16 products of at most 15 * 127 to each 16-bit sum, which cannot overflow. */
INLINE ints dot_nibbles(ints sum, ints weights, ints x) {
    return settled((ints)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)weights, (__m256i)x)));
}

INLINE ints dot_shorts(ints sum, ints weights, ints x) {
    return settled(sum + (ints)_mm256_madd_epi16((__m256i)weights, (__m256i)x));
}

/* Biased weights would saturate vpmaddubsw, so their signs move to the inputs. */
INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    __m256i pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)weights), _mm256_sign_epi8((__m256i)x, (__m256i)weights));
    return dot_shorts(sum, (ints)pairs, all_ints(0x00010001));
}

#include "kernels/avx2/spans.h"
#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_avx2 =
    MATRIX_TILES(.packed_span = {[PIPPIN_PANEL_INT4] = int4_span, [PIPPIN_PANEL_INT16] = int16_span});
