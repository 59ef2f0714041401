/* Whatever is drafted, a request's results are those of plain decoding. */
#include <math.h>
#include <stdio.h>

#include "support/check.h"
#include "support/scripted_drafter.h"
#include "support/tiny_model.h"
#include "tasks/generate/session.h"

enum { PROMPT = 12, ANSWER = 33, TOP = 3 };

static pippin_error err;

typedef struct {
    char *folder;
    pippin_model *plain_model, *model;
    pippin_session *plain, *drafting;
    scripted_drafter script;
    int32_t text[PROMPT + ANSWER + 1];
    pippin_generate_options options;
} rig;

static void open_models(rig *r, size_t context) {
    pippin_model_options options = {sizeof options, 1, .context = context};
    r->plain_model = tiny_model_open(r->folder, &options);
    r->model = tiny_model_open(r->folder, &options);
    r->script = (scripted_drafter){.text = r->text, .length = PIPPIN_COUNT(r->text), .right = SCRIPTED_BLOCK};
    scripted_attach(&r->script, r->model, SCRIPTED_BLOCK);
    assert_ok(pippin_session_create(r->plain_model, &r->plain, &err), &err);
    assert_ok(pippin_session_create(r->model, &r->drafting, &err), &err);
}

static void close_models(rig *r) {
    pippin_session_destroy(r->plain);
    pippin_session_destroy(r->drafting);
    pippin_model_close(r->plain_model);
    pippin_model_close(r->model);
}

static int set_up(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    require(r);
    r->folder = tiny_model_create((tiny_model_options){0});
    tiny_model_tokens(1, r->text, PROMPT);
    r->options = (pippin_generate_options)PIPPIN_GENERATE_OPTIONS_INIT;
    r->options.max_tokens = ANSWER;
    r->options.seeded = r->options.ignore_eos = true;
    r->options.top_logprobs = TOP;
    open_models(r, 0);
    return 0;
}

static int tear_down(void **state) {
    rig *r = *state;
    close_models(r);
    scratch_remove(r->folder);
    free(r);
    return 0;
}

static void assert_same(const pippin_session *a, const pippin_session *b) {
    const pippin_progress *x = pippin_session_progress(a), *y = pippin_session_progress(b);
    assert_int_equal(x->finish, y->finish);
    assert_int_equal(x->stop_id, y->stop_id);
    assert_int_equal(x->token_count, y->token_count);
    assert_string_equal(x->content.data, y->content.data);
    assert_memory_equal(x->tokens, y->tokens, x->token_count * sizeof *x->tokens);
    assert_memory_equal(x->logprobs, y->logprobs, x->token_count * sizeof *x->logprobs);
    assert_memory_equal(x->top_logprobs, y->top_logprobs, x->token_count * TOP * sizeof *x->top_logprobs);
    assert_int_equal(pippin_sequence_length(a->sequence), pippin_sequence_length(b->sequence));
}

/* The plain answer becomes the script. */
static const pippin_progress *compare(rig *r) {
    assert_ok(pippin_generate(r->plain, r->text, PROMPT, &r->options, NULL, NULL, &err), &err);
    const pippin_progress *plain = pippin_session_progress(r->plain);
    memcpy(r->text + PROMPT, plain->tokens, plain->token_count * sizeof *r->text);
    assert_ok(pippin_generate(r->drafting, r->text, PROMPT, &r->options, NULL, NULL, &err), &err);
    assert_same(r->plain, r->drafting);
    return pippin_session_progress(r->drafting);
}

static void penalties_count_accepted_drafts(void **state) {
    rig *r = *state;
    r->options.repetition_penalty = 1.5;
    r->options.presence_penalty = r->options.frequency_penalty = 2;
    r->options.top_p = 0.9;
    for (size_t right = 0; right < SCRIPTED_BLOCK; right++) {
        r->script.right = right;
        r->options.temperature = (double)(right % 2);
        const pippin_progress *done = compare(r);
        assert_int_equal(done->cached_tokens, right ? PROMPT - 1 : 0);
        assert_int_equal(done->decode_passes, (ANSWER - 1 + right) / (right + 1));
        assert_int_equal(done->accepted_tokens + done->decode_passes, ANSWER - 1);
    }
}

static void a_stop_id_cuts_an_accepted_block(void **state) {
    rig *r = *state;
    r->options.presence_penalty = 100; /* No token comes twice. */
    char config[64];
    snprintf(config, sizeof config, "{\"eos_token_id\": %d}", compare(r)->tokens[2]);
    close_models(r);
    tiny_model_set_file(r->folder, "generation_config.json", config);
    open_models(r, 0);
    r->options.ignore_eos = false;
    for (r->options.max_tokens = 3; r->options.max_tokens < ANSWER; r->options.max_tokens += 9) {
        const pippin_progress *done = compare(r);
        assert_int_equal(done->finish, PIPPIN_FINISH_STOP);
        assert_int_equal(done->token_count, 2);
        assert_int_equal(done->accepted_tokens, 1);
        assert_int_equal(done->decode_passes, 1);
    }
}

static void a_stop_string_cuts_an_accepted_block(void **state) {
    rig *r = *state;
    pippin_token_value letters[26];
    for (int32_t i = 0; i < 26; i++) letters[i] = (pippin_token_value){'a' + i, 1000};
    r->options.logit_bias = letters;
    r->options.logit_bias_count = PIPPIN_COUNT(letters);
    r->options.presence_penalty = 100;
    const int32_t *tokens = compare(r)->tokens;
    const char *stop = (char[]){(char)tokens[3], (char)tokens[4], 0};
    r->options.stop = &stop;
    r->options.stop_count = 1;
    const pippin_progress *done = compare(r);
    assert_int_equal(done->finish, PIPPIN_FINISH_STOP);
    assert_int_equal(done->content.size, 3);
    assert_int_equal(done->decode_passes, 1);
}

static void drafts_stay_inside_the_length_and_the_context(void **state) {
    rig *r = *state;
    r->options.max_tokens = 3;
    assert_int_equal(compare(r)->finish, PIPPIN_FINISH_LENGTH);
    assert_int_equal(r->drafting->progress.drafted_tokens, 1);
    r->options.max_tokens = 0;
    for (size_t room = 1; room <= SCRIPTED_BLOCK + 2; room++) {
        close_models(r);
        open_models(r, PROMPT + room);
        assert_int_equal(compare(r)->token_count, room);
    }
}

/* The one position is drafted rightly for some seeds and wrongly for others, which must not favour the draft. */
static void sampling_keeps_the_frequencies(void **state) {
    enum { DRAWS = 150 };
    rig *r = *state;
    static pippin_token_value banned[TINY_VOCAB_SIZE - 3];
    for (size_t i = 0; i < PIPPIN_COUNT(banned); i++) banned[i] = (pippin_token_value){(int32_t)i + 3, -INFINITY};
    r->options.logit_bias = banned;
    r->options.logit_bias_count = PIPPIN_COUNT(banned);
    r->options.temperature = 1;
    r->options.max_tokens = 3;
    memset(r->text + PROMPT, 0, ANSWER * sizeof *r->text);
    double counts[2][3] = {{0}};
    pippin_session *sessions[] = {r->plain, r->drafting};
    size_t accepted = 0;
    for (r->options.seed = 0; r->options.seed < DRAWS; r->options.seed++) {
        for (size_t i = 0; i < PIPPIN_COUNT(sessions); i++) {
            assert_ok(pippin_generate(sessions[i], r->text, PROMPT, &r->options, NULL, NULL, &err), &err);
            counts[i][sessions[i]->progress.tokens[1]]++;
        }
        accepted += r->drafting->progress.accepted_tokens;
    }
    assert_in_range(accepted, 1, DRAWS - 1);
    assert_int_equal(accepted, counts[0][0]);
    assert_memory_equal(counts[0], counts[1], sizeof counts[0]);
}

static void lookup_drafts_in_batches_and_from_copied_caches(void **state) {
    enum { SESSIONS = 4, LENGTH = 40 };
    rig *r = *state;
    pippin_token_value few[] = {{'a', 50}, {'b', 50}}; /* So that the text repeats, though not for long. */
    r->options.logit_bias = few;
    r->options.logit_bias_count = PIPPIN_COUNT(few);
    r->options.temperature = 2;
    int32_t prompt[LENGTH];
    for (size_t i = 0; i < LENGTH; i++) prompt[i] = 'a' + (i % 3 == 0);
    for (size_t block = 0; block <= 5; block += 5) {
        pippin_model_options options = {sizeof options, 1, .draft = "lookup", .draft_block = block};
        pippin_model *model = tiny_model_open(r->folder, &options);
        pippin_session *sessions[SESSIONS];
        for (size_t i = 0; i < SESSIONS; i++) {
            assert_ok(pippin_session_create(model, &sessions[i], &err), &err);
            if (i == SESSIONS - 1) assert_ok(pippin_session_copy_cache(sessions[i], sessions[0], &err), &err);
            assert_ok(pippin_session_start(sessions[i], prompt, 10 * (i + 1), &r->options, &err), &err);
            assert_ok(pippin_sessions_step(sessions, i + 1, 7, &err), &err);
        }
        for (size_t step = 0; step < 2 * (size_t)ANSWER; step++)
            assert_ok(pippin_sessions_step(sessions, SESSIONS, 7, &err), &err);
        for (size_t i = 0; i < SESSIONS; i++) {
            assert_ok(pippin_generate(r->plain, prompt, 10 * (i + 1), &r->options, NULL, NULL, &err), &err);
            assert_same(r->plain, sessions[i]);
            if (block)
                assert_in_range(sessions[i]->progress.accepted_tokens, 1, sessions[i]->progress.drafted_tokens - 1);
            pippin_session_destroy(sessions[i]);
        }
        pippin_model_close(model);
    }
}

static void lookup_continues_the_longest_match(void **state) {
    (void)state;
    static const struct {
        const char *text, *draft;
    } cases[] = {{"xabc123 ybc456 abc", "123 y"},
                 {"ab1234 ab5678 .ab", "5678 "},
                 {"abab", "ababa"},
                 {"aaa", "aaaaa"},
                 {"abcb", NULL},
                 {"a", NULL}};
    int32_t tokens[32];
    pippin_lookup *lookup = pippin_lookup_create(PIPPIN_COUNT(tokens));
    require(lookup);
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++) {
        pippin_draft draft = {.tokens = tokens, .length = strlen(cases[i].text), .most = 5};
        for (size_t j = 0; j < draft.length; j++) tokens[j] = (unsigned char)cases[i].text[j];
        pippin_lookup_restart(lookup);
        pippin_lookup_draft(lookup, &draft);
        assert_int_equal(draft.count, cases[i].draft ? draft.most : 0);
        for (size_t j = 0; cases[i].draft && j < draft.count; j++) assert_int_equal(draft.ids[j], cases[i].draft[j]);
    }
    free(lookup);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(penalties_count_accepted_drafts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stop_id_cuts_an_accepted_block, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stop_string_cuts_an_accepted_block, set_up, tear_down),
        cmocka_unit_test_setup_teardown(drafts_stay_inside_the_length_and_the_context, set_up, tear_down),
        cmocka_unit_test_setup_teardown(sampling_keeps_the_frequencies, set_up, tear_down),
        cmocka_unit_test_setup_teardown(lookup_drafts_in_batches_and_from_copied_caches, set_up, tear_down),
        cmocka_unit_test(lookup_continues_the_longest_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
