#include "runtime/states.h"

#include <stdlib.h>

#include "base/pages.h"

size_t pippin_states_first(const pippin_graph *graph, const pippin_function *function) {
    size_t first = 0;
    for (size_t i = 0; i < graph->function_count && &graph->functions[i] != function; i++)
        first += graph->functions[i].states.count;
    return first;
}

static size_t tensor_bytes(const pippin_tensor *tensor) {
    return pippin_dtype_bytes(tensor->dtype, pippin_count(tensor));
}

static pippin_status add_state(pippin_states *states, const pippin_feature *feature, pippin_error *err) {
    const pippin_type *type = &feature->value->type;
    if (!pippin_shape_is_concrete(&type->shape) || (type->dtype != PIPPIN_FP16 && type->dtype != PIPPIN_FP32))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the state '%s' is %s %s, not fp16 or fp32 of a fixed shape",
                           feature->name, pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text);
    const pippin_tensor *shared = pippin_states_find(states, feature->name);
    if (shared && (shared->dtype != type->dtype || !pippin_shape_equal(&shared->shape, &type->shape)))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the functions disagree on the type of the state '%s'",
                           feature->name);
    pippin_tensor tensor = {type->dtype, type->shape};
    tensor.data = shared ? shared->data : pippin_pages_alloc(tensor_bytes(&tensor), false);
    if (!tensor.data)
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for the %zu bytes of the state '%s'",
                           tensor_bytes(&tensor), feature->name);
    states->entries[states->count++] = (struct pippin_state_entry){feature->name, tensor, !shared};
    return PIPPIN_OK;
}

pippin_status pippin_states_create(const pippin_graph *graph, pippin_states **out, pippin_error *err) {
    *out = NULL;
    pippin_states *states = calloc(1, sizeof *states + pippin_states_first(graph, NULL) * sizeof *states->entries);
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
        if (states->entries[i].owner)
            pippin_pages_free(states->entries[i].tensor.data, tensor_bytes(&states->entries[i].tensor));
    free(states);
}

const pippin_tensor *pippin_states_find(const pippin_states *states, const char *name) {
    for (size_t i = 0; i < states->count; i++)
        if (!strcmp(states->entries[i].name, name)) return &states->entries[i].tensor;
    return NULL;
}
