#include "kernels/avx512/floats.h"

/* Twenty-four of the thirty-two registers hold sums. */
enum { TILE_ROWS = 12, TILE_VECTORS = 2 };

INLINE ints load_int8(const void *from) { return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from)); }

#include "kernels/attention_template.h"
