#include <string.h>

#include "support/check.h"
#include "support/tiny_model.h"
#include "tasks/generate/session.h"

static pippin_error err;

static pippin_generate_options sampling(const pippin_grammar *grammar, uint64_t seed) {
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.temperature = 1;
    options.top_k = 5; /* The mask comes first, or this would often leave nothing. */
    options.seeded = true;
    options.seed = seed;
    options.max_tokens = 300;
    options.grammar = grammar;
    return options;
}

static void drafts_and_batches_change_no_token(void **state) {
    (void)state;
    enum { COUNT = 3 };
    static const char pattern[] = "(the same words [a-c]{1,3}, ){4}\\d+";
    pippin_grammar *grammar;
    assert_ok(pippin_grammar_from_regex(pattern, strlen(pattern), &grammar, &err), &err);
    for (int hybrid = 0; hybrid < 2; hybrid++) {
        char *folder = tiny_model_create((tiny_model_options){.hybrid = hybrid});
        pippin_model_options opening = {.size = sizeof opening, .threads = 1};
        pippin_model *plain = tiny_model_open(folder, &opening);
        opening.draft = "lookup";
        opening.draft_block = 4;
        pippin_model *drafting = tiny_model_open(folder, &opening);
        pippin_session *alone, *together[COUNT];
        assert_ok(pippin_session_create(plain, &alone, &err), &err);
        ((pippin_decoder *)alone->decoder)->max_tentative = 0; /* Not even forced text is drafted. */
        for (size_t i = 0; i < COUNT; i++) {
            pippin_generate_options options = sampling(i ? grammar : NULL, i);
            assert_ok(pippin_session_create(drafting, &together[i], &err), &err);
            assert_ok(pippin_session_start(together[i], (int32_t[]){'H', 'i'}, 2, &options, &err), &err);
        }
        for (int step = 0; step < 300; step++) assert_ok(pippin_sessions_step(together, COUNT, 0, &err), &err);
        for (size_t i = 0; i < COUNT; i++) {
            pippin_generate_options options = sampling(i ? grammar : NULL, i);
            assert_ok(pippin_generate(alone, (int32_t[]){'H', 'i'}, 2, &options, NULL, NULL, &err), &err);
            const pippin_progress *want = pippin_session_progress(alone), *got = pippin_session_progress(together[i]);
            assert_string_equal(got->content.data, want->content.data);
            assert_int_equal(got->finish, want->finish);
            assert_int_equal(want->drafted_tokens, 0);
            if (i) assert_memory_equal(got->content.data, "the same words ", 15);
            if (i) assert_true(got->accepted_tokens >= 4 * 12);
            pippin_session_destroy(together[i]);
        }
        pippin_session_destroy(alone);
        pippin_model_close(plain);
        pippin_model_close(drafting);
        scratch_remove(folder);
    }
    pippin_grammar_destroy(grammar);
}

static void the_grammar_holds_for_the_content(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0});
    pippin_model *model = tiny_model_open(folder, NULL);
    pippin_session *session;
    pippin_grammar *g;
    assert_ok(pippin_session_create(model, &session, &err), &err);
    assert_ok(pippin_grammar_create(&g, &err), &err);
    pippin_phrase parts[] = {pippin_phrase_mark(g, "<|im_start|>"), pippin_phrase_regex(g, "ok!*", 4)};
    assert_ok(pippin_grammar_finish(g, pippin_phrase_sequence(g, parts, 2), &err), &err);
    const pippin_progress *answer = pippin_session_progress(session);
    /* It would stop at once if it could. Else it opens its reasoning, writes one letter there, and closes it. */
    pippin_token_value bias[] = {
        {TINY_END_OF_TEXT, 5000}, {TINY_THINK, 4000}, {'r', 3000}, {TINY_END_THINK, 2000}, {TINY_IM_START, 1000}};
    pippin_generate_options options = sampling(g, 1);
    options.logit_bias = bias;
    options.logit_bias_count = PIPPIN_COUNT(bias);
    options.presence_penalty = 1500;
    for (int way = 0; way < 3; way++) {
        options.split_reasoning = way;
        assert_ok(pippin_generate(session, (int32_t[]){'Q', TINY_THINK}, way == 2 ? 2 : 1, &options, NULL, NULL, &err),
                  &err);
        assert_string_equal(answer->reasoning.data, way ? "r" : "");
        assert_string_equal(answer->content.data, "<|im_start|>ok");
        assert_int_equal(answer->stop_id, TINY_END_OF_TEXT);
    }
    pippin_grammar_destroy(g);

    assert_ok(pippin_grammar_from_choices((const char *[]){"done"}, 1, &g, &err), &err);
    options = sampling(g, 1);
    options.ignore_eos = true;
    for (options.max_tokens = 3; options.max_tokens < 6; options.max_tokens++) {
        assert_ok(pippin_generate(session, (int32_t[]){'Q'}, 1, &options, NULL, NULL, &err), &err);
        assert_string_equal(answer->content.data, options.max_tokens < 4 ? "don" : "done");
        assert_int_equal(answer->finish, options.max_tokens < 4 ? PIPPIN_FINISH_LENGTH : PIPPIN_FINISH_STOP);
    }
    pippin_grammar_destroy(g);
    pippin_session_destroy(session);
    pippin_model_close(model);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(drafts_and_batches_change_no_token),
                                       cmocka_unit_test(the_grammar_holds_for_the_content)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
