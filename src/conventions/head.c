/* Finds the logits in a publisher's last part, whether it gives them whole, in slices, or only picks a token. */
#include <stdio.h>

#include "conventions/link.h"
#include "graph/match.h"

enum { MAX_SLICES = 256, MAX_STEPS = 16 * MAX_SLICES, MAX_DEPTH = 32 };

static const char *const picks[] = {"token_id", "next_token", "argmax_idx"};
static const struct {
    const char *prefix;
    size_t first;
} numberings[] = {{PIPPIN_LOGITS, 1}, {PIPPIN_LOGITS "_", 0}};
/* Between an argmax and the output, these hand its result on through `x` or `values`. */
static const char *const carriers[] = {"cast",          "identity", "squeeze", "expand_dims",       "reshape",
                                       "concat",        "stack",    "gather",  "gather_along_axis", "add",
                                       "slice_by_index"};

/* The axis that holds all of a row of floats, or -1. */
static int vocabulary_axis(const pippin_value *value) {
    const pippin_shape *shape = &value->type.shape;
    if (!pippin_dtype_is_float(value->type.dtype) || !pippin_shape_is_concrete(shape)) return -1;
    int axis = shape->rank - 1;
    while (axis >= 0 && shape->dims[axis] != (int64_t)pippin_shape_count(shape)) axis--;
    return axis >= 0 && shape->dims[axis] ? axis : -1;
}

static bool add_slice(pippin_head *head, pippin_value *slice) {
    int axis = slice ? vocabulary_axis(slice) : -1;
    if (axis < 0 || head->count == MAX_SLICES) return false;
    head->slices[head->count++] = slice;
    head->vocabulary += slice->type.shape.dims[axis];
    return head->vocabulary <= INT32_MAX;
}

/* Adds the operand of each argmax behind an index, in the order in which the indices are joined. */
// NOLINTNEXTLINE(misc-no-recursion): `depth` limits it.
static bool open_argmax(pippin_head *head, const pippin_value *index, int depth, size_t *steps) {
    const pippin_node *node = index->producer;
    if (!node || depth > MAX_DEPTH || ++*steps > MAX_STEPS) return false;
    if (!strcmp(node->op, "reduce_argmax")) {
        pippin_value *row = pippin_node_arg(node, "x");
        if (!add_slice(head, row)) return false;
        int axis = vocabulary_axis(row);
        return pippin_match_setting(node, "axis", -1, axis) ||
               pippin_match_setting(node, "axis", -1, axis - row->type.shape.rank);
    }
    const pippin_shape *whole = &index->type.shape, from = pippin_type_of(pippin_node_arg(node, "x")).shape;
    if (pippin_match(index, "slice_by_index") && /* It may only drop axes. */
        !(pippin_shape_is_concrete(whole) && pippin_shape_is_concrete(&from) &&
          pippin_shape_count(whole) == pippin_shape_count(&from)))
        return false;
    size_t kind = 0, before = head->count;
    while (kind < PIPPIN_COUNT(carriers) && strcmp(node->op, carriers[kind]) != 0) kind++;
    for (const pippin_arg *arg = node->args; kind < PIPPIN_COUNT(carriers) && arg < node->args + node->arg_count;
         arg++) {
        bool carried = !strcmp(arg->name, "x") || !strcmp(arg->name, "y") || !strcmp(arg->name, "values");
        bool offset = arg->value->data && !strcmp(node->op, "add"); /* From a slice's index to the token's id. */
        if (carried && !offset && !open_argmax(head, arg->value, depth + 1, steps)) return false;
    }
    return head->count > before;
}

static bool find_slices(const pippin_features *outputs, pippin_head *head) {
    const pippin_feature *output = pippin_features_find(outputs, PIPPIN_LOGITS);
    if (output) return add_slice(head, output->value);
    for (size_t i = 0; i < PIPPIN_COUNT(numberings); i++) {
        for (;;) {
            char name[32];
            snprintf(name, sizeof name, "%s%zu", numberings[i].prefix, numberings[i].first + head->count);
            if (!(output = pippin_features_find(outputs, name))) break;
            if (!add_slice(head, output->value)) return false;
        }
        if (head->count) return head->count == outputs->count;
    }
    for (size_t i = 0; i < PIPPIN_COUNT(picks); i++)
        if ((output = pippin_features_find(outputs, picks[i])))
            return open_argmax(head, output->value, 0, &(size_t){0});
    /* A head that does nothing else may call its output anything. */
    return outputs->count == 1 && add_slice(head, outputs->items->value);
}

pippin_status pippin_head_find(pippin_arena *arena, const pippin_function *function, pippin_head *out,
                               pippin_error *err) {
    *out = (pippin_head){.slices = pippin_arena_new(arena, pippin_value *, MAX_SLICES)};
    if (!out->slices) return pippin_fail_nomem(err);
    bool is_layers = function->states.count && function->outputs.count == 1 &&
                     !strstr(function->outputs.items->name, PIPPIN_LOGITS) &&
                     pippin_dtype_is_float(function->outputs.items->dtype);
    if (!is_layers && find_slices(&function->outputs, out)) return PIPPIN_OK;
    return pippin_fail(
        err, PIPPIN_ERR_UNSUPPORTED,
        "it is the last part, but gives neither one row of logits, whole or in up to %d numbered slices, "
        "nor their argmax; a later part may be missing",
        MAX_SLICES);
}

pippin_value *pippin_head_join(pippin_builder *builder, const pippin_head *head) {
    for (size_t i = 0; i < head->count; i++) {
        pippin_value **slice = &head->slices[i];
        pippin_shape row = PIPPIN_SHAPE(1, 1, (int64_t)pippin_shape_count(&(*slice)->type.shape));
        if (!pippin_shape_equal(&(*slice)->type.shape, &row)) *slice = pippin_build_reshape(builder, *slice, row);
    }
    return head->count == 1 ? *head->slices : pippin_build_concat(builder, head->slices, head->count, -1);
}
