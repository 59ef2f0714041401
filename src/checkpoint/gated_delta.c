/* The mixer of linear attention: a Gated DeltaNet. */
#include <math.h>

#include "checkpoint/backbone.h"
#include "conventions/convention.h"
#include "kernels/delta.h"

/* An fp32 constant whose `values` were made from a tensor, and which is named after that. */
static pippin_value *derived(pippin_builder *builder, const pippin_value *tensor, const char *suffix,
                             pippin_shape shape, const float *values) {
    pippin_value *constant = pippin_build_constant(builder, (pippin_type){PIPPIN_FP32, shape}, values);
    if (!tensor || !constant) return NULL;
    constant->name = pippin_arena_format(&builder->graph->arena, "%s.%s", tensor->name, suffix);
    builder->failed |= !constant->name;
    return constant;
}

static pippin_value *rates_of(pippin_backbone *backbone, int64_t heads) {
    pippin_builder *builder = backbone->builder;
    const pippin_value *stored = pippin_backbone_tensor(backbone, "linear_attn", "A_log", PIPPIN_SHAPE(heads));
    float *rates = stored ? pippin_arena_new(&builder->graph->arena, float, heads) : NULL;
    for (int64_t i = 0; rates && i < heads; i++)
        rates[i] = -expf((float)pippin_array_float(pippin_value_array(stored), (size_t)i));
    return derived(builder, stored, "as_rate", PIPPIN_SHAPE(heads), rates);
}

/* Channels last, as the rows have them. */
static pippin_value *taps_of(pippin_backbone *backbone, int64_t channels) {
    pippin_builder *builder = backbone->builder;
    const pippin_value *stored =
        pippin_backbone_tensor(backbone, "linear_attn.conv1d", "weight", PIPPIN_SHAPE(channels, 1, PIPPIN_DELTA_TAPS));
    float *taps = stored ? pippin_arena_new(&builder->graph->arena, float, channels *PIPPIN_DELTA_TAPS) : NULL;
    for (int64_t i = 0; taps && i < channels * PIPPIN_DELTA_TAPS; i++)
        taps[i % PIPPIN_DELTA_TAPS * channels + i / PIPPIN_DELTA_TAPS] =
            (float)pippin_array_float(pippin_value_array(stored), (size_t)i);
    return derived(builder, stored, "by_tap", PIPPIN_SHAPE(PIPPIN_DELTA_TAPS, channels), taps);
}

static pippin_value *in_fp32(pippin_backbone *backbone, const char *module, const char *member, int64_t size) {
    pippin_value *stored = pippin_backbone_tensor(backbone, module, member, PIPPIN_SHAPE(size));
    return pippin_build_converted(backbone->builder, stored, PIPPIN_FP32);
}

/* A row for each head is too little to be worth compressing, and its errors would add up in the state. */
static pippin_value *per_head(pippin_backbone *backbone, const char *module, pippin_value *x) {
    pippin_quantize format = backbone->quantize;
    if (format != PIPPIN_QUANTIZE_NONE) backbone->quantize = PIPPIN_QUANTIZE_FP16;
    pippin_value *result = pippin_backbone_linear(backbone, module, x, backbone->layer->delta.value_heads, false);
    backbone->quantize = format;
    return result;
}

pippin_value *pippin_backbone_gated_delta(pippin_backbone *backbone, pippin_value *x) {
    const struct pippin_delta_sizes *sizes = &backbone->layer->delta;
    pippin_builder *builder = backbone->builder;
    int64_t heads = sizes->value_heads, width = heads * sizes->value_size;
    int64_t channels = 2 * (int64_t)sizes->key_heads * sizes->key_size + width;
    pippin_delta_operands in = {.key_heads = sizes->key_heads,
                                .length = backbone->recurrence.length,
                                .prefix = backbone->recurrence.prefix,
                                .starts = backbone->recurrence.starts};
    in.x = pippin_backbone_linear(backbone, "linear_attn.in_proj_qkv", x, channels, false);
    in.gate = pippin_backbone_linear(backbone, "linear_attn.in_proj_z", x, width, false);
    in.a = per_head(backbone, "linear_attn.in_proj_a", x);
    in.b = per_head(backbone, "linear_attn.in_proj_b", x);
    in.taps = taps_of(backbone, channels);
    in.gain = in_fp32(backbone, "linear_attn.norm", "weight", sizes->value_size);
    in.biases = in_fp32(backbone, "linear_attn", "dt_bias", heads);
    in.rates = rates_of(backbone, heads);
    in.epsilon = pippin_build_float(builder, PIPPIN_FP32, backbone->config->epsilon);
    if (backbone->recurrence.carried) {
        pippin_shape history = PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, channels);
        pippin_shape state = PIPPIN_SHAPE(1, heads, sizes->key_size, sizes->value_size);
        in.history = pippin_build_input(builder, pippin_backbone_state_name(backbone, "conv_state"), PIPPIN_FP32,
                                        history, history);
        in.state =
            pippin_build_input(builder, pippin_backbone_state_name(backbone, "rec_state"), PIPPIN_FP32, state, state);
    }
    const pippin_node *node = pippin_build_gated_delta(builder, &in);
    if (!node) return NULL;
    if (backbone->recurrence.carried) {
        pippin_build_output(builder, pippin_backbone_state_name(backbone, PIPPIN_RECURRENT_PREFIX "conv_state"),
                            node->outputs[1]);
        pippin_build_output(builder, pippin_backbone_state_name(backbone, PIPPIN_RECURRENT_PREFIX "rec_state"),
                            node->outputs[2]);
    }
    return pippin_backbone_linear(backbone, "linear_attn.out_proj", node->outputs[0], backbone->config->hidden, false);
}
