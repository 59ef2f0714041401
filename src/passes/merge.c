/* Common subexpressions. Exporters repeat the arithmetic on sizes in every layer, and builders the scan of the mask. */
#include "base/buffer.h"
#include "base/map.h"
#include "graph/rewrite.h"
#include "passes/passes.h"

enum { MAX_COMPARED_BYTES = 64 }; /* Larger constants are equal only when they are the same memory. */

typedef struct {
    pippin_map seen; /* From a node's signature to the first node that had it. */
    pippin_arena keys;
    pippin_buffer signature;
} merger;

static void sign_type(pippin_buffer *out, const pippin_type *type) {
    pippin_buffer_add_byte(out, (char)type->dtype);
    pippin_buffer_add_byte(out, (char)type->shape.rank);
    pippin_buffer_add(out, type->shape.dims, (size_t)type->shape.rank * sizeof *type->shape.dims);
}

static void sign_text(pippin_buffer *out, const char *text) { pippin_buffer_add(out, text, strlen(text) + 1); }

static void sign_value(pippin_buffer *out, const pippin_value *value) {
    pippin_buffer_add_byte(out, value->data ? 'c' : 'v');
    if (!value->data) {
        pippin_buffer_add(out, &value->id, sizeof value->id);
        return;
    }
    size_t count = pippin_shape_count(&value->type.shape), size = pippin_dtype_bytes(value->type.dtype, count);
    sign_type(out, &value->type);
    if (value->type.dtype == PIPPIN_STRING && count == 1)
        sign_text(out, *(const char *const *)value->data);
    else if (size <= MAX_COMPARED_BYTES)
        pippin_buffer_add(out, value->data, size);
    else
        pippin_buffer_add(out, &value->data, sizeof value->data);
}

static void merge(pippin_builder *builder, pippin_node *node, void *context) {
    merger *m = context;
    const pippin_op_def *def = pippin_op_find(node->op);
    if (def->flags & (PIPPIN_OP_WRITES | PIPPIN_OP_VOLATILE)) return;
    pippin_buffer_truncate(&m->signature, 0);
    sign_text(&m->signature, node->op);
    /* In the order of the parameters, since a file lists the arguments in any. */
    for (int param = 0; param < PIPPIN_MAX_PARAMS && def->params[param].name; param++) {
        for (size_t i = 0; i < node->arg_count; i++)
            if (!strcmp(node->args[i].name, def->params[param].name)) sign_value(&m->signature, node->args[i].value);
        pippin_buffer_add_byte(&m->signature, ';');
    }
    for (size_t i = 0; i < node->output_count; i++)
        pippin_buffer_add_byte(&m->signature, (char)node->outputs[i]->type.dtype);
    builder->failed |= m->signature.failed;
    if (builder->failed) return;
    const pippin_node *first = pippin_map_get(&m->seen, m->signature.data, m->signature.size);
    for (size_t i = 0; first && i < node->output_count; i++) pippin_replace(node->outputs[i], first->outputs[i]);
    if (first) return;
    const void *key = pippin_arena_copy(&m->keys, m->signature.data, m->signature.size);
    builder->failed |= !key || !pippin_map_put(&m->seen, key, m->signature.size, node);
}

pippin_status pippin_merge_equal(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    merger m = {0};
    pippin_status status = pippin_rewrite(graph, function, merge, &m, err);
    pippin_map_free(&m.seen);
    pippin_arena_free(&m.keys);
    pippin_buffer_free(&m.signature);
    return status;
}
