/* Attention's mask: making it causal, and scan_mask(mask, [positions], [window]), which turns it into bits once for all
 * layers. With `positions`, a row sees no key after its own, nor any that has left its `window`, and one row of the
 * mask may serve for all. */
#include <math.h>

#include "graph/match.h"
#include "kernels/attention.h"
#include "ops/composite/attention.h"
#include "ops/walk.h"

enum { MASK, POSITIONS, WINDOW };

pippin_value *pippin_build_causal_mask(pippin_builder *builder, pippin_value *mask, pippin_value *positions,
                                       pippin_value *window) {
    if (!mask || !positions) return NULL;
    pippin_value *keys = pippin_build(
        builder, "range_1d", (pippin_type){.dtype = PIPPIN_INT32, .shape = PIPPIN_SHAPE(mask->type.shape.dims[3])},
        PIPPIN_ARGS({"start", pippin_build_int(builder, 0)}, {"end", pippin_build_size(builder, mask, -1)},
                    {"step", pippin_build_int(builder, 1)}));
    pippin_value *column = pippin_build_expand_dims(builder, pippin_build_expand_dims(builder, positions, 2), 0);
    pippin_value *hidden = pippin_build_binary(builder, "greater", keys, column);
    if (window) {
        pippin_value *past =
            pippin_build_binary(builder, "less_equal", keys, pippin_build_binary(builder, "sub", column, window));
        hidden = pippin_build_binary(builder, "logical_or", hidden, past);
    }
    pippin_value *blocked = pippin_build_float(builder, mask->type.dtype, -INFINITY);
    return pippin_build(builder, "select",
                        (pippin_type){.dtype = mask->type.dtype, .shape = pippin_type_of(hidden).shape},
                        PIPPIN_ARGS({"cond", hidden}, {"a", blocked}, {"b", mask}));
}

static pippin_value *match_expanded(const pippin_value *value, int axis) {
    const pippin_node *node = pippin_match(value, "expand_dims");
    return pippin_match_setting(node, "axes", -1, axis) ? pippin_node_arg(node, "x") : NULL;
}

/* Whether `keys` numbers the columns of `mask`. */
static bool counts_columns(const pippin_value *keys, const pippin_value *mask) {
    const pippin_node *range = pippin_match(keys, "range_1d");
    const pippin_node *width = pippin_match(pippin_node_arg(range, "end"), "gather");
    return pippin_match_setting(range, "start", -1, 0) && pippin_match_setting(range, "step", 0, 1) &&
           pippin_match_setting(width, "indices", 0, 3) &&
           pippin_match_unary(pippin_node_arg(width, "x"), "shape") == mask;
}

/* The window, if `past` marks the keys that far or more behind the positions with which `future` compares them. */
static pippin_value *match_window(const pippin_node *future, const pippin_node *past) {
    const pippin_node *edge = pippin_match(pippin_node_arg(past, "y"), "sub");
    pippin_value *window = pippin_node_arg(edge, "y");
    double size;
    bool same = pippin_node_arg(past, "x") == pippin_node_arg(future, "x") &&
                pippin_node_arg(edge, "x") == pippin_node_arg(future, "y");
    return same && pippin_match_number(window, &size) && size >= 1 && pippin_dtype_is_int(window->type.dtype) ? window
                                                                                                              : NULL;
}

/* The reverse of pippin_build_causal_mask, whose ops would fill and read tokens times keys numbers in every call. */
static void fuse(pippin_builder *builder, pippin_node *node) {
    if (strcmp(node->op, "cached_attention") != 0) return;
    const pippin_node *select = pippin_match(pippin_node_arg(node, "mask"), "select");
    const pippin_node *either = pippin_match(pippin_node_arg(select, "cond"), "logical_or");
    const pippin_node *future =
        pippin_match(either ? pippin_node_arg(either, "x") : pippin_node_arg(select, "cond"), "greater");
    pippin_value *window = match_window(future, pippin_match(pippin_node_arg(either, "y"), "less_equal"));
    if (either && !window) return;
    pippin_value *mask = pippin_node_arg(select, "b");
    pippin_value *positions = match_expanded(match_expanded(pippin_node_arg(future, "y"), 0), 2);
    if (!positions || !pippin_match_setting(select, "a", 0, -INFINITY) ||
        !counts_columns(pippin_node_arg(future, "x"), mask))
        return;
    if (mask->type.shape.rank != 4 || !pippin_dtype_is_int(positions->type.dtype) || positions->type.shape.rank != 2 ||
        positions->type.shape.dims[0] != 1)
        return;
    pippin_value *scanned = pippin_build_mask_scan(builder, mask, positions, window);
    for (size_t i = 0; scanned && i < node->arg_count; i++) {
        if (!strcmp(node->args[i].name, "mask")) node->args[i].value = mask;
        if (!strcmp(node->args[i].name, "scanned")) node->args[i].value = scanned;
    }
}

pippin_value *pippin_build_mask_scan(pippin_builder *builder, pippin_value *mask, pippin_value *positions,
                                     pippin_value *window) {
    pippin_type type = {.dtype = PIPPIN_INT32, .shape = PIPPIN_SHAPE(PIPPIN_UNKNOWN, PIPPIN_UNKNOWN)};
    return mask ? pippin_build(builder, "scan_mask", type,
                               PIPPIN_ARGS({"mask", mask}, {"positions", positions}, {"window", window}))
                : NULL;
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, MASK, 1, 4));
    const pippin_shape *mask = &call->in[MASK]->shape;
    size_t given = pippin_shape_product(mask, 0, mask->rank - 1), keys = pippin_shape_from_end(mask, 1);
    size_t rows = call->in[POSITIONS] ? pippin_count(call->in[POSITIONS]) : given;
    if (!keys || keys > INT32_MAX) return pippin_op_fail(call, "a mask cannot have %zu columns", keys);
    if (given != 1 && given != rows)
        return pippin_op_fail(call, "a mask of shape %s does not suit %zu queries", pippin_shape_format(mask).text,
                              rows);
    return pippin_set_result(call, 0, false, &PIPPIN_SHAPE((int64_t)rows, (int64_t)pippin_mask_row_size(keys) / 4));
}

static void hide_before(pippin_mask_row *row, int64_t first) {
    if (first <= row->begin) return;
    uint32_t key = (uint32_t)pippin_min((size_t)first, row->end);
    memset(row->visible, 0, key / 32 * sizeof *row->visible);
    if (key % 32) row->visible[key / 32] &= UINT32_MAX << key % 32;
    while (key < row->end && !(row->visible[key / 32] >> key % 32 & 1)) key++;
    if (key == row->end) key = row->end = 0;
    row->begin = key;
}

static void scan_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_tensor *mask = call->in[MASK], *positions = call->in[POSITIONS];
    size_t keys = pippin_shape_from_end(&mask->shape, 1), size = pippin_mask_row_size(keys);
    size_t stride = pippin_count(mask) == keys ? 0 : keys;
    for (size_t row = range->begin; row < range->end; row++) {
        int64_t seen = positions ? (int64_t)pippin_ints(positions)[row] + 1 : (int64_t)keys;
        pippin_mask_row *out = memset((char *)call->out->data + row * size, 0, size);
        if (seen <= 0) continue;
        const float *entries = pippin_floats(mask) + row * stride;
        size_t count = pippin_min((size_t)seen, keys);
        int64_t first = positions && call->in[WINDOW] ? seen - *pippin_ints(call->in[WINDOW]) : 0;
        if (!call->adds_masks) {
            pippin_mask_scan(&call->compute->kernels, entries, count, out);
            hide_before(out, first);
        }
        /* A window of blocked keys alone is a whole row of them. */
        if (call->adds_masks || (first > 0 && !out->end)) {
            pippin_mask_scan_above(&call->compute->kernels, entries, count, -INFINITY, out);
            hide_before(out, first);
        }
    }
}

static pippin_status run(pippin_op_call *call) {
    /* The mask is the measure of the work, unless it is one row for all. */
    bool shared = pippin_count(call->in[MASK]) == (size_t)pippin_shape_from_end(&call->in[MASK]->shape, 1);
    return pippin_parallel_rows(call, shared ? call->out : call->in[MASK], 1, scan_rows);
}

static const pippin_op_def ops[] = {
    {.name = "scan_mask",
     .params = {{"mask", PIPPIN_PARAM_FLOAT},
                {"positions", PIPPIN_PARAM_INT | PIPPIN_PARAM_OPTIONAL},
                {"window", PIPPIN_PARAM_INT | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .run = run,
     .fuse = fuse},
};

const pippin_op_family pippin_ops_mask = {ops, PIPPIN_COUNT(ops)};
