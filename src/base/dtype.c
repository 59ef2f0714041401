#include "base/dtype.h"

#include <math.h>

static const struct {
    const char *name;
    unsigned bits;
} dtypes[PIPPIN_DTYPE_COUNT] = {
    [PIPPIN_DTYPE_NONE] = {"none", 0},
    [PIPPIN_FP16] = {"fp16", 16},
    [PIPPIN_BF16] = {"bf16", 16},
    [PIPPIN_FP32] = {"fp32", 32},
    [PIPPIN_FP64] = {"fp64", 64},
    [PIPPIN_INT4] = {"int4", 4},
    [PIPPIN_INT8] = {"int8", 8},
    [PIPPIN_INT16] = {"int16", 16},
    [PIPPIN_INT32] = {"int32", 32},
    [PIPPIN_INT64] = {"int64", 64},
    [PIPPIN_UINT1] = {"uint1", 1},
    [PIPPIN_UINT2] = {"uint2", 2},
    [PIPPIN_UINT3] = {"uint3", 3},
    [PIPPIN_UINT4] = {"uint4", 4},
    [PIPPIN_UINT6] = {"uint6", 6},
    [PIPPIN_UINT8] = {"uint8", 8},
    [PIPPIN_UINT16] = {"uint16", 16},
    [PIPPIN_UINT32] = {"uint32", 32},
    [PIPPIN_UINT64] = {"uint64", 64},
    [PIPPIN_BOOL] = {"bool", 8},
    [PIPPIN_STRING] = {"string", 8 * sizeof(char *)},
};

const char *pippin_dtype_name(pippin_dtype dtype) { return dtypes[dtype].name; }

unsigned pippin_dtype_bits(pippin_dtype dtype) { return dtypes[dtype].bits; }

pippin_dtype pippin_dtype_named(const char *name) {
    for (pippin_dtype dtype = 0; dtype < PIPPIN_DTYPE_COUNT; dtype++)
        if (!strcmp(dtypes[dtype].name, name)) return dtype;
    return PIPPIN_DTYPE_NONE;
}

static uint64_t element_bits(pippin_array array, size_t index) {
    size_t width = dtypes[array.dtype].bits, first = index * width;
    const uint8_t *bytes = (const uint8_t *)array.data + first / 8;
    uint64_t bits = 0;
    for (size_t i = 0; i * 8 < first % 8 + width; i++) bits |= (uint64_t)bytes[i] << 8 * i;
    return width < 8 ? bits >> first % 8 & ((1u << width) - 1) : bits;
}

static double float_element(pippin_array array, size_t index) {
    uint64_t bits = element_bits(array, index);
    if (array.dtype == PIPPIN_FP16) return pippin_fp16_to_float((uint16_t)bits);
    if (array.dtype == PIPPIN_BF16) return pippin_bf16_to_float((uint16_t)bits);
    if (array.dtype == PIPPIN_FP32) return pippin_float_from_bits((uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

double pippin_array_float(pippin_array array, size_t index) {
    return pippin_dtype_is_float(array.dtype) ? float_element(array, index) : (double)pippin_array_int(array, index);
}

int64_t pippin_array_int(pippin_array array, size_t index) {
    if (pippin_dtype_is_float(array.dtype)) {
        double value = float_element(array, index);
        return isnan(value) ? 0 : value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
    }
    uint64_t bits = element_bits(array, index);
    if (array.dtype == PIPPIN_BOOL) return bits != 0;
    if (array.dtype >= PIPPIN_UINT1) return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    uint64_t sign = (uint64_t)1 << (dtypes[array.dtype].bits - 1);
    return (int64_t)((bits ^ sign) - sign);
}
