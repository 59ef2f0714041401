/* Making a frame, and setting up its next call. */
#include "runtime/frame.h"

#include <assert.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "runtime/step.h"

static bool allocate_tables(pippin_frame *frame) {
    const pippin_program *program = frame->program;
    pippin_arena *arena = &frame->arena;
    frame->inputs = pippin_arena_new(arena, const void *, program->function->inputs.count);
    frame->results = pippin_arena_new(arena, pippin_frame_result, program->function->outputs.count);
    frame->tensors = pippin_arena_copy(arena, program->tensors, program->slot_count * sizeof(pippin_tensor));
    frame->held = pippin_arena_new(arena, void *, program->slot_count);
    frame->places = pippin_arena_new(arena, pippin_place, program->slot_count);
    frame->reshaped = pippin_arena_new(arena, bool, program->slot_count);
    frame->slot_wants = pippin_arena_new(arena, pippin_want, program->slot_count);
    frame->calls = pippin_arena_new(arena, pippin_op_call, program->step_count);
    frame->step_wants = pippin_arena_new(arena, pippin_want, program->step_count);
    frame->is_large = pippin_arena_new(arena, bool, program->step_count);
    frame->blocks = pippin_arena_new(arena, pippin_frame *, program->block_count);
    if (!frame->blocks || !frame->inputs || !frame->results || !frame->tensors || !frame->held || !frame->slot_wants ||
        !frame->calls || !frame->step_wants || !frame->places || !frame->reshaped || !frame->is_large)
        return false;
    for (size_t i = 0; i < program->step_count; i++)
        if (!pippin_step_bind(program, &program->steps[i], frame->tensors, arena, &frame->calls[i])) return false;
    return true;
}

pippin_status pippin_frame_create(const pippin_program *program, pippin_frame **out, pippin_error *err) {
    *out = NULL;
    pippin_frame *frame = calloc(1, sizeof *frame);
    if (frame) frame->program = program;
    if (!frame || !allocate_tables(frame)) {
        pippin_frame_destroy(frame);
        return pippin_fail_nomem(err);
    }
    *out = frame;
    return PIPPIN_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): readers limit the nesting of blocks.
void pippin_frame_destroy(pippin_frame *frame) {
    if (!frame) return;
    for (size_t i = 0; frame->blocks && i < frame->program->block_count; i++) pippin_frame_destroy(frame->blocks[i]);
    pippin_buffers_free(&frame->buffers);
    pippin_arena_free(&frame->arena);
    free(frame->flags);
    free(frame);
}

static bool shape_is_allowed(const pippin_feature *feature, const pippin_shape *shape) {
    if (shape->rank != feature->lower.rank || !pippin_shape_is_concrete(shape)) return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis], upper = feature->upper.dims[axis];
        if (size < feature->lower.dims[axis] || (upper != PIPPIN_UNKNOWN && size > upper)) return false;
    }
    for (size_t i = 0; i < feature->choice_count; i++)
        if (pippin_shape_equal(&feature->choices[i], shape)) return true;
    return !feature->choice_count;
}

static pippin_status refuse_choice(const pippin_feature *feature, const pippin_shape *shape, pippin_error *err) {
    pippin_buffer list = {0};
    for (size_t i = 0; i < feature->choice_count; i++)
        pippin_buffer_format(&list, "%s%s", i ? ", " : "", pippin_shape_format(&feature->choices[i]).text);
    pippin_error_set(err, "the input '%s' has the shape %s; expected one of the listed shapes: %s", feature->name,
                     pippin_shape_format(shape).text, list.failed ? "..." : list.data);
    pippin_buffer_free(&list);
    return PIPPIN_ERR_ARGUMENT;
}

static pippin_status refuse_shape(const pippin_feature *feature, const pippin_shape *shape, pippin_error *err) {
    pippin_shape_text given = pippin_shape_format(shape), lower = pippin_shape_format(&feature->lower);
    if (pippin_shape_equal(&feature->lower, &feature->upper))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the input '%s' has the shape %s; expected %s", feature->name,
                           given.text, lower.text);
    if (feature->choice_count) return refuse_choice(feature, shape, err);
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the input '%s' has the shape %s; expected a shape from %s to %s",
                       feature->name, given.text, lower.text, pippin_shape_format(&feature->upper).text);
}

pippin_status pippin_frame_set_input(pippin_frame *frame, size_t input, const pippin_shape *shape, const void *data,
                                     pippin_error *err) {
    const pippin_feature *feature = &frame->program->function->inputs.items[input];
    if (!shape_is_allowed(feature, shape)) return refuse_shape(feature, shape, err);
    pippin_frame_force_input(frame, input, shape, data);
    return PIPPIN_OK;
}

void pippin_frame_force_input(pippin_frame *frame, size_t input, const pippin_shape *shape, const void *data) {
    assert(input < frame->program->function->inputs.count);
    frame->reshaped[input] |= !pippin_shape_equal(&frame->tensors[input].shape, shape);
    frame->tensors[input].shape = *shape;
    frame->inputs[input] = data;
}

void pippin_frame_place_output(pippin_frame *frame, size_t output, void *memory, size_t count) {
    frame->places[frame->program->outputs[output]] = (pippin_place){memory, count};
}

void pippin_frame_record(pippin_frame *frame, bool record) { frame->records = record; }

void pippin_frame_add_masks(pippin_frame *frame) {
    for (size_t i = 0; i < frame->program->step_count; i++) frame->calls[i].adds_masks = true;
}

void pippin_frame_set_state(pippin_frame *frame, size_t state, const pippin_tensor *tensor) {
    assert(state < frame->program->function->states.count);
    frame->tensors[frame->program->function->inputs.count + state] = *tensor;
}

void pippin_frame_want_rows(pippin_frame *frame, size_t output, int axis, const int32_t *rows, size_t count) {
    frame->results[output] = (pippin_frame_result){.rows = rows, .count = count, .axis = axis};
}

const pippin_tensor *pippin_frame_output(const pippin_frame *frame, size_t output) {
    assert(output < frame->program->function->outputs.count);
    return &frame->results[output].tensor;
}

void pippin_frame_observe(pippin_frame *frame, pippin_observer *observer, void *context) {
    frame->observer = observer;
    frame->observer_context = context;
}

void pippin_frame_observe_like(pippin_frame *frame, const pippin_frame *other) {
    pippin_frame_observe(frame, other->observer, other->observer_context);
}

double pippin_frame_wanted_share(const pippin_frame *frame, const pippin_op_call *call) {
    const pippin_want *want = &frame->step_wants[call - frame->calls];
    if (want->extent != PIPPIN_WANT_ROWS) return want->extent == PIPPIN_WANT_ALL;
    size_t wanted = 0;
    for (size_t row = 0; row < want->rows; row++) wanted += want->flags[row] != 0;
    return wanted ? (double)wanted / (double)want->rows : 0;
}

const pippin_node *pippin_frame_overflow(const pippin_frame *frame) { return frame->overflow; }

size_t pippin_frame_bytes(const pippin_frame *frame) {
    return frame->arena.total + frame->buffers.bytes + frame->flags_capacity;
}
