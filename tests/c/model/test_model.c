/* Opening, predicting and reporting. */
#include <math.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "support/check.h"
#include "support/tiny_model.h"

#define PACKAGE PIPPIN_TEST_DATA "/tiny.mlpackage"

static pippin_error err;

static void link_package(const char *folder, const char *name) {
    char *path = pippin_path_join(folder, name);
    require(path && !symlink(PACKAGE, path));
    free(path);
}

static void a_folder_stands_for_its_one_package(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0}), *empty = scratch_create();
    tiny_model_set_file(folder, "model.safetensors", NULL);
    link_package(folder, "a.mlpackage");
    pippin_model *model = tiny_model_open(folder, NULL);
    const pippin_model_info *info = pippin_model_describe(model);
    assert_true(info->is_package && pippin_ends_with(info->path, "/a.mlpackage"));
    assert_string_equal(info->tokenizer_folder, folder);
    assert_int_equal(info->context, 0);
    pippin_session *session;
    assert_fails(pippin_session_create(model, &session, &err), &err, "not a language model");
    pippin_model_close(model);

    link_package(folder, "b.mlpackage");
    assert_fails(pippin_model_open(folder, NULL, &model, &err), &err, "one of a.mlpackage, b.mlpackage");
    assert_fails(pippin_model_open(empty, NULL, &model, &err), &err, "holds neither");
    assert_fails(pippin_model_open(PACKAGE "/Manifest.json", NULL, &model, &err), &err, "is a file");
    assert_fails(pippin_model_open(PACKAGE "-gone", NULL, &model, &err), &err, "-gone: No such file");
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.function = "walk";
    assert_fails(pippin_model_open(PACKAGE, &options, &model, &err), &err, "no function walk, only ");
    options.quantize = PIPPIN_QUANTIZE_INT4;
    assert_fails(pippin_model_open(PACKAGE, &options, &model, &err), &err, "only a checkpoint");
    scratch_remove(folder);
    scratch_remove(empty);
}

/* The function "step" returns a projection of its rows, then a running total of those, which is its state. */
static void predictions_convert_their_inputs_and_share_a_state(void **state) {
    (void)state;
    pippin_model *model = tiny_model_open(PACKAGE, NULL);
    const pippin_feature_info *rows = pippin_model_feature(model, "step", PIPPIN_FEATURE_INPUT, 0);
    assert_true(!strcmp(rows->name, "rows") && rows->type == PIPPIN_ELEMENT_FLOAT16 && rows->shape[1] == 8);
    assert_null(pippin_model_feature(model, "step", PIPPIN_FEATURE_INPUT, 1));

    pippin_state *total;
    pippin_ndarrays *results[3];
    assert_ok(pippin_state_create(model, &total, &err), &err);
    const int64_t shape[] = {1, 8};
    const pippin_ndarray inputs[] = {{"rows", PIPPIN_ELEMENT_FLOAT64, 2, shape, (double[8]){1.00001, 2}},
                                     {"rows", PIPPIN_ELEMENT_INT8, 2, shape, (int8_t[8]){1, 2}}};
    for (size_t i = 0; i < 3; i++)
        assert_ok(pippin_predict(model, "step", i < 2 ? total : NULL, &inputs[i % 2], 1, &results[i], &err), &err);
    const float *first = results[0]->items->data, *second = results[1]->items->data;
    assert_true(first[0] != 0);
    assert_memory_equal(first, second, 4 * sizeof *first);
    assert_float_equal(second[4], 2 * first[0], fabsf(first[0]) / 500);
    assert_memory_equal(first, results[2]->items->data, 8 * sizeof *first);
    pippin_ndarray view;
    assert_ok(pippin_state_view(total, "total", &view, &err), &err);
    assert_true(view.type == PIPPIN_ELEMENT_FLOAT16 && *(const uint16_t *)view.data);

    char *folder = scratch_create(), *path = pippin_path_join(folder, "out.safetensors");
    pippin_ndarrays *read;
    assert_ok(pippin_ndarrays_write(path, results[0]->items, 1, &err), &err);
    assert_fails(pippin_ndarrays_write(path, inputs, 2, &err), &err, "two arrays are named rows");
    assert_ok(pippin_ndarrays_read(path, &read, &err), &err);
    assert_string_equal(read->items->name, "joined");
    assert_memory_equal(read->items->data, first, 8 * sizeof *first);
    pippin_ndarrays_free(read);
    free(path);
    scratch_remove(folder);
    for (size_t i = 0; i < 3; i++) pippin_ndarrays_free(results[i]);
    pippin_state_destroy(total);
    pippin_model_close(model);
}

static void wrong_inputs_are_named(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0});
    pippin_model *model = tiny_model_open(folder, NULL);
    const int64_t ones[] = {1, 1, 1, 1};
    const struct {
        pippin_ndarray input;
        const char *message;
    } cases[] = {
        {{"ids", PIPPIN_ELEMENT_INT64, 2, ones, ones}, "ids is unknown; function main takes inputIds, causalMask"},
        {{"inputIds", PIPPIN_ELEMENT_INT64, 2, ones, ones}, "causalMask is missing"},
        {{"inputIds", PIPPIN_ELEMENT_INT64, 3, ones, ones}, "[1, 1, 1]"},
        {{"inputIds", PIPPIN_ELEMENT_OTHER, 2, ones, ones}, "element type"},
        {{"inputIds", PIPPIN_ELEMENT_FLOAT32, 2, ones, (float[]){1.5f}}, "int32, which cannot hold 1.5"},
        {{"inputIds", PIPPIN_ELEMENT_INT64, 2, ones, (int64_t[]){2147483648}}, "cannot hold 2147483648"},
    };
    pippin_ndarrays *outputs;
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++)
        assert_fails(pippin_predict(model, NULL, NULL, &cases[i].input, 1, &outputs, &err), &err, cases[i].message);
    pippin_model_close(model);
    scratch_remove(folder);
}

static const pippin_json *parse(pippin_arena *arena, char *text) {
    const pippin_json *json;
    assert_ok(pippin_json_parse(arena, text, strlen(text), &json, &err), &err);
    pippin_free(text);
    return json;
}

static double number(const pippin_json *object, const char *key) {
    double value = 0;
    require(pippin_json_number(pippin_json_get(object, key), &value));
    return value;
}

static void reports_count_weights_ops_and_time(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0}), *text;
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.quantize = PIPPIN_QUANTIZE_INT4;
    options.context = 64;
    pippin_model *model = tiny_model_open(folder, &options);
    pippin_arena arena = {0};
    assert_ok(pippin_model_inspect(model, &text, &err), &err);
    const pippin_json *report = parse(&arena, text), *weights = pippin_json_get(report, "weights")->items;
    const pippin_json *function = pippin_json_get(report, "functions")->items;
    assert_string_equal(pippin_json_string(pippin_json_get(weights, "format")), "int4 per block of 32");
    assert_int_equal(number(weights, "tensors"), 2 + 2 * 7);
    assert_int_equal(number(weights, "bytes"), number(weights, "elements") * 4.5 / 8);
    assert_int_equal(number(report, "state_bytes"), 2 * 2 * 64 * 32 * 2);
    assert_int_equal(number(pippin_json_get(function, "decoder"), "context"), 64);
    assert_int_equal(number(pippin_json_get(function, "ops_after"), "gated_mlp"), 2);
    assert_int_equal(pippin_json_get(function, "unfused")->count, 0);

    pippin_bench_options bench = PIPPIN_BENCH_OPTIONS_INIT;
    assert_fails(pippin_bench(model, &bench, &text, &err), &err,
                 "512 tokens at a depth of 0 do not fit the context of 64");
    bench = (pippin_bench_options){sizeof bench, .new_tokens = 6, .depth = 50, .profile = true, .repeats = 2};
    assert_ok(pippin_bench(model, &bench, &text, &err), &err);
    report = parse(&arena, text);
    assert_true(pippin_json_is(pippin_json_get(report, "prefill_tokens_per_second"), PIPPIN_JSON_NULL));
    assert_true(number(report, "decode_tokens_per_second") > 0 && number(report, "peak_rss_bytes") > 0);
    const pippin_json *ops = pippin_json_get(pippin_json_get(pippin_json_get(report, "profile"), "decode"), "ops");
    double mlp_calls = 0;
    for (size_t i = 0; i < ops->count; i++)
        if (!strcmp(pippin_json_string(pippin_json_get(&ops->items[i], "op")), "gated_mlp"))
            mlp_calls = number(&ops->items[i], "calls");
    assert_int_equal(mlp_calls, 2 * 6);
    pippin_arena_free(&arena);
    pippin_model_close(model);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_stands_for_its_one_package),
        cmocka_unit_test(predictions_convert_their_inputs_and_share_a_state),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(reports_count_weights_ops_and_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
