/* The vector kernels, for any level: include its floats.h first. */
#include "kernels/vector.h"

/* Long sums move to double precision after this many elements. */
enum { SUM_SPAN = 64 * LANES };

INLINE floats exp_of(floats x) {
    words exponent;
    floats fraction = exp_fraction(smaller(splat(89), larger(splat(-104), x)), &exponent);
    /* Two factors, each a normal number, reach both the subnormals and infinity with one rounding. */
    words both = exponent + 127, first = both >> 1, second = both - first;
    return fraction * (floats)(first << 23) * (floats)(second << 23);
}

INLINE floats silu_of(floats x) { return x / (1 + exp_of(-x)); }

static void from_fp16(const uint16_t *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, load_fp16_part(x + i, count), count));
}

static void to_fp16(const float *x, uint16_t *out, size_t n) {
    EACH_PART(n, {
        uint16_t halves[LANES];
        store_fp16(halves, load_part(x + i, count, 0));
        memcpy(out + i, halves, count * sizeof *halves);
    });
}

static void add(const float *x, const float *y, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, load_part(x + i, count, 0) + load_part(y + i, count, 0), count));
}

static void mul(const float *x, const float *y, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, load_part(x + i, count, 0) * load_part(y + i, count, 0), count));
}

static void silu_mul(const float *x, const float *y, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, silu_of(load_part(x + i, count, 0)) * load_part(y + i, count, 0), count));
}

static void exponential(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, exp_of(load_part(x + i, count, 0)), count));
}

static void sigmoid(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, 1 / (1 + exp_of(-load_part(x + i, count, 0))), count));
}

static void silu(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, silu_of(load_part(x + i, count, 0)), count));
}

INLINE floats magnitude_of(floats x) { return (floats)((words)x & 0x7fffffff); }

/* Near 0, where the quotient would cancel, the Taylor series takes over. */
INLINE floats tanh_of(floats x) {
    static const float series[] = {
        21844.0f / 6081075, -1382.0f / 155925, 62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1};
    floats size = magnitude_of(x), sum = splat(-929569.0f / 638512875.0f);
    UNROLLED for (size_t i = 0; i < sizeof series / sizeof *series; i++) sum = fused(sum, x * x, splat(series[i]));
    floats far = (floats)((words)(1 - 2 / (exp_of(2 * size) + 1)) | ((words)x & 0x80000000));
    return pick(lanes_at_most(size, splat(0.5f)), sum * x, far);
}

static void hyperbolic_tangent(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, tanh_of(load_part(x + i, count, 0)), count));
}

/* For x from 0 up, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun. */
INLINE floats erfc_of(floats x) {
    static const float series[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    floats t = 1 / fused(x, splat(0.3275911f), splat(1)), sum = splat(1.061405429f);
    UNROLLED for (size_t i = 0; i < sizeof series / sizeof *series; i++) sum = fused(sum, t, splat(series[i]));
    return sum * t * exp_of(-x * x);
}

/* Near 0, where 1 - erfc would cancel, the Taylor series takes over. */
INLINE floats erf_of(floats x) {
    static const float series[] = {1.0f / 216, -1.0f / 42, 1.0f / 10, -1.0f / 3, 1};
    floats size = magnitude_of(x), sum = splat(-1.0f / 1320);
    UNROLLED for (size_t i = 0; i < sizeof series / sizeof *series; i++) sum = fused(sum, x * x, splat(series[i]));
    floats far = (floats)((words)(1 - erfc_of(size)) | ((words)x & 0x80000000));
    return pick(lanes_at_most(size, splat(0.5f)), sum * x * (float)M_2_SQRTPI, far);
}

INLINE floats gelu_of(floats x) {
    floats tail = 0.5f * erfc_of(magnitude_of(x) * (float)M_SQRT1_2);
    return x * pick(lanes_at_most(x, splat(0)), tail, 1 - tail);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel. The factor is 2 sqrt(2 / pi). */
INLINE floats gelu_tanh_of(floats x) { return x / (1 + exp_of(-1.5957691216f * (x + 0.044715f * x * x * x))); }

static void error_function(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, erf_of(load_part(x + i, count, 0)), count));
}

static void gelu(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, gelu_of(load_part(x + i, count, 0)), count));
}

static void gelu_tanh(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, gelu_tanh_of(load_part(x + i, count, 0)), count));
}

static void relu(const float *x, float *out, size_t n) {
    EACH_PART(n, store_part(out + i, larger(splat(0), load_part(x + i, count, 0)), count));
}

static void keep_larger(const float *x, const float *y, float *out, size_t n) {
    EACH_PART(n, {
        floats a = load_part(x + i, count, 0), b = load_part(y + i, count, 0);
        store_part(out + i, pick(lanes_at_most(b, a), a, b), count);
    });
}

static void add_scaled(const float *x, float factor, float *out, size_t n) {
    EACH_PART(
        n, store_part(out + i, fused(load_part(x + i, count, 0), splat(factor), load_part(out + i, count, 0)), count));
}

static void transpose(const float *x, size_t x_step, float *out, size_t out_step, size_t rows, size_t columns) {
    size_t whole_rows = rows - rows % LANES, whole_columns = columns - columns % LANES;
    for (size_t column = 0; column < whole_columns; column += LANES)
        for (size_t row = 0; row < whole_rows; row += LANES) {
            floats tile[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) tile[i] = load_floats(x + (row + i) * x_step + column);
            transpose_lanes(tile);
            UNROLLED for (int i = 0; i < LANES; i++) store_floats(out + (column + i) * out_step + row, tile[i]);
        }
    for (size_t column = 0; column < columns; column++)
        for (size_t row = column < whole_columns ? whole_rows : 0; row < rows; row++)
            memcpy(out + column * out_step + row, x + row * x_step + column, sizeof *x);
}

/* NaN when any element is. */
static float largest(const float *x, size_t n) {
    floats peaks = splat(-INFINITY);
    unsigned numbers = ALL_LANES;
    EACH_PART(n, {
        floats part = load_part(x + i, count, -INFINITY);
        numbers &= lanes_equal(part, part);
        peaks = larger(peaks, part);
    });
    float peak = -INFINITY;
    UNROLLED for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    return numbers == ALL_LANES ? peak : NAN;
}

static void softmax(const float *x, float *out, size_t n) {
    float peak = largest(x, n);
    double total = 0;
    for (size_t start = 0; start < n; start += SUM_SPAN) {
        size_t span = pippin_min(SUM_SPAN, n - start);
        floats sums = splat(0);
        EACH_PART(span, {
            floats weights = exp_of(load_part(x + start + i, count, -INFINITY) - peak);
            store_part(out + start + i, weights, count);
            sums += weights;
        });
        total += sum_of_lanes(sums);
    }
    float factor = (float)(1 / total);
    EACH_PART(n, store_part(out + i, load_part(out + i, count, 0) * factor, count));
}

static void rms_norm(const float *x, const float *gain, float epsilon, float *out, size_t n) {
    double squares = 0;
    for (size_t start = 0; start < n; start += SUM_SPAN) {
        size_t span = pippin_min(SUM_SPAN, n - start);
        floats sums = splat(0);
        EACH_PART(span, {
            floats part = load_part(x + start + i, count, 0);
            sums += part * part;
        });
        squares += sum_of_lanes(sums);
    }
    float factor = (float)(1 / sqrt(squares / (double)n + epsilon));
    if (gain)
        EACH_PART(n, store_part(out + i, load_part(x + i, count, 0) * factor * load_part(gain + i, count, 0), count));
    else
        EACH_PART(n, store_part(out + i, load_part(x + i, count, 0) * factor, count));
}

/* The mean is taken around the first element, so that a large offset costs no precision. */
static void standardize(const float *x, float epsilon, float *out, size_t n) {
    if (!n) return;
    float first = x[0];
    double total = 0;
    for (size_t start = 0; start < n; start += SUM_SPAN) {
        size_t span = pippin_min(SUM_SPAN, n - start);
        floats sums = splat(0);
        EACH_PART(span, sums += load_part(x + start + i, count, first) - first);
        total += sum_of_lanes(sums);
    }
    double mean = first + total / (double)n;
    float high = (float)mean, low = (float)(mean - high);
    EACH_PART(n, store_part(out + i, load_part(x + i, count, 0) - high - low, count));
    rms_norm(out, NULL, epsilon, out, n);
}

static void rope(const float *x, const float *cos, const float *sin, float *out, size_t n) {
    size_t half = n / 2;
    EACH_PART(half, {
        size_t j = half + i;
        floats low = load_part(x + i, count, 0), high = load_part(x + j, count, 0);
        floats first = low * load_part(cos + i, count, 0) - high * load_part(sin + i, count, 0);
        floats second = high * load_part(cos + j, count, 0) + low * load_part(sin + j, count, 0);
        store_part(out + i, first, count);
        store_part(out + j, second, count);
    });
}

static size_t argmax(const float *x, size_t n) {
    floats peak = splat(largest(x, n));
    EACH_PART(n, {
        unsigned found = lanes_equal(load_part(x + i, count, NAN), peak);
        if (found) return i + __builtin_ctz(found);
    });
    return SIZE_MAX;
}

const pippin_vector_kernels AT_LEVEL(pippin_vector) = PIPPIN_VECTOR_KERNELS;
