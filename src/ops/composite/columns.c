/* columns(x, begin, end) is a slice of the last axis, and join_columns(x, y) a concat along it. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/walk.h"

enum { X, BEGIN, END, Y = 1 };

pippin_value *pippin_build_columns(pippin_builder *builder, pippin_value *x, int32_t begin, int32_t end) {
    if (!x) return NULL;
    pippin_type type = x->type;
    type.shape.dims[type.shape.rank - 1] = end - begin;
    return pippin_build(
        builder, "columns", type,
        PIPPIN_ARGS({"x", x}, {"begin", pippin_build_int(builder, begin)}, {"end", pippin_build_int(builder, end)}));
}

pippin_value *pippin_build_joined_columns(pippin_builder *builder, pippin_value *x, pippin_value *y) {
    if (!x || !y || !pippin_dtype_is_float(x->type.dtype) || !pippin_dtype_is_float(y->type.dtype)) return NULL;
    pippin_type type = x->type;
    type.shape.dims[type.shape.rank - 1] += pippin_shape_from_end(&y->type.shape, 1);
    return pippin_build(builder, "join_columns", type, PIPPIN_ARGS({"x", x}, {"y", y}));
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[X]->shape;
    int32_t begin = *pippin_ints(call->in[BEGIN]), end = *pippin_ints(call->in[END]);
    if (begin < 0 || begin > end || end > shape.dims[shape.rank - 1])
        return pippin_op_fail(call, "%s has no columns %d up to %d", pippin_shape_format(&shape).text, begin, end);
    shape.dims[shape.rank - 1] = end - begin;
    return pippin_set_result_shape(call, &shape);
}

static void copy_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    size_t stride = pippin_shape_from_end(&call->in[X]->shape, 1), width = pippin_shape_from_end(&call->out->shape, 1);
    for (size_t row = range->begin; row < range->end; row++)
        pippin_copy_words(call->out->data, row * width, call->in[X]->data,
                          row * stride + (size_t)*pippin_ints(call->in[BEGIN]), width);
}

static pippin_status run(pippin_op_call *call) { return pippin_parallel_rows(call, call->out, 1, copy_rows); }

/* Only slices of a projection's heads, which is how a gated attention parts its queries from their gates. */
static void fuse(pippin_builder *builder, pippin_node *node) {
    int64_t begin, end;
    for (size_t i = 0; i < node->output_count; i++) {
        pippin_value *x = pippin_match_columns(node->outputs[i], &begin, &end);
        if (!pippin_match(pippin_match_unary(x, "reshape"), "linear") || begin > end || end > INT32_MAX) continue;
        pippin_replace(node->outputs[i], pippin_build_columns(builder, x, (int32_t)begin, (int32_t)end));
    }
}

static pippin_status join_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[X]->shape;
    shape.dims[shape.rank - 1] = pippin_shape_from_end(&call->in[Y]->shape, 1);
    PIPPIN_TRY(pippin_check_shape(call, Y, &shape));
    shape.dims[shape.rank - 1] += pippin_shape_from_end(&call->in[X]->shape, 1);
    return pippin_set_result_shape(call, &shape);
}

static void join_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    size_t left = pippin_shape_from_end(&call->in[X]->shape, 1), right = pippin_shape_from_end(&call->in[Y]->shape, 1);
    for (size_t row = range->begin; row < range->end; row++) {
        pippin_copy_words(call->out->data, row * (left + right), call->in[X]->data, row * left, left);
        pippin_copy_words(call->out->data, row * (left + right) + left, call->in[Y]->data, row * right, right);
    }
}

static pippin_status join_run(pippin_op_call *call) { return pippin_parallel_rows(call, call->out, 1, join_rows); }

static const pippin_op_def ops[] = {
    {.name = "columns",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}, {"begin", PIPPIN_ONE_SIZE}, {"end", PIPPIN_ONE_SIZE}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .run = run,
     .inner_axes = 1,
     .fuse = fuse},
    {.name = "join_columns",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}, {"y", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = join_infer,
     .run = join_run,
     .inner_axes = 1},
};

const pippin_op_family pippin_ops_columns = {ops, PIPPIN_COUNT(ops)};
