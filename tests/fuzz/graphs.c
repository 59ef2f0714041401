#include "graphs.h"

#include <math.h>

#include "backends/cpu/cpu.h"
#include "passes/optimize.h"
#include "runtime/runtime.h"

enum { MAX_ELEMENTS = 1 << 14, PICKED_ELEMENTS = 8, MAX_OP_NAME = 48 };

const pippin_op_def *fuzz_pick_op(pippin_bytes *input) {
    char name[MAX_OP_NAME] = "";
    for (size_t i = 0; i + 1 < sizeof name && pippin_take(input, &name[i], 1) && name[i];) i++;
    return pippin_op_find(name);
}

int32_t fuzz_pick_integer(pippin_bytes *input) {
    static const int32_t values[] = {0,  1,  2,  -1,   3,    4,     1,       0,         1,          2,        -1,
                                     -2, 0,  1,  2,    3,    -3,    5,       7,         8,          15,       16,
                                     17, 32, 33, -100, 1000, 65536, 1 << 30, INT32_MAX, -INT32_MAX, INT32_MIN};
    return fuzz_pick_from(input, values);
}

int64_t fuzz_pick_size(pippin_bytes *input) {
    static const int64_t sizes[] = {1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 1, 2, 0, 0, 5, 8, 16, 17, 32, 1 << 20};
    return fuzz_pick_from(input, sizes);
}

pippin_shape fuzz_pick_shape(pippin_bytes *input) {
    static const int ranks[] = {0, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 5, 6, PIPPIN_MAX_RANK};
    pippin_shape shape = {fuzz_pick_from(input, ranks)};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = fuzz_pick_size(input);
    return shape;
}

pippin_dtype fuzz_pick_dtype(pippin_bytes *input, unsigned param_flags) {
    static const pippin_dtype floats[] = {PIPPIN_FP16, PIPPIN_FP32, PIPPIN_FP16, PIPPIN_BF16};
    static const pippin_dtype ints[] = {PIPPIN_INT32, PIPPIN_INT32, PIPPIN_INT32,  PIPPIN_INT32,
                                        PIPPIN_INT8,  PIPPIN_UINT8, PIPPIN_INT4,   PIPPIN_UINT4,
                                        PIPPIN_UINT1, PIPPIN_UINT2, PIPPIN_UINT16, PIPPIN_UINT32};
    static const unsigned kinds[] = {PIPPIN_PARAM_FLOAT, PIPPIN_PARAM_FLOAT, PIPPIN_PARAM_INT, PIPPIN_PARAM_BOOL};
    unsigned kind = fuzz_pick_from(input, kinds) & param_flags;
    if (!kind) kind = param_flags;
    if (kind & PIPPIN_PARAM_FLOAT) return fuzz_pick_from(input, floats);
    if (kind & PIPPIN_PARAM_INT) return fuzz_pick_from(input, ints);
    return kind & PIPPIN_PARAM_BOOL ? PIPPIN_BOOL : PIPPIN_STRING;
}

void fuzz_set_element(pippin_dtype dtype, void *data, size_t index, int32_t value) {
    static const char *const words[] = {"fp16",   "fp32",       "int32",    "bool",    "valid",     "same",
                                        "custom", "same_lower", "constant", "reflect", "replicate", "add",
                                        "update", "EXACT",      "bilinear", ""};
    float real = value == INT32_MIN    ? NAN
                 : value == INT32_MAX  ? INFINITY
                 : value == -INT32_MAX ? -INFINITY
                                       : (float)value;
    int64_t wide = dtype == PIPPIN_BOOL ? value & 1 : value;
    size_t bytes = pippin_dtype_bits(dtype) / 8;
    if (dtype == PIPPIN_STRING)
        ((const char **)data)[index] = words[(uint32_t)value % PIPPIN_COUNT(words)];
    else if (dtype == PIPPIN_FP32)
        ((float *)data)[index] = real;
    else if (dtype == PIPPIN_FP16)
        ((uint16_t *)data)[index] = pippin_float_to_fp16(real);
    else if (bytes)
        memcpy((char *)data + index * bytes, &wide, bytes);
    else
        ((uint8_t *)data)[index * pippin_dtype_bits(dtype) / 8] = (uint8_t)value;
}

pippin_value *fuzz_pick_constant(pippin_bytes *input, pippin_builder *builder, pippin_type type) {
    if (!pippin_shape_is_concrete(&type.shape) || pippin_shape_count(&type.shape) > MAX_ELEMENTS) return NULL;
    size_t count = pippin_shape_count(&type.shape);
    void *data = pippin_arena_alloc(&builder->graph->arena, pippin_dtype_bytes(type.dtype, count), 1);
    fuzz_check(data);
    int32_t picked[PICKED_ELEMENTS];
    for (size_t i = 0; i < count; i++) {
        if (i < PICKED_ELEMENTS)
            picked[i] = type.dtype == PIPPIN_STRING ? (int32_t)fuzz_pick(input, 256) : fuzz_pick_integer(input);
        fuzz_set_element(type.dtype, data, i, picked[i % PICKED_ELEMENTS]);
    }
    return pippin_build_constant(builder, type, data);
}

/* `extra` is added to the least size of each flexible axis. */
static bool set_inputs(const pippin_function *function, pippin_frame *frame, pippin_arena *arena, int extra) {
    for (size_t i = 0; i < function->inputs.count; i++) {
        const pippin_feature *input = &function->inputs.items[i];
        pippin_shape shape = input->shape;
        if (!pippin_shape_is_concrete(&shape)) return false;
        for (int axis = 0; axis < shape.rank && input->ranged; axis++)
            if (input->upper.dims[axis] == PIPPIN_UNKNOWN || shape.dims[axis] + extra <= input->upper.dims[axis])
                shape.dims[axis] += extra;
        if (!pippin_shape_is_concrete(&shape) || pippin_shape_count(&shape) > MAX_ELEMENTS) return false;
        size_t count = pippin_shape_count(&shape);
        void *data = pippin_arena_new(arena, float, count);
        fuzz_check(data);
        for (size_t at = 0; at < count; at++)
            fuzz_set_element(pippin_dtype_is_float(input->dtype) ? PIPPIN_FP32 : PIPPIN_INT32, data, at,
                             extra && at % 2 && input->dtype != PIPPIN_FP16);
        if (!fuzz_ok(pippin_frame_set_input(frame, i, &shape, data, &fuzz_error))) return false;
    }
    return true;
}

static bool call(const pippin_function *function, pippin_frame *frame) {
    if (!fuzz_ok(pippin_execute(&frame, 1, &fuzz_error))) return false;
    pippin_buffer copy = {0}; /* Reads every element that the shape promises. */
    for (size_t i = 0; i < function->outputs.count; i++) {
        const pippin_tensor *output = pippin_frame_output(frame, i);
        if (output->dtype != PIPPIN_STRING)
            pippin_buffer_add(&copy, output->data, pippin_count(output) * sizeof(float));
    }
    pippin_buffer_free(&copy);
    return true;
}

/* At the default shapes, at larger ones, and for one row of the first output. */
static bool run_calls(const pippin_function *function, pippin_frame *frame) {
    pippin_arena arena = {0};
    bool ran = set_inputs(function, frame, &arena, 0) && call(function, frame);
    if (ran && set_inputs(function, frame, &arena, 2) && call(function, frame) && function->outputs.count) {
        pippin_shape shape = pippin_frame_output(frame, 0)->shape;
        int axis = 0;
        while (axis < shape.rank && shape.dims[axis] == 1) axis++;
        if (axis < shape.rank && shape.dims[axis]) {
            pippin_frame_want_rows(frame, 0, axis, (int32_t[]){1}, 1);
            call(function, frame);
        }
    }
    pippin_arena_free(&arena);
    return ran;
}

bool fuzz_run_function(pippin_graph *graph, pippin_function *function, uint8_t choices) {
    static const pippin_passes passes[] = {PIPPIN_PASSES_ALL, PIPPIN_PASSES_ALL, PIPPIN_PASSES_UNFUSED,
                                           PIPPIN_PASSES_NONE};
    static const pippin_math maths[] = {PIPPIN_MATH_FAST, PIPPIN_MATH_EXACT, PIPPIN_MATH_FP16};
    pippin_engine *engine = NULL;
    pippin_program *program = NULL;
    pippin_states *states = NULL;
    pippin_frame *frame = NULL;
    bool ran = fuzz_ok(pippin_engine_create(&pippin_cpu_backend, 1, maths[choices / 4 % 3], &engine, &fuzz_error)) &&
               fuzz_ok(pippin_program_compile(engine, graph, function, passes[choices % 4], &program, &fuzz_error)) &&
               fuzz_ok(pippin_program_load(program, &fuzz_error)) &&
               fuzz_ok(pippin_states_create(graph, &states, &fuzz_error)) &&
               fuzz_ok(pippin_frame_create(program, &frame, &fuzz_error));
    if (ran) pippin_frame_set_states(frame, states);
    ran = ran && run_calls(function, frame);
    pippin_frame_destroy(frame);
    pippin_states_destroy(states);
    pippin_program_destroy(program);
    pippin_engine_destroy(engine);
    return ran;
}
