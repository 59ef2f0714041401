/* From a function to steps: binds arguments, finds the weights, and folds what depends on constants alone. */
#include <stdlib.h>

#include "graph/match.h"
#include "ops/compressed.h"
#include "runtime/buffers.h"
#include "runtime/engine.h"
#include "runtime/step.h"

/* A larger result, such as a filled mask, is cheaper to make in each call than to keep. Weights are always kept. */
enum { MAX_FOLDED_ELEMENTS = 1 << 22 };

/* A value's slot. A constant has one in each of the programs that read it: the function's and its blocks'. */
typedef struct {
    const pippin_program *program;
    pippin_slot_id slot;
} binding;

typedef struct {
    pippin_program *program;
    pippin_engine *engine;
    binding *bindings; /* By value id. */
    bool *needed;      /* By value id: read as a tensor, not just as a weight. */
    pippin_error *err;
    const pippin_mapping *detached; /* The files that the program may not point into. */
} compiler;

static bool takes_weight(const pippin_node *node, unsigned flags) {
    return flags & PIPPIN_PARAM_MATRIX || (flags & PIPPIN_PARAM_TABLE && pippin_match_setting(node, "axis", 0, 0) &&
                                           pippin_match_setting(node, "batch_dims", 0, 0));
}

static bool is_live(const compiler *c, const pippin_node *node, const pippin_op_def *def) {
    for (size_t i = 0; i < node->output_count; i++)
        if (c->needed[node->outputs[i]->id]) return true;
    return def->flags & PIPPIN_OP_WRITES;
}

/* Finds the nodes that have to run, which leaves out those that only decompress a weight, and makes room for them. */
static pippin_status survey(compiler *c) {
    pippin_program *program = c->program;
    const pippin_function *function = program->function;
    size_t steps = 0, blocks = 0, slots = function->inputs.count + function->states.count + function->outputs.count;
    for (size_t i = 0; i < function->outputs.count; i++) c->needed[function->outputs.items[i].value->id] = true;
    for (const pippin_node *node = function->last; node; node = node->previous) {
        const pippin_op_def *def;
        PIPPIN_TRY(pippin_op_check(node, &def, c->err));
        if (!is_live(c, node, def)) continue;
        for (size_t i = 0; i < node->arg_count; i++) {
            const pippin_arg *arg = &node->args[i];
            pippin_matrix_source source;
            if (!takes_weight(node, def->params[pippin_op_param(def, arg->name)].flags) ||
                !pippin_matrix_source_of(arg->value, &source))
                c->needed[arg->value->id] = true;
        }
        steps++;
        blocks += node->block_count;
        slots += node->arg_count + node->output_count;
    }
    program->steps = pippin_arena_new(&program->arena, pippin_step, steps);
    program->slots = pippin_arena_new(&program->arena, pippin_slot, slots);
    program->tensors = pippin_arena_new(&program->arena, pippin_tensor, slots);
    program->outputs = pippin_arena_new(&program->arena, pippin_slot_id, function->outputs.count);
    program->blocks = pippin_arena_new(&program->arena, pippin_program *, blocks);
    return program->blocks && program->steps && program->slots && program->tensors && program->outputs
               ? PIPPIN_OK
               : pippin_fail_nomem(c->err);
}

static pippin_slot_id add_slot(pippin_program *program, pippin_tensor tensor) {
    pippin_slot_id slot = (pippin_slot_id)program->slot_count++;
    program->slots[slot] = (pippin_slot){.root = slot, .last_reader = -1};
    program->tensors[slot] = tensor;
    return slot;
}

static void add_value(compiler *c, const pippin_value *value) {
    c->bindings[value->id] = (binding){c->program, add_slot(c->program, (pippin_tensor){.dtype = value->type.dtype})};
}

/* A constant's elements, outside the detached files. NULL when out of memory. */
static void *kept(const compiler *c, const pippin_value *constant) {
    if (!pippin_mappings_find(c->detached, constant->data)) return (void *)constant->data;
    size_t size = pippin_dtype_bytes(constant->type.dtype, pippin_shape_count(&constant->type.shape));
    void *copy = pippin_arena_alloc(&c->engine->constants, size, 1);
    if (copy) pippin_copy_mapped(copy, constant->data, size);
    return copy;
}

static void *widened(const compiler *c, const pippin_value *constant, bool as_floats) {
    pippin_arena *arena = &c->engine->constants;
    pippin_array array = pippin_value_array(constant);
    bool native = array.dtype == (as_floats ? PIPPIN_FP32 : PIPPIN_INT32);
    if (array.dtype == PIPPIN_STRING || (native && (uintptr_t)array.data % 4 == 0)) return kept(c, constant);
    size_t count = pippin_shape_count(&constant->type.shape);
    if (as_floats) {
        float *floats = pippin_arena_new(arena, float, count);
        for (size_t i = 0; floats && i < count; i++) floats[i] = (float)pippin_array_float(array, i);
        return floats;
    }
    int32_t *ints = pippin_arena_new(arena, int32_t, count);
    for (size_t i = 0; ints && i < count; i++) ints[i] = pippin_saturate_int32(pippin_array_int(array, i));
    return ints;
}

static pippin_status tensor_slot(compiler *c, const pippin_value *value, pippin_slot_id *out) {
    if (c->bindings[value->id].program != c->program) {
        if (!value->data)
            return pippin_fail(c->err, PIPPIN_ERR_FORMAT, "'%s' is not defined", value->name ? value->name : "a value");
        PIPPIN_TRY(pippin_check_tensor_bytes(c->engine->constants.total, 0, c->err)); /* Many may share one blob. */
        pippin_tensor tensor = {.dtype = value->type.dtype,
                                .shape = value->type.shape,
                                .data = widened(c, value, pippin_dtype_is_float(value->type.dtype))};
        if (!tensor.data) return pippin_fail_nomem(c->err);
        c->bindings[value->id] = (binding){c->program, add_slot(c->program, tensor)};
    }
    *out = c->bindings[value->id].slot;
    return PIPPIN_OK;
}

/* Only constexpr ops take these, and they are folded, so nothing reads the files later. */
static pippin_status stored_slot(compiler *c, const pippin_arg *arg, pippin_slot_id *out) {
    pippin_tensor tensor = {arg->value->type.dtype, arg->value->type.shape, (void *)arg->value->data};
    if (!tensor.data) {
        PIPPIN_TRY(tensor_slot(c, arg->value, out));
        tensor = c->program->tensors[*out];
        if (!tensor.data) return pippin_fail(c->err, PIPPIN_ERR_FORMAT, "'%s' is not a constant", arg->name);
        tensor.dtype = pippin_is_float(&tensor) ? PIPPIN_FP32 : PIPPIN_INT32;
    }
    *out = add_slot(c->program, tensor);
    return PIPPIN_OK;
}

static pippin_status adapted_slot(compiler *c, const pippin_value *constant, pippin_dtype dtype, pippin_slot_id *out) {
    PIPPIN_TRY(pippin_check_tensor_bytes(c->engine->constants.total, 0, c->err));
    void *data = widened(c, constant, pippin_dtype_is_float(dtype));
    *out = add_slot(c->program, (pippin_tensor){.dtype = dtype, .shape = constant->type.shape, .data = data});
    return data ? PIPPIN_OK : pippin_fail_nomem(c->err);
}

/* A weight in a form that had to be expanded is still packed once, as plain floats. */
static bool folded_source(const compiler *c, const pippin_value *value, pippin_matrix_source *out) {
    if (c->bindings[value->id].program != c->program) return false;
    const pippin_tensor *tensor = &c->program->tensors[c->bindings[value->id].slot];
    if (!tensor->data || !pippin_is_float(tensor) || tensor->shape.rank != 2 || !pippin_count(tensor)) return false;
    *out = (pippin_matrix_source){tensor->shape.dims[0], tensor->shape.dims[1], {PIPPIN_FP32, tensor->data}};
    return true;
}

/* A matrix of less than a panel takes no time. */
static void compress(pippin_matrix_source *source, pippin_compression compression) {
    enum { LEAST_WIDE = 1024 };
    pippin_quantize format =
        pippin_min(source->rows, source->columns) < LEAST_WIDE ? compression.narrow : compression.wide;
    size_t bits = source->quantize >= PIPPIN_QUANTIZE_INT4 ? 4 : pippin_dtype_bits(source->data.dtype);
    if (format && source->rows >= PIPPIN_PANEL && bits > (format == PIPPIN_QUANTIZE_INT8 ? 8 : 4))
        source->quantize = format;
}

static pippin_status operand_slot(compiler *c, const pippin_node *node, const pippin_arg *arg, unsigned flags,
                                  pippin_slot_id *out) {
    const pippin_value *value = arg->value;
    if (flags & PIPPIN_PARAM_ADAPTS && value->data &&
        pippin_dtype_is_float(value->type.dtype) != pippin_dtype_is_float(node->outputs[0]->type.dtype))
        return adapted_slot(c, value, node->outputs[0]->type.dtype, out);
    pippin_matrix_source source;
    if (takes_weight(node, flags) && (pippin_matrix_source_of(value, &source) ||
                                      (flags & PIPPIN_PARAM_MATRIX && folded_source(c, value, &source)))) {
        pippin_tensor tensor = {value->type.dtype, {value->type.shape.rank, {source.rows, source.columns}}};
        for (int axis = 2; axis < tensor.shape.rank; axis++) tensor.shape.dims[axis] = 1;
        const char *name = value->name ? value->name : pippin_node_label(value->producer ? value->producer : node);
        if (flags & PIPPIN_PARAM_MATRIX) compress(&source, c->engine->compression);
        PIPPIN_TRY(pippin_matrix_store_add(c->engine->matrices, &source, name, flags & PIPPIN_PARAM_MATRIX,
                                           &tensor.matrix, c->err));
        *out = add_slot(c->program, tensor);
        return PIPPIN_OK;
    }
    return flags & PIPPIN_PARAM_STORED ? stored_slot(c, arg, out) : tensor_slot(c, value, out);
}

static bool can_batch(const pippin_program *program, const pippin_step *step) {
    for (size_t i = 0; i < step->operand_count; i++) {
        const pippin_tensor *tensor = &program->tensors[step->operands[i].slot];
        bool fixed =
            pippin_operand_flags(step, i) & PIPPIN_PARAM_MATRIX ? tensor->matrix != NULL : tensor->data != NULL;
        if (step->operands[i].param && !fixed) return false;
    }
    return step->def->run_batch != NULL;
}

/* Runs a step now if it can be, which leaves its results as constants. */
static pippin_status try_fold(compiler *c, const pippin_step *step, bool *folded) {
    pippin_program *program = c->program;
    *folded = false;
    if (step->def->flags & (PIPPIN_OP_WRITES | PIPPIN_OP_VOLATILE)) return PIPPIN_OK;
    for (size_t i = 0; i < step->operand_count; i++)
        if (!program->tensors[step->operands[i].slot].data) return PIPPIN_OK;
    pippin_op_call call;
    if (!pippin_step_bind(program, step, program->tensors, &program->arena, &call)) return pippin_fail_nomem(c->err);
    PIPPIN_TRY(pippin_step_infer(step, &call, c->err));
    PIPPIN_TRY(pippin_step_check_declared(&call, c->err));
    bool view = step->def->flags & PIPPIN_OP_VIEW;
    if (!view && !(step->def->flags & PIPPIN_OP_CONSTEXPR) && pippin_count(call.out) > MAX_FOLDED_ELEMENTS)
        return PIPPIN_OK;
    PIPPIN_TRY(pippin_step_run_once(&call, &c->engine->constants, c->err));
    for (size_t i = 0; i < call.out_count && !view && c->engine->compute.math == PIPPIN_MATH_FP16; i++)
        pippin_round_declared(&call.out[i], false);
    *folded = true;
    return PIPPIN_OK;
}

// NOLINTBEGIN(misc-no-recursion): readers limit the nesting of blocks.
static pippin_status compile_function(compiler c, const pippin_function *function, pippin_program **out);

/* A block shares no value with the function around it but constants, so it can use the same tables. */
static pippin_status add_blocks(compiler *c, pippin_step *step) {
    pippin_program *program = c->program;
    step->first_block = (uint32_t)program->block_count;
    for (size_t i = 0; i < step->node->block_count; i++) {
        pippin_status status = compile_function(*c, &step->node->blocks[i], &program->blocks[program->block_count++]);
        if (status != PIPPIN_OK) return pippin_op_blame(c->err, status, step->node);
    }
    return PIPPIN_OK;
}

static pippin_status add_step(compiler *c, const pippin_node *node, const pippin_op_def *def) {
    pippin_program *program = c->program;
    pippin_step step = {def, node, pippin_arena_new(&program->arena, pippin_operand, node->arg_count), node->arg_count};
    if (!step.operands) return pippin_fail_nomem(c->err);
    pippin_slot_id first = PIPPIN_NO_SLOT;
    for (size_t i = 0; i < node->arg_count; i++) {
        pippin_operand *operand = &step.operands[i];
        operand->param = pippin_op_param(def, node->args[i].name);
        pippin_status status = operand_slot(c, node, &node->args[i], def->params[operand->param].flags, &operand->slot);
        if (status != PIPPIN_OK) return pippin_op_blame(c->err, status, node);
        if (!operand->param) first = operand->slot;
    }
    step.out = (pippin_slot_id)program->slot_count;
    step.out_count = node->output_count;
    for (size_t i = 0; i < node->output_count; i++) add_value(c, node->outputs[i]);
    if (def->flags & PIPPIN_OP_VIEW) program->slots[step.out].root = program->slots[first].root;
    PIPPIN_TRY(add_blocks(c, &step));
    step.batched = can_batch(program, &step);
    bool folded;
    PIPPIN_TRY(try_fold(c, &step, &folded));
    if (!folded) program->steps[program->step_count++] = step;
    return PIPPIN_OK;
}

static pippin_status compile(compiler *c) {
    pippin_program *program = c->program;
    const pippin_function *function = program->function;
    PIPPIN_TRY(survey(c));
    for (size_t i = 0; i < function->inputs.count; i++) add_value(c, function->inputs.items[i].value);
    for (size_t i = 0; i < function->states.count; i++) add_value(c, function->states.items[i].value);
    for (const pippin_node *node = function->first; node; node = node->next) {
        const pippin_op_def *def = pippin_op_find(node->op);
        if (is_live(c, node, def)) PIPPIN_TRY(add_step(c, node, def));
    }
    for (size_t i = 0; i < function->outputs.count; i++) {
        const pippin_feature *output = &function->outputs.items[i];
        if (output->value->type.state || output->value->type.dtype == PIPPIN_STRING)
            return pippin_fail(c->err, PIPPIN_ERR_UNSUPPORTED, "the output '%s' is not a tensor of numbers",
                               output->name);
        PIPPIN_TRY(tensor_slot(c, output->value, &program->outputs[i]));
    }
    PIPPIN_TRY(pippin_program_plan(program, c->err));
    return pippin_program_rehearse(program, c->err);
}

static pippin_status compile_function(compiler c, const pippin_function *function, pippin_program **out) {
    if (!(*out = c.program = calloc(1, sizeof *c.program))) return pippin_fail_nomem(c.err);
    *c.program = (pippin_program){.engine = c.engine, .function = function};
    return compile(&c);
}

void pippin_program_destroy(pippin_program *program) {
    if (!program) return;
    for (size_t i = 0; i < program->block_count; i++) pippin_program_destroy(program->blocks[i]);
    pippin_arena_free(&program->arena);
    free(program);
}
// NOLINTEND(misc-no-recursion)

pippin_status pippin_program_compile(pippin_engine *engine, pippin_graph *graph, pippin_function *function,
                                     pippin_passes passes, pippin_program **out, pippin_error *err) {
    *out = NULL;
    PIPPIN_TRY(pippin_optimize(graph, function, passes, err));
    const pippin_mapping *detached = engine->detached ? graph->files : NULL;
    if (detached) PIPPIN_TRY(pippin_matrix_store_detach(engine->matrices, detached, err));
    pippin_arena tables = {0};
    compiler c = {.engine = engine,
                  .bindings = pippin_arena_new(&tables, binding, graph->value_count),
                  .needed = pippin_arena_new(&tables, bool, graph->value_count),
                  .err = err,
                  .detached = detached};
    pippin_status status = c.bindings && c.needed ? compile_function(c, function, out) : pippin_fail_nomem(err);
    pippin_arena_free(&tables);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_program_destroy(*out);
    *out = NULL;
    return status;
}

pippin_status pippin_engine_check(const pippin_engine *engine, const pippin_program *program, pippin_error *err) {
    return engine->backend->check ? engine->backend->check(program, err) : PIPPIN_OK;
}

pippin_status pippin_program_load(pippin_program *program, pippin_error *err) {
    PIPPIN_TRY(pippin_engine_check(program->engine, program, err));
    return program->engine->backend->load(program, err);
}

const pippin_function *pippin_program_function(const pippin_program *program) { return program->function; }

const pippin_page_memory *pippin_program_pages(const pippin_program *program) {
    return program->engine->backend->pages;
}

bool pippin_program_takes_pages(const pippin_program *program) {
    size_t first = program->function->inputs.count, end = first + program->function->states.count;
    for (const pippin_step *step = program->steps; step < program->steps + program->step_count; step++)
        for (size_t i = 0; i < step->operand_count && !(step->def->flags & PIPPIN_OP_PAGED); i++)
            if ((size_t)step->operands[i].slot >= first && (size_t)step->operands[i].slot < end) return false;
    return true;
}
