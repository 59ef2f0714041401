#include <math.h>

#include "support/matrices.h"
#include "weights/decode.h"
#include "weights/packed.h"
#include "weights/quantize.h"

#define EACH_FORMAT(format)                                                                                            \
    for (pippin_quantize format = PIPPIN_QUANTIZE_FP16; (int)(format) < PIPPIN_QUANTIZE_FORMATS;                       \
         (format)++) // NOLINT(bugprone-macro-parentheses): a name

/* Nearly normal, with a variance of 1. */
static float *normal_weights(bench *b, size_t count) {
    float *w = bench_alloc(b, count * sizeof *w);
    for (size_t i = 0; i < count; i++)
        for (int term = 0; term < 12; term++) w[i] += random_unit(&b->seed) / 2;
    return w;
}

static pippin_matrix_source plain(const float *w, size_t rows, size_t columns, pippin_quantize format) {
    return (pippin_matrix_source){rows, columns, {PIPPIN_FP32, w}, .quantize = format};
}

static pippin_matrix_source quantize(bench *b, pippin_matrix_source source, const pippin_importance *importance) {
    pippin_quantize_plan plan = pippin_quantize_plan_for(&source);
    void *data = bench_alloc(b, plan.data_bytes), *table = bench_alloc(b, plan.table_bytes);
    pippin_error err;
    assert_ok(pippin_quantize_matrix(&b->compute, &source, "w", importance, data, table, &err), &err);
    return pippin_quantized_source(&source, data, table);
}

static float *decode(bench *b, pippin_matrix_source source) {
    float *values = bench_alloc(b, source.rows * source.columns * sizeof *values);
    for (size_t row = 0; row < source.rows; row++)
        pippin_decode_row(&b->compute.kernels.matrix, &source, row, 0, source.columns, values + row * source.columns);
    return values;
}

static double mean_square_error(bench *b, const float *w, pippin_matrix_source source) {
    const float *values = decode(b, source);
    double sum = 0;
    for (size_t i = 0; i < source.rows * source.columns; i++) sum += pow(values[i] - w[i], 2);
    return sum / (double)(source.rows * source.columns);
}

/* For normal weights, plain rounding to -7 to 7 leaves 0.0094, and the best 16, 64 and 256 levels leave 0.0095,
 * 0.00064 and 0.000041. */
static void errors_are_small_and_the_same_everywhere(void **state) {
    (void)state;
    static const double limits[] = {0, 5e-8, 7e-5, 0.0076, 0.0097, 7e-4, 5e-5, 0.0062, 3e-5};
    enum { COLUMNS = 1056 };
    EACH_FORMAT(format) for (size_t rows = 37; rows <= 64; rows += 27) {
        bench *scalar = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_EXACT, 1, format);
        const float *w = normal_weights(scalar, rows * COLUMNS);
        pippin_matrix_source source = plain(w, rows, COLUMNS, format), want = quantize(scalar, source, NULL);
        double error = mean_square_error(scalar, w, want);
        if (!(error < limits[format])) fail_msg("format %d, %zu rows: %g", format, rows, error);
        EACH_LEVEL(level) {
            bench *b = bench_open(level, PIPPIN_MATH_EXACT, 2, 1);
            assert_memory_equal(decode(b, quantize(b, source, NULL)), decode(b, want), rows * COLUMNS * sizeof *w);
            bench_close(b);
        }
        bench_close(scalar);
    }
}

static void a_checkpoint_equals_its_package(void **state) {
    (void)state;
    enum { ROWS = 288, COLUMNS = 256 };
    EACH_FORMAT(format) for (pippin_math math = PIPPIN_MATH_FAST; math <= PIPPIN_MATH_EXACT; math++) {
        if (format > PIPPIN_QUANTIZE_LUT4 && format <= PIPPIN_QUANTIZE_NL4) continue;
        bench *b = bench_open(PIPPIN_CPU_SCALAR, math, 2, format);
        pippin_matrix_source source = plain(normal_weights(b, ROWS * COLUMNS), ROWS, COLUMNS, format);
        pippin_matrix_source package = quantize(b, source, NULL);
        const pippin_matrix *loaded = bench_pack(b, &source);
        assert_ptr_equal(bench_pack(b, &source), loaded);
        assert_false(loaded->packed.refined); /* Our palettes are int8 already. */
        float *x = bench_random(b, COLUMNS);
        assert_memory_equal(bench_multiply(b, loaded, NULL, x, 1),
                            bench_multiply(b, bench_pack(b, &package), NULL, x, 1), ROWS * sizeof *x);
        const float *want = decode(b, package);
        for (size_t row = 0; row < ROWS; row++) {
            require(pippin_matrix_row(&b->compute, loaded, row, x, NULL) == PIPPIN_OK);
            assert_memory_equal(x, want + row * COLUMNS, COLUMNS * sizeof *x);
        }
        bench_close(b);
    }
}

static void palettes_for_packages_only_are_packed(void **state) {
    (void)state;
    enum { ROWS = 101, COLUMNS = 672 };
    EACH_LEVEL(level) for (pippin_quantize format = PIPPIN_QUANTIZE_LUT6; format <= PIPPIN_QUANTIZE_NL4; format++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 2, format);
        pippin_matrix_source package = quantize(b, plain(bench_random(b, ROWS * COLUMNS), ROWS, COLUMNS, format), NULL);
        const pippin_matrix *packed = bench_pack(b, &package);
        assert_int_equal(pippin_matrix_footprint(packed).product_bits, 8);
        assert_false(packed->packed.refined);
        float *x = bench_random(b, COLUMNS), row[COLUMNS];
        const float *w = decode(b, package), *products = bench_multiply(b, packed, NULL, x, 1);
        double error = 0, size = 0;
        for (size_t i = 0; i < ROWS; i++) {
            double want = 0;
            for (size_t k = 0; k < COLUMNS; k++) want += (double)w[i * COLUMNS + k] * x[k];
            error += pow(products[i] - want, 2), size += want * want;
            require(pippin_matrix_row(&b->compute, packed, i, row, NULL) == PIPPIN_OK);
            assert_memory_equal(row, w + i * COLUMNS, sizeof row);
        }
        assert_true(error < 1e-4 * size); /* Rounding both operands to 8 bits leaves 3e-5. */
        bench_close(b);
    }
}

/* A few shared causes, and a little noise. */
static float *related_inputs(bench *b, size_t rows, size_t columns) {
    enum { CAUSES = 6 };
    float *x = bench_random(b, rows * columns), *effects = bench_random(b, CAUSES * columns);
    for (size_t row = 0; row < rows; row++) {
        const float *causes = bench_random(b, CAUSES);
        for (size_t k = 0; k < columns; k++) {
            x[row * columns + k] *= 0.1f;
            for (size_t i = 0; i < CAUSES; i++) x[row * columns + k] += causes[i] * effects[i * columns + k];
        }
    }
    return x;
}

static pippin_importance *watch(bench *b, pippin_arena *arena, const float *x, size_t rows, size_t columns) {
    pippin_importance *importance = pippin_importance_create(arena, arena, columns);
    require(importance);
    for (size_t row = 0; row < rows; row++)
        require(pippin_importance_add(&b->compute, importance, x + row * columns, 1));
    return importance;
}

static pippin_importance *learn(bench *b, pippin_arena *arena, const float *x, size_t rows, size_t columns) {
    pippin_importance *importance = watch(b, arena, x, rows, columns);
    require(pippin_importance_finish(&b->compute.kernels.matrix, importance, false));
    return importance;
}

static double moment(const pippin_span *span, size_t j, size_t k) {
    size_t column = pippin_max(j, k);
    return pippin_span_panel(span, column / 32 * 32)[pippin_min(j, k) * 32 + column % 32];
}

/* Rounding to int8 moves an input by at most a 254th of the largest in its column. */
static void the_second_moment_is_right_within_its_rounding(void **state) {
    (void)state;
    enum { ROWS = 512, COLUMNS = 96 };
    EACH_LEVEL(level) {
        bench *b = bench_open(level, PIPPIN_MATH_EXACT, 2, 1);
        pippin_arena arena = {0};
        float *x = related_inputs(b, ROWS, COLUMNS);
        pippin_importance *importance = watch(b, &arena, x, ROWS, COLUMNS);
        double steps[COLUMNS] = {0};
        for (float *row = x; row < x + ROWS * COLUMNS; row += COLUMNS) {
            double squares = 0;
            for (size_t j = 0; j < COLUMNS; j++) squares += (double)row[j] * row[j];
            for (size_t j = 0; j < COLUMNS; j++) row[j] /= (float)pow(squares, 0.25);
            for (size_t j = 0; j < COLUMNS; j++) steps[j] = fmax(steps[j], fabsf(row[j]) / 254);
        }
        for (size_t j = 0; j < COLUMNS; j++)
            for (size_t k = 0; k <= j; k++) {
                double want = 0, variance = 0; /* Of errors that are uniform within those steps. */
                for (const float *row = x; row < x + ROWS * COLUMNS; row += COLUMNS) {
                    want += (double)row[j] * row[k];
                    variance += pow(fabsf(row[j]) * steps[k] + fabsf(row[k]) * steps[j], 2) / 3;
                }
                assert_true(fabs(moment(importance->spans, j, k) - want) < 5 * sqrt(variance));
            }
        x[5] = NAN;
        assert_false(pippin_importance_add(&b->compute, importance, x, 1));
        pippin_arena_free(&arena);
        bench_close(b);
    }
}

/* Rows of zeros change no moment, and make the last blocks whole. */
static void the_factors_give_back_the_second_moment(void **state) {
    (void)state;
    enum { PADDED = 512, COLUMNS = 96 };
    static const size_t counts[] = {300, 320, 500};
    EACH_LEVEL(level) for (size_t i = 0; i < PIPPIN_COUNT(counts); i++) {
        bench *b = bench_open(level, PIPPIN_MATH_EXACT, 2, 1);
        pippin_arena arena = {0};
        float *x = related_inputs(b, PADDED, COLUMNS);
        memset(x + counts[i] * COLUMNS, 0, (PADDED - counts[i]) * COLUMNS * sizeof *x);
        const pippin_importance *importance = learn(b, &arena, x, counts[i], COLUMNS);
        const pippin_span *span = importance->spans, *summed = watch(b, &arena, x, PADDED, COLUMNS)->spans;
        for (size_t j = 0; j < COLUMNS; j++)
            for (size_t k = 0; k < j; k++) { /* The diagonal is damped. */
                double found = 0;
                for (size_t m = j; m < COLUMNS; m++)
                    found += moment(span, m, k) * importance->costs[span->order[m]] * (m == j ? 1 : moment(span, m, j));
                assert_true(fabs(found - moment(summed, span->order[j], span->order[k])) < 1e-3);
            }
        pippin_arena_free(&arena);
        bench_close(b);
    }
}

static double product_error(bench *b, const float *w, pippin_matrix_source source, const float *x, size_t rows) {
    const float *values = decode(b, source);
    double squares = 0;
    for (size_t i = 0; i < rows * source.rows; i++) {
        const float *input = x + i / source.rows * source.columns;
        double sum = 0;
        for (size_t k = 0, at = i % source.rows * source.columns; k < source.columns; k++)
            sum += (values[at + k] - w[at + k]) * input[k];
        squares += sum * sum;
    }
    return squares;
}

static void calibration_lowers_the_error_on_other_inputs(void **state) {
    (void)state;
    enum { ROWS = 40, SEEN = 64, UNSEEN = 16, COLUMNS = PIPPIN_MAX_SPAN + 32 };
    pippin_cpu_level level;
    require(pippin_cpu_choose(&level, NULL) == PIPPIN_OK);
    bench *b = bench_open(level, PIPPIN_MATH_EXACT, 2, 1);
    pippin_arena arena = {0};
    const float *x = related_inputs(b, SEEN + UNSEEN, COLUMNS), *w = normal_weights(b, ROWS * COLUMNS);
    const pippin_importance *importance = learn(b, &arena, x + UNSEEN * COLUMNS, SEEN, COLUMNS);
    assert_int_equal(importance->span_count, 2);
    for (pippin_quantize format = PIPPIN_QUANTIZE_INT4; format <= PIPPIN_QUANTIZE_NL4; format++) {
        pippin_matrix_source source = plain(w, ROWS, COLUMNS, format);
        double share = product_error(b, w, quantize(b, source, importance), x, UNSEEN) /
                       product_error(b, w, quantize(b, source, NULL), x, UNSEEN);
        if (!(share < 0.4)) fail_msg("format %d: %g", format, share);
    }
    pippin_arena_free(&arena);
    bench_close(b);
}

/* Each block has one large input. In the last block, few columns would be left to make up for it. */
static void palettes_take_the_largest_inputs_of_all_blocks_first(void **state) {
    (void)state;
    enum { ROWS = 64, SEEN = 512, COLUMNS = 128 };
    bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_EXACT, 1, 1);
    pippin_arena arena = {0};
    float *x = related_inputs(b, SEEN, COLUMNS);
    for (size_t i = 5; i < SEEN * COLUMNS; i += 32) x[i] *= 20;
    const float *w = normal_weights(b, ROWS * COLUMNS);
    double errors[2];
    for (int any = 0; any < 2; any++) {
        pippin_importance *importance = watch(b, &arena, x, SEEN, COLUMNS);
        importance->any_order = any;
        require(pippin_importance_finish(&b->compute.kernels.matrix, importance, false));
        for (size_t j = 0; any && j < COLUMNS / 32; j++) assert_int_equal(importance->spans->order[j] % 32, 5);
        errors[any] =
            product_error(b, w, quantize(b, plain(w, ROWS, COLUMNS, PIPPIN_QUANTIZE_LUT4), importance), x, SEEN);
    }
    if (!(errors[1] < 0.9 * errors[0])) fail_msg("%g against %g", errors[1], errors[0]);
    pippin_arena_free(&arena);
    bench_close(b);
}

static void zeros_and_both_ends_survive_int4(void **state) {
    (void)state;
    EACH_LEVEL(level) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 1, 1);
        float w[64] = {[32] = -4, 3.5f, 3.5f, -4}, row[64];
        pippin_matrix_source source = plain(w, 1, 64, PIPPIN_QUANTIZE_INT4), package = quantize(b, source, NULL);
        assert_memory_equal((const uint8_t *)package.data.data + 16, "\x78\x87", 2);
        assert_true(pippin_array_float(package.scale.array, 0) > 0);
        require(pippin_matrix_row(&b->compute, bench_pack(b, &source), 0, row, NULL) == PIPPIN_OK);
        assert_memory_equal(row, w, sizeof w);
        bench_close(b);
    }
}

static void zeros_and_tiny_weights_stay_close(void **state) {
    (void)state;
    EACH_FORMAT(format) for (int tiny = 0; tiny < 2; tiny++) {
        bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_EXACT, 1, 1);
        float *w = bench_random(b, 64 * 32);
        for (size_t i = 0; i < 64 * 32; i++) w[i] *= (float)tiny * 1e-5f;
        assert_true(mean_square_error(b, w, quantize(b, plain(w, 64, 32, format), NULL)) <= tiny * 2e-13);
        bench_close(b);
    }
}

static void odd_widths_fall_back_to_int8(void **state) {
    (void)state;
    bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 1, 1);
    for (pippin_quantize format = PIPPIN_QUANTIZE_INT4; format <= PIPPIN_QUANTIZE_NL4; format++) {
        const float *w = normal_weights(b, 5 * 48);
        pippin_matrix_source source = plain(w, 5, 48, format);
        assert_int_equal(pippin_quantize_plan_for(&source).format, PIPPIN_QUANTIZE_INT8);
        assert_true(mean_square_error(b, w, quantize(b, source, NULL)) < 7e-5);
    }
    bench_close(b);
}

static void weights_beyond_fp16_name_their_tensor(void **state) {
    (void)state;
    static const float values[] = {1e5f, -INFINITY, NAN};
    EACH_LEVEL(level) EACH_FORMAT(format) for (size_t i = 0; i < PIPPIN_COUNT(values); i++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 1, 1);
        uint16_t w[64] = {[37] = (uint16_t)(pippin_float_bits(values[i]) >> 16)};
        pippin_matrix_source source = {2, 32, {PIPPIN_BF16, w}, .quantize = format};
        const pippin_matrix *matrix;
        pippin_error err;
        assert_ok(pippin_matrix_store_add(b->store, &source, "layers.3.up", true, &matrix, &err), &err);
        assert_fails(pippin_matrix_store_pack(b->store, &err), &err, "layers.3.up");
        bench_close(b);
    }
}

/* Released anonymous pages read as zeros on Linux, which shows what was let go and what is still read. */
static void packed_rows_outlive_the_released_source(void **state) {
    (void)state;
    enum { ROWS = 512, COLUMNS = 512 };
    bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 2, 1);
    random_matrix w = bench_matrix(b, &(matrix_form){"int4", PIPPIN_INT4, PIPPIN_FP16, 32}, ROWS, COLUMNS);
    w.source.mapped = w.source.scale.mapped = true;
    const pippin_matrix *matrix = bench_pack(b, &w.source);
    float row[COLUMNS];
    for (size_t i = 0; i < ROWS; i++) {
        require(pippin_matrix_row(&b->compute, matrix, i, row, NULL) == PIPPIN_OK);
        assert_memory_equal(row, w.values + i * COLUMNS, sizeof row);
    }
#ifdef __linux__
    static const uint8_t zeros[64];
    assert_memory_equal(w.source.data.data, zeros, sizeof zeros);
#endif
    bench_close(b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_small_and_the_same_everywhere),
        cmocka_unit_test(a_checkpoint_equals_its_package),
        cmocka_unit_test(palettes_for_packages_only_are_packed),
        cmocka_unit_test(the_second_moment_is_right_within_its_rounding),
        cmocka_unit_test(the_factors_give_back_the_second_moment),
        cmocka_unit_test(calibration_lowers_the_error_on_other_inputs),
        cmocka_unit_test(palettes_take_the_largest_inputs_of_all_blocks_first),
        cmocka_unit_test(zeros_and_both_ends_survive_int4),
        cmocka_unit_test(zeros_and_tiny_weights_stay_close),
        cmocka_unit_test(odd_widths_fall_back_to_int8),
        cmocka_unit_test(weights_beyond_fp16_name_their_tensor),
        cmocka_unit_test(packed_rows_outlive_the_released_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
