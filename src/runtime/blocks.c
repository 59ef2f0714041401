/* `cond` and `while_loop`. Each block is a program with a frame of its own, which lives as long as the outer frame. */
#include "runtime/frame.h"

/* Of all the loops in one call together, nested ones included, so that a program that never ends is an error. */
enum { MAX_TURNS = 1 << 22 };

/* A block's first inputs are the step's results so far, when it has `variables`; the others are the step's operands. */
static pippin_status run_block(pippin_frame *frame, size_t at, size_t block, size_t variables, pippin_frame **out,
                               pippin_error *err) {
    const pippin_op_call *call = &frame->calls[at];
    pippin_frame **inner = &frame->blocks[frame->program->steps[at].first_block + block];
    if (!*inner) PIPPIN_TRY(pippin_frame_create(frame->program->blocks[inner - frame->blocks], inner, err));
    *out = *inner;
    if (call->adds_masks) pippin_frame_add_masks(*inner);
    (*inner)->outermost = frame->outermost ? frame->outermost : frame;
    for (size_t i = 0; i < call->tuple_count; i++) {
        const pippin_tensor *input = i < variables ? &call->out[i] : call->tuple[i];
        PIPPIN_TRY(pippin_frame_set_input(*inner, i, &input->shape, input->data, err));
    }
    PIPPIN_TRY(pippin_execute(inner, 1, err));
    if (!frame->overflow) frame->overflow = (*inner)->overflow;
    return PIPPIN_OK;
}

static pippin_status set_result(pippin_frame *frame, size_t slot, const pippin_tensor *value, pippin_error *err) {
    pippin_tensor *result = &frame->tensors[slot];
    result->shape = value->shape;
    if (frame->held[slot] == value->data) return PIPPIN_OK;
    size_t size = pippin_count(value) * sizeof(float);
    PIPPIN_TRY(pippin_buffers_acquire(&frame->buffers, size, &frame->held[slot], err));
    result->data = frame->held[slot];
    if (size) memcpy(result->data, value->data, size);
    return PIPPIN_OK;
}

/* A block may hand on any of its inputs as any output, so the old results are released after all are replaced. */
static pippin_status take_results(pippin_frame *frame, const pippin_step *step, const pippin_frame *inner,
                                  pippin_error *err) {
    for (size_t i = 0; i < step->out_count; i++)
        PIPPIN_TRY(set_result(frame, step->out + i, pippin_frame_output(inner, i), err));
    return PIPPIN_OK;
}

static pippin_status run_loop(pippin_frame *frame, size_t at, pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    size_t count = step->out_count, *turns = frame->outermost ? &frame->outermost->turns : &frame->turns;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(set_result(frame, step->out + i, frame->calls[at].tuple[i], err));
    for (pippin_frame *inner;;) {
        PIPPIN_TRY(run_block(frame, at, 0, count, &inner, err));
        const pippin_tensor *condition = pippin_frame_output(inner, 0);
        if (condition->dtype != PIPPIN_BOOL || pippin_count(condition) != 1)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "its condition is %s %s, not one bool",
                               pippin_dtype_name(condition->dtype), pippin_shape_format(&condition->shape).text);
        if (!*pippin_ints(condition)) return PIPPIN_OK;
        if (++*turns > MAX_TURNS)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "the loops of this call are past the limit of %d turns",
                               MAX_TURNS);
        PIPPIN_TRY(run_block(frame, at, 1, count, &inner, err));
        PIPPIN_TRY(take_results(frame, step, inner, err));
        for (size_t i = 0; i < count; i++)
            if (inner->inputs[i] != frame->held[step->out + i]) pippin_buffers_release((void *)inner->inputs[i]);
    }
}

pippin_status pippin_frame_run_blocks(pippin_frame *frame, size_t at, pippin_error *err) {
    const pippin_step *step = &frame->program->steps[at];
    if (step->def->params[0].flags & PIPPIN_PARAM_TUPLE) return run_loop(frame, at, err);
    pippin_frame *inner;
    PIPPIN_TRY(run_block(frame, at, !*pippin_ints(frame->calls[at].in[0]), 0, &inner, err));
    return take_results(frame, step, inner, err);
}
