#include "formats/description_write.h"

#include "formats/protobuf_write.h"
#include "formats/schema.h"

static void put_shape(pippin_buffer *out, uint32_t number, const pippin_shape *shape) {
    if (!shape->rank) return;
    PIPPIN_PROTO_IN(out, number) {
        for (int axis = 0; axis < shape->rank; axis++) pippin_proto_put_varint(out, (uint64_t)shape->dims[axis]);
    }
}

static void put_array(pippin_buffer *out, const pippin_feature *feature) {
    put_shape(out, PB_ARRAY_SHAPE, &feature->shape);
    pippin_proto_put_int(out, PB_ARRAY_DTYPE, pippin_dtype_code(PIPPIN_NUMBERING_FEATURE, feature->dtype));
    if (feature->optional && pippin_dtype_is_float(feature->dtype))
        pippin_proto_put_float(out, PB_ARRAY_DEFAULT_FLOAT, (float)feature->filler);
    if (feature->choice_count) {
        PIPPIN_PROTO_IN(out, PB_ARRAY_ENUMERATED) {
            for (size_t i = 0; i < feature->choice_count; i++) {
                PIPPIN_PROTO_IN(out, PB_ITEMS) put_shape(out, PB_ITEMS, &feature->choices[i]);
            }
        }
    } else if (feature->ranged) {
        PIPPIN_PROTO_IN(out, PB_ARRAY_RANGES) {
            for (int axis = 0; axis < feature->lower.rank; axis++) {
                PIPPIN_PROTO_IN(out, PB_ITEMS) {
                    pippin_proto_put_int(out, PB_RANGE_LOWER, feature->lower.dims[axis]);
                    pippin_proto_put_int(out, PB_RANGE_UPPER, feature->upper.dims[axis]);
                }
            }
        }
    }
}

static void put_feature_type(pippin_buffer *out, const pippin_feature *feature) {
    if (feature->value->type.state) {
        PIPPIN_PROTO_IN(out, PB_FEATURE_TYPE_STATE) { PIPPIN_PROTO_IN(out, PB_STATE_WRAPPED) put_array(out, feature); }
    } else {
        PIPPIN_PROTO_IN(out, PB_FEATURE_TYPE_ARRAY) put_array(out, feature);
    }
    pippin_proto_put_int(out, PB_FEATURE_TYPE_OPTIONAL, feature->optional);
}

static void put_features(pippin_buffer *out, uint32_t number, const pippin_features *features) {
    for (size_t i = 0; i < features->count; i++) {
        PIPPIN_PROTO_IN(out, number) {
            pippin_proto_put_text(out, PB_FEATURE_NAME, features->items[i].name);
            PIPPIN_PROTO_IN(out, PB_FEATURE_TYPE) put_feature_type(out, &features->items[i]);
        }
    }
}

static void put_functions(pippin_buffer *out, const pippin_graph *graph) {
    for (size_t i = 0; i < graph->function_count; i++) {
        const pippin_function *function = &graph->functions[i];
        PIPPIN_PROTO_IN(out, PB_DESCRIPTION_FUNCTION) {
            pippin_proto_put_text(out, PB_SIGNATURE_NAME, function->name);
            put_features(out, PB_SIGNATURE_INPUT, &function->inputs);
            put_features(out, PB_SIGNATURE_OUTPUT, &function->outputs);
            put_features(out, PB_SIGNATURE_STATE, &function->states);
        }
    }
    pippin_proto_put_text(out, PB_DESCRIPTION_DEFAULT_FUNCTION, graph->functions[graph->default_function].name);
}

static void put_metadata(pippin_buffer *out, const pippin_graph *graph) {
    pippin_proto_put_text(out, PB_METADATA_DESCRIPTION, graph->description);
    pippin_proto_put_text(out, PB_METADATA_VERSION, graph->version);
    pippin_proto_put_text(out, PB_METADATA_AUTHOR, graph->author);
    pippin_proto_put_text(out, PB_METADATA_LICENSE, graph->license);
    for (size_t i = 0; i < graph->metadata_count; i++) {
        PIPPIN_PROTO_IN(out, PB_METADATA_USER) {
            pippin_proto_put_text(out, PB_ENTRY_KEY, graph->metadata[i].key);
            pippin_proto_put_text(out, PB_ENTRY_VALUE, graph->metadata[i].value);
        }
    }
}

void pippin_description_write(const pippin_graph *graph, pippin_buffer *out) {
    const pippin_function *only = graph->functions;
    if (graph->function_count == 1 && !strcmp(only->name, "main")) {
        put_features(out, PB_DESCRIPTION_INPUT, &only->inputs);
        put_features(out, PB_DESCRIPTION_OUTPUT, &only->outputs);
        put_features(out, PB_DESCRIPTION_STATE, &only->states);
    } else {
        put_functions(out, graph);
    }
    PIPPIN_PROTO_IN(out, PB_DESCRIPTION_METADATA) put_metadata(out, graph);
}
