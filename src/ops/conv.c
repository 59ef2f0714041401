/* Convolution in one to three dimensions, as the weights times a matrix of input patches. */
#include <inttypes.h>

#include "ops/walk.h"
#include "weights/gemm.h"

enum { X, WEIGHT, BIAS, STRIDES, PAD_TYPE, PAD, DILATIONS, GROUPS };
enum { VALID, CUSTOM, SAME, SAME_LOWER };
enum { SPATIAL_AXES = 3 };
enum { TILE_FLOATS = 1 << 17, MIN_TILE = 16 }; /* A tile of output positions keeps its patches near the L2 cache. */

typedef struct {
    int64_t size, taps, stride, dilation, before, result;
} window;

typedef struct {
    const pippin_op_call *call;
    window axes[SPATIAL_AXES]; /* Missing ones come first, and have size 1. */
    pippin_shape result;
    size_t groups, inputs, outputs; /* Channels of one group. */
    size_t depth, positions, tile, tiles, floats_per_thread;
} convolution;

static int32_t entry_or(const pippin_tensor *vector, int index, int32_t fallback) {
    return vector ? pippin_ints(vector)[index] : fallback;
}

static pippin_status plan_window(const pippin_op_call *call, int index, int pad_type, window *out) {
    window w = {call->in[X]->shape.dims[2 + index], call->in[WEIGHT]->shape.dims[2 + index],
                entry_or(call->in[STRIDES], index, 1), entry_or(call->in[DILATIONS], index, 1)};
    if (w.taps < 1 || w.taps > INT32_MAX || w.stride < 1 || w.dilation < 1)
        return pippin_op_fail(call, "axis %d has %" PRId64 " taps, stride %" PRId64 " and dilation %" PRId64, 2 + index,
                              w.taps, w.stride, w.dilation);
    int64_t reach = (w.taps - 1) * w.dilation + 1, after = 0;
    if (pad_type == CUSTOM) {
        w.before = entry_or(call->in[PAD], 2 * index, 0);
        after = entry_or(call->in[PAD], 2 * index + 1, 0);
    } else if (pad_type != VALID) {
        int64_t total = ((w.size + w.stride - 1) / w.stride - 1) * w.stride + reach - w.size;
        if (total < 0) total = 0;
        w.before = pad_type == SAME ? total / 2 : total - total / 2;
        after = total - w.before;
    }
    if (w.before < 0 || after < 0 || w.size + w.before + after < reach)
        return pippin_op_fail(
            call, "a window of %" PRId64 " does not fit in %" PRId64 " elements padded by %" PRId64 " and %" PRId64,
            reach, w.size, w.before, after);
    w.result = (w.size + w.before + after - reach) / w.stride + 1;
    *out = w;
    return PIPPIN_OK;
}

static pippin_status plan_convolution(const pippin_op_call *call, convolution *plan) {
    const pippin_shape *x = &call->in[X]->shape, *weight = &call->in[WEIGHT]->shape;
    int pad_type, spatial = x->rank - 2;
    *plan = (convolution){call, .result = *x};
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 2 + SPATIAL_AXES));
    PIPPIN_TRY(pippin_check_rank(call, WEIGHT, x->rank, x->rank));
    PIPPIN_TRY(pippin_check_length(call, BIAS, (size_t)weight->dims[0]));
    PIPPIN_TRY(pippin_check_length(call, STRIDES, (size_t)spatial));
    PIPPIN_TRY(pippin_check_length(call, DILATIONS, (size_t)spatial));
    PIPPIN_TRY(
        pippin_read_choice(call, PAD_TYPE, (const char *[]){"valid", "custom", "same", "same_lower", NULL}, &pad_type));
    if (pad_type == CUSTOM) PIPPIN_TRY(pippin_check_length(call, PAD, 2 * (size_t)spatial));
    int32_t groups = pippin_int_or(call->in[GROUPS], 1);
    if (groups < 1 || x->dims[1] % groups || x->dims[1] / groups != weight->dims[1] || weight->dims[0] % groups)
        return pippin_op_fail(call, "a weight of shape %s does not fit x of shape %s in %d groups",
                              pippin_shape_format(weight).text, pippin_shape_format(x).text, groups);

    plan->result.dims[1] = weight->dims[0];
    for (int i = 0; i < SPATIAL_AXES; i++) plan->axes[i] = (window){1, 1, 1, 1, 0, 1};
    for (int i = 0; i < spatial; i++) {
        window *axis = &plan->axes[SPATIAL_AXES - spatial + i];
        PIPPIN_TRY(plan_window(call, i, pad_type, axis));
        plan->result.dims[2 + i] = axis->result;
    }
    if (!pippin_shape_is_concrete(&plan->result))
        return pippin_op_fail(call, "a result of shape %s is too large", pippin_shape_format(&plan->result).text);
    plan->groups = (size_t)groups;
    plan->inputs = (size_t)weight->dims[1];
    plan->outputs = (size_t)weight->dims[0] / plan->groups;
    plan->depth = pippin_shape_product(weight, 1, weight->rank);
    plan->positions = pippin_shape_product(&plan->result, 2, x->rank);
    size_t per_position = pippin_max(plan->depth + plan->outputs, 1);
    plan->tile = pippin_min(plan->positions, pippin_max(TILE_FLOATS / per_position, MIN_TILE));
    plan->tiles = pippin_divide_up(plan->positions, plan->tile);
    plan->floats_per_thread = pippin_round_up(plan->tile * per_position, 16);
    return PIPPIN_OK;
}

static pippin_status conv_infer(pippin_op_call *call) {
    convolution plan;
    PIPPIN_TRY(plan_convolution(call, &plan));
    call->scratch_size = plan.floats_per_thread * sizeof(float) * (size_t)pippin_pool_threads(call->compute->pool);
    return pippin_set_result_shape(call, &plan.result);
}

/* What one tap of the kernel sees of a channel at `count` output positions from `first`. */
static void gather_tap(const convolution *plan, const float *channel, size_t tap, size_t first, size_t count,
                       float *out) {
    const window *axes = plan->axes;
    int64_t shift[SPATIAL_AXES], position[SPATIAL_AXES];
    for (int i = SPATIAL_AXES; i-- > 0; tap /= (size_t)axes[i].taps, first /= (size_t)axes[i].result) {
        shift[i] = (int64_t)(tap % (size_t)axes[i].taps) * axes[i].dilation - axes[i].before;
        position[i] = (int64_t)(first % (size_t)axes[i].result);
    }
    for (size_t done = 0; done < count;) {
        int64_t z = position[0] * axes[0].stride + shift[0], y = position[1] * axes[1].stride + shift[1];
        bool inside = z >= 0 && z < axes[0].size && y >= 0 && y < axes[1].size;
        int64_t line = inside ? (z * axes[1].size + y) * axes[2].size : 0;
        for (; position[2] < axes[2].result && done < count; position[2]++) {
            int64_t x = position[2] * axes[2].stride + shift[2];
            out[done++] = inside && x >= 0 && x < axes[2].size ? channel[line + x] : 0;
        }
        position[2] = 0;
        position[1] = position[1] + 1 < axes[1].result ? position[1] + 1 : 0;
        position[0] += position[1] == 0;
    }
}

static void conv_range(const void *context, const pippin_range *range) {
    const convolution *plan = context;
    const pippin_op_call *call = plan->call;
    const pippin_shape *x = &call->in[X]->shape;
    size_t plane = pippin_shape_product(x, 2, x->rank),
           taps = pippin_shape_product(&call->in[WEIGHT]->shape, 2, x->rank);
    float *patches = (float *)call->scratch + plan->floats_per_thread * (size_t)range->thread;
    float *sums = patches + plan->depth * plan->tile;
    for (size_t i = range->begin; i < range->end; i++) {
        size_t slab = i / plan->tiles, first_output = slab % plan->groups * plan->outputs; /* Batch and group. */
        size_t first = i % plan->tiles * plan->tile, count = pippin_min(plan->tile, plan->positions - first);
        for (size_t k = 0; k < plan->depth; k++)
            gather_tap(plan, pippin_floats(call->in[X]) + (slab * plan->inputs + k / taps) * plane, k % taps, first,
                       count, patches + k * count);
        const float *weights = pippin_floats(call->in[WEIGHT]) + first_output * plan->depth;
        pippin_gemm_run(range->compute,
                        &(pippin_gemm){plan->outputs, count, plan->depth, weights, patches, .out = sums});
        for (size_t row = 0; row < plan->outputs; row++) {
            float bias = call->in[BIAS] ? pippin_floats(call->in[BIAS])[first_output + row] : 0;
            float *out = pippin_floats(call->out) + (slab * plan->outputs + row) * plan->positions + first;
            for (size_t k = 0; k < count; k++) out[k] = sums[row * count + k] + bias;
        }
    }
}

static pippin_status conv_run(pippin_op_call *call) {
    convolution plan;
    PIPPIN_TRY(plan_convolution(call, &plan));
    if (!pippin_count(call->out)) return PIPPIN_OK;
    pippin_parallel(call->compute, (size_t)plan.result.dims[0] * plan.groups * plan.tiles, plan.floats_per_thread,
                    conv_range, &plan);
    return PIPPIN_OK;
}

enum { PER_AXIS = PIPPIN_PARAM_SIZES | PIPPIN_PARAM_OPTIONAL };

static const pippin_op_def ops[] = {
    {.name = "conv",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"weight", PIPPIN_PARAM_FLOAT},
                {"bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"strides", PER_AXIS},
                {"pad_type", PIPPIN_PARAM_STRING | PIPPIN_PARAM_SETTING},
                {"pad", PER_AXIS},
                {"dilations", PER_AXIS},
                {"groups", PIPPIN_PARAM_INT | PIPPIN_PARAM_SETTING}},
     .infer = conv_infer,
     .run = conv_run},
};

const pippin_op_family pippin_ops_conv = {ops, PIPPIN_COUNT(ops)};
