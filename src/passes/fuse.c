/* The two directions between composites and plain ops. The rules lie beside the composites. */
#include "graph/rewrite.h"
#include "passes/passes.h"

/* A sweep each, inner patterns first: attention looks for rotations and norms, and for the cache's writes. */
static const char *const fusion_order[] = {"rms_norm",  "rope",      "gated_mlp", "mlp",       "cache_write",
                                           "attention", "scan_mask", "columns",   "delay_line"};

static void fuse(pippin_builder *builder, pippin_node *node, void *context) {
    ((const pippin_op_def *)context)->fuse(builder, node);
}

pippin_status pippin_fuse(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    for (size_t i = 0; i < PIPPIN_COUNT(fusion_order); i++)
        PIPPIN_TRY(pippin_rewrite(graph, function, fuse, (void *)pippin_op_find(fusion_order[i]), err));
    return PIPPIN_OK;
}

static void lower(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    const pippin_op_def *def = pippin_op_find(node->op);
    if (def->lower) def->lower(builder, node);
}

pippin_status pippin_lower(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    PIPPIN_TRY(pippin_rewrite(graph, function, lower, NULL, err));
    return pippin_remove_dead(graph, function, err);
}
