/* The controller on simulated machines and drafters. No clock is read. */
#include <stdio.h>

#include "drafters/controller.h"
#include "support/check.h"

enum { MAX_TOKENS = 2048, SEEDS = 20 };

typedef struct {
    double row_cost;   /* Of each further row, in passes of one row. */
    double draft_cost; /* The same. */
    double chances[2]; /* That a token is drafted rightly, in the first half of the text and in the second. */
    size_t tokens, most, sessions;
} world;

/* Times are noisy, now and then disturbed, and grow with the context. */
static double time_scale(uint64_t *seed, size_t length) {
    return (1 + 0.1 * random_unit(seed)) * (random_next(seed) % 50 ? 1 : 3) * (1 + (double)length / 1000);
}

/* The speed beside plain decoding's. The true text is all zeros. */
static double simulate(const world *w, uint64_t seed) {
    static const int32_t text[MAX_TOKENS + PIPPIN_MAX_DRAFT_BLOCK];
    pippin_controller controller;
    pippin_controller_init(&controller);
    double spent = 0, sessions = (double)w->sessions;
    size_t length = 1;
    while (length < w->tokens) {
        pippin_draft_plan plan = pippin_controller_choose(&controller, text, length, 2, w->most, w->sessions);
        require(plan.verified <= plan.drafted && plan.drafted <= w->most);
        int32_t drafts[PIPPIN_MAX_DRAFT_BLOCK] = {0};
        for (size_t i = 0; i < plan.drafted; i++)
            drafts[i] = (random_unit(&seed) + 1) / 2 >= w->chances[2 * length >= w->tokens];
        if (plan.drafted) {
            pippin_controller_drafted(&controller, plan, 2, drafts, length, w->draft_cost * time_scale(&seed, length),
                                      0);
            spent += sessions * w->draft_cost;
        }
        size_t rows = w->sessions * (1 + plan.verified), accepted = 0;
        double cost = 1 + w->row_cost * (double)(rows - 1);
        pippin_controller_passed(&controller, rows, cost * time_scale(&seed, length));
        spent += cost;
        while (accepted < plan.verified && !drafts[accepted]) accepted++;
        length += 1 + accepted;
    }
    return (double)(length - 1) * (1 + w->row_cost * (sessions - 1)) / spent;
}

static void expect_speed(world w, double least) {
    double total = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) total += simulate(&w, seed);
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

static void drafting_resumes_when_the_text_changes(void **state) {
    (void)state;
    expect_speed((world){0.03, 0.3, {0, 0.9}, 1024, 7, 1}, 1.35); /* Knowing the moment would give 1.58. */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_useless_drafter_costs_little),
        cmocka_unit_test(a_good_drafter_is_dropped_where_rows_are_dear),
        cmocka_unit_test(a_good_drafter_gains_nearly_all_it_can),
        cmocka_unit_test(drafting_resumes_when_the_text_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
