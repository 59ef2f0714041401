/* rotation(positions, frequencies, limit, [amplitude]) gives the cosines and sines that `rope` takes. */
#include <math.h>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composites.h"
#include "ops/walk.h"

enum { POSITIONS, FREQUENCIES, LIMIT, AMPLITUDE };

pippin_rotation pippin_build_rotation(pippin_builder *builder, pippin_value *positions, pippin_value *frequencies,
                                      float amplitude, int32_t limit) {
    if (!positions || !frequencies) return (pippin_rotation){0};
    const int64_t *sizes = positions->type.shape.dims;
    pippin_type type = {PIPPIN_FP16, PIPPIN_SHAPE(sizes[0], sizes[1], 1, 2 * frequencies->type.shape.dims[0])};
    pippin_value *factor = amplitude != 1 ? pippin_build_float(builder, PIPPIN_FP32, amplitude) : NULL;
    const pippin_node *node =
        pippin_build_node(builder, "rotation",
                          PIPPIN_ARGS({"positions", positions}, {"frequencies", frequencies},
                                      {"limit", pippin_build_int(builder, limit)}, {"amplitude", factor}),
                          (pippin_type[]){type, type}, 2);
    return node ? (pippin_rotation){node->outputs[0], node->outputs[1]} : (pippin_rotation){0};
}

static pippin_status infer(pippin_op_call *call) {
    PIPPIN_TRY(pippin_check_rank(call, POSITIONS, 2, 2));
    const int64_t *sizes = call->in[POSITIONS]->shape.dims;
    pippin_shape shape = PIPPIN_SHAPE(sizes[0], sizes[1], 1, 2 * (int64_t)pippin_count(call->in[FREQUENCIES]));
    PIPPIN_TRY(pippin_set_result(call, 0, true, &shape));
    return pippin_set_result(call, 1, true, &shape);
}

/* The angle is rounded to fp32, as it was when the model was trained. */
static void fill_row(int32_t position, const float *frequencies, size_t half, float amplitude, float *cos, float *sin) {
    for (size_t i = 0; i < half; i++) {
        float angle = (float)position * frequencies[i];
        cos[i] = cos[half + i] = amplitude * cosf(angle);
        sin[i] = sin[half + i] = amplitude * sinf(angle);
    }
}

static void fill_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    size_t half = pippin_count(call->in[FREQUENCIES]);
    for (size_t row = range->begin; row < range->end; row++)
        fill_row(pippin_ints(call->in[POSITIONS])[row], pippin_floats(call->in[FREQUENCIES]), half,
                 pippin_float_or(call->in[AMPLITUDE], 1), pippin_floats(&call->out[0]) + 2 * half * row,
                 pippin_floats(&call->out[1]) + 2 * half * row);
}

static pippin_status run(pippin_op_call *call) { return pippin_parallel_rows(call, call->out, 1, fill_rows); }

/* In fp16, positions merge from 2,048 on and angles are coarse long before. So the results are looked up in tables. */
static void lower(pippin_builder *builder, pippin_node *node) {
    const pippin_value *frequencies = pippin_node_arg(node, "frequencies");
    double limit, amplitude = 1;
    pippin_match_number(pippin_node_arg(node, "amplitude"), &amplitude);
    if (!frequencies->data || frequencies->type.dtype != PIPPIN_FP32 ||
        !pippin_match_number(pippin_node_arg(node, "limit"), &limit))
        return;
    size_t half = pippin_shape_count(&frequencies->type.shape), rows = (size_t)limit, width = 2 * half;
    pippin_arena *arena = &builder->graph->arena;
    uint16_t *tables = pippin_arena_new(arena, uint16_t, 2 * rows * width);
    float *exact = pippin_arena_new(arena, float, 2 * width);
    builder->failed |= !tables || !exact;
    for (size_t row = 0; row < rows && !builder->failed; row++) {
        fill_row((int32_t)row, frequencies->data, half, (float)amplitude, exact, exact + width);
        for (size_t i = 0; i < 2 * width; i++)
            tables[(i / width * rows + row) * width + i % width] = pippin_float_to_fp16(exact[i]);
    }
    pippin_type type = {PIPPIN_FP16, PIPPIN_SHAPE((int64_t)rows, (int64_t)width)};
    for (size_t i = 0; i < 2 && !builder->failed; i++) {
        pippin_value *table = pippin_build_constant(builder, type, tables + i * rows * width);
        pippin_value *found = pippin_build_gather(builder, table, pippin_node_arg(node, "positions"), 0);
        pippin_replace(node->outputs[i], pippin_build_expand_dims(builder, found, 2));
    }
}

static const pippin_op_def ops[] = {
    {.name = "rotation",
     .params = {{"positions", PIPPIN_PARAM_INT},
                {"frequencies", PIPPIN_PARAM_FLOAT},
                {"limit", PIPPIN_PARAM_INT | PIPPIN_PARAM_SCALAR},
                {"amplitude", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_COMPOSITE,
     .outputs = 2,
     .infer = infer,
     .run = run,
     .lower = lower},
};

const pippin_op_family pippin_ops_rotation = {ops, PIPPIN_COUNT(ops)};
