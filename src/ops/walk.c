#include "ops/walk.h"

#include <assert.h>

typedef struct {
    pippin_compute alone;
    size_t count, per_task;
    pippin_range_task *task;
    const void *context;
} shared_loop;

static void run_share(void *context, size_t index, int thread) {
    const shared_loop *loop = context;
    size_t begin = index * loop->per_task, end = pippin_min(begin + loop->per_task, loop->count);
    loop->task(loop->context, &(pippin_range){.compute = &loop->alone, .begin = begin, .end = end, .thread = thread});
}

void pippin_parallel(const pippin_compute *compute, size_t count, size_t cost, pippin_range_task *task,
                     const void *context) {
    if (!count) return;
    size_t per_task = pippin_max(PIPPIN_PARALLEL_WORK / pippin_max(cost, 1), 1);
    if (count < 2 * per_task || count < (size_t)pippin_pool_threads(compute->pool)) {
        task(context, &(pippin_range){.compute = compute, .begin = 0, .end = count, .thread = 0});
        return;
    }
    shared_loop loop = {.alone = *compute, .count = count, .per_task = per_task, .task = task, .context = context};
    loop.alone.pool = NULL;
    pippin_pool_run(compute->pool, run_share, &loop, pippin_divide_up(count, per_task));
}

pippin_status pippin_parallel_rows(const pippin_op_call *call, const pippin_tensor *tensor, int inner_axes,
                                   pippin_range_task *task) {
    enum { ELEMENT_COST = 2 };
    size_t count = pippin_count(tensor),
           rows = pippin_shape_product(&tensor->shape, 0, tensor->shape.rank - inner_axes);
    if (count) pippin_parallel(call->compute, rows, count / rows * ELEMENT_COST, task, call);
    return PIPPIN_OK;
}

pippin_strides pippin_broadcast_strides(const pippin_shape *operand, int rank) {
    pippin_strides strides = {0};
    size_t stride = 1;
    for (int n = 1; n <= operand->rank && n <= rank; n++) {
        size_t size = (size_t)operand->dims[operand->rank - n];
        strides.of[rank - n] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return strides;
}

size_t pippin_strided_offset(const pippin_shape *shape, const pippin_strides *strides, size_t position) {
    size_t offset = 0;
    for (int axis = shape->rank; position && axis-- > 0; position /= (size_t)shape->dims[axis])
        offset += position % (size_t)shape->dims[axis] * strides->of[axis];
    return offset;
}

/* A shape without its axes of size 1, and with those merged that every operand keeps together. Innermost first. */
typedef struct {
    int rank;
    struct {
        size_t size, stride[PIPPIN_MAX_WALKED];
    } axes[PIPPIN_MAX_RANK];
    pippin_span_visitor *visit;
    const void *context;
} merged_walk;

static void walk_range(const void *context, const pippin_range *range) {
    const merged_walk *walk = context;
    size_t index[PIPPIN_MAX_RANK] = {0};
    for (size_t axis = 0, rest = range->begin; rest; rest /= walk->axes[axis++].size)
        index[axis] = rest % walk->axes[axis].size;
    pippin_span span = {.position = range->begin};
    memcpy(span.step, walk->axes[0].stride, sizeof span.step);
    for (; span.position < range->end; span.position += span.count) {
        span.count = pippin_min(walk->axes[0].size - index[0], range->end - span.position);
        for (int operand = 0; operand < PIPPIN_MAX_WALKED; operand++) {
            span.offset[operand] = 0;
            for (int axis = 0; axis < walk->rank; axis++)
                span.offset[operand] += index[axis] * walk->axes[axis].stride[operand];
        }
        walk->visit(walk->context, &span);
        index[0] = 0;
        for (int axis = 1; axis < walk->rank && ++index[axis] == walk->axes[axis].size; axis++) index[axis] = 0;
    }
}

void pippin_walk(const pippin_compute *compute, const pippin_shape *shape, const pippin_strides *strides, int operands,
                 pippin_span_visitor *visit, const void *context) {
    size_t count = pippin_shape_count(shape);
    if (count <= 1) {
        if (count) visit(context, &(pippin_span){.count = 1});
        return;
    }
    assert(operands <= PIPPIN_MAX_WALKED);
    merged_walk walk = {.visit = visit, .context = context};
    for (int axis = shape->rank; axis-- > 0;) {
        if (shape->dims[axis] == 1) continue;
        int last = walk.rank - 1;
        bool merges = last >= 0;
        for (int i = 0; i < operands && merges; i++)
            merges = strides[i].of[axis] == walk.axes[last].stride[i] * walk.axes[last].size;
        if (merges) {
            walk.axes[last].size *= (size_t)shape->dims[axis];
            continue;
        }
        for (int i = 0; i < operands; i++) walk.axes[walk.rank].stride[i] = strides[i].of[axis];
        walk.axes[walk.rank++].size = (size_t)shape->dims[axis];
    }
    pippin_parallel(compute, count, 1, walk_range, &walk);
}

pippin_status pippin_broadcast_operands(const pippin_op_call *call, int operands, pippin_shape *out) {
    *out = call->in[0]->shape;
    for (int i = 1; i < operands; i++)
        if (!pippin_shape_broadcast(out, &call->in[i]->shape, out))
            return pippin_op_fail(call, "shapes %s and %s do not broadcast", pippin_shape_format(out).text,
                                  pippin_shape_format(&call->in[i]->shape).text);
    return PIPPIN_OK;
}

void pippin_walk_operands(const pippin_op_call *call, int operands, pippin_span_visitor *visit, const void *context) {
    pippin_strides strides[PIPPIN_MAX_WALKED];
    for (int i = 0; i < operands; i++)
        strides[i] = pippin_broadcast_strides(&call->in[i]->shape, call->out->shape.rank);
    pippin_walk(call->compute, &call->out->shape, strides, operands, visit, context);
}

typedef struct {
    const pippin_word *from;
    pippin_word *to;
} strided_copy;

static void copy_span(const void *context, const pippin_span *span) {
    const strided_copy *copy = context;
    const pippin_word *from = copy->from + span->offset[0];
    pippin_word *to = copy->to + span->position;
    size_t count = span->count, step = span->step[0];
    if (step == 1)
        pippin_copy_words(to, 0, from, 0, count);
    else
        for (size_t i = 0; i < count; i++) to[i] = from[i * step];
}

enum { STRIP = 64, MIN_TRANSPOSED_SIDE = 4 };

/* Matrices whose rows lie along the result's last axis, and whose columns along `across`, where the operand is dense.
 */
typedef struct {
    const float *from;
    float *to;
    pippin_shape strips; /* The result's shape without the last axis, and with `across` counted in strips. */
    pippin_strides from_strides, to_strides;
    int across;
    size_t rows, columns, from_step, to_step;
} transposition;

static void transpose_strips(const void *context, const pippin_range *range) {
    const transposition *job = context;
    pippin_strides first_column = {0};
    first_column.of[job->across] = STRIP;
    for (size_t i = range->begin; i < range->end; i++)
        range->compute->kernels.vector.transpose(
            job->from + pippin_strided_offset(&job->strips, &job->from_strides, i), job->from_step,
            job->to + pippin_strided_offset(&job->strips, &job->to_strides, i), job->to_step, job->rows,
            pippin_min(STRIP, job->columns - pippin_strided_offset(&job->strips, &first_column, i)));
}

/* False when the innermost axis stays, or the matrices are too thin to gain from tiles. */
static bool transpose_tiled(const pippin_compute *compute, const pippin_shape *permuted, const pippin_strides *strides,
                            const void *from, void *to) {
    transposition job = {.from = from, .to = to};
    for (int axis = 0; axis < permuted->rank; axis++) {
        if (permuted->dims[axis] == 1) continue;
        int last = job.strips.rank - 1;
        if (last >= 0 && job.from_strides.of[last] == strides->of[axis] * (size_t)permuted->dims[axis])
            job.strips.dims[last] *= permuted->dims[axis];
        else
            job.strips.dims[last = job.strips.rank++] = permuted->dims[axis];
        job.from_strides.of[last] = strides->of[axis];
        if (strides->of[axis] == 1) job.across = last;
    }
    if (job.across >= job.strips.rank - 1 || !pippin_shape_count(permuted)) return false;
    job.to_strides = pippin_broadcast_strides(&job.strips, job.strips.rank);
    job.rows = (size_t)job.strips.dims[--job.strips.rank];
    job.columns = (size_t)job.strips.dims[job.across];
    if (pippin_min(job.rows, job.columns) < MIN_TRANSPOSED_SIDE && job.columns < STRIP) return false;
    job.from_step = job.from_strides.of[job.strips.rank];
    job.to_step = job.to_strides.of[job.across];
    job.strips.dims[job.across] = (int64_t)pippin_divide_up(job.columns, STRIP);
    job.from_strides.of[job.across] *= STRIP;
    job.to_strides.of[job.across] *= STRIP;
    pippin_parallel(compute, pippin_shape_count(&job.strips), job.rows * pippin_min(job.columns, STRIP),
                    transpose_strips, &job);
    return true;
}

void pippin_permute(const pippin_compute *compute, const pippin_shape *shape, const int *order, const void *from,
                    void *to) {
    pippin_strides dense = pippin_broadcast_strides(shape, shape->rank), strides = {0};
    pippin_shape permuted = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        permuted.dims[axis] = shape->dims[order[axis]];
        strides.of[axis] = dense.of[order[axis]];
    }
    if (transpose_tiled(compute, &permuted, &strides, from, to)) return;
    pippin_walk(compute, &permuted, &strides, 1, copy_span, &(strided_copy){from, to});
}
