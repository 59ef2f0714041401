#include "model/features.h"

#include <inttypes.h>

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

static const struct {
    pippin_feature_form form;
    const char *name;
} forms[] = {
    [PIPPIN_AS_ARRAY] = {PIPPIN_FORM_ARRAY},
    [PIPPIN_AS_GRAYSCALE] = {PIPPIN_FORM_GRAYSCALE, "grayscale"},
    [PIPPIN_AS_GRAYSCALE_FP16] = {PIPPIN_FORM_GRAYSCALE_FLOAT16, "grayscale_float16"},
    [PIPPIN_AS_RGB] = {PIPPIN_FORM_RGB, "rgb"},
    [PIPPIN_AS_BGR] = {PIPPIN_FORM_BGR, "bgr"},
    [PIPPIN_AS_CLASS] = {PIPPIN_FORM_CLASS, "class"},
    [PIPPIN_AS_PROBABILITIES] = {PIPPIN_FORM_CLASS_PROBABILITIES, "class_probabilities"},
};

static bool describe_labels(pippin_arena *arena, const pippin_value *labels, pippin_feature_info *info) {
    info->label_count = pippin_shape_count(&labels->type.shape);
    info->integer_labels = labels->type.dtype != PIPPIN_STRING;
    info->labels = labels->data;
    if (!info->integer_labels) return true;
    const char **texts = pippin_arena_new(arena, const char *, info->label_count);
    for (size_t i = 0; texts && i < info->label_count; i++)
        if (!(texts[i] = pippin_arena_format(arena, "%" PRId64, pippin_array_int(pippin_value_array(labels), i))))
            return false;
    return (info->labels = texts) != NULL;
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
                                         .optional = feature->optional,
                                         .form = forms[feature->presentation].form};
        if (feature->labels && !describe_labels(arena, feature->labels, &infos[i])) return NULL;
    }
    return infos;
}

static void put_shape(pippin_json_writer *json, const char *key, const pippin_shape *shape) {
    pippin_json_begin_array(json, key);
    for (int axis = 0; axis < shape->rank; axis++) pippin_json_put_int(json, NULL, shape->dims[axis]);
    pippin_json_end_array(json);
}

void pippin_features_put(pippin_json_writer *json, const char *key, const pippin_features *features) {
    pippin_json_begin_array(json, key);
    for (size_t i = 0; i < features->count; i++) {
        const pippin_feature *feature = &features->items[i];
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "name", feature->name);
        pippin_json_put_string(json, "dtype", pippin_dtype_name(feature->dtype));
        put_shape(json, "shape", feature->shape.rank ? &feature->shape : &feature->value->type.shape);
        if (!pippin_shape_equal(&feature->lower, &feature->upper)) {
            put_shape(json, "lower", &feature->lower);
            put_shape(json, "upper", &feature->upper);
        }
        if (feature->choice_count) {
            pippin_json_begin_array(json, "choices");
            for (size_t j = 0; j < feature->choice_count; j++) put_shape(json, NULL, &feature->choices[j]);
            pippin_json_end_array(json);
        }
        if (feature->presentation) pippin_json_put_string(json, "form", forms[feature->presentation].name);
        if (feature->optional) pippin_json_put_bool(json, "optional", true);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
}
