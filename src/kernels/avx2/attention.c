#include "kernels/avx2/floats.h"

/* Twelve of the sixteen registers hold sums. */
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };

INLINE ints load_int8(const void *from) { return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)); }

#include "kernels/attention_template.h"
