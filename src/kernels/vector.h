/* Kernels over one row of floats: any length, any alignment, no access past the end. `out` may be an input. */
#ifndef PIPPIN_KERNELS_VECTOR_H
#define PIPPIN_KERNELS_VECTOR_H

#include "base/cpu.h"

typedef void pippin_unary_kernel(const float *x, float *out, size_t n);
typedef void pippin_binary_kernel(const float *x, const float *y, float *out, size_t n);

typedef struct {
    void (*from_fp16)(const uint16_t *x, float *out, size_t n);
    void (*to_fp16)(const float *x, uint16_t *out, size_t n);
    pippin_binary_kernel *add, *mul;
    pippin_binary_kernel *silu_mul; /* silu(x) * y */
    pippin_unary_kernel *exp, *sigmoid, *silu, *softmax;
    pippin_unary_kernel *tanh, *erf, *gelu, *gelu_tanh, *relu;
    pippin_binary_kernel *larger;                                           /* A NaN in x is passed over. */
    void (*add_scaled)(const float *x, float factor, float *out, size_t n); /* out += x * factor */
    /* (x - mean) / sqrt(variance + epsilon) */
    void (*standardize)(const float *x, float epsilon, float *out, size_t n);
    /* out[column * out_step + row] = x[row * x_step + column], for any 4-byte elements. They do not overlap. */
    void (*transpose)(const float *x, size_t x_step, float *out, size_t out_step, size_t rows, size_t columns);
    /* x / sqrt(mean(x^2) + epsilon) * gain; `gain` may be NULL. */
    void (*rms_norm)(const float *x, const float *gain, float epsilon, float *out, size_t n);
    /* x * cos + (-second half of x, first half of x) * sin, for an even n. */
    void (*rope)(const float *x, const float *cos, const float *sin, float *out, size_t n);
    /* The index of the first largest element, or SIZE_MAX when any is NaN; n is at least 1. */
    size_t (*argmax)(const float *x, size_t n);
} pippin_vector_kernels;

/* A level's table, from its static functions. */
#define PIPPIN_VECTOR_KERNELS                                                                                          \
    {.from_fp16 = from_fp16,                                                                                           \
     .to_fp16 = to_fp16,                                                                                               \
     .add = add,                                                                                                       \
     .mul = mul,                                                                                                       \
     .silu_mul = silu_mul,                                                                                             \
     .exp = exponential,                                                                                               \
     .sigmoid = sigmoid,                                                                                               \
     .silu = silu,                                                                                                     \
     .softmax = softmax,                                                                                               \
     .tanh = hyperbolic_tangent,                                                                                       \
     .erf = error_function,                                                                                            \
     .gelu = gelu,                                                                                                     \
     .gelu_tanh = gelu_tanh,                                                                                           \
     .relu = relu,                                                                                                     \
     .larger = keep_larger,                                                                                            \
     .add_scaled = add_scaled,                                                                                         \
     .standardize = standardize,                                                                                       \
     .transpose = transpose,                                                                                           \
     .rms_norm = rms_norm,                                                                                             \
     .rope = rope,                                                                                                     \
     .argmax = argmax}

/* Each exists only on its own family of processors. */
extern const pippin_vector_kernels pippin_vector_scalar, pippin_vector_avx2, pippin_vector_avx512, pippin_vector_neon;

#endif
