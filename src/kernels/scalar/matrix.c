/* The definition of each matrix primitive, a lane at a time. */
#define LANES 4
#include "kernels/matrix_lanes.h"

enum { SCALAR_TILE };

#define EACH_LANE for (int i = 0; i < LANES; i++)

/* The signed number in `bits` bits of each lane, from bit `first` up. */
INLINE ints field(ints x, int first, int bits) { return (ints)((words)x << (32 - first - bits)) >> (32 - bits); }

INLINE ints dot_bytes(ints sum, ints weights, ints x) {
    UNROLLED for (int bit = 0; bit < 32; bit += 8) sum += field(weights, bit, 8) * field(x, bit, 8);
    return sum;
}

INLINE ints dot_nibbles(ints sum, ints weights, ints x) { return dot_bytes(sum, weights, x); }

INLINE ints dot_shorts(ints sum, ints weights, ints x) {
    return sum + field(weights, 0, 16) * field(x, 0, 16) + field(weights, 16, 16) * field(x, 16, 16);
}

INLINE ints look_up(ints tables, ints indices) {
    uint8_t table[16], bytes[16];
    store_ints(table, tables);
    store_ints(bytes, indices);
    for (int i = 0; i < 16; i++) bytes[i] = table[bytes[i]];
    return load_ints(bytes);
}

INLINE floats multiply_add(floats a, floats b, floats c) { return a * b + c; }

INLINE floats through_fp16(floats x) {
    EACH_LANE x[i] = pippin_round_to_fp16(x[i]);
    return x;
}

INLINE ints max_ints(ints a, ints b) { return (ints)choose(a > b, (floats)a, (floats)b); }
INLINE ints min_ints(ints a, ints b) { return (ints)choose(a < b, (floats)a, (floats)b); }

INLINE int32_t max_of_lanes(ints x) {
    int32_t top = x[0];
    EACH_LANE top = x[i] > top ? x[i] : top;
    return top;
}

INLINE int32_t sum_of_lanes(ints x) { return x[0] + x[1] + x[2] + x[3]; }
INLINE ints zip_low(ints a, ints b) { return (ints){a[0], b[0], a[1], b[1]}; }
INLINE ints zip_high(ints a, ints b) { return (ints){a[2], b[2], a[3], b[3]}; }

INLINE ints load_uint8(const void *from) {
    const uint8_t *x = from;
    return (ints){x[0], x[1], x[2], x[3]};
}

INLINE ints load_uint16(const void *from) {
    uint16_t x[LANES];
    memcpy(x, from, sizeof x);
    return (ints){x[0], x[1], x[2], x[3]};
}

INLINE floats load_fp16(const void *from) {
    ints bits = load_uint16(from);
    floats x = {0};
    EACH_LANE x[i] = pippin_fp16_to_float((uint16_t)bits[i]);
    return x;
}

INLINE void store_int8(void *to, ints x) { EACH_LANE((int8_t *)to)[i] = (int8_t)x[i]; }

INLINE void store_int16(void *to, ints x) {
    int16_t narrow[LANES] = {(int16_t)x[0], (int16_t)x[1], (int16_t)x[2], (int16_t)x[3]};
    memcpy(to, narrow, sizeof narrow);
}

#include "kernels/matrix_template.h"

const pippin_matrix_tiles pippin_matrix_tiles_scalar = MATRIX_TILES();
