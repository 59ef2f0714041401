/* The definitions of the vector kernels. */
#include "kernels/vector.h"

#include <math.h>

#include "base/dtype.h"

static void from_fp16(const uint16_t *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = pippin_fp16_to_float(x[i]);
}

static void to_fp16(const float *x, uint16_t *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = pippin_float_to_fp16(x[i]);
}

static void add(const float *x, const float *y, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] + y[i];
}

static void mul(const float *x, const float *y, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] * y[i];
}

static void silu_mul(const float *x, const float *y, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] / (1 + expf(-x[i])) * y[i];
}

static void exponential(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = expf(x[i]);
}

static void sigmoid(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = 1 / (1 + expf(-x[i]));
}

static void silu(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] / (1 + expf(-x[i]));
}

static void softmax(const float *x, float *out, size_t n) {
    float peak = -INFINITY;
    for (size_t i = 0; i < n; i++) peak = x[i] > peak ? x[i] : peak;
    double total = 0;
    for (size_t i = 0; i < n; i++) {
        out[i] = expf(x[i] - peak);
        total += out[i];
    }
    for (size_t i = 0; i < n; i++) out[i] *= (float)(1 / total);
}

static void rms_norm(const float *x, const float *gain, float epsilon, float *out, size_t n) {
    double squares = 0;
    for (size_t i = 0; i < n; i++) squares += x[i] * x[i];
    float factor = (float)(1 / sqrt(squares / (double)n + epsilon));
    for (size_t i = 0; i < n; i++) out[i] = gain ? x[i] * factor * gain[i] : x[i] * factor;
}

static void rope(const float *x, const float *cos, const float *sin, float *out, size_t n) {
    for (size_t i = 0, j = n / 2; i < n / 2; i++, j++) {
        float first = x[i] * cos[i] - x[j] * sin[i], second = x[j] * cos[j] + x[i] * sin[j];
        out[i] = first;
        out[j] = second;
    }
}

static size_t argmax(const float *x, size_t n) {
    size_t best = 0;
    for (size_t i = 0; i < n; i++) {
        if (isnan(x[i])) return SIZE_MAX;
        if (x[i] > x[best]) best = i;
    }
    return best;
}

const pippin_vector_kernels pippin_vector_scalar = {
    .from_fp16 = from_fp16,
    .to_fp16 = to_fp16,
    .add = add,
    .mul = mul,
    .silu_mul = silu_mul,
    .exp = exponential,
    .sigmoid = sigmoid,
    .silu = silu,
    .softmax = softmax,
    .rms_norm = rms_norm,
    .rope = rope,
    .argmax = argmax,
};
