#include "ops/slice.h"

#include <inttypes.h>

enum { BEGIN, END, STRIDE, BEGIN_MASK, END_MASK, SQUEEZE_MASK, BOUND_COUNT };

static int64_t entry_or(const pippin_tensor *vector, int axis, int64_t fallback) {
    return vector ? pippin_ints(vector)[axis] : fallback;
}

/* Going backwards, -1 stands for the place before the first element. */
static int64_t clamp_bound(int64_t bound, int64_t size, int64_t step) {
    int64_t lowest = step < 0 ? -1 : 0, highest = size + lowest;
    if (bound < 0) bound += size;
    return bound < lowest ? lowest : bound > highest ? highest : bound;
}

pippin_status pippin_slice_resolve(const pippin_shape *x, const pippin_tensor *const bounds[6], pippin_slice *out,
                                   pippin_error *err) {
    static const pippin_param params[BOUND_COUNT] = {PIPPIN_SLICE_PARAMS};
    for (int i = 0; i < BOUND_COUNT; i++)
        if (bounds[i] && pippin_count(bounds[i]) != (size_t)x->rank)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s has %zu entries for a tensor of rank %d", params[i].name,
                               pippin_count(bounds[i]), x->rank);
    out->shape = (pippin_shape){0};
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t size = x->dims[axis], step = entry_or(bounds[STRIDE], axis, 1);
        int64_t begin = entry_or(bounds[BEGIN], axis, 0), end = entry_or(bounds[END], axis, 0), count = 1;
        bool open_begin = entry_or(bounds[BEGIN_MASK], axis, 0), open_end = entry_or(bounds[END_MASK], axis, 0);
        if (entry_or(bounds[SQUEEZE_MASK], axis, 0)) {
            if (open_begin) begin = 0;
            if (begin < -size || begin >= size)
                return pippin_fail(err, PIPPIN_ERR_FORMAT, "index %" PRId64 " is outside axis %d of %s", begin, axis,
                                   pippin_shape_format(x).text);
            if (begin < 0) begin += size;
        } else {
            if (!step) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the stride of axis %d is 0", axis);
            begin = open_begin ? (step > 0 ? 0 : size - 1) : clamp_bound(begin, size, step);
            end = open_end ? (step > 0 ? size : -1) : clamp_bound(end, size, step);
            int64_t span = step > 0 ? end - begin : begin - end, distance = step > 0 ? step : -step;
            count = span <= 0 ? 0 : distance == 1 ? span : (span + distance - 1) / distance;
            out->shape.dims[out->shape.rank++] = count;
        }
        out->begin[axis] = begin < 0 ? 0 : begin;
        out->count[axis] = count;
        out->step[axis] = count > 1 ? step : 1;
    }
    return PIPPIN_OK;
}

void pippin_slice_walk(const pippin_shape *x, const pippin_slice *slice,
                       void (*visit)(void *context, size_t offset_in_x, size_t offset_in_slice, size_t count),
                       void *context) {
    int64_t jump[PIPPIN_MAX_RANK], index[PIPPIN_MAX_RANK] = {0}, stride = 1, at = 0, run = 1, total = 1;
    int outer = x->rank; /* The axes from here on lie within a run. */
    for (int axis = x->rank; axis-- > 0; stride *= x->dims[axis]) {
        jump[axis] = slice->step[axis] * stride;
        at += slice->begin[axis] * stride;
        total *= slice->count[axis];
        if (outer == axis + 1 && jump[axis] == run && slice->step[axis] == 1) {
            run *= slice->count[axis];
            outer = axis;
        }
    }
    for (int64_t done = 0; done < total; done += run) {
        visit(context, (size_t)at, (size_t)done, (size_t)run);
        for (int axis = outer; axis-- > 0;) {
            at += jump[axis];
            if (++index[axis] < slice->count[axis]) break;
            at -= jump[axis] * index[axis];
            index[axis] = 0;
        }
    }
}
