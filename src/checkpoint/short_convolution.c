/* The mixer of a gated short convolution: out(c * convolve(b * v)), where each channel has a few taps of its own. */
#include "checkpoint/backbone.h"
#include "conventions/convention.h"

/* The rows after the `count` before them, which are zeros at the start of a text. */
static pippin_value *after_history(pippin_backbone *backbone, pippin_value *rows, int32_t count) {
    pippin_builder *builder = backbone->builder;
    pippin_type type = {.dtype = PIPPIN_FP16, .shape = PIPPIN_SHAPE(1, count, backbone->config->hidden)};
    if (!backbone->recurrence.carried) {
        const uint16_t *zeros = pippin_arena_new(&builder->graph->arena, uint16_t, pippin_shape_count(&type.shape));
        pippin_value *parts[] = {pippin_build_constant(builder, type, zeros), rows};
        return pippin_build_concat(builder, parts, PIPPIN_COUNT(parts), 1);
    }
    const char *name = pippin_backbone_state_name(backbone, "conv_state");
    pippin_value *history = pippin_build_input(builder, name, type.dtype, type.shape, type.shape);
    const pippin_node *node = pippin_build_delay_line(builder, rows, history, backbone->recurrence.length);
    if (!node) return NULL;
    pippin_build_output(builder, pippin_backbone_state_name(backbone, PIPPIN_RECURRENT_PREFIX "conv_state"),
                        node->outputs[1]);
    return node->outputs[0];
}

/* One tap of every channel, from a weight [channels, 1, taps]. */
static pippin_value *tap_of(pippin_builder *builder, const pippin_value *weight, int32_t tap) {
    if (!weight) return NULL;
    size_t channels = (size_t)weight->type.shape.dims[0], taps = (size_t)weight->type.shape.dims[2];
    float *values = pippin_arena_new(&builder->graph->arena, float, channels);
    for (size_t i = 0; values && i < channels; i++)
        values[i] = (float)pippin_array_float(pippin_value_array(weight), i * taps + (size_t)tap);
    pippin_type type = {.dtype = PIPPIN_FP32, .shape = PIPPIN_SHAPE((int64_t)channels)};
    pippin_value *constant = pippin_build_constant(builder, type, values);
    if (!constant || !weight->name) return constant;
    constant->name = pippin_arena_format(&builder->graph->arena, "%s.tap_%d", weight->name, tap);
    builder->failed |= !constant->name;
    return constant;
}

static pippin_value *convolve(pippin_backbone *backbone, pippin_value *rows) {
    pippin_builder *builder = backbone->builder;
    int32_t channels = backbone->config->hidden, last = backbone->layer->convolution.taps - 1;
    const pippin_value *weight =
        pippin_backbone_tensor(backbone, "conv.conv", "weight", PIPPIN_SHAPE(channels, 1, last + 1));
    pippin_value *joined = after_history(backbone, rows, last);
    pippin_value *sum = pippin_build_binary(builder, "mul", rows, tap_of(builder, weight, last));
    for (int32_t tap = 0; tap < last; tap++) {
        /* Its end counts from the end, so that it suits any number of tokens. */
        pippin_value *earlier = pippin_build_slice(builder, joined, 1, tap, tap - last);
        if (earlier) earlier->type = pippin_type_of(rows);
        sum = pippin_build_binary(builder, "add", sum,
                                  pippin_build_binary(builder, "mul", earlier, tap_of(builder, weight, tap)));
    }
    if (!backbone->layer->convolution.bias) return sum;
    return pippin_build_binary(builder, "add", sum,
                               pippin_backbone_tensor(backbone, "conv.conv", "bias", PIPPIN_SHAPE(channels)));
}

pippin_value *pippin_backbone_short_convolution(pippin_backbone *backbone, pippin_value *x) {
    enum { B, C, V, PARTS };
    pippin_builder *builder = backbone->builder;
    int64_t width = backbone->config->hidden;
    bool bias = backbone->layer->convolution.bias;
    pippin_value *parts[PARTS];
    for (int i = 0; i < PARTS; i++) {
        pippin_outputs outputs = {.first = i * width, .count = width, .total = PARTS * width};
        parts[i] = pippin_backbone_linear_part(backbone, "conv.in_proj", x, outputs, bias);
    }
    pippin_value *mixed = convolve(backbone, pippin_build_binary(builder, "mul", parts[B], parts[V]));
    return pippin_backbone_linear(backbone, "conv.out_proj", pippin_build_binary(builder, "mul", parts[C], mixed),
                                  width, bias);
}
