/* Running a call: see runtime/program.h for its three sweeps. */
#include <assert.h>

#include "runtime/host.h"
#include "runtime/step.h"

enum { PREFETCH_STEPS = 24 };

static pippin_status bind_features(pippin_frame *frame, pippin_error *err) {
    const pippin_function *function = frame->program->function;
    for (size_t i = 0; i < function->inputs.count; i++) {
        pippin_tensor *input = &frame->tensors[i];
        if (!frame->inputs[i])
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the input '%s' is missing", function->inputs.items[i].name);
        input->data = (void *)frame->inputs[i];
        if (frame->program->engine->compute.math != PIPPIN_MATH_FP16 || input->dtype != PIPPIN_FP16) continue;
        PIPPIN_TRY(pippin_host_hold(frame, i, pippin_count(input), err));
        memcpy(input->data, frame->inputs[i], pippin_count(input) * sizeof(float));
        pippin_round_declared(input, false);
    }
    const pippin_tensor *states = frame->tensors + function->inputs.count;
    for (size_t i = 0; i < function->states.count; i++)
        if (!states[i].data && !states[i].paged)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the function '%s' needs a state", function->name);
    return PIPPIN_OK;
}

static pippin_status infer_shapes(pippin_frame *frame, pippin_error *err) {
    const pippin_program *program = frame->program;
    bool all = !frame->has_shapes;
    frame->has_shapes = false;
    for (size_t at = 0; at < program->step_count; at++) {
        const pippin_step *step = &program->steps[at];
        if (at + PREFETCH_STEPS < program->step_count && step[PREFETCH_STEPS].varies)
            pippin_host_prefetch(frame, at + PREFETCH_STEPS);
        bool stale = all || step->varies;
        for (size_t i = 0; i < step->operand_count; i++) stale |= frame->reshaped[step->operands[i].slot];
        if (!stale) continue;
        const pippin_shape *shape = step->out_count == 1 ? &frame->tensors[step->out].shape : NULL;
        pippin_shape before = shape ? *shape : (pippin_shape){0};
        PIPPIN_TRY(pippin_step_infer(step, &frame->calls[at], err));
        pippin_host_note_size(frame, at);
        if (step->early) PIPPIN_TRY(pippin_host_run_step(frame, at, err));
        memset(frame->reshaped + step->out, !shape || !pippin_shape_equal(shape, &before), step->out_count);
    }
    memset(frame->reshaped, false, program->slot_count);
    frame->has_shapes = true;
    return PIPPIN_OK;
}

static pippin_status prepare(pippin_frame *frame, pippin_error *err) {
    const pippin_program *program = frame->program;
    pippin_buffers_release_all(&frame->buffers);
    pippin_buffers_release_all(frame->small);
    memset(frame->held, 0, program->slot_count * sizeof *frame->held);
    for (size_t i = 0; i < program->function->outputs.count; i++) frame->results[i].tensor.data = NULL;
    frame->overflow = NULL;
    frame->turns = 0;
    PIPPIN_TRY(bind_features(frame, err));
    PIPPIN_TRY(infer_shapes(frame, err));
    return pippin_frame_find_demand(frame, err);
}

static pippin_status deliver(const pippin_frame *frame, size_t output, pippin_tensor *tensor, pippin_error *err) {
    const pippin_place *place = &frame->places[frame->program->outputs[output]];
    if (!place->memory || place->memory == tensor->data) return PIPPIN_OK;
    if (pippin_count(tensor) != place->count)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the output '%s' has the shape %s, not %zu elements",
                           frame->program->function->outputs.items[output].name,
                           pippin_shape_format(&tensor->shape).text, place->count);
    tensor->data = memcpy(place->memory, tensor->data, place->count * sizeof(float));
    return PIPPIN_OK;
}

static pippin_status collect(pippin_frame *frame, size_t output, pippin_error *err) {
    pippin_frame_result *result = &frame->results[output];
    const pippin_tensor *whole = &frame->tensors[frame->program->outputs[output]];
    bool direct = result->tensor.data != NULL;
    result->tensor = *whole;
    if (!result->rows) return deliver(frame, output, &result->tensor, err);
    result->tensor.shape.dims[result->axis] = (int64_t)result->count;
    if (direct || (int64_t)result->count == whole->shape.dims[result->axis]) return PIPPIN_OK;
    size_t width = pippin_shape_product(&whole->shape, result->axis + 1, whole->shape.rank);
    PIPPIN_TRY(
        pippin_buffers_acquire(&frame->buffers, result->count * width * sizeof(float), &result->tensor.data, err));
    for (size_t i = 0; i < result->count; i++)
        memcpy(pippin_floats(&result->tensor) + i * width, pippin_floats(whole) + result->rows[i] * width,
               width * sizeof(float));
    return PIPPIN_OK;
}

static pippin_status run_pass(pippin_frame *const *frames, size_t count, pippin_error *err) {
    const pippin_program *program = frames[0]->program;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(prepare(frames[i], err));
    PIPPIN_TRY(program->engine->backend->run(frames, count, err));
    for (size_t i = 0; i < count; i++)
        for (size_t output = 0; output < program->function->outputs.count; output++)
            PIPPIN_TRY(collect(frames[i], output, err));
    return PIPPIN_OK;
}

pippin_status pippin_execute(pippin_frame *const *frames, size_t count, pippin_error *err) {
    assert(count <= PIPPIN_MAX_BATCH);
    if (!count) return PIPPIN_OK;
    pippin_engine *engine = frames[0]->program->engine;
    pippin_workspace *workspace = pippin_workspace_borrow(engine);
    if (!workspace) return pippin_fail_nomem(err);
    for (size_t i = 0; i < count; i++) {
        assert(frames[i]->program == frames[0]->program);
        frames[i]->workspace = &workspace->buffers;
        frames[i]->small = &workspace->small[i];
    }
    pippin_status status = run_pass(frames, count, err);
    /* A pass that met the limit on tensors must not leave the next one at that limit. */
    pippin_workspace_return(engine, workspace, status != PIPPIN_ERR_LIMIT && status != PIPPIN_ERR_NOMEM);
    return status;
}

static pippin_status replay_steps(pippin_frame *frame, size_t rows, pippin_error *err) {
    const pippin_program *program = frame->program;
    for (size_t at = 0; at < program->step_count; at++) {
        const pippin_step *step = &program->steps[at];
        bool kept = step->def->replay && pippin_step_is_wanted(frame, at);
        for (size_t i = 1; kept && i < step->out_count; i++) kept = program->slots[step->out + i].last_reader < 0;
        if (!kept) continue;
        pippin_op_call *call = &frame->calls[at];
        PIPPIN_TRY(pippin_buffers_acquire(frame->workspace, call->scratch_size, &call->scratch, err));
        step->def->replay(call, rows);
        pippin_buffers_release(call->scratch);
    }
    return PIPPIN_OK;
}

pippin_status pippin_frame_replay(pippin_frame *frame, size_t rows, pippin_error *err) {
    assert(frame->records);
    pippin_workspace *workspace = pippin_workspace_borrow(frame->program->engine);
    if (!workspace) return pippin_fail_nomem(err);
    frame->workspace = &workspace->buffers;
    pippin_status status = replay_steps(frame, rows, err);
    pippin_workspace_return(frame->program->engine, workspace, true);
    return status;
}
