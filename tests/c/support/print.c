#include "support/print.h"

#include <inttypes.h>

enum { MAX_SPELLED_ELEMENTS = 8 };

static void print_type(pippin_buffer *out, const pippin_type *type) {
    pippin_buffer_format(out, type->state ? "state<%s%s>" : "%s%s", pippin_dtype_name(type->dtype),
                         type->shape.rank ? pippin_shape_format(&type->shape).text : "");
}

static void print_name(pippin_buffer *out, const pippin_value *value) {
    if (value->name)
        pippin_buffer_format(out, "%%%s", value->name);
    else
        pippin_buffer_format(out, "%%%" PRIu32, value->id);
}

static void print_declaration(pippin_buffer *out, const pippin_value *value) {
    print_name(out, value);
    pippin_buffer_add_text(out, ": ");
    print_type(out, &value->type);
}

static void print_element(pippin_buffer *out, pippin_array array, size_t index) {
    if (array.dtype == PIPPIN_STRING)
        pippin_buffer_format(out, "\"%s\"", ((const char *const *)array.data)[index]);
    else if (array.dtype == PIPPIN_BOOL)
        pippin_buffer_add_text(out, pippin_array_int(array, index) ? "true" : "false");
    else if (pippin_dtype_is_float(array.dtype))
        pippin_buffer_format(out, "%g", pippin_array_float(array, index));
    else
        pippin_buffer_format(out, "%" PRId64, pippin_array_int(array, index));
}

static void print_constant(pippin_buffer *out, const pippin_value *value) {
    const pippin_type *type = &value->type;
    size_t count = pippin_shape_count(&type->shape);
    if (count > MAX_SPELLED_ELEMENTS) {
        print_type(out, type);
        pippin_buffer_format(out, "(%s)", value->name ? value->name : "...");
        return;
    }
    bool type_is_evident = type->shape.rank <= 1 &&
                           (type->dtype == PIPPIN_INT32 || type->dtype == PIPPIN_BOOL || type->dtype == PIPPIN_STRING);
    const char *open = !type_is_evident ? "(" : type->shape.rank ? "[" : "";
    const char *close = !type_is_evident ? ")" : type->shape.rank ? "]" : "";
    if (!type_is_evident) print_type(out, type);
    pippin_buffer_add_text(out, open);
    for (size_t i = 0; i < count; i++) {
        if (i) pippin_buffer_add_text(out, ", ");
        print_element(out, pippin_value_array(value), i);
    }
    pippin_buffer_add_text(out, close);
}

static bool in_one_tuple(const pippin_node *node, size_t first) {
    return first + 1 < node->arg_count && !strcmp(node->args[first].name, node->args[first + 1].name);
}

static void print_node(pippin_buffer *out, const pippin_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        print_declaration(out, node->outputs[i]);
        pippin_buffer_add_text(out, i + 1 < node->output_count ? ", " : " = ");
    }
    pippin_buffer_format(out, "%s(", node->op);
    for (size_t i = 0; i < node->arg_count; i++) {
        const pippin_arg *arg = &node->args[i];
        bool follows = i && in_one_tuple(node, i - 1), leads = in_one_tuple(node, i);
        if (i) pippin_buffer_add_text(out, ", ");
        if (!follows) pippin_buffer_format(out, leads ? "%s=(" : "%s=", arg->name);
        (arg->value->data ? print_constant : print_name)(out, arg->value);
        if (follows && !leads) pippin_buffer_add_byte(out, ')');
    }
    pippin_buffer_add_byte(out, ')');
    const char *result = node->output_count ? node->outputs[0]->name : NULL;
    if (node->label && (!result || strcmp(node->label, result) != 0)) pippin_buffer_format(out, "  # %s", node->label);
}

static void print_parameters(pippin_buffer *out, const pippin_features *features, bool after_others) {
    for (size_t i = 0; i < features->count; i++) {
        if (i || after_others) pippin_buffer_add_text(out, ", ");
        print_declaration(out, features->items[i].value);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): readers limit the nesting of blocks.
void pippin_print_function(pippin_buffer *out, const pippin_function *function) {
    pippin_buffer_format(out, "func %s<ios%d>(", function->name, function->opset);
    print_parameters(out, &function->inputs, false);
    print_parameters(out, &function->states, function->inputs.count);
    pippin_buffer_add_text(out, ") {\n");
    for (const pippin_node *node = function->first; node; node = node->next) {
        pippin_buffer_add_text(out, "    ");
        print_node(out, node);
        pippin_buffer_add_byte(out, '\n');
        for (size_t i = 0; i < node->block_count; i++) pippin_print_function(out, &node->blocks[i]);
    }
    pippin_buffer_add_text(out, "} -> (");
    for (size_t i = 0; i < function->outputs.count; i++) {
        const pippin_feature *output = &function->outputs.items[i];
        pippin_buffer_format(out, "%s%s=", i ? ", " : "", output->name);
        (output->value->data ? print_constant : print_name)(out, output->value);
    }
    pippin_buffer_add_text(out, ")\n");
}
