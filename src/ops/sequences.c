/* Ops that treat one axis as a sequence. */
#include "ops/operands.h"

enum { X, AXIS, SIZE, STRIDE };
enum { LENGTHS = AXIS + 1, BATCH_AXIS };

static pippin_status windows_infer(pippin_op_call *call) {
    pippin_shape shape = call->in[X]->shape;
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK - 1));
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[AXIS], 0), shape.rank));
    int axis = pippin_axis_or(call->in[AXIS], 0, shape.rank);
    int32_t size = *pippin_ints(call->in[SIZE]), stride = pippin_int_or(call->in[STRIDE], 1);
    if (size < 1 || stride < 1 || size > shape.dims[axis])
        return pippin_op_fail(call, "axis %d of %s has no windows of %d that are %d apart", axis,
                              pippin_shape_format(&shape).text, size, stride);
    shape.dims[axis] = (shape.dims[axis] - size) / stride + 1;
    shape = pippin_with_axis(&shape, axis + 1, (size_t)size);
    return pippin_set_result_shape(call, &shape);
}

static pippin_status windows_run(pippin_op_call *call) {
    int axis = pippin_axis_or(call->in[AXIS], 0, call->in[X]->shape.rank);
    pippin_around x = pippin_around_axis(&call->in[X]->shape, axis), out = pippin_around_axis(&call->out->shape, axis);
    size_t stride = (size_t)pippin_int_or(call->in[STRIDE], 1);
    for (size_t i = 0; out.inner && i < out.outer * out.size; i++)
        pippin_copy_words(call->out->data, i * out.inner, call->in[X]->data,
                          (i / out.size * x.size + i % out.size * stride) * x.inner, out.inner);
    return PIPPIN_OK;
}

static pippin_status reverse_infer(pippin_op_call *call) {
    const pippin_shape *x = &call->in[X]->shape;
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[AXIS], 0), x->rank));
    PIPPIN_TRY(pippin_check_axis(call, pippin_int_or(call->in[BATCH_AXIS], 0), x->rank));
    PIPPIN_TRY(pippin_check_length(call, LENGTHS, (size_t)x->dims[pippin_axis_or(call->in[BATCH_AXIS], 0, x->rank)]));
    return pippin_infer_like_first(call);
}

static pippin_status reverse_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[X];
    pippin_around sequence = pippin_around_axis(&x->shape, pippin_axis_or(call->in[AXIS], 0, x->shape.rank));
    pippin_around batch = pippin_around_axis(&x->shape, pippin_axis_or(call->in[BATCH_AXIS], 0, x->shape.rank));
    for (size_t at = 0, run = pippin_min(sequence.inner, batch.inner), count = pippin_count(x); at < count; at += run) {
        int32_t length = pippin_ints(call->in[LENGTHS])[at / batch.inner % batch.size];
        if (length < 0 || (size_t)length > sequence.size)
            return pippin_op_fail(call, "cannot reverse %d elements of %zu", length, sequence.size);
        size_t place = at / sequence.inner % sequence.size,
               from = place < (size_t)length ? (size_t)length - 1 - place : place;
        pippin_copy_words(call->out->data, at, x->data, at - place * sequence.inner + from * sequence.inner, run);
    }
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "sliding_windows",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"axis", PIPPIN_INT_SETTING},
                {"size", PIPPIN_ONE_SIZE},
                {"stride", PIPPIN_INT_SETTING}},
     .infer = windows_infer,
     .run = windows_run},
    {.name = "reverse_sequence",
     .params = {{"x", PIPPIN_PARAM_ANY},
                {"seq_axis", PIPPIN_INT_SETTING},
                {"lengths", PIPPIN_PARAM_INT},
                {"batch_axis", PIPPIN_INT_SETTING}},
     .infer = reverse_infer,
     .run = reverse_run},
};

const pippin_op_family pippin_ops_sequences = {ops, PIPPIN_COUNT(ops)};
