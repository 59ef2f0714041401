#include "checkpoint/decision.h"

#include <stdlib.h>

#include "checkpoint/decision_parts.h"
#include "checkpoint/families/family.h"
#include "conventions/decision.h"

enum { KAI_MAX_TOKENS = 8192 };
/* The functions of the published ports. */
#define MASKED_FUNCTIONS "L256_N32,L512_N64,L1024_N128,L2048_N256"
#define SEGMENTED_FUNCTIONS "S128_C256_N32,S256_C512_N64,S512_C768_N96,S512_C1024_N128,S1024_C1024_N128"

bool pippin_decision_sizes(const char *name, const char *letters, int32_t *sizes) {
    for (size_t i = 0; letters[i]; i++) {
        if ((i && *name++ != '_') || *name++ != letters[i] || *name < '1' || *name > '9') return false;
        char *end;
        long long size = strtoll(name, &end, 10);
        sizes[i] = pippin_saturate_int32(size);
        name = end;
    }
    return !*name;
}

pippin_value *pippin_decision_embed(const pippin_decision_parts *parts, pippin_value *ids) {
    pippin_backbone *backbone = parts->backbone;
    int64_t rows = backbone->config->vocabulary, columns = backbone->config->hidden;
    const char *module = backbone->config->modules.embedding;
    /* Nothing multiplies by the table, so to run it is only read in place. */
    pippin_value *table = parts->options->fixed
                              ? pippin_backbone_matrix(backbone, module, rows, columns)
                              : pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(rows, columns));
    return pippin_backbone_embed(backbone, table, ids);
}

static pippin_status build_masked(const pippin_decision_parts *parts, const char *name) {
    pippin_backbone *backbone = parts->backbone;
    pippin_builder *builder = backbone->builder;
    int32_t limit = parts->config->max_tokens ? (int32_t)parts->config->max_tokens : KAI_MAX_TOKENS;
    int32_t sizes[] = {limit, 0};
    if (parts->options->fixed && (!pippin_decision_sizes(name, "LN", sizes) || sizes[0] > limit || sizes[1] < 2 ||
                                  sizes[1] > PIPPIN_DECISION_MAX_SLOTS))
        return pippin_fail(backbone->err, PIPPIN_ERR_ARGUMENT,
                           "'%.100s' is not a function like L256_N32, with at most %d tokens and 2 to %d options", name,
                           limit, PIPPIN_DECISION_MAX_SLOTS);
    int64_t most = sizes[0], least = parts->options->fixed ? most : 1;
    pippin_shape lower = PIPPIN_SHAPE(1, least), upper = PIPPIN_SHAPE(1, most);
    pippin_value *ids = pippin_build_input(builder, PIPPIN_MASKED_TOKENS, PIPPIN_INT32, lower, upper);
    pippin_value *positions = pippin_build_input(builder, PIPPIN_MASKED_POSITIONS, PIPPIN_INT32, lower, upper);
    backbone->full.mask = pippin_build_input(builder, PIPPIN_MASKED_MASK, PIPPIN_FP16, PIPPIN_SHAPE(1, 1, least, least),
                                             PIPPIN_SHAPE(1, 1, most, most));
    if (backbone->config->recurrent_layers) {
        pippin_value *prefix =
            pippin_build_input(builder, PIPPIN_MASKED_PREFIX_LENGTH, PIPPIN_INT32, PIPPIN_SHAPE(1), PIPPIN_SHAPE(1));
        backbone->recurrence.prefix = prefix;
        backbone->recurrence.starts =
            pippin_build_cast(builder, pippin_build_binary(builder, "equal", positions, prefix), PIPPIN_INT32);
    }
    pippin_backbone_set_positions(backbone, positions, sizes[0], sizes[0]);
    pippin_decision_head(parts, pippin_backbone_layers(backbone, pippin_decision_embed(parts, ids)), 0, sizes[1]);
    return pippin_backbone_status(backbone);
}

static pippin_status build_functions(const pippin_decision_parts *parts, bool segmented, pippin_error *err) {
    const pippin_decision_options *options = parts->options;
    pippin_builder *builder = parts->backbone->builder;
    pippin_graph *graph = builder->graph;
    const char *published = segmented ? SEGMENTED_FUNCTIONS : MASKED_FUNCTIONS;
    const char *list = !options->fixed ? "main" : options->functions ? options->functions : published;
    do {
        list += strspn(list, ", ");
        size_t size = strcspn(list, ", ");
        const char *name = pippin_arena_copy(&graph->arena, list, size);
        if (!name) return pippin_fail_nomem(err);
        if (pippin_graph_function(graph, name))
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the function %s is named twice", name);
        if (graph->function_count == PIPPIN_DECISION_MAX_FUNCTIONS)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "more than %d functions", PIPPIN_DECISION_MAX_FUNCTIONS);
        pippin_build_function(builder, name, PIPPIN_CHECKPOINT_OPSET);
        PIPPIN_TRY(segmented ? pippin_decision_build_segmented(parts, name) : build_masked(parts, name));
        list += size;
    } while (list[strspn(list, ", ")]);
    return PIPPIN_OK;
}

/* The caller closes both checkpoints. */
static pippin_status build_graph(const char *folder, const pippin_decision_options *options, pippin_graph *graph,
                                 pippin_checkpoint *weights, pippin_checkpoint *head, pippin_error *err) {
    pippin_decision_config config;
    PIPPIN_TRY(pippin_checkpoint_open(head, folder, err));
    PIPPIN_TRY(pippin_decision_config_read(&head->arena, folder, false, &config, err));
    if (!config.family)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: the architecture '%.200s' is not supported",
                           config.config_path, config.architecture ? config.architecture : "");
    PIPPIN_TRY(pippin_checkpoint_open(weights, config.backbone_folder, err));
    pippin_model_config shape;
    PIPPIN_TRY(pippin_checkpoint_model(weights, &shape, err));
    if (strcmp(shape.model_type, config.family->model.model_type) != 0)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: a %s backbone does not suit the architecture '%s'",
                           weights->config_path, shape.model_type, config.architecture);
    if (shape.window || shape.rope.scaling == PIPPIN_ROPE_YARN || shape.rope.scaling == PIPPIN_ROPE_LONG)
        return pippin_fail(
            err, PIPPIN_ERR_UNSUPPORTED, "%s: %s not supported in a decision model", weights->config_path,
            shape.window ? "a sliding window (sliding_window) is" : "the RoPE types yarn and longrope are");
    PIPPIN_TRY(pippin_checkpoint_map(weights, graph, NULL, err));
    PIPPIN_TRY(pippin_checkpoint_map(head, graph, config.head_name, err));

    pippin_builder builder = {.graph = graph};
    bool segmented = shape.recurrent_layers && options->fixed;
    if (segmented) {
        const char *theta = pippin_arena_format(&graph->arena, "%.17g", shape.rope.theta);
        builder.failed |= !theta || !pippin_graph_set_metadata(graph, PIPPIN_ROPE_THETA_KEY, theta);
    }
    pippin_backbone backbone = pippin_backbone_of(&builder, weights, &shape, options->quantize, err);
    pippin_decision_parts parts = {.config = &config, .options = options, .backbone = &backbone, .head = head};
    PIPPIN_TRY(build_functions(&parts, segmented, err));
    PIPPIN_TRY(pippin_checkpoint_check_all_used(weights, err));
    return pippin_checkpoint_check_all_used(head, err);
}

pippin_status pippin_decision_read(const char *folder, const pippin_decision_options *options, pippin_graph **out,
                                   pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_checkpoint weights = {0}, head = {0};
    pippin_status status = build_graph(folder, options, *out, &weights, &head, err);
    pippin_checkpoint_close(&weights);
    return pippin_checkpoint_finish(&head, status, out);
}
