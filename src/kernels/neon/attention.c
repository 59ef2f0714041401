#include "kernels/neon/floats.h"

/* Twenty-four of the thirty-two registers hold sums. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4 };

#include "kernels/attention_template.h"
