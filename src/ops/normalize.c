/* Softmax and the norms. */
#include <math.h>

#include "ops/lanes.h"

static void softmax_lane(const pippin_lane *lane) {
    lane->call->compute->kernels.vector.softmax(lane->in, lane->out[0], lane->size);
}

static pippin_status softmax_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.visit = softmax_lane};
    PIPPIN_TRY(pippin_lane_axis(call, 1, -1, &out->axes));
    out->result_size = pippin_lane_size(&call->in[0]->shape, out->axes);
    return PIPPIN_OK;
}

static double squares_around(const float *x, size_t n, double centre) {
    double total = 0;
    for (size_t i = 0; i < n; i++) total += (x[i] - centre) * (x[i] - centre);
    return total;
}

enum { AXES = 1, GAMMA, BETA, EPSILON };

static void layer_norm_lane(const pippin_lane *lane) {
    const pippin_op_call *call = lane->call;
    const pippin_vector_kernels *kernels = &call->compute->kernels.vector;
    const float *x = lane->in;
    float *out = lane->out[0];
    size_t n = lane->size;
    kernels->standardize(x, pippin_float_or(call->in[EPSILON], 1e-5f), out, n);
    if (call->in[GAMMA]) kernels->mul(out, call->in[GAMMA]->data, out, n);
    if (call->in[BETA]) kernels->add(out, call->in[BETA]->data, out, n);
}

static pippin_status layer_norm_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.visit = layer_norm_lane};
    PIPPIN_TRY(pippin_axis_set(call, call->in[AXES], call->in[0]->shape.rank, &out->axes));
    out->result_size = pippin_lane_size(&call->in[0]->shape, out->axes);
    PIPPIN_TRY(pippin_check_length(call, GAMMA, out->result_size));
    return pippin_check_length(call, BETA, out->result_size);
}

static void l2_norm_lane(const pippin_lane *lane) {
    const float *x = lane->in;
    double scale = 1 / sqrt(squares_around(x, lane->size, 0) + pippin_float_or(lane->call->in[1], 1e-6f));
    for (size_t i = 0; i < lane->size; i++) ((float *)lane->out[0])[i] = (float)(x[i] * scale);
}

/* Over the last three axes. */
static pippin_status l2_norm_plan(const pippin_op_call *call, pippin_lanes *out) {
    const pippin_shape *x = &call->in[0]->shape;
    PIPPIN_TRY(pippin_check_rank(call, 0, 3, PIPPIN_MAX_RANK));
    unsigned axes = 7u << (x->rank - 3);
    *out = (pippin_lanes){.axes = axes, .result_size = pippin_lane_size(x, axes), .visit = l2_norm_lane};
    return PIPPIN_OK;
}

enum { FLOATS = PIPPIN_PARAM_FLOAT, OPTIONAL_FLOATS = FLOATS | PIPPIN_PARAM_OPTIONAL };

static const pippin_op_def ops[] = {
    {.name = "softmax", .params = {{"x", FLOATS}, {"axis", PIPPIN_INT_SETTING}}, PIPPIN_LANE_OP(softmax_plan)},
    {.name = "layer_norm",
     .params = {{"x", FLOATS},
                {"axes", PIPPIN_OPTIONAL_SIZES},
                {"gamma", OPTIONAL_FLOATS},
                {"beta", OPTIONAL_FLOATS},
                {"epsilon", OPTIONAL_FLOATS | PIPPIN_PARAM_SCALAR}},
     PIPPIN_LANE_OP(layer_norm_plan)},
    {"l2_norm", {{"x", FLOATS}, {"epsilon", OPTIONAL_FLOATS | PIPPIN_PARAM_SCALAR}}, PIPPIN_LANE_OP(l2_norm_plan)},
};

const pippin_op_family pippin_ops_normalize = {ops, PIPPIN_COUNT(ops)};
