/* Lists. A list is a tensor whose first axis counts its elements, so they all have one shape; unwritten ones are zeros.
 * Where make_list leaves that shape open, the list holds no numbers until its first write. */
#include "ops/operands.h"

enum { LIST, INDICES, VALUE };

static pippin_status make_list_infer(pippin_op_call *call) {
    pippin_shape shape = call->node->outputs[0]->type.shape;
    if (!shape.rank) return pippin_op_fail(call, "its result is not a list");
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] == PIPPIN_UNKNOWN) shape.dims[axis] = 0;
    shape.dims[0] = pippin_int_or(call->in[0], 1);
    call->out->shape = shape;
    return PIPPIN_OK;
}

static pippin_status clear_result(pippin_op_call *call) {
    pippin_fill_words(call->out->data, 0, pippin_count(call->out));
    return PIPPIN_OK;
}

static pippin_status length_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, LIST, 1, PIPPIN_MAX_RANK));
    return pippin_set_result(call, 0, false, &(pippin_shape){0});
}

static pippin_status length_run(pippin_op_call *call) {
    *pippin_ints(call->out) = pippin_saturate_int32(call->in[LIST]->shape.dims[0]);
    return PIPPIN_OK;
}

/* list_read and list_write take one index, and their element has no axis for it. */
static bool takes_one(const pippin_op_call *call) { return call->def->params[INDICES].flags & PIPPIN_PARAM_SCALAR; }

static size_t element_size(const pippin_tensor *list) {
    return pippin_shape_product(&list->shape, 1, list->shape.rank);
}

static pippin_status read_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, LIST, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[LIST]->shape;
    shape.dims[0] = (int64_t)pippin_count(call->in[INDICES]);
    if (takes_one(call)) memmove(shape.dims, shape.dims + 1, (size_t)--shape.rank * sizeof *shape.dims);
    return pippin_set_result_shape(call, &shape);
}

static pippin_status read_run(pippin_op_call *call) {
    const pippin_tensor *list = call->in[LIST];
    for (size_t i = 0, size = element_size(list), count = pippin_count(call->in[INDICES]); i < count; i++) {
        int32_t index = pippin_ints(call->in[INDICES])[i];
        if (index < 0 || index >= list->shape.dims[0])
            return pippin_op_fail(call, "a list of %lld has no element %d", (long long)list->shape.dims[0], index);
        pippin_copy_words(call->out->data, i * size, list->data, (size_t)index * size, size);
    }
    return PIPPIN_OK;
}

static pippin_status write_infer(pippin_op_call *call) {
    const pippin_tensor *list = call->in[LIST];
    int one = takes_one(call);
    PIPPIN_TRY(pippin_check_rank(call, LIST, 1, PIPPIN_MAX_RANK));
    PIPPIN_TRY(pippin_check_rank(call, VALUE, list->shape.rank - one, list->shape.rank - one));
    PIPPIN_TRY(pippin_check_same_kind(call, list, call->in[VALUE]));
    pippin_shape shape = one ? pippin_with_axis(&call->in[VALUE]->shape, 0, 1) : call->in[VALUE]->shape;
    PIPPIN_TRY(pippin_check_length(call, INDICES, (size_t)shape.dims[0]));
    shape.dims[0] = list->shape.dims[0];
    if (pippin_count(list) && !pippin_shape_equal(&shape, &list->shape))
        return pippin_op_fail(call, "a value of shape %s does not fit a list of shape %s",
                              pippin_shape_format(&call->in[VALUE]->shape).text,
                              pippin_shape_format(&list->shape).text);
    for (size_t i = 0, count = pippin_count(call->in[INDICES]); i < count; i++) {
        int32_t index = pippin_ints(call->in[INDICES])[i];
        if (index < 0) return pippin_op_fail(call, "a list has no element %d", index);
        if (index >= shape.dims[0]) shape.dims[0] = (int64_t)index + 1;
    }
    return pippin_set_result_shape(call, &shape);
}

static pippin_status write_run(pippin_op_call *call) {
    size_t size = element_size(call->out), kept = pippin_count(call->in[LIST]);
    pippin_copy_words(call->out->data, 0, call->in[LIST]->data, 0, kept);
    pippin_fill_words(pippin_words(call->out) + kept, 0, pippin_count(call->out) - kept);
    for (size_t i = 0, count = pippin_count(call->in[INDICES]); i < count; i++)
        pippin_copy_words(call->out->data, (size_t)pippin_ints(call->in[INDICES])[i] * size, call->in[VALUE]->data,
                          i * size, size);
    return PIPPIN_OK;
}

enum { ANY = PIPPIN_PARAM_ANY, INTS = PIPPIN_PARAM_INT, SIZES = PIPPIN_PARAM_SIZES, ONE = PIPPIN_PARAM_SCALAR };

static const pippin_op_def ops[] = {
    /* The result's declared type repeats the last two parameters. It is read instead, so two nodes are never merged. */
    {.name = "make_list",
     .params = {{"init_length", INTS | PIPPIN_PARAM_SETTING},
                {"dynamic_length", PIPPIN_BOOL_SETTING},
                {"elem_shape", INTS | PIPPIN_PARAM_STRING | PIPPIN_PARAM_TUPLE | PIPPIN_PARAM_OPTIONAL},
                {"dtype", PIPPIN_STRING_SETTING}},
     .flags = PIPPIN_OP_VOLATILE,
     .infer = make_list_infer,
     .run = clear_result},
    {"list_length", {{"ls", ANY | PIPPIN_PARAM_SHAPE_ONLY}}, .infer = length_infer, .run = length_run},
    {.name = "list_read", .params = {{"ls", ANY}, {"index", INTS | ONE}}, .infer = read_infer, .run = read_run},
    {.name = "list_gather", .params = {{"ls", ANY}, {"indices", INTS}}, .infer = read_infer, .run = read_run},
    {"list_write", {{"ls", ANY}, {"index", SIZES | ONE}, {"value", ANY}}, .infer = write_infer, .run = write_run},
    {"list_scatter", {{"ls", ANY}, {"indices", SIZES}, {"value", ANY}}, .infer = write_infer, .run = write_run},
};

const pippin_op_family pippin_ops_lists = {ops, PIPPIN_COUNT(ops)};
