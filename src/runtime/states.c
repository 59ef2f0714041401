/* Whole states, for calls that are not a decoder's. */
#include <stdlib.h>

#include "base/pages.h"
#include "runtime/frame.h"

struct pippin_states {
    size_t count;
    struct {
        const char *name;
        pippin_tensor tensor;
    } entries[];
};

pippin_status pippin_state_describe(const pippin_feature *feature, pippin_tensor *out, pippin_error *err) {
    const pippin_type *type = &feature->value->type;
    *out = (pippin_tensor){.dtype = type->dtype, .shape = type->shape};
    /* int8 is a checkpoint's quantised KV cache. No op of MIL takes such a state. */
    bool known = type->dtype == PIPPIN_FP16 || type->dtype == PIPPIN_FP32 || type->dtype == PIPPIN_INT8;
    if (known && pippin_shape_is_concrete(&type->shape)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the state '%s' is %s %s, not fp16 or fp32 of a fixed shape",
                       feature->name, pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text);
}

static size_t tensor_bytes(const pippin_tensor *tensor) {
    return pippin_dtype_bytes(tensor->dtype, pippin_count(tensor));
}

static pippin_status add_state(pippin_states *states, const pippin_feature *feature, pippin_error *err) {
    pippin_tensor tensor;
    PIPPIN_TRY(pippin_state_describe(feature, &tensor, err));
    const pippin_tensor *shared = pippin_states_find(states, feature->name);
    if (shared && (shared->dtype != tensor.dtype || !pippin_shape_equal(&shared->shape, &tensor.shape)))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the functions disagree on the type of the state '%s'",
                           feature->name);
    if (shared) return PIPPIN_OK;
    if (!(tensor.data = pippin_pages_alloc(tensor_bytes(&tensor), false)))
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for the %zu bytes of the state '%s'",
                           tensor_bytes(&tensor), feature->name);
    states->entries[states->count].name = feature->name;
    states->entries[states->count++].tensor = tensor;
    return PIPPIN_OK;
}

pippin_status pippin_states_create(const pippin_graph *graph, pippin_states **out, pippin_error *err) {
    *out = NULL;
    size_t most = 0;
    for (size_t i = 0; i < graph->function_count; i++) most += graph->functions[i].states.count;
    pippin_states *states = calloc(1, sizeof *states + most * sizeof *states->entries);
    if (!states) return pippin_fail_nomem(err);
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < graph->function_count; i++)
        for (size_t j = 0; j < graph->functions[i].states.count && status == PIPPIN_OK; j++)
            status = add_state(states, &graph->functions[i].states.items[j], err);
    if (status == PIPPIN_OK)
        *out = states;
    else
        pippin_states_destroy(states);
    return status;
}

void pippin_states_destroy(pippin_states *states) {
    for (size_t i = 0; states && i < states->count; i++)
        pippin_pages_free(states->entries[i].tensor.data, tensor_bytes(&states->entries[i].tensor));
    free(states);
}

const pippin_tensor *pippin_states_find(const pippin_states *states, const char *name) {
    for (size_t i = 0; i < states->count; i++)
        if (!strcmp(states->entries[i].name, name)) return &states->entries[i].tensor;
    return NULL;
}

void pippin_frame_set_states(pippin_frame *frame, const pippin_states *states) {
    const pippin_features *features = &frame->program->function->states;
    for (size_t i = 0; i < features->count; i++)
        pippin_frame_set_state(frame, i, pippin_states_find(states, features->items[i].name));
}
