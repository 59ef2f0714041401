#include "graph/graph.h"

#include <stdlib.h>

pippin_status pippin_graph_create(pippin_graph **out, pippin_error *err) {
    *out = calloc(1, sizeof **out);
    return *out ? PIPPIN_OK : pippin_fail_nomem(err);
}

void pippin_graph_destroy(pippin_graph *graph) {
    if (!graph) return;
    pippin_mappings_free(graph->files);
    pippin_mappings_free(graph->scratch);
    pippin_arena_free(&graph->arena);
    free(graph);
}

pippin_status pippin_graph_map_file(pippin_graph *graph, const char *path, pippin_bytes *out, pippin_error *err) {
    return pippin_mappings_add(&graph->files, path, out, err);
}

void *pippin_graph_extend(pippin_graph *graph, const void *items, size_t count, size_t more, size_t size) {
    void *longer = pippin_arena_alloc(&graph->arena, count + more, size);
    return longer && count ? memcpy(longer, items, count * size) : longer;
}

pippin_function *pippin_graph_function(const pippin_graph *graph, const char *name) {
    for (size_t i = 0; i < graph->function_count; i++)
        if (name ? !strcmp(graph->functions[i].name, name) : i == graph->default_function) return &graph->functions[i];
    return NULL;
}

static pippin_metadata *find_metadata(const pippin_graph *graph, const char *key) {
    for (size_t i = 0; i < graph->metadata_count; i++)
        if (!strcmp(graph->metadata[i].key, key)) return &graph->metadata[i];
    return NULL;
}

const char *pippin_graph_metadata(const pippin_graph *graph, const char *key) {
    const pippin_metadata *entry = find_metadata(graph, key);
    return entry ? entry->value : NULL;
}

bool pippin_graph_set_metadata(pippin_graph *graph, const char *key, const char *value) {
    pippin_metadata fresh = {pippin_arena_copy(&graph->arena, key, strlen(key)),
                             pippin_arena_copy(&graph->arena, value, strlen(value))};
    if (!fresh.key || !fresh.value) return false;
    pippin_metadata *entry = find_metadata(graph, key);
    if (!entry) {
        pippin_metadata *entries = pippin_graph_extend(graph, graph->metadata, graph->metadata_count, 1, sizeof fresh);
        if (!entries) return false;
        graph->metadata = entries;
        entry = &entries[graph->metadata_count++];
    }
    *entry = fresh;
    return true;
}

pippin_feature *pippin_features_find(const pippin_features *features, const char *name) {
    for (size_t i = 0; i < features->count; i++)
        if (!strcmp(features->items[i].name, name)) return &features->items[i];
    return NULL;
}

pippin_value *pippin_node_arg(const pippin_node *node, const char *name) {
    for (size_t i = 0; node && i < node->arg_count; i++)
        if (!strcmp(node->args[i].name, name)) return node->args[i].value;
    return NULL;
}

const char *pippin_node_label(const pippin_node *node) {
    if (node->label) return node->label;
    return node->output_count && node->outputs[0]->name ? node->outputs[0]->name : node->op;
}

pippin_value *pippin_value_create(pippin_graph *graph, pippin_type type) {
    pippin_value *value = pippin_arena_new(&graph->arena, pippin_value, 1);
    if (value) *value = (pippin_value){.type = type, .id = graph->value_count++};
    return value;
}

pippin_node *pippin_node_create(pippin_graph *graph, const char *op, size_t arg_count, size_t output_count) {
    pippin_node *node = pippin_arena_new(&graph->arena, pippin_node, 1);
    pippin_arg *args = pippin_arena_new(&graph->arena, pippin_arg, arg_count);
    pippin_value **outputs = pippin_arena_new(&graph->arena, pippin_value *, output_count);
    if (!node || !args || !outputs) return NULL;
    *node = (pippin_node){op, NULL, args, arg_count, outputs, output_count};
    return node;
}

void pippin_node_insert(pippin_function *function, pippin_node *node, pippin_node *before) {
    pippin_node **from_behind = before ? &before->previous : &function->last;
    node->next = before;
    node->previous = *from_behind;
    *(node->previous ? &node->previous->next : &function->first) = node;
    *from_behind = node;
}

void pippin_node_remove(pippin_function *function, pippin_node *node) {
    *(node->previous ? &node->previous->next : &function->first) = node->next;
    *(node->next ? &node->next->previous : &function->last) = node->previous;
}
