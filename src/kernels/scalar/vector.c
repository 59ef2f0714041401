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

static void hyperbolic_tangent(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = tanhf(x[i]);
}

static void error_function(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = erff(x[i]);
}

static void gelu(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = 0.5f * x[i] * erfcf(-x[i] * (float)M_SQRT1_2);
}

static void gelu_tanh(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] / (1 + expf(-1.5957691216f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
}

static void relu(const float *x, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i] < 0 ? 0 : x[i];
}

static void keep_larger(const float *x, const float *y, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = y[i] <= x[i] ? x[i] : y[i];
}

static void add_scaled(const float *x, float factor, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] += x[i] * factor;
}

static void transpose(const float *x, size_t x_step, float *out, size_t out_step, size_t rows, size_t columns) {
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy(out + column * out_step + row, x + row * x_step + column, sizeof *x);
}

static void standardize(const float *x, float epsilon, float *out, size_t n) {
    double mean = 0, squares = 0;
    for (size_t i = 0; i < n; i++) mean += x[i];
    mean /= (double)n;
    for (size_t i = 0; i < n; i++) squares += (x[i] - mean) * (x[i] - mean);
    double factor = 1 / sqrt(squares / (double)n + epsilon);
    for (size_t i = 0; i < n; i++) out[i] = (float)((x[i] - mean) * factor);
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

const pippin_vector_kernels pippin_vector_scalar = PIPPIN_VECTOR_KERNELS;
