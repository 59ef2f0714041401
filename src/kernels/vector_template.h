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

const pippin_vector_kernels AT_LEVEL(pippin_vector) = {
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
