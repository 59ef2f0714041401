#include <math.h>
#include <string.h>

#include "kernels/kernels.h"
#include "sampling/sampler.h"
#include "support/check.h"

enum { DRAWS = 4000 };

static pippin_vector_kernels kernels;
static pippin_error err;

static pippin_generate_options plain(double temperature) {
    return (pippin_generate_options){.temperature = temperature, .top_p = 1, .repetition_penalty = 1, .seed = 7};
}

static pippin_sampler start(size_t size, pippin_generate_options options, const int32_t *prompt, size_t count) {
    pippin_sampler sampler = {.kernels = &kernels, .vocab_size = size};
    assert_ok(pippin_sampler_start(&sampler, &options, prompt, count, &err), &err);
    return sampler;
}

static int32_t choose(pippin_sampler *sampler, const float *logits, size_t position) {
    int32_t id = -1;
    assert_ok(pippin_sampler_choose(sampler, logits, position, &id, &err), &err);
    return id;
}

/* Draws from probabilities 0.2, 0.5 and 0.3. The tolerance is four standard deviations; a share of 0 is exact. */
static void expect_shares(pippin_generate_options options, double first, double second, double third) {
    const float logits[] = {logf(0.2f), logf(0.5f), logf(0.3f)};
    double expected[] = {first, second, third}, found[3] = {0};
    pippin_sampler sampler = start(3, options, NULL, 0);
    for (size_t position = 0; position < DRAWS; position++) found[choose(&sampler, logits, position)]++;
    for (size_t i = 0; i < 3; i++)
        if (fabs(found[i] / DRAWS - expected[i]) > 4 * sqrt(expected[i] * (1 - expected[i]) / DRAWS))
            fail_msg("token %zu has a share of %g, not %g", i, found[i] / DRAWS, expected[i]);
    pippin_sampler_free(&sampler);
}

static void greedy_takes_the_first_best_and_a_tiny_temperature_is_safe(void **state) {
    (void)state;
    pippin_sampler sampler = start(3, plain(0), NULL, 0);
    assert_int_equal(choose(&sampler, (float[]){1, 3, 3}, 0), 1);
    assert_int_equal(pippin_sampler_bytes(&sampler), 3 * 28); /* A weight, two rankings, a count and an id each. */
    pippin_sampler_free(&sampler);
    expect_shares(plain(1e-9), 0, 1, 0);
    expect_shares(plain(1e-300), 0, 1, 0);
}

static void filters_keep_what_they_should(void **state) {
    (void)state;
    expect_shares(plain(1), 0.2, 0.5, 0.3);
    expect_shares(plain(0.5), 4 / 38., 25 / 38., 9 / 38.);
    pippin_generate_options options = plain(1);
    options.top_p = 0.6;
    expect_shares(options, 0, 0.625, 0.375);
    options.top_k = 2; /* After it, the best alone has more than 0.6. */
    expect_shares(options, 0, 1, 0);
    options.top_p = 1;
    expect_shares(options, 0, 0.625, 0.375);
    options.top_k = 1000;
    expect_shares(options, 0.2, 0.5, 0.3);
    options.min_p = 0.5;
    expect_shares(options, 0, 0.625, 0.375);
    options = plain(1);
    options.top_p = 1e-12;
    expect_shares(options, 0, 1, 0);
    options.top_p = 0;
    expect_shares(options, 0, 1, 0);
    options = plain(1);
    options.logit_bias = &(pippin_token_value){1, -INFINITY};
    options.logit_bias_count = 1;
    expect_shares(options, 0.4, 0, 0.6);
}

static void the_nucleus_is_the_one_that_sorting_gives(void **state) {
    (void)state;
    enum { SIZE = 700 };
    for (uint64_t round = 0, seed = 1; round < 40; round++) {
        float logits[SIZE], spread = round % 2 ? 6 : 0.02f; /* The narrow one puts many tokens in one bucket. */
        double weights[SIZE], total = 0;
        for (size_t i = 0; i < SIZE; i++) total += weights[i] = expf(logits[i] = spread * random_unit(&seed));
        pippin_generate_options options = plain(1);
        options.top_p = 0.5 + 0.49 * random_unit(&seed);
        pippin_sampler sampler = start(SIZE, options, NULL, 0);
        choose(&sampler, logits, 0);
        for (size_t i = 0; i < SIZE; i++) {
            double above = 0;
            for (size_t j = 0; j < SIZE; j++) above += logits[j] > logits[i] ? weights[j] / total : 0;
            /* Neighbours that round to one weight may swap places across the cut. */
            if (fabs(above - options.top_p) > 1e-5 + (spread < 1 ? weights[i] / total : 0))
                assert_int_equal(sampler.weights[i] > 0, above < options.top_p);
        }
        pippin_sampler_free(&sampler);
    }
}

static void penalties_follow_their_definitions(void **state) {
    (void)state;
    const float logits[] = {2, -2, 1.5f, 4};
    pippin_generate_options options = plain(0);
    options.repetition_penalty = 2;
    pippin_sampler sampler = start(4, options, (int32_t[]){0, 1, 1}, 3);
    choose(&sampler, logits, 0);
    assert_memory_equal(sampler.weights, ((float[]){1, -4, 1.5f, 4}), sizeof logits);

    options = plain(0);
    options.presence_penalty = 0.5;
    options.frequency_penalty = 1;
    assert_ok(pippin_sampler_start(&sampler, &options, (int32_t[]){0}, 1, &err), &err);
    for (size_t i = 0; i < 3; i++) pippin_sampler_accept(&sampler, i ? 3 : 2);
    assert_int_equal(choose(&sampler, logits, 0), 0);
    assert_memory_equal(sampler.weights, ((float[]){2, -2, 0, 1.5f}), sizeof logits);
    pippin_sampler_free(&sampler);
}

static void a_draw_depends_on_seed_and_position_alone(void **state) {
    (void)state;
    static const float flat[1000];
    pippin_generate_options options = plain(1);
    pippin_sampler sampler = start(1000, options, NULL, 0);
    options.seed++;
    pippin_sampler other = start(1000, options, NULL, 0);
    int32_t ids[50], equal = 0;
    for (size_t position = 0; position < 50; position++) ids[position] = choose(&sampler, flat, position);
    for (size_t position = 49; position > 0; position--) {
        assert_int_equal(choose(&sampler, flat, position), ids[position]);
        equal +=
            (choose(&other, flat, position) == ids[position]) + (choose(&other, flat, position - 1) == ids[position]);
    }
    assert_in_range(equal, 0, 3);
    pippin_sampler_free(&sampler);
    pippin_sampler_free(&other);
}

static void logprobs_are_normalised_and_ranked(void **state) {
    (void)state;
    const float logits[] = {50 + logf(0.1f), 50 + logf(0.4f), 50 + logf(0.2f), 50 + logf(0.3f)};
    pippin_sampler sampler = start(4, plain(3), NULL, 0);
    pippin_token_value top[3];
    assert_float_equal(pippin_sampler_logprobs(&sampler, logits, 0, top, 3), logf(0.1f), 1e-5);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(top[i].id, ((int[]){1, 3, 2})[i]);
        assert_float_equal(top[i].value, logf(0.4f - 0.1f * (float)i), 1e-5);
    }
    pippin_sampler_free(&sampler);
}

static void bad_logits_and_options_are_errors(void **state) {
    (void)state;
    int32_t id;
    for (int temperature = 0; temperature < 2; temperature++) {
        pippin_sampler sampler = start(2, plain(temperature), NULL, 0);
        assert_fails(pippin_sampler_choose(&sampler, (float[]){1, NAN}, 5, &id, &err), &err, "position 5 hold a NaN");
        assert_fails(pippin_sampler_choose(&sampler, (float[]){1, INFINITY}, 0, &id, &err), &err, "infinity");
        assert_fails(pippin_sampler_choose(&sampler, (float[]){-INFINITY, -INFINITY}, 0, &id, &err), &err, "no token");
        pippin_sampler_free(&sampler);
    }
    pippin_sampler sampler = {.kernels = &kernels, .vocab_size = 2};
    pippin_generate_options bad[] = {plain(-2), plain(NAN), plain(1), plain(1), plain(1)};
    bad[2].top_p = 1.5;
    bad[3].repetition_penalty = 0;
    bad[4].logit_bias = &(pippin_token_value){2, 1};
    bad[4].logit_bias_count = 1;
    const char *const names[] = {"temperature", "temperature", "top_p", "repetition_penalty", "logit_bias"};
    for (size_t i = 0; i < PIPPIN_COUNT(bad); i++)
        assert_fails(pippin_sampler_start(&sampler, &bad[i], NULL, 0, &err), &err, names[i]);
}

int main(void) {
    pippin_cpu_level level;
    if (pippin_cpu_choose(&level, NULL) != PIPPIN_OK) return 1;
    kernels = pippin_kernels_select(level).vector;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_takes_the_first_best_and_a_tiny_temperature_is_safe),
        cmocka_unit_test(filters_keep_what_they_should),
        cmocka_unit_test(the_nucleus_is_the_one_that_sorting_gives),
        cmocka_unit_test(penalties_follow_their_definitions),
        cmocka_unit_test(a_draw_depends_on_seed_and_position_alone),
        cmocka_unit_test(logprobs_are_normalised_and_ranked),
        cmocka_unit_test(bad_logits_and_options_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
