#include "export/neural_engine.h"

#include "export/plain.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composite/attention.h"
#include "passes/passes.h"

static const int32_t swap_last[] = {0, 2, 1};

pippin_quantize pippin_marked_format(const pippin_value *matrix) {
    double format = PIPPIN_QUANTIZE_NONE;
    pippin_match_number(pippin_node_arg(matrix->producer, "format"), &format);
    return (pippin_quantize)format;
}

pippin_value *pippin_build_matrix_rows(pippin_builder *builder, const pippin_value *matrix, int64_t first,
                                       pippin_shape shape, pippin_quantize format) {
    const pippin_value *stored = matrix->data ? matrix : pippin_node_arg(matrix->producer, "x");
    size_t skipped = pippin_dtype_bytes(stored->type.dtype, (size_t)(first * shape.dims[1]));
    pippin_value *rows = pippin_build_constant(builder, (pippin_type){.dtype = stored->type.dtype, .shape = shape},
                                               (const char *)stored->data + skipped);
    if (rows) rows->mapped = stored->mapped, rows->name = matrix->name;
    return pippin_build_quantized(builder, rows, format);
}

/* From [1, tokens, width] to [1, width, 1, tokens]. */
static pippin_value *to_channels(pippin_builder *builder, pippin_value *x) {
    return pippin_build_expand_dims(builder, pippin_build_transpose(builder, x, swap_last), 2);
}

static pippin_value *to_rows(pippin_builder *builder, pippin_value *x) {
    pippin_shape shape = pippin_type_of(x).shape;
    x = pippin_build_reshape(builder, x, PIPPIN_SHAPE(1, shape.dims[1], shape.dims[3]));
    return pippin_build_transpose(builder, x, swap_last);
}

static pippin_value *convolve(pippin_builder *builder, pippin_value *x, const pippin_value *matrix,
                              pippin_value *bias) {
    const int64_t *sizes = matrix->type.shape.dims;
    pippin_value *weight = pippin_build_matrix_rows(builder, matrix, 0, PIPPIN_SHAPE(sizes[0], sizes[1], 1, 1),
                                                    pippin_marked_format(matrix));
    pippin_type type = pippin_type_of(x);
    type.shape.dims[1] = sizes[0];
    return pippin_build(
        builder, "conv", type,
        PIPPIN_ARGS({"x", x}, {"weight", weight}, {"bias", bias}, {"strides", PIPPIN_INTS(builder, 1, 1)},
                    {"pad_type", pippin_build_string(builder, "valid")}, {"pad", PIPPIN_INTS(builder, 0, 0, 0, 0)},
                    {"dilations", PIPPIN_INTS(builder, 1, 1)}, {"groups", pippin_build_int(builder, 1)}));
}

static pippin_value *lower_linear(pippin_builder *builder, const pippin_node *node) {
    pippin_value *x = to_channels(builder, pippin_node_arg(node, "x"));
    return to_rows(builder, convolve(builder, x, pippin_node_arg(node, "weight"), pippin_node_arg(node, "bias")));
}

static pippin_value *lower_mlp(pippin_builder *builder, const pippin_node *node) {
    pippin_value *x = to_channels(builder, pippin_node_arg(node, "x"));
    pippin_value *gate = convolve(builder, x, pippin_node_arg(node, "gate"), NULL);
    gate = pippin_build_activation(builder, gate, pippin_node_arg(node, "mode"));
    x = pippin_build_binary(builder, "mul", gate, convolve(builder, x, pippin_node_arg(node, "up"), NULL));
    return to_rows(builder, convolve(builder, x, pippin_node_arg(node, "down"), NULL));
}

/* x joined with -x has the mean 0, so its layer_norm, which the engine has as one op, starts with x's RMSNorm. */
static pippin_value *lower_norm(pippin_builder *builder, const pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x"), *gain = pippin_node_arg(node, "gain");
    double epsilon = 0;
    pippin_match_number(pippin_node_arg(node, "epsilon"), &epsilon);
    pippin_dtype wide_enough = epsilon < 0x1p-20 ? PIPPIN_FP32 : PIPPIN_FP16; /* fp16 has under 5 bits for it. */
    pippin_value *both[] = {x, pippin_build_binary(builder, "mul", x, pippin_build_float(builder, PIPPIN_FP16, -1))};
    pippin_value *joined = pippin_build_concat(builder, both, PIPPIN_COUNT(both), -1);
    pippin_value *normed =
        pippin_build(builder, "layer_norm", pippin_type_of(joined),
                     PIPPIN_ARGS({"x", joined}, {"axes", PIPPIN_INTS(builder, -1)},
                                 {"epsilon", pippin_build_float(builder, wide_enough, (float)epsilon)}));
    normed = pippin_build_slice(builder, normed, -1, 0, (int32_t)pippin_shape_from_end(&x->type.shape, 1));
    return gain ? pippin_build_binary(builder, "mul", normed, pippin_build_converted(builder, gain, PIPPIN_FP16))
                : normed;
}

/* Of [1, heads, ., .] as `heads` runs of rows. */
static pippin_value *regrouped(pippin_builder *builder, pippin_value *x, int64_t heads) {
    if (!x || x->type.shape.dims[1] == heads) return x;
    const int64_t *sizes = x->type.shape.dims;
    return pippin_build_reshape(builder, x, PIPPIN_SHAPE(1, heads, sizes[1] * sizes[2] / heads, sizes[3]));
}

static pippin_value *multiply(pippin_builder *builder, pippin_value *x, pippin_value *y, bool transposed) {
    pippin_type type = pippin_type_of(x);
    type.shape.dims[3] = pippin_type_of(y).shape.dims[transposed ? 2 : 3];
    return pippin_build(builder, "matmul", type,
                        PIPPIN_ARGS({"x", x}, {"y", y}, {"transpose_y", pippin_build_bool(builder, transposed)}));
}

/* A key head takes the rows of its whole group of query heads, so the cache is never copied. */
static pippin_value *lower_attention(pippin_builder *builder, const pippin_node *node) {
    pippin_value *query = pippin_build_swapped(builder, pippin_node_arg(node, "query"));
    pippin_value *key = pippin_build_attended(builder, node, "key", "key_layer");
    pippin_value *value = pippin_build_attended(builder, node, "value", "value_layer");
    pippin_value *mask = pippin_build_binary(builder, "maximum", pippin_node_arg(node, "mask"),
                                             pippin_build_float(builder, PIPPIN_FP16, PIPPIN_NEURAL_ENGINE_LEAST));
    if (!query || !key) return NULL;
    int64_t heads = query->type.shape.dims[1], key_heads = key->type.shape.dims[1];
    query = pippin_build_binary(builder, "mul", query, pippin_node_arg(node, "scale"));
    pippin_value *scores = multiply(builder, regrouped(builder, query, key_heads), key, true);
    scores = pippin_build_binary(builder, "add", regrouped(builder, scores, heads), mask);
    pippin_value *weights = regrouped(builder, pippin_build_unary(builder, "softmax", scores), key_heads);
    return pippin_build_swapped(builder, regrouped(builder, multiply(builder, weights, value, false), heads));
}

static const struct {
    const char *op;
    pippin_value *(*lower)(pippin_builder *builder, const pippin_node *node);
} rules[] = {{"linear", lower_linear},
             {"gated_mlp", lower_mlp},
             {"rms_norm", lower_norm},
             {"attention", lower_attention},
             {"cached_attention", lower_attention}};

static void lower(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    for (size_t i = 0; i < PIPPIN_COUNT(rules); i++)
        if (!strcmp(node->op, rules[i].op)) pippin_replace(node->outputs[0], rules[i].lower(builder, node));
}

pippin_status pippin_lower_for_neural_engine(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    PIPPIN_TRY(pippin_rewrite(graph, function, lower, NULL, err));
    PIPPIN_TRY(pippin_remove_dead(graph, function, err));
    PIPPIN_TRY(pippin_merge_equal(graph, function, err)); /* Projections share a layout, and layers a mask. */
    return pippin_make_plain(graph, function, err);
}
