#include "checkpoint/language_model.h"

#include <stdio.h>

#include "checkpoint/backbone.h"
#include "conventions/convention.h"

#define BLOCKED (-1e4f)

static pippin_status choose_lengths(const pippin_model_config *config, pippin_checkpoint_options *options,
                                    pippin_error *err) {
    int32_t limit = options->stateless ? PIPPIN_MAX_STATELESS_CONTEXT : PIPPIN_MAX_CONTEXT;
    int32_t usual = options->stateless ? PIPPIN_DEFAULT_STATELESS_CONTEXT : PIPPIN_DEFAULT_CONTEXT;
    if (options->context < 0 || options->max_query_length < 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the context and the query length cannot be negative");
    if (options->context > limit)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a context of %d tokens is past the limit of %d", options->context,
                           limit);
    if (!options->context) options->context = (int32_t)pippin_min(usual, config->max_positions);
    if (!options->max_query_length) options->max_query_length = PIPPIN_DEFAULT_QUERY_LENGTH;
    options->max_query_length = (int32_t)pippin_min(options->max_query_length, options->context);
    return PIPPIN_OK;
}

static pippin_dtype cache_dtype(const pippin_checkpoint_options *options) {
    return options->int8_cache ? PIPPIN_INT8 : PIPPIN_FP16;
}

static pippin_shape cache_shape(const pippin_model_config *config, pippin_dtype dtype, int32_t context) {
    const pippin_layer *layer = config->layers; /* All have the sizes of attention, whatever their mixer. */
    return PIPPIN_SHAPE(config->layer_count - config->recurrent_layers, 1, layer->kv_heads, context,
                        (int64_t)pippin_cache_row_size(dtype, (size_t)layer->head_size));
}

static pippin_value *count_up(pippin_builder *builder, pippin_value *begin, pippin_value *end, int64_t length) {
    return pippin_build(builder, "range_1d", (pippin_type){PIPPIN_INT32, PIPPIN_SHAPE(length)},
                        PIPPIN_ARGS({"start", begin}, {"end", end}, {"step", pippin_build_int(builder, 1)}));
}

/* As many as `ids`, in a form whose shape follows theirs both in a graph's types and while running. */
static pippin_value *positions_like(pippin_builder *builder, pippin_value *ids, pippin_value *begin) {
    pippin_value *ones = pippin_build(builder, "fill_like", pippin_type_of(ids),
                                      PIPPIN_ARGS({"ref_tensor", ids}, {"value", pippin_build_int(builder, 1)}));
    pippin_value *counted = pippin_build(builder, "cumsum", pippin_type_of(ids),
                                         PIPPIN_ARGS({"x", ones}, {"axis", pippin_build_int(builder, 1)},
                                                     {"exclusive", pippin_build_bool(builder, true)}));
    return pippin_build_binary(builder, "add", counted, begin);
}

/* These two declare the inputs, tell the backbone what attention sees, and return the token ids. */
static pippin_value *stateful_inputs(pippin_backbone *backbone, pippin_dtype cache, int32_t context, int32_t query,
                                     bool fixed) {
    pippin_builder *builder = backbone->builder;
    const pippin_port *ports = pippin_convention_for(true, backbone->config->recurrent_layers)->ports;
    int32_t least = fixed ? query : 1;
    pippin_value *ids = pippin_build_input(builder, ports[PIPPIN_ROLE_TOKENS].name, PIPPIN_INT32,
                                           PIPPIN_SHAPE(1, least), PIPPIN_SHAPE(1, query));
    pippin_value *mask = pippin_build_input(builder, ports[PIPPIN_ROLE_CAUSAL_MASK].name, PIPPIN_FP16,
                                            PIPPIN_SHAPE(1, 1, least, least), PIPPIN_SHAPE(1, 1, query, context));
    backbone->cache.keys =
        pippin_build_state(builder, ports[PIPPIN_ROLE_KEYS].name, cache, cache_shape(backbone->config, cache, context));
    backbone->cache.values = pippin_build_state(builder, ports[PIPPIN_ROLE_VALUES].name, cache,
                                                cache_shape(backbone->config, cache, context));
    backbone->cache.layers_used = 0;
    backbone->recurrence.carried = true;
    if (fixed)
        backbone->recurrence.length = pippin_build_input(builder, ports[PIPPIN_ROLE_VALID_LENGTH].name, PIPPIN_INT32,
                                                         PIPPIN_SHAPE(1), PIPPIN_SHAPE(1));

    builder->label = "positions";
    pippin_value *end = backbone->cache.end = pippin_build_size(builder, mask, -1);
    pippin_value *begin = backbone->cache.begin =
        pippin_build_binary(builder, "sub", end, pippin_build_size(builder, ids, -1));
    pippin_value *positions = least == query
                                  ? positions_like(builder, ids, begin)
                                  : pippin_build_expand_dims(builder, count_up(builder, begin, end, PIPPIN_UNKNOWN), 0);
    /* swift-transformers passes a whole prompt with one row of zeros. */
    builder->label = "mask";
    backbone->mask = pippin_build_causal_mask(builder, mask, positions);
    pippin_backbone_set_positions(backbone, positions, context);
    return ids;
}

static pippin_value *stateless_inputs(pippin_backbone *backbone, int32_t context) {
    pippin_builder *builder = backbone->builder;
    const pippin_port *ports = pippin_convention_for(false, false)->ports;
    pippin_shape row = PIPPIN_SHAPE(1, context), flat = PIPPIN_SHAPE(context), keys = PIPPIN_SHAPE(1, 1, 1, context);
    pippin_value *ids = pippin_build_input(builder, ports[PIPPIN_ROLE_TOKENS].name, PIPPIN_INT32, row, row);
    pippin_value *present = pippin_build_input(builder, ports[PIPPIN_ROLE_PADDING_MASK].name, PIPPIN_INT32, row, row);
    pippin_value *positions = pippin_build_input(builder, ports[PIPPIN_ROLE_POSITIONS].name, PIPPIN_INT32, flat, flat);

    builder->label = "mask";
    pippin_value *zero = pippin_build_int(builder, 0);
    pippin_value *indices = count_up(builder, zero, pippin_build_int(builder, context), context);
    pippin_value *future =
        pippin_build_binary(builder, "greater", indices, pippin_build_expand_dims(builder, indices, 1));
    pippin_value *padding = pippin_build_binary(builder, "equal", pippin_build_reshape(builder, present, keys), zero);
    pippin_value *blocked =
        pippin_build_cast(builder, pippin_build_binary(builder, "logical_or", future, padding), PIPPIN_FP16);
    backbone->mask = pippin_build_binary(builder, "mul", blocked, pippin_build_float(builder, PIPPIN_FP16, BLOCKED));
    pippin_backbone_set_positions(backbone, pippin_build_expand_dims(builder, positions, 0), context);
    return ids;
}

/* The head's tensor lies outside the backbone's prefix. */
static pippin_value *head_matrix(pippin_backbone *backbone) {
    const pippin_model_config *config = backbone->config;
    const char *prefix = backbone->prefix;
    backbone->prefix = "";
    pippin_value *head = pippin_backbone_matrix(backbone, config->modules.head, config->vocabulary, config->hidden);
    backbone->prefix = prefix;
    return head;
}

/* A tied table may be stored under either name, or twice. Two that differ are not tied, as in transformers. */
static void build_logits(pippin_backbone *backbone, pippin_value *ids) {
    const pippin_model_config *config = backbone->config;
    pippin_checkpoint *checkpoint = backbone->checkpoint;
    const char *embedding = config->modules.embedding;
    char table_name[128], head_name[128];
    snprintf(table_name, sizeof table_name, "%s%s.weight", backbone->prefix, embedding);
    snprintf(head_name, sizeof head_name, "%s.weight", config->modules.head);
    bool has_head = pippin_checkpoint_has(checkpoint, head_name);
    bool head_only = config->tied && has_head && !pippin_checkpoint_has(checkpoint, table_name);
    bool tied = config->tied && (!has_head || head_only || pippin_checkpoint_equal(checkpoint, table_name, head_name));
    if (tied) pippin_checkpoint_skip(checkpoint, head_name, head_name);

    pippin_value *table = head_only ? head_matrix(backbone)
                                    : pippin_backbone_matrix(backbone, embedding, config->vocabulary, config->hidden);
    pippin_value *hidden = pippin_backbone_layers(backbone, pippin_backbone_embed(backbone, table, ids));
    pippin_value *head = tied ? table : head_matrix(backbone);
    backbone->builder->label = config->modules.head;
    pippin_build_output(backbone->builder, PIPPIN_LOGITS, pippin_build_linear(backbone->builder, hidden, head, NULL));
}

static bool skip_other_models(pippin_checkpoint *checkpoint, const pippin_model_config *config, pippin_graph *graph) {
    const char *const *prefixes = config->modules.ignored, *list = "";
    for (size_t i = 0; list && i < PIPPIN_COUNT(config->modules.ignored) && prefixes[i]; i++) {
        size_t count = pippin_checkpoint_skip(checkpoint, prefixes[i], "");
        if (count)
            list =
                pippin_arena_format(&checkpoint->arena, "%s%s%s* (%zu)", list, *list ? ", " : "", prefixes[i], count);
    }
    return list && (!*list || pippin_graph_set_metadata(graph, PIPPIN_SKIPPED_KEY, list));
}

static void build_functions(pippin_backbone *backbone, const pippin_checkpoint_options *options) {
    pippin_builder *builder = backbone->builder;
    int32_t context = options->context, query = options->max_query_length;
    if (options->stateless || !options->fixed || !backbone->config->recurrent_layers) {
        pippin_build_function(builder, "main", PIPPIN_CHECKPOINT_OPSET);
        if (builder->failed) return;
        build_logits(backbone, options->stateless
                                   ? stateless_inputs(backbone, context)
                                   : stateful_inputs(backbone, cache_dtype(options), context, query, false));
        return;
    }
    builder->failed |= !pippin_graph_set_metadata(builder->graph, PIPPIN_ANY_LENGTH_KEY, "true");
    for (int decode = 0; decode <= 1; decode++) {
        pippin_build_function(builder, decode ? "decode" : "prefill", PIPPIN_CHECKPOINT_OPSET);
        if (builder->failed) return;
        build_logits(backbone,
                     stateful_inputs(backbone, cache_dtype(options), context + query - 1, decode ? 1 : query, true));
    }
}

static pippin_status build_graph(pippin_checkpoint *checkpoint, pippin_checkpoint_options options, pippin_graph *graph,
                                 pippin_error *err) {
    pippin_model_config config;
    PIPPIN_TRY(pippin_checkpoint_model(checkpoint, &config, err));
    PIPPIN_TRY(choose_lengths(&config, &options, err));
    pippin_shape cache = cache_shape(&config, cache_dtype(&options), options.context);
    if (!pippin_shape_is_concrete(&cache))
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: a cache of the shape %s is too large", checkpoint->config_path,
                           pippin_shape_format(&cache).text);
    PIPPIN_TRY(pippin_checkpoint_map(checkpoint, graph, NULL, err));
    pippin_checkpoint_skip(checkpoint, "", "rotary_emb.inv_freq"); /* Old checkpoints store it; the config decides. */

    pippin_builder builder = {.graph = graph, .failed = !skip_other_models(checkpoint, &config, graph)};
    pippin_backbone backbone = pippin_backbone_of(&builder, checkpoint, &config, options.quantize, err);
    build_functions(&backbone, &options);
    PIPPIN_TRY(pippin_backbone_status(&backbone));
    return pippin_checkpoint_check_all_used(checkpoint, err);
}

pippin_status pippin_checkpoint_read(const char *folder, const pippin_checkpoint_options *options, pippin_graph **out,
                                     pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_checkpoint checkpoint;
    pippin_status status = options->random_weights ? pippin_checkpoint_open_random(&checkpoint, folder, *out, err)
                                                   : pippin_checkpoint_open(&checkpoint, folder, err);
    if (status == PIPPIN_OK) status = build_graph(&checkpoint, *options, *out, err);
    return pippin_checkpoint_finish(&checkpoint, status, out);
}
