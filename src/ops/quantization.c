/* Quantised activations, and the convolution whose weights come quantised. */
#include <math.h>

#include "ops/walk.h"

enum { INPUT, SCALE, ZERO_POINT, AXIS };

static pippin_status check_per_channel(const pippin_op_call *call, int param, size_t channels) {
    return call->in[param] && pippin_count(call->in[param]) == 1 ? PIPPIN_OK
                                                                 : pippin_check_length(call, param, channels);
}

static size_t channel_index(const pippin_tensor *values, size_t channel) {
    return pippin_count(values) == 1 ? 0 : channel;
}

static pippin_around channels_of(const pippin_op_call *call) {
    const pippin_shape *x = &call->in[INPUT]->shape;
    return call->in[AXIS] ? pippin_around_axis(x, pippin_axis_or(call->in[AXIS], 0, x->rank))
                          : (pippin_around){.outer = 1, .size = 1, .inner = pippin_shape_count(x)};
}

static pippin_status affine_infer(pippin_op_call *call) {
    const pippin_tensor *x = call->in[INPUT];
    if (call->in[AXIS]) PIPPIN_TRY(pippin_check_axis(call, *pippin_ints(call->in[AXIS]), x->shape.rank));
    for (int param = SCALE; param <= ZERO_POINT; param++)
        PIPPIN_TRY(check_per_channel(call, param, channels_of(call).size));
    if (pippin_is_float(x) && call->out->dtype != PIPPIN_INT8 && call->out->dtype != PIPPIN_UINT8)
        return pippin_op_fail(call, "the result is declared %s, not int8 or uint8",
                              pippin_dtype_name(call->out->dtype));
    return pippin_set_result(call, 0, !pippin_is_float(x), &x->shape);
}

static pippin_status affine_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[INPUT], *zeros = call->in[ZERO_POINT], *out = call->out;
    pippin_around around = channels_of(call);
    float lowest = out->dtype == PIPPIN_INT8 ? INT8_MIN : 0, highest = lowest + UINT8_MAX;
    for (size_t at = 0, count = pippin_count(x); at < count; at += around.inner) {
        size_t channel = at / around.inner % around.size;
        float scale = pippin_floats(call->in[SCALE])[channel_index(call->in[SCALE], channel)];
        float zero = zeros ? (float)pippin_ints(zeros)[channel_index(zeros, channel)] : 0;
        if (pippin_is_float(x))
            for (size_t i = at; i < at + around.inner; i++)
                pippin_ints(out)[i] =
                    (int32_t)fminf(fmaxf(nearbyintf(pippin_floats(x)[i] / scale) + zero, lowest), highest);
        else
            for (size_t i = at; i < at + around.inner; i++)
                pippin_floats(out)[i] = ((float)pippin_ints(x)[i] - zero) * scale;
    }
    return PIPPIN_OK;
}

enum { WEIGHT = 1, BIAS, QUANTIZATION_TYPE, QUANT_SCALE, QUANT_BIAS };

/* The same call as a `conv`, whose weight and bias lie in the scratch, in front of its own. */
typedef struct {
    pippin_op_call call;
    pippin_tensor weight, bias;
    size_t own_scratch;
} plain_conv;

static void as_plain_conv(const pippin_op_call *call, plain_conv *conv) {
    *conv = (plain_conv){.call = *call, .weight = {PIPPIN_FP32, call->in[WEIGHT]->shape}};
    if (call->in[BIAS]) conv->bias = (pippin_tensor){.dtype = PIPPIN_FP32, .shape = call->in[BIAS]->shape};
    conv->own_scratch = pippin_round_up((pippin_count(&conv->weight) + pippin_count(&conv->bias)) * sizeof(float), 64);
    const pippin_op_def *def = conv->call.def = pippin_op_find("conv");
    for (int i = 0; i < PIPPIN_MAX_PARAMS; i++) {
        int param = def->params[i].name ? pippin_op_param(call->def, def->params[i].name) : -1;
        conv->call.in[i] = param < 0 || !call->in[param] ? NULL
                           : param == WEIGHT             ? &conv->weight
                           : param == BIAS               ? &conv->bias
                                                         : call->in[param];
    }
}

static pippin_status conv_quantized_infer(pippin_op_call *call) {
    plain_conv conv;
    as_plain_conv(call, &conv);
    PIPPIN_TRY(conv.call.def->infer(&conv.call));
    call->scratch_size = conv.own_scratch + conv.call.scratch_size;
    for (int param = QUANT_SCALE; param <= QUANT_BIAS; param++)
        PIPPIN_TRY(check_per_channel(call, param, (size_t)conv.weight.shape.dims[0]));
    return pippin_read_choice(call, QUANTIZATION_TYPE, (const char *[]){"linear", NULL}, &(int){0});
}

static pippin_status conv_quantized_run(pippin_op_call *call) {
    plain_conv conv;
    as_plain_conv(call, &conv);
    const pippin_tensor *scale = call->in[QUANT_SCALE], *shift = call->in[QUANT_BIAS];
    size_t count = pippin_count(&conv.weight),
           depth = pippin_shape_product(&conv.weight.shape, 1, conv.weight.shape.rank);
    float *weight = conv.weight.data = call->scratch, *bias = conv.bias.data = weight + count;
    for (size_t i = 0; i < count; i++)
        weight[i] = (float)pippin_ints(call->in[WEIGHT])[i] * pippin_floats(scale)[channel_index(scale, i / depth)] +
                    pippin_floats(shift)[channel_index(shift, i / depth)];
    for (size_t i = 0; call->in[BIAS] && i < pippin_count(&conv.bias); i++)
        bias[i] = (float)pippin_ints(call->in[BIAS])[i];
    conv.call.scratch = (char *)call->scratch + conv.own_scratch;
    return conv.call.def->run(&conv.call);
}

enum { FLOATS = PIPPIN_PARAM_FLOAT, INTS = PIPPIN_PARAM_INT | PIPPIN_PARAM_OPTIONAL };

static const pippin_op_def ops[] = {
    {.name = "quantize",
     .params = {{"input", FLOATS},
                {"scale", FLOATS},
                {"zero_point", INTS},
                {"axis", PIPPIN_INT_SETTING},
                {"output_dtype", PIPPIN_STRING_SETTING}},
     .infer = affine_infer,
     .run = affine_run},
    {.name = "dequantize",
     .params = {{"input", PIPPIN_PARAM_INT}, {"scale", FLOATS}, {"zero_point", INTS}, {"axis", PIPPIN_INT_SETTING}},
     .infer = affine_infer,
     .run = affine_run},
    {.name = "conv_quantized",
     .params = {{"x", FLOATS},
                {"weight", PIPPIN_PARAM_INT},
                {"bias", INTS},
                {"quantization_type", PIPPIN_STRING_SETTING},
                {"quant_scale", FLOATS},
                {"quant_bias", FLOATS},
                {"nbits", PIPPIN_INT_SETTING},
                {"strides", PIPPIN_OPTIONAL_SIZES},
                {"pad_type", PIPPIN_STRING_SETTING},
                {"pad", PIPPIN_OPTIONAL_SIZES},
                {"dilations", PIPPIN_OPTIONAL_SIZES},
                {"groups", PIPPIN_INT_SETTING}},
     .infer = conv_quantized_infer,
     .run = conv_quantized_run},
};

const pippin_op_family pippin_ops_quantization = {ops, PIPPIN_COUNT(ops)};
