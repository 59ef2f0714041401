/* A model's report. It works on its own copy of the graph, so it shows the same whether or not the model has run. */
#include <stdlib.h>

#include "graph/match.h"
#include "model/model.h"
#include "ops/strided.h"
#include "tasks/inspect/weights.h"

static void put_decoder(pippin_json_writer *json, const pippin_decoder *decoder) {
    if (!decoder) {
        pippin_json_put_null(json, "decoder");
        return;
    }
    pippin_json_begin_object(json, "decoder");
    pippin_json_put_string(json, "convention", decoder->ports->convention->name);
    pippin_json_put_int(json, "context", (int64_t)decoder->context);
    pippin_json_put_int(json, "chunk", (int64_t)decoder->chunk);
    pippin_json_put_int(json, "vocab_size", (int64_t)decoder->vocab_size);
    pippin_json_end_object(json);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static pippin_status put_op_counts(pippin_json_writer *json, const char *key, const pippin_function *function,
                                   pippin_error *err) {
    pippin_buffer list = {0};
    for (const pippin_node *node = function->first; node; node = node->next)
        pippin_buffer_add(&list, &node->op, sizeof node->op);
    const char **names = (void *)list.data;
    size_t count = list.size / sizeof *names;
    if (count) qsort(names, count, sizeof *names, compare_names);
    pippin_json_begin_object(json, key);
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && !strcmp(names[begin], names[end])) end++;
        pippin_json_put_int(json, names[begin], (int64_t)(end - begin));
    }
    pippin_json_end_object(json);
    pippin_status status = pippin_buffer_status(&list, err);
    pippin_buffer_free(&list);
    return status;
}

static bool is_minus_one(const pippin_value *value) {
    return value && value->data && pippin_dtype_is_float(value->type.dtype) &&
           pippin_shape_count(&value->type.shape) == 1 && pippin_array_float(pippin_value_array(value), 0) == -1;
}

/* A rotation joins the negated second half of a head to the first. */
static bool joins_negated_half(const pippin_node *node) {
    const pippin_value *first = pippin_node_arg(node, "values");
    const pippin_node *negation = first ? first->producer : NULL;
    return negation && !strcmp(negation->op, "mul") &&
           (is_minus_one(pippin_node_arg(negation, "x")) || is_minus_one(pippin_node_arg(negation, "y")));
}

static bool is_made_by(const pippin_value *value, const char *op) {
    return pippin_match(pippin_match_reshaped(value), op);
}

/* Or it joins a cos - b sin to b cos + a sin. */
static bool is_rotation(const pippin_node *node) {
    const pippin_node *real = pippin_match(pippin_match_reshaped(pippin_node_arg(node, "values")), "sub");
    return joins_negated_half(node) ||
           (is_made_by(pippin_node_arg(real, "x"), "mul") && is_made_by(pippin_node_arg(real, "y"), "mul"));
}

static bool is_norm(const pippin_node *node) {
    return !strcmp(node->op, "rsqrt") || is_made_by(pippin_node_arg(node, "x"), "concat");
}

static bool attends_with_one_head(const pippin_node *node) {
    const pippin_value *first = pippin_match_reshaped(pippin_node_arg(node, "values"));
    return is_made_by(first, "attention") || is_made_by(first, "cached_attention");
}

static bool reads_copied_heads(const pippin_node *node) {
    const pippin_value *key = pippin_node_arg(node, "key");
    for (int depth = 0; depth < 8 && (pippin_match(key, "transpose") || pippin_match(key, "reshape")); depth++)
        key = pippin_node_arg(key->producer, "x");
    return pippin_match(key, "tile");
}

/* Plain ops that fusion would have absorbed, had it recognised what they belong to. */
static const struct {
    const char *kind, *ops[2];
    bool (*confirm)(const pippin_node *node);
    bool only_in_decoders; /* Other models have these ops for other purposes. */
} leftovers[] = {
    {.kind = "rms_norm", .ops = {"rsqrt", "layer_norm"}, .confirm = is_norm},
    {.kind = "rope", .ops = {"concat", "stack"}, .confirm = is_rotation},
    {.kind = "attention", .ops = {"softmax", "scaled_dot_product_attention"}},
    {.kind = "attention_heads", .ops = {"concat"}, .confirm = attends_with_one_head},
    {.kind = "grouped_heads", .ops = {"attention"}, .confirm = reads_copied_heads},
    {.kind = "gated_mlp", .ops = {"silu"}},
    {.kind = "gated_delta", .ops = {"softplus"}, .only_in_decoders = true},
    {.kind = "state_update", .ops = {"write_state"}},
    {.kind = "cache_write", .ops = {"state_update"}, .only_in_decoders = true},
    {.kind = "cache_read", .ops = {"read_state", "state_slice"}, .only_in_decoders = true},
};

static bool is_leftover(size_t kind, const pippin_node *node) {
    for (size_t i = 0; i < PIPPIN_COUNT(leftovers[kind].ops); i++)
        if (leftovers[kind].ops[i] && !strcmp(node->op, leftovers[kind].ops[i]))
            return !leftovers[kind].confirm || leftovers[kind].confirm(node);
    return false;
}

static void put_leftover(pippin_json_writer *json, const char *kind, int64_t count, const pippin_node *first) {
    if (!first) return;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "kind", kind);
    pippin_json_put_int(json, "count", count);
    pippin_json_put_string(json, "first", pippin_node_label(first));
    pippin_json_end_object(json);
}

static void put_unfused(pippin_json_writer *json, const pippin_function *function, bool decodes,
                        const pippin_node *obstacle) {
    pippin_json_begin_array(json, "unfused");
    for (size_t kind = 0; kind < PIPPIN_COUNT(leftovers); kind++) {
        const pippin_node *first = NULL;
        int64_t count = 0;
        for (const pippin_node *node = function->first; node; node = node->next)
            if (is_leftover(kind, node) && !count++) first = node;
        if (decodes || !leftovers[kind].only_in_decoders) put_leftover(json, leftovers[kind].kind, count, first);
    }
    put_leftover(json, "prompt_rows", 1, obstacle);
    pippin_json_end_array(json);
}

typedef struct {
    const pippin_model *model;
    pippin_graph *graph;
    pippin_engine *engine;
    pippin_json_writer json;
} inspection;

static pippin_status put_function(inspection *work, pippin_function *function, pippin_error *err) {
    pippin_json_writer *json = &work->json;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "name", function->name);
    pippin_json_put_int(json, "opset", function->opset);
    pippin_decoder decoder;
    pippin_widened wide = {0};
    bool decodes = pippin_decoder_bind(work->graph, function, 0, &decoder, NULL) == PIPPIN_OK;
    if (decodes && work->model->passes == PIPPIN_PASSES_ALL)
        PIPPIN_TRY(pippin_decoder_widen(&decoder, work->graph, &wide, err));
    put_decoder(json, decodes ? &decoder : NULL);
    pippin_features_put(json, "inputs", &function->inputs);
    pippin_features_put(json, "states", &function->states);
    pippin_features_put(json, "outputs", &function->outputs);
    PIPPIN_TRY(put_op_counts(json, "ops_before", function, err));
    if (wide.function) function = wide.function;
    pippin_program *program; /* Only for the passes and the compiler's checks. */
    PIPPIN_TRY(pippin_program_compile(work->engine, work->graph, function, work->model->passes, &program, err));
    pippin_error refusal;
    bool taken = pippin_engine_check(work->model->engine, program, &refusal) == PIPPIN_OK;
    pippin_program_destroy(program);
    pippin_json_put_string(json, "device_refusal", taken ? NULL : refusal.message);
    PIPPIN_TRY(put_op_counts(json, "ops_after", function, err));
    put_unfused(json, function, decodes, wide.obstacle);
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

static pippin_status put_model(inspection *work, pippin_error *err) {
    const pippin_model_info *info = &work->model->info;
    PIPPIN_TRY(pippin_model_read_graph(work->model, &work->graph, err));
    PIPPIN_TRY(pippin_engine_open(1, work->model->options.math, &work->engine, err));
    pippin_graph *graph = work->graph;
    pippin_json_writer *json = &work->json;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "path", info->path);
    pippin_json_put_string(json, "kind", info->is_package ? "package" : "checkpoint");
    pippin_json_put_string(json, "device", info->device);
    pippin_json_put_int(json, "specification", graph->specification);
    pippin_json_put_string(json, "default_function", pippin_graph_function(graph, NULL)->name);
    pippin_json_put_string(json, "tokenizer", info->tokenizer_folder);
    pippin_json_begin_object(json, "metadata");
    for (size_t i = 0; i < graph->metadata_count; i++)
        pippin_json_put_string(json, graph->metadata[i].key, graph->metadata[i].value);
    pippin_json_end_object(json);
    PIPPIN_TRY(pippin_report_weights(json, graph, err));
    pippin_json_put_int(json, "state_bytes", (int64_t)info->state_bytes);
    pippin_json_begin_array(json, "functions");
    for (size_t i = 0; i < graph->function_count; i++) PIPPIN_TRY(put_function(work, &graph->functions[i], err));
    pippin_json_end_array(json);
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

pippin_status pippin_model_inspect(const pippin_model *model, char **json, pippin_error *err) {
    *json = NULL;
    pippin_buffer text = {0};
    inspection work = {.model = model, .json = {.out = &text}};
    pippin_status status = pippin_model_blame(model, put_model(&work, err), err);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&text, json, err);
    pippin_engine_destroy(work.engine);
    pippin_graph_destroy(work.graph);
    pippin_buffer_free(&text);
    return status;
}
