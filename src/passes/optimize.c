#include "passes/optimize.h"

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
