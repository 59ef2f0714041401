/* Demand flows backward from the wanted rows of the outputs. A want is kept with the memory that it concerns, so
 * views need no rule. Whatever an op has not declared to be row-wise is wanted whole. */
#include <stdlib.h>

#include "runtime/frame.h"

/* NULL when the flags' memory has run out; the sweep is then repeated with more. */
static uint8_t *new_flags(pippin_frame *frame, size_t rows) {
    frame->flags_used += rows;
    return frame->flags_used <= frame->flags_capacity ? memset(frame->flags + frame->flags_used - rows, 0, rows) : NULL;
}

/* The flags to set in a want, or NULL when it has become a want for everything. */
static uint8_t *open_rows(pippin_frame *frame, pippin_want *want, size_t rows) {
    if (want->extent == PIPPIN_WANT_NOTHING && rows > 1)
        *want = (pippin_want){.extent = PIPPIN_WANT_ROWS, .rows = rows, .flags = new_flags(frame, rows)};
    if (want->extent == PIPPIN_WANT_ROWS && want->rows == rows) return want->flags;
    want->extent = PIPPIN_WANT_ALL;
    return NULL;
}

static void add_want(pippin_frame *frame, pippin_want *to, const pippin_want *from) {
    if (from->extent == PIPPIN_WANT_ALL) to->extent = PIPPIN_WANT_ALL;
    if (from->extent != PIPPIN_WANT_ROWS) return;
    uint8_t *flags = open_rows(frame, to, from->rows);
    for (size_t row = 0; flags && from->flags && row < from->rows; row++) flags[row] |= from->flags[row];
}

static pippin_want *want_of(const pippin_frame *frame, pippin_slot_id slot) {
    const pippin_slot *slots = frame->program->slots;
    pippin_want *want = &frame->slot_wants[slots[slot].root];
    if (!slots[slots[slot].root].late) want->extent = PIPPIN_WANT_ALL; /* It is there already. */
    return want;
}

typedef struct {
    pippin_demand demand;
    pippin_frame *frame;
    const pippin_op_call *call;
    unsigned asked; /* A bit per parameter. */
} op_demand;

static uint8_t *rows_for_op(pippin_demand *demand, int param, size_t rows) {
    op_demand *own = (op_demand *)demand;
    own->asked |= 1u << param;
    return open_rows(own->frame, want_of(own->frame, (pippin_slot_id)(own->call->in[param] - own->frame->tensors)),
                     rows);
}

static bool is_row_wise(const pippin_step *step) {
    for (size_t i = 0; i < step->operand_count; i++)
        if (pippin_operand_flags(step, i) & PIPPIN_PARAM_ROWS) return true;
    return false;
}

/* Whether the op can compute some of these rows without the others. */
static bool can_cut(const pippin_step *step, const pippin_op_call *call, size_t rows) {
    int last = call->out->shape.rank - 1 - step->def->inner_axes, axis = pippin_row_axis(&call->out->shape, rows);
    if (axis < 0 || axis > last) return false;
    if (step->def->demand || step->batched) return axis == last;
    return step->out_count == 1 && is_row_wise(step);
}

static void pass_back(pippin_frame *frame, size_t at) {
    const pippin_step *step = &frame->program->steps[at];
    pippin_op_call *call = &frame->calls[at];
    pippin_want *want = &frame->step_wants[at];
    /* A view costs nothing, and its readers have already marked its memory. */
    *want =
        (pippin_want){step->def->flags & (PIPPIN_OP_WRITES | PIPPIN_OP_VIEW) ? PIPPIN_WANT_ALL : PIPPIN_WANT_NOTHING};
    if (step->def->flags & PIPPIN_OP_VIEW) return;
    for (size_t i = 0; i < step->out_count; i++) add_want(frame, want, &frame->slot_wants[step->out + i]);
    if (want->extent == PIPPIN_WANT_NOTHING) return;
    /* Rounding looks at whole results, so with it nothing is cut. */
    if (want->extent == PIPPIN_WANT_ROWS &&
        (call->compute->math == PIPPIN_MATH_FP16 || !can_cut(step, call, want->rows)))
        want->extent = PIPPIN_WANT_ALL;

    bool cut = want->extent == PIPPIN_WANT_ROWS;
    op_demand own = {.demand = {rows_for_op}, .frame = frame, .call = call};
    call->wanted = cut && step->def->demand ? want->flags : NULL;
    if (step->def->demand) step->def->demand(call, &own.demand);
    int from_end = cut ? call->out->shape.rank - pippin_row_axis(&call->out->shape, want->rows) : 0;
    for (size_t i = 0; i < step->operand_count; i++) {
        const pippin_operand *operand = &step->operands[i];
        unsigned flags = pippin_operand_flags(step, i);
        if (flags & PIPPIN_PARAM_SHAPE_ONLY || own.asked & 1u << operand->param) continue;
        pippin_want *source = want_of(frame, operand->slot);
        if (cut && pippin_follows_rows(&frame->tensors[operand->slot], flags, from_end))
            add_want(frame, source, want);
        else
            source->extent = PIPPIN_WANT_ALL;
    }
}

static bool has_rows(const pippin_shape *shape, const pippin_frame_result *result) {
    bool valid = result->axis >= 0 && result->axis < shape->rank && pippin_shape_product(shape, 0, result->axis) == 1;
    for (size_t i = 0; i < result->count && valid; i++)
        valid = result->rows[i] > (i ? result->rows[i - 1] : -1) && result->rows[i] < shape->dims[result->axis];
    return valid;
}

static pippin_status want_result(pippin_frame *frame, size_t output, pippin_error *err) {
    const pippin_frame_result *result = &frame->results[output];
    pippin_slot_id slot = frame->program->outputs[output];
    if (!result->rows) {
        want_of(frame, slot)->extent = PIPPIN_WANT_ALL;
        return PIPPIN_OK;
    }
    const pippin_shape *shape = &frame->tensors[slot].shape;
    if (!has_rows(shape, result))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the output '%s' has the shape %s, which lacks the wanted rows",
                           frame->program->function->outputs.items[output].name, pippin_shape_format(shape).text);
    uint8_t *flags = result->count ? open_rows(frame, want_of(frame, slot), shape->dims[result->axis]) : NULL;
    for (size_t i = 0; flags && i < result->count; i++) flags[result->rows[i]] = 1;
    return PIPPIN_OK;
}

/* A bit for each wanted output, if each is wanted whole or as its only row; else 0. */
static uint64_t whole_outputs(const pippin_frame *frame) {
    uint64_t bits = 0;
    for (size_t i = 0; i < frame->program->function->outputs.count; i++) {
        const pippin_frame_result *result = &frame->results[i];
        const pippin_shape *shape = &frame->tensors[frame->program->outputs[i]].shape;
        if (i >= 64 || (result->rows && !(has_rows(shape, result) && shape->dims[result->axis] == 1))) return 0;
        bits |= (uint64_t)(!result->rows || result->count) << i;
    }
    return bits;
}

pippin_status pippin_frame_find_demand(pippin_frame *frame, pippin_error *err) {
    const pippin_program *program = frame->program;
    uint64_t outputs = whole_outputs(frame);
    if (outputs && outputs == frame->whole_outputs) return PIPPIN_OK;
    frame->whole_outputs = 0;
    for (;;) {
        frame->flags_used = 0;
        memset(frame->slot_wants, 0, program->slot_count * sizeof(pippin_want));
        for (size_t i = 0; i < program->function->outputs.count; i++) PIPPIN_TRY(want_result(frame, i, err));
        for (size_t at = program->step_count; at-- > 0;)
            if (!program->steps[at].early) pass_back(frame, at);
        /* Wants without flags cover whatever rows another call with these outputs needs. */
        if (!frame->flags_used) frame->whole_outputs = outputs;
        if (frame->flags_used <= frame->flags_capacity) return PIPPIN_OK;
        PIPPIN_TRY(pippin_check_tensor_bytes(frame->workspace->used, frame->flags_used, err));
        free(frame->flags);
        frame->flags = malloc(2 * frame->flags_used);
        frame->flags_capacity = frame->flags ? 2 * frame->flags_used : 0;
        if (!frame->flags) return pippin_fail_nomem(err);
    }
}
