#include "kernels/avx2/floats.h"

/* Twelve of the sixteen registers hold sums. */
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };

INLINE ints load_int8(const void *from) { return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)); }

#define TRANSPOSES_HALVES

/* Eight elements of sixteen keys, to eight rows that are `stride` apart: half the shuffles that floats would take. */
INLINE void transpose_halves(const char *const keys[16], size_t offset, uint16_t *out, size_t stride) {
    __m256i rows[8], pairs[8], fours[8];
    UNROLLED for (int i = 0; i < 8; i++) rows[i] =
        _mm256_loadu2_m128i((const void *)(keys[i + 8] + offset), (const void *)(keys[i] + offset));
    UNROLLED for (int i = 0; i < 8; i++) pairs[i] =
        i % 2 ? _mm256_unpackhi_epi16(rows[i - 1], rows[i]) : _mm256_unpacklo_epi16(rows[i], rows[i + 1]);
    UNROLLED for (int i = 0; i < 8; i++) {
        const __m256i *from = pairs + i / 4 * 4 + i % 4 / 2;
        fours[i] = i % 2 ? _mm256_unpackhi_epi32(from[0], from[2]) : _mm256_unpacklo_epi32(from[0], from[2]);
    }
    UNROLLED for (int i = 0; i < 8; i++) {
        const __m256i *from = fours + i / 2;
        _mm256_store_si256((void *)(out + i * stride),
                           i % 2 ? _mm256_unpackhi_epi64(from[0], from[4]) : _mm256_unpacklo_epi64(from[0], from[4]));
    }
}

#include "kernels/attention_template.h"
