/* MIL's two state ops, which copy a whole state, and the two that passes put in their place, which touch a slice. */
#include "ops/state.h"

#include "ops/operands.h"
#include "ops/slice.h"

enum { STATE, BOUNDS, UPDATE = BOUNDS + 6, PART = UPDATE, PART_SHAPE, DATA = 1 };

void pippin_state_store(const pippin_compute *compute, const pippin_tensor *state, size_t offset, const float *from,
                        size_t count) {
    if (state->dtype == PIPPIN_FP16)
        compute->kernels.vector.to_fp16(from, (uint16_t *)state->data + offset, count);
    else
        memcpy(pippin_floats(state) + offset, from, count * sizeof *from);
}

typedef struct {
    const pippin_op_call *call;
    size_t first; /* Where the sliced part starts in the state. */
} transfer;

static void load_run(void *context, size_t in_state, size_t in_slice, size_t count) {
    const transfer *t = context;
    const pippin_tensor *state = t->call->in[STATE];
    float *to = pippin_floats(t->call->out) + in_slice;
    in_state += t->first;
    if (state->dtype == PIPPIN_FP16)
        t->call->compute->kernels.vector.from_fp16((uint16_t *)state->data + in_state, to, count);
    else
        memcpy(to, pippin_floats(state) + in_state, count * sizeof *to);
}

static void store_run(void *context, size_t in_state, size_t in_slice, size_t count) {
    const pippin_op_call *call = context;
    pippin_state_store(call->compute, call->in[STATE], in_state, pippin_floats(call->in[UPDATE]) + in_slice, count);
}

static pippin_status read_run(pippin_op_call *call) {
    load_run(&(transfer){call}, 0, 0, pippin_count(call->out));
    return PIPPIN_OK;
}

static pippin_status write_infer(pippin_op_call *call) {
    return pippin_check_shape(call, DATA, &call->in[STATE]->shape);
}

static pippin_status write_run(pippin_op_call *call) {
    pippin_state_store(call->compute, call->in[STATE], 0, pippin_floats(call->in[DATA]), pippin_count(call->in[DATA]));
    return PIPPIN_OK;
}

static pippin_status resolve_slice(const pippin_op_call *call, pippin_shape *part, size_t *first, pippin_slice *slice) {
    PIPPIN_TRY(pippin_read_shape(call, PART_SHAPE, part));
    int32_t index = *pippin_ints(call->in[PART]);
    size_t size = pippin_shape_is_concrete(part) ? pippin_shape_count(part) : 0;
    if (!size || index < 0 || (size_t)index >= pippin_count(call->in[STATE]) / size)
        return pippin_op_fail(call, "the state has no part %d of shape %s", index, pippin_shape_format(part).text);
    *first = (size_t)index * size;
    return pippin_slice_resolve(part, &call->in[BOUNDS], slice, call->err);
}

static pippin_status slice_infer(pippin_op_call *call) {
    pippin_shape part;
    pippin_slice slice;
    size_t first;
    PIPPIN_TRY(resolve_slice(call, &part, &first, &slice));
    return pippin_set_result_shape(call, &slice.shape);
}

static pippin_status slice_run(pippin_op_call *call) {
    pippin_shape part;
    pippin_slice slice;
    transfer t = {call};
    PIPPIN_TRY(resolve_slice(call, &part, &t.first, &slice));
    pippin_slice_walk(&part, &slice, load_run, &t);
    return PIPPIN_OK;
}

static pippin_status update_infer(pippin_op_call *call) {
    pippin_slice slice;
    PIPPIN_TRY(pippin_slice_resolve(&call->in[STATE]->shape, &call->in[BOUNDS], &slice, call->err));
    return pippin_check_shape(call, UPDATE, &slice.shape);
}

static pippin_status update_run(pippin_op_call *call) {
    pippin_slice slice;
    PIPPIN_TRY(pippin_slice_resolve(&call->in[STATE]->shape, &call->in[BOUNDS], &slice, call->err));
    pippin_slice_walk(&call->in[STATE]->shape, &slice, store_run, call);
    return PIPPIN_OK;
}

enum { FLOAT_STATE = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_STATE };

static const pippin_op_def ops[] = {
    {"read_state", {{"input", FLOAT_STATE}}, PIPPIN_OP_VOLATILE, .infer = pippin_infer_like_first, .run = read_run},
    {.name = "write_state",
     .params = {{"input", FLOAT_STATE}, {"data", PIPPIN_PARAM_FLOAT}},
     .flags = PIPPIN_OP_WRITES,
     .infer = write_infer,
     .run = write_run},
    {.name = "state_slice",
     .params =
         {{"input", FLOAT_STATE}, PIPPIN_SLICE_PARAMS, {"part", PIPPIN_ONE_SIZE}, {"part_shape", PIPPIN_PARAM_SIZES}},
     .flags = PIPPIN_OP_VOLATILE | PIPPIN_OP_COMPOSITE,
     .infer = slice_infer,
     .run = slice_run},
    {.name = "state_update",
     .params = {{"input", FLOAT_STATE}, PIPPIN_SLICE_PARAMS, {"update", PIPPIN_PARAM_FLOAT}},
     .flags = PIPPIN_OP_WRITES | PIPPIN_OP_COMPOSITE,
     .infer = update_infer,
     .run = update_run},
};

const pippin_op_family pippin_ops_state = {ops, PIPPIN_COUNT(ops)};
