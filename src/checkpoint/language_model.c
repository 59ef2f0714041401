#include "checkpoint/language_model.h"

#include <stdio.h>

#include "checkpoint/backbone.h"
#include "conventions/split.h"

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
    if (config->modules.positions && options->context > config->max_positions)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a context of %d tokens is past the model's %d learned positions",
                           options->context, config->max_positions);
    if (!options->context) options->context = (int32_t)pippin_min(usual, config->max_positions);
    if (!options->max_query_length) options->max_query_length = PIPPIN_DEFAULT_QUERY_LENGTH;
    options->max_query_length = (int32_t)pippin_min(options->max_query_length, options->context);
    return PIPPIN_OK;
}

static pippin_dtype cache_dtype(const pippin_checkpoint_options *options) {
    return options->int8_cache ? PIPPIN_INT8 : PIPPIN_FP16;
}

static bool has_own_keys(const pippin_layer *layer) {
    return (layer->type == PIPPIN_FULL_ATTENTION || layer->type == PIPPIN_SLIDING_ATTENTION) && !layer->shares_kv;
}

/* One pair of states holds every layer, unless the sliding ones have other sizes; then they get the second. Returns
 * the number of pairs. */
static int cache_shapes(const pippin_model_config *config, pippin_dtype dtype, int32_t slots, pippin_shape out[2]) {
    pippin_shape *full = &out[0], *sliding = &out[1];
    *full = *sliding = (pippin_shape){0};
    for (const pippin_layer *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        pippin_shape *shape = layer->type == PIPPIN_SLIDING_ATTENTION ? sliding : full;
        int64_t layers = shape->dims[0] + 1, row = (int64_t)pippin_cache_row_size(dtype, (size_t)layer->head_size);
        if (has_own_keys(layer)) *shape = PIPPIN_SHAPE(layers, 1, layer->kv_heads, slots, row);
    }
    if (full->rank && sliding->rank && (full->dims[2] != sliding->dims[2] || full->dims[4] != sliding->dims[4]))
        return 2;
    int64_t layers = full->dims[0] + sliding->dims[0];
    if (!full->rank) *full = *sliding;
    full->dims[0] = layers;
    return 1;
}

static void declare_caches(pippin_backbone *backbone, const pippin_port *ports, pippin_dtype dtype, int32_t slots) {
    const char *const names[][2] = {{ports[PIPPIN_ROLE_KEYS].name, ports[PIPPIN_ROLE_VALUES].name},
                                    {"key" PIPPIN_SLIDING_CACHE, "value" PIPPIN_SLIDING_CACHE}};
    pippin_shape shapes[2];
    int pairs = cache_shapes(backbone->config, dtype, slots, shapes);
    for (int i = 0; i < pairs; i++) {
        struct pippin_layer_cache *cache = &backbone->caches[i];
        cache->keys = pippin_build_state(backbone->builder, names[i][0], dtype, shapes[i]);
        cache->values = pippin_build_state(backbone->builder, names[i][1], dtype, shapes[i]);
        cache->layers_used = 0;
    }
    backbone->full.cache = &backbone->caches[0];
    backbone->sliding.cache = &backbone->caches[pairs - 1];
}

/* 0 where the window hides nothing within the context. */
static int32_t window_of(const pippin_model_config *config, int32_t context) {
    return config->window < context ? config->window : 0;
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

/* These three declare the inputs, tell the backbone what attention sees, and return the token ids. */
static pippin_value *stateful_inputs(pippin_backbone *backbone, const pippin_port *ports, pippin_dtype cache,
                                     int32_t context, int32_t slots, int32_t query, bool fixed) {
    pippin_builder *builder = backbone->builder;
    int32_t least = fixed ? query : 1;
    pippin_value *ids = pippin_build_input(builder, ports[PIPPIN_ROLE_TOKENS].name, PIPPIN_INT32,
                                           PIPPIN_SHAPE(1, least), PIPPIN_SHAPE(1, query));
    pippin_value *mask = pippin_build_input(builder, ports[PIPPIN_ROLE_CAUSAL_MASK].name, PIPPIN_FP16,
                                            PIPPIN_SHAPE(1, 1, least, least), PIPPIN_SHAPE(1, 1, query, slots));
    declare_caches(backbone, ports, cache, slots);
    backbone->recurrence.carried = true;
    if (fixed)
        backbone->recurrence.length = pippin_build_input(builder, ports[PIPPIN_ROLE_VALID_LENGTH].name, PIPPIN_INT32,
                                                         PIPPIN_SHAPE(1), PIPPIN_SHAPE(1));

    builder->label = "positions";
    pippin_value *end = backbone->length = backbone->end = pippin_build_size(builder, mask, -1);
    pippin_value *begin = backbone->begin =
        pippin_build_binary(builder, "sub", end, pippin_build_size(builder, ids, -1));
    pippin_value *positions = least == query
                                  ? positions_like(builder, ids, begin)
                                  : pippin_build_expand_dims(builder, count_up(builder, begin, end, PIPPIN_UNKNOWN), 0);
    /* swift-transformers passes a whole prompt with one row of zeros. */
    builder->label = "mask";
    backbone->sliding.mask = backbone->full.mask = pippin_build_causal_mask(builder, mask, positions, NULL);
    int32_t window = window_of(backbone->config, context);
    if (window)
        backbone->sliding.mask = pippin_build_causal_mask(builder, mask, positions, pippin_build_int(builder, window));
    pippin_backbone_set_positions(backbone, positions, context, slots);
    return ids;
}

static pippin_value *hide(pippin_builder *builder, pippin_value *mask, pippin_value *hidden) {
    pippin_value *blocked = pippin_build_float(builder, PIPPIN_FP16, BLOCKED);
    return pippin_build(builder, "select", pippin_type_of(mask),
                        PIPPIN_ARGS({"cond", hidden}, {"a", blocked}, {"b", mask}));
}

static pippin_value *split_inputs(pippin_backbone *backbone, int32_t context, int32_t rows) {
    pippin_builder *builder = backbone->builder;
    const pippin_port *ports = pippin_convention_split()->ports;
    pippin_shape row = PIPPIN_SHAPE(1, rows), flat = PIPPIN_SHAPE(rows), scores = PIPPIN_SHAPE(1, 1, rows, context);
    pippin_value *ids = pippin_build_input(builder, ports[PIPPIN_ROLE_TOKENS].name, PIPPIN_INT32, row, row);
    pippin_value *positions = pippin_build_input(builder, ports[PIPPIN_ROLE_POSITIONS].name, PIPPIN_INT32, flat, flat);
    pippin_value *mask = pippin_build_input(builder, ports[PIPPIN_ROLE_CAUSAL_MASK].name, PIPPIN_FP16, scores, scores);
    backbone->begin =
        pippin_build_input(builder, ports[PIPPIN_ROLE_FIRST_SLOT].name, PIPPIN_INT32, PIPPIN_SHAPE(1), PIPPIN_SHAPE(1));
    pippin_shape pairs[2];
    cache_shapes(backbone->config, PIPPIN_FP16, context, pairs);
    const int64_t *sizes = pairs->dims;
    pippin_value *state = pippin_build_state(builder, PIPPIN_SPLIT_CACHE, PIPPIN_FP16,
                                             PIPPIN_SHAPE(2 * sizes[0], sizes[2], sizes[3], sizes[4]));
    *backbone->caches = (struct pippin_layer_cache){.keys = state, .values = state, .first_values = (int32_t)sizes[0]};
    backbone->sliding.cache = backbone->full.cache = backbone->caches;

    builder->label = "positions";
    backbone->end = pippin_build_binary(builder, "add", backbone->begin, pippin_build_int(builder, rows));
    /* ANEMLL's Swift host opens one slot past the newest token. */
    builder->label = "mask";
    pippin_value *slots = pippin_build_indices(builder, context);
    pippin_value *column = pippin_build_reshape(builder, positions, PIPPIN_SHAPE(1, 1, rows, 1));
    backbone->sliding.mask = backbone->full.mask =
        hide(builder, mask, pippin_build_binary(builder, "greater", slots, column));
    int32_t window = window_of(backbone->config, context);
    if (window) {
        pippin_value *edge = pippin_build_binary(builder, "sub", column, pippin_build_int(builder, window));
        backbone->sliding.mask =
            hide(builder, backbone->full.mask, pippin_build_binary(builder, "less_equal", slots, edge));
    }
    pippin_backbone_set_positions(backbone, pippin_build_expand_dims(builder, positions, 0), context, context);
    return ids;
}

static pippin_value *additive_mask(pippin_builder *builder, pippin_value *blocked) {
    pippin_value *ones = pippin_build_cast(builder, blocked, PIPPIN_FP16);
    return pippin_build_binary(builder, "mul", ones, pippin_build_float(builder, PIPPIN_FP16, BLOCKED));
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
    pippin_value *column = pippin_build_expand_dims(builder, indices, 1);
    pippin_value *future = pippin_build_binary(builder, "greater", indices, column);
    pippin_value *padding = pippin_build_binary(builder, "equal", pippin_build_reshape(builder, present, keys), zero);
    pippin_value *blocked = pippin_build_binary(builder, "logical_or", future, padding);
    backbone->sliding.mask = backbone->full.mask = additive_mask(builder, blocked);
    int32_t window = window_of(backbone->config, context);
    if (window) {
        pippin_value *edge = pippin_build_binary(builder, "sub", column, pippin_build_int(builder, window));
        pippin_value *past = pippin_build_binary(builder, "less_equal", indices, edge);
        backbone->sliding.mask = additive_mask(builder, pippin_build_binary(builder, "logical_or", blocked, past));
    }
    pippin_backbone_set_positions(backbone, pippin_build_expand_dims(builder, positions, 0), context, context);
    return ids;
}

/* The head's tensor lies beside the backbone's module. */
static const char *head_prefix(const pippin_backbone *backbone) {
    return strcmp(backbone->prefix, "language_model.model.") != 0 ? "" : "language_model.";
}

static pippin_value *head_matrix(pippin_backbone *backbone) {
    const pippin_model_config *config = backbone->config;
    const char *prefix = backbone->prefix;
    backbone->prefix = head_prefix(backbone);
    pippin_value *head = pippin_backbone_matrix(backbone, config->modules.head, config->vocabulary, config->hidden);
    backbone->prefix = prefix;
    return head;
}

static pippin_value *capped(pippin_builder *builder, pippin_value *logits, double cap) {
    if (cap == 0) return logits;
    pippin_value *limit = pippin_build_float(builder, PIPPIN_FP32, (float)cap);
    pippin_value *share = pippin_build_unary(builder, "tanh", pippin_build_binary(builder, "real_div", logits, limit));
    return pippin_build_binary(builder, "mul", share, limit);
}

/* The model's own layer and final norm once more, over each token's embedding and the hidden state before it. */
static pippin_value *mtp_layer(pippin_backbone *backbone, pippin_value *embedded, pippin_value *before) {
    const char *prefix = backbone->prefix;
    backbone->prefix = backbone->config->modules.mtp;
    pippin_value *both[2];
    both[0] = pippin_backbone_norm(backbone, "pre_fc_norm_embedding", embedded);
    both[1] = pippin_backbone_norm(backbone, "pre_fc_norm_hidden", before);
    pippin_value *x = pippin_build_concat(backbone->builder, both, PIPPIN_COUNT(both), -1);
    x = pippin_backbone_layers(backbone, pippin_backbone_linear(backbone, "fc", x, backbone->config->hidden, false));
    backbone->prefix = prefix;
    return x;
}

/* Returns the stream after the final norm. `before` is NULL but for an MTP head.
 * A tied table may be stored under either name, or twice. Two that differ are not tied, as in transformers. */
static pippin_value *build_logits(pippin_backbone *backbone, pippin_value *ids, pippin_value *before) {
    const pippin_model_config *config = backbone->config;
    pippin_checkpoint *checkpoint = backbone->checkpoint;
    const char *embedding = config->modules.embedding;
    char table_name[128], head_name[128];
    snprintf(table_name, sizeof table_name, "%s%s.weight", backbone->prefix, embedding);
    snprintf(head_name, sizeof head_name, "%s%s.weight", head_prefix(backbone), config->modules.head);
    bool has_head = pippin_checkpoint_has(checkpoint, head_name);
    bool head_only = config->tied && has_head && !pippin_checkpoint_has(checkpoint, table_name);
    bool tied = config->tied && (!has_head || head_only || pippin_checkpoint_equal(checkpoint, table_name, head_name));
    if (tied) pippin_checkpoint_skip(checkpoint, head_name, head_name);

    pippin_quantize format = backbone->quantize;
    if (config->fp16_table && format != PIPPIN_QUANTIZE_NONE) backbone->quantize = PIPPIN_QUANTIZE_FP16;
    pippin_value *table = head_only ? head_matrix(backbone)
                                    : pippin_backbone_matrix(backbone, embedding, config->vocabulary, config->hidden);
    backbone->quantize = format;
    pippin_value *hidden = pippin_backbone_embed(backbone, table, ids);
    hidden = before ? mtp_layer(backbone, hidden, before) : pippin_backbone_layers(backbone, hidden);
    pippin_value *head = tied ? table : head_matrix(backbone);
    backbone->builder->label = config->modules.head;
    pippin_value *scaled = pippin_backbone_scaled(backbone, hidden, config->logit_scale);
    pippin_value *logits = pippin_build_linear(backbone->builder, scaled, head, NULL);
    pippin_build_output(backbone->builder, PIPPIN_LOGITS, capped(backbone->builder, logits, config->logit_cap));
    return hidden;
}

/* Value heads, and vision towers under the names that transformers and MLX have saved them by. */
static const char *const LEFT_OVER[] = {"v_head.",
                                        "value_head.",
                                        "model.language_model.visual.",
                                        "model.visual.",
                                        "visual.",
                                        "model.vision_tower.",
                                        "vision_tower.",
                                        "model.multi_modal_projector.",
                                        "multi_modal_projector."};

/* Adds the groups that there are to `list`, which is NULL when out of memory. */
static const char *skip_groups(pippin_checkpoint *checkpoint, const char *const *prefixes, size_t count,
                               const char *list) {
    for (size_t i = 0; list && i < count && prefixes[i]; i++) {
        size_t found = pippin_checkpoint_skip(checkpoint, prefixes[i], "");
        if (found)
            list =
                pippin_arena_format(&checkpoint->arena, "%s%s%s* (%zu)", list, *list ? ", " : "", prefixes[i], found);
    }
    return list;
}

static bool skip_other_models(pippin_checkpoint *checkpoint, const pippin_model_config *config, bool mtp,
                              pippin_graph *graph) {
    const char *list = skip_groups(checkpoint, LEFT_OVER, PIPPIN_COUNT(LEFT_OVER), "");
    list = skip_groups(checkpoint, config->modules.ignored, PIPPIN_COUNT(config->modules.ignored), list);
    list = skip_groups(checkpoint, &config->modules.mtp, !mtp, list);
    return list && (!*list || pippin_graph_set_metadata(graph, PIPPIN_SKIPPED_KEY, list));
}

static void build_function(pippin_backbone *backbone, const pippin_checkpoint_options *options, const char *name,
                           int32_t query, bool fixed) {
    pippin_builder *builder = backbone->builder;
    pippin_build_function(builder, name, PIPPIN_CHECKPOINT_OPSET);
    if (builder->failed) return;
    const pippin_port *ports = pippin_convention_for(true, backbone->config->recurrent_layers)->ports;
    int32_t context = options->context, slots = fixed ? context + options->max_query_length - 1 : context;
    pippin_value *ids = options->stateless
                            ? stateless_inputs(backbone, context)
                            : stateful_inputs(backbone, ports, cache_dtype(options), context, slots, query, fixed);
    pippin_value *hidden = build_logits(backbone, ids, NULL);
    if (options->mtp) pippin_build_output(builder, PIPPIN_FINAL_HIDDEN, hidden);
}

static void build_functions(pippin_backbone *backbone, const pippin_checkpoint_options *options) {
    if (options->split) {
        pippin_builder *builder = backbone->builder;
        for (int prefill = 0; prefill <= 1; prefill++) {
            pippin_build_function(builder, prefill ? PIPPIN_SPLIT_PREFILL : PIPPIN_SPLIT_STEP, PIPPIN_CHECKPOINT_OPSET);
            if (builder->failed) return;
            build_logits(backbone, split_inputs(backbone, options->context, prefill ? options->max_query_length : 1),
                         NULL);
        }
        return;
    }
    if (options->stateless || !options->fixed || !backbone->config->recurrent_layers) {
        build_function(backbone, options, "main", options->max_query_length, false);
        return;
    }
    backbone->builder->failed |= !pippin_graph_set_metadata(backbone->builder->graph, PIPPIN_ANY_LENGTH_KEY, "true");
    build_function(backbone, options, "prefill", options->max_query_length, true);
    build_function(backbone, options, "decode", 1, true);
}

/* `fresh` has built nothing yet. */
static pippin_status build_mtp(const pippin_backbone *fresh, const pippin_checkpoint_options *options) {
    pippin_layer layer = *fresh->config->layers;
    pippin_model_config config = *fresh->config;
    layer.type = PIPPIN_FULL_ATTENTION;
    config.layers = &layer;
    config.layer_count = 1;
    config.recurrent_layers = 0;
    pippin_backbone backbone = *fresh;
    backbone.config = &config;
    pippin_builder *builder = backbone.builder;
    pippin_build_function(builder, PIPPIN_MTP_FUNCTION, PIPPIN_CHECKPOINT_OPSET);
    PIPPIN_TRY(pippin_builder_status(builder, backbone.err));
    const pippin_port *ports = pippin_convention_of_mtp()->ports;
    int32_t context = options->context, query = options->max_query_length;
    pippin_value *ids = stateful_inputs(&backbone, ports, cache_dtype(options), context, context, query, false);
    pippin_value *before = pippin_build_input(builder, ports[PIPPIN_ROLE_HIDDEN].name, PIPPIN_FP16,
                                              PIPPIN_SHAPE(1, 1, config.hidden), PIPPIN_SHAPE(1, query, config.hidden));
    pippin_build_output(builder, PIPPIN_FINAL_HIDDEN, build_logits(&backbone, ids, before));
    return pippin_backbone_status(&backbone);
}

/* Many checkpoints were saved without the head, or with parts of it, so one that is optional is tried out first. */
static pippin_status settle_mtp(const pippin_backbone *fresh, pippin_checkpoint_options *options) {
    pippin_checkpoint *checkpoint = fresh->checkpoint;
    if (options->mtp == PIPPIN_MTP_NEEDED && (!fresh->config->modules.mtp || options->stateless || options->split))
        return pippin_fail(fresh->err, PIPPIN_ERR_ARGUMENT, "%s: a %s model has no MTP head", checkpoint->folder,
                           options->stateless ? "stateless"
                           : options->split   ? "split"
                                              : fresh->config->model_type);
    if (options->mtp != PIPPIN_MTP_IF_ANY) return PIPPIN_OK;
    pippin_backbone trial = *fresh;
    trial.builder = &(pippin_builder){.graph = checkpoint->graph};
    trial.err = NULL;
    pippin_status status = fresh->config->modules.mtp ? build_mtp(&trial, options) : PIPPIN_ERR_UNSUPPORTED;
    checkpoint->graph->function_count = 0;
    if (status != PIPPIN_OK) options->mtp = PIPPIN_MTP_SKIPPED;
    return status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(fresh->err) : PIPPIN_OK;
}

const char *pippin_split_obstacle(const pippin_model_config *config) {
    pippin_shape caches[2];
    if (config->recurrent_layers) return "its recurrent layers need states beside the KV cache";
    if (config->layer_inputs.width) return "each of its layers reads the token ids";
    return cache_shapes(config, PIPPIN_FP16, 1, caches) > 1 ? "its layers need KV caches of two shapes" : NULL;
}

static pippin_status build_graph(pippin_checkpoint *checkpoint, pippin_checkpoint_options options, pippin_graph *graph,
                                 pippin_error *err) {
    pippin_model_config config;
    PIPPIN_TRY(pippin_checkpoint_model(checkpoint, &config, err));
    if (config.encodes)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: is an encoder, which takes no adapter or random weights",
                           checkpoint->config_path);
    PIPPIN_TRY(choose_lengths(&config, &options, err));
    pippin_shape caches[2];
    for (int i = cache_shapes(&config, cache_dtype(&options), options.context, caches); i-- > 0;)
        if (!pippin_shape_is_concrete(&caches[i]))
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: a cache of the shape %s is too large",
                               checkpoint->config_path, pippin_shape_format(&caches[i]).text);
    PIPPIN_TRY(pippin_checkpoint_map(checkpoint, graph, NULL, err));
    /* When MLX turns a hybrid's convolutions, it also adds the 1 to its gains. */
    if (pippin_restore_mlx_convolutions(&checkpoint->tensors) && config.recurrent_layers) config.offset_gains = false;
    pippin_checkpoint_skip(checkpoint, "", "rotary_emb.inv_freq"); /* Old checkpoints store it; the config decides. */
    for (size_t i = 0; i < PIPPIN_COUNT(config.modules.buffers) && config.modules.buffers[i]; i++)
        pippin_checkpoint_skip(checkpoint, "", config.modules.buffers[i]);

    pippin_builder builder = {.graph = graph};
    pippin_backbone fresh = pippin_backbone_of(&builder, checkpoint, &config, options.quantize, err), backbone = fresh;
    PIPPIN_TRY(settle_mtp(&fresh, &options));
    builder.failed = !skip_other_models(checkpoint, &config, options.mtp, graph);
    build_functions(&backbone, &options);
    PIPPIN_TRY(pippin_backbone_status(&backbone));
    if (options.mtp) PIPPIN_TRY(build_mtp(&fresh, &options));
    if (options.mtp) pippin_checkpoint_skip(checkpoint, config.modules.mtp, ""); /* Any further layers. */
    return pippin_checkpoint_check_all_used(checkpoint, err);
}

pippin_status pippin_checkpoint_read(const char *folder, const pippin_checkpoint_options *options, pippin_graph **out,
                                     pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_checkpoint checkpoint;
    pippin_status status = options->random_weights
                               ? pippin_checkpoint_open_random(&checkpoint, folder, *out, err)
                               : pippin_checkpoint_open_adapted(&checkpoint, folder, options->base, err);
    checkpoint.threads = options->threads;
    if (status == PIPPIN_OK) status = build_graph(&checkpoint, *options, *out, err);
    return pippin_checkpoint_finish(&checkpoint, status, out);
}
