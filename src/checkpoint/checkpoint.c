#include "checkpoint/checkpoint.h"

#include <assert.h>

#include "base/file.h"
#include "checkpoint/computed.h"

#define CONFIG_NAME "config.json"

typedef pippin_checkpoint_tensor tensor;

bool pippin_is_checkpoint(const char *path) {
    return pippin_folder_has(path, CONFIG_NAME) || pippin_weights_name(path) ||
           pippin_folder_has(path, PIPPIN_ADAPTER_CONFIG);
}

static tensor *find(const pippin_checkpoint *checkpoint, const char *name) {
    return pippin_tensors_find(&checkpoint->tensors, name, SIZE_MAX, "");
}

pippin_status pippin_checkpoint_refuse_adapter(const char *folder, pippin_error *err) {
    if (!pippin_folder_has(folder, PIPPIN_ADAPTER_CONFIG)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                       "%s: holds an adapter (" PIPPIN_ADAPTER_CONFIG
                       "), which an encoder, a decision model, a drafter or the base "
                       "of another adapter cannot have; merge it with PEFT's merge_and_unload, or move it away",
                       folder);
}

/* Of the checkpoint's folder. NULL when out of memory. */
static const char *config_path(pippin_checkpoint *checkpoint) {
    const char *folder = checkpoint->folder;
    return pippin_arena_format(&checkpoint->arena, "%s%s" CONFIG_NAME, folder,
                               pippin_ends_with(folder, "/") ? "" : "/");
}

static pippin_status read_config(pippin_checkpoint *checkpoint, const char *path, pippin_error *err) {
    checkpoint->config_path = path;
    if (!path) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_json_read_file(&checkpoint->arena, path, &checkpoint->config, err));
    if (!pippin_json_is(checkpoint->config, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", path);
    pippin_status status = pippin_quantization_read(checkpoint->config, &checkpoint->quantization, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

pippin_status pippin_checkpoint_open(pippin_checkpoint *checkpoint, const char *folder, pippin_error *err) {
    *checkpoint = (pippin_checkpoint){.source = folder, .folder = folder};
    PIPPIN_TRY(pippin_checkpoint_refuse_adapter(folder, err));
    return read_config(checkpoint, config_path(checkpoint), err);
}

pippin_status pippin_checkpoint_open_adapted(pippin_checkpoint *checkpoint, const char *folder, const char *base,
                                             pippin_error *err) {
    *checkpoint = (pippin_checkpoint){.source = folder, .folder = folder};
    PIPPIN_TRY(pippin_adapter_locate_base(&checkpoint->arena, folder, base, &base, err));
    if (base) PIPPIN_TRY(pippin_checkpoint_refuse_adapter(checkpoint->folder = base, err));
    if (pippin_folder_has(folder, PIPPIN_ADAPTER_CONFIG))
        PIPPIN_TRY(pippin_adapter_open(&checkpoint->adapter, &checkpoint->arena, folder, err));
    return read_config(checkpoint, config_path(checkpoint), err);
}

pippin_status pippin_checkpoint_open_random(pippin_checkpoint *checkpoint, const char *path, pippin_graph *graph,
                                            pippin_error *err) {
    *checkpoint = (pippin_checkpoint){.source = path, .folder = path, .random = pippin_random_weights_create(graph)};
    if (!checkpoint->random) return pippin_fail_nomem(err);
    return read_config(checkpoint, pippin_is_folder(path) ? config_path(checkpoint) : path, err);
}

void pippin_checkpoint_close(pippin_checkpoint *checkpoint) {
    pippin_pool_release(checkpoint->compute.pool);
    pippin_adapter_close(&checkpoint->adapter);
    pippin_map_free(&checkpoint->tensors.by_name);
    pippin_arena_free(&checkpoint->arena);
}

pippin_status pippin_checkpoint_finish(pippin_checkpoint *checkpoint, pippin_status status, pippin_graph **graph) {
    pippin_checkpoint_close(checkpoint);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_graph_destroy(*graph);
    *graph = NULL;
    return status;
}

pippin_status pippin_checkpoint_model(pippin_checkpoint *checkpoint, pippin_model_config *out, pippin_error *err) {
    pippin_status status = pippin_model_config_read(&checkpoint->arena, checkpoint->config, out, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", checkpoint->config_path);
    out->vocabulary = pippin_adapter_vocabulary(&checkpoint->adapter, out);
    checkpoint->model = *out;
    return PIPPIN_OK;
}

pippin_status pippin_checkpoint_map(pippin_checkpoint *checkpoint, pippin_graph *graph, const char *name,
                                    pippin_error *err) {
    checkpoint->graph = graph;
    checkpoint->tensors.arena = &checkpoint->arena;
    graph->specification = PIPPIN_CHECKPOINT_SPECIFICATION;
    if (!(graph->path = pippin_arena_format(&graph->arena, "%s", checkpoint->source))) return pippin_fail_nomem(err);
    if (checkpoint->random) return PIPPIN_OK;
    if (!name) name = pippin_weights_name(checkpoint->folder);
    PIPPIN_TRY(pippin_tensors_read(&checkpoint->tensors, checkpoint->folder, name ? name : "model.safetensors",
                                   &graph->files, err));
    PIPPIN_TRY(pippin_quantization_apply(&checkpoint->quantization, &checkpoint->tensors, err));
    pippin_mapping *adapter_file = checkpoint->adapter.file;
    if (!adapter_file) return PIPPIN_OK;
    assert(checkpoint->model.layers && !adapter_file->next);
    adapter_file->next = graph->files;
    graph->files = adapter_file;
    checkpoint->adapter.file = NULL;
    return pippin_adapter_apply(&checkpoint->adapter, &checkpoint->model, &checkpoint->tensors, err);
}

bool pippin_checkpoint_has(const pippin_checkpoint *checkpoint, const char *name) { return find(checkpoint, name); }

bool pippin_checkpoint_equal(const pippin_checkpoint *checkpoint, const char *name, const char *other_name) {
    return pippin_tensors_equal(find(checkpoint, name), find(checkpoint, other_name));
}

static pippin_status start_computing(pippin_checkpoint *checkpoint, pippin_error *err) {
    pippin_cpu_level level;
    PIPPIN_TRY(pippin_cpu_choose(&level, err));
    checkpoint->compute.kernels = pippin_kernels_select(level);
    return pippin_pool_acquire(checkpoint->threads, &checkpoint->compute.pool, err);
}

static pippin_status make_constant(pippin_checkpoint *checkpoint, tensor *from, pippin_error *err) {
    pippin_graph *graph = checkpoint->graph;
    pippin_value *value = pippin_value_create(graph, (pippin_type){from->stored->dtype, from->shape});
    if (!value || !(value->name = pippin_arena_format(&graph->arena, "%s", from->name))) return pippin_fail_nomem(err);
    value->data = from->stored->data;
    value->mapped = true;
    if (pippin_tensor_needs_computing(from)) {
        if (!checkpoint->compute.pool) PIPPIN_TRY(start_computing(checkpoint, err));
        PIPPIN_TRY(pippin_tensor_compute(&checkpoint->compute, from, graph, value, err));
    }
    from->value = value;
    return PIPPIN_OK;
}

pippin_status pippin_checkpoint_take(pippin_checkpoint *checkpoint, const char *name, pippin_shape shape,
                                     pippin_value **out, pippin_error *err) {
    *out = checkpoint->random ? pippin_random_tensor(checkpoint->random, name, shape) : NULL;
    if (checkpoint->random) return *out ? PIPPIN_OK : pippin_fail_nomem(err);
    tensor *found = find(checkpoint, name);
    if (!found) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s is missing", checkpoint->folder, name);
    PIPPIN_TRY(pippin_check_tensor(found, shape, CONFIG_NAME, err));
    if (!found->value) PIPPIN_TRY(make_constant(checkpoint, found, err));
    *out = found->value;
    return PIPPIN_OK;
}

size_t pippin_checkpoint_skip(pippin_checkpoint *checkpoint, const char *prefix, const char *suffix) {
    size_t count = 0;
    for (tensor *item = checkpoint->tensors.first; item; item = item->next) {
        if (strncmp(item->name, prefix, strlen(prefix)) != 0 || !pippin_ends_with(item->name, suffix)) continue;
        count += !item->skipped;
        item->skipped = true;
    }
    return count;
}

pippin_status pippin_checkpoint_check_all_used(const pippin_checkpoint *checkpoint, pippin_error *err) {
    for (const tensor *item = checkpoint->tensors.first; item; item = item->next)
        if (!item->value && !item->skipped)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "%s: tensor %s has no place in the model that " CONFIG_NAME " describes", item->file,
                               item->name);
    return PIPPIN_OK;
}
