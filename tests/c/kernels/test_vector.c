#include <float.h>
#include <math.h>

#include "base/dtype.h"
#include "kernels/fixture.h"
#include "kernels/kernels.h"

enum { LONGEST_SHORT_ROW = 67 };

static pippin_vector_kernels kernels;

/* The error in units of the last place of `want` as a float; 0 when both are the same infinity, or NaN. */
static double ulps(float got, double want) {
    if (isnan(want) || isnan(got)) return isnan(want) && isnan(got) ? 0 : INFINITY;
    if (isinf((float)want)) return got == (float)want ? 0 : INFINITY;
    return fabs(got - want) / fmax(want == 0 ? 0 : ldexp(1, ilogb(want) - 23), FLT_TRUE_MIN);
}

static void check_ulps(const char *name, float x, float got, double want, double bound) {
    if (ulps(got, want) > bound) fail_msg("%s(%.9g): got %.9g, want %.9g", name, x, got, want);
}

static void exp_is_within_one_ulp(void **state) {
    (void)state;
    static const float edges[] = {0,       -0.0f,   INFINITY,  -INFINITY, NAN,     FLT_MAX,  -FLT_MAX, FLT_TRUE_MIN,
                                  88.722f, 88.723f, -87.3365f, -103.9f,   -104.0f, -103.98f, 1e4f,     -1e4f};
    enum { COUNT = 60000 };
    uint64_t seed = 1;
    float *x = fenced_random(COUNT, 110, &seed), *out = fenced(COUNT * sizeof *out);
    for (size_t i = 0; i < COUNT; i += 2) x[i] = ldexpf(x[i], -(int)(i / 2 % 16));
    memcpy(x, edges, sizeof edges);
    kernels.exp(x, out, COUNT);
    for (size_t i = 0; i < COUNT; i++) check_ulps("exp", x[i], out[i], exp((double)x[i]), 1);
}

static void gates_match_double_precision(void **state) {
    (void)state;
    enum { COUNT = 4000 };
    uint64_t seed = 2;
    float *x = fenced_random(COUNT, 30, &seed), *y = fenced_random(COUNT, 3, &seed);
    memcpy(x, (float[]){0, INFINITY, -INFINITY, NAN, 1e4f, -1e4f}, 6 * sizeof *x);
    float *sigmoid = fenced(COUNT * sizeof *x), *silu = fenced(COUNT * sizeof *x), *gated = fenced(COUNT * sizeof *x);
    kernels.sigmoid(x, sigmoid, COUNT);
    kernels.silu(x, silu, COUNT);
    kernels.silu_mul(x, y, gated, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        double want = 1 / (1 + exp(-(double)x[i]));
        check_ulps("sigmoid", x[i], sigmoid[i], want, 3);
        check_ulps("silu", x[i], silu[i], x[i] * want, 3);
        check_ulps("silu_mul", x[i], gated[i], silu[i] * y[i], 0);
    }
}

static void check_near(const char *name, float x, float got, double want, double bound) {
    if (!(fabs(got - want) <= bound)) fail_msg("%s(%.9g): got %.9g, want %.9g", name, x, got, want);
}

static void erf_tanh_and_gelu_match_double_precision(void **state) {
    (void)state;
    enum { COUNT = 4000 };
    uint64_t seed = 7;
    float *x = fenced_random(COUNT, 7, &seed), *out = fenced(COUNT * sizeof *x);
    for (size_t i = 0; i < COUNT; i += 2) x[i] = ldexpf(x[i], -(int)(i / 2 % 16));
    memcpy(x, (float[]){0, 1e4f, -1e4f, FLT_MAX}, 4 * sizeof *x);
    kernels.erf(x, out, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        check_near("erf", x[i], out[i], erf((double)x[i]), 1e-6 * fabs(erf((double)x[i])));
    kernels.tanh(x, out, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        check_near("tanh", x[i], out[i], tanh((double)x[i]), 5e-7 * fabs(tanh((double)x[i])));
    kernels.gelu(x, out, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        check_near("gelu", x[i], out[i], 0.5 * x[i] * erfc(-x[i] * M_SQRT1_2), 5e-7 * fabsf(x[i]));
    kernels.gelu_tanh(x, out, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        double z = x[i], want = z / 2 * (1 + tanh(sqrt(2 / M_PI) * (z + 0.044715 * z * z * z)));
        check_near("gelu_tanh", x[i], out[i], want, 5e-7 * fabs(z));
    }
}

static void standardizing_ignores_a_large_offset(void **state) {
    (void)state;
    uint64_t seed = 8;
    for (size_t n = 1; n <= LONGEST_SHORT_ROW; n++, release_fenced()) {
        float *x = fenced_random(n, 1, &seed), *out = fenced(n * sizeof *out);
        double mean = 0, variance = 0;
        for (size_t i = 0; i < n; i++) mean += (x[i] += 1000) / (double)n;
        for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)n;
        kernels.standardize(x, 0x1p-16f, out, n);
        for (size_t i = 0; i < n; i++)
            check_near("standardize", x[i], out[i], (x[i] - mean) / sqrt(variance + 0x1p-16), 2e-6);
    }
}

static void transposing_moves_every_element(void **state) {
    (void)state;
    uint64_t seed = 9;
    for (size_t rows = 1; rows <= 35; rows += 3)
        for (size_t columns = 1; columns <= 37; columns += 5, release_fenced()) {
            float *x = fenced_random(rows * columns, 1, &seed), *out = fenced(rows * columns * sizeof *out);
            kernels.transpose(x, columns, out, rows, rows, columns);
            for (size_t i = 0; i < rows * columns; i++) assert_true(out[i % columns * rows + i / columns] == x[i]);
        }
}

/* Each element alone, where it is a tail, against the whole row, computed in place. */
static void tails_equal_bodies(void **state) {
    (void)state;
    pippin_unary_kernel *const unary[] = {kernels.exp,  kernels.sigmoid,   kernels.silu, kernels.erf,
                                          kernels.gelu, kernels.gelu_tanh, kernels.tanh};
    uint64_t seed = 3;
    for (size_t n = 0; n <= LONGEST_SHORT_ROW; n++, release_fenced()) {
        float *x = fenced_random(n, 8, &seed), *y = fenced_random(n, 8, &seed), *row = fenced(n * sizeof *row), alone;
        for (size_t k = 0; k < PIPPIN_COUNT(unary); k++) {
            unary[k](memcpy(row, x, n * sizeof *x), row, n);
            for (size_t i = 0; i < n; i++) {
                unary[k](x + i, &alone, 1);
                assert_true(alone == row[i]);
            }
        }
        kernels.silu_mul(x, y, row, n);
        for (size_t i = 0; i < n; i++) {
            kernels.silu_mul(x + i, y + i, &alone, 1);
            assert_true(alone == row[i]);
        }
    }
}

static void arithmetic_equals_scalar(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (size_t n = 0; n <= LONGEST_SHORT_ROW; n++, release_fenced()) {
        float *x = fenced_random(n, 8, &seed), *y = fenced_random(n, 1, &seed), *z = fenced_random(n, 1, &seed);
        float *out = fenced(n * sizeof *out);
        kernels.add(x, y, out, n);
        for (size_t i = 0; i < n; i++) assert_true(out[i] == x[i] + y[i]);
        kernels.mul(x, y, out, n);
        for (size_t i = 0; i < n; i++) assert_true(out[i] == x[i] * y[i]);
        kernels.relu(x, out, n);
        for (size_t i = 0; i < n; i++) assert_true(out[i] == fmaxf(x[i], 0));
        kernels.larger(x, y, out, n);
        for (size_t i = 0; i < n; i++) assert_true(out[i] == fmaxf(x[i], y[i]));
        kernels.add_scaled(x, 4, memcpy(out, y, n * sizeof *y), n);
        for (size_t i = 0; i < n; i++) assert_true(out[i] == 4 * x[i] + y[i]);
        if (n % 2) continue;
        kernels.rope(memcpy(out, x, n * sizeof *x), y, z, out, n);
        for (size_t i = 0; i < n; i++)
            assert_true(out[i] == x[i] * y[i] + (i < n / 2 ? -x[i + n / 2] : x[i - n / 2]) * z[i]);
    }
}

static void fp16_conversions_equal_scalar(void **state) {
    (void)state;
    enum { COUNT = 65536 + 5 };
    uint16_t *halves = fenced(COUNT * sizeof *halves);
    float *singles = fenced(COUNT * sizeof *singles);
    for (size_t i = 0; i < COUNT; i++) halves[i] = (uint16_t)i;
    kernels.from_fp16(halves, singles, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        float want = pippin_fp16_to_float(halves[i]);
        assert_true(isnan(want) ? isnan(singles[i]) : pippin_float_bits(singles[i]) == pippin_float_bits(want));
        /* Halfway to the next half, or one step to either side of that. */
        singles[i] = pippin_float_from_bits(pippin_float_bits(want) + 0xfff + i % 3);
    }
    kernels.to_fp16(singles, halves, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(isnan(singles[i]) ? (halves[i] & 0x7fff) > 0x7c00 : halves[i] == pippin_float_to_fp16(singles[i]));
}

static void check_reductions(size_t n, uint64_t *seed) {
    float *x = fenced_random(n, 4, seed), *gain = fenced_random(n, 2, seed), *out = fenced(n * sizeof *out);
    double squares = 0, total = 0;
    for (size_t i = 0; i < n; i++) {
        x[i] = roundf(x[i] * 256) / 256; /* So that shifting and subtracting are exact. */
        squares += (double)x[i] * x[i];
        total += exp((double)x[i]);
    }
    double factor = 1 / sqrt(squares / (double)n + 0.25);
    kernels.rms_norm(x, gain, 0.25f, out, n);
    for (size_t i = 0; i < n; i++) check_ulps("rms_norm", x[i], out[i], x[i] * factor * gain[i], 4);
    kernels.rms_norm(x, NULL, 0.25f, out, n);
    for (size_t i = 0; i < n; i++) check_ulps("rms_norm", x[i], out[i], x[i] * factor, 4);
    for (size_t i = 0; i < n; i++) out[i] = x[i] - 1000;
    kernels.softmax(out, out, n);
    for (size_t i = 0; i < n; i++) check_ulps("softmax", x[i], out[i], exp((double)x[i]) / total, 6);
    release_fenced();
}

static void reductions_match_double_precision(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (size_t n = 0; n <= LONGEST_SHORT_ROW; n++) check_reductions(n, &seed);
    check_reductions(3072, &seed);
    check_reductions(20001, &seed);
    float x[] = {-INFINITY, 2, 2};
    kernels.softmax(x, x, 3);
    assert_true(x[0] == 0 && x[1] == 0.5f && x[2] == 0.5f);
}

static void argmax_finds_the_first_largest(void **state) {
    (void)state;
    for (size_t n = 1; n <= LONGEST_SHORT_ROW; n++, release_fenced()) {
        float *x = fenced(n * sizeof *x);
        for (size_t i = 0; i < n; i++) x[i] = -INFINITY;
        assert_int_equal(kernels.argmax(x, n), 0);
        for (size_t at = n; at-- > 0;) {
            x[at] = NAN;
            assert_true(kernels.argmax(x, n) == SIZE_MAX);
            x[at] = -3;
            assert_int_equal(kernels.argmax(x, n), at);
        }
    }
}

static int run(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_within_one_ulp),
        cmocka_unit_test(gates_match_double_precision),
        cmocka_unit_test(erf_tanh_and_gelu_match_double_precision),
        cmocka_unit_test(standardizing_ignores_a_large_offset),
        cmocka_unit_test(transposing_moves_every_element),
        cmocka_unit_test(tails_equal_bodies),
        cmocka_unit_test(arithmetic_equals_scalar),
        cmocka_unit_test(fp16_conversions_equal_scalar),
        cmocka_unit_test(reductions_match_double_precision),
        cmocka_unit_test(argmax_finds_the_first_largest),
    };
    kernels = pippin_kernels_select(level).vector;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) { return run_at_each_level(run); }
