#include "formats/description.h"

#include <inttypes.h>

#include "formats/schema.h"

const pippin_type pippin_classify_types[2] = {{PIPPIN_INT32}, {PIPPIN_FP32, {1, {PIPPIN_UNKNOWN}}}};

typedef enum { INPUT, STATE, OUTPUT, ROLE_COUNT } role;
static const char *const role_names[ROLE_COUNT] = {"input", "state", "output"};

static pippin_features *features_of(pippin_function *function, role which) {
    return which == INPUT ? &function->inputs : which == STATE ? &function->states : &function->outputs;
}

static pippin_status check_count(size_t count, int limit, const char *what, pippin_error *err) {
    if (count <= (size_t)limit) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu %s are past the limit of %d", count, what, limit);
}

static pippin_status read_shape(pippin_proto message, uint32_t field, pippin_shape *out, pippin_error *err) {
    pippin_proto_numbers sizes = {.rest = message, .number = field, .wire = PIPPIN_WIRE_VARINT};
    for (uint64_t size; pippin_proto_next_number(&sizes, &size);) {
        PIPPIN_TRY(check_count((size_t)out->rank + 1, PIPPIN_MAX_RANK, "axes", err));
        out->dims[out->rank++] = (int64_t)size;
    }
    if (pippin_shape_is_concrete(out)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the shape %s is negative or too large", pippin_shape_format(out).text);
}

static pippin_status read_range(pippin_proto range, int axis, pippin_feature *feature, pippin_error *err) {
    int64_t lower = pippin_proto_int(range, PB_RANGE_LOWER), upper = pippin_proto_int(range, PB_RANGE_UPPER);
    if (lower < 0 || (upper >= 0 && upper < lower))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "axis %d ranges from %" PRId64 " to %" PRId64, axis, lower, upper);
    feature->lower.dims[axis] = lower;
    feature->upper.dims[axis] = upper < 0 ? PIPPIN_UNKNOWN : upper;
    return PIPPIN_OK;
}

static pippin_status read_image_size(pippin_proto size, const pippin_feature *feature, pippin_shape *out,
                                     pippin_error *err) {
    bool colored = feature->presentation == PIPPIN_AS_RGB || feature->presentation == PIPPIN_AS_BGR;
    *out = PIPPIN_SHAPE(1, colored ? 3 : 1, pippin_proto_int(size, PB_IMAGE_HEIGHT),
                        pippin_proto_int(size, PB_IMAGE_WIDTH));
    if (pippin_shape_is_concrete(out)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "an image cannot have the shape %s", pippin_shape_format(out).text);
}

static pippin_status read_ranges(pippin_proto ranges, pippin_feature *feature, pippin_error *err) {
    PIPPIN_TRY(check_count(pippin_proto_count(ranges, PB_ITEMS), PIPPIN_MAX_RANK, "axes", err));
    int axis = 0;
    for (pippin_proto range; pippin_proto_next(&ranges, PB_ITEMS, &range); axis++)
        PIPPIN_TRY(read_range(range, axis, feature, err));
    feature->lower.rank = feature->upper.rank = axis;
    feature->ranged = true;
    if (pippin_shape_is_concrete(&feature->lower)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "its smallest shape, %s, is too large",
                       pippin_shape_format(&feature->lower).text);
}

static pippin_status read_choices(pippin_arena *arena, pippin_proto list, pippin_feature *feature, pippin_error *err) {
    size_t count = pippin_proto_count(list, PB_ITEMS);
    PIPPIN_TRY(check_count(count, PIPPIN_MAX_ENUMERATED_SHAPES, "enumerated shapes", err));
    pippin_shape *choices = pippin_arena_new(arena, pippin_shape, count);
    if (!choices) return pippin_fail_nomem(err);
    feature->choices = choices;
    for (pippin_proto item; pippin_proto_next(&list, PB_ITEMS, &item);) {
        pippin_shape *choice = &choices[feature->choice_count++];
        PIPPIN_TRY(feature->presentation ? read_image_size(item, feature, choice, err)
                                         : read_shape(item, PB_ITEMS, choice, err));
        if (choice == choices) feature->lower = feature->upper = *choice;
        if (choice->rank != choices->rank)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "enumerated shapes of different ranks are not supported");
        for (int axis = 0; axis < choice->rank; axis++) {
            if (choice->dims[axis] < feature->lower.dims[axis]) feature->lower.dims[axis] = choice->dims[axis];
            if (choice->dims[axis] > feature->upper.dims[axis]) feature->upper.dims[axis] = choice->dims[axis];
        }
    }
    return PIPPIN_OK;
}

static bool default_is_allowed(const pippin_feature *feature) {
    const pippin_shape *shape = &feature->shape;
    for (size_t i = 0; i < feature->choice_count; i++)
        if (pippin_shape_equal(shape, &feature->choices[i])) return true;
    if (feature->choice_count || shape->rank != feature->lower.rank) return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis], upper = feature->upper.dims[axis];
        if (size < feature->lower.dims[axis] || (upper != PIPPIN_UNKNOWN && size > upper)) return false;
    }
    return true;
}

static double read_filler(pippin_proto array) {
    uint64_t bits;
    double filler = (int32_t)pippin_proto_int(array, PB_ARRAY_DEFAULT_INT);
    if (pippin_proto_next_number(
            &(pippin_proto_numbers){.rest = array, .number = PB_ARRAY_DEFAULT_FLOAT, .wire = PIPPIN_WIRE_FIXED32},
            &bits))
        filler = pippin_float_from_bits((uint32_t)bits);
    if (pippin_proto_next_number(
            &(pippin_proto_numbers){.rest = array, .number = PB_ARRAY_DEFAULT_DOUBLE, .wire = PIPPIN_WIRE_FIXED64},
            &bits))
        memcpy(&filler, &bits, sizeof filler);
    return filler;
}

static pippin_status read_image(pippin_arena *arena, pippin_proto image, pippin_feature *feature, pippin_error *err) {
    int64_t colors = pippin_proto_int(image, PB_IMAGE_COLORS);
    switch (colors) {
    case PB_COLORS_GRAYSCALE: feature->presentation = PIPPIN_AS_GRAYSCALE; break;
    case PB_COLORS_GRAYSCALE_FP16: feature->presentation = PIPPIN_AS_GRAYSCALE_FP16; break;
    case PB_COLORS_RGB: feature->presentation = PIPPIN_AS_RGB; break;
    case PB_COLORS_BGR: feature->presentation = PIPPIN_AS_BGR; break;
    default:
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "colour space number %" PRId64 " is not supported", colors);
    }
    feature->dtype = colors == PB_COLORS_GRAYSCALE_FP16 ? PIPPIN_FP16 : PIPPIN_FP32;
    PIPPIN_TRY(read_image_size(image, feature, &feature->shape, err));
    feature->lower = feature->upper = feature->shape;
    pippin_proto flexible;
    if (pippin_proto_find(image, PB_ARRAY_ENUMERATED, &flexible)) return read_choices(arena, flexible, feature, err);
    if (!(feature->ranged = pippin_proto_find(image, PB_ARRAY_RANGES, &flexible))) return PIPPIN_OK;
    PIPPIN_TRY(read_range(pippin_proto_child(flexible, PB_IMAGE_HEIGHT), 2, feature, err));
    return read_range(pippin_proto_child(flexible, PB_IMAGE_WIDTH), 3, feature, err);
}

static pippin_status read_array(pippin_arena *arena, pippin_proto array, pippin_feature *feature, pippin_error *err) {
    int64_t code = pippin_proto_int(array, PB_ARRAY_DTYPE);
    if (!(feature->dtype = pippin_dtype_from_code(PIPPIN_NUMBERING_FEATURE, code)))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "element type number %" PRId64 " is not supported", code);
    feature->filler = read_filler(array);
    PIPPIN_TRY(read_shape(array, PB_ARRAY_SHAPE, &feature->shape, err));
    feature->lower = feature->upper = feature->shape;
    pippin_proto flexible;
    if (pippin_proto_find(array, PB_ARRAY_RANGES, &flexible))
        PIPPIN_TRY(read_ranges(flexible, feature, err));
    else if (pippin_proto_find(array, PB_ARRAY_ENUMERATED, &flexible))
        PIPPIN_TRY(read_choices(arena, flexible, feature, err));
    if (!feature->shape.rank) feature->shape = feature->choice_count ? feature->choices[0] : feature->lower;
    if (default_is_allowed(feature)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "its default shape, %s, is not one of those it allows",
                       pippin_shape_format(&feature->shape).text);
}

static pippin_status read_feature_type(pippin_arena *arena, pippin_proto type, role which, pippin_feature *feature,
                                       pippin_error *err) {
    static const char *const others[] = {
        [PB_FEATURE_TYPE_INT64] = "an integer",        [PB_FEATURE_TYPE_DOUBLE] = "a double",
        [PB_FEATURE_TYPE_STRING] = "a string",         [PB_FEATURE_TYPE_IMAGE] = "an image",
        [PB_FEATURE_TYPE_DICTIONARY] = "a dictionary", [PB_FEATURE_TYPE_SEQUENCE] = "a sequence",
    };
    pippin_proto content;
    uint32_t kind = pippin_proto_choice(type, PB_FEATURE_TYPE_OPTIONAL, &content);
    feature->optional = pippin_proto_int(type, PB_FEATURE_TYPE_OPTIONAL) != 0;
    if (kind == PB_FEATURE_TYPE_IMAGE && which != STATE) {
        PIPPIN_TRY(read_image(arena, content, feature, err));
        if (which == OUTPUT && feature->ranged) feature->shape = feature->lower = feature->upper = (pippin_shape){0};
        return PIPPIN_OK;
    }
    bool label = kind == PB_FEATURE_TYPE_INT64 || kind == PB_FEATURE_TYPE_STRING;
    if (which == OUTPUT && (label || kind == PB_FEATURE_TYPE_DICTIONARY)) {
        feature->presentation = label ? PIPPIN_AS_CLASS : PIPPIN_AS_PROBABILITIES;
        feature->dtype = pippin_classify_types[!label].dtype;
        return PIPPIN_OK;
    }
    if (kind < PIPPIN_COUNT(others) && others[kind])
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "it is %s; only multi-arrays, images and a classifier's outputs are supported",
                           others[kind]);
    if (kind != (which == STATE ? PB_FEATURE_TYPE_STATE : PB_FEATURE_TYPE_ARRAY))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "its type is not %s", which == STATE ? "a state" : "a multi-array");
    PIPPIN_TRY(
        read_array(arena, which == STATE ? pippin_proto_child(content, PB_STATE_WRAPPED) : content, feature, err));
    if (which != STATE || pippin_shape_equal(&feature->lower, &feature->upper)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "a state's shape must be fixed");
}

static pippin_status read_features(pippin_arena *arena, pippin_proto message, uint32_t field, role which,
                                   pippin_features *out, pippin_error *err) {
    size_t count = pippin_proto_count(message, field);
    PIPPIN_TRY(check_count(count, PIPPIN_MAX_FEATURES, "features", err));
    if (!(out->items = pippin_arena_new(arena, pippin_feature, count))) return pippin_fail_nomem(err);
    for (pippin_proto item; pippin_proto_next(&message, field, &item); out->count++) {
        pippin_feature *feature = &out->items[out->count];
        PIPPIN_TRY(pippin_proto_text(arena, pippin_proto_child(item, PB_FEATURE_NAME), &feature->name, err));
        pippin_status status =
            pippin_features_find(out, feature->name)
                ? pippin_fail(err, PIPPIN_ERR_FORMAT, "it is described twice")
                : read_feature_type(arena, pippin_proto_child(item, PB_FEATURE_TYPE), which, feature, err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s %s", role_names[which], feature->name);
    }
    return PIPPIN_OK;
}

static pippin_status add_function(pippin_graph *graph, const char *name, pippin_proto message,
                                  const uint32_t fields[ROLE_COUNT], pippin_error *err) {
    if (pippin_graph_function(graph, name))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "function %s is described twice", name);
    pippin_function *function = &graph->functions[graph->function_count++];
    function->name = name;
    for (role which = 0; which < ROLE_COUNT; which++) {
        pippin_status status =
            read_features(&graph->arena, message, fields[which], which, features_of(function, which), err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "function %s", name);
    }
    return PIPPIN_OK;
}

static pippin_status read_functions(pippin_graph *graph, pippin_proto description, pippin_error *err) {
    static const uint32_t of_one[ROLE_COUNT] = {PB_DESCRIPTION_INPUT, PB_DESCRIPTION_STATE, PB_DESCRIPTION_OUTPUT};
    static const uint32_t of_several[ROLE_COUNT] = {PB_SIGNATURE_INPUT, PB_SIGNATURE_STATE, PB_SIGNATURE_OUTPUT};
    size_t count = pippin_proto_count(description, PB_DESCRIPTION_FUNCTION);
    PIPPIN_TRY(check_count(count, PIPPIN_MAX_FUNCTIONS, "functions", err));
    if (!(graph->functions = pippin_arena_new(&graph->arena, pippin_function, pippin_max(count, 1))))
        return pippin_fail_nomem(err);
    if (!count) return add_function(graph, "main", description, of_one, err);

    const char *name;
    for (pippin_proto rest = description, item; pippin_proto_next(&rest, PB_DESCRIPTION_FUNCTION, &item);) {
        PIPPIN_TRY(pippin_proto_text(&graph->arena, pippin_proto_child(item, PB_SIGNATURE_NAME), &name, err));
        PIPPIN_TRY(add_function(graph, name, item, of_several, err));
    }
    PIPPIN_TRY(
        pippin_proto_text(&graph->arena, pippin_proto_child(description, PB_DESCRIPTION_DEFAULT_FUNCTION), &name, err));
    const pippin_function *chosen = pippin_graph_function(graph, name);
    if (!chosen) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the default function, \"%s\", does not exist", name);
    graph->default_function = (size_t)(chosen - graph->functions);
    return PIPPIN_OK;
}

static pippin_status read_metadata(pippin_graph *graph, pippin_proto metadata, pippin_error *err) {
    pippin_arena *arena = &graph->arena;
    const char **texts[] = {[PB_METADATA_DESCRIPTION] = &graph->description,
                            [PB_METADATA_VERSION] = &graph->version,
                            [PB_METADATA_AUTHOR] = &graph->author,
                            [PB_METADATA_LICENSE] = &graph->license};
    for (uint32_t field = PB_METADATA_DESCRIPTION; field < PIPPIN_COUNT(texts); field++) {
        pippin_proto text;
        if (pippin_proto_find(metadata, field, &text)) PIPPIN_TRY(pippin_proto_text(arena, text, texts[field], err));
    }
    size_t count = pippin_proto_count(metadata, PB_METADATA_USER);
    PIPPIN_TRY(check_count(count, PIPPIN_MAX_METADATA, "entries", err));
    if (!(graph->metadata = pippin_arena_new(arena, pippin_metadata, count))) return pippin_fail_nomem(err);
    for (pippin_proto item; pippin_proto_next(&metadata, PB_METADATA_USER, &item); graph->metadata_count++) {
        pippin_metadata *entry = &graph->metadata[graph->metadata_count];
        PIPPIN_TRY(pippin_proto_text(arena, pippin_proto_child(item, PB_ENTRY_KEY), &entry->key, err));
        PIPPIN_TRY(pippin_proto_text(arena, pippin_proto_child(item, PB_ENTRY_VALUE), &entry->value, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_description_read(pippin_graph *graph, pippin_proto description, pippin_error *err) {
    pippin_status status = read_metadata(graph, pippin_proto_child(description, PB_DESCRIPTION_METADATA), err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "metadata");
    return read_functions(graph, description, err);
}

/* Core ML converts between float widths at the interface, but not in a state. */
static bool dtype_agrees(const pippin_feature *feature, const pippin_type *type) {
    return feature->dtype == type->dtype ||
           (!type->state && pippin_dtype_is_float(feature->dtype) && pippin_dtype_is_float(type->dtype));
}

static bool shape_agrees(const pippin_feature *feature, role which, const pippin_shape *shape) {
    if (which == STATE) return pippin_shape_equal(&feature->shape, shape);
    if (which == INPUT) { /* What the function takes for fixed, the caller must not be free to vary. */
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dims[axis] != PIPPIN_UNKNOWN && feature->lower.dims[axis] != feature->upper.dims[axis])
                return false;
        return pippin_shape_compatible(&feature->shape, shape);
    }
    bool scalar_as_vector = !shape->rank && pippin_shape_count(&feature->shape) == 1;
    return !feature->shape.rank || scalar_as_vector || pippin_shape_compatible(&feature->shape, shape);
}

static pippin_status bind_feature(pippin_function *function, role which, pippin_value *value, pippin_error *err) {
    const char *kind = role_names[which];
    pippin_feature *feature = pippin_features_find(features_of(function, which), value->name);
    if (!feature)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s %s is not in the model's description", kind, value->name);
    if (which == OUTPUT && value->type.state)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "output %s is a state", value->name);
    if (!dtype_agrees(feature, &value->type) || !shape_agrees(feature, which, &value->type.shape)) {
        bool fixed = pippin_shape_equal(&feature->lower, &feature->upper);
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s %s is %s %s, but is described as %s %s%s%s", kind, value->name,
                           pippin_dtype_name(value->type.dtype), pippin_shape_format(&value->type.shape).text,
                           pippin_dtype_name(feature->dtype), pippin_shape_format(&feature->lower).text,
                           fixed ? "" : " to ", fixed ? "" : pippin_shape_format(&feature->upper).text);
    }
    feature->value = value;
    if (feature->presentation != PIPPIN_AS_CLASS && feature->presentation != PIPPIN_AS_PROBABILITIES) return PIPPIN_OK;
    feature->labels = pippin_node_arg(value->producer, "classes");
    if (feature->labels && feature->labels->data) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "output %s is no multi-array, and does not come from classify",
                       value->name);
}

pippin_status pippin_description_bind_input(pippin_function *function, pippin_value *value, pippin_error *err) {
    return bind_feature(function, value->type.state ? STATE : INPUT, value, err);
}

pippin_status pippin_description_bind_output(pippin_function *function, pippin_value *value, pippin_error *err) {
    return bind_feature(function, OUTPUT, value, err);
}

pippin_status pippin_description_check_bound(const pippin_function *function, pippin_error *err) {
    const pippin_features *lists[ROLE_COUNT] = {&function->inputs, &function->states, &function->outputs};
    for (role which = 0; which < ROLE_COUNT; which++)
        for (size_t i = 0; i < lists[which]->count; i++)
            if (!lists[which]->items[i].value)
                return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s %s is described, but the function lacks it",
                                   role_names[which], lists[which]->items[i].name);
    return PIPPIN_OK;
}
