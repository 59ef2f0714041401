/* Ops that read or replace a slice. */
#include "ops/operands.h"
#include "ops/slice.h"

typedef struct {
    pippin_word *whole, *part;
} slice_copy;

static void read_run(void *context, size_t offset_in_x, size_t offset_in_slice, size_t count) {
    const slice_copy *copy = context;
    pippin_copy_words(copy->part, offset_in_slice, copy->whole, offset_in_x, count);
}

static void write_run(void *context, size_t offset_in_x, size_t offset_in_slice, size_t count) {
    const slice_copy *copy = context;
    pippin_copy_words(copy->whole, offset_in_x, copy->part, offset_in_slice, count);
}

static pippin_status resolve_by_index(const pippin_op_call *call, pippin_slice *slice) {
    return pippin_slice_resolve(&call->in[0]->shape, call->in + 1, slice, call->err);
}

static pippin_status resolve_by_size(const pippin_op_call *call, pippin_slice *slice) {
    const pippin_shape *x = &call->in[0]->shape;
    PIPPIN_TRY(pippin_check_length(call, 1, (size_t)x->rank));
    PIPPIN_TRY(pippin_check_length(call, 2, (size_t)x->rank));
    slice->shape = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        int32_t begin = pippin_ints(call->in[1])[axis], size = pippin_ints(call->in[2])[axis];
        int64_t first = begin < 0 ? begin + x->dims[axis] : begin, left = x->dims[axis] - first;
        if (first < 0 || left < 0 || size < -1 || size > left)
            return pippin_op_fail(call, "%d elements from %d do not fit in axis %d of %s", size, begin, axis,
                                  pippin_shape_format(x).text);
        slice->begin[axis] = first;
        slice->count[axis] = slice->shape.dims[axis] = size == -1 ? left : size;
        slice->step[axis] = 1;
    }
    return PIPPIN_OK;
}

static pippin_status resolve_reversed(const pippin_op_call *call, pippin_slice *slice) {
    const pippin_shape *x = &call->in[0]->shape;
    unsigned axes;
    PIPPIN_TRY(pippin_axis_set(call, call->in[1], x->rank, &axes));
    slice->shape = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        bool backwards = axes >> axis & 1 && x->dims[axis] > 1;
        slice->begin[axis] = backwards ? x->dims[axis] - 1 : 0;
        slice->count[axis] = x->dims[axis];
        slice->step[axis] = backwards ? -1 : 1;
    }
    return PIPPIN_OK;
}

typedef struct {
    pippin_status (*resolve)(const pippin_op_call *call, pippin_slice *slice);
} slicer;

static pippin_status read_infer(pippin_op_call *call) {
    pippin_slice slice;
    PIPPIN_TRY(((const slicer *)call->def->variant)->resolve(call, &slice));
    return pippin_set_result_shape(call, &slice.shape);
}

static pippin_status read_slice(pippin_op_call *call) {
    pippin_slice slice;
    PIPPIN_TRY(((const slicer *)call->def->variant)->resolve(call, &slice));
    pippin_slice_walk(&call->in[0]->shape, &slice, read_run, &(slice_copy){call->in[0]->data, call->out->data});
    return PIPPIN_OK;
}

static pippin_status update_infer(pippin_op_call *call) {
    pippin_slice slice;
    PIPPIN_TRY(pippin_slice_resolve(&call->in[0]->shape, call->in + 2, &slice, call->err));
    PIPPIN_TRY(pippin_check_same_kind(call, call->in[0], call->in[1]));
    /* Core ML has no scalar features, so a single element may come as [1]. */
    PIPPIN_TRY(slice.shape.rank ? pippin_check_shape(call, 1, &slice.shape) : pippin_check_length(call, 1, 1));
    return pippin_infer_like_first(call);
}

static pippin_status update_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[0];
    pippin_slice slice;
    PIPPIN_TRY(pippin_slice_resolve(&x->shape, call->in + 2, &slice, call->err));
    pippin_copy_words(call->out->data, 0, x->data, 0, pippin_count(x));
    pippin_slice_walk(&x->shape, &slice, write_run, &(slice_copy){call->out->data, call->in[1]->data});
    return PIPPIN_OK;
}

#define READS(resolve) .variant = &(const slicer){resolve}, .infer = read_infer, .run = read_slice

static const pippin_op_def ops[] = {
    {.name = "slice_by_index", .params = {{"x", PIPPIN_PARAM_ANY}, PIPPIN_SLICE_PARAMS}, READS(resolve_by_index)},
    {.name = "slice_by_size",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"begin", PIPPIN_PARAM_SIZES}, {"size", PIPPIN_PARAM_SIZES}},
     READS(resolve_by_size)},
    {.name = "reverse", .params = {{"x", PIPPIN_PARAM_ANY}, {"axes", PIPPIN_OPTIONAL_SIZES}}, READS(resolve_reversed)},
    {.name = "slice_update",
     .params = {{"x", PIPPIN_PARAM_ANY}, {"update", PIPPIN_PARAM_ANY}, PIPPIN_SLICE_PARAMS},
     .infer = update_infer,
     .run = update_run},
};

const pippin_op_family pippin_ops_slicing = {ops, PIPPIN_COUNT(ops)};
