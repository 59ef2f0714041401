#include "passes/all_rows.h"

#include "graph/match.h"
#include "ops/compressed.h"
#include "ops/op.h"
#include "passes/passes.h"

enum { STREAM_RANK = 3, MAX_DEPTH = 32 };

static bool takes_last_row(const pippin_node *node) {
    const pippin_shape *shape = &pippin_node_arg(node, "x")->type.shape;
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    return shape->rank == STREAM_RANK && shape->dims[0] == 1 && pippin_match_slice(node, shape, ranges) &&
           ranges[1].begin_known && ranges[1].begin == -1 && ranges[2].whole;
}

static bool is_constant(const pippin_value *value, unsigned flags) {
    if (flags & PIPPIN_PARAM_MATRIX) return pippin_matrix_source_of(value, &(pippin_matrix_source){0});
    return value->data && value->type.shape.rank <= 1;
}

/* `row` for every token, or NULL. */
// NOLINTNEXTLINE(misc-no-recursion): `depth` limits it.
static pippin_value *all_rows(pippin_builder *builder, const pippin_value *row, int depth) {
    const pippin_node *node = row->producer;
    int64_t width = row->type.shape.rank ? pippin_shape_from_end(&row->type.shape, 1) : 0;
    if (!node || depth > MAX_DEPTH || node->output_count != 1 || node->arg_count > PIPPIN_MAX_PARAMS || width <= 0)
        return NULL;
    if (!strcmp(node->op, "slice_by_index")) return takes_last_row(node) ? pippin_node_arg(node, "x") : NULL;
    const pippin_op_def *def = pippin_op_find(node->op);
    const pippin_value *x = pippin_node_arg(node, def->params->name);
    pippin_value *rows = x ? all_rows(builder, x, depth + 1) : NULL;
    if (!rows) return NULL;
    if (def->flags & PIPPIN_OP_VIEW) return pippin_shape_from_end(&rows->type.shape, 1) == width ? rows : NULL;
    if (!(def->params->flags & PIPPIN_PARAM_ROWS) || def->demand || def->inner_axes > 1) return NULL;
    pippin_arg args[PIPPIN_MAX_PARAMS];
    for (size_t i = 0; i < node->arg_count; i++) {
        args[i] = node->args[i];
        if (args[i].value == x)
            args[i].value = rows;
        else if (!is_constant(args[i].value, def->params[pippin_op_param(def, args[i].name)].flags))
            return NULL;
    }
    pippin_type type = {.dtype = row->type.dtype, .shape = PIPPIN_SHAPE(1, PIPPIN_UNKNOWN, width)};
    builder->label = pippin_node_label(node);
    return pippin_build(builder, node->op, type, (pippin_args){args, node->arg_count});
}

pippin_status pippin_give_all_rows(pippin_graph *graph, const pippin_function *function, size_t output,
                                   pippin_function **out, pippin_error *err) {
    pippin_function *copy;
    *out = NULL;
    PIPPIN_TRY(pippin_fused_copy(graph, function, &copy, err));
    if (!copy) return PIPPIN_OK;
    pippin_builder builder = {.graph = graph, .function = copy};
    pippin_value **logits = &copy->outputs.items[output].value;
    if ((*logits = all_rows(&builder, *logits, 0))) *out = copy;
    return pippin_builder_status(&builder, err);
}
