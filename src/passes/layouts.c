#include "passes/layouts.h"

#include "graph/match.h"
#include "ops/op.h"

static pippin_value *build_composed(pippin_builder *builder, pippin_value *x, const int32_t *inner,
                                    const int32_t *outer) {
    int32_t perm[PIPPIN_MAX_RANK];
    bool unchanged = true;
    for (int axis = 0; x && axis < x->type.shape.rank; axis++) {
        perm[axis] = inner[outer[axis]];
        unchanged &= perm[axis] == axis;
    }
    return unchanged ? x : pippin_build_transpose(builder, x, perm);
}

/* For a `view` of x transposed by `perm`: the axis of x that each of its axes is a piece of, or -1 for one of size 1.
 * False when it joins axes. */
static bool trace_axes(const pippin_shape *x, const int32_t *perm, const pippin_shape *view, int32_t *origins) {
    int next = 0;
    int64_t left = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        origins[axis] = -1;
        if (view->dims[axis] == 1) continue;
        while (left == 1 && next < x->rank) left = x->dims[perm[next++]];
        if (!next || left % view->dims[axis]) return false;
        left /= view->dims[axis];
        origins[axis] = perm[next - 1];
    }
    return true;
}

static pippin_value *join_across_view(pippin_builder *builder, const pippin_value *view, const int32_t *outer) {
    if (!view->producer || !(pippin_op_find(view->producer->op)->flags & PIPPIN_OP_VIEW)) return NULL;
    int32_t perm[PIPPIN_MAX_RANK], origins[PIPPIN_MAX_RANK], inner[PIPPIN_MAX_RANK] = {0};
    pippin_value *x = pippin_match_transpose(pippin_node_arg(view->producer, "x"), perm);
    const pippin_shape *shape = &view->type.shape;
    if (!x || !pippin_shape_is_concrete(shape) || !pippin_shape_is_concrete(&x->type.shape) ||
        !pippin_shape_count(shape) || pippin_shape_count(shape) != pippin_shape_count(&x->type.shape) ||
        pippin_shape_count(shape) > INT32_MAX || !trace_axes(&x->type.shape, perm, shape, origins))
        return NULL;
    /* x is split into the view's axes, in its own order, with those of size 1 first. */
    pippin_shape pieces = {0}, result = {shape->rank};
    for (int32_t origin = -1; origin < x->type.shape.rank; origin++)
        for (int axis = 0; axis < shape->rank; axis++) {
            if (origins[axis] != origin) continue;
            inner[axis] = pieces.rank;
            pieces.dims[pieces.rank++] = shape->dims[axis];
        }
    bool moves = false;
    for (int axis = 0, last = -1; axis < shape->rank; axis++) {
        result.dims[axis] = shape->dims[outer[axis]];
        if (result.dims[axis] == 1) continue;
        moves |= inner[outer[axis]] < last;
        last = inner[outer[axis]];
    }
    if (!moves) return pippin_build_reshape(builder, x, result);
    return build_composed(builder, pippin_build_reshape(builder, x, pieces), inner, outer);
}

static pippin_value *join(pippin_builder *builder, const pippin_value *middle, const int32_t *outer) {
    int32_t inner[PIPPIN_MAX_RANK];
    pippin_value *x = pippin_match_transpose(middle, inner);
    return x ? build_composed(builder, x, inner, outer) : middle ? join_across_view(builder, middle, outer) : NULL;
}

pippin_value *pippin_simplify_transpose(pippin_builder *builder, pippin_node *node) {
    int32_t outer[PIPPIN_MAX_RANK];
    return join(builder, pippin_match_transpose(node->outputs[0], outer), outer);
}

static int32_t channels_first_axis(int rank, int axis) { return axis == 1 ? rank - 1 : axis ? axis - 1 : 0; }

pippin_value *pippin_build_channels_last(pippin_builder *builder, pippin_value *x) {
    int32_t perm[PIPPIN_MAX_RANK] = {0};
    for (int axis = 0, rank = pippin_type_of(x).shape.rank; axis < rank; axis++)
        perm[channels_first_axis(rank, axis)] = axis;
    pippin_value *joined = join(builder, x, perm);
    return joined ? joined : pippin_build_transpose(builder, x, perm);
}

pippin_value *pippin_build_channels_first(pippin_builder *builder, pippin_value *x) {
    int32_t perm[PIPPIN_MAX_RANK] = {0};
    for (int axis = 0, rank = pippin_type_of(x).shape.rank; axis < rank; axis++)
        perm[axis] = channels_first_axis(rank, axis);
    return pippin_build_transpose(builder, x, perm);
}

static pippin_value *match_channels_first(const pippin_value *value) {
    int32_t perm[PIPPIN_MAX_RANK];
    pippin_value *x = pippin_match_transpose(value, perm);
    for (int axis = 0; x && axis < x->type.shape.rank; axis++)
        if (perm[axis] != channels_first_axis(x->type.shape.rank, axis)) return NULL;
    return x && x->type.shape.rank >= 3 ? x : NULL;
}

pippin_value *pippin_keep_channels_last(pippin_builder *builder, pippin_node *node) {
    static const char *const elementwise[] = {"relu", "relu6", "leaky_relu", "clip", "gelu", "silu", "add", "mul"};
    size_t kind = 0;
    while (kind < PIPPIN_COUNT(elementwise) && strcmp(node->op, elementwise[kind]) != 0) kind++;
    pippin_value *x = kind < PIPPIN_COUNT(elementwise) ? match_channels_first(pippin_node_arg(node, "x")) : NULL;
    if (!x || node->arg_count > PIPPIN_MAX_PARAMS) return NULL;
    pippin_arg args[PIPPIN_MAX_PARAMS];
    for (size_t i = 0; i < node->arg_count; i++) {
        args[i] = node->args[i];
        if (strcmp(args[i].name, "x") != 0 && strcmp(args[i].name, "y") != 0) continue; /* The others are scalars. */
        args[i].value = match_channels_first(args[i].value);
        if (!args[i].value || !pippin_shape_equal(&args[i].value->type.shape, &x->type.shape)) return NULL;
    }
    pippin_type type = {node->outputs[0]->type.dtype, x->type.shape};
    return pippin_build_channels_first(builder,
                                       pippin_build(builder, node->op, type, (pippin_args){args, node->arg_count}));
}
