#include "formats/mil_write.h"

#include <stdlib.h>

#include "formats/blob.h"
#include "formats/mil_names.h"
#include "formats/protobuf_write.h"
#include "formats/schema.h"

enum { PROGRAM_VERSION = 1 };

/* For one function. */
typedef struct {
    pippin_buffer *out;
    pippin_blob_plan *blobs;
    pippin_mil_scope scope;
    const char **names; /* By id, of the values that have one so far. */
} writer;

static void put_tensor_type(pippin_buffer *out, const pippin_type *type) {
    PIPPIN_PROTO_IN(out, PB_TYPE_TENSOR) {
        pippin_proto_put_int(out, PB_TENSOR_DTYPE, pippin_dtype_code(PIPPIN_NUMBERING_MIL, type->dtype));
        pippin_proto_put_int(out, PB_TENSOR_RANK, type->shape.rank);
        for (int axis = 0; axis < type->shape.rank; axis++) {
            int64_t size = type->shape.dims[axis];
            PIPPIN_PROTO_IN(out, PB_TENSOR_DIMENSION) {
                PIPPIN_PROTO_IN(out, size == PIPPIN_UNKNOWN ? PB_DIMENSION_UNKNOWN : PB_DIMENSION_CONSTANT) {
                    if (size != PIPPIN_UNKNOWN) pippin_proto_put_int(out, PB_CONSTANT_SIZE, size);
                }
            }
        }
    }
}

static void put_type(pippin_buffer *out, const pippin_type *type) {
    if (!type->state) {
        put_tensor_type(out, type);
        return;
    }
    PIPPIN_PROTO_IN(out, PB_TYPE_STATE) { PIPPIN_PROTO_IN(out, PB_STATE_WRAPPED) put_tensor_type(out, type); }
}

static void put_elements(pippin_buffer *out, uint32_t field, const pippin_value *constant) {
    size_t count = pippin_shape_count(&constant->type.shape);
    if (field == PB_ELEMENTS_STRINGS) {
        for (size_t i = 0; i < count; i++)
            pippin_proto_put_text(out, PB_ITEMS, ((const char *const *)constant->data)[i]);
        return;
    }
    bool varints = field == PB_ELEMENTS_INTS || field == PB_ELEMENTS_LONG_INTS || field == PB_ELEMENTS_BOOLS;
    PIPPIN_PROTO_IN(out, PB_ITEMS) {
        for (size_t i = 0; varints && i < count; i++)
            pippin_proto_put_varint(out, (uint64_t)pippin_array_int(pippin_value_array(constant), i));
        if (!varints) pippin_buffer_add(out, constant->data, pippin_dtype_bytes(constant->type.dtype, count));
    }
}

static void put_value(writer *w, uint32_t number, const pippin_value *constant) {
    pippin_buffer *out = w->out;
    uint64_t offset = pippin_blob_plan_place(w->blobs, constant);
    uint32_t field = pippin_dtype_immediate_field(constant->type.dtype);
    PIPPIN_PROTO_IN(out, number) {
        PIPPIN_PROTO_IN(out, PB_VALUE_TYPE) put_type(out, &constant->type);
        if (offset) {
            PIPPIN_PROTO_IN(out, PB_VALUE_BLOB) {
                pippin_proto_put_text(out, PB_BLOB_FILE, PIPPIN_MODEL_PATH PIPPIN_WEIGHT_FILE);
                pippin_proto_put_int(out, PB_BLOB_OFFSET, (int64_t)offset);
            }
        } else {
            PIPPIN_PROTO_IN(out, PB_VALUE_IMMEDIATE) {
                PIPPIN_PROTO_IN(out, PB_IMMEDIATE_TENSOR) {
                    PIPPIN_PROTO_IN(out, field) put_elements(out, field, constant);
                }
            }
        }
    }
}

static void put_attribute(writer *w, const char *key, const pippin_value *constant) {
    PIPPIN_PROTO_IN(w->out, PB_OPERATION_ATTRIBUTE) {
        pippin_proto_put_text(w->out, PB_ENTRY_KEY, key);
        put_value(w, PB_ENTRY_VALUE, constant);
    }
}

static void put_label(writer *w, const char *label) {
    put_attribute(w, "name", &(pippin_value){.type = {PIPPIN_STRING}, .data = &label});
}

static void put_declaration(writer *w, uint32_t number, const pippin_value *value) {
    PIPPIN_PROTO_IN(w->out, number) {
        pippin_proto_put_text(w->out, PB_NAMED_NAME, w->names[value->id]);
        PIPPIN_PROTO_IN(w->out, PB_NAMED_TYPE) put_type(w->out, &value->type);
    }
}

static const char *new_name(writer *w, const char *stem, const char *role) {
    const char *name = pippin_mil_scope_add(&w->scope, stem, role);
    w->out->failed |= !name;
    return name ? name : stem;
}

/* A value without a name of its own is called after the op that makes or first reads it. */
static void name_value(writer *w, const pippin_value *value, const pippin_node *node, const char *role) {
    if (w->names[value->id]) return;
    w->names[value->id] = value->name ? new_name(w, value->name, NULL) : new_name(w, pippin_node_label(node), role);
}

static void put_const(writer *w, const pippin_value *constant) {
    PIPPIN_PROTO_IN(w->out, PB_BLOCK_OPERATION) {
        pippin_proto_put_text(w->out, PB_OPERATION_TYPE, "const");
        put_declaration(w, PB_OPERATION_OUTPUT, constant);
        put_label(w, w->names[constant->id]);
        put_attribute(w, "val", constant);
    }
}

/* Writes the run of arguments with one name that starts at `arg`, and returns the one after it. */
static const pippin_arg *put_parameter(writer *w, const pippin_arg *arg, const pippin_arg *end, bool inline_constants) {
    const char *name = arg->name;
    PIPPIN_PROTO_IN(w->out, PB_OPERATION_INPUT) {
        pippin_proto_put_text(w->out, PB_ENTRY_KEY, name);
        PIPPIN_PROTO_IN(w->out, PB_ENTRY_VALUE) {
            for (; arg < end && !strcmp(arg->name, name); arg++) {
                PIPPIN_PROTO_IN(w->out, PB_ITEMS) {
                    if (inline_constants && !arg->value->producer)
                        put_value(w, PB_BINDING_VALUE, arg->value);
                    else
                        pippin_proto_put_text(w->out, PB_BINDING_NAME, w->names[arg->value->id]);
                }
            }
        }
    }
    return arg;
}

static void put_node(writer *w, const pippin_node *node) {
    bool inline_constants = !strncmp(node->op, "constexpr_", strlen("constexpr_"));
    const pippin_arg *end = node->args + node->arg_count;
    for (const pippin_arg *arg = node->args; arg < end && !inline_constants; arg++) {
        if (w->names[arg->value->id]) continue;
        name_value(w, arg->value, node, arg->name);
        put_const(w, arg->value);
    }
    for (size_t i = 0; i < node->output_count; i++) name_value(w, node->outputs[i], node, node->op);
    PIPPIN_PROTO_IN(w->out, PB_BLOCK_OPERATION) {
        pippin_proto_put_text(w->out, PB_OPERATION_TYPE, node->op);
        for (const pippin_arg *arg = node->args; arg < end;) arg = put_parameter(w, arg, end, inline_constants);
        for (size_t i = 0; i < node->output_count; i++) put_declaration(w, PB_OPERATION_OUTPUT, node->outputs[i]);
        put_label(w,
                  node->output_count ? w->names[node->outputs[0]->id] : new_name(w, pippin_node_label(node), node->op));
    }
}

/* Callers know features by their names, so those cannot be changed. */
static pippin_status name_features(writer *w, const pippin_features *features, pippin_error *err) {
    for (size_t i = 0; i < features->count; i++) {
        const pippin_feature *feature = &features->items[i];
        const char **name = &w->names[feature->value->id];
        if (*name) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s and %s are one value", *name, feature->name);
        *name = new_name(w, feature->name, NULL);
        if (strcmp(*name, feature->name) != 0)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the name '%s' is taken, or not legal in Core ML",
                               feature->name);
    }
    return PIPPIN_OK;
}

static void put_function(writer *w, const pippin_function *function, const char *opset) {
    pippin_buffer *out = w->out;
    for (size_t i = 0; i < function->inputs.count; i++)
        put_declaration(w, PB_FUNCTION_INPUT, function->inputs.items[i].value);
    for (size_t i = 0; i < function->states.count; i++)
        put_declaration(w, PB_FUNCTION_INPUT, function->states.items[i].value);
    pippin_proto_put_text(out, PB_FUNCTION_OPSET, opset);
    PIPPIN_PROTO_IN(out, PB_FUNCTION_BLOCK) {
        pippin_proto_put_text(out, PB_ENTRY_KEY, opset);
        PIPPIN_PROTO_IN(out, PB_ENTRY_VALUE) {
            for (size_t i = 0; i < function->outputs.count; i++)
                pippin_proto_put_text(out, PB_BLOCK_OUTPUT, function->outputs.items[i].name);
            for (const pippin_node *node = function->first; node; node = node->next) put_node(w, node);
        }
    }
}

static pippin_status write_function(writer *w, const pippin_function *function, pippin_error *err) {
    const pippin_opset *opset = pippin_opsets;
    while (opset < pippin_opsets + PIPPIN_OPSET_COUNT - 1 && opset->ios < function->opset) opset++;
    if (!pippin_mil_name_is_legal(function->name))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "'%s' is not a legal name for a function", function->name);
    PIPPIN_TRY(name_features(w, &function->inputs, err));
    PIPPIN_TRY(name_features(w, &function->states, err));
    PIPPIN_TRY(name_features(w, &function->outputs, err));
    PIPPIN_PROTO_IN(w->out, PB_PROGRAM_FUNCTION) {
        pippin_proto_put_text(w->out, PB_ENTRY_KEY, function->name);
        PIPPIN_PROTO_IN(w->out, PB_ENTRY_VALUE) put_function(w, function, opset->name);
    }
    return pippin_buffer_status(w->out, err);
}

pippin_status pippin_mil_write_program(const pippin_graph *graph, pippin_blob_plan *blobs, pippin_buffer *out,
                                       pippin_error *err) {
    pippin_proto_put_int(out, PB_PROGRAM_VERSION, PROGRAM_VERSION);
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < graph->function_count && status == PIPPIN_OK; i++) {
        writer w = {.out = out, .blobs = blobs, .names = calloc(graph->value_count + 1, sizeof *w.names)};
        status = w.names ? write_function(&w, &graph->functions[i], err) : pippin_fail_nomem(err);
        pippin_mil_scope_free(&w.scope);
        free(w.names);
    }
    return status;
}
