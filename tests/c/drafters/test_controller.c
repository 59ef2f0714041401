/* The controller on simulated machines and drafters. No clock is read. */
#include <stdio.h>

#include "drafters/controller.h"
#include "support/check.h"

enum { MAX_TOKENS = 2048, SEEDS = 20 };

typedef struct {
    double row_cost;   /* Of each further row, in passes of one row. */
    double draft_cost; /* The same; of each token if `stepwise`. */
    double chances[2]; /* That a token is drafted rightly, in the first half of the text and in the second. */
    size_t tokens, most, sessions;
    bool stepwise;
    double spread;    /* A token's chance is so much more or less, and the network knows which. 0: it is always sure. */
    double lookup[2]; /* As `chances`, with a long match; 0 for none. */
    size_t gap;       /* Tokens between matches. */
} world;

static const int32_t TEXT[MAX_TOKENS + PIPPIN_MAX_DRAFT_BLOCK]; /* The true text is all zeros. */

/* Times are noisy, now and then disturbed, and grow with the context. */
static double time_scale(uint64_t *seed, size_t length) {
    return (1 + 0.1 * random_unit(seed)) * (random_next(seed) % 50 ? 1 : 3) * (1 + (double)length / 1000);
}

static void fill(pippin_draft *draft, double mean, double spread, uint64_t *seed) {
    for (bool more = true; more;) {
        double chance = mean + (random_unit(seed) < 0 ? -spread : spread);
        more = pippin_draft_add(draft, (random_unit(seed) + 1) / 2 >= chance, spread ? (float)chance : 0.95f);
    }
}

/* The speed beside plain decoding's. */
static double simulate(const world *w, pippin_controller *controller, uint64_t seed) {
    double spent = 0, sessions = (double)w->sessions;
    size_t length = 1;
    while (length < w->tokens) {
        size_t half = 2 * length >= w->tokens;
        pippin_draft found = {.tokens = TEXT, .length = length, .most = PIPPIN_MAX_DRAFT_BLOCK - 1, .reach = 1};
        pippin_draft draft = found, *verified = &found;
        draft.most = w->most;
        if (w->lookup[half] && length % (w->gap + 1) == 0) fill(&found, w->lookup[half], 0, &seed);
        size_t count = pippin_controller_choose(controller, &found, &draft, w->sessions);
        require(draft.most <= w->most && !(count && draft.most));
        if (draft.most) {
            fill(verified = &draft, w->chances[half], w->spread, &seed);
            double cost = w->draft_cost * (double)(w->stepwise ? draft.count : 1);
            count = pippin_controller_drafted(controller, &draft, w->sessions, cost * time_scale(&seed, length), 0);
            spent += sessions * cost;
        }
        require(count <= verified->count);
        size_t rows = w->sessions * (1 + count), accepted = 0;
        double cost = 1 + w->row_cost * (double)(rows - 1);
        pippin_controller_passed(controller, rows, cost * time_scale(&seed, length));
        spent += cost;
        while (accepted < count && !verified->ids[accepted]) accepted++;
        length += 1 + accepted;
    }
    return (double)(length - 1) * (1 + w->row_cost * (sessions - 1)) / spent;
}

static void expect_speed(world w, double least) {
    double total = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        pippin_controller controller;
        pippin_controller_init(&controller, w.stepwise);
        total += simulate(&w, &controller, seed);
    }
    print_message("%.3f (at least %g)\n", total / SEEDS, least);
    assert_true(total / SEEDS >= least);
}

static void a_useless_drafter_costs_little(void **state) {
    (void)state;
    expect_speed((world){0.03, 0.001, {0, 0}, 256, 31, 1}, 0.97);
    expect_speed((world){0.03, 0.3, {0, 0}, 256, 7, 1}, 0.95);
    expect_speed((world){0.1, 0.6, {0, 0}, 256, 15, 1}, 0.95);
    expect_speed((world){0.1, 0.3, {0.2, 0.2}, 256, 7, 1}, 0.95);
    expect_speed((world){0.06, 0.3, {0, 0}, 64, 7, 1}, 0.955); /* In a short answer, finding out is most of the cost. */
}

/* These two are what `auto` runs. Matches that are long and still always wrong are the worst that lookup can meet. */
static void useless_lookup_and_mtp_cost_less_than_2_percent(void **state) {
    (void)state;
    expect_speed((world){0.06, .tokens = 256, .sessions = 1, .lookup = {1e-9, 1e-9}}, 0.98);
    expect_speed((world){0.06, 0.07, {0, 0}, 256, 15, 1, .stepwise = true}, 0.98);
}

/* As without a dot-product instruction. A long session must not forget between matches what a large pass costs. */
static void rare_matches_gain_where_rows_are_dear(void **state) {
    (void)state;
    expect_speed((world){0.3, .tokens = MAX_TOKENS, .sessions = 1, .lookup = {0.7, 0.7}, .gap = 60}, 1);
}

static void a_good_drafter_is_dropped_where_rows_are_dear(void **state) {
    (void)state;
    expect_speed((world){1, 0.3, {0.7, 0.7}, 512, 7, 1}, 0.95);
    expect_speed((world){0.1, 0.3, {0.6, 0.6}, 512, 7, 16}, 0.95);
}

/* The best fixed blocks give 2.76 and 11.9. */
static void a_good_drafter_gains_nearly_all_it_can(void **state) {
    (void)state;
    expect_speed((world){0.03, 0.3, {0.8, 0.8}, 512, 7, 1}, 2.4);
    expect_speed((world){0.03, 0.001, {0.98, 0.98}, 1024, 31, 1}, 9);
}

/* Without its confidence, the best fixed block gives 1.73, and the controller 1.62. */
static void a_small_model_stops_where_it_is_unsure(void **state) {
    (void)state;
    expect_speed((world){0.05, 0.1, {0.7, 0.7}, 512, 15, 1, .stepwise = true, .spread = 0.28}, 1.7);
}

/* Alone, the network gives at most 1.73. Lookup would give 8.2 in the first world, and 0.95 in the second. */
static void lookup_joins_in_where_it_gains_more(void **state) {
    (void)state;
    expect_speed((world){0.05, 0.1, {0.7, 0.7}, 1024, 15, 1, .stepwise = true, .lookup = {0.97, 0.97}}, 6.5);
    expect_speed((world){0.05, 0.1, {0.7, 0.7}, 1024, 15, 1, .stepwise = true, .lookup = {1e-9, 1e-9}}, 1.55);
}

static void drafting_resumes_when_the_text_changes(void **state) {
    (void)state;
    expect_speed((world){0.03, 0.3, {0, 0.9}, 1024, 7, 1}, 1.35); /* Knowing the moment would give 1.58. */
}

static void it_can_forget_what_it_learnt_of_a_text(void **state) {
    (void)state;
    pippin_controller used, fresh;
    pippin_controller_init(&used, false);
    pippin_controller_init(&fresh, false);
    simulate(&(world){0.03, 0.1, {0.8, 0.8}, 64, 7, 1, .lookup = {0.3, 0.3}}, &used, 1);
    pippin_controller_restart(&used, false);
    assert_memory_not_equal(used.network.grades, fresh.network.grades, sizeof used.network.grades);
    pippin_controller_restart(&used, true);
    assert_memory_equal(used.network.grades, fresh.network.grades, sizeof used.network.grades);
    assert_memory_equal(used.lookup.grades, fresh.lookup.grades, sizeof used.lookup.grades);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_useless_drafter_costs_little),
        cmocka_unit_test(useless_lookup_and_mtp_cost_less_than_2_percent),
        cmocka_unit_test(rare_matches_gain_where_rows_are_dear),
        cmocka_unit_test(a_good_drafter_is_dropped_where_rows_are_dear),
        cmocka_unit_test(a_good_drafter_gains_nearly_all_it_can),
        cmocka_unit_test(a_small_model_stops_where_it_is_unsure),
        cmocka_unit_test(lookup_joins_in_where_it_gains_more),
        cmocka_unit_test(drafting_resumes_when_the_text_changes),
        cmocka_unit_test(it_can_forget_what_it_learnt_of_a_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
