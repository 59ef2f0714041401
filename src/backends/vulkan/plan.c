#include "backends/vulkan/plan.h"

#include "backends/vulkan/rules.h"

typedef pippin_vk_binding binding;
typedef pippin_vk_planner planner;

pippin_slot_id pippin_vk_operand_slot(const pippin_step *step, const char *name) {
    for (size_t i = 0; i < step->operand_count; i++)
        if (!strcmp(step->def->params[step->operands[i].param].name, name)) return step->operands[i].slot;
    return PIPPIN_NO_SLOT;
}

static bool is_read(const planner *p, size_t i) {
    return !(pippin_operand_flags(p->step, i) & PIPPIN_PARAM_SHAPE_ONLY);
}

static binding *operand_at(const planner *p, size_t i) {
    return &p->bindings[p->program->slots[p->step->operands[i].slot].root];
}

/* What the host must not be left to do. */
static bool is_heavy(const planner *p) {
    const pippin_step *step = p->step;
    bool heavy = step->def->run_calls || step->def->flags & PIPPIN_OP_BLOCKS;
    for (size_t i = 0; i < step->operand_count; i++) heavy |= pippin_operand_flags(step, i) & PIPPIN_PARAM_STATE;
    return heavy;
}

static void plan_tail(planner *p) {
    p->plan->steps[p->at] = (pippin_vk_step){PIPPIN_VK_TAIL};
    for (size_t i = 0; i < p->step->operand_count; i++) {
        binding *b = operand_at(p, i);
        if (!is_read(p, i) || !pippin_vk_is_on_device(b)) continue;
        pippin_vk_value *value = pippin_vk_computed(p, b);
        value->has_floats = value->is_output = value->for_tail = true;
        value->slot = (pippin_slot_id)(b - p->bindings);
    }
    for (size_t i = 0; i < p->step->out_count; i++) p->bindings[p->step->out + i] = (binding){.in_tail = true};
}

/* A step without a kernel begins the tail. That step is blamed if the tail turns out to hold more than one row's
 * products. */
static pippin_status plan_step(planner *p) {
    const pippin_step *step = p->step;
    bool after_body = step->batched || is_heavy(p), after_tail = false;
    for (size_t i = 0; i < step->operand_count; i++)
        if (is_read(p, i))
            after_body |= pippin_vk_is_on_device(operand_at(p, i)), after_tail |= operand_at(p, i)->in_tail;
    if (!after_body && !after_tail) return PIPPIN_OK;
    if (step->early) {
        pippin_error_set(p->err, "Vulkan cannot compute what decides a shape");
        return pippin_op_blame(p->err, PIPPIN_ERR_UNSUPPORTED, step->node);
    }
    p->plan->steps[p->at].place = PIPPIN_VK_BODY;
    if (!after_tail) {
        pippin_status status = pippin_vk_plan_body(p);
        if (status == PIPPIN_OK) return PIPPIN_OK;
        (void)pippin_op_blame(p->err, status, step->node);
        if (!*p->tail.message) p->tail = *p->err;
    }
    const pippin_shape *x = step->batched ? &pippin_node_arg(step->node, "x")->type.shape : NULL;
    bool one_row = x && pippin_shape_is_concrete(x) && pippin_shape_product(x, 0, x->rank - 1) == 1;
    if (is_heavy(p) || (x && !one_row))
        return after_tail ? pippin_fail(p->err, PIPPIN_ERR_UNSUPPORTED, "%s", p->tail.message) : PIPPIN_ERR_UNSUPPORTED;
    plan_tail(p);
    return PIPPIN_OK;
}

static void count_readers(planner *p) {
    const pippin_program *program = p->program;
    for (const pippin_step *step = program->steps; step < program->steps + program->step_count; step++)
        for (size_t i = 0; i < step->operand_count && !(step->def->flags & PIPPIN_OP_VIEW); i++)
            if (!(pippin_operand_flags(step, i) & PIPPIN_PARAM_SHAPE_ONLY))
                p->bindings[program->slots[step->operands[i].slot].root].readers++;
    for (size_t i = 0; i < program->function->outputs.count; i++)
        p->bindings[program->slots[program->outputs[i]].root].readers++;
}

/* Each result takes the first area that no earlier one still needs. */
static bool assign_areas(pippin_vk_plan *plan, pippin_arena *arena) {
    pippin_vk_dispatch *all = plan->dispatches;
    for (size_t at = 0; at < plan->dispatch_count; at++)
        for (const pippin_vk_part *part = all[at].parts; part < all[at].parts + all[at].count; part++) {
            pippin_vk_value *operands[] = {part->x, part->y, part->z};
            for (size_t i = 0; i < PIPPIN_COUNT(operands); i++)
                if (operands[i]) operands[i]->last = at;
        }
    size_t *needed_until = plan->areas = pippin_arena_new(arena, size_t, plan->dispatch_count *PIPPIN_VK_PARTS);
    for (size_t at = 0; needed_until && at < plan->dispatch_count; at++)
        for (const pippin_vk_part *part = all[at].parts; part < all[at].parts + all[at].count; part++) {
            pippin_vk_value *out = part->out;
            while (out && out->area < plan->area_count && needed_until[out->area] >= at) out->area++;
            if (out)
                needed_until[out->area] = out->last, plan->area_count = pippin_max(plan->area_count, out->area + 1);
        }
    return needed_until;
}

static pippin_status plan_steps(planner *p) {
    const pippin_program *program = p->program;
    count_readers(p);
    for (; p->at < program->step_count && !p->failed; p->at++) {
        p->step = &program->steps[p->at];
        pippin_status status = plan_step(p);
        if (status != PIPPIN_OK && !p->failed) return status;
    }
    for (size_t i = 0; i < program->function->outputs.count && !p->failed; i++) {
        binding *b = &p->bindings[program->slots[program->outputs[i]].root];
        if (!pippin_vk_is_on_device(b)) continue;
        p->plan->outputs[i] = pippin_vk_computed(p, b);
        b->value->has_floats = b->value->is_output = true;
    }
    return !p->failed && assign_areas(p->plan, p->arena) ? PIPPIN_OK : pippin_fail_nomem(p->err);
}

pippin_status pippin_vk_plan_program(const pippin_program *program, pippin_arena *arena, pippin_vk_plan *out,
                                     pippin_error *err) {
    pippin_arena scratch = {0};
    pippin_error own; /* A step that joins the tail leaves a message, though nothing has failed. */
    *out = (pippin_vk_plan){.steps = pippin_arena_new(arena, pippin_vk_step, program->step_count),
                            .dispatches = pippin_arena_new(&scratch, pippin_vk_dispatch,
                                                           PIPPIN_VK_DISPATCHES_A_STEP * program->step_count + 1),
                            .outputs = pippin_arena_new(arena, pippin_vk_value *, program->function->outputs.count),
                            .measures = {{PIPPIN_NO_SLOT}, {PIPPIN_NO_SLOT}}};
    planner p = {.program = program,
                 .arena = arena,
                 .plan = out,
                 .bindings = pippin_arena_new(&scratch, binding, program->slot_count),
                 .err = &own};
    pippin_status status =
        out->steps && out->dispatches && out->outputs && p.bindings ? plan_steps(&p) : pippin_fail_nomem(&own);
    if (status == PIPPIN_OK &&
        !(out->dispatches = pippin_arena_copy(arena, out->dispatches, out->dispatch_count * sizeof *out->dispatches)))
        status = pippin_fail_nomem(&own);
    pippin_arena_free(&scratch);
    return status == PIPPIN_OK ? status : pippin_fail(err, status, "%s", own.message);
}

pippin_status pippin_vk_check_program(const pippin_program *program, pippin_error *err) {
    pippin_arena arena = {0};
    pippin_status status = pippin_vk_plan_program(program, &arena, &(pippin_vk_plan){0}, err);
    pippin_arena_free(&arena);
    return status;
}
