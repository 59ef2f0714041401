#include "tasks/model/features.h"

static const pippin_dtype dtypes[] = {
    [PIPPIN_ELEMENT_FLOAT16] = PIPPIN_FP16,  [PIPPIN_ELEMENT_BFLOAT16] = PIPPIN_BF16,
    [PIPPIN_ELEMENT_FLOAT32] = PIPPIN_FP32,  [PIPPIN_ELEMENT_FLOAT64] = PIPPIN_FP64,
    [PIPPIN_ELEMENT_INT8] = PIPPIN_INT8,     [PIPPIN_ELEMENT_INT16] = PIPPIN_INT16,
    [PIPPIN_ELEMENT_INT32] = PIPPIN_INT32,   [PIPPIN_ELEMENT_INT64] = PIPPIN_INT64,
    [PIPPIN_ELEMENT_UINT8] = PIPPIN_UINT8,   [PIPPIN_ELEMENT_UINT16] = PIPPIN_UINT16,
    [PIPPIN_ELEMENT_UINT32] = PIPPIN_UINT32, [PIPPIN_ELEMENT_UINT64] = PIPPIN_UINT64,
    [PIPPIN_ELEMENT_BOOL] = PIPPIN_BOOL,
};

pippin_element_type pippin_element_type_of(pippin_dtype dtype) {
    for (size_t type = 0; type < PIPPIN_COUNT(dtypes); type++)
        if (dtypes[type] == dtype) return (pippin_element_type)type;
    return PIPPIN_ELEMENT_OTHER;
}

pippin_dtype pippin_dtype_of(pippin_element_type type) {
    return (size_t)type < PIPPIN_COUNT(dtypes) ? dtypes[type] : PIPPIN_DTYPE_NONE;
}

const pippin_features *pippin_features_of(const pippin_function *function, pippin_feature_kind kind) {
    return kind == PIPPIN_FEATURE_INPUT   ? &function->inputs
           : kind == PIPPIN_FEATURE_STATE ? &function->states
                                          : &function->outputs;
}

const pippin_feature_info *pippin_features_describe(pippin_arena *arena, const pippin_features *features) {
    pippin_feature_info *infos = pippin_arena_new(arena, pippin_feature_info, features->count);
    for (size_t i = 0; infos && i < features->count; i++) {
        const pippin_feature *feature = &features->items[i];
        infos[i] = (pippin_feature_info){.name = feature->name,
                                         .type = pippin_element_type_of(feature->dtype),
                                         .rank = (size_t)feature->shape.rank,
                                         .shape = feature->shape.dims,
                                         .lower = feature->lower.dims,
                                         .upper = feature->upper.dims,
                                         .optional = feature->optional};
    }
    return infos;
}
