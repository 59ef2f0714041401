/* A request that is interrupted, by a failed allocation or by its caller, leaves its decider as good as new. */
#include <string.h>

#include "base/file.h"
#include "formats/digest.h"
#include "formats/safetensors.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/files.h"
#include "support/tiny_model.h"

enum { HIDDEN = 64, HEAD = 8 };

static pippin_error err;
static const char request[] = "{\"state\":[1],\"questions\":{\"a\":{\"type\":\"score\",\"instructions\":\"?\","
                              "\"criteria\":[\"x\",[]]},\"bad\":0}}";

static void write_head(pippin_arena *arena, const char *folder) {
    pippin_stored_tensor tensors[] = {{"candidate_norm.weight", PIPPIN_FP32, PIPPIN_SHAPE(HIDDEN)},
                                      {"candidate_norm.bias", PIPPIN_FP32, PIPPIN_SHAPE(HIDDEN)},
                                      {"query_norm.weight", PIPPIN_FP32, PIPPIN_SHAPE(HIDDEN)},
                                      {"query_norm.bias", PIPPIN_FP32, PIPPIN_SHAPE(HIDDEN)},
                                      {"key.weight", PIPPIN_FP32, PIPPIN_SHAPE(HEAD, HIDDEN)},
                                      {"query.weight", PIPPIN_FP32, PIPPIN_SHAPE(HEAD, HIDDEN)},
                                      {"candidate_mlp.weight", PIPPIN_FP32, PIPPIN_SHAPE(HEAD, HIDDEN)},
                                      {"candidate_mlp.bias", PIPPIN_FP32, PIPPIN_SHAPE(HEAD)},
                                      {"query_mlp.weight", PIPPIN_FP32, PIPPIN_SHAPE(HEAD, HIDDEN)},
                                      {"scalar.weight", PIPPIN_FP32, PIPPIN_SHAPE(1, HEAD)}};
    float values[HEAD * HIDDEN + PIPPIN_COUNT(tensors)];
    uint64_t seed = 1;
    for (size_t i = 0; i < PIPPIN_COUNT(values); i++) values[i] = 0.3f * random_unit(&seed);
    for (size_t i = 0; i < PIPPIN_COUNT(tensors); i++) tensors[i].data = values + i;
    const char *path = pippin_arena_format(arena, "%s/decision_head.safetensors", folder);
    assert_ok(pippin_safetensors_write(path, tensors, PIPPIN_COUNT(tensors), &err), &err);
    pippin_file_record record;
    assert_ok(pippin_file_record_of(path, &record, &err), &err);
    tiny_model_set_file(
        folder, "MODEL_MANIFEST.json",
        pippin_arena_format(arena, "{\"files_sha256\":{\"decision_head.safetensors\":\"%s\"}}", record.sha256.hex));
}

/* Turns the tiny language model into the backbone of a decision model. */
static void add_decision_head(const char *folder) {
    pippin_arena arena = {0};
    pippin_buffer config = {0};
    read_scratch_file(folder, "config.json", &config);
    write_scratch_file(folder, "backbone/config.json", config.data, config.size);
    pippin_bytes mapping;
    pippin_safetensors weights;
    assert_ok(pippin_safetensors_open(&arena, pippin_arena_format(&arena, "%s/model.safetensors", folder), &mapping,
                                      &weights, &err),
              &err);
    assert_string_equal(weights.items[0].name, "lm_head.weight");
    assert_ok(pippin_safetensors_write(pippin_arena_format(&arena, "%s/backbone/model.safetensors", folder),
                                       weights.items + 1, weights.count - 1, &err),
              &err);
    write_head(&arena, folder);
    remove_scratch_file(folder, "model.safetensors");
    tiny_model_set_file(folder, "config.json", "{\"model_name\":\"tiny\"}");
    tiny_model_set_file(folder, "decision_config.json",
                        "{\"architecture\":\"qwen3-text-endpoints-global-query-shared-bilinear-mlp\",\"head_dim\":8}");
    pippin_unmap_file(&mapping);
    pippin_buffer_free(&config);
    pippin_arena_free(&arena);
}

static int make_chat_model(void **state) {
    *state = tiny_model_create((tiny_model_options){.layers = 1});
    return 0;
}

static int make_decision_model(void **state) {
    *state = tiny_model_create((tiny_model_options){.layers = 1, .qwen3 = true});
    add_decision_head(*state);
    return 0;
}

static int remove_model(void **state) {
    scratch_remove(*state);
    return 0;
}

static pippin_status open_decider(const char *folder, pippin_model **model, pippin_decider **decider) {
    *decider = NULL;
    PIPPIN_TRY(pippin_model_open(folder, &(pippin_model_options){sizeof(pippin_model_options), 1}, model, &err));
    return pippin_decider_create(*model, decider, &err);
}

static pippin_status decide(pippin_decider *decider, const pippin_decide_options *options, char **reply) {
    return pippin_decide(decider, request, strlen(request), options, reply, &err);
}

/* Leaks show under the address sanitizer. */
static void any_allocation_may_fail(void **state) {
    char *expected = NULL;
    for (size_t failing = 0, total = 0; failing <= total; failing++) {
        pippin_model *model;
        pippin_decider *decider;
        char *reply = NULL;
        allocations_reset(failing);
        pippin_status status = open_decider(*state, &model, &decider);
        if (status == PIPPIN_OK) status = decide(decider, NULL, failing ? &reply : &expected);
        if (!failing) total = allocations_made();
        allocations_reset(0);
        if (status != PIPPIN_OK && (!failing || !strstr(err.message, "memory")))
            fail_msg("allocation %zu: %s", failing, err.message);
        if (status != PIPPIN_OK && decider) assert_ok(decide(decider, NULL, &reply), &err);
        if (reply) assert_string_equal(reply, expected);
        pippin_free(reply);
        pippin_decider_destroy(decider);
        pippin_model_close(model);
    }
    pippin_free(expected);
}

static bool count_down(void *context) { return (*(size_t *)context)-- > 0; }

static void a_request_may_be_cancelled_anywhere(void **state) {
    pippin_model *model;
    pippin_decider *decider;
    char *expected, *reply;
    assert_ok(open_decider(*state, &model, &decider), &err);
    assert_ok(decide(decider, NULL, &expected), &err);
    size_t polls = 0, left = 0;
    pippin_decide_options options = {sizeof options, .callback = count_down, .context = &left};
    for (pippin_status status; (status = decide(decider, &options, &reply)) != PIPPIN_OK; left = ++polls) {
        assert_int_equal(status, PIPPIN_ERR_CANCELLED);
        assert_null(reply);
        assert_null(pippin_decider_problem(decider, 0));
    }
    assert_true(polls > 10);
    assert_string_equal(reply, expected);
    assert_string_equal(pippin_decider_problem(decider, 0), "questions.bad: a question must be an object");
    assert_null(pippin_decider_problem(decider, 1));
    pippin_free(reply);
    pippin_free(expected);
    pippin_decider_destroy(decider);
    pippin_model_close(model);
}

static void options_set_the_name_and_the_temperature(void **state) {
    pippin_model *model;
    pippin_decider *decider;
    char *reply;
    assert_ok(open_decider(*state, &model, &decider), &err);
    assert_true(pippin_model_is_decision(model));
    assert_string_equal(pippin_decider_name(decider), "tiny");
    pippin_decide_options options = {sizeof options, "other", 1e300};
    assert_ok(decide(decider, &options, &reply), &err);
    assert_non_null(strstr(reply, "{\"model\":\"other\",\"answers\":{\"a\":{\"type\":\"score\",\"score\":0.5,"));
    pippin_free(reply);
    options.temperature = -1;
    assert_fails(decide(decider, &options, &reply), &err, "temperature");
    pippin_decider_destroy(decider);
    pippin_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_allocation_may_fail, make_decision_model, remove_model),
        cmocka_unit_test_setup_teardown(any_allocation_may_fail, make_chat_model, remove_model),
        cmocka_unit_test_setup_teardown(a_request_may_be_cancelled_anywhere, make_decision_model, remove_model),
        cmocka_unit_test_setup_teardown(a_request_may_be_cancelled_anywhere, make_chat_model, remove_model),
        cmocka_unit_test_setup_teardown(options_set_the_name_and_the_temperature, make_decision_model, remove_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
