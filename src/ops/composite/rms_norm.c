/* rms_norm(x, gain, epsilon) = x / sqrt(mean(x^2) + epsilon) * gain, over the last axis. */
#include <math.h>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/walk.h"

enum { X, GAIN, EPSILON };

pippin_value *pippin_build_rms_norm(pippin_builder *builder, pippin_value *x, pippin_value *gain, float epsilon) {
    return pippin_build(
        builder, "rms_norm", pippin_type_of(x),
        PIPPIN_ARGS({"x", x}, {"gain", gain}, {"epsilon", pippin_build_float(builder, PIPPIN_FP32, epsilon)}));
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    size_t width = pippin_shape_from_end(&call->in[X]->shape, 1);
    if (call->in[GAIN] && pippin_count(call->in[GAIN]) != width)
        return pippin_op_fail(call, "the gain has %zu elements for rows of %zu", pippin_count(call->in[GAIN]), width);
    return pippin_infer_like_first(call);
}

static void norm_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    size_t width = pippin_shape_from_end(&call->out->shape, 1);
    const float *gain = call->in[GAIN] ? pippin_floats(call->in[GAIN]) : NULL;
    for (size_t row = range->begin; row < range->end; row++)
        call->compute->kernels.vector.rms_norm(pippin_floats(call->in[X]) + row * width, gain,
                                               *pippin_floats(call->in[EPSILON]),
                                               pippin_floats(call->out) + row * width, width);
}

static pippin_status run(pippin_op_call *call) { return pippin_parallel_rows(call, call->out, 1, norm_rows); }

/* x / m, with m = max(max |x|, root) and `term` = (root / m)^2: the form that `lower` writes. */
static pippin_value *match_rescaled(const pippin_value *scaled, const pippin_value *term, double *epsilon) {
    const pippin_node *division = pippin_match(scaled, "real_div"),
                      *ratio = pippin_match(pippin_match_square(term), "real_div");
    pippin_value *x = pippin_node_arg(division, "x"), *m = pippin_node_arg(division, "y");
    double root, floor;
    if (!x || pippin_node_arg(ratio, "y") != m || !pippin_match_number(pippin_node_arg(ratio, "x"), &root)) return NULL;
    pippin_value *largest = pippin_match_with_number(m, "maximum", &floor);
    if (pippin_match_unary(pippin_match_row_reduction(largest, "reduce_max"), "abs") != x || !(floor > 0)) return NULL;
    *epsilon = root * root;
    return x;
}

/* The input of a norm that scales `x` by the root of `sum`, which is mean(x^2) + epsilon. */
static pippin_value *match_sum(pippin_value *x, const pippin_value *sum, double *epsilon) {
    pippin_value *term;
    const pippin_node *mean = pippin_match_either(pippin_match(sum, "add"), "reduce_mean", &term);
    if (!mean || pippin_match_square(pippin_match_row_reduction(mean->outputs[0], "reduce_mean")) != x) return NULL;
    return pippin_match_number(term, epsilon) ? x : match_rescaled(x, term, epsilon);
}

static pippin_value *match_product(const pippin_node *product, double *epsilon) {
    pippin_value *x;
    const pippin_node *root = pippin_match_either(product, "rsqrt", &x);
    const pippin_value *guard = pippin_node_arg(root, "epsilon");
    double added = 1e-12;
    if (!root || (guard && !pippin_match_number(guard, &added))) return NULL;
    pippin_value *input = match_sum(x, pippin_node_arg(root, "x"), epsilon);
    if (input == x) *epsilon += added;
    return input == x || added < 1e-9 ? input : NULL; /* After rescaling, the mean is far above such a guard. */
}

/* The first half of layer_norm over x joined with -x, whose mean is zero: the Neural Engine's spelling. */
static pippin_value *match_doubled(const pippin_value *half, double *epsilon) {
    int64_t begin, end;
    double sign;
    const pippin_node *norm = pippin_match(pippin_match_columns(half, &begin, &end), "layer_norm");
    const pippin_node *joined = pippin_match(pippin_node_arg(norm, "x"), "concat");
    pippin_value *parts[2];
    if (!pippin_match_halves(joined, parts) || pippin_node_arg(norm, "gamma") || pippin_node_arg(norm, "beta"))
        return NULL;
    const pippin_shape *shape = &parts[0]->type.shape;
    const pippin_value *given = pippin_node_arg(norm, "epsilon");
    *epsilon = 1e-5;
    bool matches = !begin && end == pippin_shape_from_end(shape, 1) &&
                   pippin_match_last_axis(norm, "axes", shape->rank) &&
                   pippin_match_with_number(parts[1], "mul", &sign) == parts[0] && sign == -1 &&
                   (!given || pippin_match_number(given, epsilon));
    return matches ? parts[0] : NULL;
}

/* The Neural Engine keeps a token as [1, channels, 1, 1], so the channels are a row in all but shape. */
static pippin_value *fuse_column(pippin_builder *builder, const pippin_node *product) {
    pippin_value *x, *term;
    const pippin_node *root = pippin_match_either(product, "rsqrt", &x);
    const pippin_node *mean =
        pippin_match_either(pippin_match(pippin_node_arg(root, "x"), "add"), "reduce_mean", &term);
    const pippin_value *guard = pippin_node_arg(root, "epsilon");
    double epsilon, added = 1e-12;
    int axis;
    if (!mean || pippin_match_square(pippin_node_arg(mean, "x")) != x ||
        !pippin_match_setting(mean, "keep_dims", 0, 1) || !pippin_match_number(term, &epsilon) ||
        (guard && !pippin_match_number(guard, &added)))
        return NULL;
    const pippin_shape *shape = &x->type.shape;
    if (!pippin_shape_is_concrete(shape) || !pippin_match_axis(mean, "axes", shape->rank, &axis) ||
        shape->dims[axis] > INT32_MAX || (int64_t)pippin_shape_count(shape) != shape->dims[axis])
        return NULL;
    pippin_value *row = pippin_build_reshape(builder, x, PIPPIN_SHAPE(1, shape->dims[axis]));
    return pippin_build_reshape(builder, pippin_build_rms_norm(builder, row, NULL, (float)(epsilon + added)), *shape);
}

static void fuse_gain(pippin_builder *builder, pippin_node *product) {
    pippin_value *gain;
    const pippin_node *norm = pippin_match_either(product, "rms_norm", &gain);
    if (!norm || pippin_node_arg(norm, "gain") || !pippin_dtype_is_float(gain->type.dtype)) return;
    const pippin_shape *shape = &gain->type.shape;
    int64_t width = pippin_shape_from_end(&norm->outputs[0]->type.shape, 1);
    if (!pippin_shape_is_concrete(shape) || pippin_shape_from_end(shape, 1) != width ||
        (int64_t)pippin_shape_count(shape) != width)
        return;
    pippin_replace(product->outputs[0], pippin_build(builder, "rms_norm", norm->outputs[0]->type,
                                                     PIPPIN_ARGS({"x", pippin_node_arg(norm, "x")}, {"gain", gain},
                                                                 {"epsilon", pippin_node_arg(norm, "epsilon")})));
}

static void fuse(pippin_builder *builder, pippin_node *node) {
    if (!node->output_count || !pippin_dtype_is_float(node->outputs[0]->type.dtype)) return;
    double epsilon = 0;
    pippin_value *x;
    if (!strcmp(node->op, "mul")) {
        fuse_gain(builder, node);
        x = match_product(node, &epsilon);
        if (!x) pippin_replace(node->outputs[0], fuse_column(builder, node));
    } else if (!strcmp(node->op, "real_div")) {
        x = match_sum(pippin_node_arg(node, "x"), pippin_match_unary(pippin_node_arg(node, "y"), "sqrt"), &epsilon);
    } else {
        x = match_doubled(node->outputs[0], &epsilon);
    }
    if (x) pippin_replace(node->outputs[0], pippin_build_rms_norm(builder, x, NULL, (float)epsilon));
}

static pippin_value *reduce_row(pippin_builder *builder, const char *op, pippin_value *x) {
    pippin_type type = pippin_type_of(x);
    if (x) type.shape.dims[type.shape.rank - 1] = 1;
    return pippin_build(
        builder, op, type,
        PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(builder, -1)}, {"keep_dims", pippin_build_bool(builder, true)}));
}

/* Squares overflow fp16 from 256 on, and small ones vanish. So the row is divided by m = max(max |x|, sqrt(epsilon))
 * first, and epsilon by m^2: the same function, with every term between 0 and 1. */
static void lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x"), *gain = pippin_node_arg(node, "gain");
    double epsilon;
    if (!pippin_match_number(pippin_node_arg(node, "epsilon"), &epsilon)) return;
    pippin_value *root = pippin_build_float(builder, x->type.dtype, fmaxf((float)sqrt(epsilon), 0x1p-24f));
    pippin_value *largest = reduce_row(builder, "reduce_max", pippin_build_unary(builder, "abs", x));
    pippin_value *m = pippin_build_binary(builder, "maximum", largest, root);
    pippin_value *scaled = pippin_build_binary(builder, "real_div", x, m);
    pippin_value *mean = reduce_row(builder, "reduce_mean", pippin_build_binary(builder, "mul", scaled, scaled));
    pippin_value *ratio = pippin_build_binary(builder, "real_div", root, m);
    pippin_value *sum = pippin_build_binary(builder, "add", mean, pippin_build_binary(builder, "mul", ratio, ratio));
    pippin_value *factor =
        pippin_build(builder, "rsqrt", pippin_type_of(sum),
                     PIPPIN_ARGS({"x", sum}, {"epsilon", pippin_build_float(builder, PIPPIN_FP32, 1e-12f)}));
    pippin_value *normed = pippin_build_binary(builder, "mul", scaled, factor);
    if (gain)
        normed = pippin_build_binary(builder, "mul", normed, pippin_build_converted(builder, gain, x->type.dtype));
    pippin_replace(node->outputs[0], normed);
}

static const pippin_op_def ops[] = {
    {.name = "rms_norm",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS},
                {"gain", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"epsilon", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_SCALAR}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .run = run,
     .inner_axes = 1,
     .fuse = fuse,
     .lower = lower},
};

const pippin_op_family pippin_ops_rms_norm = {ops, PIPPIN_COUNT(ops)};
