/* SwiGLU: gated_mlp(x, gate, up, down) = down(silu(gate(x)) * up(x)). Its hidden layer need not be stored as floats. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/compressed.h"
#include "ops/linear.h"
#include "ops/operands.h"

enum { X, GATE, UP, DOWN };

pippin_value *pippin_build_gated_mlp(pippin_builder *builder, pippin_value *x, pippin_value *gate, pippin_value *up,
                                     pippin_value *down) {
    if (!x || !down) return NULL;
    pippin_type type = x->type;
    type.shape.dims[type.shape.rank - 1] = down->type.shape.dims[0];
    return pippin_build(builder, "gated_mlp", type, PIPPIN_ARGS({"x", x}, {"gate", gate}, {"up", up}, {"down", down}));
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[X]->shape;
    if (!call->in[GATE]->matrix || !call->in[UP]->matrix || !call->in[DOWN]->matrix)
        return pippin_op_fail(call, "its weights are not constant matrices");
    PIPPIN_TRY(pippin_check_weight(call, GATE, shape.dims[shape.rank - 1]));
    PIPPIN_TRY(pippin_check_weight(call, UP, shape.dims[shape.rank - 1]));
    PIPPIN_TRY(pippin_check_weight(call, DOWN, call->in[GATE]->shape.dims[0]));
    PIPPIN_TRY(pippin_check_weight(call, DOWN, call->in[UP]->shape.dims[0]));
    shape.dims[shape.rank - 1] = call->in[DOWN]->shape.dims[0];
    return pippin_set_result_shape(call, &shape);
}

static pippin_gated_mlp weights_of(const pippin_op_call *call) {
    return (pippin_gated_mlp){call->in[GATE]->matrix, call->in[UP]->matrix, call->in[DOWN]->matrix};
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

static void fuse(pippin_builder *builder, pippin_node *down) {
    if (!plain_weight(down)) return;
    pippin_value *other;
    const pippin_node *silu = pippin_match_either(pippin_match(pippin_node_arg(down, "x"), "mul"), "silu", &other);
    const pippin_node *gate = pippin_match(pippin_node_arg(silu, "x"), "linear"), *up = pippin_match(other, "linear");
    pippin_value *x = pippin_node_arg(gate, "x"), *gate_weight = plain_weight(gate), *up_weight = plain_weight(up);
    if (!gate_weight || !up_weight || pippin_node_arg(up, "x") != x || x->type.shape.rank < 1) return;
    if (gate_weight->type.shape.dims[0] != up_weight->type.shape.dims[0]) return;
    pippin_replace(down->outputs[0], pippin_build_gated_mlp(builder, x, gate_weight, up_weight, plain_weight(down)));
}

static void lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *x = pippin_node_arg(node, "x");
    pippin_value *gate =
        pippin_build_unary(builder, "silu", pippin_build_linear(builder, x, pippin_node_arg(node, "gate"), NULL));
    pippin_value *middle =
        pippin_build_binary(builder, "mul", gate, pippin_build_linear(builder, x, pippin_node_arg(node, "up"), NULL));
    pippin_replace(node->outputs[0], pippin_build_linear(builder, middle, pippin_node_arg(node, "down"), NULL));
}

enum { WEIGHT = PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_MATRIX };

static const pippin_op_def ops[] = {
    {.name = "gated_mlp",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_ROWS}, {"gate", WEIGHT}, {"up", WEIGHT}, {"down", WEIGHT}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .inner_axes = 1,
     .batch_scratch = batch_scratch,
     .run_batch = run_batch,
     .fuse = fuse,
     .lower = lower},
};

const pippin_op_family pippin_ops_gated_mlp = {ops, PIPPIN_COUNT(ops)};
