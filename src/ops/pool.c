/* Pooling in one to three dimensions. */
#include <inttypes.h>
#include <math.h>

#include "ops/walk.h"

enum { X, KERNEL_SIZES, STRIDES, PAD_TYPE, PAD, CEIL_MODE, EXCLUDE_PADDING };
enum { VALID, CUSTOM, SAME, SAME_LOWER };
enum { SPATIAL_AXES = 3 };
typedef enum { MAXIMUM, AVERAGE, L2 } pool_kind;

typedef struct {
    int64_t size, taps, stride, before, after, result;
} pool_axis;

typedef struct {
    const pippin_op_call *call;
    pool_axis axes[SPATIAL_AXES]; /* Missing ones come first, and have size 1. */
    pippin_shape result;
} pooling;

static pippin_status plan_axis(const pippin_op_call *call, int index, int pad_type, pool_axis *out) {
    pool_axis a = {.size = call->in[X]->shape.dims[2 + index],
                   .taps = pippin_entry_or(call->in[KERNEL_SIZES], index, 1),
                   .stride = pippin_entry_or(call->in[STRIDES], index, 1)};
    if (a.taps < 1 || a.stride < 1)
        return pippin_op_fail(call, "axis %d has a window of %" PRId64 " and a stride of %" PRId64, 2 + index, a.taps,
                              a.stride);
    int64_t missing = (a.size - 1) / a.stride * a.stride + a.taps - a.size;
    if (pad_type == CUSTOM) {
        a.before = pippin_entry_or(call->in[PAD], 2 * index, 0);
        a.after = pippin_entry_or(call->in[PAD], 2 * index + 1, 0);
    } else if (pad_type != VALID && missing > 0) {
        a.before = (missing + (pad_type == SAME_LOWER)) / 2;
        a.after = missing - a.before;
    }
    bool rounds_up = pippin_int_or(call->in[CEIL_MODE], 0);
    int64_t room = a.size + a.before + a.after - a.taps + (rounds_up ? a.stride - 1 : 0);
    if (a.before < 0 || a.after < 0 || room < 0)
        return pippin_op_fail(call, "axis %d of %s has no room for a window of %" PRId64, 2 + index,
                              pippin_shape_format(&call->in[X]->shape).text, a.taps);
    a.result = room / a.stride + 1;
    /* Rounding up adds no window that starts in the padding. */
    if (rounds_up && a.before + a.after > 0 && (a.result - 1) * a.stride >= a.size + a.before) a.result--;
    *out = a;
    return PIPPIN_OK;
}

static pippin_status plan_pooling(const pippin_op_call *call, pooling *plan) {
    *plan = (pooling){.call = call, .result = call->in[X]->shape};
    int pad_type, spatial = plan->result.rank - 2;
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 2 + SPATIAL_AXES));
    for (int param = KERNEL_SIZES; param <= STRIDES; param++) PIPPIN_TRY(pippin_check_length(call, param, spatial));
    PIPPIN_TRY(
        pippin_read_choice(call, PAD_TYPE, (const char *[]){"valid", "custom", "same", "same_lower", NULL}, &pad_type));
    if (pad_type == CUSTOM) PIPPIN_TRY(pippin_check_length(call, PAD, 2 * (size_t)spatial));
    for (int i = 0; i < SPATIAL_AXES; i++) {
        int index = i - (SPATIAL_AXES - spatial);
        plan->axes[i] = (pool_axis){.size = 1, .taps = 1, .stride = 1, .result = 1};
        if (index < 0) continue;
        PIPPIN_TRY(plan_axis(call, index, pad_type, &plan->axes[i]));
        plan->result.dims[2 + index] = plan->axes[i].result;
    }
    return PIPPIN_OK;
}

static size_t line_floats(const pooling *plan) { return pippin_round_up((size_t)plan->axes[2].size, 16); }

static pippin_status pool_infer(pippin_op_call *call) {
    pooling plan;
    PIPPIN_TRY(plan_pooling(call, &plan));
    call->scratch_size = line_floats(&plan) * sizeof(float) * (size_t)pippin_pool_threads(call->compute->pool);
    return pippin_set_result_shape(call, &plan.result);
}

/* The elements under one window along an axis, and how many an average counts. */
typedef struct {
    int64_t begin, end, counted;
} extent;

static inline extent extent_at(const pool_axis *axis, int64_t position, bool exclude_padding) {
    int64_t begin = position * axis->stride - axis->before, end = begin + axis->taps;
    if (end > axis->size + axis->after) end = axis->size + axis->after;
    extent inside = {.begin = begin < 0 ? 0 : begin, .end = end < axis->size ? end : axis->size};
    inside.counted = exclude_padding ? inside.end - inside.begin : end - begin;
    return inside;
}

/* Joins the lines under a window into one, a vector at a time, which leaves only the last axis to reduce. */
static void join_lines(const pooling *plan, pool_kind kind, const float *channel, const extent *window, float *joined) {
    const pippin_vector_kernels *kernels = &plan->call->compute->kernels.vector;
    size_t size = (size_t)plan->axes[2].size;
    pippin_fill_words((pippin_word *)joined, pippin_float_bits(kind == MAXIMUM ? -INFINITY : 0), size);
    for (int64_t z = window[0].begin; size && z < window[0].end; z++)
        for (int64_t y = window[1].begin; y < window[1].end; y++) {
            const float *line = channel + (size_t)(z * plan->axes[1].size + y) * size;
            if (kind == L2)
                for (size_t x = 0; x < size; x++) joined[x] += line[x] * line[x];
            else
                (kind == MAXIMUM ? kernels->larger : kernels->add)(line, joined, joined, size);
        }
}

static inline float pool_window(pool_kind kind, const float *joined, const extent *window) {
    float largest = -INFINITY;
    double sum = 0, counted = 1;
    for (int64_t x = window[2].begin; x < window[2].end; x++) {
        if (kind == MAXIMUM)
            largest = joined[x] > largest ? joined[x] : largest;
        else
            sum += joined[x];
    }
    if (kind != AVERAGE) return kind == MAXIMUM ? largest : (float)sqrt(sum);
    for (int i = 0; i < SPATIAL_AXES; i++) counted *= (double)window[i].counted;
    return counted > 0 ? (float)(sum / counted) : 0;
}

static void pool_channels(const void *context, const pippin_range *range) {
    const pooling *plan = context;
    const pippin_op_call *call = plan->call;
    const pool_axis *axes = plan->axes;
    pool_kind kind = *(const pool_kind *)call->def->variant;
    bool exclude = pippin_int_or(call->in[EXCLUDE_PADDING], 0);
    float *out = pippin_floats(call->out) + range->begin * pippin_shape_product(&plan->result, 2, plan->result.rank);
    float *joined = (float *)call->scratch + line_floats(plan) * (size_t)range->thread;
    for (size_t i = range->begin; i < range->end; i++) {
        const float *channel = pippin_floats(call->in[X]) + i * (size_t)(axes[0].size * axes[1].size * axes[2].size);
        for (int64_t line = 0; line < axes[0].result * axes[1].result; line++) {
            extent window[SPATIAL_AXES] = {extent_at(&axes[0], line / axes[1].result, exclude),
                                           extent_at(&axes[1], line % axes[1].result, exclude)};
            join_lines(plan, kind, channel, window, joined);
            for (int64_t x = 0; x < axes[2].result; x++) {
                window[2] = extent_at(&axes[2], x, exclude);
                *out++ = kind == MAXIMUM ? pool_window(MAXIMUM, joined, window) : pool_window(kind, joined, window);
            }
        }
    }
}

static pippin_status pool_run(pippin_op_call *call) {
    pooling plan;
    PIPPIN_TRY(plan_pooling(call, &plan));
    const pippin_shape *x = &call->in[X]->shape;
    pippin_parallel(call->compute, pippin_shape_product(x, 0, 2), 4 * pippin_shape_product(x, 2, x->rank),
                    pool_channels, &plan);
    return PIPPIN_OK;
}

/* clang-format off */
#define POOL(op, kind, ...)                                                                                          \
    {.name = (op),                                                                                                   \
     .params = {{"x", PIPPIN_PARAM_FLOAT}, {"kernel_sizes", PIPPIN_PARAM_SIZES}, {"strides", PIPPIN_OPTIONAL_SIZES}, \
                {"pad_type", PIPPIN_STRING_SETTING}, {"pad", PIPPIN_OPTIONAL_SIZES},                                 \
                {"ceil_mode", PIPPIN_BOOL_SETTING}, __VA_ARGS__},                                                    \
     .variant = &(const pool_kind){kind}, .infer = pool_infer, .run = pool_run}
/* clang-format on */

static const pippin_op_def ops[] = {
    POOL("avg_pool", AVERAGE, {"exclude_padding_from_average", PIPPIN_BOOL_SETTING}),
    POOL("l2_pool", L2, {NULL}),
    POOL("max_pool", MAXIMUM, {NULL}),
};

const pippin_op_family pippin_ops_pool = {ops, PIPPIN_COUNT(ops)};
