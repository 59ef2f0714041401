#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "passes/layouts.h"
#include "passes/passes.h"

/* A declared type is the least precision, so these casts may go: between floats; widening integers; and narrowing a
 * shape to 16 bits, which exporters do to every size, although a context may have 32,768 slots. */
static pippin_value *simplify_cast(pippin_builder *builder, pippin_node *node) {
    (void)builder;
    pippin_value *x = pippin_node_arg(node, "x");
    pippin_dtype from = x->type.dtype, to = node->outputs[0]->type.dtype;
    if (pippin_dtype_is_float(from)) return pippin_dtype_is_float(to) ? x : NULL;
    if (!pippin_dtype_is_int(from) || !pippin_dtype_is_int(to)) return NULL;
    return to == PIPPIN_INT32 || (pippin_dtype_bits(to) == 16 && pippin_match(x, "shape")) ? x : NULL;
}

static pippin_value *simplify_identity(pippin_builder *builder, pippin_node *node) {
    (void)builder;
    return pippin_node_arg(node, "x");
}

/* Two reshapes that cancel would keep the transposes around them apart. */
static pippin_value *simplify_reshape(pippin_builder *builder, pippin_node *node) {
    (void)builder;
    const pippin_shape *shape = &node->outputs[0]->type.shape;
    pippin_value *x = pippin_match_unary(pippin_node_arg(node, "x"), "reshape");
    return x && pippin_shape_is_concrete(shape) && pippin_shape_equal(&x->type.shape, shape) ? x : NULL;
}

/* exp(x - max(x)) over its sum, as models for the Neural Engine spell it. */
static pippin_value *simplify_quotient(pippin_builder *builder, pippin_node *node) {
    pippin_value *weights = pippin_node_arg(node, "x");
    const pippin_node *shifted = pippin_match(pippin_match_unary(weights, "exp"), "sub");
    pippin_value *x = pippin_node_arg(shifted, "x");
    if (!x || !pippin_dtype_is_float(x->type.dtype) ||
        pippin_match_row_reduction(pippin_node_arg(shifted, "y"), "reduce_max") != x ||
        pippin_match_row_reduction(pippin_node_arg(node, "y"), "reduce_sum") != weights)
        return NULL;
    return pippin_build(builder, "softmax", x->type, PIPPIN_ARGS({"x", x}, {"axis", pippin_build_int(builder, -1)}));
}

static pippin_value *simplify_product(pippin_builder *builder, pippin_node *node) {
    pippin_value *x;
    const pippin_node *sigmoid = pippin_match_either(node, "sigmoid", &x);
    return sigmoid && pippin_node_arg(sigmoid, "x") == x ? pippin_build_unary(builder, "silu", x) : NULL;
}

static bool is_zeros(const pippin_value *value) {
    if (!value || !value->data || !pippin_dtype_is_float(value->type.dtype)) return false;
    for (size_t i = 0, size = pippin_dtype_bytes(value->type.dtype, pippin_shape_count(&value->type.shape)); i < size;
         i++)
        if (((const uint8_t *)value->data)[i]) return false;
    return true;
}

static pippin_value *without_zeros(pippin_value *bias) { return is_zeros(bias) ? NULL : bias; }

static pippin_value *simplify_linear(pippin_builder *builder, pippin_node *node) {
    if (!is_zeros(pippin_node_arg(node, "bias"))) return NULL;
    return pippin_build(builder, "linear", node->outputs[0]->type,
                        PIPPIN_ARGS({"x", pippin_node_arg(node, "x")}, {"weight", pippin_node_arg(node, "weight")}));
}

static bool is_weight(const pippin_value *value) {
    pippin_matrix_source source;
    return pippin_matrix_source_of(value, &source);
}

static pippin_value *simplify_matmul(pippin_builder *builder, pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x"), *weight = pippin_node_arg(node, "y");
    if (x->type.shape.rank < 2 || weight->type.shape.rank != 2 || !pippin_match_setting(node, "transpose_x", 0, 0) ||
        !is_weight(weight) || !pippin_dtype_is_float(x->type.dtype))
        return NULL;
    if (pippin_match_setting(node, "transpose_y", 0, 0))
        weight = pippin_build_transpose(builder, weight, (int32_t[]){1, 0});
    else if (!pippin_match_setting(node, "transpose_y", 0, 1))
        return NULL;
    return pippin_build_linear(builder, x, weight, NULL);
}

/* Whether a parameter is left out or holds nothing but `wanted`. */
static bool holds_only(const pippin_node *node, const char *name, int64_t wanted) {
    const pippin_value *value = pippin_node_arg(node, name);
    pippin_known_ints entries = {0};
    if (value && !pippin_match_ints(value, &entries)) return false;
    for (int i = 0; i < entries.count; i++)
        if (!entries.known[i] || entries.items[i] != wanted) return false;
    return true;
}

static bool is_fixed(const pippin_value *weight) {
    return (weight->data || (weight->producer && pippin_op_find(weight->producer->op)->flags & PIPPIN_OP_CONSTEXPR)) &&
           pippin_shape_is_concrete(&weight->type.shape) && pippin_shape_count(&weight->type.shape) &&
           pippin_shape_count(&weight->type.shape) <= INT32_MAX;
}

/* [outputs, inputs, taps...] as [outputs, taps * inputs]. Folding would keep two copies in fp32 of a plain constant. */
static pippin_value *build_patch_weight(pippin_builder *builder, pippin_value *weight) {
    const pippin_shape *shape = &weight->type.shape;
    size_t inputs = (size_t)shape->dims[1], taps = pippin_shape_product(shape, 2, shape->rank);
    pippin_type type = {weight->type.dtype, PIPPIN_SHAPE(shape->dims[0], (int64_t)(inputs * taps))};
    if (!weight->data || type.dtype != PIPPIN_FP16)
        return pippin_build_reshape(builder, pippin_build_channels_last(builder, weight), type.shape);
    uint16_t *halves = pippin_arena_new(&builder->graph->arena, uint16_t, pippin_shape_count(shape));
    builder->failed |= !halves;
    const char *from = weight->data;
    for (size_t output = 0; halves && output < (size_t)shape->dims[0]; output++)
        for (size_t input = 0; input < inputs; input++)
            for (size_t tap = 0; tap < taps; tap++, from += sizeof *halves)
                memcpy(&halves[(output * taps + tap) * inputs + input], from, sizeof *halves);
    return pippin_build_constant(builder, type, halves);
}

static pippin_value *build_patch_linear(pippin_builder *builder, const pippin_node *conv, pippin_value *bias) {
    pippin_value *weight = pippin_node_arg(conv, "weight");
    pippin_type type = conv->outputs[0]->type;
    int32_t sizes[PIPPIN_MAX_RANK];
    for (int axis = 0, rank = type.shape.rank; axis < rank; axis++) {
        sizes[axis] = (int32_t)weight->type.shape.dims[axis];
        if (axis) type.shape.dims[axis] = conv->outputs[0]->type.shape.dims[axis + 1 < rank ? axis + 1 : 1];
    }
    pippin_value *x = pippin_build_channels_last(builder, pippin_node_arg(conv, "x"));
    return pippin_build(
        builder, "patch_linear", type,
        PIPPIN_ARGS({"x", x}, {"weight", build_patch_weight(builder, weight)}, {"bias", bias},
                    {"strides", pippin_node_arg(conv, "strides")}, {"pad_type", pippin_node_arg(conv, "pad_type")},
                    {"pad", pippin_node_arg(conv, "pad")}, {"dilations", pippin_node_arg(conv, "dilations")},
                    {"weight_shape", pippin_build_ints(builder, sizes, type.shape.rank)}));
}

static bool has_one_fixed_weight(const pippin_node *conv) {
    const pippin_value *weight = pippin_node_arg(conv, "weight");
    int rank = pippin_node_arg(conv, "x")->type.shape.rank;
    return rank >= 3 && weight->type.shape.rank == rank && conv->outputs[0]->type.shape.rank == rank &&
           is_fixed(weight) && holds_only(conv, "groups", 1);
}

static bool is_pointwise(const pippin_node *conv) {
    const pippin_value *bias = pippin_node_arg(conv, "bias");
    return is_weight(pippin_node_arg(conv, "weight")) && (!bias || bias->data) && holds_only(conv, "strides", 1) &&
           holds_only(conv, "pad", 0);
}

/* A 1x1 convolution is `linear` over the channels, and a wider one the same over patches. */
static pippin_value *simplify_conv(pippin_builder *builder, pippin_node *node) {
    if (!has_one_fixed_weight(node)) return NULL;
    pippin_value *bias = without_zeros(pippin_node_arg(node, "bias"));
    if (!is_pointwise(node)) return pippin_build_channels_first(builder, build_patch_linear(builder, node, bias));
    pippin_value *x = pippin_build_channels_last(builder, pippin_node_arg(node, "x"));
    return pippin_build_channels_first(builder, pippin_build_linear(builder, x, pippin_node_arg(node, "weight"), bias));
}

static void pointwise_as_linear(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    if (!strcmp(node->op, "conv") && is_pointwise(node) &&
        pippin_node_arg(node, "x")->type.dtype == node->outputs[0]->type.dtype)
        pippin_replace(node->outputs[0], simplify_conv(builder, node));
}

pippin_status pippin_pointwise_as_linear(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    return pippin_rewrite(graph, function, pointwise_as_linear, NULL, err);
}

static const struct {
    const char *op;
    pippin_value *(*simplify)(pippin_builder *builder, pippin_node *node); /* The better value, or NULL. */
} rules[] = {
    {"cast", simplify_cast},   {"identity", simplify_identity}, {"transpose", pippin_simplify_transpose},
    {"mul", simplify_product}, {"linear", simplify_linear},     {"matmul", simplify_matmul},
    {"conv", simplify_conv},   {"real_div", simplify_quotient}, {"reshape", simplify_reshape},
};

static void canonicalize(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    for (size_t i = 0; i < PIPPIN_COUNT(rules); i++)
        if (!strcmp(node->op, rules[i].op)) pippin_replace(node->outputs[0], rules[i].simplify(builder, node));
    if (node->output_count == 1 && !node->outputs[0]->replacement)
        pippin_replace(node->outputs[0], pippin_keep_channels_last(builder, node));
}

pippin_status pippin_canonicalize(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    return pippin_rewrite(graph, function, canonicalize, NULL, err);
}
