/* The limits that the command cannot reach, because one of its own comes first. test_limits.py tries the others. */
#include "base/pages.h"
#include "pippin.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { MAX_TEXT_BYTES = 256 << 20 };

static pippin_error err;

static void each_is_refused_just_past_its_value(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){.layers = 1});
    char *zeros = pippin_pages_alloc(MAX_TEXT_BYTES + 1, false), *reply;
    require(zeros);
    pippin_tokenizer *tokenizer;
    int32_t *ids;
    size_t count;
    assert_ok(pippin_tokenizer_open(folder, &tokenizer, &err), &err);
    assert_fails(pippin_tokenizer_encode(tokenizer, zeros, MAX_TEXT_BYTES + 1, 0, &ids, &count, &err), &err,
                 "the limit is 268435456");

    pippin_model *model = tiny_model_open(folder, NULL);
    pippin_decider *decider;
    assert_ok(pippin_decider_create(model, &decider, &err), &err);
    assert_fails(pippin_decide(decider, zeros, PIPPIN_DECIDE_MAX_REQUEST_BYTES + 1, NULL, &reply, &err), &err,
                 "the limit is 33554432");

    pippin_session *session;
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.top_logprobs = PIPPIN_MAX_TOP_LOGPROBS + 1;
    assert_ok(pippin_session_create(model, &session, &err), &err);
    assert_fails(pippin_session_start(session, (int32_t[]){1}, 1, &options, &err), &err, "the limit is 64");

    pippin_session_destroy(session);
    pippin_decider_destroy(decider);
    pippin_model_close(model);
    pippin_tokenizer_close(tokenizer);
    pippin_pages_free(zeros, MAX_TEXT_BYTES + 1);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_is_refused_just_past_its_value)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
