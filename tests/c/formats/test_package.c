/* The package is coremltools' own writing: see tests/data/make_tiny_package.py. */
#include "base/file.h"
#include "formats/blob.h"
#include "formats/package.h"
#include "support/check.h"
#include "support/files.h"
#include "support/print.h"

#define TINY PIPPIN_TEST_DATA "/tiny.mlpackage"
#define MANIFEST "Manifest.json"
#define MODEL "Data/com.apple.CoreML/model.mlmodel"
#define WEIGHTS "Data/com.apple.CoreML/weights/weight.bin"

static const char *const files[] = {MANIFEST, MODEL, WEIGHTS};

static void restore(const char *folder) {
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        pippin_buffer content = {0};
        read_scratch_file(TINY, files[i], &content);
        write_scratch_file(folder, files[i], content.data, content.size);
        pippin_buffer_free(&content);
    }
}

static int make_copy(void **state) {
    restore(*state = scratch_create());
    return 0;
}

static int remove_copy(void **state) {
    scratch_remove(*state);
    return 0;
}

static void assert_refused(const char *folder, const char *file, const char *cause) {
    pippin_error err;
    pippin_graph *graph;
    pippin_status status = pippin_package_read_with(pippin_package_read_into, folder, &graph, &err);
    assert_fails(status, &err, cause);
    assert_fails(status, &err, file);
    assert_null(graph);
}

static void assert_shape(pippin_shape shape, const char *text) {
    assert_string_equal(pippin_shape_format(&shape).text, text);
}

static void reads_the_description(void **state) {
    pippin_error err;
    pippin_graph *graph;
    assert_true(pippin_is_package(*state));
    assert_false(pippin_is_package(PIPPIN_TEST_DATA));
    assert_ok(pippin_package_read_with(pippin_package_read_into, TINY "/", &graph, &err), &err);
    assert_int_equal(graph->specification, 9);
    assert_int_equal(graph->function_count, 2);
    assert_string_equal(graph->author, "pippin");
    assert_string_equal(pippin_graph_metadata(graph, "purpose"), "reader tests");

    const pippin_function *step = pippin_graph_function(graph, NULL);
    assert_string_equal(step->name, "step");
    const pippin_feature *rows = &step->inputs.items[0];
    assert_true(rows->ranged);
    assert_shape(rows->shape, "[2, 8]");
    assert_shape(rows->lower, "[1, 8]");
    assert_shape(rows->upper, "[16, 8]");
    assert_shape(step->states.items[0].shape, "[1, 4]");
    assert_int_equal(step->outputs.items[0].shape.rank, 0);

    const pippin_feature *grid = &pippin_graph_function(graph, "shift")->inputs.items[0];
    assert_int_equal(grid->dtype, PIPPIN_FP32);
    assert_int_equal(grid->choice_count, 3);
    assert_shape(grid->shape, "[3, 12]");
    assert_shape(grid->lower, "[1, 12]");
    assert_shape(grid->upper, "[5, 12]");
    pippin_graph_destroy(graph);
}

static void reads_the_program(void **state) {
    pippin_error err;
    pippin_graph *graph;
    assert_ok(pippin_package_read_with(pippin_package_read_into, *state, &graph, &err), &err);
    const pippin_function *step = pippin_graph_function(graph, "step");
    pippin_buffer text = {0};
    pippin_print_function(&text, step);
    assert_string_equal(
        text.data,
        "func step<ios18>(%rows: fp16[?, 8], %total: state<fp16[1, 4]>) {\n"
        "    %weight: fp16[4, 8] = constexpr_blockwise_shift_scale(data=int4[4, 8](...), "
        "scale=fp16[4, 1](0.5, 0.5, 0.5, 0.5))\n"
        "    %projected: fp16[?, 4] = linear(bias=fp16[4](0, 0, 0, 0), weight=%weight, x=%rows)\n"
        "    %read_state_0: fp16[1, 4] = read_state(input=%total)\n"
        "    %reduce_sum_0: fp16[1, 4] = reduce_sum(axes=[-2], keep_dims=true, x=%projected)\n"
        "    %add_0: fp16[1, 4] = add(x=%read_state_0, y=%reduce_sum_0)\n"
        "    write_state(data=%add_0, input=%total)  # coreml_update_state_0_write_state\n"
        "    %coreml_update_state_0: fp16[1, 4] = read_state(input=%total)\n"
        "    %joined: fp16[?, 4] = concat(axis=0, interleave=false, values=(%projected, %coreml_update_state_0))\n"
        "} -> (joined=%joined)\n");
    pippin_buffer_free(&text);

    const pippin_value *nibbles = pippin_node_arg(step->first, "data");
    const pippin_value *floats = pippin_node_arg(pippin_graph_function(graph, "shift")->first, "y");
    assert_true(nibbles->mapped && floats->mapped);
    for (int i = 0; i < 32; i++) assert_int_equal(pippin_array_int(pippin_value_array(nibbles), i), i % 16 - 8);
    for (int i = 0; i < 12; i++) assert_true(pippin_array_float(pippin_value_array(floats), i) == i);
    pippin_graph_destroy(graph);
}

static void a_file_cut_at_any_length_is_named(void **state) {
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        pippin_buffer content = {0};
        read_scratch_file(TINY, files[i], &content);
        size_t needed = content.size - (i == 0); /* The manifest ends in a newline. */
        for (size_t size = 0; size < needed; size++) {
            write_scratch_file(*state, files[i], content.data, size);
            assert_refused(*state, files[i], i == 0 ? "" : "cut off");
        }
        pippin_buffer_free(&content);
        remove_scratch_file(*state, files[i]);
        assert_refused(*state, files[i], "No such file");
        restore(*state);
    }
}

/* Touches all that a graph points to, for the sanitizers. */
static void walk(const pippin_graph *graph) {
    pippin_buffer sink = {0};
    for (const pippin_function *function = graph->functions; function < graph->functions + graph->function_count;
         function++) {
        pippin_print_function(&sink, function);
        for (const pippin_node *node = function->first; node; node = node->next)
            for (size_t i = 0; i < node->arg_count; i++) {
                const pippin_value *value = node->args[i].value;
                if (!value->data) continue;
                pippin_buffer_add(&sink, value->data,
                                  pippin_dtype_bytes(value->type.dtype, pippin_shape_count(&value->type.shape)));
            }
    }
    assert_false(sink.failed);
    pippin_buffer_free(&sink);
}

static void any_changed_byte_gives_a_whole_graph_or_an_error(void **state) {
    uint64_t seed = 1;
    size_t accepted = 0, refused = 0;
    for (size_t i = 1; i < PIPPIN_COUNT(files); i++) {
        pippin_buffer content = {0};
        read_scratch_file(TINY, files[i], &content);
        for (size_t round = 0; round < 2 * content.size; round++) {
            uint8_t *byte = (uint8_t *)&content.data[round / 2], original = *byte;
            *byte ^= round % 2 ? 1 + random_next(&seed) % 255 : 1u << random_next(&seed) % 3;
            write_scratch_file(*state, files[i], content.data, content.size);
            *byte = original;
            pippin_error err;
            pippin_graph *graph;
            pippin_status status = pippin_package_read_with(pippin_package_read_into, *state, &graph, &err);
            if (status == PIPPIN_OK)
                walk(graph), accepted++;
            else
                assert_fails(status, &err, *state), refused++;
            pippin_graph_destroy(graph);
        }
        pippin_buffer_free(&content);
        restore(*state);
    }
    assert_true(accepted > 0 && refused > accepted);
}

static void failed_downloads_are_recognised(void **state) {
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 272\n";
    static const char page[] = "<!DOCTYPE html>\n<html><body>Sign in</body></html>";
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        write_scratch_file(*state, files[i], pointer, strlen(pointer));
        assert_refused(*state, files[i], "Git LFS pointer");
        write_scratch_file(*state, files[i], page, strlen(page));
        assert_refused(*state, files[i], "HTML page");
        restore(*state);
    }
}

static void edits_are_refused_with_their_cause(void **state) {
    static const struct {
        const char *file, *old, *replacement;
        bool last;
        const char *cause;
    } cases[] = {
        {MANIFEST, "com.apple.CoreML/model.mlmodel", "../../model.mlmodel", false, "outside the package"},
        {MANIFEST, "com.apple.CoreML/model.mlmodel", "/model.mlmodel", false, "outside the package"},
        {MANIFEST, "model.mlmodel", "model.mlmodel\\u0000x", true, "outside the package"},
        {MANIFEST, "1.0.0", "2.0.0", false, "file format 2.0.0"},
        {MANIFEST, "\"rootModelIdentifier\": \"", "\"rootModelIdentifier\": \"x", false, "no path for the root model"},
        {MODEL, "@model_path/weights/", "@model_path/../../x/", false, "outside the package"},
        {MODEL, "@model_path/", "/model_path/", false, "outside the package"},
        {MODEL, "reduce_sum_0", "reduce_sum_9", true, "add \"add_0\": argument y: reduce_sum_9 is not defined"},
        {MODEL, "rows", "cols", false, "input rows is not in the model's description"},
        {MODEL, "total", "tally", false, "state total is not in the model's description"},
        {MODEL, "shifted", "shipped", false, "output shifted is not in the model's description"},
        {MODEL, "step", "stop", false, "the default function, \"step\", does not exist"},
        {MODEL,
         "\x12\x07"
         "CoreML8",
         "\x12\x07"
         "CoreML4",
         false, "opset \"CoreML4\""},
        {MODEL, "\xb2\x1f", "\xa2\x1f", false, "NeuralNetwork format"},
        {MODEL, "reader tests", "reader\xfftests", false, "not UTF-8"},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++) {
        edit_scratch_file(*state, cases[i].file, cases[i].old, cases[i].replacement, cases[i].last);
        assert_refused(*state, cases[i].file, cases[i].cause);
        restore(*state);
    }
}

static void a_record_must_suit_its_constant(void **state) {
    for (int change = 0; change < 5; change++) {
        pippin_buffer content = {0};
        read_scratch_file(TINY, WEIGHTS, &content);
        pippin_blob_record *record = (pippin_blob_record *)(content.data + sizeof(pippin_blob_header));
        const char *cause = "but the record at byte 64 has";
        switch (change) {
        case 0: record->size--; break;
        case 1: record->dtype = 16; break;
        case 2: record->sentinel++, cause = "no tensor's record"; break;
        case 3: record->offset = (uint64_t)-PIPPIN_BLOB_ALIGNMENT, cause = "cut off"; break;
        default: record->offset += (uint64_t)1 << 32, cause = "cut off";
        }
        write_scratch_file(*state, WEIGHTS, content.data, content.size);
        assert_refused(*state, WEIGHTS, cause);
        pippin_buffer_free(&content);
    }
}

static void deep_nesting_is_refused(void **state) {
    enum { DEPTH = 100000, LEVEL = 5 };
    pippin_buffer text = {0};
    for (int i = 0; i < DEPTH; i++) pippin_buffer_add_byte(&text, '[');
    write_scratch_file(*state, MANIFEST, text.data, text.size);
    assert_refused(*state, MANIFEST, "nest");
    restore(*state);

    /* A pipeline whose first field, again and again, holds all the rest. */
    pippin_buffer_truncate(&text, 0);
    pippin_buffer_add_byte(&text, (char)0xd2);
    for (size_t depth = 0; depth < DEPTH; depth++) {
        size_t size = (DEPTH - 1 - depth) * LEVEL;
        uint8_t level[LEVEL] = {depth ? 0x0a : 0x0c, size | 0x80, size >> 7 | 0x80, size >> 14 | 0x80, size >> 21};
        pippin_buffer_add(&text, level, sizeof level);
    }
    write_scratch_file(*state, MODEL, text.data, text.size);
    assert_refused(*state, MODEL, "a pipeline");
    pippin_buffer_free(&text);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_copy, remove_copy)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(reads_the_description),
        TEST(reads_the_program),
        TEST(a_file_cut_at_any_length_is_named),
        TEST(any_changed_byte_gives_a_whole_graph_or_an_error),
        TEST(failed_downloads_are_recognised),
        TEST(edits_are_refused_with_their_cause),
        TEST(a_record_must_suit_its_constant),
        TEST(deep_nesting_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
