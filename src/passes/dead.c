#include <stdlib.h>

#include "passes/passes.h"

pippin_status pippin_remove_dead(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    bool *read = calloc(graph->value_count + 1, sizeof *read);
    if (!read) return pippin_fail_nomem(err);
    for (size_t i = 0; i < function->outputs.count; i++) read[function->outputs.items[i].value->id] = true;
    for (pippin_node *node = function->last; node; node = node->previous) {
        bool live = pippin_op_find(node->op)->flags & PIPPIN_OP_WRITES;
        for (size_t i = 0; i < node->output_count; i++) live |= read[node->outputs[i]->id];
        for (size_t i = 0; live && i < node->arg_count; i++) read[node->args[i].value->id] = true;
        if (!live) pippin_node_remove(function, node);
    }
    free(read);
    return PIPPIN_OK;
}
