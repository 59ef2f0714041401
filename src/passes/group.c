/* Queries, keys and values are projections of one value. As one op they share its rounding and one barrier. */
#include "graph/rewrite.h"
#include "ops/compressed.h"
#include "ops/linear.h"
#include "passes/passes.h"

typedef struct {
    pippin_node *members[PIPPIN_MAX_PROJECTIONS];
    size_t count;
} group;

static bool can_join(const pippin_node *node) {
    if (strcmp(node->op, "linear") != 0) return false;
    const pippin_value *bias = pippin_node_arg(node, "bias");
    pippin_matrix_source source;
    return (!bias || bias->data) && pippin_matrix_source_of(pippin_node_arg(node, "weight"), &source);
}

/* Moves the ops that make a weight, which read only constants, to the function's start. */
static void hoist(pippin_function *function, const pippin_value *weight) {
    pippin_node *node = weight->producer;
    if (!node) return;
    pippin_node_remove(function, node);
    pippin_node_insert(function, node, function->first);
    for (size_t i = 0; i < node->arg_count; i++) hoist(function, node->args[i].value);
}

static void join(pippin_builder *builder, pippin_node *node, void *context) {
    group **led_by = context;
    const group *found = node->output_count ? led_by[node->outputs[0]->id] : NULL;
    if (!found || found->count < 2) return;
    pippin_arg args[1 + 2 * PIPPIN_MAX_PROJECTIONS] = {{"x", pippin_node_arg(node, "x")}};
    pippin_type types[PIPPIN_MAX_PROJECTIONS];
    for (size_t i = 0; i < found->count; i++) {
        args[1 + 2 * i] = (pippin_arg){pippin_linear_weight_names[i], pippin_node_arg(found->members[i], "weight")};
        args[2 + 2 * i] = (pippin_arg){pippin_linear_bias_names[i], pippin_node_arg(found->members[i], "bias")};
        types[i] = found->members[i]->outputs[0]->type;
    }
    const pippin_node *joined =
        pippin_build_node(builder, "linear_group", (pippin_args){args, 1 + 2 * found->count}, types, found->count);
    for (size_t i = 0; joined && i < found->count; i++)
        pippin_replace(found->members[i]->outputs[0], joined->outputs[i]);
}

pippin_status pippin_group_linears(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    pippin_arena arena = {0};
    /* By the id of the value that a group reads, and of its first member's result. */
    group **reading = pippin_arena_new(&arena, group *, graph->value_count);
    group **led_by = pippin_arena_new(&arena, group *, graph->value_count);
    bool failed = !reading || !led_by;
    for (pippin_node *node = function->first; node && !failed; node = node->next) {
        if (!can_join(node)) continue;
        group **open = &reading[pippin_node_arg(node, "x")->id];
        if (!*open || (*open)->count == PIPPIN_MAX_PROJECTIONS)
            led_by[node->outputs[0]->id] = *open = pippin_arena_new(&arena, group, 1);
        failed = !*open;
        if (failed) break;
        (*open)->members[(*open)->count++] = node;
        if ((*open)->count > 1) hoist(function, pippin_node_arg(node, "weight"));
    }
    pippin_status status = failed ? pippin_fail_nomem(err) : pippin_rewrite(graph, function, join, led_by, err);
    pippin_arena_free(&arena);
    return status;
}
