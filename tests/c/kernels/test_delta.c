/* The gated delta rule at each level: against a case worked by hand, against the scalar level, and against itself. */
#include "kernels/delta.h"

#include <math.h>

#include "fixture.h"

static void assert_near(const float *got, const float *wanted, size_t count, float tolerance) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) <= tolerance)) fail_msg("element %zu is %g, not %g", i, got[i], wanted[i]);
}

static void two_rows_worked_by_hand(void **unused) {
    (void)unused;
    const float queries[] = {1, 0, 0, 1}, keys[] = {1, 0, 0.6f, 0.8f}, values[] = {2, 4, 1, 1}, halves[] = {0.5f, 0.5f};
    float state[4] = {0}, out[4], scratch[2 * PIPPIN_DELTA_STRIP];
    pippin_kernels_select(level).delta.recur(
        &(pippin_delta_rows){2, 2, 2, queries, keys, values, halves, halves, state, state, out, scratch});
    assert_near(out, (float[]){1, 2, 0.28f, 0.16f}, 4, 1e-6f);
    assert_near(state, (float[]){0.71f, 1.12f, 0.28f, 0.16f}, 4, 1e-6f);
}

static size_t width_of(const pippin_delta *d) { return d->value_heads * d->value_size; }
static size_t state_count(const pippin_delta *d) { return width_of(d) * d->key_size; }
static size_t history_count(const pippin_delta *d) { return PIPPIN_DELTA_HISTORY * pippin_delta_channels(d); }

static pippin_delta random_layer(size_t rows, size_t key_size, size_t value_size) {
    uint64_t seed = key_size;
    pippin_delta d = {rows, 2, key_size, 4, value_size, rows, rows, .epsilon = 1e-6f};
    static const float rates[] = {-0.01f, -0.3f, -2, -90};
    d.x = fenced_random(rows * pippin_delta_channels(&d), 2, &seed);
    d.a = fenced_random(rows * d.value_heads, 3, &seed);
    d.b = fenced_random(rows * d.value_heads, 3, &seed);
    d.gate = fenced_random(rows * width_of(&d), 2, &seed);
    d.taps = fenced_random(PIPPIN_DELTA_TAPS * pippin_delta_channels(&d), 1, &seed);
    d.rates = rates;
    d.biases = fenced_random(d.value_heads, 1, &seed);
    d.gain = fenced_random(value_size, 1, &seed);
    d.history = fenced_random(history_count(&d), 2, &seed);
    d.state = fenced_random(state_count(&d), 0.5f, &seed);
    return d;
}

/* With results of its own. */
static pippin_delta run_layer(pippin_delta d, pippin_cpu_level at, pippin_pool *pool) {
    pippin_compute compute = {pippin_kernels_select(at), pool};
    d.out = fenced(d.rows * width_of(&d) * sizeof(float));
    d.new_history = fenced(history_count(&d) * sizeof(float));
    d.new_state = fenced(state_count(&d) * sizeof(float));
    size_t kept = fenced_count;
    pippin_delta_run(&compute, &d, 1, fenced(pippin_delta_scratch(&compute, &d)));
    release_fenced_after(kept);
    return d;
}

/* Some rows of a layer as a call of their own, continuing where `before` ended. */
static pippin_delta rows_of(pippin_delta d, size_t begin, size_t end, const pippin_delta *before) {
    d.rows = d.prefix = d.length = end - begin;
    d.x += begin * pippin_delta_channels(&d);
    d.a += begin * d.value_heads;
    d.b += begin * d.value_heads;
    d.gate += begin * width_of(&d);
    d.wanted = NULL;
    if (before) d.history = before->new_history, d.state = before->new_state;
    return d;
}

static void assert_same_states(const pippin_delta *a, const pippin_delta *b) {
    assert_memory_equal(a->new_state, b->new_state, state_count(a) * sizeof(float));
    assert_memory_equal(a->new_history, b->new_history, history_count(a) * sizeof(float));
}

/* Between them they take wide strips, narrow ones, single registers and tails at every level. */
static const size_t sizes[][2] = {{3, 1}, {17, 55}, {8, 179}};

static void levels_agree_with_scalar(void **unused) {
    (void)unused;
    for (size_t i = 0; i < PIPPIN_COUNT(sizes); i++) {
        pippin_delta d = random_layer(35, sizes[i][0], sizes[i][1]);
        pippin_delta wanted = run_layer(d, PIPPIN_CPU_SCALAR, NULL), got = run_layer(d, level, NULL);
        assert_near(got.out, wanted.out, d.rows * width_of(&d), 5e-4f);
        assert_near(got.new_state, wanted.new_state, state_count(&d), 1e-5f);
        release_fenced();
    }
}

static void bits_ignore_calls_and_threads(void **unused) {
    (void)unused;
    static const size_t cuts[] = {0, 1, 2, 2, 4, 38, 39, 40};
    pippin_pool *pool;
    require(pippin_pool_acquire(2, &pool, NULL) == PIPPIN_OK);
    for (size_t i = 0; i < PIPPIN_COUNT(sizes); i++) {
        pippin_delta d = random_layer(40, sizes[i][0], sizes[i][1]), whole = run_layer(d, level, pool), piece;
        for (size_t cut = 0; cut + 1 < PIPPIN_COUNT(cuts); cut++) {
            piece = run_layer(rows_of(d, cuts[cut], cuts[cut + 1], cut ? &piece : NULL), level, NULL);
            assert_memory_equal(piece.out, whole.out + cuts[cut] * width_of(&d),
                                piece.rows * width_of(&d) * sizeof(float));
        }
        assert_same_states(&piece, &whole);
        release_fenced();
    }
    pippin_pool_release(pool);
}

static void branches_continue_the_prefix_alone(void **unused) {
    (void)unused;
    enum { ROWS = 48, PREFIX = 6 };
    static const size_t edges[] = {PREFIX, 7, 9, 44, ROWS};
    int32_t starts[ROWS] = {[7] = 1, [9] = 1, [44] = 1};
    for (size_t length = 0; length <= PREFIX; length += 2) {
        pippin_delta d = random_layer(ROWS, 5, 20);
        d.history = d.state = NULL;
        d.prefix = PREFIX;
        d.length = length;
        d.starts = starts;
        pippin_delta all = run_layer(d, level, NULL), prefix = run_layer(rows_of(d, 0, length, NULL), level, NULL);
        assert_same_states(&all, &prefix);
        for (size_t i = length * width_of(&d); i < PREFIX * width_of(&d); i++) assert_true(all.out[i] == 0);
        for (size_t i = 0; i + 1 < PIPPIN_COUNT(edges); i++) {
            pippin_delta alone = run_layer(rows_of(d, edges[i], edges[i + 1], &prefix), level, NULL);
            assert_memory_equal(alone.out, all.out + edges[i] * width_of(&d),
                                alone.rows * width_of(&d) * sizeof(float));
        }
        d.wanted = (uint8_t[ROWS]){[20] = 1};
        pippin_delta one = run_layer(d, level, NULL);
        assert_memory_equal(one.out + 20 * width_of(&d), all.out + 20 * width_of(&d), width_of(&d) * sizeof(float));
        assert_true(isnan(one.out[21 * width_of(&d)]));
        release_fenced();
    }
}

static int run(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_rows_worked_by_hand),
        cmocka_unit_test(levels_agree_with_scalar),
        cmocka_unit_test(bits_ignore_calls_and_threads),
        cmocka_unit_test(branches_continue_the_prefix_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) { return run_at_each_level(run); }
