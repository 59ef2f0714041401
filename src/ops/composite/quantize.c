/* constexpr_quantize(x, format) marks a checkpoint's matrix to be quantised. The work is done where the matrix is
 * packed or written, a few rows at a time, so the op itself never runs. */
#include "ops/composites.h"
#include "ops/op.h"

pippin_value *pippin_build_quantized(pippin_builder *builder, pippin_value *matrix, pippin_quantize format) {
    if (!matrix || format == PIPPIN_QUANTIZE_NONE) return matrix;
    pippin_value *quantized =
        pippin_build(builder, "constexpr_quantize", (pippin_type){PIPPIN_FP16, matrix->type.shape},
                     PIPPIN_ARGS({"x", matrix}, {"format", pippin_build_int(builder, format)}));
    if (quantized) quantized->name = matrix->name;
    return quantized;
}

void pippin_mark_quantized(pippin_builder *builder, pippin_node *node, pippin_quantize format) {
    for (size_t i = 0; i < node->arg_count; i++)
        if (!strcmp(node->args[i].name, "format")) node->args[i].value = pippin_build_int(builder, format);
}

static pippin_status infer(pippin_op_call *call) {
    return pippin_fail(call->err, PIPPIN_ERR_UNSUPPORTED, "its result can only be a weight or an embedding table");
}

static const pippin_op_def ops[] = {
    {.name = "constexpr_quantize",
     .params = {{"x", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_STORED}, {"format", PIPPIN_PARAM_INT | PIPPIN_PARAM_SCALAR}},
     .flags = PIPPIN_OP_COMPOSITE | PIPPIN_OP_CONSTEXPR,
     .infer = infer},
};

const pippin_op_family pippin_ops_quantize = {ops, PIPPIN_COUNT(ops)};
