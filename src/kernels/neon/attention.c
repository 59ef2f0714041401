#include "kernels/neon/floats.h"

/* Twenty of the thirty-two registers hold sums; with a sixth row, GCC spills. */
enum { TILE_ROWS = 5, TILE_VECTORS = 4 };

INLINE ints load_int8(const void *from) {
    uint32_t four;
    memcpy(&four, from, sizeof four);
    return (ints)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
}

#include "kernels/attention_template.h"
