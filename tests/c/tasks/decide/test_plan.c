#include "support/check.h"
#include "tasks/decide/plan.h"

enum { MOST = 80, LONGEST = 4200 };

static const pippin_capacity published[] = {{256, 256, 256, 32, false, 14},
                                            {512, 512, 512, 64, false, 28},
                                            {1024, 1024, 1024, 128, false, 58},
                                            {2048, 2048, 2048, 256, false, 142}};

static int32_t tokens[MOST][LONGEST], first_candidates[MOST];
static pippin_question questions[MOST], *list[MOST];

/* The prompts share `prefix` tokens, and their first candidates follow at once. */
static void make_questions(size_t count, size_t prefix, size_t own, size_t options) {
    for (size_t i = 0; i < count; i++) {
        for (size_t at = 0; at < prefix + own; at++) tokens[i][at] = at < prefix ? -1 : (int32_t)i;
        first_candidates[i] = (int32_t)prefix;
        questions[i] = (pippin_question){.option_count = options,
                                         .tokens = tokens[i],
                                         .token_count = prefix + own,
                                         .candidates = &first_candidates[i]};
        list[i] = &questions[i];
    }
}

static int chosen(size_t count, size_t prefix, size_t own, size_t options) {
    make_questions(count, prefix, own, options);
    return pippin_plan_function(published, PIPPIN_COUNT(published), list, count);
}

static void the_smallest_function_that_fits_is_chosen(void **state) {
    (void)state;
    assert_int_equal(chosen(4, 56, 50, 8), 0);
    assert_int_equal(chosen(4, 57, 50, 8), 1);
    assert_int_equal(chosen(3, 56, 50, 11), 1);
    assert_int_equal(chosen(1, 2000, 48, 2), 3);
    assert_int_equal(chosen(1, 2000, 49, 2), -1);
}

static void a_split_repeats_the_prefix_least_then_costs_least(void **state) {
    (void)state;
    assert_int_equal(chosen(64, 350, 57, 2), 3);
    assert_int_equal(pippin_plan_group(&published[3], list, 64).count, 29);
    assert_int_equal(chosen(20, 0, 128, 2), 0); /* 10 calls of 14 ms tie with 5 of 28. */
    assert_int_equal(chosen(20, 0, 170, 2), 1);
}

static void the_prefix_holds_no_candidate(void **state) {
    (void)state;
    make_questions(3, 100, 10, 2);
    first_candidates[1] = 40;
    pippin_group group = pippin_plan_group(&published[0], list, 3);
    assert_int_equal(group.count, 3);
    assert_int_equal(group.prefix, 40);
    assert_int_equal(group.rest, 3 * 70);
    assert_int_equal(group.slots, 6);
}

static void flexible_calls_are_bounded(void **state) {
    (void)state;
    const pippin_capacity flexible = {8192, 8192, 8192, 4096, true};
    make_questions(MOST, 96, 100, 2);
    assert_int_equal(pippin_plan_group(&flexible, list, MOST).count, 40);
    make_questions(MOST, 4092, 100, 2);
    assert_int_equal(pippin_plan_group(&flexible, list, MOST).count, 41);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_smallest_function_that_fits_is_chosen),
        cmocka_unit_test(a_split_repeats_the_prefix_least_then_costs_least),
        cmocka_unit_test(the_prefix_holds_no_candidate),
        cmocka_unit_test(flexible_calls_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
