#include "ops/operands.h"

#include <assert.h>

pippin_word pippin_word_for(const pippin_tensor *result, const pippin_tensor *scalar, int32_t fallback) {
    if (pippin_is_float(result)) return pippin_float_bits(pippin_float_or(scalar, (float)fallback));
    bool converts = scalar && pippin_is_float(scalar);
    return (pippin_word)(converts ? pippin_truncate(*pippin_floats(scalar)) : pippin_int_or(scalar, fallback));
}

pippin_shape pippin_with_axis(const pippin_shape *shape, int axis, size_t size) {
    assert(shape->rank < PIPPIN_MAX_RANK);
    pippin_shape wider = {shape->rank + 1};
    for (int i = 0; i < shape->rank; i++) wider.dims[i + (i >= axis)] = shape->dims[i];
    wider.dims[axis] = (int64_t)size;
    return wider;
}

static const char *name_of(const pippin_op_call *call, int param) { return call->def->params[param].name; }

pippin_status pippin_check_axis(const pippin_op_call *call, int32_t axis, int rank) {
    if (axis < -rank || axis >= rank) return pippin_op_fail(call, "a tensor of rank %d has no axis %d", rank, axis);
    return PIPPIN_OK;
}

pippin_status pippin_axis_set(const pippin_op_call *call, const pippin_tensor *axes, int rank, unsigned *out) {
    *out = axes ? 0 : (1u << rank) - 1;
    for (size_t i = 0, count = axes ? pippin_count(axes) : 0; i < count; i++) {
        int32_t axis = pippin_ints(axes)[i];
        PIPPIN_TRY(pippin_check_axis(call, axis, rank));
        unsigned bit = 1u << (axis < 0 ? axis + rank : axis);
        if (*out & bit) return pippin_op_fail(call, "axis %d is named twice", axis);
        *out |= bit;
    }
    return PIPPIN_OK;
}

pippin_status pippin_check_rank(const pippin_op_call *call, int param, int lowest, int highest) {
    const pippin_tensor *operand = call->in[param];
    if (!operand || (operand->shape.rank >= lowest && operand->shape.rank <= highest)) return PIPPIN_OK;
    if (lowest == highest)
        return pippin_op_fail(call, "%s has rank %d, not %d", name_of(call, param), operand->shape.rank, lowest);
    return pippin_op_fail(call, "%s has rank %d, not %d to %d", name_of(call, param), operand->shape.rank, lowest,
                          highest);
}

pippin_status pippin_check_length(const pippin_op_call *call, int param, size_t length) {
    const pippin_tensor *operand = call->in[param];
    if (!operand || pippin_count(operand) == length) return PIPPIN_OK;
    return pippin_op_fail(call, "%s has %zu entries, not %zu", name_of(call, param), pippin_count(operand), length);
}

pippin_status pippin_check_shape(const pippin_op_call *call, int param, const pippin_shape *shape) {
    const pippin_tensor *operand = call->in[param];
    if (!operand || pippin_shape_equal(&operand->shape, shape)) return PIPPIN_OK;
    return pippin_op_fail(call, "%s has shape %s, not %s", name_of(call, param),
                          pippin_shape_format(&operand->shape).text, pippin_shape_format(shape).text);
}

pippin_status pippin_read_shape(const pippin_op_call *call, int param, pippin_shape *out) {
    size_t rank = pippin_count(call->in[param]);
    *out = (pippin_shape){0};
    if (rank > PIPPIN_MAX_RANK)
        return pippin_op_fail(call, "%s has %zu entries, and the highest rank is %d", name_of(call, param), rank,
                              PIPPIN_MAX_RANK);
    out->rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++) out->dims[axis] = pippin_ints(call->in[param])[axis];
    return PIPPIN_OK;
}

pippin_status pippin_read_choice(const pippin_op_call *call, int param, const char *const *names, int *out) {
    const char *given = pippin_string_or(call->in[param], names[0]);
    for (*out = 0; names[*out]; ++*out)
        if (!strcmp(given, names[*out])) return PIPPIN_OK;
    *out = 0;
    return pippin_op_fail(call, "unknown %s \"%.64s\"", name_of(call, param), given);
}

pippin_status pippin_check_same_kind(const pippin_op_call *call, const pippin_tensor *a, const pippin_tensor *b) {
    if (pippin_is_float(a) == pippin_is_float(b)) return PIPPIN_OK;
    return pippin_op_fail(call, "operands of types %s and %s do not go together", pippin_dtype_name(a->dtype),
                          pippin_dtype_name(b->dtype));
}

pippin_status pippin_set_result(pippin_op_call *call, size_t result, bool floats, const pippin_shape *shape) {
    pippin_tensor *out = &call->out[result];
    if (pippin_is_float(out) != floats || out->dtype == PIPPIN_STRING)
        return pippin_op_fail(call, "the result is declared %s, but holds %s", pippin_dtype_name(out->dtype),
                              floats ? "floats" : "integers or bools");
    out->shape = *shape;
    return PIPPIN_OK;
}

pippin_status pippin_ask_scratch(pippin_op_call *call, const pippin_shape *shape) {
    if (!pippin_shape_is_concrete(shape))
        return pippin_fail(call->err, PIPPIN_ERR_LIMIT, "working memory of shape %s is too large",
                           pippin_shape_format(shape).text);
    call->scratch_size = pippin_shape_count(shape) * sizeof(float);
    return PIPPIN_OK;
}

pippin_status pippin_infer_like_first(pippin_op_call *call) {
    return pippin_set_result_shape(call, &call->in[0]->shape);
}
