#include <math.h>

#include "support/matrices.h"
#include "weights/gemm.h"
#include "weights/packed.h"

enum { IN_PLACE = -1 };

typedef struct {
    matrix_form form;
    int format; /* Under fast math. */
    size_t rows, columns;
} matrix_case;

/* Floats need 65,536 weights to be rounded. Most shapes end in a part of a panel. */
static const matrix_case CASES[] = {
    {{"int4", PIPPIN_INT4, PIPPIN_FP16, 32}, PIPPIN_PANEL_INT4, 300, 160},
    {{"int8 per channel", PIPPIN_INT8, PIPPIN_FP16, 0, ONE_OFFSET, 0}, PIPPIN_PANEL_INT8, 172, 96},
    {{"fp16", PIPPIN_FP16}, PIPPIN_PANEL_INT16, 420, 160},
    {{"palette per 4 rows", PIPPIN_UINT4, .palette = true, .palette_rows = 4}, PIPPIN_PANEL_PALETTE4, 172, 96},
    {{"palette with an outlier", PIPPIN_UINT4, .palette = true, .outlier = true}, PIPPIN_PANEL_PALETTE4, 172, 96},
    {{"int4 with offsets", PIPPIN_INT4, PIPPIN_FP16, 32, MANY_OFFSETS, 0}, IN_PLACE, 70, 160},
    {{"int4 per channel", PIPPIN_INT4, PIPPIN_FP16}, PIPPIN_PANEL_INT4, 64, 96},
    {{"int4 per 64", PIPPIN_INT4, PIPPIN_FP16, 64}, PIPPIN_PANEL_INT4, 33, 576},
    {{"int4, fp32 scales", PIPPIN_INT4, PIPPIN_FP32, 32}, PIPPIN_PANEL_INT4, 40, 64},
    {{"int4 transposed", PIPPIN_INT4, PIPPIN_FP16, 32, .transposed = true}, PIPPIN_PANEL_INT4, 37, 96},
    {{"uint4 around 8", PIPPIN_UINT4, PIPPIN_FP16, 32, ONE_OFFSET, 8}, PIPPIN_PANEL_INT4, 40, 64},
    {{"uint4 around 7", PIPPIN_UINT4, PIPPIN_FP16, 32, ONE_OFFSET, 7}, PIPPIN_PANEL_PALETTE4, 40, 64},
    {{"uint4", PIPPIN_UINT4, PIPPIN_FP16, 32}, PIPPIN_PANEL_PALETTE4, 40, 64},
    {{"int8 per 32", PIPPIN_INT8, PIPPIN_FP16, 32}, PIPPIN_PANEL_INT8, 40, 96},
    {{"int8 transposed", PIPPIN_INT8, PIPPIN_FP32, .transposed = true}, PIPPIN_PANEL_INT8, 40, 96},
    {{"uint8 around 127", PIPPIN_UINT8, PIPPIN_FP16, 0, ONE_OFFSET, 127}, PIPPIN_PANEL_INT8, 40, 64},
    {{"uint8 around 127, per 32", PIPPIN_UINT8, PIPPIN_FP16, 32, ONE_OFFSET, 127}, PIPPIN_PANEL_INT8, 40, 64},
    {{"uint8 around 128", PIPPIN_UINT8, PIPPIN_FP16, 0, ONE_OFFSET, 128}, PIPPIN_PANEL_INT8, 40, 64},
    {{"scaled palette", PIPPIN_UINT4, PIPPIN_FP16, .palette = true}, PIPPIN_PANEL_PALETTE4, 41, 64},
    {{"bf16 transposed", PIPPIN_BF16, .transposed = true}, PIPPIN_PANEL_INT16, 257, 256},
    {{"small fp32", PIPPIN_FP32}, IN_PLACE, 3, 256},
    {{"bf16 of odd width", PIPPIN_BF16}, IN_PLACE, 35, 131},
    {{"int4 of odd width", PIPPIN_INT4, PIPPIN_FP16}, IN_PLACE, 35, 77},
    {{"int4 per 16", PIPPIN_INT4, PIPPIN_FP16, 16}, IN_PLACE, 35, 96},
    {{"palette per row", PIPPIN_UINT4, .palette = true, .palette_rows = 1}, IN_PLACE, 35, 64},
    {{"6-bit palette", PIPPIN_UINT6, .palette = true, .palette_rows = 7, .transposed = true}, IN_PLACE, 35, 64},
    {{"8-bit palette", PIPPIN_UINT8, .palette = true}, IN_PLACE, 35, 160},
};
enum { INT4_CASE, INT8_CASE, FP16_CASE, PALETTE_CASE, OUTLIER_CASE, OFFSETS_CASE, CHANNELS_CASE, MAIN_CASES };

static random_matrix make_case(bench *b, size_t index) {
    return bench_matrix(b, &CASES[index].form, CASES[index].rows, CASES[index].columns);
}

static double largest(const float *x, size_t n) {
    double top = 0;
    for (size_t i = 0; i < n; i++) top = fmax(top, fabsf(x[i]));
    return top;
}

/* The bound of docs/reference/arithmetic.md on one output. */
static double error_bound(const pippin_matrix *matrix, const float *w, const float *x) {
    const pippin_packed *packed = &matrix->packed;
    size_t n = matrix->source.columns;
    bool wide = packed->layout.format == PIPPIN_PANEL_INT16;
    size_t block = wide ? PIPPIN_INT16_BLOCK : PIPPIN_INT8_BLOCK;
    double bound = 0;
    for (size_t first = 0; first < n; first += block) {
        size_t count = pippin_min(block, n - first);
        double dx = 0, dw = 0, relative = (double)n * 0x1p-24;
        if (packed->panels) dx = largest(x + first, count) / (wide ? 8190 : 254), relative += wide ? 0 : 0x1p-11;
        if (packed->panels && wide) dw = largest(w + first, count) / 8190;
        if (packed->panels && matrix->source.palette.array.data) dw = largest(w, n) / (packed->refined ? 48000 : 192);
        for (size_t k = first; k < first + count; k++)
            bound += fabsf(w[k]) * dx + (fabsf(x[k]) + dx) * dw + fabsf(w[k] * x[k]) * relative;
    }
    return bound;
}

static void check_product(bench *b, const char *name, random_matrix w, const pippin_matrix *matrix, float *x,
                          size_t rows) {
    size_t m = w.source.rows, n = w.source.columns;
    const float *bias = bench_random(b, m), *out = bench_multiply(b, matrix, bias, x, rows);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < m; i++) {
            double want = bias[i];
            for (size_t k = 0; k < n; k++) want += (double)w.values[i * n + k] * x[row * n + k];
            double bound = error_bound(matrix, w.values + i * n, x + row * n) + fabs(want) * 0x1p-23;
            if (!(fabs(out[row * m + i] - want) <= bound))
                fail_msg("%s, %s: [%zu, %zu] is %g, not %g within %g", name,
                         pippin_cpu_level_name(b->compute.kernels.level), row, i, out[row * m + i], want, bound);
        }
}

static void check_rows(bench *b, random_matrix w, const pippin_matrix *matrix) {
    float *row = bench_alloc(b, w.source.columns * sizeof *row);
    for (size_t i = 0; i < w.source.rows; i++) {
        require(pippin_matrix_row(&b->compute, matrix, i, row, NULL) == PIPPIN_OK);
        for (size_t k = 0; k < w.source.columns; k++) require(row[k] == w.values[i * w.source.columns + k]);
    }
}

static void every_form_stays_within_its_bound(void **state) {
    (void)state;
    for (size_t index = 0; index < PIPPIN_COUNT(CASES); index++) {
        bench *owner = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_EXACT, 1, index);
        random_matrix w = make_case(owner, index);
        float *x = bench_random(owner, 2 * w.source.columns);
        for (size_t k = 0; k < w.source.columns; k++) x[k] = k == 40 ? 5000 : 1;
        EACH_LEVEL(level) for (pippin_math math = PIPPIN_MATH_FAST; math <= PIPPIN_MATH_EXACT; math++) {
            bench *b = bench_open(level, math, 1, 1);
            const pippin_matrix *matrix = bench_pack(b, &w.source);
            assert_int_equal(matrix->packed.panels ? (int)matrix->packed.layout.format : IN_PLACE,
                             math == PIPPIN_MATH_FAST ? CASES[index].format : IN_PLACE);
            if (matrix->packed.panels && index < MAIN_CASES)
                assert_int_equal(matrix->packed.refined, index == OUTLIER_CASE);
            check_product(b, CASES[index].form.name, w, matrix, x, 2);
            check_rows(b, w, matrix);
            bench_close(b);
        }
        bench_close(owner);
    }
}

static void float_offsets_round_twice(void **state) {
    (void)state;
    bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 1, 1);
    int8_t codes[64];
    for (int k = 0; k < 64; k++) codes[k] = (int8_t)(k + 60);
    uint16_t scale = pippin_float_to_fp16(0.77f), offset = pippin_float_to_fp16(0.3f);
    pippin_matrix_source source = {1,
                                   64,
                                   {PIPPIN_INT8, codes},
                                   .scale = {{PIPPIN_FP16, &scale}, 1, 64},
                                   .offset = {{PIPPIN_FP16, &offset}, 1, 64}};
    float want[64];
    for (int k = 0; k < 64; k++)
        want[k] = pippin_round_to_fp16(pippin_round_to_fp16((float)codes[k] - pippin_fp16_to_float(offset)) *
                                       pippin_fp16_to_float(scale));
    check_rows(b, (random_matrix){source, want}, bench_pack(b, &source));
    bench_close(b);
}

/* Levels round alike, and differ only in whether a multiply and an add are fused. */
static void levels_agree_with_scalar(void **state) {
    (void)state;
    enum { ROWS = 13 };
    for (size_t index = 0; index < MAIN_CASES; index++) {
        bench *scalar = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 1, index);
        random_matrix w = make_case(scalar, index);
        float *x = bench_random(scalar, ROWS * w.source.columns);
        const float *want = bench_multiply(scalar, bench_pack(scalar, &w.source), NULL, x, ROWS);
        double tolerance = largest(want, ROWS * w.source.rows) * 2e-6;
        EACH_LEVEL(level) {
            bench *b = bench_open(level, PIPPIN_MATH_FAST, 1, 1);
            const float *got = bench_multiply(b, bench_pack(b, &w.source), NULL, x, ROWS);
            for (size_t i = 0; i < ROWS * w.source.rows; i++) require(fabsf(got[i] - want[i]) <= tolerance);
            bench_close(b);
        }
        bench_close(scalar);
    }
}

/* The weight cache relies on this. */
static void every_level_packs_the_same_bytes(void **state) {
    (void)state;
    for (size_t index = 0; index < PIPPIN_COUNT(CASES); index++) {
        if (CASES[index].format == IN_PLACE) continue;
        bench *scalar = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 1, index);
        random_matrix w = make_case(scalar, index);
        const pippin_packed *want = &bench_pack(scalar, &w.source)->packed;
        EACH_LEVEL(level) {
            bench *b = bench_open(level, PIPPIN_MATH_FAST, 2, 1);
            assert_memory_equal(bench_pack(b, &w.source)->packed.panels, want->panels,
                                pippin_panel_count(&w.source) * want->layout.panel_bytes);
            bench_close(b);
        }
        bench_close(scalar);
    }
}

/* One block is shorter than AMX's pipeline. Up to a tile of rows reads two panels side by side. */
static void tall_tiles_give_the_bits_of_the_level_below(void **state) {
    (void)state;
    enum { ROWS = 2 * PIPPIN_MAX_TILE_ROWS + 7 };
    static const size_t row_counts[] = {1, 5, 7, 8, PIPPIN_MAX_TILE_ROWS, ROWS};
    EACH_LEVEL(level) for (size_t i = 0; i < 2 * PIPPIN_COUNT(CASES); i++) {
        const matrix_case *c = &CASES[i / 2];
        bool one_block = i % 2;
        if ((level != PIPPIN_CPU_AMX && level != PIPPIN_CPU_I8MM) || c->format == IN_PLACE) continue;
        if (one_block && c->form.scale_columns > PIPPIN_INT8_BLOCK) continue;
        bench *below = bench_open(level - 1, PIPPIN_MATH_FAST, 1, i), *b = bench_open(level, PIPPIN_MATH_FAST, 1, i);
        pippin_matrix_source source =
            bench_matrix(b, &c->form, c->rows, one_block ? PIPPIN_INT8_BLOCK : c->columns).source;
        float *x = bench_random(b, ROWS * source.columns);
        const pippin_matrix *matrix = bench_pack(b, &source);
        const float *want = bench_multiply(below, matrix, NULL, x, ROWS);
        for (const size_t *rows = row_counts; rows < row_counts + PIPPIN_COUNT(row_counts); rows++)
            assert_memory_equal(bench_multiply(b, matrix, NULL, x, *rows), want, *rows * source.rows * sizeof *want);
        bench_close(b);
        bench_close(below);
    }
}

/* The largest codes against the largest inputs: nothing may saturate or wrap. */
static void extremes_do_not_overflow(void **state) {
    (void)state;
    enum { SIZE = 256, ROWS = 7 }; /* Enough for a tall tile. */
    static const struct {
        pippin_dtype dtype;
        uint8_t byte;
        float value;
    } extremes[] = {{PIPPIN_INT4, 0x77, 7},   {PIPPIN_INT4, 0x88, -8},   {PIPPIN_INT4, 0, 0},
                    {PIPPIN_INT8, 0x7f, 127}, {PIPPIN_INT8, 0x80, -128}, {PIPPIN_FP16, 0x40, 2.125f}};
    EACH_LEVEL(level) for (size_t i = 0; i < PIPPIN_COUNT(extremes); i++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 1, 1);
        size_t bytes = pippin_dtype_bytes(extremes[i].dtype, SIZE * SIZE);
        pippin_matrix_source source = {
            SIZE, SIZE, {extremes[i].dtype, memset(bench_alloc(b, bytes), extremes[i].byte, bytes)}};
        float *x = bench_random(b, ROWS * SIZE), want = SIZE * extremes[i].value;
        for (size_t k = 0; k < ROWS * SIZE; k++) x[k] = k / SIZE % 2 ? -1 : 1;
        const float *out = bench_multiply(b, bench_pack(b, &source), NULL, x, ROWS);
        for (size_t k = 0; k < ROWS * SIZE; k++) require(fabsf(out[k] * x[k] - want) <= fabsf(want) * 1e-6f);
        bench_close(b);
    }
}

static void non_finite_inputs_spoil_their_own_row_only(void **state) {
    (void)state;
    static const float specials[] = {NAN, INFINITY, -INFINITY, 1e-44f, 0, 0, NAN};
    enum { ROWS = PIPPIN_COUNT(specials) };
    EACH_LEVEL(level) for (size_t index = 0; index < MAIN_CASES; index++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 1, index);
        pippin_matrix_source source = make_case(b, index).source;
        float *x = bench_alloc(b, ROWS * source.columns * sizeof *x);
        for (size_t row = 0; row < ROWS; row++) x[row * source.columns + 70 + row] = specials[row];
        const float *out = bench_multiply(b, bench_pack(b, &source), NULL, x, ROWS);
        for (size_t i = 0; i < ROWS * source.rows; i++)
            require(isfinite(specials[i / source.rows]) ? fabsf(out[i]) < 1e-30f : !isfinite(out[i]));
        bench_close(b);
    }
}

static void rows_and_threads_change_no_bit(void **state) {
    (void)state;
    enum { ROWS = 29 };
    EACH_LEVEL(level) for (size_t index = 0; index < MAIN_CASES; index++) {
        bench *one = bench_open(level, PIPPIN_MATH_FAST, 1, index);
        bench *many = bench_open(level, PIPPIN_MATH_FAST, 2 + (int)index % 2, 1);
        pippin_matrix_source source = make_case(one, index).source;
        float *x = bench_random(one, ROWS * source.columns);
        const float *want = bench_multiply(one, bench_pack(one, &source), NULL, x, ROWS);
        const pippin_matrix *matrix = bench_pack(many, &source);
        for (size_t rows = 1; rows <= PIPPIN_MAX_TILE_ROWS + 1; rows++)
            assert_memory_equal(bench_multiply(many, matrix, NULL, x + rows * source.columns, rows),
                                want + rows * source.rows, rows * source.rows * sizeof *want);
        bench_close(many);
        bench_close(one);
    }
}

static pippin_cpu_level best_level(void) {
    pippin_cpu_level best = PIPPIN_CPU_SCALAR;
    EACH_LEVEL(level) best = level;
    return best;
}

static void blocks_of_rows_change_no_bit(void **state) {
    (void)state;
    enum { ROWS = 205, OUTPUTS = 36, COLUMNS = 4096 + 32 };
    static const size_t indices[] = {INT4_CASE, FP16_CASE, OFFSETS_CASE, CHANNELS_CASE};
    EACH_LEVEL(level) for (size_t i = 0; level != PIPPIN_CPU_SCALAR && i < PIPPIN_COUNT(indices); i++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 3, i);
        pippin_matrix_source source = bench_matrix(b, &CASES[indices[i]].form, OUTPUTS, COLUMNS).source;
        const pippin_matrix *matrix = bench_pack(b, &source);
        float *x = bench_random(b, ROWS * COLUMNS);
        const float *all = bench_multiply(b, matrix, NULL, x, ROWS);
        for (size_t row = 0; row < ROWS; row += 5)
            assert_memory_equal(bench_multiply(b, matrix, NULL, x + row * COLUMNS, 5), all + row * OUTPUTS,
                                5 * OUTPUTS * sizeof *all);
        bench_close(b);
    }
}

static void projections_together_equal_projections_apart(void **state) {
    (void)state;
    enum { COLUMNS = 160, COUNT = PIPPIN_MAX_PROJECTIONS };
    static const size_t indices[COUNT] = {INT4_CASE, FP16_CASE, PALETTE_CASE, OFFSETS_CASE};
    bench *b = bench_open(best_level(), PIPPIN_MATH_FAST, 3, 1);
    pippin_projection projections[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        pippin_matrix_source source = bench_matrix(b, &CASES[indices[i]].form, CASES[indices[i]].rows, COLUMNS).source;
        projections[i] = (pippin_projection){bench_pack(b, &source), bench_random(b, source.rows)};
    }
    for (size_t rows = 1; rows < 30; rows += 9)
        for (size_t count = 2; count <= COUNT; count++) {
            float *x = bench_random(b, rows * COLUMNS);
            for (size_t i = 0; i < count; i++)
                projections[i].out =
                    bench_rows(b, bench_random(b, rows * CASES[indices[i]].rows), rows, CASES[indices[i]].rows);
            pippin_multiply(&b->compute, (const float *const *)bench_rows(b, x, rows, COLUMNS), rows, projections,
                            count, bench_alloc(b, pippin_multiply_scratch(&b->compute, rows, projections, count)));
            for (size_t i = 0; i < count; i++)
                assert_memory_equal(projections[i].out[0],
                                    bench_multiply(b, projections[i].matrix, projections[i].bias, x, rows),
                                    rows * CASES[indices[i]].rows * sizeof *x);
        }
    bench_close(b);
}

static void gated_mlp_equals_its_parts(void **state) {
    (void)state;
    enum { WIDTH = 160, HIDDEN = 416 };
    static const size_t mixes[][3] = {{INT4_CASE, INT4_CASE, INT4_CASE},
                                      {FP16_CASE, FP16_CASE, FP16_CASE},
                                      {OUTLIER_CASE, FP16_CASE, INT8_CASE},
                                      {OFFSETS_CASE, INT4_CASE, INT4_CASE},
                                      {INT8_CASE, PALETTE_CASE, OFFSETS_CASE}};
    EACH_LEVEL(level) for (size_t mix = 0; mix < PIPPIN_COUNT(mixes); mix++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 1 + (int)mix % 3, mix);
        pippin_matrix_source gate = bench_matrix(b, &CASES[mixes[mix][0]].form, HIDDEN, WIDTH).source;
        pippin_matrix_source up = bench_matrix(b, &CASES[mixes[mix][1]].form, HIDDEN, WIDTH).source;
        pippin_matrix_source down = bench_matrix(b, &CASES[mixes[mix][2]].form, WIDTH, HIDDEN).source;
        pippin_gated_mlp mlp = {bench_pack(b, &gate), bench_pack(b, &up), bench_pack(b, &down)};
        for (size_t rows = 2; rows < 30; rows += 12) {
            float *x = bench_random(b, rows * WIDTH), *out = bench_random(b, rows * WIDTH);
            pippin_gated_mlp_run(&b->compute, (const float *const *)bench_rows(b, x, rows, WIDTH), rows, &mlp,
                                 bench_rows(b, out, rows, WIDTH),
                                 bench_alloc(b, pippin_gated_mlp_scratch(&b->compute, rows, &mlp)));
            float *hidden = bench_multiply(b, mlp.gate, NULL, x, rows);
            b->compute.kernels.vector.silu_mul(hidden, bench_multiply(b, mlp.up, NULL, x, rows), hidden, rows * HIDDEN);
            assert_memory_equal(out, bench_multiply(b, mlp.down, NULL, hidden, rows), rows * WIDTH * sizeof *out);
        }
        bench_close(b);
    }
}

/* A function that only looks a table up may be running while another, which multiplies by it, is packed. */
static void a_matrix_in_use_is_never_packed_again(void **state) {
    (void)state;
    bench *b = bench_open(PIPPIN_CPU_SCALAR, PIPPIN_MATH_FAST, 1, 1);
    random_matrix m = bench_matrix(b, &(matrix_form){.data = PIPPIN_INT8, .scale = PIPPIN_FP16}, 64, 64);
    const pippin_matrix *table, *again;
    require(pippin_matrix_store_add(b->store, &m.source, NULL, false, &table, NULL) == PIPPIN_OK);
    require(pippin_matrix_store_pack(b->store, NULL) == PIPPIN_OK);
    const pippin_matrix *head = bench_pack(b, &m.source);
    assert_int_equal(pippin_matrix_footprint(table).product_bits, 32);
    assert_int_equal(pippin_matrix_footprint(head).product_bits, 8);
    assert_ptr_equal(bench_pack(b, &m.source), head);
    require(pippin_matrix_store_add(b->store, &m.source, NULL, false, &again, NULL) == PIPPIN_OK);
    assert_ptr_equal(again, table);
    bench_close(b);
}

/* Small integers add up exactly, so no tolerance hides a lost tail. */
static float *small_integers(bench *b, size_t count) {
    float *x = bench_random(b, count);
    for (size_t i = 0; i < count; i++) x[i] = roundf(x[i] * 8);
    return x;
}

static void gemm_is_exact_on_small_integers(void **state) {
    (void)state;
    static const size_t shapes[][3] = {{1, 1, 1}, {7, 33, 131}, {101, 40, 35}, {3, 5, 0}, {0, 5, 3}, {5, 0, 3}};
    EACH_LEVEL(level) for (size_t i = 0; i < 4 * PIPPIN_COUNT(shapes); i++) {
        bench *b = bench_open(level, PIPPIN_MATH_FAST, 2, i);
        size_t m = shapes[i / 4][0], n = shapes[i / 4][1], depth = shapes[i / 4][2];
        pippin_gemm g = {m,
                         n,
                         depth,
                         small_integers(b, m * depth),
                         small_integers(b, depth * n),
                         i & 1,
                         i & 2,
                         bench_random(b, m * n)};
        pippin_gemm_run(&b->compute, &g);
        for (size_t row = 0; row < m; row++)
            for (size_t column = 0; column < n; column++) {
                float want = 0;
                for (size_t k = 0; k < depth; k++)
                    want += g.a[g.transpose_a ? k * m + row : row * depth + k] *
                            g.b[g.transpose_b ? column * depth + k : k * n + column];
                require(g.out[row * n + column] == want);
            }
        bench_close(b);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_stays_within_its_bound),
        cmocka_unit_test(float_offsets_round_twice),
        cmocka_unit_test(levels_agree_with_scalar),
        cmocka_unit_test(every_level_packs_the_same_bytes),
        cmocka_unit_test(tall_tiles_give_the_bits_of_the_level_below),
        cmocka_unit_test(extremes_do_not_overflow),
        cmocka_unit_test(non_finite_inputs_spoil_their_own_row_only),
        cmocka_unit_test(rows_and_threads_change_no_bit),
        cmocka_unit_test(blocks_of_rows_change_no_bit),
        cmocka_unit_test(projections_together_equal_projections_apart),
        cmocka_unit_test(gated_mlp_equals_its_parts),
        cmocka_unit_test(a_matrix_in_use_is_never_packed_again),
        cmocka_unit_test(gemm_is_exact_on_small_integers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
