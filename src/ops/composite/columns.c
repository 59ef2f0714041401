/* columns(x, begin, end) is a slice of the last axis. Unlike MIL's slices it is row-wise, so demand passes through. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/walk.h"

enum { X, BEGIN, END };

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
        pippin_replace(node->outputs[i],
                       pippin_build(builder, "columns", node->outputs[i]->type,
                                    PIPPIN_ARGS({"x", x}, {"begin", pippin_build_int(builder, (int32_t)begin)},
                                                {"end", pippin_build_int(builder, (int32_t)end)})));
    }
}

static const pippin_op_def ops[] = {
    {.name = "columns",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}, {"begin", PIPPIN_ONE_SIZE}, {"end", PIPPIN_ONE_SIZE}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .run = run,
     .inner_axes = 1,
     .fuse = fuse},
};

const pippin_op_family pippin_ops_columns = {ops, PIPPIN_COUNT(ops)};
