/* One call of a function, on the caller's arrays. */
#include <math.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "model/model.h"
#include "runtime/buffers.h"
#include "tasks/predict/ndarrays.h"

struct pippin_state {
    const pippin_model *model;
    pippin_states *states;
};

pippin_status pippin_state_create(pippin_model *model, pippin_state **out, pippin_error *err) {
    *out = NULL;
    pippin_state *state = calloc(1, sizeof *state);
    if (!state) return pippin_fail_nomem(err);
    state->model = model;
    pippin_status status = pippin_states_create(model->graph, &state->states, err);
    if (status == PIPPIN_OK)
        *out = state;
    else
        free(state);
    return pippin_model_blame(model, status, err);
}

void pippin_state_destroy(pippin_state *state) {
    if (state) pippin_states_destroy(state->states);
    free(state);
}

pippin_status pippin_state_view(const pippin_state *state, const char *name, pippin_ndarray *out, pippin_error *err) {
    const pippin_tensor *tensor = pippin_states_find(state->states, name);
    if (!tensor) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: has no state %s", state->model->info.path, name);
    *out = (pippin_ndarray){.name = name,
                            .type = pippin_element_type_of(tensor->dtype),
                            .rank = (size_t)tensor->shape.rank,
                            .shape = tensor->shape.dims,
                            .data = tensor->data};
    return PIPPIN_OK;
}

typedef struct {
    const pippin_function *function;
    pippin_frame *frame;
    pippin_states *own_states;
    pippin_arena inputs;
    pippin_owned_ndarrays *outputs;
    pippin_ndarray *items; /* Theirs. */
} prediction;

static bool holds(pippin_dtype dtype, double value) {
    if (dtype == PIPPIN_BOOL) return value == 0 || value == 1;
    bool is_signed = dtype <= PIPPIN_INT64;
    double end = ldexp(1, (int)pippin_min(pippin_dtype_bits(dtype) - is_signed, 31)); /* The executor has int32. */
    return value == floor(value) && value < end && value >= (is_signed ? -end : 0);
}

/* To the executor's 4-byte elements, with the values that the declared type would hold. */
static pippin_status convert(const pippin_stored_tensor *tensor, pippin_dtype declared, void *out, pippin_error *err) {
    pippin_array array = {tensor->dtype, tensor->data};
    for (size_t i = 0, count = pippin_shape_count(&tensor->shape); i < count; i++) {
        double value = pippin_array_float(array, i);
        if (pippin_dtype_is_float(declared))
            ((float *)out)[i] = declared == PIPPIN_FP16 ? pippin_round_to_fp16((float)value) : (float)value;
        else if (holds(declared, value))
            ((int32_t *)out)[i] = (int32_t)value;
        else
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "input %s is %s, which cannot hold %.15g (element %zu)",
                               tensor->name, pippin_dtype_name(declared), value, i);
    }
    return PIPPIN_OK;
}

static pippin_status refuse_name(const pippin_function *function, const char *problem, const char *name,
                                 pippin_error *err) {
    pippin_buffer list = {0};
    for (size_t i = 0; i < function->inputs.count; i++)
        pippin_buffer_format(&list, "%s%s", i ? ", " : "", function->inputs.items[i].name);
    pippin_error_set(err, "input %s %s; function %s takes %s", name, problem, function->name,
                     list.size ? list.data : "none");
    pippin_buffer_free(&list);
    return PIPPIN_ERR_ARGUMENT;
}

static pippin_status set_default(prediction *call, size_t index, pippin_error *err) {
    const pippin_feature *feature = &call->function->inputs.items[index];
    if (!feature->optional) return refuse_name(call->function, "is missing", feature->name, err);
    size_t count = pippin_shape_count(&feature->shape);
    float *data = pippin_arena_new(&call->inputs, float, pippin_max(count, 1));
    if (!data) return pippin_fail_nomem(err);
    PIPPIN_TRY(convert(&(pippin_stored_tensor){.name = feature->name, .dtype = PIPPIN_FP64, .data = &feature->filler},
                       feature->dtype, data, err));
    for (size_t i = 1; i < count; i++) memcpy(&data[i], data, sizeof *data);
    return pippin_frame_set_input(call->frame, index, &feature->shape, data, err);
}

static pippin_status set_inputs(prediction *call, const pippin_ndarray *inputs, size_t count, pippin_error *err) {
    const pippin_features *features = &call->function->inputs;
    bool *given = pippin_arena_new(&call->inputs, bool, features->count);
    if (!given) return pippin_fail_nomem(err);
    for (size_t i = 0; i < count; i++) {
        pippin_stored_tensor tensor;
        PIPPIN_TRY(pippin_ndarray_check(&inputs[i], &tensor, err));
        const pippin_feature *feature = pippin_features_find(features, tensor.name);
        if (!feature) return refuse_name(call->function, "is unknown", tensor.name, err);
        size_t index = (size_t)(feature - features->items);
        if (given[index]) return refuse_name(call->function, "is given twice", tensor.name, err);
        given[index] = true;
        void *data = pippin_arena_new(&call->inputs, float, pippin_shape_count(&tensor.shape));
        if (!data) return pippin_fail_nomem(err);
        PIPPIN_TRY(convert(&tensor, feature->dtype, data, err));
        PIPPIN_TRY(pippin_frame_set_input(call->frame, index, &tensor.shape, data, err));
    }
    for (size_t i = 0; i < features->count; i++)
        if (!given[i]) PIPPIN_TRY(set_default(call, i, err));
    return PIPPIN_OK;
}

/* Fresh pages cost a fault each, which for a network is a large share of a call. So large outputs are computed where
 * the caller gets them. */
enum { MIN_PLACED_ELEMENTS = 1 << 18 };

static pippin_status place_outputs(prediction *call, pippin_error *err) {
    const pippin_features *features = &call->function->outputs;
    if (!(call->outputs = calloc(1, sizeof *call->outputs))) return pippin_fail_nomem(err);
    if (!(call->items = pippin_arena_new(&call->outputs->arena, pippin_ndarray, features->count)))
        return pippin_fail_nomem(err);
    for (size_t i = 0; i < features->count; i++) {
        const pippin_type *type = &features->items[i].value->type;
        size_t count = pippin_shape_is_concrete(&type->shape) ? pippin_shape_count(&type->shape) : 0;
        if (!pippin_dtype_is_float(type->dtype) || count < MIN_PLACED_ELEMENTS) continue;
        PIPPIN_TRY(pippin_check_tensor_bytes(call->outputs->arena.total, count * sizeof(float), err));
        float *memory = pippin_arena_new(&call->outputs->arena, float, count);
        if (!(call->items[i].data = memory)) return pippin_fail_nomem(err);
        pippin_frame_place_output(call->frame, i, memory, count);
    }
    return PIPPIN_OK;
}

static bool copy_output(pippin_arena *arena, const char *name, const pippin_tensor *tensor, pippin_ndarray *out) {
    size_t count = pippin_count(tensor);
    bool flags = tensor->dtype == PIPPIN_BOOL;
    bool placed = out->data && out->data == tensor->data;
    uint8_t *data = placed ? tensor->data : pippin_arena_alloc(arena, count, flags ? 1 : sizeof(float));
    *out = (pippin_ndarray){.name = pippin_arena_copy(arena, name, strlen(name)),
                            .type = flags                     ? PIPPIN_ELEMENT_BOOL
                                    : pippin_is_float(tensor) ? PIPPIN_ELEMENT_FLOAT32
                                                              : PIPPIN_ELEMENT_INT32,
                            .rank = (size_t)tensor->shape.rank,
                            .shape = pippin_arena_copy(arena, tensor->shape.dims, sizeof tensor->shape.dims),
                            .data = data};
    if (!data || !out->name || !out->shape) return false;
    for (size_t i = 0; flags && i < count; i++) data[i] = pippin_ints(tensor)[i] != 0;
    if (!flags && !placed && count) memcpy(data, tensor->data, count * sizeof(float));
    return true;
}

static pippin_status copy_outputs(prediction *call, pippin_error *err) {
    const pippin_features *features = &call->function->outputs;
    pippin_arena *arena = &call->outputs->arena;
    pippin_ndarray *items = call->items;
    for (size_t i = 0; i < features->count; i++)
        if (!copy_output(arena, features->items[i].name, pippin_frame_output(call->frame, i), &items[i]))
            return pippin_fail_nomem(err);
    const pippin_node *node = pippin_frame_overflow(call->frame);
    const char *overflow = node ? pippin_arena_format(arena, "%s %s", node->op, pippin_node_label(node)) : NULL;
    if (node && !overflow) return pippin_fail_nomem(err);
    call->outputs->list = (pippin_ndarrays){.items = items, .count = features->count, .overflow = overflow};
    return PIPPIN_OK;
}

static pippin_status run(prediction *call, const pippin_model *model, pippin_state *state, const pippin_ndarray *inputs,
                         size_t count, pippin_error *err) {
    PIPPIN_TRY(set_inputs(call, inputs, count, err));
    PIPPIN_TRY(place_outputs(call, err));
    if (!state) PIPPIN_TRY(pippin_states_create(model->graph, &call->own_states, err));
    pippin_frame_add_masks(call->frame);
    pippin_frame_set_states(call->frame, state ? state->states : call->own_states);
    PIPPIN_TRY(pippin_model_blame(model, pippin_execute(&call->frame, 1, err), err));
    return copy_outputs(call, err);
}

/* As in Core ML, one state may serve a model's chunks, or its functions when each is opened by itself. */
static pippin_status check_state(const pippin_state *state, const pippin_function *function, pippin_error *err) {
    for (size_t i = 0; i < function->states.count; i++) {
        const pippin_feature *feature = &function->states.items[i];
        const pippin_type *type = &feature->value->type;
        const pippin_tensor *held = pippin_states_find(state->states, feature->name);
        if (!held || held->dtype != type->dtype || !pippin_shape_equal(&held->shape, &type->shape))
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the state belongs to another model: it has no %s of %s %s",
                               feature->name, pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text);
    }
    return PIPPIN_OK;
}

pippin_status pippin_predict(pippin_model *model, const char *function, pippin_state *state,
                             const pippin_ndarray *inputs, size_t count, pippin_ndarrays **out, pippin_error *err) {
    *out = NULL;
    const pippin_program *program;
    PIPPIN_TRY(pippin_model_program(model, function, &program, err));
    prediction call = {.function = pippin_program_function(program)};
    if (state) PIPPIN_TRY(check_state(state, call.function, err));
    PIPPIN_TRY(pippin_frame_create(program, &call.frame, err));
    pippin_status status = run(&call, model, state, inputs, count, err);
    pippin_frame_destroy(call.frame);
    pippin_states_destroy(call.own_states);
    pippin_arena_free(&call.inputs);
    pippin_ndarrays *outputs = call.outputs ? &call.outputs->list : NULL;
    if (status == PIPPIN_OK)
        *out = outputs;
    else
        pippin_ndarrays_free(outputs);
    return status;
}
