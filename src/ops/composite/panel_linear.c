/* panel_linear(x, weight, panels) is `linear` for some outputs only: those of the listed panels of PIPPIN_PANEL rows,
 * side by side. The results past the matrix's last row mean nothing. */
#include <assert.h>

#include "ops/composites.h"
#include "ops/linear.h"
#include "ops/operands.h"

enum { X, WEIGHT, PANELS };

pippin_value *pippin_build_panel_linear(pippin_builder *builder, pippin_value *x, pippin_value *weight,
                                        pippin_value *panels) {
    if (!x) return NULL;
    pippin_type type = {.dtype = PIPPIN_FP32, .shape = x->type.shape};
    type.shape.dims[type.shape.rank - 1] = PIPPIN_UNKNOWN;
    return pippin_build(builder, "panel_linear", type, PIPPIN_ARGS({"x", x}, {"weight", weight}, {"panels", panels}));
}

typedef struct {
    size_t rows;
    const float **in;
    float **out;
    void *products;
} layout;

static layout lay_out(const pippin_op_call *call, pippin_carver *scratch) {
    const pippin_shape *shape = &call->in[X]->shape;
    layout at = {.rows = pippin_shape_product(shape, 0, shape->rank - 1)};
    at.in = pippin_carve(scratch, at.rows * sizeof *at.in);
    at.out = pippin_carve(scratch, at.rows * sizeof *at.out);
    pippin_projection projection = {.matrix = call->in[WEIGHT]->matrix};
    at.products = pippin_carve(scratch, pippin_multiply_scratch(call->compute, at.rows, &projection, 1));
    return at;
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, X, 1, PIPPIN_MAX_RANK));
    pippin_shape shape = call->in[X]->shape;
    PIPPIN_TRY(pippin_check_weight(call, WEIGHT, shape.dims[shape.rank - 1]));
    if (!call->in[WEIGHT]->matrix || !pippin_count(call->in[PANELS]))
        return pippin_op_fail(call, "it needs a constant weight, and a panel");
    shape.dims[shape.rank - 1] = (int64_t)pippin_count(call->in[PANELS]) * PIPPIN_PANEL;
    pippin_carver counter = {0};
    lay_out(call, &counter);
    call->scratch_size = counter.used;
    return pippin_set_result(call, 0, true, &shape);
}

static pippin_status run(pippin_op_call *call) {
    const int32_t *panels = pippin_ints(call->in[PANELS]);
    size_t count = pippin_count(call->in[PANELS]), width = (size_t)call->in[WEIGHT]->shape.dims[1];
    for (size_t i = 0; i < count; i++)
        if (panels[i] <= (i ? panels[i - 1] : -1) ||
            (int64_t)panels[i] * PIPPIN_PANEL >= call->in[WEIGHT]->shape.dims[0])
            return pippin_op_fail(call, "panel %d is out of order, or past the weight's rows", panels[i]);
    assert(call->scratch);
    layout at = lay_out(call, &(pippin_carver){call->scratch});
    for (size_t row = 0; row < at.rows; row++) {
        at.in[row] = pippin_floats(call->in[X]) + row * width;
        at.out[row] = pippin_floats(call->out) + row * count * PIPPIN_PANEL;
    }
    pippin_projection projection = {
        .matrix = call->in[WEIGHT]->matrix, .out = at.out, .panels = panels, .panel_count = count};
    pippin_multiply(call->compute, at.in, at.rows, &projection, 1, at.products);
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "panel_linear",
     .params = {{"x", PIPPIN_PARAM_FLOAT},
                {"weight", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_MATRIX},
                {"panels", PIPPIN_PARAM_INT}},
     .flags = PIPPIN_OP_COMPOSITE,
     .infer = infer,
     .run = run},
};

const pippin_op_family pippin_ops_panel_linear = {ops, PIPPIN_COUNT(ops)};
