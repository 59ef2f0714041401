#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>

bool pippin_shape_is_concrete(const pippin_shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size < 0 || __builtin_mul_overflow(count, size ? size : 1, &count)) return false;
    }
    return count <= PIPPIN_MAX_ELEMENTS;
}

bool pippin_shape_equal(const pippin_shape *a, const pippin_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims);
}

bool pippin_shape_compatible(const pippin_shape *a, const pippin_shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis] && a->dims[axis] != PIPPIN_UNKNOWN && b->dims[axis] != PIPPIN_UNKNOWN)
            return false;
    return true;
}

bool pippin_shape_broadcast(const pippin_shape *a, const pippin_shape *b, pippin_shape *out) {
    pippin_shape result = {a->rank > b->rank ? a->rank : b->rank};
    for (int n = 1; n <= result.rank; n++) {
        int64_t x = pippin_shape_from_end(a, n), y = pippin_shape_from_end(b, n);
        if (x != y && x != 1 && y != 1 && x != PIPPIN_UNKNOWN && y != PIPPIN_UNKNOWN) return false;
        result.dims[result.rank - n] = x == 1 || (x == PIPPIN_UNKNOWN && y != 1) ? y : x;
    }
    *out = result;
    return true;
}

pippin_shape_text pippin_shape_format(const pippin_shape *shape) {
    pippin_shape_text out = {"["};
    size_t at = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *comma = axis ? ", " : "";
        if (shape->dims[axis] == PIPPIN_UNKNOWN)
            at += snprintf(out.text + at, sizeof out.text - at, "%s?", comma);
        else
            at += snprintf(out.text + at, sizeof out.text - at, "%s%" PRId64, comma, shape->dims[axis]);
    }
    out.text[at] = ']';
    return out;
}
