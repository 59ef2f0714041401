#include "kernels/avx512/floats.h"

/* Twenty-four of the thirty-two registers hold sums. */
enum { TILE_ROWS = 12, TILE_VECTORS = 2 };

#include "kernels/attention_template.h"
