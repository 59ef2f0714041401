/* The first sweep of a call, without inputs. */
#include "runtime/step.h"

enum { MAX_REHEARSED_ELEMENTS = 4096 }; /* Shapes are computed from short vectors. */

typedef struct {
    pippin_arena arena;
    pippin_tensor *tensors; /* With data where that is known. */
    bool *shaped;
} rehearsal;

static pippin_status rehearse_step(const pippin_program *program, const pippin_step *step, rehearsal *r,
                                   pippin_error *err) {
    bool can_run = step->early && !(step->def->flags & (PIPPIN_OP_WRITES | PIPPIN_OP_VOLATILE));
    for (size_t i = 0; i < step->operand_count; i++) {
        pippin_slot_id slot = step->operands[i].slot;
        unsigned flags = pippin_operand_flags(step, i);
        if (!r->shaped[slot] || (flags & PIPPIN_PARAM_EARLY && !r->tensors[slot].data)) return PIPPIN_OK;
        can_run &= r->tensors[slot].data || flags & PIPPIN_PARAM_SHAPE_ONLY;
    }
    pippin_op_call call;
    if (!pippin_step_bind(program, step, r->tensors, &r->arena, &call)) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_step_infer(step, &call, err));
    PIPPIN_TRY(pippin_step_check_declared(&call, err));
    can_run = can_run && pippin_count(call.out) <= MAX_REHEARSED_ELEMENTS;
    if (can_run) PIPPIN_TRY(pippin_step_run_once(&call, &r->arena, err));
    for (size_t i = 0; i < step->out_count; i++)
        r->shaped[step->out + i] = can_run || !(step->def->flags & PIPPIN_OP_SHRINKS);
    return PIPPIN_OK;
}

pippin_status pippin_program_rehearse(const pippin_program *program, pippin_error *err) {
    rehearsal r = {0};
    r.tensors = pippin_arena_copy(&r.arena, program->tensors, program->slot_count * sizeof(pippin_tensor));
    r.shaped = pippin_arena_new(&r.arena, bool, program->slot_count);
    pippin_status status = r.tensors && r.shaped ? PIPPIN_OK : pippin_fail_nomem(err);
    const pippin_features *inputs = &program->function->inputs, *states = &program->function->states;
    for (size_t i = 0; i < program->slot_count && status == PIPPIN_OK; i++) {
        pippin_tensor *tensor = &r.tensors[i];
        bool given = i < inputs->count + states->count;
        if (given)
            tensor->shape =
                i < inputs->count ? inputs->items[i].shape : states->items[i - inputs->count].value->type.shape;
        r.shaped[i] = given ? pippin_shape_is_concrete(&tensor->shape) : tensor->data || tensor->matrix;
    }
    for (size_t i = 0; i < program->step_count && status == PIPPIN_OK; i++)
        status = rehearse_step(program, &program->steps[i], &r, err);
    pippin_arena_free(&r.arena);
    return status;
}
