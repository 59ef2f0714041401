/* What a checkpoint may and may not hold. Its numbers are compared with PyTorch's in
 * tests/python/decoder/test_parity.py. */
#include "base/file.h"
#include "checkpoint/language_model.h"
#include "formats/safetensors.h"
#include "support/check.h"
#include "support/files.h"

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define LAYER "model.layers.0."

static const char config[] = "{\"model_type\":\"llama\",\"vocab_size\":5,\"num_hidden_layers\":1,\"hidden_size\":4,"
                             "\"intermediate_size\":3,\"num_attention_heads\":2,\"num_key_value_heads\":1,"
                             "\"max_position_embeddings\":600,\"tie_word_embeddings\":true}";
static const float zeros[20], others[20] = {1};
static const pippin_stored_tensor tensors[] = {
    {"model.embed_tokens.weight", PIPPIN_FP32, {2, {5, 4}}, zeros},
    {LAYER "input_layernorm.weight", PIPPIN_BF16, {1, {4}}, zeros},
    {LAYER "self_attn.q_proj.weight", PIPPIN_BF16, {2, {4, 4}}, zeros},
    {LAYER "self_attn.k_proj.weight", PIPPIN_BF16, {2, {2, 4}}, zeros},
    {LAYER "self_attn.v_proj.weight", PIPPIN_BF16, {2, {2, 4}}, zeros},
    {LAYER "self_attn.o_proj.weight", PIPPIN_BF16, {2, {4, 4}}, zeros},
    {LAYER "post_attention_layernorm.weight", PIPPIN_BF16, {1, {4}}, zeros},
    {LAYER "mlp.gate_proj.weight", PIPPIN_FP16, {2, {3, 4}}, zeros},
    {LAYER "mlp.up_proj.weight", PIPPIN_FP16, {2, {3, 4}}, zeros},
    {LAYER "mlp.down_proj.weight", PIPPIN_FP16, {2, {4, 3}}, zeros},
    {"model.norm.weight", PIPPIN_FP32, {1, {4}}, zeros},
};
enum { TENSOR_COUNT = PIPPIN_COUNT(tensors) };

static void write_tensors(const char *folder, const char *name, const pippin_stored_tensor *items, size_t count) {
    char *path = pippin_path_join(folder, name);
    pippin_error err;
    assert_ok(pippin_safetensors_write(path, items, count, &err), &err);
    free(path);
}

static void restore(const char *folder) {
    write_scratch_file(folder, CONFIG, config, strlen(config));
    write_tensors(folder, WEIGHTS, tensors, TENSOR_COUNT);
}

/* The usual tensors with one replaced, or with one added at TENSOR_COUNT. */
static void write_with(const char *folder, size_t index, pippin_stored_tensor changed) {
    pippin_stored_tensor items[TENSOR_COUNT + 1];
    memcpy(items, tensors, sizeof tensors);
    items[index] = changed;
    write_tensors(folder, WEIGHTS, items, pippin_max(TENSOR_COUNT, index + 1));
}

static int make_checkpoint(void **state) {
    restore(*state = scratch_create());
    return 0;
}

static int remove_checkpoint(void **state) {
    scratch_remove(*state);
    return 0;
}

static pippin_graph *read_graph(const char *folder, pippin_checkpoint_options options) {
    pippin_error err;
    pippin_graph *graph;
    assert_ok(pippin_checkpoint_read(folder, &options, &graph, &err), &err);
    return graph;
}

static void assert_refused(const char *folder, const char *file, const char *cause) {
    pippin_error err;
    pippin_graph *graph;
    pippin_status status = pippin_checkpoint_read(folder, &(pippin_checkpoint_options){0}, &graph, &err);
    assert_fails(status, &err, cause);
    assert_fails(status, &err, file);
    assert_null(graph);
}

static void assert_largest(const pippin_features *features, const char *name, const char *shape) {
    const pippin_feature *feature = pippin_features_find(features, name);
    require(feature);
    assert_string_equal(pippin_shape_format(&feature->upper).text, shape);
}

static void the_interface_is_a_packages(void **state) {
    pippin_graph *graph = read_graph(*state, (pippin_checkpoint_options){0});
    const pippin_function *function = graph->functions;
    assert_largest(&function->inputs, "inputIds", "[1, 512]");
    assert_largest(&function->inputs, "causalMask", "[1, 1, 512, 600]");
    assert_largest(&function->states, "keyCache", "[1, 1, 1, 600, 2]");
    assert_largest(&function->states, "valueCache", "[1, 1, 1, 600, 2]");
    assert_int_equal(pippin_features_find(&function->outputs, "logits")->dtype, PIPPIN_FP16);
    pippin_graph_destroy(graph);

    graph = read_graph(*state, (pippin_checkpoint_options){.context = 7, .stateless = true});
    function = graph->functions;
    assert_largest(&function->inputs, "input_ids", "[1, 7]");
    assert_largest(&function->inputs, "attention_mask", "[1, 7]");
    assert_largest(&function->inputs, "cache_position", "[7]");
    assert_largest(&function->outputs, "logits", "[1, 7, 5]");
    assert_int_equal(function->states.count, 0);
    pippin_graph_destroy(graph);

    pippin_error err;
    pippin_checkpoint_options huge = {.context = PIPPIN_MAX_CONTEXT + 1};
    assert_fails(pippin_checkpoint_read(*state, &huge, &graph, &err), &err,
                 "1048577 tokens is past the limit of 1048576");
}

static bool head_is_the_table(const char *folder, pippin_quantize quantize) {
    pippin_graph *graph = read_graph(folder, (pippin_checkpoint_options){quantize});
    const pippin_node *embedding = graph->functions->first;
    while (strcmp(embedding->op, "gather") != 0 || strcmp(embedding->label, "embed_tokens") != 0)
        embedding = embedding->next;
    bool same = pippin_node_arg(embedding, "x") == pippin_node_arg(graph->functions->last, "weight");
    pippin_graph_destroy(graph);
    return same;
}

static void a_tied_table_is_one_value(void **state) {
    pippin_stored_tensor head = {"lm_head.weight", PIPPIN_FP32, {2, {5, 4}}, zeros};
    assert_true(head_is_the_table(*state, PIPPIN_QUANTIZE_NONE));
    assert_true(head_is_the_table(*state, PIPPIN_QUANTIZE_INT8));
    write_with(*state, 0, head);
    assert_true(head_is_the_table(*state, PIPPIN_QUANTIZE_NONE));
    write_with(*state, TENSOR_COUNT, head);
    assert_true(head_is_the_table(*state, PIPPIN_QUANTIZE_NONE));
    head.data = others;
    write_with(*state, TENSOR_COUNT, head);
    assert_false(head_is_the_table(*state, PIPPIN_QUANTIZE_NONE));
}

static void tensors_must_match_the_config(void **state) {
    write_with(*state, TENSOR_COUNT,
               (pippin_stored_tensor){LAYER "self_attn.q_proj.bias", PIPPIN_FP32, {1, {4}}, zeros});
    assert_refused(*state, WEIGHTS, LAYER "self_attn.q_proj.bias has no place");
    write_with(*state, 3, (pippin_stored_tensor){tensors[3].name, PIPPIN_BF16, {2, {4, 2}}, zeros});
    assert_refused(*state, WEIGHTS, "k_proj.weight has the shape [4, 2], but config.json implies [2, 4]");
    write_with(*state, 3, (pippin_stored_tensor){tensors[3].name, PIPPIN_INT8, {2, {2, 4}}, zeros});
    assert_refused(*state, WEIGHTS, "k_proj.weight is int8");
    for (size_t i = 0; i < TENSOR_COUNT; i++) {
        write_with(*state, i, (pippin_stored_tensor){"other", PIPPIN_FP32, {0}, zeros});
        assert_refused(*state, tensors[i].name, "is missing");
    }
    write_with(*state, TENSOR_COUNT,
               (pippin_stored_tensor){LAYER "self_attn.rotary_emb.inv_freq", PIPPIN_FP32, {1, {1}}, zeros});
    pippin_graph_destroy(read_graph(*state, (pippin_checkpoint_options){0}));
    edit_scratch_file(*state, CONFIG, "true", "false", true);
    assert_refused(*state, *state, "lm_head.weight is missing");
}

static void a_file_cut_at_any_length_is_named(void **state) {
    static const char *const files[] = {CONFIG, WEIGHTS};
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    for (size_t i = 0; i < PIPPIN_COUNT(files); i++) {
        pippin_buffer content = {0};
        read_scratch_file(*state, files[i], &content);
        for (size_t size = 0; size < content.size; size++) {
            write_scratch_file(*state, files[i], content.data, size);
            assert_refused(*state, files[i], "");
        }
        pippin_buffer_free(&content);
        write_scratch_file(*state, files[i], pointer, strlen(pointer));
        assert_refused(*state, files[i], "Git LFS pointer");
        remove_scratch_file(*state, files[i]);
        assert_refused(*state, files[i], "No such file");
        restore(*state);
    }
    remove_scratch_file(*state, WEIGHTS);
    write_scratch_file(*state, "pytorch_model.bin", "", 0);
    assert_refused(*state, "pytorch_model.bin", "not a file from torch.save");
}

static void shards_are_whole_distinct_and_inside(void **state) {
    static const char index[] =
        "{\"weight_map\":{\"model.embed_tokens.weight\":\"one\",\"model.norm.weight\":\"two\"}}";
    remove_scratch_file(*state, WEIGHTS);
    write_scratch_file(*state, INDEX, index, strlen(index));
    write_tensors(*state, "one", tensors, 4);
    assert_refused(*state, "/two", "No such file");
    write_tensors(*state, "two", tensors + 3, TENSOR_COUNT - 3);
    assert_refused(*state, "/two", "k_proj.weight is also in");
    write_tensors(*state, "two", tensors + 4, TENSOR_COUNT - 4);
    pippin_graph_destroy(read_graph(*state, (pippin_checkpoint_options){0}));
    edit_scratch_file(*state, INDEX, "two", "../two", true);
    assert_refused(*state, INDEX, "outside the checkpoint");
    edit_scratch_file(*state, INDEX, "../two", "/two", true);
    assert_refused(*state, INDEX, "outside the checkpoint");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_checkpoint, remove_checkpoint)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_interface_is_a_packages),          TEST(a_tied_table_is_one_value),
        TEST(tensors_must_match_the_config),        TEST(a_file_cut_at_any_length_is_named),
        TEST(shards_are_whole_distinct_and_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
