#include "export/plain.h"

#include <math.h>

#include "graph/rewrite.h"
#include "ops/composites.h"
#include "passes/passes.h"

/* Apple's parser may not know the defaults, so coremltools writes them. A name that ends in '_' is a prefix. */
static const struct {
    const char *op, *parameter;
    pippin_dtype dtype; /* PIPPIN_DTYPE_NONE: that of the result. */
    float number;
    const char *text;
} DEFAULTS[] = {
    {"concat", "interleave", PIPPIN_BOOL},
    {"cumsum", "axis", PIPPIN_INT32},
    {"cumsum", "exclusive", PIPPIN_BOOL},
    {"cumsum", "reverse", PIPPIN_BOOL},
    {"gather", "axis", PIPPIN_INT32},
    {"gather", "batch_dims", PIPPIN_INT32},
    {"gather", "validate_indices", PIPPIN_BOOL},
    {"gather_", "validate_indices", PIPPIN_BOOL},
    {"gather_along_axis", "axis", PIPPIN_INT32},
    {"gather_nd", "batch_dims", PIPPIN_INT32},
    {"gelu", "mode", PIPPIN_STRING, .text = "EXACT"},
    {"inverse", "epsilon", PIPPIN_DTYPE_NONE, 1e-4f},
    {"layer_norm", "epsilon", PIPPIN_DTYPE_NONE, 1e-5f},
    {"log", "epsilon", PIPPIN_FP32, 1e-45f},
    {"matmul", "transpose_x", PIPPIN_BOOL},
    {"matmul", "transpose_y", PIPPIN_BOOL},
    {"reduce_", "keep_dims", PIPPIN_BOOL},
    {"rsqrt", "epsilon", PIPPIN_FP32, 1e-12f},
    {"softmax", "axis", PIPPIN_INT32, -1},
};

static bool op_matches(const char *op, const char *pattern) {
    size_t size = strlen(pattern);
    return !strncmp(op, pattern, size) && (!op[size] || pattern[size - 1] == '_');
}

static void add_arg(pippin_builder *builder, pippin_node *node, const char *name, pippin_value *value) {
    pippin_arg *args = pippin_arena_new(&builder->graph->arena, pippin_arg, node->arg_count + 1);
    builder->failed |= !args;
    if (builder->failed) return;
    memcpy(args, node->args, node->arg_count * sizeof *args);
    args[node->arg_count++] = (pippin_arg){name, value};
    node->args = args;
}

static void add_defaults(pippin_builder *builder, pippin_node *node, pippin_dtype result) {
    for (size_t i = 0; i < PIPPIN_COUNT(DEFAULTS); i++) {
        if (!op_matches(node->op, DEFAULTS[i].op) || pippin_node_arg(node, DEFAULTS[i].parameter)) continue;
        pippin_dtype dtype = DEFAULTS[i].dtype ? DEFAULTS[i].dtype : result;
        add_arg(builder, node, DEFAULTS[i].parameter,
                dtype == PIPPIN_BOOL     ? pippin_build_bool(builder, false)
                : dtype == PIPPIN_INT32  ? pippin_build_int(builder, (int32_t)DEFAULTS[i].number)
                : dtype == PIPPIN_STRING ? pippin_build_string(builder, DEFAULTS[i].text)
                                         : pippin_build_float(builder, dtype, DEFAULTS[i].number));
    }
    if (strcmp(node->op, "linear") != 0 || pippin_node_arg(node, "bias")) return;
    size_t outputs = (size_t)pippin_node_arg(node, "weight")->type.shape.dims[0];
    void *zeros = pippin_arena_alloc(&builder->graph->arena, pippin_dtype_bytes(result, outputs), 1);
    add_arg(builder, node, "bias",
            pippin_build_constant(builder, (pippin_type){result, PIPPIN_SHAPE((int64_t)outputs)}, zeros));
}

/* A mapped matrix may be far too large to convert in memory. */
static pippin_value *converted(pippin_builder *builder, pippin_value *constant, pippin_dtype dtype) {
    if (constant->mapped && constant->type.shape.rank == 2 && dtype == PIPPIN_FP16)
        return pippin_build_quantized(builder, constant, PIPPIN_QUANTIZE_FP16);
    return pippin_build_converted(builder, constant, dtype);
}

static void complete(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    if (!node->output_count || op_matches(node->op, "constexpr_")) return;
    pippin_dtype result = node->outputs[0]->type.dtype;
    bool follows_result = pippin_dtype_is_float(result) && strcmp(node->op, "cast") != 0;
    for (size_t i = 0; i < node->arg_count; i++) {
        pippin_arg *arg = &node->args[i];
        pippin_dtype own = arg->value->type.dtype;
        if (!arg->value->data || !pippin_dtype_is_float(own) || !strcmp(arg->name, "epsilon")) continue;
        pippin_value *value = converted(builder, arg->value,
                                        follows_result       ? result
                                        : own == PIPPIN_BF16 ? PIPPIN_FP32
                                                             : own);
        if (value) arg->value = value;
    }
    add_defaults(builder, node, result);
}

/* A feature takes its value's name, so each output needs a result of its own, in the type that it was described with.
 */
static pippin_status separate_outputs(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    pippin_builder builder = {.graph = graph, .function = function};
    pippin_feature *outputs = function->outputs.items;
    for (size_t i = 0; i < function->outputs.count; i++) {
        bool shared = !outputs[i].value->producer;
        for (size_t j = 0; j < i; j++) shared |= outputs[j].value == outputs[i].value;
        pippin_value *own = pippin_build_cast(&builder, outputs[i].value, outputs[i].dtype);
        if (shared && own == outputs[i].value) own = pippin_build_unary(&builder, "identity", own);
        if (own) outputs[i].value = own;
    }
    return pippin_builder_status(&builder, err);
}

/* coremltools knows that a read sees a write only if it comes next. When it compresses a package it merges all other
 * reads of a state, which then give the old value. So one read follows the write, and serves until the next. */
static void read_once_after(pippin_function *function, const pippin_node *write) {
    pippin_node *first = NULL;
    for (pippin_node *node = write->next, *next; node; node = next) {
        next = node->next;
        if (pippin_node_arg(node, "input") != pippin_node_arg(write, "input")) continue;
        if (strcmp(node->op, "read_state") != 0) return;
        pippin_node_remove(function, node);
        if (first)
            pippin_replace(*node->outputs, *first->outputs);
        else
            pippin_node_insert(function, first = node, write->next);
    }
}

pippin_status pippin_check_constant_fits(const pippin_value *constant, pippin_dtype dtype, pippin_error *err) {
    for (size_t i = 0, count = pippin_shape_count(&constant->type.shape); i < count; i++) {
        float value = (float)pippin_array_float(pippin_value_array(constant), i);
        if (!isfinite(dtype == PIPPIN_FP16 ? pippin_round_to_fp16(value) : value))
            return pippin_fail(err, PIPPIN_ERR_NUMERIC, "%s: a weight is not finite, or too large for %s",
                               constant->name, pippin_dtype_name(dtype));
    }
    return PIPPIN_OK;
}

/* Constants with a name came from a checkpoint; a mask may well be infinite. */
static pippin_status check_written(const pippin_node *node, pippin_error *err) {
    if (!strcmp(node->op, "constexpr_quantize")) return PIPPIN_OK;
    if (pippin_op_find(node->op)->flags & PIPPIN_OP_COMPOSITE)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "operation '%s' (%s) has no spelling in Core ML",
                           pippin_node_label(node), node->op);
    for (size_t i = 0; i < node->arg_count; i++) {
        const pippin_value *value = node->args[i].value;
        if (value->data && value->name && pippin_dtype_is_float(value->type.dtype))
            PIPPIN_TRY(pippin_check_constant_fits(value, value->type.dtype, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_make_plain(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    const pippin_op_def *def;
    for (const pippin_node *node = function->first; node; node = node->next)
        PIPPIN_TRY(pippin_op_check(node, &def, err));
    PIPPIN_TRY(pippin_lower(graph, function, err));
    for (const pippin_node *node = function->first; node; node = node->next)
        if (!strcmp(node->op, "write_state")) read_once_after(function, node);
    PIPPIN_TRY(separate_outputs(graph, function, err));
    PIPPIN_TRY(pippin_rewrite(graph, function, complete, NULL, err));
    for (const pippin_node *node = function->first; node; node = node->next) PIPPIN_TRY(check_written(node, err));
    return PIPPIN_OK;
}

static bool is_read(const pippin_function *function, const pippin_value *value) {
    for (const pippin_node *node = function->first; node; node = node->next)
        for (size_t i = 0; i < node->arg_count; i++)
            if (node->args[i].value == value) return true;
    return false;
}

pippin_status pippin_read_every_input(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    pippin_builder builder = {.graph = graph, .function = function, .before = function->first, .label = "unused"};
    for (size_t i = 0; i < function->inputs.count; i++) {
        pippin_value *input = function->inputs.items[i].value;
        if (!is_read(function, input)) pippin_build_unary(&builder, "identity", input);
    }
    return pippin_builder_status(&builder, err);
}
