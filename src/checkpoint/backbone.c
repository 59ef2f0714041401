#include "checkpoint/backbone.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

pippin_status pippin_backbone_status(const pippin_backbone *backbone) {
    return backbone->status != PIPPIN_OK ? backbone->status : pippin_builder_status(backbone->builder, backbone->err);
}

pippin_backbone pippin_backbone_of(pippin_builder *builder, pippin_checkpoint *checkpoint,
                                   const pippin_model_config *config, pippin_quantize quantize, pippin_error *err) {
    static const char *const prefixes[] = {"", "model.language_model.", "language_model.model.", "transformer."};
    const char *prefix = "model.";
    for (size_t i = PIPPIN_COUNT(prefixes); i-- > 0;) {
        char name[160];
        snprintf(name, sizeof name, "%s%s.0.%s.weight", prefixes[i], config->modules.layers,
                 config->layers->modules.mlp_norm);
        if (pippin_checkpoint_has(checkpoint, name)) prefix = prefixes[i];
    }
    return (pippin_backbone){.builder = builder,
                             .checkpoint = checkpoint,
                             .config = config,
                             .prefix = prefix,
                             .quantize = quantize,
                             .err = err};
}

static int64_t width_of(const pippin_value *x) { return x ? pippin_shape_from_end(&x->type.shape, 1) : 0; }

void pippin_backbone_enter(pippin_backbone *backbone, const char *module) {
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
    pippin_backbone_enter(backbone, module);
    if (builder->failed) return NULL;
    const char *name = pippin_arena_format(&backbone->checkpoint->arena, "%s%s%s%s", backbone->prefix, builder->label,
                                           member ? "." : "", member ? member : "");
    pippin_value *tensor = NULL;
    if (name) backbone->status = pippin_checkpoint_take(backbone->checkpoint, name, shape, &tensor, backbone->err);
    builder->failed = !tensor;
    return tensor;
}

static pippin_value *random_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns) {
    pippin_builder *builder = backbone->builder;
    pippin_backbone_enter(backbone, module);
    if (builder->failed) return NULL;
    pippin_value *made = pippin_random_matrix(backbone->checkpoint->random, builder, rows, columns, backbone->quantize);
    builder->failed = !made;
    return made;
}

/* Of `rows` runs of `columns` elements, `stride` elements apart. NULL when out of memory. */
static char *transposed_copy(pippin_arena *arena, const char *data, size_t rows, size_t columns, size_t stride,
                             size_t size) {
    enum { BAND = 32 }; /* Rows whose lines stay in the cache from one column to the next. */
    char *copy = pippin_arena_alloc(arena, rows * columns, size);
    for (size_t first = 0; copy && first < rows; first += BAND)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = first; row < pippin_min(first + BAND, rows); row++) {
                char *to = copy + (column * rows + row) * size;
                const char *from = data + (row * stride + column) * size;
                (void)(size == sizeof(float) ? memcpy(to, from, sizeof(float)) : memcpy(to, from, sizeof(uint16_t)));
            }
    return copy;
}

/* Some outputs of a stored matrix or bias, as a constant with a row for each. Only transposing copies them. */
static pippin_value *part_of(pippin_builder *builder, pippin_value *stored, pippin_outputs outputs, bool transposed) {
    if (!stored || (outputs.count == outputs.total && !transposed)) return stored;
    assert(stored->data);
    pippin_type type = stored->type;
    size_t size = pippin_dtype_bytes(type.dtype, 1), inputs = pippin_shape_count(&type.shape) / (size_t)outputs.total;
    type.shape.dims[0] = outputs.count;
    const char *data = (const char *)stored->data + (size_t)outputs.first * (transposed ? 1 : inputs) * size;
    if (transposed) {
        type.shape.dims[1] = (int64_t)inputs;
        data =
            transposed_copy(&builder->graph->arena, data, inputs, (size_t)outputs.count, (size_t)outputs.total, size);
        if (stored->mapped) pippin_release_mapped(stored->data, inputs * (size_t)outputs.total * size);
    }
    pippin_value *part = pippin_build_constant(builder, type, data);
    if (!part) return NULL;
    part->mapped = stored->mapped && !transposed;
    part->name = stored->name;
    if (!part->name || outputs.count == outputs.total) return part;
    part->name = pippin_arena_format(&builder->graph->arena, "%s.from_%" PRId64, stored->name, outputs.first);
    builder->failed |= !part->name;
    return part;
}

static pippin_outputs all_of(int64_t count) { return (pippin_outputs){.count = count, .total = count}; }

static pippin_value *matrix_part(pippin_backbone *backbone, const char *module, pippin_outputs outputs,
                                 int64_t inputs) {
    if (backbone->checkpoint->random) return random_matrix(backbone, module, outputs.count, inputs);
    bool transposed = backbone->layer && backbone->config->transposed;
    pippin_shape shape = transposed ? PIPPIN_SHAPE(inputs, outputs.total) : PIPPIN_SHAPE(outputs.total, inputs);
    pippin_value *stored = pippin_backbone_tensor(backbone, module, "weight", shape);
    return pippin_build_quantized(backbone->builder, part_of(backbone->builder, stored, outputs, transposed),
                                  backbone->quantize);
}

pippin_value *pippin_backbone_matrix(pippin_backbone *backbone, const char *module, int64_t rows, int64_t columns) {
    return matrix_part(backbone, module, all_of(rows), columns);
}

pippin_value *pippin_backbone_linear_part(pippin_backbone *backbone, const char *module, pippin_value *x,
                                          pippin_outputs outputs, bool bias) {
    pippin_value *weight = matrix_part(backbone, module, outputs, width_of(x));
    pippin_value *offsets = bias ? pippin_backbone_tensor(backbone, module, "bias", PIPPIN_SHAPE(outputs.total)) : NULL;
    return pippin_build_linear(backbone->builder, x, weight, part_of(backbone->builder, offsets, outputs, false));
}

pippin_value *pippin_backbone_linear(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t outputs,
                                     bool bias) {
    return pippin_backbone_linear_part(backbone, module, x, all_of(outputs), bias);
}

pippin_value *pippin_backbone_scaled(pippin_backbone *backbone, pippin_value *x, double factor) {
    if (factor == 1) return x;
    return pippin_build_binary(backbone->builder, "mul", x,
                               pippin_build_float(backbone->builder, PIPPIN_FP32, (float)factor));
}

pippin_value *pippin_backbone_reshape(pippin_backbone *backbone, pippin_value *x, pippin_shape shape) {
    pippin_value *result = pippin_build_reshape(backbone->builder, x, shape);
    if (result) result->type.shape.dims[1] = pippin_type_of(x).shape.dims[1];
    return result;
}

const char *pippin_backbone_state_name(pippin_backbone *backbone, const char *stem) {
    ptrdiff_t index = backbone->layer - backbone->config->layers;
    const char *name = pippin_arena_format(&backbone->builder->graph->arena, "%s_%td", stem, index);
    backbone->builder->failed |= !name;
    return name;
}

/* The norm of `x` / `from`, times `to`. Neither of those is ever computed, since it might not fit fp16. */
static pippin_value *norm_between(pippin_backbone *backbone, const char *module, pippin_value *x, double from,
                                  double to) {
    const pippin_model_config *config = backbone->config;
    pippin_builder *builder = backbone->builder;
    pippin_value *gain = pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(width_of(x)));
    float epsilon = (float)(config->epsilon * from * from);
    if (config->layer_norms) {
        assert(to == 1);
        pippin_value *bias = pippin_backbone_tensor(backbone, module, "bias", PIPPIN_SHAPE(width_of(x)));
        return pippin_build(builder, "layer_norm", pippin_type_of(x),
                            PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(builder, -1)}, {"gamma", gain}, {"beta", bias},
                                        {"epsilon", pippin_build_float(builder, PIPPIN_FP16, epsilon)}));
    }
    /* Left as ops, since fp16 holds a small weight more exactly than its sum with 1. */
    if (config->offset_gains)
        gain = pippin_build_binary(builder, "add", pippin_build_float(builder, PIPPIN_FP16, 1), gain);
    if (to != 1) gain = pippin_build_binary(builder, "mul", pippin_build_float(builder, PIPPIN_FP16, (float)to), gain);
    return pippin_build_rms_norm(builder, x, gain, epsilon);
}

pippin_value *pippin_backbone_norm(pippin_backbone *backbone, const char *module, pippin_value *x) {
    return module ? norm_between(backbone, module, x, 1, 1) : x;
}

static pippin_value *norm_of_stream(pippin_backbone *backbone, const char *module, pippin_value *x) {
    return norm_between(backbone, module, x, backbone->config->stream_scale, 1);
}

/* `change` has been multiplied by `scale` already. */
static pippin_value *add_to_stream(pippin_backbone *backbone, const char *label, pippin_value *x, const char *post_norm,
                                   pippin_value *change, double scale) {
    const pippin_model_config *config = backbone->config;
    if (post_norm) change = norm_between(backbone, post_norm, change, scale, config->stream_scale);
    pippin_backbone_enter(backbone, label);
    change =
        pippin_backbone_scaled(backbone, change, config->branch_scale * (post_norm ? 1 : config->stream_scale / scale));
    return pippin_build_binary(backbone->builder, "add", x, change);
}

static pippin_value *look_up(pippin_backbone *backbone, const char *module, pippin_value *table, pippin_value *ids) {
    pippin_backbone_enter(backbone, module);
    pippin_value *rows = pippin_build_gather(backbone->builder, table, ids, 0);
    if (rows) rows->type.dtype = PIPPIN_FP16; /* Whatever type the table is stored in. */
    return rows;
}

/* [1, tokens, layers * width]: a table's rows, mixed with a projection of the stream's start. */
static pippin_value *embed_for_layers(pippin_backbone *backbone, pippin_value *ids, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    int64_t layers = config->layer_count, width = config->layer_inputs.width;
    const char *module = "embed_tokens_per_layer";
    pippin_value *table = pippin_backbone_matrix(backbone, module, config->layer_inputs.vocabulary, layers * width);
    pippin_value *rows = pippin_backbone_scaled(backbone, look_up(backbone, module, table, ids), sqrt((double)width));
    x = pippin_backbone_linear(backbone, "per_layer_model_projection", x, layers * width, false);
    x = pippin_backbone_reshape(backbone, x, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, layers, width));
    x = norm_between(backbone, "per_layer_projection_norm", x, config->stream_scale * sqrt(config->hidden), 1);
    x = pippin_backbone_reshape(backbone, x, PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, layers * width));
    return pippin_backbone_scaled(backbone, pippin_build_binary(backbone->builder, "add", x, rows), M_SQRT1_2);
}

pippin_value *pippin_backbone_embed(pippin_backbone *backbone, pippin_value *table, pippin_value *ids) {
    const pippin_model_config *config = backbone->config;
    pippin_value *x = look_up(backbone, config->modules.embedding, table, ids);
    x = pippin_backbone_scaled(backbone, x, config->embedding_scale * config->stream_scale);
    if (config->layer_inputs.width) backbone->layer_inputs = embed_for_layers(backbone, ids, x);
    const char *module = config->modules.positions;
    if (!module) return x;
    /* Too small to be worth compressing. */
    table = pippin_backbone_tensor(backbone, module, "weight", PIPPIN_SHAPE(config->max_positions, config->hidden));
    if (backbone->quantize) table = pippin_build_quantized(backbone->builder, table, PIPPIN_QUANTIZE_FP16);
    return add_to_stream(backbone, module, x, NULL, look_up(backbone, module, table, backbone->positions), 1);
}

/* As ops/composites.h names the activation. */
static const char *gelu_mode(const pippin_model_config *config) {
    return config->activation == PIPPIN_SILU   ? NULL
           : config->activation == PIPPIN_GELU ? "EXACT"
                                               : "TANH_APPROXIMATION";
}

static pippin_value *activated(pippin_backbone *backbone, pippin_value *x) {
    const char *mode = gelu_mode(backbone->config);
    return pippin_build_activation(backbone->builder, x, mode ? pippin_build_string(backbone->builder, mode) : NULL);
}

/* Its result times `scale`, which comes in before the product with the gate, since that may not fit fp16 either. */
static pippin_value *mlp(pippin_backbone *backbone, pippin_value *x, double scale) {
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    int64_t hidden = backbone->config->hidden, width = layer->mlp_width,
            total = layer->fused_gate_up ? 2 * width : width;
    pippin_outputs gate_rows = {.count = width, .total = total};
    pippin_outputs up_rows = {.first = total - width, .count = width, .total = total};
    assert(scale == 1 || (layer->modules.gate && !layer->mlp_bias));
    if (layer->mlp_bias || !layer->modules.gate || scale != 1) { /* The composite has a gate, and no bias or factor. */
        pippin_value *gate = layer->modules.gate ? pippin_backbone_linear_part(backbone, layer->modules.gate, x,
                                                                               gate_rows, layer->mlp_bias)
                                                 : NULL;
        pippin_value *up = pippin_backbone_linear_part(backbone, layer->modules.up, x, up_rows, layer->mlp_bias);
        pippin_backbone_enter(backbone, "mlp");
        up = pippin_backbone_scaled(backbone, up, scale);
        x = gate ? pippin_build_binary(builder, "mul", activated(backbone, gate), up) : activated(backbone, up);
        return pippin_backbone_linear(backbone, layer->modules.down, x, hidden, layer->mlp_bias);
    }
    pippin_value *gate = matrix_part(backbone, layer->modules.gate, gate_rows, hidden);
    pippin_value *up = matrix_part(backbone, layer->modules.up, up_rows, hidden);
    pippin_value *down = pippin_backbone_matrix(backbone, layer->modules.down, hidden, width);
    pippin_backbone_enter(backbone, "mlp");
    const char *mode = gelu_mode(backbone->config);
    return pippin_build_gated_mlp(builder, x, gate, up, down, mode ? pippin_build_string(builder, mode) : NULL);
}

static pippin_value *add_layer_input(pippin_backbone *backbone, pippin_value *x) {
    const pippin_model_config *config = backbone->config;
    pippin_builder *builder = backbone->builder;
    int32_t width = config->layer_inputs.width, first = (int32_t)(backbone->layer - config->layers) * width;
    pippin_value *gate = pippin_backbone_linear(backbone, "per_layer_input_gate", x, width, false);
    gate = activated(backbone, pippin_backbone_scaled(backbone, gate, 1 / config->stream_scale));
    pippin_value *own = pippin_build_slice(builder, backbone->layer_inputs, -1, first, first + width);
    pippin_value *change = pippin_backbone_linear(
        backbone, "per_layer_projection", pippin_build_binary(builder, "mul", gate, own), config->hidden, false);
    return add_to_stream(backbone, "per_layer_input", x, "post_per_layer_input_norm", change, 1);
}

static pippin_value *encoder_layer(pippin_backbone *backbone, const pippin_layer *layer, pippin_value *x) {
    backbone->layer = layer;
    x = add_to_stream(backbone, "residual", x, NULL, pippin_backbone_attention(backbone, x), 1);
    x = pippin_backbone_norm(backbone, layer->modules.mixer_norm, x);
    x = add_to_stream(backbone, "output", x, NULL, mlp(backbone, x, 1), 1);
    x = pippin_backbone_norm(backbone, layer->modules.mlp_norm, x);
    backbone->layer = NULL;
    return x;
}

pippin_value *pippin_backbone_layer(pippin_backbone *backbone, const pippin_layer *layer, pippin_mixer *mixer,
                                    pippin_value *x) {
    assert(!backbone->layer);
    backbone->layer = layer;
    pippin_value *change = mixer(backbone, norm_of_stream(backbone, layer->modules.mixer_norm, x));
    x = add_to_stream(backbone, "residual", x, layer->modules.mixer_post_norm, change, 1);
    double scale = layer->modules.mlp_post_norm ? 1 : backbone->config->stream_scale;
    change = mlp(backbone, norm_of_stream(backbone, layer->modules.mlp_norm, x), scale);
    x = add_to_stream(backbone, "output", x, layer->modules.mlp_post_norm, change, scale);
    if (backbone->config->layer_inputs.width) x = add_layer_input(backbone, x);
    if (layer->modules.scalar)
        x = pippin_build_binary(backbone->builder, "mul", x,
                                pippin_backbone_tensor(backbone, layer->modules.scalar, NULL, PIPPIN_SHAPE(1)));
    backbone->layer = NULL;
    return x;
}

pippin_value *pippin_backbone_layers(pippin_backbone *backbone, pippin_value *x) {
    static pippin_mixer *const mixers[] = {[PIPPIN_FULL_ATTENTION] = pippin_backbone_attention,
                                           [PIPPIN_SLIDING_ATTENTION] = pippin_backbone_attention,
                                           [PIPPIN_LINEAR_ATTENTION] = pippin_backbone_gated_delta,
                                           [PIPPIN_SHORT_CONVOLUTION] = pippin_backbone_short_convolution};
    const pippin_model_config *config = backbone->config;
    for (const pippin_layer *layer = config->layers; layer < config->layers + config->layer_count; layer++)
        x = config->encodes ? encoder_layer(backbone, layer, x)
                            : pippin_backbone_layer(backbone, layer, mixers[layer->type], x);
    return config->encodes ? x : norm_of_stream(backbone, config->modules.norm, x);
}
