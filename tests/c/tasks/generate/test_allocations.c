#include <string.h>

#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

static pippin_error err;

static void decoding_allocates_only_pages(void **state) {
    (void)state;
    enum { STEPS = 300 };
    char *folder = tiny_model_create((tiny_model_options){0});
    pippin_model *model = tiny_model_open(folder, NULL);
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.ignore_eos = true;
    options.seeded = true;
    const char *stop = "never said";
    pippin_session *sessions[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(pippin_session_create(model, &sessions[i], &err), &err);
        assert_ok(pippin_session_start(sessions[i], (int32_t[]){'H', 'i'}, 1 + i, &options, &err), &err);
        options.temperature = options.top_p = 0.9; /* The second session uses every stage. */
        options.top_k = 100;
        options.repetition_penalty = 1.1;
        options.top_logprobs = 3;
        options.split_reasoning = true;
        options.stop = &stop;
        options.stop_count = 1;
    }
    for (size_t step = 0; step < 2; step++) assert_ok(pippin_sessions_step(sessions, 2, 0, &err), &err);
    assert_true(allocations_made() > 0);
    allocations_reset(0);
    for (size_t step = 0; step < STEPS; step++) assert_ok(pippin_sessions_step(sessions, 2, 0, &err), &err);
    assert_int_equal(allocations_made(), 2 * 2 * (STEPS / 64)); /* A header and memory for each page of each. */
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pippin_session_progress(sessions[i])->token_count, STEPS + 2);
        pippin_session_destroy(sessions[i]);
    }
    pippin_model_close(model);
    scratch_remove(folder);
}

typedef struct {
    pippin_model *model;
    pippin_session *session;
    pippin_prompt *prompt;
    pippin_ndarrays *outputs;
    char *inspection, *timings;
} handles;

static pippin_status use_everything(const char *folder, handles *h, int32_t *answer) {
    pippin_model_options open = PIPPIN_MODEL_OPTIONS_INIT;
    open.threads = 1;
    open.context = 32;
    PIPPIN_TRY(pippin_model_open(folder, &open, &h->model, &err));
    const pippin_chat *chat;
    const char *messages = "[{\"role\": \"user\", \"content\": \"Hi\"}]";
    PIPPIN_TRY(pippin_model_chat(h->model, &chat, &err));
    PIPPIN_TRY(pippin_chat_encode(chat, messages, strlen(messages), NULL, &h->prompt, &err));
    PIPPIN_TRY(pippin_session_create(h->model, &h->session, &err));
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = 2;
    options.ignore_eos = options.logprobs = options.split_reasoning = true;
    PIPPIN_TRY(pippin_generate(h->session, h->prompt->ids, h->prompt->count, &options, NULL, NULL, &err));
    memcpy(answer, pippin_session_progress(h->session)->tokens, 2 * sizeof *answer);

    const int64_t ones[] = {1, 1, 1, 1};
    const pippin_ndarray inputs[] = {{"inputIds", PIPPIN_ELEMENT_INT64, 2, ones, ones},
                                     {"causalMask", PIPPIN_ELEMENT_INT64, 4, ones, ones}};
    PIPPIN_TRY(pippin_predict(h->model, NULL, NULL, inputs, 2, &h->outputs, &err));
    PIPPIN_TRY(pippin_model_inspect(h->model, &h->inspection, &err));
    pippin_bench_options bench = {sizeof bench, .profile = true, .repeats = 1};
    return pippin_bench(h->model, &bench, &h->timings, &err);
}

/* Leaks show under the address sanitizer. */
static void fail_each_allocation(const char *folder) {
    int32_t expected[2] = {0}, answer[2];
    for (size_t failing = 0, total = 0; failing <= total; failing++) {
        handles h = {0};
        allocations_reset(failing);
        pippin_status status = use_everything(folder, &h, failing ? answer : expected);
        if (!failing) total = allocations_made();
        allocations_reset(0);
        if (status != PIPPIN_OK && (!failing || !strstr(err.message, "memory")))
            fail_msg("allocation %zu: %s", failing, err.message);
        if (status == PIPPIN_OK && failing) assert_memory_equal(answer, expected, sizeof answer);
        pippin_free(h.timings);
        pippin_free(h.inspection);
        pippin_ndarrays_free(h.outputs);
        pippin_prompt_free(h.prompt);
        pippin_session_destroy(h.session);
        pippin_model_close(h.model);
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0});
    fail_each_allocation(folder);
    scratch_remove(folder);
}

static void any_allocation_for_a_package_may_fail(void **state) {
    (void)state;
    fail_each_allocation(PIPPIN_TEST_DATA "/released/model");
}

/* The long prompt takes several calls, so the other's recurrent state has moved on when a later one fails. */
static void a_batch_outlives_a_failed_allocation(void **state) {
    (void)state;
    enum { LONG_PROMPT = 600, ANSWER = 3 };
    char *folder = tiny_model_create((tiny_model_options){.hybrid = true});
    pippin_model *model =
        tiny_model_open(folder, &(pippin_model_options){.size = sizeof(pippin_model_options), .threads = 1});
    int32_t prompt[LONG_PROMPT];
    tiny_model_tokens(1, prompt, LONG_PROMPT);
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = ANSWER;
    options.ignore_eos = options.logprobs = true;
    options.no_text = true; /* Text is allocated after the pass, and rightly fails its own session. */
    float expected[2][ANSWER];
    for (size_t failing = 0, total = 0; failing <= total; failing++) {
        pippin_session *sessions[2];
        for (size_t i = 0; i < 2; i++) {
            assert_ok(pippin_session_create(model, &sessions[i], &err), &err);
            assert_ok(pippin_session_start(sessions[i], prompt, i ? LONG_PROMPT : 5, &options, &err), &err);
        }
        assert_ok(pippin_sessions_step(sessions, 1, 0, &err), &err);
        allocations_reset(failing);
        assert_ok(pippin_sessions_step(sessions, 2, LONG_PROMPT, &err), &err);
        if (!failing) total = allocations_made();
        allocations_reset(0);
        for (size_t step = 1; step < ANSWER; step++) assert_ok(pippin_sessions_step(sessions, 2, 0, &err), &err);
        for (size_t i = 0; i < 2; i++) {
            const float *logprobs = pippin_session_progress(sessions[i])->logprobs;
            if (!failing) memcpy(expected[i], logprobs, sizeof expected[i]);
            assert_memory_equal(logprobs, expected[i], sizeof expected[i]);
            pippin_session_destroy(sessions[i]);
        }
    }
    pippin_model_close(model);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_allocates_only_pages),
        cmocka_unit_test(a_batch_outlives_a_failed_allocation),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(any_allocation_for_a_package_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
