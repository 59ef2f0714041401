#include "graph/rewrite.h"

#include <assert.h>
#include <stdlib.h>

static pippin_value *current(pippin_value *value) {
    while (value->replacement) value = value->replacement;
    return value;
}

pippin_status pippin_rewrite(pippin_graph *graph, pippin_function *function, pippin_rule *rule, void *context,
                             pippin_error *err) {
    pippin_builder builder = {.graph = graph, .function = function};
    for (pippin_node *node = function->first, *next; node && !builder.failed; node = next) {
        next = node->next;
        for (size_t i = 0; i < node->arg_count; i++) node->args[i].value = current(node->args[i].value);
        builder.before = node;
        builder.label = pippin_node_label(node);
        rule(&builder, node, context);
    }
    for (size_t i = 0; i < function->outputs.count; i++)
        function->outputs.items[i].value = current(function->outputs.items[i].value);
    return pippin_builder_status(&builder, err);
}

void pippin_replace(pippin_value *value, pippin_value *with) {
    if (with && current(with) != value && pippin_shape_compatible(&value->type.shape, &with->type.shape))
        value->replacement = with;
}

/* Inputs and states are never changed by a rewrite, so only the results of nodes need twins. */
static pippin_value *twin_of(pippin_value *const *twins, pippin_value *value) {
    return value->producer ? twins[value->id] : value;
}

static bool copy_node(pippin_graph *graph, pippin_function *to, const pippin_node *node, pippin_value **twins) {
    assert(!node->block_count);
    pippin_node *copy = pippin_node_create(graph, node->op, node->arg_count, node->output_count);
    if (!copy) return false;
    copy->label = node->label;
    for (size_t i = 0; i < node->arg_count; i++)
        copy->args[i] = (pippin_arg){.name = node->args[i].name, .value = twin_of(twins, node->args[i].value)};
    for (size_t i = 0; i < node->output_count; i++) {
        pippin_value *twin = pippin_value_create(graph, node->outputs[i]->type);
        if (!twin) return false;
        twin->name = node->outputs[i]->name;
        twin->producer = copy;
        copy->outputs[i] = twins[node->outputs[i]->id] = twin;
    }
    pippin_node_insert(to, copy, NULL);
    return true;
}

pippin_function *pippin_function_copy(pippin_graph *graph, const pippin_function *function) {
    pippin_value **twins = calloc(graph->value_count + 1, sizeof *twins);
    pippin_function *copy = pippin_arena_copy(&graph->arena, function, sizeof *function);
    pippin_feature *outputs =
        pippin_graph_extend(graph, function->outputs.items, function->outputs.count, 1, sizeof *outputs);
    bool ok = twins && copy && outputs;
    if (ok) copy->first = copy->last = NULL, copy->outputs.items = outputs;
    for (const pippin_node *node = function->first; node && ok; node = node->next)
        ok = copy_node(graph, copy, node, twins);
    for (size_t i = 0; i < function->outputs.count && ok; i++) outputs[i].value = twin_of(twins, outputs[i].value);
    free(twins);
    return ok ? copy : NULL;
}
