/* The clock here is made up: a tile moves it by its cost. */
#include "support/matrices.h"
#include "weights/trial.h"

static double now, costs[PIPPIN_PANEL_FORMATS], disturbance;
static int wrong_format;

static double made_up_clock(void) { return now; }

static void set_sums(const pippin_packed_tile *tile) {
    for (size_t i = 0; i < tile->streams * tile->rows * PIPPIN_PANEL; i++) tile->sums[i] = 1;
}

static void holders_tile(const pippin_packed_tile *tile) {
    set_sums(tile);
    now += 1;
}

static void challengers_tile(const pippin_packed_tile *tile) {
    set_sums(tile);
    if ((int)tile->layout->format == wrong_format) tile->sums[tile->rows * PIPPIN_PANEL - 1] += 0x1p-22f;
    now += costs[tile->layout->format] + disturbance;
    disturbance = 0;
}

static bool wins(double int4, double palette4, double int8, int wrong) {
    costs[PIPPIN_PANEL_INT4] = int4, costs[PIPPIN_PANEL_PALETTE4] = palette4, costs[PIPPIN_PANEL_INT8] = int8;
    wrong_format = wrong;
    pippin_kernels holder = pippin_kernels_select(PIPPIN_CPU_SCALAR), challenger = holder;
    for (int format = 0; format < PIPPIN_PANEL_FORMATS; format++) {
        holder.matrix.packed_tile[format] = holders_tile;
        challenger.matrix.packed_tile[format] = challengers_tile;
    }
    return pippin_wins_trial(&challenger, &holder, made_up_clock);
}

static void a_challenger_must_be_clearly_faster_in_every_format(void **state) {
    (void)state;
    disturbance = 1e6;
    assert_true(wins(0.9, 0.9, 0.9, -1));
    assert_false(wins(0.99, 0.5, 0.5, -1));
    assert_false(wins(0.5, 1.1, 0.5, -1));
    assert_false(wins(0.5, 0.5, 1.1, -1));
}

static void a_challenger_must_give_the_same_bits(void **state) {
    (void)state;
    for (int format = 0; format < PIPPIN_PANEL_INT16; format++) assert_false(wins(0.5, 0.5, 0.5, format));
}

/* It is read at the start and the end of the holder's turn, then of the challenger's. */
static double partial_clock(void) {
    static unsigned reads;
    return reads++ % 4 == 1;
}

static void the_real_challengers_win_when_they_are_faster(void **state) {
    (void)state;
    EACH_LEVEL(level) if (level == PIPPIN_CPU_AMX || level == PIPPIN_CPU_I8MM) {
        pippin_kernels challenger = pippin_kernels_select(level), holder = pippin_kernels_select(level - 1);
        assert_true(pippin_wins_trial(&challenger, &holder, partial_clock));
    }
}

static void a_named_level_is_used_and_otherwise_the_verdict_stands(void **state) {
    (void)state;
    pippin_cpu_level chosen, again, holder, challenger;
    setenv("PIPPIN_CPU", "scalar", 1);
    assert_false(pippin_cpu_challenger(&challenger));
    require(pippin_choose_level(&chosen, NULL) == PIPPIN_OK);
    assert_int_equal(chosen, PIPPIN_CPU_SCALAR);

    unsetenv("PIPPIN_CPU");
    require(pippin_cpu_choose(&holder, NULL) == PIPPIN_OK);
    require(pippin_choose_level(&chosen, NULL) == PIPPIN_OK && pippin_choose_level(&again, NULL) == PIPPIN_OK);
    assert_int_equal(chosen, again);
    assert_true(chosen == holder || (pippin_cpu_challenger(&challenger) && chosen == challenger));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_challenger_must_be_clearly_faster_in_every_format),
        cmocka_unit_test(a_challenger_must_give_the_same_bits),
        cmocka_unit_test(the_real_challengers_win_when_they_are_faster),
        cmocka_unit_test(a_named_level_is_used_and_otherwise_the_verdict_stands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
