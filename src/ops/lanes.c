#include "ops/lanes.h"

#include "ops/walk.h"

enum { ELEMENT_COST = 4 };

size_t pippin_lane_size(const pippin_shape *shape, unsigned axes) {
    size_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) size *= (size_t)shape->dims[axis];
    return size;
}

pippin_status pippin_lane_axis(const pippin_op_call *call, int param, int fallback, unsigned *out) {
    int rank = call->in[0]->shape.rank;
    *out = 0;
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[param], fallback), rank));
    *out = 1u << pippin_axis_or(call->in[param], fallback, rank);
    return PIPPIN_OK;
}

/* The scratch holds each thread's working memory, then a copy of the operand and of each result where needed. */
typedef struct {
    const pippin_op_call *call;
    pippin_lanes lanes;
    size_t count, size;
    size_t work_bytes, all_work_bytes, operand_bytes, result_bytes;
} lane_job;

static pippin_status plan_job(const pippin_op_call *call, lane_job *job) {
    const pippin_lane_op *op = call->def->variant;
    const pippin_shape *x = &call->in[0]->shape;
    *job = (lane_job){.call = call};
    PIPPIN_TRY(op->plan(call, &job->lanes));
    job->count = pippin_lane_size(x, ~job->lanes.axes);
    job->size = pippin_lane_size(x, job->lanes.axes);
    job->work_bytes = pippin_round_up(job->lanes.work_size, 64);
    job->all_work_bytes = job->work_bytes ? job->work_bytes * (size_t)pippin_pool_threads(call->compute->pool) : 0;
    bool started = false, scattered = false;
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->dims[axis] == 1) continue;
        if (job->lanes.axes >> axis & 1)
            started = true;
        else
            scattered |= started;
    }
    if (scattered) job->operand_bytes = job->count * job->size * sizeof(pippin_word);
    if (scattered && job->lanes.result_size > 1)
        job->result_bytes = job->count * job->lanes.result_size * sizeof(pippin_word);
    return PIPPIN_OK;
}

pippin_status pippin_lanes_infer(pippin_op_call *call) {
    const pippin_lane_op *op = call->def->variant;
    lane_job job;
    PIPPIN_TRY(plan_job(call, &job));
    call->scratch_size = job.all_work_bytes + job.operand_bytes + job.result_bytes * call->out_count;
    return op->results ? op->results(call, &job.lanes) : pippin_infer_like_first(call);
}

static void *operand_lanes(const lane_job *job) {
    return job->operand_bytes ? (char *)job->call->scratch + job->all_work_bytes : job->call->in[0]->data;
}

static void *result_lanes(const lane_job *job, size_t result) {
    if (!job->result_bytes) return job->call->out[result].data;
    return (char *)operand_lanes(job) + job->operand_bytes + result * job->result_bytes;
}

static void visit_lanes(const void *context, const pippin_range *range) {
    const lane_job *job = context;
    pippin_lane lane = {.call = job->call, .size = job->size, .result_size = job->lanes.result_size};
    if (job->work_bytes) lane.work = (char *)job->call->scratch + job->work_bytes * (size_t)range->thread;
    for (size_t i = range->begin; i < range->end; i++) {
        if (job->size) lane.in = (const pippin_word *)operand_lanes(job) + i * job->size;
        for (size_t result = 0; result < job->call->out_count; result++)
            lane.out[result] = (pippin_word *)result_lanes(job, result) + i * lane.result_size;
        job->lanes.visit(&lane);
    }
}

pippin_status pippin_lanes_run(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    lane_job job;
    PIPPIN_TRY(plan_job(call, &job));
    if (!job.lanes.result_size) return PIPPIN_OK;

    int lanes_last[PIPPIN_MAX_RANK], back[PIPPIN_MAX_RANK];
    pippin_shape result = {0};
    for (unsigned in_lane = 0; in_lane <= 1; in_lane++) {
        for (int axis = 0; axis < x->rank; axis++) {
            if ((job.lanes.axes >> axis & 1) != in_lane) continue;
            lanes_last[result.rank] = axis;
            back[axis] = result.rank;
            /* Only a result that has kept its axes is moved back. */
            result.dims[result.rank++] = job.result_bytes ? call->out->shape.dims[axis] : 1;
        }
    }
    if (job.operand_bytes) pippin_permute(call->compute, x, lanes_last, call->in[0]->data, operand_lanes(&job));
    pippin_parallel(call->compute, job.count, job.size * ELEMENT_COST, visit_lanes, &job);
    for (size_t i = 0; job.result_bytes && i < call->out_count; i++)
        pippin_permute(call->compute, &result, back, result_lanes(&job, i), call->out[i].data);
    return PIPPIN_OK;
}
