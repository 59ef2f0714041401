/* Reductions and running sums. Floats are added in order, as doubles; integers wrap. */
#include <math.h>

#include "ops/lanes.h"

typedef enum { SUM, PROD, L1_NORM, SUM_SQUARE, MEAN, L2_NORM, LOG_SUM, LOG_SUM_EXP, MAX, MIN } reduction;

static reduction kind_of(const pippin_op_call *call) { return ((const pippin_lane_op *)call->def->variant)->kind; }

static double element(const pippin_lane *lane, bool floats, size_t i) {
    return floats ? (double)((const float *)lane->in)[i] : (double)((const int32_t *)lane->in)[i];
}

static double reduce_as_doubles(const pippin_lane *lane, bool floats, reduction kind) {
    size_t n = lane->size;
    double total = 0;
    switch (kind) {
    case SUM:
    case MEAN:
    case LOG_SUM:
        for (size_t i = 0; i < n; i++) total += element(lane, floats, i);
        return kind == SUM ? total : kind == MEAN ? total / (double)n : log(total);
    case SUM_SQUARE:
    case L2_NORM:
        for (size_t i = 0; i < n; i++) total += element(lane, floats, i) * element(lane, floats, i);
        return kind == L2_NORM ? sqrt(total) : total;
    case L1_NORM:
        for (size_t i = 0; i < n; i++) total += fabs(element(lane, floats, i));
        return total;
    case PROD:
        total = 1;
        for (size_t i = 0; i < n; i++) total *= element(lane, floats, i);
        return total;
    default: break;
    }
    double sign = kind == MIN ? -1 : 1, top = -INFINITY;
    for (size_t i = 0; i < n; i++) {
        double value = sign * element(lane, floats, i);
        if (value > top || isnan(value)) top = value;
    }
    if (kind != LOG_SUM_EXP || !isfinite(top)) return sign * top;
    for (size_t i = 0; i < n; i++) total += exp(element(lane, floats, i) - top);
    return top + log(total);
}

static int32_t reduce_wrapping(const int32_t *x, size_t n, reduction kind) {
    uint32_t total = kind == PROD;
    for (size_t i = 0; i < n; i++) {
        uint32_t value = kind == L1_NORM && x[i] < 0 ? 0 - (uint32_t)x[i] : (uint32_t)x[i];
        total = kind == PROD ? total * value : total + (kind == SUM_SQUARE ? value * value : value);
    }
    return (int32_t)total;
}

static void reduce_lane(const pippin_lane *lane) {
    reduction kind = kind_of(lane->call);
    if (pippin_is_float(lane->call->in[0]))
        *(float *)lane->out[0] = (float)reduce_as_doubles(lane, true, kind);
    else if (kind <= SUM_SQUARE)
        *(int32_t *)lane->out[0] = reduce_wrapping(lane->in, lane->size, kind);
    else
        *(int32_t *)lane->out[0] = pippin_truncate(reduce_as_doubles(lane, false, kind));
}

static pippin_status reduce_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.result_size = 1, .visit = reduce_lane};
    return pippin_axis_set(call, call->in[1], call->in[0]->shape.rank, &out->axes);
}

static pippin_shape reduced_shape(const pippin_op_call *call, unsigned axes) {
    const pippin_shape *x = &call->in[0]->shape;
    bool keep_dims = pippin_int_or(call->in[2], false);
    pippin_shape shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = axes >> axis & 1;
        if (!reduced || keep_dims) shape.dims[shape.rank++] = reduced ? 1 : x->dims[axis];
    }
    return shape;
}

static pippin_status reduce_results(pippin_op_call *call, const pippin_lanes *lanes) {
    pippin_shape shape = reduced_shape(call, lanes->axes);
    return pippin_set_result_shape(call, &shape);
}

/* The first of equals; as in NumPy, a NaN beats everything. */
static void extreme_lane(const pippin_lane *lane) {
    bool floats = pippin_is_float(lane->call->in[0]), lowest = kind_of(lane->call) == MIN;
    size_t best = floats && !lowest ? lane->call->compute->kernels.vector.argmax(lane->in, lane->size) : SIZE_MAX;
    if (best == SIZE_MAX) {
        double sign = lowest ? -1 : 1, top = -INFINITY;
        best = 0;
        for (size_t i = 0; i < lane->size && !isnan(top); i++) {
            double value = sign * element(lane, floats, i);
            if (value <= top) continue;
            top = value;
            best = i;
        }
    }
    *(int32_t *)lane->out[0] = (int32_t)best;
}

static pippin_status extreme_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.result_size = 1, .visit = extreme_lane};
    return pippin_lane_axis(call, 1, -1, &out->axes);
}

static pippin_status extreme_results(pippin_op_call *call, const pippin_lanes *lanes) {
    size_t size = pippin_lane_size(&call->in[0]->shape, lanes->axes);
    if (!size || size > INT32_MAX) return pippin_op_fail(call, "cannot choose among %zu elements", size);
    pippin_shape shape = reduced_shape(call, lanes->axes);
    return pippin_set_result(call, 0, false, &shape);
}

static void cumsum_lane(const pippin_lane *lane) {
    bool floats = pippin_is_float(lane->call->in[0]);
    bool exclusive = pippin_int_or(lane->call->in[2], false), reverse = pippin_int_or(lane->call->in[3], false);
    double total = 0;
    uint32_t wrapped = 0;
    for (size_t step = 0; step < lane->size; step++) {
        size_t i = reverse ? lane->size - 1 - step : step;
        if (floats) {
            double next = total + ((const float *)lane->in)[i];
            ((float *)lane->out[0])[i] = (float)(exclusive ? total : next);
            total = next;
        } else {
            uint32_t next = wrapped + ((const uint32_t *)lane->in)[i];
            ((uint32_t *)lane->out[0])[i] = exclusive ? wrapped : next;
            wrapped = next;
        }
    }
}

static pippin_status cumsum_plan(const pippin_op_call *call, pippin_lanes *out) {
    *out = (pippin_lanes){.visit = cumsum_lane};
    PIPPIN_TRY(pippin_lane_axis(call, 1, 0, &out->axes));
    out->result_size = pippin_lane_size(&call->in[0]->shape, out->axes);
    return PIPPIN_OK;
}

/* clang-format off */
#define REDUCE(name, kind)                                                                                    \
    {name, {{"x", PIPPIN_PARAM_NUMBER}, {"axes", PIPPIN_OPTIONAL_SIZES}, {"keep_dims", PIPPIN_BOOL_SETTING}}, \
     PIPPIN_LANE_OP(reduce_plan, reduce_results, kind)}
#define EXTREME(name, kind)                                                                               \
    {name, {{"x", PIPPIN_PARAM_NUMBER}, {"axis", PIPPIN_INT_SETTING}, {"keep_dims", PIPPIN_BOOL_SETTING}, \
            {"output_dtype", PIPPIN_STRING_SETTING}},                                                     \
     PIPPIN_LANE_OP(extreme_plan, extreme_results, kind)}
/* clang-format on */

static const pippin_op_def ops[] = {
    REDUCE("reduce_sum", SUM),
    REDUCE("reduce_prod", PROD),
    REDUCE("reduce_l1_norm", L1_NORM),
    REDUCE("reduce_sum_square", SUM_SQUARE),
    REDUCE("reduce_mean", MEAN),
    REDUCE("reduce_l2_norm", L2_NORM),
    REDUCE("reduce_log_sum", LOG_SUM),
    REDUCE("reduce_log_sum_exp", LOG_SUM_EXP),
    REDUCE("reduce_max", MAX),
    REDUCE("reduce_min", MIN),
    EXTREME("reduce_argmax", MAX),
    EXTREME("reduce_argmin", MIN),
    {.name = "cumsum",
     .params = {{"x", PIPPIN_PARAM_NUMBER},
                {"axis", PIPPIN_INT_SETTING},
                {"exclusive", PIPPIN_BOOL_SETTING},
                {"reverse", PIPPIN_BOOL_SETTING}},
     PIPPIN_LANE_OP(cumsum_plan)},
};

const pippin_op_family pippin_ops_reduce = {ops, PIPPIN_COUNT(ops)};
