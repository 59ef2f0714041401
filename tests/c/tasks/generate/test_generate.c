#include <pthread.h>
#include <string.h>

#include "support/check.h"
#include "support/tiny_model.h"

enum { ANSWER = 12, SESSIONS = 4 };

static char *folder;
static pippin_model *model;
static pippin_session *session;
static const pippin_progress *progress;
static int32_t prompt[TINY_CONTEXT + 1];
static pippin_error err;

static pippin_session *create(void) {
    pippin_session *created;
    assert_ok(pippin_session_create(model, &created, &err), &err);
    return created;
}

static void reopen(void) {
    pippin_session_destroy(session);
    pippin_model_close(model);
    model = tiny_model_open(folder, NULL);
    session = create();
    progress = pippin_session_progress(session);
}

static int set_up(void **state) {
    (void)state;
    folder = tiny_model_create((tiny_model_options){.poisoned = true});
    tiny_model_tokens(2, prompt, PIPPIN_COUNT(prompt));
    session = NULL;
    model = NULL;
    reopen();
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    pippin_session_destroy(session);
    pippin_model_close(model);
    scratch_remove(folder);
    return 0;
}

/* An answer of fixed length, with log-probabilities to compare bit for bit. */
static pippin_generate_options fixed(void) {
    static const pippin_token_value no_poison = {TINY_POISON, -1000};
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = ANSWER;
    options.ignore_eos = options.logprobs = true;
    options.logit_bias = &no_poison;
    options.logit_bias_count = 1;
    return options;
}

typedef struct {
    int32_t tokens[ANSWER];
    uint32_t logprob_bits[ANSWER];
} answer;

static answer answer_of(const pippin_session *of) {
    const pippin_progress *result = pippin_session_progress(of);
    answer copy;
    assert_int_equal(result->token_count, ANSWER);
    memcpy(copy.tokens, result->tokens, sizeof copy.tokens);
    memcpy(copy.logprob_bits, result->logprobs, sizeof copy.logprob_bits);
    return copy;
}

static answer ask(pippin_session *of, const int32_t *ids, size_t count, pippin_generate_options options) {
    assert_ok(pippin_generate(of, ids, count, &options, NULL, NULL, &err), &err);
    return answer_of(of);
}

static answer ask_cold(const int32_t *ids, size_t count, pippin_generate_options options) {
    pippin_session *cold = create();
    answer result = ask(cold, ids, count, options);
    pippin_session_destroy(cold);
    return result;
}

static bool same(answer a, answer b) { return !memcmp(&a, &b, sizeof a); }

static void a_cached_prompt_gives_the_cold_answer(void **state) {
    (void)state;
    answer first = ask(session, prompt, 100, fixed());
    assert_int_equal(progress->cached_tokens, 0);
    assert_int_equal(progress->decode_passes, ANSWER - 1);
    assert_true(same(first, ask(session, prompt, 100, fixed())));
    assert_int_equal(progress->cached_tokens, 99);
    assert_false(same(first, ask(session, prompt + 200, 150, fixed())));
    assert_true(same(first, ask(session, prompt, 100, fixed())));

    memcpy(prompt + 100, first.tokens, sizeof first.tokens); /* The next turn. */
    assert_true(same(ask(session, prompt, 120, fixed()), ask_cold(prompt, 120, fixed())));
    assert_int_equal(progress->cached_tokens, 100 + ANSWER - 1);

    prompt[10]++;
    assert_int_equal(pippin_session_cached(session, prompt, 100), 10);
    answer changed = ask(session, prompt, 100, fixed());
    assert_false(same(changed, first));
    assert_true(same(changed, ask_cold(prompt, 100, fixed())));

    pippin_session *copy = create();
    assert_ok(pippin_session_copy_cache(copy, session, &err), &err);
    assert_true(same(changed, ask(copy, prompt, 100, fixed())));
    assert_int_equal(pippin_session_progress(copy)->cached_tokens, 99);
    pippin_session_destroy(copy);
}

static bool give_up(void *context, const pippin_progress *so_far) {
    (void)context;
    return !so_far->pending_tokens;
}

static void a_cancel_inside_the_prompt_keeps_what_was_computed(void **state) {
    (void)state;
    assert_int_equal(pippin_generate(session, prompt, 530, NULL, give_up, NULL, &err), PIPPIN_ERR_CANCELLED);
    assert_int_equal(progress->finish, PIPPIN_FINISH_CANCELLED);
    assert_int_equal(progress->token_count, 0);
    assert_true(same(ask(session, prompt, 530, fixed()), ask_cold(prompt, 530, fixed())));
    assert_int_equal(progress->cached_tokens, 512);
}

static void sessions_in_one_step_equal_lone_ones_and_fail_alone(void **state) {
    (void)state;
    const size_t lengths[SESSIONS] = {3, 70, 1, 33};
    pippin_session *sessions[SESSIONS + 1];
    pippin_generate_options options = fixed();
    options.temperature = 0.9;
    options.seeded = true;
    for (size_t i = 0; i < SESSIONS; i++) {
        options.seed = i;
        assert_ok(pippin_session_start(sessions[i] = create(), prompt + 9 * i, lengths[i], &options, &err), &err);
    }
    sessions[SESSIONS] = session;
    assert_ok(pippin_session_start(session, (int32_t[]){'a', TINY_POISON}, 2, &options, &err), &err);

    assert_ok(pippin_sessions_step(sessions, SESSIONS + 1, 16, &err), &err);
    assert_int_equal(pippin_session_progress(sessions[0])->token_count, 1);
    assert_int_equal(pippin_session_progress(sessions[1])->pending_tokens, 70 - 13);
    assert_int_equal(pippin_session_progress(sessions[2])->pending_tokens, 1);
    size_t failures = 0;
    for (size_t step = 0; step < 30; step++)
        failures += pippin_sessions_step(sessions, SESSIONS + 1, 16, &err) == PIPPIN_ERR_NUMERIC;
    assert_int_equal(failures, 1);
    assert_int_equal(progress->finish, PIPPIN_FINISH_ERROR);
    assert_non_null(strstr(progress->error, "NaN"));

    for (size_t i = 0; i < SESSIONS; i++) { /* The session that failed is sound again, too. */
        options.seed = i;
        assert_true(same(answer_of(sessions[i]), ask(session, prompt + 9 * i, lengths[i], options)));
        pippin_session_destroy(sessions[i]);
    }
    assert_fails(pippin_sessions_step((pippin_session *[]){session, session}, 2, 0, &err), &err, "different sessions");
}

static void the_context_bounds_prompt_and_answer(void **state) {
    (void)state;
    pippin_generate_options options = fixed();
    options.max_tokens = 100;
    assert_fails(pippin_session_start(session, prompt, 2049, &options, &err), &err,
                 "2049 tokens, but the context holds 2048");
    assert_fails(pippin_session_start(session, prompt, 2048, &options, &err), &err, "no room");
    assert_fails(pippin_session_start(session, prompt, 0, &options, &err), &err, "empty");
    assert_fails(pippin_session_start(session, (int32_t[]){-1}, 1, &options, &err), &err, "token id -1");
    assert_ok(pippin_generate(session, prompt, 2040, &options, NULL, NULL, &err), &err);
    assert_int_equal(progress->token_count, 8);
    assert_int_equal(progress->finish, PIPPIN_FINISH_LENGTH);
}

static void explicit_values_beat_the_models_defaults(void **state) {
    (void)state;
    answer greedy = ask(session, prompt, 5, fixed());
    tiny_model_set_file(folder, "generation_config.json", "{\"temperature\": 5.0}");
    reopen();
    assert_true(same(greedy, ask(session, prompt, 5, fixed())));

    tiny_model_set_file(folder, "generation_config.json", "{\"do_sample\": true, \"temperature\": 5.0, \"top_k\": 50}");
    reopen();
    pippin_generate_options options = fixed();
    answer unseeded = ask(session, prompt, 5, options);
    options.seed = progress->seed;
    assert_false(same(unseeded, ask(session, prompt, 5, options)));
    options.seeded = true;
    assert_true(same(unseeded, ask(session, prompt, 5, options)));
    options.top_k = 1;
    assert_true(same(greedy, ask(session, prompt, 5, options)));
    options = fixed();
    options.temperature = 0;
    assert_true(same(greedy, ask(session, prompt, 5, options)));
}

static char streamed[64];

static bool collect(void *context, const pippin_progress *so_far) {
    (void)context;
    strncat(streamed, so_far->content.data + so_far->content.fresh, sizeof streamed - strlen(streamed) - 1);
    return true;
}

/* Forces the output to be these distinct ids: each has a bias that a penalty cancels once it is used. */
static void recite(const int32_t *ids, size_t count, size_t prompt_tokens, pippin_generate_options options) {
    pippin_token_value bias[16];
    for (size_t i = 0; i < count; i++) bias[i] = (pippin_token_value){ids[i], 100 * (float)(count - i)};
    options.logit_bias = bias;
    options.logit_bias_count = options.max_tokens = count;
    options.presence_penalty = 1e4;
    streamed[0] = 0;
    assert_ok(pippin_generate(session, prompt, prompt_tokens, &options, collect, NULL, &err), &err);
    assert_string_equal(streamed, progress->content.data);
}

static void stop_ids_stop_unseen_and_a_stale_one_does_not(void **state) {
    (void)state;
    const pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    for (int32_t stop = TINY_END_OF_TEXT; stop <= TINY_IM_END; stop += 2) {
        recite((int32_t[]){'o', TINY_UNUSED, 'k', stop, '!'}, 5, 3, options);
        assert_string_equal(progress->content.data, "ok");
        assert_int_equal(progress->token_count, 3);
        assert_int_equal(progress->stop_id, stop);
        assert_int_equal(progress->finish, PIPPIN_FINISH_STOP);
    }
    recite((int32_t[]){'o', TINY_IM_START, 'k'}, 3, 3, options);
    assert_string_equal(progress->content.data, "ok");
}

static void text_is_cut_at_stop_strings_and_whole_characters(void **state) {
    (void)state;
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.stop = (const char *[]){"END"};
    options.stop_count = 1;
    const int32_t ids[] = {0xc3, 0xa9, ' ', 'E', 'N', 'D', '!'};
    recite(ids, 7, 3, options);
    assert_string_equal(streamed, "é ");
    assert_int_equal(progress->token_count, 6);
    assert_int_equal(progress->finish, PIPPIN_FINISH_STOP);
    recite(ids, 5, 3, options);
    assert_string_equal(streamed, "é EN");
    assert_int_equal(progress->finish, PIPPIN_FINISH_LENGTH);
    recite(ids, 1, 3, options);
    assert_string_equal(streamed, "\xef\xbf\xbd");
}

static void reasoning_is_kept_apart_when_asked(void **state) {
    (void)state;
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    const int32_t ids[] = {TINY_THINK, 'x', TINY_END_THINK, 'y'};
    recite(ids, 4, 3, options);
    assert_string_equal(streamed, "<think>x</think>y");
    options.split_reasoning = true;
    for (size_t opened = 0; opened < 2; opened++) {
        if (opened) memcpy(prompt + 1, (int32_t[]){TINY_THINK, '\n'}, 2 * sizeof *prompt);
        recite(ids + opened, 4 - opened, 3, options);
        assert_string_equal(progress->reasoning.data, "x");
        assert_string_equal(streamed, "y");
    }
}

static void the_letters_of_a_tag_that_has_a_token_are_text(void **state) {
    (void)state;
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.split_reasoning = true;
    recite((int32_t[]){TINY_THINK, '<', '/', 't', 'h', 'i', 'n', 'k', '>', '\n', TINY_END_THINK, 'y'}, 12, 3, options);
    assert_string_equal(progress->reasoning.data, "</think>");
    assert_string_equal(streamed, "y");

    const int32_t spelled[] = {'<', 't', 'h', 'i', 'n', 'k', '>', 'x'};
    recite(spelled, 8, 3, options);
    assert_string_equal(streamed, "<think>x");
    memcpy(prompt, spelled, 7 * sizeof *prompt);
    recite(spelled + 7, 1, 7, options);
    assert_string_equal(streamed, "x");
}

static void only_text_needs_a_tokenizer(void **state) {
    (void)state;
    pippin_generate_options options = fixed();
    answer with_text = ask(session, prompt, 5, options);
    tiny_model_set_file(folder, "tokenizer.json", NULL);
    reopen();
    assert_null(pippin_model_describe(model)->tokenizer_folder);
    assert_fails(pippin_session_start(session, prompt, 5, &options, &err), &err, "no tokenizer.json");
    options.no_text = true;
    assert_true(same(with_text, ask(session, prompt, 5, options)));
    assert_string_equal(progress->content.data, "");
}

static void a_state_past_two_gigabytes_is_addressed_correctly(void **state) {
    (void)state;
    char *deep = tiny_model_create((tiny_model_options){.layers = 34});
    answer answers[2];
    for (size_t large = 0; large < 2; large++) {
        pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
        options.context = large ? 1 << 20 : 32;
        pippin_model *opened = tiny_model_open(deep, &options);
        assert_int_equal(pippin_model_describe(opened)->state_bytes / 2 > INT32_MAX, large);
        pippin_session *own;
        assert_ok(pippin_session_create(opened, &own, &err), &err);
        answers[large] = ask(own, prompt, 5, fixed());
        pippin_session_destroy(own);
        pippin_model_close(opened);
    }
    assert_true(same(answers[0], answers[1]));
    scratch_remove(deep);
}

static void *ask_in_thread(void *result) {
    pippin_session **own = result;
    pippin_generate_options options = fixed();
    if (pippin_session_create(model, own, NULL) == PIPPIN_OK)
        pippin_generate(*own, prompt, 20, &options, NULL, NULL, NULL);
    return NULL;
}

static void threads_share_a_model_from_its_first_use(void **state) {
    (void)state;
    answer expected = ask(session, prompt, 20, fixed());
    pippin_session_destroy(session);
    session = NULL;
    pippin_model_close(model);
    model = tiny_model_open(folder, NULL);
    pthread_t threads[SESSIONS];
    pippin_session *sessions[SESSIONS];
    for (size_t i = 0; i < SESSIONS; i++) require(!pthread_create(&threads[i], NULL, ask_in_thread, &sessions[i]));
    for (size_t i = 0; i < SESSIONS; i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < SESSIONS; i++) {
        require(sessions[i]);
        assert_true(same(expected, answer_of(sessions[i])));
        pippin_session_destroy(sessions[i]);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_cached_prompt_gives_the_cold_answer),
        TEST(a_cancel_inside_the_prompt_keeps_what_was_computed),
        TEST(sessions_in_one_step_equal_lone_ones_and_fail_alone),
        TEST(the_context_bounds_prompt_and_answer),
        TEST(explicit_values_beat_the_models_defaults),
        TEST(stop_ids_stop_unseen_and_a_stale_one_does_not),
        TEST(text_is_cut_at_stop_strings_and_whole_characters),
        TEST(reasoning_is_kept_apart_when_asked),
        TEST(the_letters_of_a_tag_that_has_a_token_are_text),
        TEST(only_text_needs_a_tokenizer),
        TEST(a_state_past_two_gigabytes_is_addressed_correctly),
        TEST(threads_share_a_model_from_its_first_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
