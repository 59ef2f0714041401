#include "checkpoint/backbone.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

pippin_status pippin_backbone_status(const pippin_backbone *backbone) {
    return backbone->status != PIPPIN_OK ? backbone->status : pippin_builder_status(backbone->builder, backbone->err);
}

pippin_backbone pippin_backbone_of(pippin_builder *builder, pippin_checkpoint *checkpoint,
                                   const pippin_model_config *config, pippin_quantize quantize, pippin_error *err) {
    char base[128], nested[160];
    snprintf(base, sizeof base, "%s.0.%s.weight", config->modules.layers, config->layers->modules.mlp_norm);
    snprintf(nested, sizeof nested, "model.language_model.%s", base);
    const char *prefix = pippin_checkpoint_has(checkpoint, nested) ? "model.language_model." : "model.";
    if (pippin_checkpoint_has(checkpoint, base)) prefix = "";
    return (pippin_backbone){.builder = builder,
                             .checkpoint = checkpoint,
                             .config = config,
                             .prefix = prefix,
                             .quantize = quantize,
                             .err = err};
}

static int64_t width_of(const pippin_value *x) { return x ? pippin_shape_from_end(&x->type.shape, 1) : 0; }

static void enter(pippin_backbone *backbone, const char *module) {
    pippin_builder *builder = backbone->builder;
    const pippin_model_config *config = backbone->config;
    pippin_arena *arena = &builder->graph->arena;
    builder->label = backbone->layer ? pippin_arena_format(arena, "%s.%td.%s", config->modules.layers,
                                                           backbone->layer - config->layers, module)
                                     : pippin_arena_format(arena, "%s", module);
    builder->failed |= !builder->label;
}

pippin_value *pippin_backbone_tensor(pippin_backbone *backbone, const char *module, const char *member,
                                     pippin_shape shape) {
    pippin_builder *builder = backbone->builder;
    enter(backbone, module);
    if (builder->failed) return NULL;
    const char *name =
        pippin_arena_format(&backbone->checkpoint->arena, "%s%s.%s", backbone->prefix, builder->label, member);
    pippin_value *tensor = NULL;
    if (name) backbone->status = pippin_checkpoint_take(backbone->checkpoint, name, shape, &tensor, backbone->err);
    builder->failed = !tensor;
    return tensor;
}

static pippin_value *random_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns) {
    pippin_builder *builder = backbone->builder;
    enter(backbone, module);
    if (builder->failed) return NULL;
    pippin_value *made = pippin_random_matrix(backbone->checkpoint->random, builder, rows, columns, backbone->quantize);
    builder->failed = !made;
    return made;
}

pippin_value *pippin_backbone_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns) {
    if (backbone->checkpoint->random) return random_matrix(backbone, module, rows, columns);
    pippin_value *matrix = pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(rows, columns));
    if (!matrix || backbone->quantize == PIPPIN_QUANTIZE_NONE) return matrix;
    return pippin_build_quantized(backbone->builder, matrix, backbone->quantize);
}

pippin_value *pippin_backbone_linear(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t outputs,
                                     bool bias) {
    pippin_value *weight = pippin_backbone_matrix(backbone, module, outputs, width_of(x));
    pippin_value *offsets = bias ? pippin_backbone_tensor(backbone, module, "bias", PIPPIN_SHAPE(outputs)) : NULL;
    return pippin_build_linear(backbone->builder, x, weight, offsets);
}

pippin_value *pippin_backbone_norm(pippin_backbone *backbone, const char *module, pippin_value *x) {
    if (!module) return x;
    pippin_value *gain = pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(width_of(x)));
    /* Left as an op, since fp16 holds a small weight more exactly than its sum with 1. */
    pippin_value *one = backbone->config->offset_gains ? pippin_build_float(backbone->builder, PIPPIN_FP16, 1) : NULL;
    if (one) gain = pippin_build_binary(backbone->builder, "add", one, gain);
    return pippin_build_rms_norm(backbone->builder, x, gain, backbone->config->epsilon);
}

void pippin_backbone_set_positions(pippin_backbone *backbone, pippin_value *positions, int32_t limit) {
    const pippin_rope_config *rope = &backbone->config->rope;
    pippin_builder *builder = backbone->builder;
    enter(backbone, "rotary_emb");
    float *frequencies = pippin_arena_new(&builder->graph->arena, float, rope->size / 2);
    if (frequencies) pippin_rope_frequencies(rope, frequencies);
    pippin_type type = {PIPPIN_FP32, PIPPIN_SHAPE(rope->size / 2)};
    backbone->rotation =
        pippin_build_rotation(builder, positions, pippin_build_constant(builder, type, frequencies), limit);
}

pippin_value *pippin_backbone_embed(pippin_backbone *backbone, pippin_value *table, pippin_value *ids) {
    enter(backbone, backbone->config->modules.embedding);
    pippin_value *rows = pippin_build_gather(backbone->builder, table, ids, 0);
    if (rows) rows->type.dtype = PIPPIN_FP16; /* Whatever type the table is stored in. */
    return rows;
}

/* The op is not told the number of tokens, so that a fused function can take any. */
static pippin_value *reshape_rows(pippin_builder *builder, pippin_value *x, pippin_shape shape) {
    pippin_value *result = pippin_build_reshape(builder, x, shape);
    if (result) result->type.shape.dims[1] = pippin_type_of(x).shape.dims[1];
    return result;
}

/* [1, tokens, heads, size] */
static pippin_value *project_heads(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t heads,
                                   int64_t size) {
    pippin_value *flat = pippin_backbone_linear(backbone, module, x, heads * size, backbone->layer->qkv_bias);
    return reshape_rows(backbone->builder, flat, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, heads, size));
}

static pippin_value *attend(pippin_backbone *backbone, pippin_value *query, pippin_value *key, pippin_value *value) {
    pippin_builder *builder = backbone->builder;
    float scale = (float)(1 / sqrt(backbone->layer->head_size));
    if (!backbone->cache.keys) return pippin_build_attention(builder, query, key, value, backbone->mask, scale);
    int32_t layer = backbone->cache.layers_used++;
    /* One state holds every layer. */
    assert(builder->failed || pippin_cache_row_size(backbone->cache.keys->type.dtype, width_of(key)) ==
                                  (size_t)width_of(backbone->cache.keys));
    pippin_cache_layer keys = {backbone->cache.keys, layer}, values = {backbone->cache.values, layer};
    pippin_build_cache_write(builder, keys, key, backbone->cache.begin, backbone->cache.end);
    pippin_build_cache_write(builder, values, value, backbone->cache.begin, backbone->cache.end);
    return pippin_build_cached_attention(builder, query, keys, values, backbone->cache.end, backbone->mask, scale);
}

static pippin_value *attention(pippin_backbone *backbone, pippin_value *x) {
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    assert(layer->type == PIPPIN_FULL_ATTENTION && layer->heads % layer->kv_heads == 0);
    int32_t size = layer->head_size;
    pippin_value *query =
        project_heads(backbone, layer->modules.query, x, layer->heads, layer->gated ? 2 * size : size);
    pippin_value *gate = layer->gated ? pippin_build_slice(builder, query, -1, size, 2 * size) : NULL;
    if (gate) query = pippin_build_slice(builder, query, -1, 0, size);
    pippin_value *key = project_heads(backbone, layer->modules.key, x, layer->kv_heads, size);
    pippin_value *value = project_heads(backbone, layer->modules.value, x, layer->kv_heads, size);
    query = pippin_backbone_norm(backbone, layer->modules.query_norm, query);
    key = pippin_backbone_norm(backbone, layer->modules.key_norm, key);
    enter(backbone, "self_attn");
    query = pippin_build_rope(builder, query, backbone->rotation);
    key = pippin_build_rope(builder, key, backbone->rotation);
    pippin_value *mixed = attend(backbone, query, key, value);
    if (gate) mixed = pippin_build_binary(builder, "mul", mixed, pippin_build_unary(builder, "sigmoid", gate));
    mixed = reshape_rows(builder, mixed, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, (int64_t)layer->heads * size));
    return pippin_backbone_linear(backbone, layer->modules.output, mixed, backbone->config->hidden, layer->output_bias);
}

static pippin_value *swiglu(pippin_backbone *backbone, pippin_value *x) {
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    int32_t hidden = backbone->config->hidden;
    if (layer->mlp_bias) { /* The composite takes none. */
        pippin_value *gate = pippin_backbone_linear(backbone, layer->modules.gate, x, layer->mlp_width, true);
        pippin_value *up = pippin_backbone_linear(backbone, layer->modules.up, x, layer->mlp_width, true);
        enter(backbone, "mlp");
        pippin_value *gated = pippin_build_binary(builder, "mul", pippin_build_unary(builder, "silu", gate), up);
        return pippin_backbone_linear(backbone, layer->modules.down, gated, hidden, true);
    }
    pippin_value *gate = pippin_backbone_matrix(backbone, layer->modules.gate, layer->mlp_width, hidden);
    pippin_value *up = pippin_backbone_matrix(backbone, layer->modules.up, layer->mlp_width, hidden);
    pippin_value *down = pippin_backbone_matrix(backbone, layer->modules.down, hidden, layer->mlp_width);
    enter(backbone, "mlp");
    return pippin_build_gated_mlp(builder, x, gate, up, down);
}

static pippin_value *add_to_stream(pippin_backbone *backbone, const char *label, pippin_value *x,
                                   pippin_value *change) {
    enter(backbone, label);
    return pippin_build_binary(backbone->builder, "add", x, change);
}

pippin_value *pippin_backbone_layer(pippin_backbone *backbone, const pippin_layer *layer, pippin_mixer *mixer,
                                    pippin_value *x) {
    assert(!backbone->layer);
    backbone->layer = layer;
    pippin_value *mixed = mixer(backbone, pippin_backbone_norm(backbone, layer->modules.mixer_norm, x));
    x = add_to_stream(backbone, "residual", x, mixed);
    x = add_to_stream(backbone, "output", x,
                      swiglu(backbone, pippin_backbone_norm(backbone, layer->modules.mlp_norm, x)));
    backbone->layer = NULL;
    return x;
}

pippin_value *pippin_backbone_layers(pippin_backbone *backbone, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    for (const pippin_layer *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        pippin_mixer *mixer = layer->type == PIPPIN_LINEAR_ATTENTION ? pippin_backbone_gated_delta : attention;
        x = pippin_backbone_layer(backbone, layer, mixer, x);
    }
    return pippin_backbone_norm(backbone, config->modules.norm, x);
}
