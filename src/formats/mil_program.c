#include "formats/mil_program.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "formats/description.h"
#include "formats/mil_value.h"
#include "formats/schema.h"
#include "graph/blocks.h"

typedef struct {
    pippin_graph *graph;
    pippin_blobs blobs;
    size_t operation_count;
    pippin_function *function;
    pippin_map scopes[PIPPIN_MAX_NESTING + 1]; /* The values so far by name: the function's, then its open blocks'. */
    size_t depth;
    pippin_buffer parameters; /* Of the operation being read. */
} reader;

typedef struct {
    const char *name;
    pippin_proto content; /* An Argument, or an attribute's Value. */
    bool attribute;
} parameter;

static pippin_status read_text(reader *r, pippin_proto message, uint32_t field, const char **out, pippin_error *err) {
    return pippin_proto_text(&r->graph->arena, pippin_proto_child(message, field), out, err);
}

static pippin_status define(reader *r, pippin_proto named, pippin_value *value, pippin_error *err) {
    PIPPIN_TRY(read_text(r, named, PB_NAMED_NAME, &value->name, err));
    pippin_map *scope = &r->scopes[r->depth];
    size_t size = strlen(value->name), count = scope->count;
    if (!size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "a value has no name");
    if (!pippin_map_put(scope, value->name, size, value)) return pippin_fail_nomem(err);
    return scope->count > count ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is defined twice", value->name);
}

static pippin_status declare(reader *r, pippin_proto named, pippin_value **out, pippin_error *err) {
    pippin_type type;
    PIPPIN_TRY(pippin_mil_read_type(pippin_proto_child(named, PB_NAMED_TYPE), &type, err));
    if (!(*out = pippin_value_create(r->graph, type))) return pippin_fail_nomem(err);
    return define(r, named, *out, err);
}

static pippin_status look_up(const reader *r, pippin_proto name, pippin_value **out, pippin_error *err) {
    for (size_t depth = r->depth + 1; depth-- > 0;)
        if ((*out = pippin_map_get(&r->scopes[depth], name.bytes.data, name.bytes.size))) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%.*s is not defined before its use", PIPPIN_PROTO_SHOW(name));
}

/* The value under `key` in a map field. */
static bool find_entry(pippin_proto message, uint32_t field, const char *key, pippin_proto *out) {
    for (pippin_proto entry; pippin_proto_next(&message, field, &entry);) {
        if (!pippin_proto_is(pippin_proto_child(entry, PB_ENTRY_KEY), key)) continue;
        *out = pippin_proto_child(entry, PB_ENTRY_VALUE);
        return true;
    }
    return false;
}

static pippin_status read_const(reader *r, pippin_proto operation, pippin_error *err) {
    pippin_proto stored, named = pippin_proto_child(operation, PB_OPERATION_OUTPUT);
    if (!find_entry(operation, PB_OPERATION_ATTRIBUTE, "val", &stored))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has no value");
    pippin_type declared;
    pippin_value *constant;
    PIPPIN_TRY(pippin_mil_read_type(pippin_proto_child(named, PB_NAMED_TYPE), &declared, err));
    PIPPIN_TRY(pippin_mil_read_constant(&r->blobs, stored, &constant, err));
    const pippin_type *type = &constant->type;
    if (declared.state || declared.dtype != type->dtype || !pippin_shape_compatible(&declared.shape, &type->shape))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it is declared %s %s, but holds %s %s",
                           pippin_dtype_name(declared.dtype), pippin_shape_format(&declared.shape).text,
                           pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text);
    return define(r, named, constant, err);
}

static pippin_status fail_operands(pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has more than %d arguments or outputs", PIPPIN_MAX_OPERANDS);
}

/* Adds one map's entries to the reader's parameters, and their values to `*arg_count`. */
static pippin_status gather_parameters(reader *r, pippin_proto operation, uint32_t field, size_t *arg_count,
                                       pippin_error *err) {
    for (pippin_proto entry; pippin_proto_next(&operation, field, &entry);) {
        parameter found = {.name = NULL,
                           .content = pippin_proto_child(entry, PB_ENTRY_VALUE),
                           .attribute = field == PB_OPERATION_ATTRIBUTE};
        if (found.attribute && pippin_proto_is(pippin_proto_child(entry, PB_ENTRY_KEY), "name")) continue;
        size_t count = found.attribute ? 1 : pippin_proto_count(found.content, PB_ITEMS);
        if (!count) continue;
        if ((*arg_count += count) > PIPPIN_MAX_OPERANDS) return fail_operands(err);
        PIPPIN_TRY(read_text(r, entry, PB_ENTRY_KEY, &found.name, err));
        pippin_buffer_add(&r->parameters, &found, sizeof found);
    }
    return pippin_buffer_status(&r->parameters, err);
}

static int compare_parameters(const void *a, const void *b) {
    return strcmp(((const parameter *)a)->name, ((const parameter *)b)->name);
}

/* Fills in the arguments from `*next` on, and moves it past them. */
static pippin_status read_parameter(reader *r, const parameter *given, pippin_arg **next, pippin_error *err) {
    if (given->attribute) {
        (*next)->name = given->name;
        return pippin_mil_read_constant(&r->blobs, given->content, &(*next)++->value, err);
    }
    for (pippin_proto rest = given->content, binding, stored; pippin_proto_next(&rest, PB_ITEMS, &binding); ++*next) {
        pippin_arg *arg = *next;
        arg->name = given->name;
        if (pippin_proto_find(binding, PB_BINDING_VALUE, &stored))
            PIPPIN_TRY(pippin_mil_read_constant(&r->blobs, stored, &arg->value, err));
        else
            PIPPIN_TRY(look_up(r, pippin_proto_child(binding, PB_BINDING_NAME), &arg->value, err));
    }
    return PIPPIN_OK;
}

static pippin_status read_arguments(reader *r, pippin_node *node, pippin_error *err) {
    parameter *parameters = (parameter *)r->parameters.data;
    size_t count = r->parameters.size / sizeof *parameters;
    if (count) qsort(parameters, count, sizeof *parameters, compare_parameters);
    pippin_arg *next = node->args;
    for (size_t i = 0; i < count; i++) {
        pippin_status status = i && !compare_parameters(&parameters[i - 1], &parameters[i])
                                   ? pippin_fail(err, PIPPIN_ERR_FORMAT, "it is given twice")
                                   : read_parameter(r, &parameters[i], &next, err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "argument %s", parameters[i].name);
    }
    return PIPPIN_OK;
}

static pippin_status read_result(reader *r, pippin_proto named, pippin_node *node, size_t index, pippin_error *err) {
    pippin_value **out = &node->outputs[index];
    if (!strcmp(node->op, "classify") && index < PIPPIN_COUNT(pippin_classify_types))
        PIPPIN_TRY((*out = pippin_value_create(r->graph, pippin_classify_types[index])) ? define(r, named, *out, err)
                                                                                        : pippin_fail_nomem(err));
    else
        PIPPIN_TRY(declare(r, named, out, err));
    (*out)->producer = node;
    return (*out)->type.state ? pippin_fail(err, PIPPIN_ERR_FORMAT, "its result is declared a state") : PIPPIN_OK;
}

// NOLINTBEGIN(misc-no-recursion): blocks nest PIPPIN_MAX_NESTING deep at most.
static pippin_status read_operations(reader *r, pippin_proto block, pippin_error *err);

/* A nested block's inputs, which it declares, or its outputs, which it names. */
static pippin_status read_ends(reader *r, pippin_proto block, uint32_t field, pippin_features *out, pippin_error *err) {
    size_t count = pippin_proto_count(block, field);
    if (count > PIPPIN_MAX_OPERANDS) return fail_operands(err);
    if (!(out->items = pippin_arena_new(&r->graph->arena, pippin_feature, count))) return pippin_fail_nomem(err);
    for (pippin_proto item; pippin_proto_next(&block, field, &item);) {
        pippin_value *value;
        PIPPIN_TRY(field == PB_BLOCK_INPUT ? declare(r, item, &value, err) : look_up(r, item, &value, err));
        if (value->type.state || value->type.any_rank)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "a block cannot take or give a state, or a tensor of unknown rank");
        out->items[out->count++] = pippin_block_feature(value);
    }
    return PIPPIN_OK;
}

static pippin_status read_blocks(reader *r, pippin_proto operation, pippin_node *node, pippin_error *err) {
    size_t count = pippin_proto_count(operation, PB_OPERATION_BLOCK);
    if (!count) return PIPPIN_OK;
    if (count > PIPPIN_MAX_BLOCKS) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has %zu nested blocks", count);
    if (r->depth == PIPPIN_MAX_NESTING)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "blocks are nested more than %d deep", PIPPIN_MAX_NESTING);
    if (!(node->blocks = pippin_arena_new(&r->graph->arena, pippin_function, count))) return pippin_fail_nomem(err);
    pippin_function *outer = r->function;
    uint32_t first_inner = r->graph->value_count;
    r->depth++;
    for (pippin_proto block; pippin_proto_next(&operation, PB_OPERATION_BLOCK, &block);) {
        pippin_function *inner = r->function = &node->blocks[node->block_count++];
        *inner = (pippin_function){outer->name, outer->opset};
        PIPPIN_TRY(read_ends(r, block, PB_BLOCK_INPUT, &inner->inputs, err));
        PIPPIN_TRY(read_operations(r, block, err));
        PIPPIN_TRY(read_ends(r, block, PB_BLOCK_OUTPUT, &inner->outputs, err));
        pippin_map_free(&r->scopes[r->depth]);
    }
    r->depth--;
    r->function = outer;
    return pippin_blocks_close(r->graph, node, first_inner, err);
}

static pippin_status read_node(reader *r, pippin_proto operation, pippin_error *err) {
    const char *op;
    PIPPIN_TRY(read_text(r, operation, PB_OPERATION_TYPE, &op, err));
    size_t arg_count = 0, output_count = pippin_proto_count(operation, PB_OPERATION_OUTPUT);
    if (output_count > PIPPIN_MAX_OPERANDS) return fail_operands(err);
    pippin_buffer_truncate(&r->parameters, 0);
    PIPPIN_TRY(gather_parameters(r, operation, PB_OPERATION_INPUT, &arg_count, err));
    if (!strncmp(op, "constexpr_", strlen("constexpr_"))) /* Their iOS 16 forms keep parameters as attributes. */
        PIPPIN_TRY(gather_parameters(r, operation, PB_OPERATION_ATTRIBUTE, &arg_count, err));

    pippin_node *node = pippin_node_create(r->graph, op, arg_count, output_count);
    if (!node) return pippin_fail_nomem(err);
    PIPPIN_TRY(read_arguments(r, node, err));
    PIPPIN_TRY(read_blocks(r, operation, node, err));
    size_t index = 0;
    for (pippin_proto rest = operation, named; pippin_proto_next(&rest, PB_OPERATION_OUTPUT, &named);)
        PIPPIN_TRY(read_result(r, named, node, index++, err));
    pippin_proto label;
    if (find_entry(operation, PB_OPERATION_ATTRIBUTE, "name", &label) && (label = pippin_mil_string(label)).bytes.size)
        PIPPIN_TRY(pippin_proto_text(&r->graph->arena, label, &node->label, err));
    pippin_node_insert(r->function, node, NULL);
    return PIPPIN_OK;
}

static pippin_status read_operation(reader *r, pippin_proto operation, pippin_error *err) {
    pippin_proto op = pippin_proto_child(operation, PB_OPERATION_TYPE);
    pippin_status status = (pippin_proto_is(op, "const") ? read_const : read_node)(r, operation, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_proto label = pippin_proto_child(pippin_proto_child(operation, PB_OPERATION_OUTPUT), PB_NAMED_NAME), stored;
    if (!label.bytes.size && find_entry(operation, PB_OPERATION_ATTRIBUTE, "name", &stored))
        label = pippin_mil_string(stored);
    return pippin_error_prefix(err, status, "%.*s \"%.*s\"", PIPPIN_PROTO_SHOW(op), PIPPIN_PROTO_SHOW(label));
}

static pippin_status read_operations(reader *r, pippin_proto block, pippin_error *err) {
    if ((r->operation_count += pippin_proto_count(block, PB_BLOCK_OPERATION)) > PIPPIN_MAX_OPERATIONS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the program has more than %d operations", PIPPIN_MAX_OPERATIONS);
    for (pippin_proto rest = block, item; pippin_proto_next(&rest, PB_BLOCK_OPERATION, &item);)
        PIPPIN_TRY(read_operation(r, item, err));
    return PIPPIN_OK;
}
// NOLINTEND(misc-no-recursion)

static pippin_status read_block(reader *r, pippin_proto block, pippin_error *err) {
    PIPPIN_TRY(read_operations(r, block, err));
    if (pippin_proto_count(block, PB_BLOCK_OUTPUT) > PIPPIN_MAX_FEATURES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has more than %d outputs", PIPPIN_MAX_FEATURES);
    for (pippin_proto name; pippin_proto_next(&block, PB_BLOCK_OUTPUT, &name);) {
        pippin_value *output;
        PIPPIN_TRY(look_up(r, name, &output, err));
        PIPPIN_TRY(pippin_description_bind_output(r->function, output, err));
    }
    return PIPPIN_OK;
}

static pippin_status read_function(reader *r, pippin_proto function, pippin_error *err) {
    pippin_proto name = pippin_proto_child(function, PB_FUNCTION_OPSET), block;
    const pippin_opset *opset = pippin_opsets;
    while (!pippin_proto_is(name, opset->name))
        if (++opset == pippin_opsets + PIPPIN_OPSET_COUNT)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the opset \"%.*s\" is not supported, only %s to %s",
                               PIPPIN_PROTO_SHOW(name), pippin_opsets->name, opset[-1].name);
    r->function->opset = opset->ios;
    if (!find_entry(function, PB_FUNCTION_BLOCK, opset->name, &block))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has no block for its opset, %s", opset->name);

    pippin_map_free(&r->scopes[0]);
    for (pippin_proto named; pippin_proto_next(&function, PB_FUNCTION_INPUT, &named);) {
        pippin_value *input;
        pippin_status status = declare(r, named, &input, err);
        if (status != PIPPIN_OK)
            return pippin_error_prefix(err, status, "input %.*s",
                                       PIPPIN_PROTO_SHOW(pippin_proto_child(named, PB_NAMED_NAME)));
        PIPPIN_TRY(pippin_description_bind_input(r->function, input, err));
    }
    PIPPIN_TRY(read_block(r, block, err));
    return pippin_description_check_bound(r->function, err);
}

static pippin_status read_functions(reader *r, pippin_proto program, pippin_error *err) {
    for (pippin_proto entry; pippin_proto_next(&program, PB_PROGRAM_FUNCTION, &entry);) {
        const char *name;
        PIPPIN_TRY(read_text(r, entry, PB_ENTRY_KEY, &name, err));
        if (!(r->function = pippin_graph_function(r->graph, name)))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "function %s is not in the model's description", name);
        if (r->function->opset) return pippin_fail(err, PIPPIN_ERR_FORMAT, "function %s is defined twice", name);
        pippin_status status = read_function(r, pippin_proto_child(entry, PB_ENTRY_VALUE), err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "function %s", name);
    }
    for (size_t i = 0; i < r->graph->function_count; i++)
        if (!r->graph->functions[i].opset)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "function %s is described, but the program lacks it",
                               r->graph->functions[i].name);
    return PIPPIN_OK;
}

pippin_status pippin_mil_read_program(pippin_graph *graph, pippin_proto program, const char *folder,
                                      pippin_error *err) {
    reader r = {.graph = graph, .blobs = {graph, folder}};
    pippin_status status = read_functions(&r, program, err);
    pippin_blobs_free(&r.blobs);
    for (size_t depth = 0; depth <= r.depth; depth++) pippin_map_free(&r.scopes[depth]);
    pippin_buffer_free(&r.parameters);
    return status;
}
