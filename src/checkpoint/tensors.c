#include "checkpoint/tensors.h"

#include <stdio.h>

#include "base/file.h"
#include "base/json.h"
#include "formats/torch.h"

enum { MAX_NAME = 2048 }; /* Of a tensor that can be found. */

const char *pippin_weights_name(const char *folder) {
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                        "pytorch_model.bin.index.json"};
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++)
        if (pippin_folder_has(folder, names[i])) return names[i];
    return NULL;
}

pippin_checkpoint_tensor *pippin_tensors_find(const pippin_tensors *tensors, const char *stem, size_t size,
                                              const char *suffix) {
    char name[MAX_NAME];
    size_t length = (size_t)snprintf(name, sizeof name, "%.*s%s", (int)pippin_min(size, MAX_NAME), stem, suffix);
    return length < sizeof name ? pippin_map_get(&tensors->by_name, name, length) : NULL;
}

pippin_status pippin_tensors_add(pippin_tensors *tensors, const char *name, const pippin_checkpoint_tensor *tensor,
                                 pippin_error *err) {
    const pippin_checkpoint_tensor *twin = pippin_map_get(&tensors->by_name, name, strlen(name));
    if (twin) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s is also in %s", tensor->file, name, twin->file);
    pippin_checkpoint_tensor *added = pippin_arena_copy(tensors->arena, tensor, sizeof *tensor);
    if (!added || !pippin_map_put(&tensors->by_name, name, strlen(name), added)) return pippin_fail_nomem(err);
    added->name = name;
    added->next = NULL;
    *(tensors->last ? &tensors->last->next : &tensors->first) = added;
    tensors->last = added;
    return PIPPIN_OK;
}

static const char *path_of(pippin_arena *arena, const char *folder, const char *name) {
    return pippin_arena_format(arena, "%s%s%s", folder, pippin_ends_with(folder, "/") ? "" : "/", name);
}

static pippin_status read_file(pippin_tensors *tensors, const char *folder, const char *name, pippin_mapping **files,
                               pippin_error *err) {
    const char *path = path_of(tensors->arena, folder, name);
    if (!path) return pippin_fail_nomem(err);
    pippin_bytes bytes;
    pippin_safetensors list;
    PIPPIN_TRY(pippin_mappings_add(files, path, &bytes, err));
    pippin_status status = pippin_ends_with(name, ".bin")
                               ? pippin_torch_index(tensors->arena, bytes, &list.items, &list.count, err)
                               : pippin_safetensors_index(tensors->arena, bytes, &list, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", path);
    for (const pippin_stored_tensor *stored = list.items; stored < list.items + list.count; stored++) {
        pippin_checkpoint_tensor tensor = {.file = path, .shape = stored->shape, .stored = stored};
        PIPPIN_TRY(pippin_tensors_add(tensors, stored->name, &tensor, err));
    }
    return PIPPIN_OK;
}

/* Notes in `seen` the shard that an entry names, and gives its name unless it was there already. */
static pippin_status next_shard(const char *index, const pippin_json_member *entry, pippin_map *seen, const char **out,
                                pippin_error *err) {
    const char *shard = pippin_json_string(&entry->value);
    if (!shard) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s has no file name", index, entry->key);
    size_t size = entry->value.count;
    if (strlen(shard) != size || !pippin_path_stays_inside(shard))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the shard %.200s lies outside the checkpoint", index, shard);
    if (pippin_map_get(seen, shard, size)) return PIPPIN_OK;
    if (seen->count == PIPPIN_MAX_SHARDS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: there are more than %d shards", index, PIPPIN_MAX_SHARDS);
    *out = shard;
    return pippin_map_put(seen, shard, size, seen) ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_tensors_read(pippin_tensors *tensors, const char *folder, const char *name, pippin_mapping **files,
                                  pippin_error *err) {
    if (!pippin_ends_with(name, ".index.json")) return read_file(tensors, folder, name, files, err);
    const char *path = path_of(tensors->arena, folder, name);
    if (!path) return pippin_fail_nomem(err);
    const pippin_json *index;
    PIPPIN_TRY(pippin_json_read_file(tensors->arena, path, &index, err));
    const pippin_json *entries = pippin_json_get(index, "weight_map");
    if (!pippin_json_is(entries, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: weight_map is missing or not an object", path);
    pippin_map seen = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < entries->count && status == PIPPIN_OK; i++) {
        const char *shard = NULL;
        status = next_shard(path, &entries->members[i], &seen, &shard, err);
        if (status == PIPPIN_OK && shard) status = read_file(tensors, folder, shard, files, err);
    }
    pippin_map_free(&seen);
    return status;
}

static bool same_bytes(const pippin_stored_tensor *a, const pippin_stored_tensor *b) {
    enum { PIECE = 4 << 20 }; /* Each is released after it is compared, so the two never sit in memory. */
    if (!a || !b || a == b) return a == b;
    bool equal = a->dtype == b->dtype && a->e4m3 == b->e4m3 && pippin_shape_equal(&a->shape, &b->shape) &&
                 !a->strides && !b->strides;
    for (size_t at = 0, size = pippin_stored_size(a); equal && a->data != b->data && at < size; at += PIECE) {
        const char *x = (const char *)a->data + at, *y = (const char *)b->data + at;
        size_t piece = pippin_min(PIECE, size - at);
        equal = !memcmp(x, y, piece);
        pippin_release_mapped(x, piece);
        pippin_release_mapped(y, piece);
    }
    return equal;
}

bool pippin_tensors_equal(const pippin_checkpoint_tensor *a, const pippin_checkpoint_tensor *b) {
    return a && b && !a->update.down && !b->update.down && same_bytes(a->blocks.scales, b->blocks.scales) &&
           same_bytes(a->blocks.biases, b->blocks.biases) && same_bytes(a->stored, b->stored);
}

static pippin_status check_floats(const pippin_checkpoint_tensor *tensor, pippin_error *err) {
    pippin_dtype dtype = tensor->stored->dtype;
    if (pippin_dtype_is_float(dtype) && dtype != PIPPIN_FP64) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: tensor %s is %s; only fp16, bf16 and fp32 are supported",
                       tensor->file, tensor->name,
                       tensor->stored->e4m3 ? "FP8 without scales" : pippin_dtype_name(dtype));
}

pippin_status pippin_check_tensor(const pippin_checkpoint_tensor *tensor, pippin_shape shape, const char *reason,
                                  pippin_error *err) {
    if (!tensor->blocks.scales) PIPPIN_TRY(check_floats(tensor, err));
    if (pippin_shape_equal(&tensor->shape, &shape)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s has the shape %s, but %s implies %s", tensor->file,
                       tensor->name, pippin_shape_format(&tensor->shape).text, reason,
                       pippin_shape_format(&shape).text);
}
