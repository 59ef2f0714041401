/* A pass of several sessions that fails because of one. */
#include <string.h>

#include "support/check.h"
#include "support/tiny_model.h"
#include "tasks/generate/session.h"

enum { ANSWER = 12, SHORT_PROMPT = 40, LONG_PROMPT = 100 };

static pippin_error err;

static void the_others_go_on(bool hybrid, const char *draft) {
    char *folder = tiny_model_create((tiny_model_options){.hybrid = hybrid});
    pippin_model_options open = {.size = sizeof open, .threads = 1, .draft = draft, .draft_block = draft ? 4 : 0};
    pippin_model *model = tiny_model_open(folder, &open);
    int32_t prompt[LONG_PROMPT];
    for (size_t i = 0; i < LONG_PROMPT; i++) prompt[i] = (int32_t)(i * 7 % TINY_END_OF_TEXT);
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = ANSWER;
    options.ignore_eos = options.logprobs = true;
    /* Two tokens in turn give the lookup drafter something to draft. */
    options.logit_bias = (pippin_token_value[]){{'a', 100}, {'b', 100}};
    options.logit_bias_count = 2;
    pippin_session *sessions[2], *alone;
    assert_ok(pippin_session_create(model, &alone, &err), &err);
    for (size_t i = 0; i < 2; i++) assert_ok(pippin_session_create(model, &sessions[i], &err), &err);
    assert_ok(pippin_generate(alone, prompt, SHORT_PROMPT, &options, NULL, NULL, &err), &err);
    assert_ok(pippin_session_start(sessions[0], prompt, SHORT_PROMPT, &options, &err), &err);

    const pippin_progress *sound = pippin_session_progress(sessions[0]), *expected = pippin_session_progress(alone);
    while (sound->finish == PIPPIN_FINISH_NONE) {
        assert_ok(pippin_session_start(sessions[1], prompt, LONG_PROMPT, &options, &err), &err);
        sessions[1]->tokens[LONG_PROMPT - 1] = TINY_VOCAB_SIZE; /* Past the request's own check. */
        assert_fails(pippin_sessions_step(sessions, 2, 0, &err), &err, "outside the model's vocabulary");
        assert_int_equal(pippin_session_progress(sessions[1])->finish, PIPPIN_FINISH_ERROR);
    }
    assert_int_equal(sound->finish, PIPPIN_FINISH_LENGTH);
    assert_int_equal(sound->drafted_tokens > 0, draft != NULL);
    assert_memory_equal(sound->tokens, expected->tokens, ANSWER * sizeof *sound->tokens);
    assert_memory_equal(sound->logprobs, expected->logprobs, ANSWER * sizeof *sound->logprobs);

    pippin_session_destroy(alone);
    for (size_t i = 0; i < 2; i++) pippin_session_destroy(sessions[i]);
    pippin_model_close(model);
    scratch_remove(folder);
}

static void a_failed_pass_ends_only_the_session_that_failed(void **state) {
    (void)state;
    for (int hybrid = 0; hybrid <= 1; hybrid++) {
        the_others_go_on(hybrid, NULL);
        the_others_go_on(hybrid, "lookup");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_failed_pass_ends_only_the_session_that_failed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
