/* gated_mlp(x, gate, up, down, [mode]) = down(f(gate(x)) * up(x)), where f is SiLU, or GELU in the mode given, and
 * mlp(x, gate, down, mode, [gate_bias], [down_bias]) = down(gelu(gate(x))), which is only found. Their hidden layer
 * need not be stored as floats. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/compressed.h"
#include "ops/linear.h"
#include "ops/operands.h"

enum { X, GATE, UP, DOWN, MODE, GATE_BIAS, DOWN_BIAS };

static const char *const gelu_modes[] = {"EXACT", "TANH_APPROXIMATION", NULL};

pippin_value *pippin_build_activation(pippin_builder *builder, pippin_value *x, pippin_value *mode) {
    return pippin_build(builder, mode ? "gelu" : "silu", pippin_type_of(x), PIPPIN_ARGS({"x", x}, {"mode", mode}));
}

pippin_value *pippin_build_gated_mlp(pippin_builder *builder, pippin_value *x, pippin_value *gate, pippin_value *up,
                                     pippin_value *down, pippin_value *mode) {
    if (!x || !down) return NULL;
    pippin_type type = x->type;
    type.shape.dims[type.shape.rank - 1] = down->type.shape.dims[0];
    return pippin_build(builder, "gated_mlp", type,
                        PIPPIN_ARGS({"x", x}, {"gate", gate}, {"up", up}, {"down", down}, {"mode", mode}));
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[X]->shape;
    PIPPIN_TRY(pippin_read_choice(call, MODE, gelu_modes, &(int){0}));
    if (!call->in[GATE]->matrix || (call->in[UP] && !call->in[UP]->matrix) || !call->in[DOWN]->matrix)
        return pippin_op_fail(call, "its weights are not constant matrices");
    PIPPIN_TRY(pippin_check_weight(call, GATE, shape.dims[shape.rank - 1]));
    PIPPIN_TRY(pippin_check_weight(call, DOWN, call->in[GATE]->shape.dims[0]));
    if (call->in[UP]) PIPPIN_TRY(pippin_check_weight(call, UP, shape.dims[shape.rank - 1]));
    if (call->in[UP]) PIPPIN_TRY(pippin_check_weight(call, DOWN, call->in[UP]->shape.dims[0]));
    PIPPIN_TRY(pippin_check_length(call, GATE_BIAS, call->in[GATE]->shape.dims[0]));
    PIPPIN_TRY(pippin_check_length(call, DOWN_BIAS, call->in[DOWN]->shape.dims[0]));
    shape.dims[shape.rank - 1] = call->in[DOWN]->shape.dims[0];
    return pippin_set_result_shape(call, &shape);
}

static pippin_gated_mlp weights_of(const pippin_op_call *call) {
    const pippin_vector_kernels *kernels = &call->compute->kernels.vector;
    const char *mode = pippin_string_or(call->in[MODE], NULL);
    pippin_unary_kernel *gelu = mode && !strcmp(mode, gelu_modes[0]) ? kernels->gelu : kernels->gelu_tanh;
    return (pippin_gated_mlp){.gate = call->in[GATE]->matrix,
                              .up = call->in[UP] ? call->in[UP]->matrix : NULL,
                              .down = call->in[DOWN]->matrix,
                              .activation = mode ? gelu : NULL,
                              .gate_bias = call->in[GATE_BIAS] ? pippin_floats(call->in[GATE_BIAS]) : NULL,
                              .down_bias = call->in[DOWN_BIAS] ? pippin_floats(call->in[DOWN_BIAS]) : NULL};
}

static size_t batch_scratch(const pippin_op_call *call, size_t rows) {
    pippin_gated_mlp mlp = weights_of(call);
    return pippin_gated_mlp_scratch(call->compute, rows, &mlp);
}

static void run_batch(const pippin_op_call *call, const pippin_row_batch *rows) {
    pippin_gated_mlp mlp = weights_of(call);
    pippin_gated_mlp_run(call->compute, rows->in, rows->count, &mlp, rows->out[0], call->scratch);
}

/* The weight of a `linear` without a bias. */
static pippin_value *plain_weight(const pippin_node *node) {
    pippin_value *weight = node && !strcmp(node->op, "linear") ? pippin_node_arg(node, "weight") : NULL;
    pippin_matrix_source source;
    return weight && !pippin_node_arg(node, "bias") && pippin_matrix_source_of(weight, &source) ? weight : NULL;
}

static bool has_kernel(const pippin_node *gelu) {
    const pippin_value *mode = pippin_node_arg(gelu, "mode");
    for (size_t i = 0; mode && mode->data && gelu_modes[i]; i++)
        if (!strcmp(*(const char *const *)mode->data, gelu_modes[i])) return true;
    return false;
}

/* Of the two factors of a product, the one that an activation with a kernel made. */
static const pippin_node *match_activation(const pippin_node *product, pippin_value **other) {
    const pippin_node *found = pippin_match_either(product, "silu", other);
    if (found) return found;
    found = pippin_match_either(product, "gelu", other);
    return has_kernel(found) ? found : NULL;
}

static void fuse(pippin_builder *builder, pippin_node *down) {
    if (!plain_weight(down)) return;
    pippin_value *other;
    const pippin_node *activation = match_activation(pippin_match(pippin_node_arg(down, "x"), "mul"), &other);
    /* A factor that keeps the product within fp16 can as well follow the whole. */
    double factor = 1;
    pippin_value *unscaled = activation ? pippin_match_with_number(other, "mul", &factor) : NULL;
    if (unscaled && unscaled->type.shape.rank == other->type.shape.rank) other = unscaled;
    const pippin_node *gate = pippin_match(pippin_node_arg(activation, "x"), "linear"),
                      *up = pippin_match(other, "linear");
    pippin_value *x = pippin_node_arg(gate, "x"), *gate_weight = plain_weight(gate), *up_weight = plain_weight(up);
    if (!gate_weight || !up_weight || pippin_node_arg(up, "x") != x || x->type.shape.rank < 1) return;
    if (gate_weight->type.shape.dims[0] != up_weight->type.shape.dims[0]) return;
    x = pippin_build_gated_mlp(builder, x, gate_weight, up_weight, plain_weight(down),
                               pippin_node_arg(activation, "mode"));
    if (unscaled) x = pippin_build_binary(builder, "mul", x, pippin_build_float(builder, PIPPIN_FP32, (float)factor));
    pippin_replace(down->outputs[0], x);
}

/* Whether it is a `linear` of floats whose weight, and bias if it has one, are constants. */
static bool is_constant_linear(const pippin_node *node) {
    if (!node || strcmp(node->op, "linear") != 0 || !pippin_dtype_is_float(node->outputs[0]->type.dtype)) return false;
    const pippin_value *bias = pippin_node_arg(node, "bias");
    return (!bias || (bias->data && pippin_dtype_is_float(bias->type.dtype))) &&
           pippin_matrix_source_of(pippin_node_arg(node, "weight"), &(pippin_matrix_source){0});
}

static void fuse_ungated(pippin_builder *builder, pippin_node *down) {
    if (!is_constant_linear(down)) return;
    const pippin_node *gelu = pippin_match(pippin_node_arg(down, "x"), "gelu");
    const pippin_node *gate = pippin_match(pippin_node_arg(gelu, "x"), "linear");
    if (!has_kernel(gelu) || !is_constant_linear(gate)) return;
    pippin_replace(
        down->outputs[0],
        pippin_build(builder, "mlp", down->outputs[0]->type,
                     PIPPIN_ARGS({"x", pippin_node_arg(gate, "x")}, {"gate", pippin_node_arg(gate, "weight")},
                                 {"down", pippin_node_arg(down, "weight")}, {"mode", pippin_node_arg(gelu, "mode")},
                                 {"gate_bias", pippin_node_arg(gate, "bias")},
                                 {"down_bias", pippin_node_arg(down, "bias")})));
}

static void lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x");
    pippin_value *gate = pippin_build_activation(
        builder, pippin_build_linear(builder, x, pippin_node_arg(node, "gate"), NULL), pippin_node_arg(node, "mode"));
    pippin_value *middle =
        pippin_build_binary(builder, "mul", gate, pippin_build_linear(builder, x, pippin_node_arg(node, "up"), NULL));
    pippin_replace(node->outputs[0], pippin_build_linear(builder, middle, pippin_node_arg(node, "down"), NULL));
}

enum { WEIGHT = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_MATRIX };

static const pippin_op_def ops[] = {
    {.name = "gated_mlp",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS},
                {"gate", WEIGHT},
                {"up", WEIGHT},
                {"down", WEIGHT},
                {"mode", PIPPIN_STRING_SETTING}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .inner_axes = 1,
     .batch_scratch = batch_scratch,
     .run_batch = run_batch,
     .fuse = fuse,
     .lower = lower},
    {.name = "mlp",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS},
                {"gate", WEIGHT},
                {"up", WEIGHT | PIPPIN_PARAM_OPTIONAL}, /* Never given; it keeps the others in their places. */
                {"down", WEIGHT},
                {"mode", PIPPIN_STRING_SETTING & ~PIPPIN_PARAM_OPTIONAL},
                {"gate_bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL},
                {"down_bias", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .inner_axes = 1,
     .batch_scratch = batch_scratch,
     .run_batch = run_batch,
     .fuse = fuse_ungated},
};

const pippin_op_family pippin_ops_gated_mlp = {ops, PIPPIN_COUNT(ops)};
