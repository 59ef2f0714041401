/* delay_line(x, history, [length]) puts the rows of earlier calls before these, and keeps the last for the next call.
 * As one op it can take tokens back, which a short convolution's plain ops cannot. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/walk.h"

enum { X, HISTORY, LENGTH };
enum { JOINED, NEW_HISTORY, RESULTS };

pippin_node *pippin_build_delay_line(pippin_builder *builder, pippin_value *x, pippin_value *history,
                                     pippin_value *length) {
    if (!x || !history) return NULL;
    pippin_type types[RESULTS] = {x->type, history->type};
    if (x->type.shape.dims[1] != PIPPIN_UNKNOWN) types[JOINED].shape.dims[1] += history->type.shape.dims[1];
    return pippin_build_node(builder, "delay_line", PIPPIN_ARGS({"x", x}, {"history", history}, {"length", length}),
                             types, RESULTS);
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, HISTORY, 3, 3));
    int64_t rows = pippin_shape_from_end(&call->in[X]->shape, 2), kept = call->in[HISTORY]->shape.dims[1];
    int64_t width = call->in[HISTORY]->shape.dims[2];
    PIPPIN_TRY(pippin_check_shape(call, X, &PIPPIN_SHAPE(1, rows, width)));
    PIPPIN_TRY(pippin_check_shape(call, HISTORY, &PIPPIN_SHAPE(1, kept, width)));
    PIPPIN_TRY(pippin_set_result(call, JOINED, true, &PIPPIN_SHAPE(1, kept + rows, width)));
    return pippin_set_result(call, NEW_HISTORY, true, &call->in[HISTORY]->shape);
}

static int64_t length_of(const pippin_op_call *call) {
    return call->in[LENGTH] ? *pippin_ints(call->in[LENGTH]) : call->in[X]->shape.dims[1];
}

static void replay(const pippin_op_call *call, size_t rows) {
    const pippin_tensor *history = call->in[HISTORY];
    size_t size = pippin_count(history),
           taken = pippin_min(rows, (size_t)length_of(call)) * (size_t)history->shape.dims[2];
    size_t fresh = pippin_min(taken, size);
    pippin_copy_words(call->out[NEW_HISTORY].data, 0, history->data, fresh, size - fresh);
    pippin_copy_words(call->out[NEW_HISTORY].data, size - fresh, call->in[X]->data, taken - fresh, fresh);
}

static pippin_status run(pippin_op_call *call) {
    int64_t length = length_of(call), rows = call->in[X]->shape.dims[1];
    if (length < 0 || length > rows)
        return pippin_op_fail(call, "%lld of %lld rows cannot be real", (long long)length, (long long)rows);
    size_t size = pippin_count(call->in[HISTORY]);
    pippin_copy_words(call->out[JOINED].data, 0, call->in[HISTORY]->data, 0, size);
    pippin_copy_words(call->out[JOINED].data, size, call->in[X]->data, 0, pippin_count(call->in[X]));
    replay(call, (size_t)rows);
    return PIPPIN_OK;
}

static bool counts_up(const pippin_value *value, int64_t count) {
    if (!value || !value->data || value->type.dtype != PIPPIN_INT32 ||
        !pippin_shape_equal(&value->type.shape, &PIPPIN_SHAPE(count)))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (pippin_array_int(pippin_value_array(value), (size_t)i) != i) return false;
    return true;
}

static bool is_rows_of_floats(const pippin_value *value) {
    return value->type.shape.rank == 3 && value->type.shape.dims[0] == 1 && pippin_dtype_is_float(value->type.dtype);
}

static void fuse(pippin_builder *builder, pippin_node *node) {
    if (strcmp(node->op, "gather") != 0) return;
    const pippin_node *joined = pippin_match(pippin_node_arg(node, "x"), "concat");
    const pippin_node *indices = pippin_match(pippin_node_arg(node, "indices"), "add");
    if (!joined || !indices || !pippin_match_setting(node, "axis", 0, 1) ||
        !pippin_match_setting(node, "batch_dims", 0, 0) || !pippin_match_setting(joined, "axis", 0, 1) ||
        !pippin_match_setting(joined, "interleave", 0, 0))
        return;
    pippin_value *parts[2], *length = pippin_node_arg(indices, "y");
    size_t count = 0;
    for (size_t i = 0; i < joined->arg_count; i++) {
        if (strcmp(joined->args[i].name, "values") != 0) continue;
        if (count == PIPPIN_COUNT(parts) || !is_rows_of_floats(joined->args[i].value)) return;
        parts[count++] = joined->args[i].value;
    }
    if (count < PIPPIN_COUNT(parts) || !counts_up(pippin_node_arg(indices, "x"), parts[0]->type.shape.dims[1]) ||
        !pippin_shape_equal(&length->type.shape, &PIPPIN_SHAPE(1)))
        return;
    const pippin_node *fused = pippin_build_delay_line(builder, parts[1], parts[0], length);
    if (!fused) return;
    pippin_replace(joined->outputs[0], fused->outputs[JOINED]);
    pippin_replace(node->outputs[0], fused->outputs[NEW_HISTORY]);
}

static void lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *parts[] = {pippin_node_arg(node, "history"), pippin_node_arg(node, "x")};
    pippin_value *length = pippin_node_arg(node, "length");
    int64_t kept = pippin_shape_from_end(&parts[0]->type.shape, 2);
    if (kept < 1 || kept > INT16_MAX) return;
    int32_t *first = pippin_arena_new(&builder->graph->arena, int32_t, kept);
    for (int32_t i = 0; first && i < kept; i++) first[i] = i;
    pippin_value *counted =
        pippin_build_constant(builder, (pippin_type){.dtype = PIPPIN_INT32, .shape = PIPPIN_SHAPE(kept)}, first);
    pippin_value *indices =
        pippin_build_binary(builder, "add", counted, length ? length : pippin_build_size(builder, parts[1], 1));
    pippin_value *joined = pippin_build_concat(builder, parts, PIPPIN_COUNT(parts), 1);
    pippin_replace(node->outputs[NEW_HISTORY], pippin_build_gather(builder, joined, indices, 1));
    pippin_replace(node->outputs[JOINED], joined);
}

static const pippin_op_def ops[] = {
    {.name = "delay_line",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"history", PIPPIN_PARAM_FLOAT},
                {"length", PIPPIN_PARAM_INT | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_COMPOSITE,
     .outputs = RESULTS,
     .infer = infer,
     .run = run,
     .replay = replay,
     .fuse = fuse,
     .lower = lower},
};

const pippin_op_family pippin_ops_delay_line = {ops, PIPPIN_COUNT(ops)};
