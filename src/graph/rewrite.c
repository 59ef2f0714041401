#include "graph/rewrite.h"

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
