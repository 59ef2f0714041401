/* The mixer of full and of sliding attention, and what it takes from the tokens' positions. */
#include <assert.h>
#include <math.h>

#include "checkpoint/backbone.h"
#include "weights/quantize.h"

static pippin_rotation rotation_of(pippin_backbone *backbone, const pippin_rope_config *rope, int32_t context,
                                   int32_t limit) {
    pippin_builder *builder = backbone->builder;
    if (!rope->size) return (pippin_rotation){0};
    float *frequencies = pippin_arena_new(&builder->graph->arena, float, rope->size / 2);
    if (frequencies) pippin_rope_frequencies(rope, context, frequencies);
    pippin_type type = {.dtype = PIPPIN_FP32, .shape = PIPPIN_SHAPE(rope->size / 2)};
    return pippin_build_rotation(builder, backbone->positions, pippin_build_constant(builder, type, frequencies),
                                 (float)rope->amplitude, limit);
}

/* [1, tokens, 1, 1], from a table, since fp16 cannot hold the positions. */
static pippin_value *query_growth(pippin_backbone *backbone, int32_t limit) {
    const pippin_model_config *config = backbone->config;
    pippin_builder *builder = backbone->builder;
    if (config->query_growth.beta == 0 || limit <= config->query_growth.period) return NULL;
    float *table = pippin_arena_new(&builder->graph->arena, float, limit);
    for (int32_t i = 0; table && i < limit; i++)
        table[i] = (float)(1 + config->query_growth.beta * log1p(floor(i / config->query_growth.period)));
    pippin_type type = {.dtype = PIPPIN_FP32, .shape = PIPPIN_SHAPE(limit)};
    pippin_value *factors =
        pippin_build_gather(builder, pippin_build_constant(builder, type, table), backbone->positions, 0);
    if (factors) factors->type.dtype = PIPPIN_FP16;
    return pippin_build_expand_dims(builder, pippin_build_expand_dims(builder, factors, 2), 3);
}

void pippin_backbone_set_positions(pippin_backbone *backbone, pippin_value *positions, int32_t context, int32_t limit) {
    const pippin_model_config *config = backbone->config;
    pippin_backbone_enter(backbone, "rotary_emb");
    backbone->positions = positions;
    backbone->sliding.rotation = backbone->full.rotation = rotation_of(backbone, &config->rope, context, limit);
    if (config->sliding_rope.size)
        backbone->sliding.rotation = rotation_of(backbone, &config->sliding_rope, context, limit);
    backbone->query_growth = query_growth(backbone, limit);
}

/* [1, tokens, heads, size]. Where the projections are joined, `before` heads precede these. */
static pippin_value *project_heads(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t before,
                                   int64_t heads, int64_t size) {
    const pippin_layer *layer = backbone->layer;
    pippin_outputs outputs = {.first = layer->fused_qkv ? before * size : 0,
                              .count = heads * size,
                              .total = (layer->fused_qkv ? layer->heads + 2 * layer->kv_heads : heads) * size};
    pippin_value *flat = pippin_backbone_linear_part(backbone, module, x, outputs, layer->qkv_bias);
    return pippin_backbone_reshape(backbone, flat, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, heads, size));
}

static void project_keys_and_values(pippin_backbone *backbone, pippin_value *x, pippin_attention_view *view) {
    const pippin_layer *layer = backbone->layer;
    int32_t heads = layer->kv_heads, size = layer->head_size;
    view->value = view->key = project_heads(backbone, layer->modules.key, x, layer->heads, heads, size);
    /* All of an encoder's tokens read the values of its special ones, whose inputs have huge outliers. In int8 these
     * few weights would cause a third of the loss. */
    pippin_quantize usual = backbone->quantize;
    if (usual == PIPPIN_QUANTIZE_INT8_BLOCKS) backbone->quantize = PIPPIN_QUANTIZE_FP16;
    if (layer->modules.value)
        view->value = project_heads(backbone, layer->modules.value, x, layer->heads + heads, heads, size);
    backbone->quantize = usual;
    if (layer->value_norm)
        view->value = pippin_build_rms_norm(backbone->builder, view->value, NULL, backbone->config->epsilon);
}

/* Some checkpoints store them although the layer shares another's. */
static void skip_keys_and_values(pippin_backbone *backbone) {
    const pippin_layer *layer = backbone->layer;
    const char *const modules[] = {layer->modules.key, layer->modules.value, layer->modules.key_norm};
    for (size_t i = 0; i < PIPPIN_COUNT(modules) && !backbone->builder->failed; i++) {
        if (!modules[i]) continue;
        pippin_backbone_enter(backbone, modules[i]);
        const char *label = backbone->builder->label;
        const char *prefix =
            label ? pippin_arena_format(&backbone->checkpoint->arena, "%s%s.", backbone->prefix, label) : NULL;
        if (prefix) pippin_checkpoint_skip(backbone->checkpoint, prefix, "");
        backbone->builder->failed |= !prefix;
    }
}

static pippin_value *rotated(pippin_backbone *backbone, pippin_value *x, const pippin_attention_view *view) {
    return backbone->layer->unrotated || !view->rotation.cos ? x
                                                             : pippin_build_rope(backbone->builder, x, view->rotation);
}

static pippin_value *attend(pippin_backbone *backbone, pippin_value *query, pippin_attention_view *view) {
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    float scale = (float)(layer->score_scale != 0 ? layer->score_scale : 1 / sqrt(layer->head_size));
    if (!view->cache) return pippin_build_attention(builder, query, view->key, view->value, view->mask, scale);
    if (!layer->shares_kv) view->cache_layer = view->cache->layers_used++;
    pippin_cache_layer keys = {.state = view->cache->keys, .layer = view->cache_layer};
    pippin_cache_layer values = {.state = view->cache->values, .layer = view->cache->first_values + view->cache_layer};
    if (!layer->shares_kv) {
        pippin_build_cache_write(builder, keys, view->key, backbone->begin, backbone->end);
        pippin_build_cache_write(builder, values, view->value, backbone->begin, backbone->end);
    }
    return pippin_build_cached_attention(builder, query, keys, values, backbone->length, view->mask, scale);
}

pippin_value *pippin_backbone_attention(pippin_backbone *backbone, pippin_value *x) {
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    pippin_attention_view *view = layer->type == PIPPIN_SLIDING_ATTENTION ? &backbone->sliding : &backbone->full;
    assert(builder->failed || ((view->mask || backbone->config->encodes) && layer->heads % layer->kv_heads == 0));
    int32_t size = layer->head_size;
    pippin_value *query =
        project_heads(backbone, layer->modules.query, x, 0, layer->heads, layer->gated ? 2 * size : size);
    pippin_value *gate = layer->gated ? pippin_build_slice(builder, query, -1, size, 2 * size) : NULL;
    if (gate) query = pippin_build_slice(builder, query, -1, 0, size);
    if (layer->shares_kv)
        skip_keys_and_values(backbone);
    else
        project_keys_and_values(backbone, x, view);
    query = pippin_backbone_norm(backbone, layer->modules.query_norm, query);
    if (!layer->shares_kv) view->key = pippin_backbone_norm(backbone, layer->modules.key_norm, view->key);
    pippin_backbone_enter(backbone, "self_attn");
    query = rotated(backbone, query, view);
    if (backbone->query_growth) query = pippin_build_binary(builder, "mul", query, backbone->query_growth);
    if (!layer->shares_kv) view->key = rotated(backbone, view->key, view);
    pippin_value *mixed = attend(backbone, query, view);
    if (gate) mixed = pippin_build_binary(builder, "mul", mixed, pippin_build_unary(builder, "sigmoid", gate));
    mixed = pippin_backbone_reshape(backbone, mixed, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, (int64_t)layer->heads * size));
    return pippin_backbone_linear(backbone, layer->modules.output, mixed, backbone->config->hidden, layer->output_bias);
}
