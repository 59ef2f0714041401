/* `linear`, and `linear_group`: several of them over one input, which is then rounded once and costs one barrier. */
#include "ops/linear.h"

#include "ops/binary.h"
#include "ops/operands.h"
#include "weights/gemm.h"

enum { X, FIRST_WEIGHT, FIRST_BIAS };

const char *const pippin_linear_weight_names[PIPPIN_MAX_PROJECTIONS] = {"weight", "weight1", "weight2", "weight3"};
const char *const pippin_linear_bias_names[PIPPIN_MAX_PROJECTIONS] = {"bias", "bias1", "bias2", "bias3"};

pippin_status pippin_check_weight(const pippin_op_call *call, int param, int64_t inputs) {
    const pippin_shape *shape = call->in[param] ? &call->in[param]->shape : NULL;
    if (!shape) return pippin_op_fail(call, "'%s' is missing", call->def->params[param].name);
    if (shape->rank >= 2 && shape->dims[1] == inputs && pippin_shape_product(shape, 2, shape->rank) == 1)
        return PIPPIN_OK;
    return pippin_op_fail(call, "'%s' has the shape %s, which does not take %lld inputs", call->def->params[param].name,
                          pippin_shape_format(shape).text, (long long)inputs);
}

static pippin_status linear_infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    if (call->out_count > PIPPIN_MAX_PROJECTIONS) return pippin_op_fail(call, "it has %zu results", call->out_count);
    for (int i = 0; i < (int)call->out_count; i++) {
        pippin_shape shape = call->in[X]->shape;
        PIPPIN_TRY(pippin_check_weight(call, FIRST_WEIGHT + 2 * i, shape.dims[shape.rank - 1]));
        shape.dims[shape.rank - 1] = call->in[FIRST_WEIGHT + 2 * i]->shape.dims[0];
        PIPPIN_TRY(pippin_check_length(call, FIRST_BIAS + 2 * i, shape.dims[shape.rank - 1]));
        for (int param = FIRST_WEIGHT + 2 * i; param <= FIRST_BIAS + 2 * i; param++)
            if (call->in[param]) PIPPIN_TRY(pippin_check_same_kind(call, call->in[X], call->in[param]));
        PIPPIN_TRY(pippin_set_result(call, i, pippin_is_float(call->in[X]), &shape));
    }
    return PIPPIN_OK;
}

/* For weights that are not constant, or not floats. */
static pippin_status linear_run(pippin_op_call *call) {
    const pippin_tensor *x = call->in[X];
    size_t rows = pippin_shape_product(&x->shape, 0, x->shape.rank - 1);
    for (size_t i = 0; i < call->out_count; i++) {
        const pippin_tensor *weight = call->in[FIRST_WEIGHT + 2 * i], *bias = call->in[FIRST_BIAS + 2 * i];
        if (weight->matrix) return pippin_op_fail(call, "its bias is not a constant");
        size_t outputs = weight->shape.dims[0];
        float *out = pippin_floats(&call->out[i]);
        pippin_gemm gemm = {rows,      outputs, weight->shape.dims[1], x->data, weight->data, .transpose_b = true,
                            .out = out};
        if (pippin_is_float(x))
            pippin_gemm_run(call->compute, &gemm);
        else
            pippin_gemm_integers(&gemm);
        for (size_t row = 0; bias && row < rows; row++, out += outputs)
            if (pippin_is_float(x))
                call->compute->kernels.vector.add(out, bias->data, out, outputs);
            else
                pippin_binary_loop_of("add", false)(out, bias->data, out, outputs);
    }
    return PIPPIN_OK;
}

static void list_projections(const pippin_op_call *call, float *const *const *out, pippin_projection *projections) {
    for (size_t i = 0; i < call->out_count; i++) {
        const pippin_tensor *bias = call->in[FIRST_BIAS + 2 * i];
        projections[i] = (pippin_projection){.matrix = call->in[FIRST_WEIGHT + 2 * i]->matrix,
                                             .bias = bias ? pippin_floats(bias) : NULL,
                                             .out = out ? out[i] : NULL};
    }
}

static size_t linear_batch_scratch(const pippin_op_call *call, size_t rows) {
    pippin_projection projections[PIPPIN_MAX_PROJECTIONS] = {0};
    list_projections(call, NULL, projections);
    return pippin_multiply_scratch(call->compute, rows, projections, call->out_count);
}

static void linear_run_batch(const pippin_op_call *call, const pippin_row_batch *rows) {
    pippin_projection projections[PIPPIN_MAX_PROJECTIONS] = {0};
    list_projections(call, rows->out, projections);
    pippin_multiply(call->compute, rows->in, rows->count, projections, call->out_count, call->scratch);
}

enum {
    INPUT = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_ROWS,
    WEIGHT = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_MATRIX | PIPPIN_PARAM_ADAPTS,
    MORE_WEIGHT = WEIGHT | PIPPIN_PARAM_OPTIONAL,
    BIAS = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_OPTIONAL | PIPPIN_PARAM_ADAPTS
};

#define LINEAR_FUNCTIONS                                                                                               \
    .infer = linear_infer, .run = linear_run, .inner_axes = 1, .batch_scratch = linear_batch_scratch,                  \
    .run_batch = linear_run_batch

static const pippin_op_def ops[] = {
    {.name = "linear", .params = {{"x", INPUT}, {"weight", WEIGHT}, {"bias", BIAS}}, LINEAR_FUNCTIONS},
    {.name = "linear_group",
     .params = {{"x", INPUT},
                {"weight", WEIGHT},
                {"bias", BIAS},
                {"weight1", MORE_WEIGHT},
                {"bias1", BIAS},
                {"weight2", MORE_WEIGHT},
                {"bias2", BIAS},
                {"weight3", MORE_WEIGHT},
                {"bias3", BIAS}},
     .flags = PIPPIN_OP_COMPOSITE,
     .outputs = -1,
     LINEAR_FUNCTIONS},
};

const pippin_op_family pippin_ops_linear = {ops, PIPPIN_COUNT(ops)};
