#include "ops/strided.h"

#include "graph/match.h"
#include "ops/composites.h"
#include "ops/state.h"

enum { MAX_DEPTH = 16 }; /* Of layout ops in a row. It keeps matching linear in the graph. */

typedef struct pippin_loop loop;
static const pippin_strided none;

static pippin_strided append(pippin_strided x, loop inner) {
    loop *last = x.count ? &x.loops[x.count - 1] : NULL;
    if (inner.size == 1) return x;
    if (last && last->stride == inner.size * inner.stride)
        *last = (loop){.size = last->size * inner.size, .stride = inner.stride};
    else if (x.count < PIPPIN_MAX_LOOPS)
        x.loops[x.count++] = inner;
    else
        return none;
    return x;
}

pippin_strided pippin_strided_make(pippin_value *root, int64_t offset, const loop *loops, size_t count) {
    pippin_strided x = {.root = root, .offset = offset};
    for (size_t i = 0; i < count; i++) x = append(x, loops[i]);
    return x;
}

pippin_strided pippin_strided_nest(pippin_strided outer, pippin_strided inner) {
    for (int i = 0; i < inner.count; i++) outer = append(outer, inner.loops[i]);
    return inner.root ? outer : none;
}

int64_t pippin_strided_size(pippin_strided x) {
    int64_t size = x.root != NULL;
    for (int i = 0; i < x.count; i++) size *= x.loops[i].size;
    return size;
}

bool pippin_strided_equal(pippin_strided a, pippin_strided b) {
    return a.root && a.root == b.root && a.offset == b.offset && a.count == b.count &&
           !memcmp(a.loops, b.loops, (size_t)a.count * sizeof *a.loops);
}

/* 0 unless the shape is fixed, and small enough for MIL's sizes. */
static int64_t size_of(const pippin_shape *shape) {
    size_t count = pippin_shape_is_concrete(shape) ? pippin_shape_count(shape) : 0;
    return count <= INT32_MAX ? (int64_t)count : 0;
}

bool pippin_strided_is_run(pippin_strided x) { return x.root && (!x.count || (x.count == 1 && x.loops->stride == 1)); }

bool pippin_strided_is_whole(pippin_strided x) {
    return pippin_strided_is_run(x) && !x.offset && pippin_strided_size(x) == size_of(&x.root->type.shape);
}

/* Takes the outermost loops, for `size` turns in all, off `rest`. */
static pippin_strided take(pippin_strided *rest, int64_t size) {
    pippin_strided taken = {.root = rest->root};
    while (size > 1) {
        loop *outer = rest->loops;
        int64_t part = size < outer->size ? size : outer->size;
        if (!rest->count || size % part || outer->size % part) return *rest = none;
        size /= part;
        outer->size /= part;
        taken = append(taken, (loop){.size = part, .stride = outer->stride * outer->size});
        if (outer->size == 1) memmove(outer, outer + 1, (size_t)--rest->count * sizeof *outer);
    }
    return taken;
}

pippin_strided pippin_strided_axis(pippin_strided x, const pippin_shape *shape, int axis) {
    if (!x.root || size_of(shape) != pippin_strided_size(x)) return none;
    take(&x, (int64_t)pippin_shape_product(shape, 0, axis));
    return take(&x, shape->dims[axis]);
}

pippin_strided pippin_strided_range(pippin_strided x, const pippin_shape *shape, int axis, int64_t begin, int64_t end) {
    if (!x.root || size_of(shape) != pippin_strided_size(x) || begin < 0 || begin >= end || end > shape->dims[axis])
        return none;
    if (end - begin == shape->dims[axis]) return x;
    int64_t offset = x.offset;
    pippin_strided out = take(&x, (int64_t)pippin_shape_product(shape, 0, axis)), own = take(&x, shape->dims[axis]);
    for (int64_t i = 0, inner = shape->dims[axis]; i < own.count; i++) {
        inner /= own.loops[i].size;
        int64_t first = begin / inner, turns = (end - 1) / inner + 1 - first;
        if (turns > 1 && (begin % inner || end % inner)) return none;
        offset += first * own.loops[i].stride;
        out = append(out, (loop){.size = turns, .stride = own.loops[i].stride});
        begin %= inner;
        end = (end - 1) % inner + 1;
    }
    out.offset = offset;
    return pippin_strided_nest(out, x);
}

pippin_strided pippin_strided_slice(pippin_strided x, const pippin_shape *shape, const pippin_node *slice) {
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    pippin_shape left = *shape;
    if (!x.root || !pippin_match_slice(slice, shape, ranges)) return none;
    for (int axis = 0; axis < left.rank; axis++) {
        if (!ranges[axis].begin_known || !ranges[axis].end_known) return none;
        x = pippin_strided_range(x, &left, axis, ranges[axis].begin, ranges[axis].end);
        left.dims[axis] = ranges[axis].end - ranges[axis].begin;
    }
    return x;
}

static pippin_strided transposed(pippin_strided x, const pippin_shape *shape, const pippin_value *result) {
    int32_t perm[PIPPIN_MAX_RANK];
    if (!pippin_match_transpose(result, perm)) return none;
    pippin_strided out = {.root = x.root, .offset = x.offset};
    for (int axis = 0; axis < shape->rank; axis++)
        out = pippin_strided_nest(out, pippin_strided_axis(x, shape, perm[axis]));
    return out;
}

/* Tiles up to the shape `to`, aligned from the right. Broadcasting is the same. */
static pippin_strided tiled(pippin_strided x, const pippin_shape *shape, const pippin_shape *to) {
    if (!x.root || to->rank < shape->rank || !size_of(to)) return none;
    if (size_of(to) == size_of(shape)) return x;
    pippin_strided out = {.root = x.root, .offset = x.offset};
    for (int n = to->rank; n > 0; n--) {
        int64_t size = pippin_shape_from_end(shape, n), wanted = pippin_shape_from_end(to, n);
        if (wanted % size) return none;
        out = append(out, (loop){.size = wanted / size, .stride = 0});
        if (size > 1) out = pippin_strided_nest(out, pippin_strided_axis(x, shape, shape->rank - n));
    }
    return out;
}

static pippin_strided split_off(pippin_strided x, const pippin_shape *shape, const pippin_value *result) {
    const pippin_node *split = result->producer;
    int axis;
    if (!pippin_match_axis(split, "axis", shape->rank, &axis)) return none;
    int64_t begin = 0;
    for (size_t i = 0; i < split->output_count; i++) {
        const pippin_shape *part = &split->outputs[i]->type.shape;
        if (part->rank != shape->rank || !size_of(part)) break;
        if (split->outputs[i] == result) return pippin_strided_range(x, shape, axis, begin, begin + part->dims[axis]);
        begin += part->dims[axis];
    }
    return none;
}

static pippin_strided whole(const pippin_value *value) {
    int64_t size = value ? size_of(&value->type.shape) : 0;
    return size ? PIPPIN_STRIDED((pippin_value *)value, 0, {size, 1}) : none;
}

static pippin_strided read_from_state(const pippin_node *node) {
    pippin_state_part part;
    if (!strcmp(node->op, "read_state")) return whole(pippin_node_arg(node, "input"));
    if (strcmp(node->op, "state_slice") != 0 || !pippin_match_sliced_part(node, &part)) return none;
    int64_t size = size_of(&part.shape);
    return pippin_strided_slice(PIPPIN_STRIDED(part.state, part.index * size, {size, 1}), &part.shape, node);
}

// NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it.
static pippin_strided trace(const pippin_value *value, const pippin_node **read, int depth);

static pippin_strided trace_operand(const pippin_value *value, const pippin_node **read, int depth) {
    const pippin_node *node = value->producer;
    const pippin_value *x = pippin_node_arg(node, "x");
    if (!x) return read ? read_from_state(*read = node) : none;
    const pippin_shape *shape = &x->type.shape;
    const char *op = node->op;
    double begin, end;
    if (pippin_op_find(op)->flags & PIPPIN_OP_VIEW) return trace(x, read, depth);
    if (!strcmp(op, "transpose")) return transposed(trace(x, read, depth), shape, value);
    if (!strcmp(op, "tile")) return tiled(trace(x, read, depth), shape, &value->type.shape);
    if (!strcmp(op, "split")) return split_off(trace(x, read, depth), shape, value);
    if (!strcmp(op, "slice_by_index")) return pippin_strided_slice(trace(x, read, depth), shape, node);
    if (!strcmp(op, "columns") && shape->rank && pippin_match_number(pippin_node_arg(node, "begin"), &begin) &&
        pippin_match_number(pippin_node_arg(node, "end"), &end))
        return pippin_strided_range(trace(x, read, depth), shape, shape->rank - 1, (int64_t)begin, (int64_t)end);
    return none;
}

static pippin_strided trace(const pippin_value *value, const pippin_node **read, int depth) {
    pippin_strided own = whole(value);
    if (!own.root || !value->producer || depth == MAX_DEPTH) return own;
    pippin_strided found = trace_operand(value, read, depth + 1);
    return pippin_strided_size(found) == pippin_strided_size(own) ? found : own;
}
// NOLINTEND(misc-no-recursion)

pippin_strided pippin_strided_of(const pippin_value *value) { return trace(value, NULL, 0); }

pippin_strided pippin_strided_of_state(const pippin_value *value, const pippin_node **read) {
    pippin_strided x = trace(value, read, 0);
    return x.root && x.root->type.state && !x.root->producer ? x : none;
}

pippin_value *pippin_match_reshaped(const pippin_value *value) {
    pippin_strided x = pippin_strided_of(value);
    return pippin_strided_is_whole(x) ? x.root : (pippin_value *)value;
}

bool pippin_match_operands(const pippin_value *value, const char *op, pippin_strided out[2]) {
    const pippin_node *node = pippin_match(value, op);
    for (int i = 0; i < 2; i++) {
        const pippin_value *operand = pippin_node_arg(node, i ? "y" : "x");
        out[i] = operand ? tiled(pippin_strided_of(operand), &operand->type.shape, &value->type.shape) : none;
    }
    return out[0].root && out[1].root;
}

/* With `lead` axes, 0 or 2, for the tokens. */
static pippin_value *build_reshaped(pippin_builder *builder, pippin_value *x, int lead, const pippin_shape *shape) {
    if (!x || lead + shape->rank > PIPPIN_MAX_RANK) return NULL;
    pippin_shape wanted = {.rank = lead + shape->rank, .dims = {1, PIPPIN_UNKNOWN}};
    memcpy(wanted.dims + lead, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    pippin_value *earlier = pippin_match_unary(x, "reshape");
    if (earlier && !pippin_shape_equal(&x->type.shape, &wanted)) x = earlier;
    return pippin_shape_equal(&x->type.shape, &wanted) ? x : pippin_build_reshape(builder, x, wanted);
}

/* Sees the root as an axis for each loop, by falling stride, slices those axes, and puts them in the loops' order. */
static pippin_value *build(pippin_builder *builder, pippin_value *from, int lead, pippin_strided x,
                           const pippin_shape *shape) {
    if (!from || !x.root || pippin_strided_size(x) != size_of(shape)) return NULL;
    if (pippin_strided_is_whole(x)) return build_reshaped(builder, from, lead, shape);
    bool has_unit_stride = false, moves = false;
    for (int i = 0; i < x.count; i++) has_unit_stride |= x.loops[i].stride == 1;
    if (lead + x.count + !has_unit_stride > PIPPIN_MAX_RANK) return NULL;
    if (!has_unit_stride) x.loops[x.count++] = (loop){.size = 1, .stride = 1};
    loop sorted[PIPPIN_MAX_LOOPS] = {0};
    int32_t perm[PIPPIN_MAX_RANK] = {0, 1};
    for (int i = 0; i < x.count; i++) {
        int place = 0;
        for (int j = 0; j < x.count; j++) place += x.loops[j].stride > x.loops[i].stride;
        sorted[place] = x.loops[i];
        perm[lead + i] = lead + place;
        moves |= place != i;
    }
    pippin_shape axes = {.rank = x.count};
    for (int64_t i = 0, span = size_of(&x.root->type.shape); i < x.count; span = sorted[i++].stride) {
        if (!sorted[i].stride || span % sorted[i].stride) return NULL;
        axes.dims[i] = span / sorted[i].stride;
    }
    pippin_value *out = build_reshaped(builder, from, lead, &axes);
    for (int i = 0; i < x.count; x.offset %= sorted[i++].stride) {
        int64_t begin = x.offset / sorted[i].stride, end = begin + sorted[i].size;
        if (end > axes.dims[i]) return NULL;
        if (end - begin == axes.dims[i]) continue;
        out = i == x.count - 1 && pippin_dtype_is_float(from->type.dtype)
                  ? pippin_build_columns(builder, out, (int32_t)begin, (int32_t)end)
                  : pippin_build_slice(builder, out, lead + i, (int32_t)begin, (int32_t)end);
    }
    return build_reshaped(builder, moves ? pippin_build_transpose(builder, out, perm) : out, lead, shape);
}

pippin_value *pippin_build_strided(pippin_builder *builder, pippin_strided x, pippin_shape shape) {
    return build(builder, x.root, 0, x, &shape);
}

pippin_value *pippin_build_strided_rows(pippin_builder *builder, pippin_value *rows, pippin_strided x,
                                        pippin_shape shape) {
    return build(builder, rows, 2, x, &shape);
}
