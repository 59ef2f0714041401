/* Element types as files store them: little-endian, with types under a byte packed from the lowest bit. */
#ifndef PIPPIN_BASE_DTYPE_H
#define PIPPIN_BASE_DTYPE_H

#include "base/bytes.h"

typedef enum {
    PIPPIN_DTYPE_NONE,
    PIPPIN_FP16,
    PIPPIN_BF16,
    PIPPIN_FP32,
    PIPPIN_FP64,
    PIPPIN_INT4,
    PIPPIN_INT8,
    PIPPIN_INT16,
    PIPPIN_INT32,
    PIPPIN_INT64,
    PIPPIN_UINT1,
    PIPPIN_UINT2,
    PIPPIN_UINT3,
    PIPPIN_UINT4,
    PIPPIN_UINT6,
    PIPPIN_UINT8,
    PIPPIN_UINT16,
    PIPPIN_UINT32,
    PIPPIN_UINT64,
    PIPPIN_BOOL,   /* A byte each. */
    PIPPIN_STRING, /* A `const char *` each. */
    PIPPIN_DTYPE_COUNT
} pippin_dtype;

/* Elements somewhere in memory, at any alignment. */
typedef struct {
    pippin_dtype dtype;
    const void *data;
} pippin_array;

const char *pippin_dtype_name(pippin_dtype dtype); /* As MIL spells it. */
pippin_dtype pippin_dtype_named(const char *name); /* PIPPIN_DTYPE_NONE when unknown. */
unsigned pippin_dtype_bits(pippin_dtype dtype);
static inline size_t pippin_dtype_bytes(pippin_dtype dtype, size_t count) {
    return pippin_divide_up(count * pippin_dtype_bits(dtype), 8);
}
static inline bool pippin_dtype_is_float(pippin_dtype dtype) { return dtype >= PIPPIN_FP16 && dtype <= PIPPIN_FP64; }
static inline bool pippin_dtype_is_int(pippin_dtype dtype) { return dtype >= PIPPIN_INT4 && dtype <= PIPPIN_UINT64; }

/* One element of any type but string. Floats become integers by truncation, saturating; NaN becomes 0. */
double pippin_array_float(pippin_array array, size_t index);
int64_t pippin_array_int(pippin_array array, size_t index);

static inline int32_t pippin_saturate_int32(int64_t value) {
    return value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : (int32_t)value;
}

static inline float pippin_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t pippin_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

#define PIPPIN_FP16_MAX 65504.0f

static inline float pippin_bf16_to_float(uint16_t bits) { return pippin_float_from_bits((uint32_t)bits << 16); }

static inline float pippin_fp16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = bits & 0x7fff;
    if (rest < 0x400) return pippin_float_from_bits(sign | pippin_float_bits((float)rest * 0x1p-24f));
    return pippin_float_from_bits(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

/* Rounds to the nearest, ties to even. */
static inline uint16_t pippin_float_to_fp16(float value) {
    uint32_t bits = pippin_float_bits(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
    if (rest >= 0x47800000) return (uint16_t)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* Adding one half makes the hardware round a subnormal result at the right bit. */
    if (rest < 0x38800000) return (uint16_t)(sign | (pippin_float_bits(pippin_float_from_bits(rest) + 0.5f) & 0x7ff));
    return (uint16_t)(sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13);
}

static inline float pippin_round_to_fp16(float value) { return pippin_fp16_to_float(pippin_float_to_fp16(value)); }

#endif
