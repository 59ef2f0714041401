/* Norms over tensors of the shape [batch, channels, ...]. */
#include <math.h>

#include "ops/walk.h"

enum { X, GAMMA, BETA, EPSILON, MEAN, VARIANCE };
enum { SIZE = 1, ALPHA, EXPONENT, K };

static pippin_status affine_norm_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 2, PIPPIN_MAX_RANK));
    for (int param = GAMMA; param <= VARIANCE; param++)
        if (param != EPSILON) PIPPIN_TRY(pippin_check_length(call, param, (size_t)call->in[X]->shape.dims[1]));
    return pippin_infer_like_first(call);
}

static double channel_or(const pippin_tensor *vector, size_t channel, double fallback) {
    return vector ? pippin_floats(vector)[channel] : fallback;
}

/* batch_norm is given its statistics, and instance_norm takes each plane's own. */
static void normalize_planes(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    pippin_around around = pippin_around_axis(&call->in[X]->shape, 1);
    for (size_t plane = range->begin, n = around.inner; plane < range->end; plane++) {
        const float *x = pippin_floats(call->in[X]) + plane * n;
        float *out = pippin_floats(call->out) + plane * n;
        size_t channel = plane % around.size;
        double mean = channel_or(call->in[MEAN], channel, 0), variance = channel_or(call->in[VARIANCE], channel, 0);
        if (!call->in[MEAN]) {
            for (size_t i = 0; i < n; i++) mean += x[i];
            mean /= (double)n;
            for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean);
            variance /= (double)n;
        }
        double deviation = sqrt(variance + pippin_float_or(call->in[EPSILON], 1e-5f));
        float scale = (float)(channel_or(call->in[GAMMA], channel, 1) / deviation), centre = (float)mean;
        float shift = (float)channel_or(call->in[BETA], channel, 0);
        for (size_t i = 0; i < n; i++) out[i] = (x[i] - centre) * scale + shift;
    }
}

static pippin_status local_response_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 2, PIPPIN_MAX_RANK));
    if (*pippin_ints(call->in[SIZE]) < 1) return pippin_op_fail(call, "size is %d", *pippin_ints(call->in[SIZE]));
    return pippin_infer_like_first(call);
}

/* An even window has one channel more before its own than after, as in PyTorch. */
static void local_response_planes(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    pippin_around around = pippin_around_axis(&call->in[X]->shape, 1);
    size_t size = (size_t)*pippin_ints(call->in[SIZE]), n = around.inner;
    float alpha = pippin_float_or(call->in[ALPHA], 1e-4f) / (float)size, k = pippin_float_or(call->in[K], 1);
    float exponent = pippin_float_or(call->in[EXPONENT], 0.75f);
    const float *x = pippin_floats(call->in[X]);
    for (size_t plane = range->begin; plane < range->end; plane++) {
        size_t channel = plane % around.size, last = plane + pippin_min(around.size - 1 - channel, (size - 1) / 2);
        float *out = memset(pippin_floats(call->out) + plane * n, 0, n * sizeof *out);
        for (size_t other = plane - pippin_min(channel, size / 2); other <= last; other++)
            for (size_t i = 0; i < n; i++) out[i] += x[other * n + i] * x[other * n + i];
        for (size_t i = 0; i < n; i++) out[i] = x[plane * n + i] / powf(k + alpha * out[i], exponent);
    }
}

static pippin_status run_planes(pippin_op_call *call, pippin_range_task *task) {
    pippin_around around = pippin_around_axis(&call->in[X]->shape, 1);
    if (around.inner) pippin_parallel(call->compute, around.outer * around.size, 2 * around.inner, task, call);
    return PIPPIN_OK;
}

static pippin_status affine_norm_run(pippin_op_call *call) { return run_planes(call, normalize_planes); }
static pippin_status local_response_run(pippin_op_call *call) { return run_planes(call, local_response_planes); }

enum { FLOATS = PIPPIN_PARAM_FLOAT, VECTOR = FLOATS | PIPPIN_PARAM_OPTIONAL, SCALAR = VECTOR | PIPPIN_PARAM_SCALAR };

static const pippin_op_def ops[] = {
    {.name = "batch_norm",
     .params = {{"x", FLOATS},
                {"gamma", VECTOR},
                {"beta", VECTOR},
                {"epsilon", SCALAR},
                {"mean", FLOATS},
                {"variance", FLOATS}},
     .infer = affine_norm_infer,
     .run = affine_norm_run},
    {.name = "instance_norm",
     .params = {{"x", FLOATS}, {"gamma", VECTOR}, {"beta", VECTOR}, {"epsilon", SCALAR}},
     .infer = affine_norm_infer,
     .run = affine_norm_run},
    {.name = "local_response_norm",
     .params = {{"x", FLOATS}, {"size", PIPPIN_ONE_SIZE}, {"alpha", SCALAR}, {"beta", SCALAR}, {"k", SCALAR}},
     .infer = local_response_infer,
     .run = local_response_run},
};

const pippin_op_family pippin_ops_channel_norms = {ops, PIPPIN_COUNT(ops)};
