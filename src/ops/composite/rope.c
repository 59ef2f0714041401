/* Rotary position embedding (RoPE). rope(x, cos, sin) rotates the first R elements of the last axis, R being the width
 * of cos and sin, which broadcast over the other axes. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composite/heads.h"
#include "ops/composites.h"
#include "ops/strided.h"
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

static pippin_value *build_swapped_with_last(pippin_builder *builder, pippin_value *x, int axis) {
    int32_t perm[PIPPIN_MAX_RANK], last = pippin_type_of(x).shape.rank - 1;
    for (int32_t i = 0; i <= last; i++) perm[i] = i == axis ? last : i == last ? axis : i;
    return axis == last ? x : pippin_build_transpose(builder, x, perm);
}

/* Whether `parts` are the negated second half of x along an axis, and its first half. */
static bool are_turned_halves(const pippin_value *x, pippin_value *const parts[2], int axis) {
    const pippin_shape *shape = &x->type.shape;
    pippin_shape half = *shape;
    pippin_strided all = pippin_strided_of(x);
    double sign;
    const pippin_value *second = pippin_match_with_number(parts[0], "mul", &sign);
    if (!second || sign != -1 || axis >= shape->rank) return false;
    int64_t middle = half.dims[axis] /= 2;
    return pippin_shape_equal(&parts[0]->type.shape, &half) && pippin_shape_equal(&parts[1]->type.shape, &half) &&
           pippin_strided_equal(pippin_strided_of(parts[1]), pippin_strided_range(all, shape, axis, 0, middle)) &&
           pippin_strided_equal(pippin_strided_of(second),
                                pippin_strided_range(all, shape, axis, middle, shape->dims[axis]));
}

/* The same terms along any axis, where the shapes are fixed. The Neural Engine keeps a head's elements on axis 1. */
static pippin_value *fuse_terms_on_axis(pippin_builder *builder, const pippin_value *straight,
                                        const pippin_value *turned) {
    pippin_rotation rotation;
    pippin_value *parts[2];
    int axis;
    const pippin_node *joined = pippin_match_either(pippin_match(turned, "mul"), "concat", &rotation.sin);
    const pippin_node *product = pippin_match(straight, "mul");
    if (!product || pippin_match_parts(joined, parts, 2, &axis) != 2) return NULL;
    bool left = are_turned_halves(pippin_node_arg(product, "x"), parts, axis);
    pippin_value *x = pippin_node_arg(product, left ? "x" : "y");
    rotation.cos = pippin_node_arg(product, left ? "y" : "x");
    const pippin_shape *angles = &rotation.cos->type.shape;
    if (!are_turned_halves(x, parts, axis) || !pippin_dtype_is_float(x->type.dtype) ||
        angles->rank != x->type.shape.rank || angles->dims[axis] != x->type.shape.dims[axis] ||
        !pippin_shape_equal(angles, &rotation.sin->type.shape))
        return NULL;
    x = build_swapped_with_last(builder, x, axis);
    rotation.cos = build_swapped_with_last(builder, rotation.cos, axis);
    rotation.sin = build_swapped_with_last(builder, rotation.sin, axis);
    if (builder->failed || !angles_fit(&x->type.shape, &rotation.cos->type.shape)) return NULL;
    return build_swapped_with_last(builder, pippin_build_rope(builder, x, rotation), axis);
}

/* The two parts of (a + i b) (cos + i sin). */
typedef struct {
    pippin_value *a, *b, *cos, *sin;
} complex_product;

static bool is_product(const pippin_value *value, const pippin_value *a, const pippin_value *b) {
    const pippin_node *product = pippin_match(value, "mul");
    const pippin_value *x = pippin_node_arg(product, "x"), *y = pippin_node_arg(product, "y");
    return (x == a && y == b) || (x == b && y == a);
}

/* Products commute, so `order` says which operands are taken for the angles. */
static bool match_complex_product(pippin_value *const parts[2], int order, complex_product *out) {
    const pippin_node *real = pippin_match(parts[0], "sub"), *imaginary = pippin_match(parts[1], "add");
    const pippin_node *first = pippin_match(pippin_node_arg(real, "x"), "mul");
    const pippin_node *second = pippin_match(pippin_node_arg(real, "y"), "mul");
    if (!first || !second || !imaginary) return false;
    *out = (complex_product){.a = pippin_node_arg(first, order ? "y" : "x"),
                             .cos = pippin_node_arg(first, order ? "x" : "y"),
                             .b = pippin_node_arg(second, order ? "y" : "x"),
                             .sin = pippin_node_arg(second, order ? "x" : "y")};
    const pippin_value *x = pippin_node_arg(imaginary, "x"), *y = pippin_node_arg(imaginary, "y");
    const pippin_shape *shape = &out->a->type.shape, *angles = &out->cos->type.shape;
    return ((is_product(x, out->b, out->cos) && is_product(y, out->a, out->sin)) ||
            (is_product(y, out->b, out->cos) && is_product(x, out->a, out->sin))) &&
           pippin_dtype_is_float(out->a->type.dtype) && angles->rank &&
           pippin_shape_equal(angles, &out->sin->type.shape) &&
           pippin_shape_from_end(angles, 1) == pippin_shape_from_end(shape, 1);
}

static pippin_value *build_complex_product(pippin_builder *builder, pippin_value *x, const complex_product *product) {
    pippin_rotation rotation;
    rotation.cos = pippin_build_concat(builder, (pippin_value *[]){product->cos, product->cos}, 2, -1);
    rotation.sin = pippin_build_concat(builder, (pippin_value *[]){product->sin, product->sin}, 2, -1);
    bool fits = x && !builder->failed && angles_fit(&x->type.shape, &rotation.cos->type.shape);
    return fits ? pippin_build_rope(builder, x, rotation) : NULL;
}

/* (a cos - b sin, b cos + a sin), where a and b are the first two runs of x, and each angle is given once. */
static pippin_value *fuse_halves(pippin_builder *builder, const pippin_node *joined) {
    pippin_value *parts[2];
    complex_product product;
    for (int order = 0; order < 2 && pippin_match_halves(joined, parts); order++) {
        int64_t begin[2], end[2];
        pippin_value *x =
            match_complex_product(parts, order, &product) ? pippin_match_columns(product.a, &begin[0], &end[0]) : NULL;
        if (!x || pippin_match_columns(product.b, &begin[1], &end[1]) != x || begin[0] || begin[1] != end[0] ||
            end[1] != 2 * end[0] || end[1] > INT32_MAX)
            continue;
        if (end[1] < pippin_shape_from_end(&x->type.shape, 1))
            x = pippin_build_slice(builder, x, -1, 0, (int32_t)end[1]);
        return build_complex_product(builder, x, &product);
    }
    return NULL;
}

/* The two values whose elements a node puts in turn along the last axis. */
static bool match_interleaved(const pippin_node *node, pippin_value *parts[2]) {
    size_t count = 0;
    for (size_t i = 0; i < node->arg_count; i++)
        if (!strcmp(node->args[i].name, "values") && count++ < 2) parts[count - 1] = node->args[i].value;
    const pippin_shape *shape = &node->outputs[0]->type.shape;
    if (count != 2 || !pippin_match_last_axis(node, "axis", shape->rank) ||
        (pippin_shape_from_end(shape, 1) != 2 && !pippin_match_setting(node, "interleave", 0, 1)))
        return false;
    for (int i = 0; i < 2; i++) parts[i] = pippin_match_reshaped(parts[i]);
    return true;
}

/* The same on adjacent pairs. The pairs are parted into halves, rotated, and paired again. */
static pippin_value *fuse_pairs(pippin_builder *builder, const pippin_node *joined) {
    pippin_value *parts[2];
    complex_product product;
    for (int order = 0; order < 2 && match_interleaved(joined, parts); order++) {
        if (!match_complex_product(parts, order, &product)) continue;
        pippin_shape shape = product.a->type.shape;
        pippin_strided a = pippin_strided_of(product.a), b = pippin_strided_of(product.b);
        int64_t size = pippin_strided_size(a), half = pippin_shape_from_end(&shape, 1);
        if (!shape.rank || !pippin_shape_equal(&shape, &product.b->type.shape) ||
            pippin_strided_size(pippin_strided_of(joined->outputs[0])) != 2 * size ||
            !pippin_strided_equal(a, PIPPIN_STRIDED(a.root, 0, {size, 2})) ||
            !pippin_strided_equal(b, PIPPIN_STRIDED(a.root, 1, {size, 2})))
            continue;
        shape.dims[shape.rank - 1] *= 2;
        pippin_value *x =
            pippin_build_strided(builder, PIPPIN_STRIDED(a.root, 0, {size / half, 2 * half}, {2, 1}, {half, 2}), shape);
        x = build_complex_product(builder, x, &product);
        return pippin_build_strided(builder, PIPPIN_STRIDED(x, 0, {size / half, 2 * half}, {half, 1}, {2, half}),
                                    joined->outputs[0]->type.shape);
    }
    return NULL;
}

static pippin_value *fuse_heads(pippin_builder *builder, const pippin_node *joined) {
    pippin_heads heads;
    pippin_value *all = pippin_match_heads(joined, "rope", &heads) ? pippin_build_joined_heads(builder, &heads) : NULL;
    return pippin_match(all, "rope") ? pippin_build_reshape(builder, all, joined->outputs[0]->type.shape) : NULL;
}

static void rope_fuse(pippin_builder *builder, pippin_node *node) {
    pippin_value *fused = NULL;
    if (!strcmp(node->op, "add")) {
        pippin_value *x = pippin_node_arg(node, "x"), *y = pippin_node_arg(node, "y");
        fused = fuse_terms(builder, x, y);
        if (!fused) fused = fuse_terms(builder, y, x);
        if (!fused) fused = fuse_terms_on_axis(builder, x, y);
        if (!fused) fused = fuse_terms_on_axis(builder, y, x);
    } else if (!strcmp(node->op, "concat")) {
        fused = fuse_partial(builder, node);
        if (!fused) fused = fuse_halves(builder, node);
        if (!fused) fused = fuse_pairs(builder, node);
        if (!fused) fused = fuse_heads(builder, node);
    } else if (!strcmp(node->op, "stack")) {
        fused = fuse_pairs(builder, node);
    }
    if (fused) pippin_replace(node->outputs[0], fused);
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
