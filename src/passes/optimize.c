#include "passes/optimize.h"

#include "graph/rewrite.h"
#include "ops/op.h"
#include "passes/passes.h"

static pippin_pass *const unfused[] = {pippin_lower, pippin_pointwise_as_linear, pippin_states_in_place,
                                       pippin_remove_dead, NULL};

/* Fusion turns layouts around; the second round cancels those and merges what the layers then share. */
static pippin_pass *const all[] = {pippin_fuse_regions,    pippin_canonicalize, pippin_merge_equal,
                                   pippin_states_in_place, pippin_fuse,         pippin_canonicalize,
                                   pippin_remove_dead,     pippin_merge_equal,  pippin_remove_dead,
                                   pippin_group_linears,   pippin_remove_dead,  NULL};

// NOLINTNEXTLINE(misc-no-recursion): readers limit the nesting of blocks.
pippin_status pippin_optimize(pippin_graph *graph, pippin_function *function, pippin_passes passes, pippin_error *err) {
    PIPPIN_TRY(pippin_mappings_check(graph->files, err)); /* From here on constants are read. */
    bool ranks_are_known = true;                          /* Patterns rely on that. */
    for (const pippin_node *node = function->first; node; node = node->next) {
        const pippin_op_def *def;
        PIPPIN_TRY(pippin_op_check(node, &def, err));
        for (size_t i = 0; i < node->output_count; i++) ranks_are_known &= !node->outputs[i]->type.any_rank;
        for (size_t i = 0; i < node->block_count; i++)
            PIPPIN_TRY(pippin_optimize(graph, &node->blocks[i], passes, err));
    }
    if (passes == PIPPIN_PASSES_NONE || !ranks_are_known) return PIPPIN_OK;
    for (pippin_pass *const *pass = passes == PIPPIN_PASSES_ALL ? all : unfused; *pass; pass++)
        PIPPIN_TRY((*pass)(graph, function, err));
    return PIPPIN_OK;
}

pippin_status pippin_fused_copy(pippin_graph *graph, const pippin_function *function, pippin_function **out,
                                pippin_error *err) {
    *out = NULL;
    for (const pippin_node *node = function->first; node; node = node->next) {
        const pippin_op_def *def;
        bool suits = !node->block_count && pippin_op_check(node, &def, NULL) == PIPPIN_OK; /* Compiling reports that. */
        for (size_t i = 0; i < node->output_count; i++) suits &= !node->outputs[i]->type.any_rank;
        if (!suits) return PIPPIN_OK;
    }
    if (!(*out = pippin_function_copy(graph, function))) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_mappings_check(graph->files, err));
    pippin_pass *const passes[] = {pippin_canonicalize, pippin_merge_equal, pippin_states_in_place, pippin_fuse,
                                   pippin_remove_dead};
    for (size_t i = 0; i < PIPPIN_COUNT(passes); i++) PIPPIN_TRY(passes[i](graph, *out, err));
    return PIPPIN_OK;
}
