#include "kernels/neon/floats.h"

/* Twenty of the thirty-two registers hold sums; with a sixth row, GCC spills. */
enum { TILE_ROWS = 5, TILE_VECTORS = 4 };

#include "kernels/attention_template.h"
