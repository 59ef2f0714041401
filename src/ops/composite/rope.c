/* Rotary position embedding (RoPE). rope(x, cos, sin) rotates the first R elements of the last axis, R being the width
 * of cos and sin, which broadcast over the other axes. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/walk.h"

enum { X, COS, SIN };

pippin_value *pippin_build_rope(pippin_builder *builder, pippin_value *x, pippin_rotation rotation) {
    return pippin_build(builder, "rope", pippin_type_of(x),
                        PIPPIN_ARGS({"x", x}, {"cos", rotation.cos}, {"sin", rotation.sin}));
}

/* Whether angles of this shape can turn `x`. Unknown dimensions are given the benefit of the doubt. */
static bool angles_fit(const pippin_shape *x, const pippin_shape *angles) {
    int64_t width = pippin_shape_from_end(angles, 1);
    if (angles->rank < 1 || angles->rank > x->rank || width < 2 || width % 2 || width > pippin_shape_from_end(x, 1))
        return false;
    for (int n = 2; n <= angles->rank; n++) {
        int64_t size = pippin_shape_from_end(angles, n), wanted = pippin_shape_from_end(x, n);
        if (size != 1 && size != wanted && size != PIPPIN_UNKNOWN && wanted != PIPPIN_UNKNOWN) return false;
    }
    return true;
}

static pippin_status rope_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_shape(call, SIN, &call->in[COS]->shape));
    if (!angles_fit(&call->in[X]->shape, &call->in[COS]->shape))
        return pippin_op_fail(call, "angles of shape %s cannot rotate %s",
                              pippin_shape_format(&call->in[COS]->shape).text,
                              pippin_shape_format(&call->in[X]->shape).text);
    return pippin_infer_like_first(call);
}

/* The row of the angles that a row of `x` reads. */
static size_t angle_row(const pippin_shape *x, const pippin_shape *angles, size_t row) {
    size_t found = 0, stride = 1;
    for (int n = 2; n <= angles->rank && row; n++) {
        size_t size = pippin_shape_from_end(x, n), own = pippin_shape_from_end(angles, n);
        if (own != 1) found += row % size * stride;
        stride *= own;
        row /= size;
    }
    return found;
}

static void rotate_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    const pippin_shape *shape = &call->out->shape, *angles = &call->in[COS]->shape;
    size_t width = pippin_shape_from_end(shape, 1), turned = pippin_shape_from_end(angles, 1);
    size_t sharing = pippin_shape_from_end(angles, 2) == 1 ? pippin_shape_from_end(shape, 2) : 1; /* A token's heads. */
    for (size_t row = range->begin; row < range->end;) {
        size_t at = angle_row(shape, angles, row) * turned;
        for (size_t stop = pippin_min(range->end, (row / sharing + 1) * sharing); row < stop; row++) {
            const float *x = pippin_floats(call->in[X]) + row * width;
            float *out = pippin_floats(call->out) + row * width;
            call->compute->kernels.vector.rope(x, pippin_floats(call->in[COS]) + at, pippin_floats(call->in[SIN]) + at,
                                               out, turned);
            if (turned < width) memcpy(out + turned, x + turned, (width - turned) * sizeof *x);
        }
    }
}

static pippin_status rope_run(pippin_op_call *call) { return pippin_parallel_rows(call, call->out, 1, rotate_rows); }

/* The x of (-second half of x, first half of x). */
static pippin_value *match_turned_halves(const pippin_node *joined) {
    pippin_value *parts[2];
    int64_t begin[2], end[2];
    double sign;
    if (!pippin_match_halves(joined, parts)) return NULL;
    pippin_value *x = pippin_match_columns(parts[1], &begin[0], &end[0]);
    if (!x || pippin_match_columns(pippin_match_with_number(parts[0], "mul", &sign), &begin[1], &end[1]) != x)
        return NULL;
    int64_t width = pippin_shape_from_end(&x->type.shape, 1);
    return sign == -1 && !begin[0] && 2 * end[0] == width && begin[1] == end[0] && end[1] == width ? x : NULL;
}

static pippin_value *fuse_terms(pippin_builder *builder, const pippin_value *straight, const pippin_value *turned) {
    pippin_rotation rotation;
    pippin_value *x = match_turned_halves(pippin_match_either(pippin_match(turned, "mul"), "concat", &rotation.sin));
    const pippin_node *product = pippin_match(straight, "mul");
    pippin_value *left = pippin_node_arg(product, "x"), *right = pippin_node_arg(product, "y");
    if (!x || (left != x && right != x) || !pippin_dtype_is_float(x->type.dtype)) return NULL;
    rotation.cos = left == x ? right : left;
    const pippin_shape *angles = &rotation.cos->type.shape;
    bool fits = angles_fit(&x->type.shape, angles) && pippin_shape_equal(angles, &rotation.sin->type.shape) &&
                pippin_shape_from_end(angles, 1) == pippin_shape_from_end(&x->type.shape, 1);
    return fits ? pippin_build_rope(builder, x, rotation) : NULL;
}

/* A rotated head of the last axis, joined with its untouched rest. */
static pippin_value *fuse_partial(pippin_builder *builder, const pippin_node *joined) {
    pippin_value *parts[2];
    int64_t begin[2], end[2];
    if (!pippin_match_halves(joined, parts)) return NULL;
    const pippin_node *rope = pippin_match(parts[0], "rope");
    pippin_value *x = pippin_match_columns(pippin_node_arg(rope, "x"), &begin[0], &end[0]);
    if (!x || pippin_match_columns(parts[1], &begin[1], &end[1]) != x) return NULL;
    if (begin[0] || begin[1] != end[0] || end[1] != pippin_shape_from_end(&x->type.shape, 1)) return NULL;
    return pippin_build_rope(builder, x, (pippin_rotation){pippin_node_arg(rope, "cos"), pippin_node_arg(rope, "sin")});
}

static void rope_fuse(pippin_builder *builder, pippin_node *node) {
    if (!strcmp(node->op, "concat")) pippin_replace(node->outputs[0], fuse_partial(builder, node));
    if (strcmp(node->op, "add") != 0) return;
    pippin_value *x = pippin_node_arg(node, "x"), *y = pippin_node_arg(node, "y"), *fused = fuse_terms(builder, x, y);
    pippin_replace(node->outputs[0], fused ? fused : fuse_terms(builder, y, x));
}

static void rope_lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *whole = pippin_node_arg(node, "x"), *cos = pippin_node_arg(node, "cos"),
                 *sin = pippin_node_arg(node, "sin");
    int32_t width = (int32_t)pippin_shape_from_end(&whole->type.shape, 1);
    int32_t turned = (int32_t)pippin_shape_from_end(&cos->type.shape, 1);
    pippin_value *x = turned < width ? pippin_build_slice(builder, whole, -1, 0, turned) : whole;
    pippin_value *second = pippin_build_slice(builder, x, -1, turned / 2, turned), *parts[2];
    parts[0] = pippin_build_binary(builder, "mul", second, pippin_build_float(builder, whole->type.dtype, -1));
    parts[1] = pippin_build_slice(builder, x, -1, 0, turned / 2);
    pippin_value *crossed = pippin_build_binary(builder, "mul", pippin_build_concat(builder, parts, 2, -1), sin);
    parts[0] = pippin_build_binary(builder, "add", pippin_build_binary(builder, "mul", x, cos), crossed);
    if (turned < width) parts[1] = pippin_build_slice(builder, whole, -1, turned, width);
    pippin_replace(node->outputs[0], turned < width ? pippin_build_concat(builder, parts, 2, -1) : parts[0]);
}

static const pippin_op_def ops[] = {
    {.name = "rope",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS},
                {"cos", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS},
                {"sin", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = rope_infer,
     .run = rope_run,
     .inner_axes = 1,
     .fuse = rope_fuse,
     .lower = rope_lower},
};

const pippin_op_family pippin_ops_rope = {ops, PIPPIN_COUNT(ops)};
