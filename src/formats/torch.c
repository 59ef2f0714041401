/* Follows torch/serialization.py. A tensor is a view of a storage, which the pickle names by a key. */
#include "formats/torch.h"

#include "base/map.h"
#include "formats/pickle.h"
#include "formats/zip.h"

#define TENSOR "torch._utils._rebuild_tensor_v2"
#define TYPED_TENSOR "torch._utils._rebuild_tensor_v3" /* For the types that have no storage class. */
#define PARAMETER "torch._utils._rebuild_parameter"
#define E4M3 "torch.float8_e4m3fn"
#define LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."

enum { MAX_NAME = 1024 };
enum { STORAGE, OFFSET, SIZES, STRIDES, NEEDS_GRADIENT, HOOKS, DTYPE }; /* A tensor's arguments. */
enum { ID_CLASS = 1, ID_KEY, ID_DEVICE, ID_COUNT, ID_VIEW };            /* A storage's. */

static const struct {
    const char *name;
    pippin_dtype dtype;
} STORAGES[] = {
    {"torch.HalfStorage", PIPPIN_FP16},  {"torch.BFloat16Storage", PIPPIN_BF16},
    {"torch.FloatStorage", PIPPIN_FP32}, {"torch.DoubleStorage", PIPPIN_FP64},
    {"torch.CharStorage", PIPPIN_INT8},  {"torch.ShortStorage", PIPPIN_INT16},
    {"torch.IntStorage", PIPPIN_INT32},  {"torch.LongStorage", PIPPIN_INT64},
    {"torch.ByteStorage", PIPPIN_UINT8}, {"torch.storage.UntypedStorage", PIPPIN_UINT8},
    {"torch.BoolStorage", PIPPIN_BOOL},
};

typedef struct {
    pippin_dtype dtype;
    pippin_bytes bytes; /* NULL until they are found. */
} storage;

typedef struct {
    const char *key;
    storage *storage;
    size_t offset, extent; /* In elements. */
} view;

typedef struct {
    pippin_arena *arena;
    pippin_map storages; /* By key. */
    pippin_stored_tensor *tensors;
    view *views;
    size_t count;
    pippin_error *err;
} reader;

static pippin_dtype dtype_of(const char *storage_class) {
    for (size_t i = 0; i < PIPPIN_COUNT(STORAGES); i++)
        if (!strcmp(STORAGES[i].name, storage_class)) return STORAGES[i].dtype;
    return PIPPIN_DTYPE_NONE;
}

static bool allows(const char *global) {
    return dtype_of(global) || !strcmp(global, TENSOR) || !strcmp(global, TYPED_TENSOR) || !strcmp(global, PARAMETER) ||
           !strcmp(global, E4M3);
}

static bool is_call(const pippin_pickle *object, const char *function, size_t arguments) {
    return object->kind == PIPPIN_PICKLE_CALL && !strcmp(object->text, function) && object->count == arguments;
}

/* NULL unless the item is a string of a fair length: one long string could otherwise serve for every name. */
static const char *name_at(const pippin_pickle *object, size_t index) {
    const pippin_pickle *item = pippin_pickle_item(object, index, PIPPIN_PICKLE_STRING);
    return item && strnlen(item->text, MAX_NAME + 1) <= MAX_NAME ? item->text : NULL;
}

static bool read_size(const pippin_pickle *object, size_t index, int64_t *out) {
    const pippin_pickle *item = pippin_pickle_item(object, index, PIPPIN_PICKLE_INTEGER);
    *out = item ? item->integer : -1;
    return *out >= 0 && *out <= PIPPIN_MAX_ELEMENTS;
}

static bool read_sizes(const pippin_pickle *call, size_t index, pippin_shape *out) {
    const pippin_pickle *tuple = pippin_pickle_item(call, index, PIPPIN_PICKLE_TUPLE);
    if (!tuple || tuple->count > PIPPIN_MAX_RANK) return false;
    out->rank = (int)tuple->count;
    for (size_t axis = 0; axis < tuple->count; axis++)
        if (!read_size(tuple, axis, &out->dims[axis])) return false;
    return true;
}

static pippin_status read_storage(reader *r, const pippin_pickle *id, view *out, pippin_dtype *dtype) {
    const pippin_pickle *type = pippin_pickle_item(id, ID_CLASS, PIPPIN_PICKLE_GLOBAL);
    if (!type || !(*dtype = dtype_of(type->text)) || !(out->key = name_at(id, ID_KEY)) ||
        (id->count > ID_VIEW && !pippin_pickle_item(id, ID_VIEW, PIPPIN_PICKLE_NONE)))
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "has no plain storage");
    if (!(out->storage = pippin_map_get(&r->storages, out->key, strlen(out->key)))) {
        out->storage = pippin_arena_new(r->arena, storage, 1);
        if (!out->storage || !pippin_map_put(&r->storages, out->key, strlen(out->key), out->storage))
            return pippin_fail_nomem(r->err);
        out->storage->dtype = *dtype;
    }
    return out->storage->dtype == *dtype ? PIPPIN_OK
                                         : pippin_fail(r->err, PIPPIN_ERR_FORMAT, "its storage has two types");
}

static pippin_status read_tensor(reader *r, const pippin_pickle *call, pippin_stored_tensor *out, view *place) {
    if (is_call(call, PARAMETER, 3)) call = call->items[0];
    const pippin_pickle *type = pippin_pickle_item(call, DTYPE, PIPPIN_PICKLE_GLOBAL);
    out->e4m3 = is_call(call, TYPED_TENSOR, DTYPE + 1) && type && !strcmp(type->text, E4M3);
    if (!out->e4m3 && !is_call(call, TENSOR, DTYPE))
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "is not a plain tensor, so the file is no state dict");
    PIPPIN_TRY(read_storage(r, pippin_pickle_item(call, STORAGE, PIPPIN_PICKLE_PERSISTENT), place, &out->dtype));
    int64_t offset;
    pippin_shape strides;
    if (!read_size(call, OFFSET, &offset) || !read_sizes(call, SIZES, &out->shape) ||
        !read_sizes(call, STRIDES, &strides) || strides.rank != out->shape.rank ||
        !pippin_shape_is_concrete(&out->shape) || (out->e4m3 && out->dtype != PIPPIN_UINT8))
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "its shape, strides or type are impossible");
    size_t count = pippin_shape_count(&out->shape), last = 0;
    bool row_major = true;
    for (int axis = 0; count && axis < strides.rank; axis++) {
        size_t steps = (size_t)out->shape.dims[axis] - 1, stride = (size_t)strides.dims[axis];
        if (!steps) continue;
        last += steps * pippin_min(stride, (size_t)PIPPIN_MAX_ELEMENTS / steps + 1); /* Past any file, if cut. */
        row_major &= stride == pippin_shape_product(&out->shape, axis + 1, strides.rank);
    }
    if (last > (size_t)PIPPIN_MAX_ELEMENTS) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "its strides are too large");
    place->offset = (size_t)offset;
    place->extent = count ? pippin_max(last + 1, count) : 0;
    if (!row_major && !(out->strides = pippin_arena_copy(r->arena, strides.dims, sizeof *strides.dims * strides.rank)))
        return pippin_fail_nomem(r->err);
    return PIPPIN_OK;
}

static pippin_status read_dictionary(reader *r, pippin_bytes *input) {
    const pippin_pickle *dictionary;
    PIPPIN_TRY(pippin_pickle_read(r->arena, input, allows, &dictionary, r->err));
    if (dictionary->kind != PIPPIN_PICKLE_DICT)
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "holds no dictionary of tensors");
    r->count = dictionary->count / 2;
    r->tensors = pippin_arena_new(r->arena, pippin_stored_tensor, r->count);
    r->views = pippin_arena_new(r->arena, view, r->count);
    if (!r->tensors || !r->views) return pippin_fail_nomem(r->err);
    for (size_t i = 0; i < r->count; i++) {
        const char *name = r->tensors[i].name = name_at(dictionary, 2 * i);
        if (!name) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "a key is no string of up to %d bytes", MAX_NAME);
        pippin_status status = read_tensor(r, dictionary->items[2 * i + 1], &r->tensors[i], &r->views[i]);
        if (status != PIPPIN_OK) return pippin_error_prefix(r->err, status, "%.200s", name);
    }
    return PIPPIN_OK;
}

/* All entries lie in one folder, of any name. `*out` is left alone when there is no such entry. */
static pippin_status find_entry(reader *r, const pippin_zip *zip, const char *prefix, const char *name,
                                pippin_bytes *out) {
    const char *first = zip->count ? zip->items->name : "";
    const char *path =
        pippin_arena_format(r->arena, "%.*s/%s%s", (int)pippin_min(strcspn(first, "/"), MAX_NAME), first, prefix, name);
    if (!path) return pippin_fail_nomem(r->err);
    const pippin_zip_entry *entry = pippin_zip_find(zip, path);
    if (entry && entry->deflated)
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "entry %.200s is compressed, unlike torch.save's", path);
    if (entry) *out = entry->stored;
    return PIPPIN_OK;
}

static pippin_status read_archive(reader *r, pippin_bytes file) {
    pippin_zip zip;
    pippin_bytes pickle = {0}, order = {0};
    PIPPIN_TRY(pippin_zip_index(r->arena, file, &zip, r->err));
    PIPPIN_TRY(find_entry(r, &zip, "", "data.pkl", &pickle));
    PIPPIN_TRY(find_entry(r, &zip, "", "byteorder", &order));
    if (!pickle.data) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "the archive has no data.pkl");
    if (order.size && order.data[0] != 'l') return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "is big-endian");
    PIPPIN_TRY(read_dictionary(r, &pickle));
    for (const view *each = r->views; each < r->views + r->count; each++)
        if (!each->storage->bytes.data) PIPPIN_TRY(find_entry(r, &zip, "data/", each->key, &each->storage->bytes));
    return PIPPIN_OK;
}

/* Pickles of a magic number, a version, facts about the system, the dictionary and the keys; then each storage, after
 * its number of elements. */
static pippin_status read_legacy(reader *r, pippin_bytes file) {
    enum { MAX_PREAMBLE = 11 }; /* The pickle's protocol, and perhaps a frame. */
    size_t size = sizeof LEGACY_MAGIC - 1;
    const uint8_t *magic =
        file.size ? memmem(file.data, pippin_min(file.size, MAX_PREAMBLE + size), LEGACY_MAGIC, size) : NULL;
    if (!magic) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "not a file from torch.save");
    pippin_take_bytes(&file, (size_t)(magic - file.data) + size, &(pippin_bytes){0});
    const pippin_pickle *keys;
    for (int skipped = 0; skipped < 2; skipped++)
        PIPPIN_TRY(pippin_pickle_read(r->arena, &file, allows, &keys, r->err));
    PIPPIN_TRY(read_dictionary(r, &file));
    PIPPIN_TRY(pippin_pickle_read(r->arena, &file, allows, &keys, r->err));
    for (size_t i = 0; i < keys->count; i++) {
        const char *key = name_at(keys, i);
        storage *found = key ? pippin_map_get(&r->storages, key, strlen(key)) : NULL;
        if (!found) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "holds a storage that no tensor uses");
        uint64_t count;
        if (!pippin_take(&file, &count, sizeof count) || count > file.size ||
            !pippin_take_bytes(&file, pippin_dtype_bytes(found->dtype, count), &found->bytes))
            return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "is cut off");
    }
    return PIPPIN_OK;
}

static pippin_status place_tensors(reader *r, size_t file_size) {
    for (size_t i = 0, claimed = 0; i < r->count; i++) {
        pippin_stored_tensor *tensor = &r->tensors[i];
        const view *place = &r->views[i];
        pippin_bytes bytes = place->storage->bytes;
        if (!bytes.data || pippin_dtype_bytes(tensor->dtype, place->offset + place->extent) > bytes.size)
            return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "%.200s: its storage is missing or too small", tensor->name);
        tensor->data = bytes.data + pippin_dtype_bytes(tensor->dtype, place->offset);
        claimed += pippin_stored_size(tensor);
        if (claimed / PIPPIN_TORCH_MAX_SHARING > file_size)
            return pippin_fail(r->err, PIPPIN_ERR_LIMIT, "its tensors are more than %d times its size",
                               PIPPIN_TORCH_MAX_SHARING);
    }
    return PIPPIN_OK;
}

pippin_status pippin_torch_index(pippin_arena *arena, pippin_bytes file, const pippin_stored_tensor **tensors,
                                 size_t *count, pippin_error *err) {
    reader r = {.arena = arena, .err = err};
    pippin_status status = pippin_is_zip(file) ? read_archive(&r, file) : read_legacy(&r, file);
    if (status == PIPPIN_OK) status = place_tensors(&r, file.size);
    pippin_map_free(&r.storages);
    *tensors = r.tensors;
    *count = status == PIPPIN_OK ? r.count : 0;
    return status;
}
