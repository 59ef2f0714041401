/* When each step runs, and how long each result lives. */
#include <stdlib.h>

#include "runtime/program.h"

static bool touches_state(const pippin_step *step) {
    for (size_t i = 0; i < step->operand_count; i++)
        if (pippin_operand_flags(step, i) & PIPPIN_PARAM_STATE) return true;
    return false;
}

static void mark_early(pippin_program *program, bool *wanted_early) {
    bool state_is_early = false; /* Steps on states keep their order, so an early one takes all before it along. */
    for (size_t at = program->step_count; at-- > 0;) {
        pippin_step *step = &program->steps[at];
        bool stateful = touches_state(step);
        step->early = step->def->flags & PIPPIN_OP_SHRINKS || (stateful && state_is_early);
        for (size_t i = 0; i < step->out_count; i++) step->early |= wanted_early[step->out + i];
        for (size_t i = 0; i < step->out_count; i++)
            program->slots[step->out + i].late = !step->early && !(step->def->flags & PIPPIN_OP_VIEW);
        state_is_early |= step->early && stateful;
        step->varies = step->early || stateful;
        for (size_t i = 0; i < step->operand_count; i++) {
            unsigned flags = pippin_operand_flags(step, i);
            step->varies |= flags & PIPPIN_PARAM_EARLY && !program->tensors[step->operands[i].slot].data;
            if (flags & (PIPPIN_PARAM_EARLY | PIPPIN_PARAM_SELECTS) ||
                (step->early && !(flags & PIPPIN_PARAM_SHAPE_ONLY)))
                wanted_early[step->operands[i].slot] = true;
        }
    }
}

static void note_reads(pippin_program *program, int32_t at) {
    const pippin_step *step = &program->steps[at];
    for (size_t i = 0; i < step->out_count; i++) program->slots[step->out + i].last_reader = at;
    for (size_t i = 0; i < step->operand_count; i++) {
        if (pippin_operand_flags(step, i) & PIPPIN_PARAM_SHAPE_ONLY) continue;
        pippin_slot *root = &program->slots[program->slots[step->operands[i].slot].root];
        root->only_softmax = (!root->readers || root->only_softmax) && !strcmp(step->def->name, "softmax");
        root->readers++;
        root->last_reader = at;
    }
}

pippin_status pippin_program_plan(pippin_program *program, pippin_error *err) {
    bool *wanted_early = calloc(program->slot_count + 1, sizeof(bool));
    if (!wanted_early) return pippin_fail_nomem(err);
    mark_early(program, wanted_early);
    free(wanted_early);
    for (int early = 1; early >= 0; early--)
        for (size_t at = 0; at < program->step_count; at++)
            if (program->steps[at].early == early) note_reads(program, (int32_t)at);
    for (size_t i = 0; i < program->function->outputs.count; i++) {
        pippin_slot *root = &program->slots[program->slots[program->outputs[i]].root];
        root->only_softmax = false;
        root->readers++;
        root->last_reader = -1;
    }
    return PIPPIN_OK;
}
