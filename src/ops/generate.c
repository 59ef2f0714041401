/* Ops that make a tensor from sizes and positions. */
#include <math.h>

#include "ops/operands.h"

static pippin_status check_sizes_fit(const pippin_op_call *call, const pippin_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > INT32_MAX)
            return pippin_op_fail(call, "axis %d of %s is too long for int32", axis, pippin_shape_format(shape).text);
    return PIPPIN_OK;
}

static pippin_status shape_infer(pippin_op_call *call) {
    PIPPIN_TRY(check_sizes_fit(call, &call->in[0]->shape));
    return pippin_set_result(call, 0, false, &PIPPIN_SHAPE(call->in[0]->shape.rank));
}

static pippin_status shape_run(pippin_op_call *call) {
    const pippin_shape *x = &call->in[0]->shape;
    for (int axis = 0; axis < x->rank; axis++) pippin_ints(call->out)[axis] = (int32_t)x->dims[axis];
    return PIPPIN_OK;
}

static pippin_status set_filled(pippin_op_call *call, const pippin_shape *shape, const pippin_tensor *value) {
    return pippin_set_result(call, 0, pippin_is_float(value ? value : call->out), shape);
}

static pippin_status fill_infer(pippin_op_call *call) {
    pippin_shape shape;
    PIPPIN_TRY(pippin_read_shape(call, 0, &shape));
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            return pippin_op_fail(call, "axis %d has size %d", axis, pippin_ints(call->in[0])[axis]);
    return set_filled(call, &shape, call->in[1]);
}

static pippin_status fill_like_infer(pippin_op_call *call) {
    return set_filled(call, &call->in[0]->shape, call->in[1]);
}

static pippin_status fill_run(pippin_op_call *call) {
    pippin_fill_words(call->out->data, pippin_word_for(call->out, call->in[1], 0), pippin_count(call->out));
    return PIPPIN_OK;
}

static pippin_status range_infer(pippin_op_call *call) {
    for (int i = 1; i <= 2; i++) PIPPIN_TRY(pippin_check_same_kind(call, call->in[0], call->in[i]));
    double start = pippin_number_at(call->in[0], 0), end = pippin_number_at(call->in[1], 0),
           step = pippin_number_at(call->in[2], 0);
    double count = step != 0 ? ceil((end - start) / step) : NAN;
    if (!(count <= (double)PIPPIN_MAX_ELEMENTS))
        return pippin_op_fail(call, "cannot count from %.10g to %.10g in steps of %.10g", start, end, step);
    return pippin_set_result_shape(call, &PIPPIN_SHAPE(count > 0 ? (int64_t)count : 0));
}

static pippin_status range_run(pippin_op_call *call) {
    double start = pippin_number_at(call->in[0], 0), step = pippin_number_at(call->in[2], 0);
    for (size_t i = 0, count = pippin_count(call->out); i < count; i++) {
        double value = start + (double)i * step;
        if (pippin_is_float(call->out))
            pippin_floats(call->out)[i] = (float)value;
        else
            pippin_ints(call->out)[i] = pippin_truncate(value);
    }
    return PIPPIN_OK;
}

enum { ONE_HOT_SIZE = 1, ONE_HOT_AXIS, ONE_HOT_ON, ONE_HOT_OFF };

static pippin_status one_hot_infer(pippin_op_call *call) {
    const pippin_shape *indices = &call->in[0]->shape;
    int32_t size = pippin_int_or(call->in[ONE_HOT_SIZE], 0);
    if (size < 0) return pippin_op_fail(call, "one_hot_vector_size is %d", size);
    PIPPIN_TRY(pippin_check_rank(call, 0, 0, PIPPIN_MAX_RANK - 1));
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[ONE_HOT_AXIS], -1), indices->rank + 1));
    int axis = pippin_axis_or(call->in[ONE_HOT_AXIS], -1, indices->rank + 1);
    pippin_shape shape = pippin_with_axis(indices, axis, (size_t)size);
    return set_filled(call, &shape, call->in[ONE_HOT_ON]);
}

/* An index out of range turns nothing on. */
static pippin_status one_hot_run(pippin_op_call *call) {
    const pippin_tensor *out = call->out;
    pippin_around around = pippin_around_axis(&out->shape, pippin_axis_or(call->in[ONE_HOT_AXIS], -1, out->shape.rank));
    pippin_word on = pippin_word_for(out, call->in[ONE_HOT_ON], 1);
    pippin_fill_words(out->data, pippin_word_for(out, call->in[ONE_HOT_OFF], 0), pippin_count(out));
    for (size_t i = 0, count = pippin_count(call->in[0]); i < count; i++) {
        int32_t index = pippin_ints(call->in[0])[i];
        if (index < 0 || (size_t)index >= around.size) continue;
        pippin_words(out)[(i / around.inner * around.size + (size_t)index) * around.inner + i % around.inner] = on;
    }
    return PIPPIN_OK;
}

static pippin_status band_part_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, 0, 2, PIPPIN_MAX_RANK));
    return pippin_infer_like_first(call);
}

static pippin_status band_part_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0];
    int64_t lower = pippin_int_or(call->in[1], -1), upper = pippin_int_or(call->in[2], -1);
    size_t rows = (size_t)pippin_shape_from_end(&x->shape, 2), columns = (size_t)pippin_shape_from_end(&x->shape, 1);
    size_t count = pippin_count(x);
    pippin_fill_words(call->out->data, 0, count);
    for (size_t at = 0; at < count; at += columns) {
        size_t row = at / columns % rows;
        size_t begin = lower < 0 ? 0 : row - pippin_min(row, (size_t)lower);
        size_t end = upper < 0 ? columns : pippin_min(columns, row + (size_t)upper + 1);
        if (begin < end) pippin_copy_words(call->out->data, at + begin, x->data, at + begin, end - begin);
    }
    return PIPPIN_OK;
}

static pippin_status non_zero_infer(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0];
    PIPPIN_TRY(check_sizes_fit(call, &x->shape));
    return pippin_set_result(call, 0, false, &PIPPIN_SHAPE((int64_t)pippin_count(x), x->shape.rank));
}

static pippin_status non_zero_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0];
    size_t rank = (size_t)x->shape.rank, found = 0;
    for (size_t i = 0, count = pippin_count(x); i < count; i++) {
        if (pippin_is_float(x) ? pippin_floats(x)[i] == 0 : pippin_ints(x)[i] == 0) continue;
        for (size_t axis = rank, rest = i; axis-- > 0; rest /= (size_t)x->shape.dims[axis])
            pippin_ints(call->out)[found * rank + axis] = (int32_t)(rest % (size_t)x->shape.dims[axis]);
        found++;
    }
    call->out->shape.dims[0] = (int64_t)found;
    return PIPPIN_OK;
}

enum {
    MEASURED = PIPPIN_PARAM_ANY | PIPPIN_PARAM_SHAPE_ONLY,
    VALUE = PIPPIN_PARAM_ANY | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL,
    BOUND = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_EARLY
};

static const pippin_op_def ops[] = {
    {.name = "shape", .params = {{"x", MEASURED}}, .infer = shape_infer, .run = shape_run},
    {.name = "fill", .params = {{"shape", PIPPIN_PARAM_SIZES}, {"value", VALUE}}, .infer = fill_infer, .run = fill_run},
    {"fill_like", {{"ref_tensor", MEASURED}, {"value", VALUE}}, .infer = fill_like_infer, .run = fill_run},
    {"range_1d", {{"start", BOUND}, {"end", BOUND}, {"step", BOUND}}, .infer = range_infer, .run = range_run},
    {.name = "one_hot",
     .params = {{"indices", PIPPIN_PARAM_INT},
                {"one_hot_vector_size", PIPPIN_ONE_SIZE},
                {"axis", PIPPIN_INT_SETTING},
                {"on_value", VALUE},
                {"off_value", VALUE}},
     .infer = one_hot_infer,
     .run = one_hot_run},
    {.name = "band_part",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"lower", PIPPIN_INT_SETTING}, {"upper", PIPPIN_INT_SETTING}},
     .infer = band_part_infer,
     .run = band_part_run},
    {"non_zero", {{"x", PIPPIN_PARAM_ANY}}, PIPPIN_OP_SHRINKS, .infer = non_zero_infer, .run = non_zero_run},
};

const pippin_op_family pippin_ops_generate = {ops, PIPPIN_COUNT(ops)};
