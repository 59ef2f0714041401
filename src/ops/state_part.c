/* Which part of a state a value holds, and whether the state still holds the same. */
#include "graph/match.h"
#include "ops/state.h"

/* Exporters read a state within a layer or two of its use; the limits keep matching linear in the graph. */
enum { MAX_VIEWS = 8, MAX_DISTANCE = 4096 };

static bool whole_state(pippin_value *state, const pippin_node *read, pippin_state_part *out) {
    if (!state || !pippin_shape_is_concrete(&state->type.shape)) return false;
    *out = (pippin_state_part){.state = state, .index = 0, .shape = state->type.shape, .read = read};
    return pippin_shape_count(&out->shape) > 0;
}

bool pippin_match_sliced_part(const pippin_node *node, pippin_state_part *out) {
    pippin_known_ints sizes;
    double index;
    if (!whole_state(pippin_node_arg(node, "input"), node, out) ||
        !pippin_match_number(pippin_node_arg(node, "part"), &index) ||
        !pippin_match_ints(pippin_node_arg(node, "part_shape"), &sizes))
        return false;
    out->index = (int64_t)index;
    out->shape.rank = sizes.count;
    for (int axis = 0; axis < sizes.count; axis++) out->shape.dims[axis] = sizes.known[axis] ? sizes.items[axis] : -1;
    return pippin_shape_is_concrete(&out->shape);
}

bool pippin_narrow_state_part(pippin_state_part *part, const pippin_node *slice, int axes) {
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    if (axes < 0 || axes > part->shape.rank || !pippin_match_slice(slice, &part->shape, ranges)) return false;
    for (int axis = 0; axis < axes; axis++) {
        const pippin_axis_range *range = &ranges[axis];
        if (!range->begin_known || !range->end_known || range->end != range->begin + 1) return false;
        part->index = part->index * part->shape.dims[axis] + range->begin;
        if (part->index < 0 || part->index > INT32_MAX) return false;
        part->shape.dims[axis] = 1;
    }
    return true;
}

/* The axes up to the last one that the slice does not take whole. */
static int cut_axes(const pippin_node *slice, const pippin_shape *shape) {
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    if (!pippin_match_slice(slice, shape, ranges)) return -1;
    int axes = shape->rank;
    while (axes && ranges[axes - 1].whole) axes--;
    return axes;
}

bool pippin_match_state_part(const pippin_value *value, pippin_state_part *out) {
    if (!value || !pippin_shape_is_concrete(&value->type.shape)) return false;
    const pippin_node *node = value->producer;
    for (int views = 0; node && views < MAX_VIEWS && pippin_op_find(node->op)->flags & PIPPIN_OP_VIEW; views++)
        node = pippin_node_arg(node, "x")->producer;
    if (!node) return false;
    bool found = !strcmp(node->op, "read_state")
                     ? whole_state(pippin_node_arg(node, "input"), node, out)
                     : !strcmp(node->op, "state_slice") && pippin_match_sliced_part(node, out) &&
                           pippin_narrow_state_part(out, node, cut_axes(node, &out->shape));
    if (!found || pippin_shape_count(&out->shape) != pippin_shape_count(&value->type.shape)) return false;
    out->shape = value->type.shape;
    return true;
}

/* A part that holds all that a writing node changes. */
static pippin_state_part written_part(const pippin_node *node, pippin_state_part whole) {
    pippin_state_part part = whole;
    double layer;
    if (!strcmp(node->op, "state_update")) return pippin_narrow_state_part(&part, node, 1) ? part : whole;
    if (strcmp(node->op, "cache_write") != 0 || !pippin_match_number(pippin_node_arg(node, "layer"), &layer))
        return whole;
    part.index = (int64_t)layer;
    for (int axis = 0; axis < part.shape.rank - 3; axis++) part.shape.dims[axis] = 1;
    return part;
}

static bool overlap(const pippin_state_part *a, const pippin_state_part *b) {
    double a_size = (double)pippin_shape_count(&a->shape), b_size = (double)pippin_shape_count(&b->shape);
    double a_first = a_size * (double)a->index, b_first = b_size * (double)b->index;
    return a_first < b_first + b_size && b_first < a_first + a_size;
}

bool pippin_state_part_is_current(const pippin_state_part *part, const pippin_node *now) {
    pippin_state_part whole = {.state = part->state, .index = 0, .shape = part->state->type.shape};
    const pippin_node *node = now->previous;
    for (int distance = 0; node && node != part->read && distance < MAX_DISTANCE; distance++, node = node->previous) {
        if (node->output_count || pippin_node_arg(node, "input") != part->state) continue;
        pippin_state_part written = written_part(node, whole);
        if (overlap(part, &written)) return false;
    }
    return node == part->read;
}
