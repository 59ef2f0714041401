#include "runtime/step.h"

#include <math.h>

#include "runtime/buffers.h"

bool pippin_step_bind(const pippin_program *program, const pippin_step *step, pippin_tensor *tensors,
                      pippin_arena *arena, pippin_op_call *call) {
    *call = (pippin_op_call){.def = step->def,
                             .node = step->node,
                             .opset = program->function->opset,
                             .out = &tensors[step->out],
                             .out_count = step->out_count,
                             .compute = &program->engine->compute};
    for (size_t i = 0; i < step->operand_count; i++) {
        const pippin_tensor *tensor = &tensors[step->operands[i].slot];
        if (!call->in[step->operands[i].param]) call->in[step->operands[i].param] = tensor;
        if (!(pippin_operand_flags(step, i) & PIPPIN_PARAM_TUPLE)) continue;
        if (!call->tuple) call->tuple = pippin_arena_new(arena, const pippin_tensor *, step->operand_count);
        if (!call->tuple) return false;
        call->tuple[call->tuple_count++] = tensor;
    }
    return true;
}

static pippin_status infer(const pippin_step *step, pippin_op_call *call) {
    for (size_t i = 0, member = 0; i < step->operand_count; i++) {
        int param = step->operands[i].param;
        unsigned flags = pippin_operand_flags(step, i);
        const pippin_tensor *operand = flags & PIPPIN_PARAM_TUPLE ? call->tuple[member++] : call->in[param];
        if (flags & PIPPIN_PARAM_SCALAR && pippin_count(operand) != 1)
            return pippin_op_fail(call, "'%s' has the shape %s, not one element", step->def->params[param].name,
                                  pippin_shape_format(&operand->shape).text);
    }
    static _Alignas(64) char nothing[1]; /* C forbids adding even zero to NULL, which ops on empty tensors would do. */
    call->scratch_size = 0;
    call->scratch = nothing;
    PIPPIN_TRY(step->def->infer(call));
    for (size_t i = 0; i < call->out_count; i++)
        if (!pippin_shape_is_concrete(&call->out[i].shape))
            return pippin_fail(call->err, PIPPIN_ERR_LIMIT, "a result of shape %s is impossible or too large",
                               pippin_shape_format(&call->out[i].shape).text);
    return PIPPIN_OK;
}

pippin_status pippin_step_infer(const pippin_step *step, pippin_op_call *call, pippin_error *err) {
    call->err = err;
    pippin_status status = infer(step, call);
    return status == PIPPIN_OK ? status : pippin_op_blame(err, status, step->node);
}

static void *aligned(pippin_arena *arena, size_t size) {
    char *memory = size < SIZE_MAX - 64 ? pippin_arena_alloc(arena, size + 64, 1) : NULL;
    return memory ? memory + (-(uintptr_t)memory & 63) : NULL;
}

pippin_status pippin_step_run_once(pippin_op_call *call, pippin_arena *arena, pippin_error *err) {
    if (call->def->flags & PIPPIN_OP_VIEW) {
        call->out->data = call->in[0]->data;
        return PIPPIN_OK;
    }
    size_t bytes = pippin_min(call->scratch_size, SIZE_MAX / 2);
    for (size_t i = 0; i < call->out_count; i++) bytes += pippin_count(&call->out[i]) * sizeof(float);
    pippin_status status = pippin_check_tensor_bytes(arena->total, bytes, err);
    if (status != PIPPIN_OK) return pippin_op_blame(err, status, call->node);
    call->adds_masks = true; /* A constant serves every frame. */
    pippin_arena scratch = {0};
    bool fits = !call->scratch_size || (call->scratch = aligned(&scratch, call->scratch_size));
    for (size_t i = 0; i < call->out_count && fits; i++)
        fits = (call->out[i].data = pippin_arena_new(arena, float, pippin_count(&call->out[i])));
    status = fits ? call->def->run(call) : pippin_fail_nomem(err);
    pippin_arena_free(&scratch);
    return status == PIPPIN_OK ? status : pippin_op_blame(err, status, call->node);
}

pippin_status pippin_step_check_declared(const pippin_op_call *call, pippin_error *err) {
    for (size_t i = 0; i < call->out_count && !(call->def->flags & PIPPIN_OP_SHRINKS); i++) {
        const pippin_shape *declared = &call->node->outputs[i]->type.shape, *found = &call->out[i].shape;
        if (call->node->outputs[i]->type.any_rank || pippin_shape_compatible(declared, found)) continue;
        pippin_error_set(err, "its result is declared as %s, but its operands give %s",
                         pippin_shape_format(declared).text, pippin_shape_format(found).text);
        return pippin_op_blame(err, PIPPIN_ERR_FORMAT, call->node);
    }
    return PIPPIN_OK;
}

bool pippin_round_declared(const pippin_tensor *tensor, bool positive_only) {
    if (tensor->dtype != PIPPIN_FP16) return false;
    float *values = pippin_floats(tensor);
    bool overflow = false;
    for (size_t i = 0, count = pippin_count(tensor); i < count; i++) {
        float exact = values[i];
        values[i] = pippin_round_to_fp16(exact);
        overflow |= isinf(values[i]) && isfinite(exact) && (exact > 0 || !positive_only);
    }
    return overflow;
}
