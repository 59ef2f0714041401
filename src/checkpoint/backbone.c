#include "checkpoint/backbone.h"

#include <math.h>

pippin_status pippin_backbone_status(const pippin_backbone *backbone) {
    return backbone->status != PIPPIN_OK ? backbone->status : pippin_builder_status(backbone->builder, backbone->err);
}

static int64_t width_of(const pippin_value *x) { return x ? pippin_shape_from_end(&x->type.shape, 1) : 0; }

static int64_t tokens_of(const pippin_value *x) { return pippin_type_of(x).shape.dims[1]; }

static void enter(pippin_backbone *backbone, const char *module) {
    pippin_builder *builder = backbone->builder;
    builder->label =
        pippin_arena_format(&builder->graph->arena, "%s%s", backbone->scope ? backbone->scope : "", module);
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

pippin_value *pippin_backbone_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns) {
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
    pippin_value *gain = pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(width_of(x)));
    /* Left as an op, since fp16 holds a small weight more exactly than its sum with 1. */
    if (backbone->config->offset_gains)
        gain =
            pippin_build_binary(backbone->builder, "add", pippin_build_float(backbone->builder, PIPPIN_FP16, 1), gain);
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
    enter(backbone, "embed_tokens");
    pippin_value *rows = pippin_build_gather(backbone->builder, table, ids, 0);
    if (rows) rows->type.dtype = PIPPIN_FP16; /* Whatever type the table is stored in. */
    return rows;
}

/* The op is not told the number of tokens, so that a fused function can take any. */
static pippin_value *reshape_rows(pippin_builder *builder, pippin_value *x, pippin_shape shape) {
    pippin_value *result = pippin_build_reshape(builder, x, shape);
    if (result) result->type.shape.dims[1] = tokens_of(x);
    return result;
}

/* [1, tokens, heads, size] */
static pippin_value *project_heads(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t heads,
                                   int64_t size) {
    pippin_value *flat = pippin_backbone_linear(backbone, module, x, heads * size, backbone->config->qkv_bias);
    return reshape_rows(backbone->builder, flat, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, heads, size));
}

static pippin_value *attend(pippin_backbone *backbone, pippin_value *query, pippin_value *key, pippin_value *value) {
    pippin_builder *builder = backbone->builder;
    float scale = (float)(1 / sqrt(backbone->config->head_size));
    if (!backbone->cache.keys) return pippin_build_attention(builder, query, key, value, backbone->mask, scale);
    int32_t layer = backbone->cache.layers_used++;
    pippin_cache_layer keys = {backbone->cache.keys, layer}, values = {backbone->cache.values, layer};
    pippin_build_cache_write(builder, keys, key, backbone->cache.begin, backbone->cache.end);
    pippin_build_cache_write(builder, values, value, backbone->cache.begin, backbone->cache.end);
    return pippin_build_cached_attention(builder, query, keys, values, backbone->cache.end, backbone->mask, scale);
}

pippin_value *pippin_backbone_attention(pippin_backbone *backbone, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    pippin_builder *builder = backbone->builder;
    int32_t size = config->head_size;
    pippin_value *query =
        project_heads(backbone, "self_attn.q_proj", x, config->heads, config->gated_attention ? 2 * size : size);
    pippin_value *gate = config->gated_attention ? pippin_build_slice(builder, query, -1, size, 2 * size) : NULL;
    if (gate) query = pippin_build_slice(builder, query, -1, 0, size);
    pippin_value *key = project_heads(backbone, "self_attn.k_proj", x, config->kv_heads, size);
    pippin_value *value = project_heads(backbone, "self_attn.v_proj", x, config->kv_heads, size);
    if (config->head_norms) {
        query = pippin_backbone_norm(backbone, "self_attn.q_norm", query);
        key = pippin_backbone_norm(backbone, "self_attn.k_norm", key);
    }
    enter(backbone, "self_attn");
    query = pippin_build_rope(builder, query, backbone->rotation);
    key = pippin_build_rope(builder, key, backbone->rotation);
    pippin_value *mixed = attend(backbone, query, key, value);
    if (gate) mixed = pippin_build_binary(builder, "mul", mixed, pippin_build_unary(builder, "sigmoid", gate));
    mixed = reshape_rows(builder, mixed, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, (int64_t)config->heads * size));
    return pippin_backbone_linear(backbone, "self_attn.o_proj", mixed, config->hidden, config->output_bias);
}

/* The composite takes no biases. */
static pippin_value *mlp_with_biases(pippin_backbone *backbone, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    pippin_value *gate = pippin_backbone_linear(backbone, "mlp.gate_proj", x, config->mlp, true);
    pippin_value *up = pippin_backbone_linear(backbone, "mlp.up_proj", x, config->mlp, true);
    enter(backbone, "mlp");
    pippin_value *gated =
        pippin_build_binary(backbone->builder, "mul", pippin_build_unary(backbone->builder, "silu", gate), up);
    return pippin_backbone_linear(backbone, "mlp.down_proj", gated, config->hidden, true);
}

static pippin_value *mlp(pippin_backbone *backbone, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    if (config->mlp_bias) return mlp_with_biases(backbone, x);
    pippin_value *gate = pippin_backbone_matrix(backbone, "mlp.gate_proj", config->mlp, config->hidden);
    pippin_value *up = pippin_backbone_matrix(backbone, "mlp.up_proj", config->mlp, config->hidden);
    pippin_value *down = pippin_backbone_matrix(backbone, "mlp.down_proj", config->hidden, config->mlp);
    enter(backbone, "mlp");
    return pippin_build_gated_mlp(backbone->builder, x, gate, up, down);
}

static pippin_value *add_to_stream(pippin_backbone *backbone, const char *label, pippin_value *x,
                                   pippin_value *change) {
    enter(backbone, label);
    return pippin_build_binary(backbone->builder, "add", x, change);
}

pippin_value *pippin_backbone_layer(pippin_backbone *backbone, int32_t index, pippin_mixer *mixer, pippin_value *x) {
    backbone->layer = index;
    backbone->scope = pippin_arena_format(&backbone->checkpoint->arena, "layers.%d.", index);
    backbone->builder->failed |= !backbone->scope;
    x = add_to_stream(backbone, "residual", x, mixer(backbone, pippin_backbone_norm(backbone, "input_layernorm", x)));
    x = add_to_stream(backbone, "output", x,
                      mlp(backbone, pippin_backbone_norm(backbone, "post_attention_layernorm", x)));
    backbone->scope = NULL;
    return x;
}

pippin_value *pippin_backbone_layers(pippin_backbone *backbone, pippin_value *x, pippin_value **taps) {
    for (int32_t index = 0; index < backbone->config->layers; index++) {
        bool recurrent = backbone->config->recurrent[index];
        x = pippin_backbone_layer(backbone, index, recurrent ? pippin_backbone_gated_delta : pippin_backbone_attention,
                                  x);
        if (taps) taps[index] = x;
    }
    return pippin_backbone_norm(backbone, "norm", x);
}
