/* A hybrid's memory: none is allocated while decoding, and any allocation may fail. */
#include <string.h>

#include "base/file.h"
#include "model/model.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { PROMPT = 70 };

static pippin_error err;

static pippin_status convert(const char *folder, const char *package) {
    pippin_convert_options options = PIPPIN_CONVERT_OPTIONS_INIT;
    options.threads = 1;
    options.max_context_length = 256;
    options.max_query_length = 3;
    char *report = NULL;
    pippin_status status = pippin_convert(folder, package, &options, &report, &err);
    pippin_free(report);
    return status;
}

static pippin_status open_sequence(const char *path, pippin_model **model, pippin_sequence **sequence) {
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.threads = 1;
    const pippin_decoder *decoder;
    *sequence = NULL;
    PIPPIN_TRY(pippin_model_open(path, &options, model, &err));
    PIPPIN_TRY(pippin_model_decoder(*model, &decoder, &err));
    return pippin_sequence_create(decoder, sequence, &err);
}

/* A tentative feed, cut short, and one more token. */
static pippin_status draft_and_step(pippin_sequence *sequence, float *logit) {
    const int32_t tokens[] = {'a', 'b', 'c', 'd'};
    pippin_sequence_mark(sequence);
    PIPPIN_TRY(pippin_decoder_feed(&(pippin_feed){sequence, tokens, 4, 4}, 1, &err));
    PIPPIN_TRY(pippin_sequence_commit(sequence, 2, &err));
    pippin_feed step = {sequence, tokens, 1, 1};
    PIPPIN_TRY(pippin_decoder_feed(&step, 1, &err));
    *logit = step.logits[0];
    return PIPPIN_OK;
}

static pippin_status use(const char *path, float *logit) {
    pippin_model *model;
    pippin_sequence *sequence;
    int32_t prompt[PROMPT];
    tiny_model_tokens(1, prompt, PROMPT);
    pippin_status status = open_sequence(path, &model, &sequence);
    if (status == PIPPIN_OK) {
        pippin_sequence_start_prompt(sequence, prompt, PROMPT);
        status = pippin_decoder_feed(&(pippin_feed){sequence, prompt, PROMPT, 1}, 1, &err);
    }
    if (status == PIPPIN_OK) status = draft_and_step(sequence, logit);
    pippin_sequence_destroy(sequence);
    pippin_model_close(model);
    return status;
}

static void decode_allocating_only_pages(const char *path) {
    pippin_model *model;
    pippin_sequence *sequence;
    float logit;
    assert_ok(open_sequence(path, &model, &sequence), &err);
    for (size_t pass = 0; pass < 2; pass++) { /* The mask's scan widens during the first. */
        pippin_sequence_rewind(sequence, 0);
        allocations_reset(0);
        for (size_t step = 0; step < 50; step++) assert_ok(draft_and_step(sequence, &logit), &err);
    }
    size_t pages = pippin_divide_up(pippin_sequence_length(sequence), PIPPIN_KV_PAGE_TOKENS), states = 2;
    assert_int_equal(allocations_made(), 2 * (pages + states)); /* Each has a header and its memory. */
    pippin_sequence_destroy(sequence);
    pippin_model_close(model);
}

/* Leaks show under the address sanitizer. */
static void fail_each_allocation(const char *path) {
    float expected = 0, logit = 0;
    allocations_reset(0);
    assert_ok(use(path, &expected), &err);
    for (size_t failing = 1, total = allocations_made(); failing <= total; failing++) {
        allocations_reset(failing);
        pippin_status status = use(path, &logit);
        allocations_reset(0);
        if (status != PIPPIN_OK && !strstr(err.message, "memory")) fail_msg("allocation %zu: %s", failing, err.message);
        if (status == PIPPIN_OK) assert_true(logit == expected);
    }
}

static void checkpoint_and_package(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){.hybrid = true});
    char *package = pippin_path_join(folder, "release/model.mlpackage");
    require(package);
    assert_ok(convert(folder, package), &err);
    const char *paths[] = {folder, package};
    for (size_t i = 0; i < PIPPIN_COUNT(paths); i++) {
        decode_allocating_only_pages(paths[i]);
        fail_each_allocation(paths[i]);
    }
    free(package);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(checkpoint_and_package)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
