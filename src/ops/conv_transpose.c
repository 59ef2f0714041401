/* Transposed convolution: a product gives what each input position adds through each tap, which is then scattered. */
#include <inttypes.h>

#include "ops/walk.h"
#include "weights/gemm.h"

enum { X, WEIGHT, BIAS, STRIDES, DILATIONS, PAD_TYPE, PAD, OUTPUT_SHAPE, GROUPS };
enum { VALID, CUSTOM, SAME };
enum { SPATIAL_AXES = 3 };

typedef struct {
    int64_t size, taps, stride, dilation, before, result;
} spread;

typedef struct {
    const pippin_op_call *call;
    spread axes[SPATIAL_AXES]; /* Missing ones come first, and have size 1. */
    pippin_shape result;
    size_t groups, inputs, outputs; /* Channels of one group. */
    size_t taps, positions;
    size_t slab; /* The batch and group being scattered. */
} transposition;

static pippin_status plan_spread(const pippin_op_call *call, int index, int pad_type, spread *out) {
    spread s = {call->in[X]->shape.dims[2 + index], call->in[WEIGHT]->shape.dims[2 + index],
                pippin_entry_or(call->in[STRIDES], index, 1), pippin_entry_or(call->in[DILATIONS], index, 1)};
    if (s.size < 1 || s.size > INT32_MAX || s.taps < 1 || s.taps > INT32_MAX || s.stride < 1 || s.dilation < 1)
        return pippin_op_fail(
            call, "axis %d has size %" PRId64 ", %" PRId64 " taps, stride %" PRId64 " and dilation %" PRId64, 2 + index,
            s.size, s.taps, s.stride, s.dilation);
    int64_t whole = (s.size - 1) * s.stride + (s.taps - 1) * s.dilation + 1;
    s.result = pad_type == SAME ? s.size * s.stride : whole;
    if (pad_type == CUSTOM) {
        s.before = pippin_entry_or(call->in[PAD], 2 * index, 0);
        s.result -= s.before + pippin_entry_or(call->in[PAD], 2 * index + 1, 0);
    }
    if (call->in[OUTPUT_SHAPE]) s.result = pippin_ints(call->in[OUTPUT_SHAPE])[2 + index];
    if (pad_type == SAME && whole > s.result) s.before = (whole - s.result) / 2;
    if (s.result < 0) return pippin_op_fail(call, "axis %d would have size %" PRId64, 2 + index, s.result);
    *out = s;
    return PIPPIN_OK;
}

static pippin_status plan_transposition(const pippin_op_call *call, transposition *plan) {
    const pippin_shape *x = &call->in[X]->shape, *weight = &call->in[WEIGHT]->shape;
    int pad_type, spatial = x->rank - 2;
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 2 + SPATIAL_AXES));
    PIPPIN_TRY(pippin_check_rank(call, WEIGHT, x->rank, x->rank));
    for (int param = STRIDES; param <= DILATIONS; param++) PIPPIN_TRY(pippin_check_length(call, param, spatial));
    PIPPIN_TRY(pippin_check_length(call, OUTPUT_SHAPE, x->rank));
    PIPPIN_TRY(pippin_read_choice(call, PAD_TYPE, (const char *[]){"valid", "custom", "same", NULL}, &pad_type));
    if (pad_type == CUSTOM) PIPPIN_TRY(pippin_check_length(call, PAD, 2 * (size_t)spatial));
    int32_t groups = pippin_int_or(call->in[GROUPS], 1);
    if (groups < 1 || groups > x->dims[1] || x->dims[1] % groups || x->dims[1] != weight->dims[0])
        return pippin_op_fail(call, "a weight of shape %s does not fit x of shape %s in %d groups",
                              pippin_shape_format(weight).text, pippin_shape_format(x).text, groups);
    *plan = (transposition){.call = call,
                            .result = *x,
                            .groups = (size_t)groups,
                            .inputs = (size_t)(x->dims[1] / groups),
                            .outputs = (size_t)weight->dims[1],
                            .taps = pippin_shape_product(weight, 2, x->rank),
                            .positions = pippin_shape_product(x, 2, x->rank)};
    plan->result.dims[1] = weight->dims[1] * groups;
    for (int i = 0; i < SPATIAL_AXES; i++) plan->axes[i] = (spread){1, 1, 1, 1, 0, 1};
    for (int i = 0; i < spatial; i++) {
        PIPPIN_TRY(plan_spread(call, i, pad_type, &plan->axes[SPATIAL_AXES - spatial + i]));
        plan->result.dims[2 + i] = plan->axes[SPATIAL_AXES - spatial + i].result;
    }
    return pippin_check_length(call, BIAS, (size_t)plan->result.dims[1]);
}

static pippin_status conv_transpose_infer(pippin_op_call *call) {
    transposition plan;
    PIPPIN_TRY(plan_transposition(call, &plan));
    PIPPIN_TRY(
        pippin_ask_scratch(call, &PIPPIN_SHAPE((int64_t)plan.outputs, (int64_t)plan.taps, (int64_t)plan.positions)));
    return pippin_set_result_shape(call, &plan.result);
}

static void scatter_tap(const spread *axes, int64_t tap, const float *products, float *channel) {
    int64_t shift[SPATIAL_AXES];
    for (int i = SPATIAL_AXES; i-- > 0; tap /= axes[i].taps)
        shift[i] = tap % axes[i].taps * axes[i].dilation - axes[i].before;
    for (int64_t line = 0; line < axes[0].size * axes[1].size; line++, products += axes[2].size) {
        int64_t z = line / axes[1].size * axes[0].stride + shift[0],
                y = line % axes[1].size * axes[1].stride + shift[1];
        if (z < 0 || z >= axes[0].result || y < 0 || y >= axes[1].result) continue;
        float *out = channel + (z * axes[1].result + y) * axes[2].result;
        for (int64_t i = 0, x = shift[2]; i < axes[2].size && x < axes[2].result; i++, x += axes[2].stride)
            if (x >= 0) out[x] += products[i];
    }
}

static void scatter_channels(const void *context, const pippin_range *range) {
    const transposition *plan = context;
    const pippin_op_call *call = plan->call;
    size_t plane = pippin_shape_product(&plan->result, 2, plan->result.rank);
    for (size_t i = range->begin; i < range->end; i++) {
        float *channel = pippin_floats(call->out) + (plan->slab * plan->outputs + i) * plane;
        float bias = call->in[BIAS] ? pippin_floats(call->in[BIAS])[plan->slab % plan->groups * plan->outputs + i] : 0;
        for (size_t k = 0; k < plane; k++) channel[k] = bias;
        for (size_t tap = 0; tap < plan->taps; tap++)
            scatter_tap(plan->axes, (int64_t)tap, (float *)call->scratch + (i * plan->taps + tap) * plan->positions,
                        channel);
    }
}

static pippin_status conv_transpose_run(pippin_op_call *call) {
    transposition plan;
    PIPPIN_TRY(plan_transposition(call, &plan));
    size_t rows = plan.outputs * plan.taps;
    for (; rows && plan.slab < (size_t)plan.result.dims[0] * plan.groups; plan.slab++) {
        const float *weights = pippin_floats(call->in[WEIGHT]) + plan.slab % plan.groups * plan.inputs * rows;
        const float *x = pippin_floats(call->in[X]) + plan.slab * plan.inputs * plan.positions;
        pippin_gemm_run(call->compute, &(pippin_gemm){rows, plan.positions, plan.inputs, weights, x,
                                                      .transpose_a = true, .out = call->scratch});
        pippin_parallel(call->compute, plan.outputs, plan.taps * plan.positions, scatter_channels, &plan);
    }
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "conv_transpose",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"weight", PIPPIN_PARAM_FLOAT},
                {"bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"strides", PIPPIN_OPTIONAL_SIZES},
                {"dilations", PIPPIN_OPTIONAL_SIZES},
                {"pad_type", PIPPIN_STRING_SETTING},
                {"pad", PIPPIN_OPTIONAL_SIZES},
                {"output_shape", PIPPIN_OPTIONAL_SIZES},
                {"groups", PIPPIN_INT_SETTING}},
     .infer = conv_transpose_infer,
     .run = conv_transpose_run},
};

const pippin_op_family pippin_ops_conv_transpose = {ops, PIPPIN_COUNT(ops)};
