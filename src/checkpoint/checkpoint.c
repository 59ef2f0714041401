#include "checkpoint/checkpoint.h"

#include "base/file.h"
#include "formats/safetensors.h"

#define CONFIG_NAME "config.json"
#define WEIGHTS_NAME "model.safetensors"
#define ADAPTER_NAME "adapter_config.json"
#define INDEX_NAME "model.safetensors.index.json"

typedef struct pippin_checkpoint_tensor {
    struct pippin_checkpoint_tensor *next;
    const pippin_stored_tensor *stored;
    const char *file;
    pippin_value *value; /* Once taken. */
    bool skipped;
} tensor;

bool pippin_is_checkpoint(const char *path) {
    return pippin_folder_has(path, CONFIG_NAME) || pippin_folder_has(path, WEIGHTS_NAME) ||
           pippin_folder_has(path, INDEX_NAME) || pippin_folder_has(path, ADAPTER_NAME);
}

static const char *path_of(pippin_checkpoint *checkpoint, const char *name) {
    const char *folder = checkpoint->folder;
    return pippin_arena_format(&checkpoint->arena, "%s%s%s", folder, pippin_ends_with(folder, "/") ? "" : "/", name);
}

static tensor *find(const pippin_checkpoint *checkpoint, const char *name) {
    return pippin_map_get(&checkpoint->by_name, name, strlen(name));
}

pippin_status pippin_checkpoint_refuse_adapter(const char *folder, pippin_error *err) {
    if (!pippin_folder_has(folder, ADAPTER_NAME)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                       "%s: holds an adapter (" ADAPTER_NAME "), which is not supported; merge it into the weights "
                       "with PEFT's merge_and_unload, or move it away to use the base model",
                       folder);
}

static pippin_status read_config(pippin_checkpoint *checkpoint, const char *path, pippin_error *err) {
    if (!(checkpoint->config_path = path)) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_json_read_file(&checkpoint->arena, checkpoint->config_path, &checkpoint->config, err));
    if (pippin_json_is(checkpoint->config, PIPPIN_JSON_OBJECT)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", checkpoint->config_path);
}

pippin_status pippin_checkpoint_open(pippin_checkpoint *checkpoint, const char *folder, pippin_error *err) {
    *checkpoint = (pippin_checkpoint){.folder = folder};
    PIPPIN_TRY(pippin_checkpoint_refuse_adapter(folder, err));
    return read_config(checkpoint, path_of(checkpoint, CONFIG_NAME), err);
}

pippin_status pippin_checkpoint_open_random(pippin_checkpoint *checkpoint, const char *path, pippin_graph *graph,
                                            pippin_error *err) {
    *checkpoint = (pippin_checkpoint){.folder = path, .random = pippin_random_weights_create(graph)};
    if (!checkpoint->random) return pippin_fail_nomem(err);
    return read_config(checkpoint, pippin_is_folder(path) ? path_of(checkpoint, CONFIG_NAME) : path, err);
}

void pippin_checkpoint_close(pippin_checkpoint *checkpoint) {
    pippin_map_free(&checkpoint->by_name);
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
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", checkpoint->config_path);
}

static pippin_status add_file(pippin_checkpoint *checkpoint, const char *name, pippin_error *err) {
    const char *path = path_of(checkpoint, name);
    if (!path) return pippin_fail_nomem(err);
    pippin_bytes bytes;
    pippin_safetensors file;
    PIPPIN_TRY(pippin_graph_map_file(checkpoint->graph, path, &bytes, err));
    pippin_status status = pippin_safetensors_index(&checkpoint->arena, bytes, &file, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", path);
    for (const pippin_stored_tensor *stored = file.items; stored < file.items + file.count; stored++) {
        const tensor *twin = find(checkpoint, stored->name);
        if (twin)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s is also in %s", path, stored->name, twin->file);
        tensor *added = pippin_arena_new(&checkpoint->arena, tensor, 1);
        if (!added || !pippin_map_put(&checkpoint->by_name, stored->name, strlen(stored->name), added))
            return pippin_fail_nomem(err);
        *added = (tensor){.stored = stored, .file = path};
        *(checkpoint->last ? &checkpoint->last->next : &checkpoint->first) = added;
        checkpoint->last = added;
    }
    return PIPPIN_OK;
}

/* `seen` holds the names of the shards that have been added. */
static pippin_status add_shard(pippin_checkpoint *checkpoint, const char *index, const pippin_json_member *entry,
                               pippin_map *seen, pippin_error *err) {
    const char *shard = pippin_json_string(&entry->value);
    if (!shard) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s has no file name", index, entry->key);
    size_t size = entry->value.count;
    if (strlen(shard) != size || !pippin_path_stays_inside(shard))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the shard %.200s lies outside the checkpoint", index, shard);
    if (pippin_map_get(seen, shard, size)) return PIPPIN_OK;
    if (seen->count == PIPPIN_MAX_SHARDS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: there are more than %d shards", index, PIPPIN_MAX_SHARDS);
    return pippin_map_put(seen, shard, size, checkpoint) ? add_file(checkpoint, shard, err) : pippin_fail_nomem(err);
}

static pippin_status add_shards(pippin_checkpoint *checkpoint, pippin_error *err) {
    const char *path = path_of(checkpoint, INDEX_NAME);
    if (!path) return pippin_fail_nomem(err);
    const pippin_json *index;
    PIPPIN_TRY(pippin_json_read_file(&checkpoint->arena, path, &index, err));
    const pippin_json *entries = pippin_json_get(index, "weight_map");
    if (!pippin_json_is(entries, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: weight_map is missing or not an object", path);
    pippin_map seen = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < entries->count && status == PIPPIN_OK; i++)
        status = add_shard(checkpoint, path, &entries->members[i], &seen, err);
    pippin_map_free(&seen);
    return status;
}

pippin_status pippin_checkpoint_map(pippin_checkpoint *checkpoint, pippin_graph *graph, const char *name,
                                    pippin_error *err) {
    const char *folder = checkpoint->folder;
    checkpoint->graph = graph;
    graph->specification = PIPPIN_CHECKPOINT_SPECIFICATION;
    if (!(graph->path = pippin_arena_format(&graph->arena, "%s", folder))) return pippin_fail_nomem(err);
    if (checkpoint->random) return PIPPIN_OK;
    if (!name && !pippin_folder_has(folder, WEIGHTS_NAME)) {
        if (pippin_folder_has(folder, INDEX_NAME)) return add_shards(checkpoint, err);
        if (pippin_folder_has(folder, "pytorch_model.bin") || pippin_folder_has(folder, "pytorch_model.bin.index.json"))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "%s: the weights are pickled (pytorch_model.bin); save them as " WEIGHTS_NAME, folder);
    }
    return add_file(checkpoint, name ? name : WEIGHTS_NAME, err);
}

bool pippin_checkpoint_has(const pippin_checkpoint *checkpoint, const char *name) { return find(checkpoint, name); }

static size_t stored_size(const pippin_stored_tensor *stored) {
    return pippin_dtype_bytes(stored->dtype, pippin_shape_count(&stored->shape));
}

bool pippin_checkpoint_equal(const pippin_checkpoint *checkpoint, const char *name, const char *other_name) {
    enum { PIECE = 4 << 20 }; /* Each is released after it is compared, so the two never sit in memory. */
    const tensor *one = find(checkpoint, name), *other = find(checkpoint, other_name);
    if (!one || !other) return false;
    const pippin_stored_tensor *a = one->stored, *b = other->stored;
    bool equal = a->dtype == b->dtype && pippin_shape_equal(&a->shape, &b->shape);
    for (size_t at = 0, size = stored_size(a); equal && at < size; at += PIECE) {
        const char *x = (const char *)a->data + at, *y = (const char *)b->data + at;
        size_t piece = pippin_min(PIECE, size - at);
        equal = !memcmp(x, y, piece);
        pippin_release_mapped(x, piece);
        pippin_release_mapped(y, piece);
    }
    return equal;
}

static pippin_value *make_constant(pippin_graph *graph, const pippin_stored_tensor *stored) {
    pippin_value *value = pippin_value_create(graph, (pippin_type){stored->dtype, stored->shape});
    if (!value) return NULL;
    value->name = pippin_arena_copy(&graph->arena, stored->name, strlen(stored->name));
    /* Early writers did not pad the header. */
    value->mapped = (uintptr_t)stored->data % pippin_dtype_bytes(stored->dtype, 1) == 0;
    value->data = value->mapped ? stored->data : pippin_arena_copy(&graph->arena, stored->data, stored_size(stored));
    return value->name && value->data ? value : NULL;
}

pippin_status pippin_checkpoint_take(pippin_checkpoint *checkpoint, const char *name, pippin_shape shape,
                                     pippin_value **out, pippin_error *err) {
    *out = checkpoint->random ? pippin_random_tensor(checkpoint->random, name, shape) : NULL;
    if (checkpoint->random) return *out ? PIPPIN_OK : pippin_fail_nomem(err);
    tensor *found = find(checkpoint, name);
    if (!found) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s is missing", checkpoint->folder, name);
    const pippin_stored_tensor *stored = found->stored;
    if (!pippin_dtype_is_float(stored->dtype) || stored->dtype == PIPPIN_FP64)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: tensor %s is %s; only fp16, bf16 and fp32 are supported",
                           found->file, name, pippin_dtype_name(stored->dtype));
    if (!pippin_shape_equal(&stored->shape, &shape))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s has the shape %s, but " CONFIG_NAME " implies %s",
                           found->file, name, pippin_shape_format(&stored->shape).text,
                           pippin_shape_format(&shape).text);
    if (!found->value) found->value = make_constant(checkpoint->graph, stored);
    *out = found->value;
    return *out ? PIPPIN_OK : pippin_fail_nomem(err);
}

size_t pippin_checkpoint_skip(pippin_checkpoint *checkpoint, const char *prefix, const char *suffix) {
    size_t count = 0;
    for (tensor *item = checkpoint->first; item; item = item->next) {
        const char *name = item->stored->name;
        if (strncmp(name, prefix, strlen(prefix)) != 0 || !pippin_ends_with(name, suffix)) continue;
        item->skipped = true;
        count++;
    }
    return count;
}

pippin_status pippin_checkpoint_check_all_used(const pippin_checkpoint *checkpoint, pippin_error *err) {
    for (const tensor *item = checkpoint->first; item; item = item->next)
        if (!item->value && !item->skipped)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "%s: tensor %s has no place in the model that " CONFIG_NAME " describes", item->file,
                               item->stored->name);
    return PIPPIN_OK;
}
