#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"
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

static pippin_value *simplify_transpose(pippin_builder *builder, pippin_node *node) {
    int32_t outer[PIPPIN_MAX_RANK], inner[PIPPIN_MAX_RANK];
    pippin_value *middle = pippin_match_transpose(node->outputs[0], outer), *x = pippin_match_transpose(middle, inner);
    if (!x) return NULL;
    bool unchanged = true;
    for (int axis = 0; axis < x->type.shape.rank; axis++) {
        outer[axis] = inner[outer[axis]];
        unchanged &= outer[axis] == axis;
    }
    return unchanged ? x : pippin_build_transpose(builder, x, outer);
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

/* A 1x1 convolution is `linear` over the channels. */
static pippin_value *simplify_conv(pippin_builder *builder, pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x"), *weight = pippin_node_arg(node, "weight");
    pippin_value *bias = without_zeros(pippin_node_arg(node, "bias"));
    int rank = x->type.shape.rank;
    if (rank < 3 || weight->type.shape.rank != rank || !is_weight(weight) || (bias && !bias->data) ||
        !holds_only(node, "strides", 1) || !holds_only(node, "pad", 0) || !holds_only(node, "groups", 1))
        return NULL;
    int32_t channels_last[PIPPIN_MAX_RANK] = {0}, channels_first[PIPPIN_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++) {
        channels_last[axis] = axis == rank - 1 ? 1 : axis + 1;
        channels_first[channels_last[axis]] = axis;
    }
    pippin_value *rows = pippin_build_transpose(builder, x, channels_last);
    return pippin_build_transpose(builder, pippin_build_linear(builder, rows, weight, bias), channels_first);
}

static const struct {
    const char *op;
    pippin_value *(*simplify)(pippin_builder *builder, pippin_node *node); /* The better value, or NULL. */
} rules[] = {
    {"cast", simplify_cast},   {"identity", simplify_identity}, {"transpose", simplify_transpose},
    {"mul", simplify_product}, {"linear", simplify_linear},     {"matmul", simplify_matmul},
    {"conv", simplify_conv},
};

static void canonicalize(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    for (size_t i = 0; i < PIPPIN_COUNT(rules); i++)
        if (!strcmp(node->op, rules[i].op)) pippin_replace(node->outputs[0], rules[i].simplify(builder, node));
}

pippin_status pippin_canonicalize(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    return pippin_rewrite(graph, function, canonicalize, NULL, err);
}
