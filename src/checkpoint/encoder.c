#include "checkpoint/encoder.h"

#include <math.h>

#include "base/file.h"
#include "checkpoint/backbone.h"
#include "checkpoint/pooling.h"
#include "conventions/encoder.h"
#include "weights/quantize.h"

bool pippin_is_encoder_checkpoint(const char *folder) {
    pippin_arena arena = {0};
    const char *path = pippin_arena_join(&arena, folder, "config.json");
    const pippin_json *config;
    bool encodes =
        path && pippin_json_read_file(&arena, path, &config, NULL) == PIPPIN_OK && pippin_names_encoder(config);
    pippin_arena_free(&arena);
    return encodes;
}

/* Checkpoints that were first saved by TensorFlow call a norm's weight and bias gamma and beta. */
static pippin_status rename_old_norms(pippin_checkpoint *checkpoint, pippin_error *err) {
    static const char *const names[][2] = {{".gamma", ".weight"}, {".beta", ".bias"}};
    for (pippin_checkpoint_tensor *old = checkpoint->tensors.first; old; old = old->next)
        for (size_t i = 0; i < PIPPIN_COUNT(names); i++) {
            if (!pippin_ends_with(old->name, names[i][0])) continue;
            int stem = (int)(strlen(old->name) - strlen(names[i][0]));
            const char *name = pippin_arena_format(&checkpoint->arena, "%.*s%s", stem, old->name, names[i][1]);
            PIPPIN_TRY(name ? pippin_tensors_add(&checkpoint->tensors, name, old, err) : pippin_fail_nomem(err));
            old->skipped = true;
        }
    return PIPPIN_OK;
}

/* Finds the prefix, which a class with a head of its own adds, and leaves such heads out. */
static pippin_status choose_tensors(pippin_backbone *backbone) {
    pippin_checkpoint *checkpoint = backbone->checkpoint;
    const pippin_model_config *config = backbone->config;
    PIPPIN_TRY(rename_old_norms(checkpoint, backbone->err));
    const char *table = config->modules.embedding;
    backbone->prefix =
        pippin_tensors_find(&checkpoint->tensors, table, SIZE_MAX, ".weight") ? "" : config->encoder.prefix;
    for (size_t i = 0; i < PIPPIN_COUNT(config->modules.ignored) && config->modules.ignored[i]; i++) {
        const char *inner =
            pippin_arena_format(&checkpoint->arena, "%s%s", backbone->prefix, config->modules.ignored[i]);
        if (!inner) return pippin_fail_nomem(backbone->err);
        pippin_checkpoint_skip(checkpoint, inner, "");
        pippin_checkpoint_skip(checkpoint, config->modules.ignored[i], "");
    }
    for (size_t i = 0; i < PIPPIN_COUNT(config->modules.buffers) && config->modules.buffers[i]; i++)
        pippin_checkpoint_skip(checkpoint, "", config->modules.buffers[i]);
    return PIPPIN_OK;
}

static pippin_value *positions_of(pippin_builder *builder, const pippin_model_config *config, pippin_value *ids) {
    if (!config->encoder.counts_from_padding)
        return pippin_build_expand_dims(builder, pippin_build_token_range(builder, pippin_build_int(builder, 0), ids),
                                        0);
    pippin_value *padding = pippin_build_int(builder, config->encoder.padding_id);
    pippin_value *counts =
        pippin_build_cast(builder, pippin_build_binary(builder, "not_equal", ids, padding), PIPPIN_INT32);
    pippin_value *sums = pippin_build(builder, "cumsum", pippin_type_of(counts),
                                      PIPPIN_ARGS({"x", counts}, {"axis", pippin_build_int(builder, 1)}));
    return pippin_build_binary(builder, "add", pippin_build_binary(builder, "mul", sums, counts), padding);
}

/* [1, tokens, hidden] */
static pippin_value *build_rows(pippin_backbone *backbone, const pippin_encoder_options *options, pippin_value *ids) {
    const pippin_model_config *config = backbone->config;
    pippin_builder *builder = backbone->builder;
    builder->label = "positions";
    backbone->positions = positions_of(builder, config, ids);
    backbone->quantize = options->table_quantize;
    pippin_value *table =
        pippin_backbone_matrix(backbone, config->modules.embedding, config->vocabulary, config->hidden);
    pippin_value *x = pippin_backbone_embed(backbone, table, ids);
    /* The tokens of a lone text all have the first type. */
    table = pippin_backbone_tensor(backbone, config->encoder.type_table, "weight",
                                   PIPPIN_SHAPE(config->encoder.token_types, config->hidden));
    pippin_value *type = pippin_build_gather(builder, table, PIPPIN_INTS(builder, 0), 0);
    if (type) type->type.dtype = PIPPIN_FP16;
    x = pippin_backbone_norm(backbone, config->encoder.norm, pippin_build_binary(builder, "add", x, type));
    /* Special tokens have huge activations, which meet a few huge weights. One scale for a row would be too coarse. */
    backbone->quantize = options->quantize == PIPPIN_QUANTIZE_INT8 ? PIPPIN_QUANTIZE_INT8_BLOCKS : options->quantize;
    return pippin_backbone_layers(backbone, x);
}

static pippin_status add_head(pippin_builder *builder, pippin_value *embedding, const pippin_linear_head *head,
                              pippin_error *err) {
    int64_t width = embedding->type.shape.dims[1], outputs = (int64_t)head->outputs;
    if (head->inputs != (size_t)width || !head->outputs || head->outputs > PIPPIN_MAX_WIDTH || !head->weights ||
        !head->biases || !head->description)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "a head needs %d inputs, 1 to %d outputs, weights, biases and a description", (int)width,
                           PIPPIN_MAX_WIDTH);
    builder->label = "head";
    pippin_value *weights =
        pippin_build_floats(builder, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(outputs, width)}, head->weights);
    pippin_value *biases =
        pippin_build_floats(builder, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(outputs)}, head->biases);
    if (weights && biases) weights->name = "head.weight", biases->name = "head.bias";
    pippin_build_output(builder, PIPPIN_LOGITS, pippin_build_linear(builder, embedding, weights, biases));
    builder->failed |= !pippin_graph_set_metadata(builder->graph, PIPPIN_HEAD_KEY, head->description);
    return pippin_builder_status(builder, err);
}

static pippin_status describe(pippin_graph *graph, const pippin_model_config *config,
                              const pippin_sentence_config *sentence, bool normalized, pippin_error *err) {
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_value(&json, "prompts",
                          sentence->prompts ? sentence->prompts : &(pippin_json){.kind = PIPPIN_JSON_OBJECT});
    pippin_json_put_string(&json, "default_prompt", sentence->default_prompt);
    pippin_json_put_bool(&json, "lower_case", sentence->lower_case);
    pippin_json_put_bool(&json, "truncates_start", sentence->truncates_start);
    pippin_json_put_bool(&json, "normalized", normalized);
    pippin_json_end_object(&json);
    bool stored = !text.failed && pippin_graph_set_metadata(graph, PIPPIN_ENCODER_KEY, text.data) &&
                  pippin_graph_set_metadata(graph, "pippin.architecture", config->model_type);
    pippin_buffer_free(&text);
    return stored ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status build_graph(pippin_checkpoint *checkpoint, const pippin_encoder_options *options,
                                 pippin_graph *graph, pippin_error *err) {
    pippin_model_config config;
    pippin_sentence_config sentence;
    PIPPIN_TRY(pippin_checkpoint_model(checkpoint, &config, err));
    if (!config.encodes) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: is no encoder", checkpoint->folder);
    PIPPIN_TRY(pippin_sentence_config_read(&checkpoint->arena, checkpoint->folder, &sentence, err));
    size_t most =
        (size_t)config.max_positions - (config.encoder.counts_from_padding ? config.encoder.padding_id + 1 : 0);
    if (options->max_tokens > most)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: %zu tokens were asked for, but it has %zu positions",
                           checkpoint->folder, options->max_tokens, most);
    if (sentence.max_tokens) most = pippin_min(most, (size_t)sentence.max_tokens);
    if (options->max_tokens) most = options->max_tokens;
    config.epsilon = fmaxf(config.epsilon, 0x1p-24f); /* The usual 1e-12 is 0 in fp16. */

    PIPPIN_TRY(pippin_checkpoint_map(checkpoint, graph, NULL, err));
    pippin_builder builder = {.graph = graph};
    pippin_backbone backbone = {.builder = &builder, .checkpoint = checkpoint, .config = &config, .err = err};
    PIPPIN_TRY(choose_tensors(&backbone));
    pippin_build_function(&builder, "main", PIPPIN_CHECKPOINT_OPSET);
    pippin_value *ids = pippin_build_input(&builder, PIPPIN_ENCODER_TOKENS, PIPPIN_INT32, PIPPIN_SHAPE(1, 1),
                                           PIPPIN_SHAPE(1, (int64_t)most));
    pippin_value *rows = build_rows(&backbone, options, ids), *whole;
    PIPPIN_TRY(pippin_backbone_status(&backbone));
    PIPPIN_TRY(pippin_checkpoint_check_all_used(checkpoint, err));
    PIPPIN_TRY(pippin_build_pooling(&builder, &sentence, rows, &whole, err));
    bool cut = sentence.kept_dimensions && sentence.kept_dimensions < whole->type.shape.dims[1];
    pippin_value *embedding = cut ? pippin_build_slice(&builder, whole, 1, 0, sentence.kept_dimensions) : whole;
    pippin_build_output(&builder, PIPPIN_ENCODER_EMBEDDING, embedding);
    PIPPIN_TRY(pippin_builder_status(&builder, err));
    if (options->head) PIPPIN_TRY(add_head(&builder, embedding, options->head, err));
    size_t count = sentence.module_count;
    return describe(graph, &config, &sentence,
                    !cut && count && sentence.modules[count - 1].kind == PIPPIN_SENTENCE_NORMALIZE, err);
}

pippin_status pippin_encoder_read(const char *folder, const pippin_encoder_options *options, pippin_graph **out,
                                  pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_checkpoint checkpoint;
    pippin_status status = pippin_checkpoint_open(&checkpoint, folder, err);
    checkpoint.threads = options->threads;
    if (status == PIPPIN_OK) status = build_graph(&checkpoint, options, *out, err);
    return pippin_checkpoint_finish(&checkpoint, status, out);
}
