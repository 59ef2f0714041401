/* Convolution in one to three dimensions.
 *
 * `conv` multiplies each group's weights by a matrix of input patches, or for a depthwise one adds up its taps.
 * A pass turns one with a single group and constant weights into `patch_linear`, whose x and result have their channels
 * last. A patch is then a few runs of memory, and its weights [outputs, taps * inputs] are packed like any matrix. */
#include <inttypes.h>

#include "ops/walk.h"
#include "weights/gemm.h"
#include "weights/multiply.h"

enum { X, WEIGHT, BIAS, STRIDES, PAD_TYPE, PAD, DILATIONS, GROUPS, WEIGHT_SHAPE = GROUPS };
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

static pippin_status plan_window(const pippin_op_call *call, int index, int pad_type, int64_t size, int64_t taps,
                                 window *out) {
    window w = {size, taps, pippin_entry_or(call->in[STRIDES], index, 1),
                pippin_entry_or(call->in[DILATIONS], index, 1)};
    if (w.taps < 1 || w.taps > INT32_MAX || w.stride < 1 || w.dilation < 1)
        return pippin_op_fail(call, "axis %d has %" PRId64 " taps, stride %" PRId64 " and dilation %" PRId64, 2 + index,
                              w.taps, w.stride, w.dilation);
    int64_t reach = (w.taps - 1) * w.dilation + 1, after = 0;
    if (pad_type == CUSTOM) {
        w.before = pippin_entry_or(call->in[PAD], 2 * index, 0);
        after = pippin_entry_or(call->in[PAD], 2 * index + 1, 0);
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

/* The shapes are as `conv` has them, of equal ranks that have been checked. */
static pippin_status plan_shapes(const pippin_op_call *call, const pippin_shape *x, const pippin_shape *weight,
                                 int32_t groups, convolution *plan) {
    int pad_type, spatial = x->rank - 2;
    *plan = (convolution){.call = call, .result = *x};
    PIPPIN_TRY(pippin_check_length(call, BIAS, (size_t)weight->dims[0]));
    PIPPIN_TRY(pippin_check_length(call, STRIDES, (size_t)spatial));
    PIPPIN_TRY(pippin_check_length(call, DILATIONS, (size_t)spatial));
    PIPPIN_TRY(
        pippin_read_choice(call, PAD_TYPE, (const char *[]){"valid", "custom", "same", "same_lower", NULL}, &pad_type));
    if (pad_type == CUSTOM) PIPPIN_TRY(pippin_check_length(call, PAD, 2 * (size_t)spatial));
    if (groups < 1 || x->dims[1] % groups || x->dims[1] / groups != weight->dims[1] || weight->dims[0] % groups)
        return pippin_op_fail(call, "a weight of shape %s does not fit x of shape %s in %d groups",
                              pippin_shape_format(weight).text, pippin_shape_format(x).text, groups);

    plan->result.dims[1] = weight->dims[0];
    for (int i = 0; i < SPATIAL_AXES; i++) plan->axes[i] = (window){1, 1, 1, 1, 0, 1};
    for (int i = 0; i < spatial; i++) {
        window *axis = &plan->axes[SPATIAL_AXES - spatial + i];
        PIPPIN_TRY(plan_window(call, i, pad_type, x->dims[2 + i], weight->dims[2 + i], axis));
        plan->result.dims[2 + i] = axis->result;
    }
    if (!pippin_shape_is_concrete(&plan->result))
        return pippin_op_fail(call, "a result of shape %s is too large", pippin_shape_format(&plan->result).text);
    plan->groups = (size_t)groups;
    plan->inputs = (size_t)weight->dims[1];
    plan->outputs = (size_t)weight->dims[0] / plan->groups;
    plan->depth = pippin_shape_product(weight, 1, weight->rank);
    plan->positions = pippin_shape_product(&plan->result, 2, x->rank);
    return PIPPIN_OK;
}

static pippin_status plan_convolution(const pippin_op_call *call, convolution *plan) {
    const pippin_shape *x = &call->in[X]->shape;
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 2 + SPATIAL_AXES));
    PIPPIN_TRY(pippin_check_rank(call, WEIGHT, x->rank, x->rank));
    PIPPIN_TRY(plan_shapes(call, x, &call->in[WEIGHT]->shape, pippin_int_or(call->in[GROUPS], 1), plan));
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
        size_t run = pippin_min((size_t)(axes[2].result - position[2]), count - done), begin = 0,
               end = inside ? run : 0;
        int64_t x = position[2] * axes[2].stride + shift[2], stride = axes[2].stride;
        while (begin < end && x + (int64_t)begin * stride < 0) begin++;
        while (begin < end && x + (int64_t)(end - 1) * stride >= axes[2].size) end--;
        if (end - begin < run) memset(out + done, 0, run * sizeof *out);
        if (begin < end) {
            const float *from = channel + ((z * axes[1].size + y) * axes[2].size + x + (int64_t)begin * stride);
            if (stride == 1) memcpy(out + done + begin, from, (end - begin) * sizeof *out);
            for (size_t i = begin; stride != 1 && i < end; i++) out[done + i] = from[(int64_t)(i - begin) * stride];
        }
        done += run;
        position[2] = 0;
        position[1] = position[1] + 1 < axes[1].result ? position[1] + 1 : 0;
        position[0] += position[1] == 0;
    }
}

/* A group with one output, as in a depthwise convolution, does not repay a product of matrices. */
static void sum_taps(const convolution *plan, const float *weights, const float *patches, size_t count, float *sums) {
    memset(sums, 0, count * sizeof *sums);
    for (size_t k = 0; k < plan->depth; k++)
        plan->call->compute->kernels.vector.add_scaled(patches + k * count, weights[k], sums, count);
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
        if (plan->outputs == 1)
            sum_taps(plan, weights, patches, count, sums);
        else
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

enum { MIN_PATCHES = 96, TILES_PER_THREAD = 4 };

/* Rows are the positions of all the batch. A thread's scratch is patches, row pointers, and the product's own. */
typedef struct {
    convolution plan;
    size_t rows, patch_bytes, pointer_bytes, bytes_per_thread;
    bool shares_tiles; /* Else the threads work together on each. */
} patch_job;

static pippin_status plan_patches(const pippin_op_call *call, patch_job *job) {
    PIPPIN_TRY(pippin_check_rank(call, X, 3, 2 + SPATIAL_AXES));
    const pippin_shape *given = &call->in[X]->shape, *matrix = &call->in[WEIGHT]->shape;
    PIPPIN_TRY(pippin_check_length(call, WEIGHT_SHAPE, (size_t)given->rank));
    pippin_shape x = *given, weight = *given;
    for (int axis = 0; axis < x.rank; axis++) {
        if (axis) x.dims[axis] = given->dims[axis == 1 ? x.rank - 1 : axis - 1];
        weight.dims[axis] = pippin_ints(call->in[WEIGHT_SHAPE])[axis];
    }
    if (!call->in[WEIGHT]->matrix || !pippin_shape_is_concrete(&weight) || matrix->dims[0] != weight.dims[0] ||
        pippin_shape_count(matrix) != pippin_shape_count(&weight))
        return pippin_op_fail(call, "its weight is not a constant of shape %s", pippin_shape_format(&weight).text);
    convolution *plan = &job->plan;
    PIPPIN_TRY(plan_shapes(call, &x, &weight, 1, plan));
    size_t threads = (size_t)pippin_pool_threads(call->compute->pool);
    job->rows = (size_t)x.dims[0] * plan->positions;
    plan->tile = pippin_max(TILE_FLOATS / plan->depth / MIN_PATCHES, 1) * MIN_PATCHES;
    job->shares_tiles = job->rows >= plan->tile * TILES_PER_THREAD * threads;
    if (!job->shares_tiles) plan->tile = pippin_max(pippin_min(job->rows, plan->tile * TILES_PER_THREAD), 1);
    plan->tiles = pippin_divide_up(job->rows, plan->tile);
    job->patch_bytes = pippin_round_up(plan->tile * plan->depth * sizeof(float), 64);
    job->pointer_bytes = pippin_round_up(2 * plan->tile * sizeof(float *), 64);
    size_t product_bytes =
        pippin_multiply_scratch(call->compute, plan->tile, &(pippin_projection){.matrix = call->in[WEIGHT]->matrix}, 1);
    job->bytes_per_thread = job->patch_bytes + job->pointer_bytes + pippin_round_up(product_bytes, 64);
    return PIPPIN_OK;
}

static pippin_status patch_infer(pippin_op_call *call) {
    patch_job job;
    PIPPIN_TRY(plan_patches(call, &job));
    call->scratch_size =
        job.bytes_per_thread * (job.shares_tiles ? (size_t)pippin_pool_threads(call->compute->pool) : 1);
    pippin_shape shape = job.plan.result;
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = job.plan.result.dims[axis + 1 < shape.rank ? axis + 1 : 1];
    return pippin_set_result_shape(call, &shape);
}

/* The taps along the last axis, from `x` on. A NULL `line` lies in the padding. */
static void gather_line(const window *axis, const float *line, int64_t x, size_t channels, float *out) {
    if (line && axis->dilation == 1 && x >= 0 && x + axis->taps <= axis->size) {
        memcpy(out, line + (size_t)x * channels, (size_t)axis->taps * channels * sizeof *out);
        return;
    }
    for (int64_t tap = 0; tap < axis->taps; tap++, x += axis->dilation, out += channels)
        if (line && x >= 0 && x < axis->size)
            memcpy(out, line + (size_t)x * channels, channels * sizeof *out);
        else
            memset(out, 0, channels * sizeof *out);
}

typedef struct {
    const convolution *plan;
    size_t first_row;
    float *patches;
} patch_tile;

static void gather_patches(const void *context, const pippin_range *range) {
    const patch_tile *tile = context;
    const convolution *plan = tile->plan;
    const window *axes = plan->axes;
    size_t line_size = (size_t)axes[2].size * plan->inputs;
    for (size_t row = range->begin; row < range->end; row++) {
        int64_t corner[SPATIAL_AXES], item = (int64_t)(tile->first_row + row);
        for (int i = SPATIAL_AXES; i-- > 0; item /= axes[i].result)
            corner[i] = item % axes[i].result * axes[i].stride - axes[i].before;
        float *out = tile->patches + row * plan->depth;
        for (int64_t i = 0, z = corner[0]; i < axes[0].taps; i++, z += axes[0].dilation)
            for (int64_t j = 0, y = corner[1]; j < axes[1].taps; j++, y += axes[1].dilation) {
                bool inside = z >= 0 && z < axes[0].size && y >= 0 && y < axes[1].size && line_size;
                size_t line = inside ? (size_t)((item * axes[0].size + z) * axes[1].size + y) : 0;
                gather_line(&axes[2], inside ? pippin_floats(plan->call->in[X]) + line * line_size : NULL, corner[2],
                            plan->inputs, out);
                out += (size_t)axes[2].taps * plan->inputs;
            }
    }
}

static void multiply_patches(const void *context, const pippin_range *range) {
    const patch_job *job = context;
    const convolution *plan = &job->plan;
    const pippin_op_call *call = plan->call;
    char *scratch = (char *)call->scratch + job->bytes_per_thread * (size_t)range->thread;
    const float **in = (const float **)(scratch + job->patch_bytes);
    float **out = (float **)(in + plan->tile);
    pippin_projection projection = {
        .matrix = call->in[WEIGHT]->matrix, .bias = call->in[BIAS] ? pippin_floats(call->in[BIAS]) : NULL, .out = out};
    for (size_t i = range->begin; i < range->end; i++) {
        patch_tile tile = {.plan = plan, .first_row = i * plan->tile, .patches = (float *)scratch};
        size_t rows = pippin_min(plan->tile, job->rows - tile.first_row);
        for (size_t row = 0; row < rows; row++) {
            in[row] = tile.patches + row * plan->depth;
            out[row] = pippin_floats(call->out) + (tile.first_row + row) * plan->outputs;
        }
        pippin_parallel(range->compute, rows, plan->depth, gather_patches, &tile);
        pippin_multiply(range->compute, in, rows, &projection, 1, scratch + job->patch_bytes + job->pointer_bytes);
    }
}

static pippin_status patch_run(pippin_op_call *call) {
    patch_job job;
    PIPPIN_TRY(plan_patches(call, &job));
    if (job.shares_tiles)
        pippin_parallel(call->compute, job.plan.tiles, job.plan.tile * job.plan.depth, multiply_patches, &job);
    else
        multiply_patches(&job, &(pippin_range){.compute = call->compute, .begin = 0, .end = job.plan.tiles});
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "conv",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"weight", PIPPIN_PARAM_FLOAT},
                {"bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"strides", PIPPIN_OPTIONAL_SIZES},
                {"pad_type", PIPPIN_STRING_SETTING},
                {"pad", PIPPIN_OPTIONAL_SIZES},
                {"dilations", PIPPIN_OPTIONAL_SIZES},
                {"groups", PIPPIN_INT_SETTING}},
     .infer = conv_infer,
     .run = conv_run},
    {.name = "patch_linear",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"weight", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_MATRIX},
                {"bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"strides", PIPPIN_OPTIONAL_SIZES},
                {"pad_type", PIPPIN_STRING_SETTING},
                {"pad", PIPPIN_OPTIONAL_SIZES},
                {"dilations", PIPPIN_OPTIONAL_SIZES},
                {"weight_shape", PIPPIN_PARAM_SIZES}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = patch_infer,
     .run = patch_run},
};

const pippin_op_family pippin_ops_conv = {ops, PIPPIN_COUNT(ops)};
