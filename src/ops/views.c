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

enum { REFERENCES = 1, BEGINS, ENDS, END_MASKS, TUPLES_END };
enum { MAX_REFERENCES = 32 };

typedef struct {
    size_t places[TUPLES_END][MAX_REFERENCES]; /* In call->tuple. */
    size_t counts[TUPLES_END];
} reference_tuples;

/* The call lists the members of all four tuples together, in the order of the node's arguments. */
static pippin_status sort_tuples(const pippin_op_call *call, reference_tuples *out) {
    for (size_t i = 0, next = 0; i < call->node->arg_count; i++) {
        int param = pippin_op_param(call->def, call->node->args[i].name);
        if (param < REFERENCES) continue;
        if (out->counts[param] == MAX_REFERENCES)
            return pippin_op_fail(call, "it has more than %d references", MAX_REFERENCES);
        out->places[param][out->counts[param]++] = next++;
    }
    for (int param = BEGINS; param < TUPLES_END; param++)
        if (out->counts[param] != out->counts[REFERENCES])
            return pippin_op_fail(call, "%s has %zu entries for %zu references", call->def->params[param].name,
                                  out->counts[param], out->counts[REFERENCES]);
    return PIPPIN_OK;
}

static int64_t clamp_axis(int64_t axis, int rank) {
    return axis < -rank ? 0 : axis < 0 ? axis + rank : axis > rank ? rank : axis;
}

static pippin_status reshape_like_infer(pippin_op_call *call) {
    reference_tuples tuples = {0};
    PIPPIN_TRY(sort_tuples(call, &tuples));
    pippin_shape shape = {0};
    for (size_t i = 0; i < tuples.counts[REFERENCES]; i++) {
        const pippin_shape *reference = &call->tuple[tuples.places[REFERENCES][i]]->shape;
        int64_t begin = pippin_int_or(call->tuple[tuples.places[BEGINS][i]], 0), end = reference->rank;
        if (!pippin_int_or(call->tuple[tuples.places[END_MASKS][i]], false))
            end = clamp_axis(pippin_int_or(call->tuple[tuples.places[ENDS][i]], 0), reference->rank);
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

enum { SCALARS = PIPPIN_PARAM_TUPLE | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_EARLY };

static const pippin_op_def ops[] = {
    {"identity", {{"x", PIPPIN_PARAM_ANY}}, PIPPIN_OP_VIEW, .infer = pippin_infer_like_first},
    {"reshape", {{"x", PIPPIN_PARAM_ANY}, {"shape", PIPPIN_PARAM_SIZES}}, PIPPIN_OP_VIEW, .infer = reshape_infer},
    {.name = "reshape_like",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"ref_tensors", PIPPIN_PARAM_ANY | PIPPIN_PARAM_TUPLE | PIPPIN_PARAM_SHAPE_ONLY},
                {"begins", PIPPIN_PARAM_INT | SCALARS},
                {"ends", PIPPIN_PARAM_INT | SCALARS},
                {"end_masks", PIPPIN_PARAM_BOOL | SCALARS}},
     .flags = PIPPIN_OP_VIEW,
     .infer = reshape_like_infer},
    {.name = "expand_dims",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axes", PIPPIN_PARAM_SIZES}},
     .flags = PIPPIN_OP_VIEW,
     .infer = expand_dims_infer},
    {.name = "squeeze",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axes", PIPPIN_OPTIONAL_SIZES}},
     .flags = PIPPIN_OP_VIEW,
     .infer = squeeze_infer},
    {.name = "flatten2d",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"axis", PIPPIN_INT_SETTING}},
     .flags = PIPPIN_OP_VIEW,
     .infer = flatten2d_infer},
};

const pippin_op_family pippin_ops_views = {ops, PIPPIN_COUNT(ops)};
