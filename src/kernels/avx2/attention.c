#include "kernels/avx2/floats.h"

/* Twelve of the sixteen registers hold sums. */
enum { TILE_ROWS = 6, TILE_VECTORS = 2 };

#include "kernels/attention_template.h"
