#include "graph/match.h"

pippin_node *pippin_match(const pippin_value *value, const char *op) {
    return value && value->producer && !strcmp(value->producer->op, op) ? value->producer : NULL;
}

pippin_value *pippin_match_unary(const pippin_value *value, const char *op) {
    return pippin_node_arg(pippin_match(value, op), "x");
}

pippin_node *pippin_match_either(const pippin_node *node, const char *op, pippin_value **other) {
    pippin_value *x = pippin_node_arg(node, "x"), *y = pippin_node_arg(node, "y");
    pippin_node *found = pippin_match(x, op);
    *other = found ? y : x;
    return found ? found : pippin_match(y, op);
}

size_t pippin_match_parts(const pippin_node *concat, pippin_value **parts, size_t most, int *axis) {
    size_t count = 0;
    for (size_t i = 0; concat && i < concat->arg_count; i++)
        if (!strcmp(concat->args[i].name, "values") && count++ < most) parts[count - 1] = concat->args[i].value;
    bool matches = count && count <= most && pippin_match_setting(concat, "interleave", 0, 0) &&
                   pippin_match_axis(concat, "axis", concat->outputs[0]->type.shape.rank, axis);
    return matches ? count : 0;
}

bool pippin_match_halves(const pippin_node *concat, pippin_value *parts[2]) {
    int axis;
    return pippin_match_parts(concat, parts, 2, &axis) == 2 && axis == parts[0]->type.shape.rank - 1;
}

bool pippin_match_number(const pippin_value *value, double *out) {
    if (!value || !value->data || value->type.dtype == PIPPIN_STRING || pippin_shape_count(&value->type.shape) != 1)
        return false;
    *out = pippin_array_float(pippin_value_array(value), 0);
    return true;
}

pippin_value *pippin_match_with_number(const pippin_value *value, const char *op, double *number) {
    const pippin_node *node = pippin_match(value, op);
    pippin_value *x = pippin_node_arg(node, "x"), *y = pippin_node_arg(node, "y");
    return pippin_match_number(y, number) ? x : pippin_match_number(x, number) ? y : NULL;
}

bool pippin_match_setting(const pippin_node *node, const char *name, double fallback, double wanted) {
    const pippin_value *value = pippin_node_arg(node, name);
    return node && (!value || pippin_match_number(value, &fallback)) && fallback == wanted;
}

pippin_value *pippin_match_square(const pippin_value *value) {
    double exponent;
    const pippin_node *power = pippin_match(value, "pow"), *product = pippin_match(value, "mul");
    if (pippin_match_number(pippin_node_arg(power, "y"), &exponent) && exponent == 2)
        return pippin_node_arg(power, "x");
    if (product && pippin_node_arg(product, "x") == pippin_node_arg(product, "y")) return pippin_node_arg(product, "x");
    return pippin_match_unary(value, "square");
}

bool pippin_match_axis(const pippin_node *node, const char *name, int rank, int *axis) {
    double given;
    if (!pippin_match_number(pippin_node_arg(node, name), &given) || !(given >= -rank && given < rank)) return false;
    *axis = (int)given + (given < 0 ? rank : 0);
    return true;
}

bool pippin_match_last_axis(const pippin_node *node, const char *name, int rank) {
    int axis;
    return pippin_match_axis(node, name, rank, &axis) && axis == rank - 1;
}

pippin_value *pippin_match_row_reduction(const pippin_value *value, const char *op) {
    const pippin_node *node = pippin_match(value, op);
    pippin_value *x = pippin_node_arg(node, "x");
    bool matches =
        x && pippin_match_last_axis(node, "axes", x->type.shape.rank) && pippin_match_setting(node, "keep_dims", 0, 1);
    return matches ? x : NULL;
}

pippin_value *pippin_match_transpose(const pippin_value *value, int32_t perm[PIPPIN_MAX_RANK]) {
    const pippin_node *node = pippin_match(value, "transpose");
    pippin_value *x = pippin_node_arg(node, "x");
    pippin_known_ints given;
    if (!x || !pippin_match_ints(pippin_node_arg(node, "perm"), &given)) return NULL;
    if (given.count != x->type.shape.rank || given.count != value->type.shape.rank) return NULL;
    unsigned seen = 0;
    for (int i = 0; i < given.count; i++) {
        int64_t axis = given.items[i] + (given.items[i] < 0 ? given.count : 0);
        if (!given.known[i] || axis < 0 || axis >= given.count || seen & 1u << axis) return NULL;
        seen |= 1u << axis;
        perm[i] = (int32_t)axis;
    }
    return x;
}

/* A parameter with an entry per axis. `required` demands that all be known. */
static bool per_axis(const pippin_node *node, const char *name, int rank, int fallback, bool required,
                     pippin_known_ints *out) {
    const pippin_value *value = pippin_node_arg(node, name);
    if (value && (!pippin_match_ints(value, out) || out->count != rank)) return false;
    for (int axis = 0; axis < rank; axis++) {
        if (!value) out->items[axis] = fallback, out->known[axis] = true;
        if (required && !out->known[axis]) return false;
    }
    return true;
}

static int64_t clamped(int64_t bound, int64_t size) {
    if (size == PIPPIN_UNKNOWN) return bound;
    if (bound < 0) bound += size;
    return bound < 0 ? 0 : bound > size ? size : bound;
}

bool pippin_match_slice(const pippin_node *node, const pippin_shape *shape, pippin_axis_range ranges[PIPPIN_MAX_RANK]) {
    pippin_known_ints begin, end, stride, open_begin, open_end, squeeze;
    int rank = shape->rank;
    if (!node || !per_axis(node, "begin", rank, 0, false, &begin) || !per_axis(node, "end", rank, 0, false, &end) ||
        !per_axis(node, "stride", rank, 1, true, &stride) ||
        !per_axis(node, "begin_mask", rank, 0, true, &open_begin) ||
        !per_axis(node, "end_mask", rank, 0, true, &open_end) ||
        !per_axis(node, "squeeze_mask", rank, 0, true, &squeeze))
        return false;
    for (int axis = 0; axis < rank; axis++) {
        if (stride.items[axis] != 1) return false;
        int64_t size = shape->dims[axis];
        pippin_axis_range range = {.squeezed = squeeze.items[axis]};
        range.begin_known = open_begin.items[axis] || begin.known[axis];
        range.begin = open_begin.items[axis] ? 0 : clamped(begin.items[axis], size);
        if (range.squeezed) {
            if (range.begin_known && size != PIPPIN_UNKNOWN && range.begin >= size) return false;
            range.end_known = range.begin_known;
            range.end = range.begin + 1;
        } else {
            range.end_known = open_end.items[axis] ? size != PIPPIN_UNKNOWN : end.known[axis];
            range.end = open_end.items[axis] ? size : clamped(end.items[axis], size);
            range.whole = range.begin_known && !range.begin &&
                          (open_end.items[axis] || (range.end_known && size != PIPPIN_UNKNOWN && range.end == size));
        }
        ranges[axis] = range;
    }
    return true;
}

static bool columns_of_split(const pippin_node *split, const pippin_value *value, int64_t *begin, int64_t *end) {
    if (!pippin_match_last_axis(split, "axis", value->type.shape.rank)) return false;
    *end = 0;
    for (size_t i = 0; i < split->output_count; i++) {
        int64_t size = pippin_shape_from_end(&split->outputs[i]->type.shape, 1);
        if (size < 0 || size > INT32_MAX) return false;
        *begin = *end;
        *end += size;
        if (split->outputs[i] == value) return true;
    }
    return false;
}

pippin_value *pippin_match_columns(const pippin_value *value, int64_t *begin, int64_t *end) {
    const pippin_node *node = pippin_match(value, "split");
    if (node) return columns_of_split(node, value, begin, end) ? pippin_node_arg(node, "x") : NULL;
    node = pippin_match(value, "slice_by_index");
    pippin_value *x = pippin_node_arg(node, "x");
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    if (!x || x->type.shape.rank < 1 || !pippin_match_slice(node, &x->type.shape, ranges)) return NULL;
    int last = x->type.shape.rank - 1;
    for (int axis = 0; axis < last; axis++)
        if (!ranges[axis].whole) return NULL;
    *begin = ranges[last].begin;
    *end = ranges[last].end;
    bool known = ranges[last].begin_known && ranges[last].end_known && x->type.shape.dims[last] != PIPPIN_UNKNOWN;
    return known && !ranges[last].squeezed ? x : NULL;
}
