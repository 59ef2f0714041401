/* A decision checkpoint to a release like the published ports': one package of several functions, and its settings. */
#include <stdlib.h>

#include "checkpoint/decision.h"
#include "checkpoint/families/family.h"
#include "conventions/decision.h"
#include "pippin/tokenizer.h"
#include "tasks/convert/loss.h"
#include "text/side_files.h"

/* Runtimes only compare costs. This rate gives about the milliseconds published for Kai. */
#define NOMINAL_OPERATIONS_PER_MILLISECOND 1.8e10

static pippin_status check_options(const pippin_conversion *conversion) {
    const pippin_convert_options *options = &conversion->options;
    if (options->stateless || options->max_context_length || options->max_query_length)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "%s: a decision model has no cache, and its sizes are those of its functions",
                           conversion->source);
    if (options->calibrate_self || options->calibration_file || options->int8_table)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "%s: calibration and an int8 table are for language models, not decision models",
                           conversion->source);
    return PIPPIN_OK;
}

/* Those of the products, as a device does them: on every row, padding included. */
static double count_operations(const pippin_function *function) {
    double total = 0;
    for (const pippin_node *node = function->first; node; node = node->next) {
        if (!strcmp(node->op, "attention"))
            total += 4.0 * (double)pippin_shape_count(&pippin_node_arg(node, "query")->type.shape) *
                     (double)pippin_node_arg(node, "key")->type.shape.dims[1];
        if (strcmp(node->op, "linear") != 0 && strcmp(node->op, "gated_mlp") != 0) continue;
        const pippin_shape *x = &node->args[0].value->type.shape;
        for (size_t i = 1; i < node->arg_count; i++)
            total += 2.0 * (double)pippin_shape_product(x, 0, x->rank - 1) *
                     (double)pippin_shape_count(&node->args[i].value->type.shape);
    }
    return total;
}

/* The tokenizer's pad token, else its EOS, else 0. No result depends on it. */
static pippin_status find_pad_id(pippin_conversion *conversion, int32_t *out) {
    const pippin_json *config;
    PIPPIN_TRY(pippin_side_file_read(&conversion->arena, conversion->source, "tokenizer_config.json", &config,
                                     conversion->err));
    const pippin_json *token = pippin_json_get(config, "pad_token");
    if (!pippin_json_is_set(token)) token = pippin_json_get(config, "eos_token");
    token = pippin_token_content(token);

    pippin_tokenizer *tokenizer;
    PIPPIN_TRY(pippin_tokenizer_open(conversion->source, &tokenizer, conversion->err));
    int32_t id = token ? pippin_tokenizer_token_id(tokenizer, token->text, token->count) : -1;
    pippin_tokenizer_close(tokenizer);
    *out = id < 0 ? 0 : id;
    return PIPPIN_OK;
}

/* A hybrid's runtime works out the rotation itself. */
static void put_rope(pippin_json_writer *json, const pippin_family *family, const pippin_graph *graph) {
    const char *text = pippin_graph_metadata(graph, PIPPIN_ROPE_THETA_KEY);
    if (!text) return;
    pippin_json_put_string(json, "backbone", family->model.model_type);
    pippin_json_begin_object(json, "rope");
    pippin_json_put_int(
        json, "rotary_dim",
        pippin_features_find(&graph->functions->inputs, pippin_segmented_names[PIPPIN_SEGMENTED_COS])->shape.dims[1]);
    pippin_json_put_float(json, "rope_theta", strtod(text, NULL));
    pippin_json_end_object(json);
}

static pippin_status add_release_config(pippin_conversion *conversion, const pippin_decision_config *config,
                                        const pippin_graph *graph) {
    int32_t pad_id;
    PIPPIN_TRY(find_pad_id(conversion, &pad_id));
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text, .indent = 2};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "model_name", config->name ? config->name : conversion->source_name);
    pippin_json_put_string(&json, "package", conversion->name);
    pippin_json_put_int(&json, "pad_token_id", pad_id);
    if (config->max_tokens) pippin_json_put_int(&json, "max_input_tokens", (int64_t)config->max_tokens);
    put_rope(&json, config->family, graph);
    pippin_json_begin_object(&json, "functions");
    for (const pippin_function *at = graph->functions; at < graph->functions + graph->function_count; at++)
        pippin_json_put_float(&json, at->name, count_operations(at) / NOMINAL_OPERATIONS_PER_MILLISECOND);
    pippin_json_end_object(&json);
    pippin_json_put_string(&json, "function_costs", "milliseconds at a nominal 18 TFLOPS; computed, not timed");
    if (config->temperatures[0] != 0) {
        pippin_json_begin_object(&json, "temperature_by_type");
        for (int type = 0; type < PIPPIN_QUESTION_TYPES; type++)
            pippin_json_put_float(&json, pippin_question_type_names[type], config->temperatures[type]);
        pippin_json_end_object(&json);
    }
    pippin_json_end_object(&json);
    pippin_buffer_add_byte(&text, '\n');
    return pippin_release_add_text(&conversion->release, PIPPIN_DECISION_RELEASE_CONFIG, &text, conversion->err);
}

/* Not config.json or the manifest, which point at weights that a release lacks. */
static pippin_status copy_settings(pippin_conversion *conversion, const pippin_decision_config *config) {
    pippin_release *release = &conversion->release;
    if (config->score_bias_path)
        PIPPIN_TRY(pippin_release_copy(release, PIPPIN_DECISION_SCORE_BIAS, config->score_bias_path, conversion->err));
    return pippin_release_copy(release, PIPPIN_DECISION_CONFIG, config->config_path, conversion->err);
}

static pippin_status stage(pippin_conversion *conversion, pippin_graph *graph) {
    pippin_decision_config config;
    PIPPIN_TRY(pippin_decision_config_read(&conversion->arena, conversion->source, false, &config, conversion->err));
    PIPPIN_TRY(pippin_decision_check_hashes(&config, conversion->export.compute->pool, conversion->err));
    PIPPIN_TRY(add_release_config(conversion, &config, graph));
    PIPPIN_TRY(copy_settings(conversion, &config));
    PIPPIN_TRY(pippin_release_check(&conversion->release, conversion->err));
    return pippin_conversion_write_package(conversion, graph, NULL);
}

static pippin_status convert(pippin_conversion *conversion) {
    PIPPIN_TRY(check_options(conversion));
    pippin_quantize asked = conversion->options.quantize;
    pippin_decision_options options = {
        .quantize = asked ? asked : PIPPIN_QUANTIZE_FP16, .fixed = true, .functions = conversion->options.functions};
    pippin_graph *graph;
    PIPPIN_TRY(pippin_decision_read(conversion->source, &options, &graph, conversion->err));
    pippin_status status = stage(conversion, graph);
    pippin_graph_destroy(graph);
    return status == PIPPIN_OK ? pippin_measure_decision_model(conversion) : status;
}

const pippin_source_kind pippin_decision_source = {.name = "decision",
                                                   .accepts = pippin_is_decision_checkpoint,
                                                   .reads = PIPPIN_COMPANION_TOKENIZER | PIPPIN_COMPANION_DECISION,
                                                   .convert = convert};
