/* Ops that give a tensor another shape and leave its memory alone. */
#include "ops/operands.h"

static pippin_status fail_rank(const pippin_op_call *call, size_t rank) {
    return pippin_op_fail(call, "the result would have rank %zu, and the highest is %d", rank, PIPPIN_MAX_RANK);
}

/* Whether `shape` holds `count` elements once a dimension of -1, if it has one, has been worked out. */
static bool complete_shape(pippin_shape *shape, size_t count) {
    int open = 0;
    while (open < shape->rank && shape->dims[open] != -1) open++;
    if (open < shape->rank) shape->dims[open] = 1;
    if (!pippin_shape_is_concrete(shape)) return false;
    size_t known = pippin_shape_count(shape);
    if (open < shape->rank && known) shape->dims[open] = (int64_t)(count / known);
    return pippin_shape_count(shape) == count;
}

static pippin_status fail_reshape(const pippin_op_call *call, const pippin_shape *wanted) {
    return pippin_op_fail(call, "cannot reshape %s to %s", pippin_shape_format(&call->in[0]->shape).text,
                          pippin_shape_format(wanted).text);
}

static pippin_status reshape_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    pippin_shape wanted;
    PIPPIN_TRY(pippin_read_shape(call, 1, &wanted));
    pippin_shape shape = wanted;
    if (call->opset >= 17 || shape.rank == x->rank)
        for (int axis = 0; axis < shape.rank; axis++)
            if (!shape.dims[axis]) shape.dims[axis] = pippin_shape_from_end(x, shape.rank - axis);
    if (complete_shape(&shape, pippin_shape_count(x))) return pippin_set_result_shape(call, &shape);
    /* A 0 may also be the computed size of an empty tensor. */
    shape = wanted;
    if (complete_shape(&shape, pippin_shape_count(x))) return pippin_set_result_shape(call, &shape);
    return fail_reshape(call, &wanted);
}

/* A call carries one tuple, so the other three, which are constants, are read from the node. */
static pippin_status tuple_constant(const pippin_op_call *call, const char *name, size_t member, int64_t *out) {
    size_t seen = 0;
    for (size_t i = 0; i < call->node->arg_count; i++) {
        const pippin_arg *arg = &call->node->args[i];
        if (strcmp(arg->name, name) != 0 || seen++ != member) continue;
        if (!arg->value->data || arg->value->type.shape.rank || arg->value->type.dtype == PIPPIN_STRING) break;
        *out = pippin_array_int(pippin_value_array(arg->value), 0);
        return PIPPIN_OK;
    }
    return pippin_op_fail(call, "%s has no constant scalar for reference %zu", name, member);
}

static int64_t clamp_axis(int64_t axis, int rank) {
    return axis < -rank ? 0 : axis < 0 ? axis + rank : axis > rank ? rank : axis;
}

enum { MAX_REFERENCES = 64 };

static pippin_status reshape_like_infer(pippin_op_call *call) {
    if (call->tuple_count > MAX_REFERENCES)
        return pippin_op_fail(call, "%zu references are more than the limit of %d", call->tuple_count, MAX_REFERENCES);
    pippin_shape shape = {0};
    for (size_t i = 0; i < call->tuple_count; i++) {
        const pippin_shape *reference = &call->tuple[i]->shape;
        int64_t begin, end, to_the_end;
        PIPPIN_TRY(tuple_constant(call, "begins", i, &begin));
        PIPPIN_TRY(tuple_constant(call, "ends", i, &end));
        PIPPIN_TRY(tuple_constant(call, "end_masks", i, &to_the_end));
        end = to_the_end ? reference->rank : clamp_axis(end, reference->rank);
        for (int64_t axis = clamp_axis(begin, reference->rank); axis < end; axis++) {
            if (shape.rank == PIPPIN_MAX_RANK) return fail_rank(call, PIPPIN_MAX_RANK + 1);
            shape.dims[shape.rank++] = reference->dims[axis];
        }
    }
    if (!complete_shape(&shape, pippin_count(call->in[0]))) return fail_reshape(call, &shape);
    return pippin_set_result_shape(call, &shape);
}

static pippin_status expand_dims_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    size_t rank = (size_t)x->rank + pippin_count(call->in[1]);
    if (rank > PIPPIN_MAX_RANK) return fail_rank(call, rank);
    pippin_shape shape = {(int)rank};
    unsigned added;
    PIPPIN_TRY(pippin_axis_set(call, call->in[1], shape.rank, &added));
    for (int axis = 0, from = 0; axis < shape.rank; axis++) shape.dims[axis] = added >> axis & 1 ? 1 : x->dims[from++];
    return pippin_set_result_shape(call, &shape);
}

/* As in PyTorch, a named axis of another size than 1 stays. */
static pippin_status squeeze_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    pippin_shape shape = {0};
    unsigned named;
    PIPPIN_TRY(pippin_axis_set(call, call->in[1], x->rank, &named));
    for (int axis = 0; axis < x->rank; axis++)
        if (!(named >> axis & 1) || x->dims[axis] != 1) shape.dims[shape.rank++] = x->dims[axis];
    return pippin_set_result_shape(call, &shape);
}

static pippin_status flatten2d_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    int32_t given = pippin_int_or(call->in[1], 1);
    if (given != x->rank) PIPPIN_TRY(pippin_check_axis(call, given, x->rank));
    int axis = pippin_axis_or(call->in[1], 1, x->rank);
    size_t rows = pippin_shape_product(x, 0, axis), columns = pippin_shape_product(x, axis, x->rank);
    return pippin_set_result_shape(call, &PIPPIN_SHAPE((int64_t)rows, (int64_t)columns));
}

static const pippin_op_def ops[] = {
    {"identity", {{"x", PIPPIN_PARAM_ANY}}, PIPPIN_OP_VIEW, .infer = pippin_infer_like_first},
    {"reshape", {{"x", PIPPIN_PARAM_ANY}, {"shape", PIPPIN_PARAM_SIZES}}, PIPPIN_OP_VIEW, .infer = reshape_infer},
    {.name = "reshape_like",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"ref_tensors", PIPPIN_PARAM_ANY | PIPPIN_PARAM_TUPLE | PIPPIN_PARAM_SHAPE_ONLY},
                {"begins", PIPPIN_PARAM_INT},
                {"ends", PIPPIN_PARAM_INT},
                {"end_masks", PIPPIN_PARAM_BOOL}},
     .flags = PIPPIN_OP_VIEW,
     .infer = reshape_like_infer},
    {.name = "expand_dims",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axes", PIPPIN_PARAM_SIZES}},
     .flags = PIPPIN_OP_VIEW,
     .infer = expand_dims_infer},
    {.name = "squeeze",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axes", PIPPIN_PARAM_SIZES | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_VIEW,
     .infer = squeeze_infer},
    {.name = "flatten2d",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axis", PIPPIN_PARAM_INT | PIPPIN_PARAM_SETTING}},
     .flags = PIPPIN_OP_VIEW,
     .infer = flatten2d_infer},
};

const pippin_op_family pippin_ops_views = {ops, PIPPIN_COUNT(ops)};
