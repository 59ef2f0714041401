#include "graph/blocks.h"

#include "base/buffer.h"
#include "base/map.h"

pippin_feature pippin_block_feature(pippin_value *value) {
    const pippin_shape *shape = &value->type.shape;
    pippin_feature feature = {value->name ? value->name : "value", value, value->type.dtype, *shape, *shape, *shape};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == PIPPIN_UNKNOWN) feature.lower.dims[axis] = 0;
    return feature;
}

typedef struct {
    pippin_graph *graph;
    uint32_t first_inner;
    pippin_buffer captured; /* Arguments for the node. */
    pippin_map inner;       /* From an outer value's id to the input that stands for it. */
} closure;

static bool capture(closure *c, pippin_value **use) {
    pippin_value *outer = *use;
    if (outer->data || outer->id >= c->first_inner) return true;
    if ((*use = pippin_map_get(&c->inner, &outer->id, sizeof outer->id))) return true;
    if (!(*use = pippin_value_create(c->graph, outer->type))) return false;
    (*use)->name = outer->name;
    pippin_buffer_add(&c->captured, &(pippin_arg){PIPPIN_CAPTURED, outer}, sizeof(pippin_arg));
    return !c->captured.failed && pippin_map_put(&c->inner, &outer->id, sizeof outer->id, *use);
}

static bool capture_all(closure *c, pippin_function *block) {
    for (pippin_node *node = block->first; node; node = node->next)
        for (size_t i = 0; i < node->arg_count; i++)
            if (!capture(c, &node->args[i].value)) return false;
    for (size_t i = 0; i < block->outputs.count; i++)
        if (!capture(c, &block->outputs.items[i].value)) return false;
    return true;
}

static bool close_blocks(closure *c, pippin_node *node) {
    for (size_t i = 0; i < node->block_count; i++)
        if (!capture_all(c, &node->blocks[i])) return false;
    const pippin_arg *captured = (const pippin_arg *)c->captured.data;
    size_t count = c->captured.size / sizeof *captured;
    if (!(node->args = pippin_graph_extend(c->graph, node->args, node->arg_count, count, sizeof *node->args)))
        return false;
    for (size_t i = 0; i < count; i++) node->args[node->arg_count++] = captured[i];
    for (size_t block = 0; block < node->block_count; block++) {
        pippin_features *inputs = &node->blocks[block].inputs;
        if (!(inputs->items =
                  pippin_graph_extend(c->graph, inputs->items, inputs->count, count, sizeof *inputs->items)))
            return false;
        for (size_t i = 0; i < count; i++)
            inputs->items[inputs->count++] =
                pippin_block_feature(pippin_map_get(&c->inner, &captured[i].value->id, sizeof(uint32_t)));
    }
    return true;
}

pippin_status pippin_blocks_close(pippin_graph *graph, pippin_node *node, uint32_t first_inner, pippin_error *err) {
    closure c = {.graph = graph, .first_inner = first_inner};
    bool closed = close_blocks(&c, node);
    pippin_buffer_free(&c.captured);
    pippin_map_free(&c.inner);
    return closed ? PIPPIN_OK : pippin_fail_nomem(err);
}
