#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/output.h"

static const char *const dtype_names[PIPPIN_DTYPE_COUNT] = {
    [PIPPIN_FP16] = "F16",  [PIPPIN_BF16] = "BF16",  [PIPPIN_FP32] = "F32",   [PIPPIN_FP64] = "F64",
    [PIPPIN_INT8] = "I8",   [PIPPIN_INT16] = "I16",  [PIPPIN_INT32] = "I32",  [PIPPIN_INT64] = "I64",
    [PIPPIN_UINT8] = "U8",  [PIPPIN_UINT16] = "U16", [PIPPIN_UINT32] = "U32", [PIPPIN_UINT64] = "U64",
    [PIPPIN_BOOL] = "BOOL",
};

static pippin_status read_dtype(const char *name, pippin_dtype *out, pippin_error *err) {
    if (!name) return pippin_fail(err, PIPPIN_ERR_FORMAT, "no dtype is given");
    for (*out = 0; *out < PIPPIN_DTYPE_COUNT; ++*out)
        if (dtype_names[*out] && !strcmp(dtype_names[*out], name)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the dtype %s is not supported", name);
}

static pippin_status read_shape(const pippin_json *list, pippin_shape *out, pippin_error *err) {
    if (!pippin_json_is(list, PIPPIN_JSON_ARRAY)) return pippin_fail(err, PIPPIN_ERR_FORMAT, "no shape is given");
    if (list->count > PIPPIN_MAX_RANK)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "rank %zu is past the limit of %d", list->count, PIPPIN_MAX_RANK);
    out->rank = (int)list->count;
    for (int axis = 0; axis < out->rank; axis++)
        if (!pippin_json_int(&list->items[axis], &out->dims[axis]) || out->dims[axis] < 0)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "dimension %d is negative or not a 64-bit integer", axis);
    if (pippin_shape_is_concrete(out)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the shape %s is too large", pippin_shape_format(out).text);
}

static pippin_status read_entry(const pippin_json *entry, pippin_bytes data, pippin_stored_tensor *out,
                                pippin_error *err) {
    const char *dtype = pippin_json_string(pippin_json_get(entry, "dtype"));
    out->e4m3 = dtype && !strcmp(dtype, "F8_E4M3");
    PIPPIN_TRY(read_dtype(out->e4m3 ? "U8" : dtype, &out->dtype, err));
    PIPPIN_TRY(read_shape(pippin_json_get(entry, "shape"), &out->shape, err));
    const pippin_json *offsets = pippin_json_get(entry, "data_offsets");
    int64_t begin, end;
    if (!pippin_json_is(offsets, PIPPIN_JSON_ARRAY) || offsets->count != 2 ||
        !pippin_json_int(&offsets->items[0], &begin) || !pippin_json_int(&offsets->items[1], &end) || begin < 0 ||
        end < begin)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "data_offsets is not a range of bytes");
    if ((uint64_t)(end - begin) != pippin_stored_size(out))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s %s takes %zu bytes, but %" PRId64 " are stored", dtype,
                           pippin_shape_format(&out->shape).text, pippin_stored_size(out), end - begin);
    if ((uint64_t)end > data.size)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "it ends %" PRIu64 " bytes past the end of the file, which is cut off",
                           (uint64_t)end - data.size);
    out->data = data.data + begin;
    return PIPPIN_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const pippin_stored_tensor *)a)->name, ((const pippin_stored_tensor *)b)->name);
}

static pippin_status read_header(pippin_arena *arena, pippin_bytes *file, const pippin_json **out, pippin_error *err) {
    uint64_t size;
    pippin_bytes text;
    size_t file_size = file->size;
    if (!pippin_take(file, &size, sizeof size))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the header is cut off at byte %zu", file_size);
    if (size > PIPPIN_SAFETENSORS_MAX_HEADER)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "not a safetensors file: its header would take %" PRIu64 " bytes; the limit is %d", size,
                           PIPPIN_SAFETENSORS_MAX_HEADER);
    if (!pippin_take_bytes(file, size, &text))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the header is cut off at byte %zu", file_size);
    pippin_status status = pippin_json_parse(arena, (const char *)text.data, text.size, out, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "header");
    if (pippin_json_is(*out, PIPPIN_JSON_OBJECT)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the header is not a JSON object");
}

pippin_status pippin_safetensors_index(pippin_arena *arena, pippin_bytes file, pippin_safetensors *out,
                                       pippin_error *err) {
    *out = (pippin_safetensors){0};
    const pippin_json *header;
    PIPPIN_TRY(read_header(arena, &file, &header, err));
    pippin_stored_tensor *tensors = pippin_arena_new(arena, pippin_stored_tensor, header->count);
    if (!tensors) return pippin_fail_nomem(err);
    size_t count = 0, claimed = 0;
    for (size_t i = 0; i < header->count; i++) {
        const pippin_json_member *member = &header->members[i];
        if (strlen(member->key) != member->key_size)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "tensor %s: its name holds a NUL", member->key);
        if (!strcmp(member->key, "__metadata__")) continue;
        pippin_stored_tensor *tensor = &tensors[count++];
        tensor->name = member->key;
        pippin_status status = read_entry(&member->value, file, tensor, err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "tensor %s", tensor->name);
        /* Shared bytes would let a small file stand for a model of any size. */
        claimed += pippin_stored_size(tensor);
        if (claimed > file.size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "its tensors overlap");
    }
    qsort(tensors, count, sizeof *tensors, compare_names);
    *out = (pippin_safetensors){tensors, count};
    return PIPPIN_OK;
}

pippin_status pippin_safetensors_open(pippin_arena *arena, const char *path, pippin_bytes *mapping,
                                      pippin_safetensors *out, pippin_error *err) {
    *out = (pippin_safetensors){0};
    PIPPIN_TRY(pippin_map_file(path, mapping, err));
    pippin_status status = pippin_safetensors_index(arena, *mapping, out, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_unmap_file(mapping);
    return pippin_error_prefix(err, status, "%s", path);
}

const pippin_stored_tensor *pippin_safetensors_find(const pippin_safetensors *file, const char *name) {
    pippin_stored_tensor key = {.name = name};
    return file->count ? bsearch(&key, file->items, file->count, sizeof key, compare_names) : NULL;
}

static void write_header(pippin_buffer *out, const pippin_stored_tensor *tensors, size_t count) {
    uint64_t size = 0;
    pippin_buffer_add(out, &size, sizeof size);
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    for (size_t i = 0, offset = 0; i < count; i++) {
        const pippin_stored_tensor *tensor = &tensors[i];
        pippin_json_begin_object(&json, tensor->name);
        pippin_json_put_string(&json, "dtype", dtype_names[tensor->dtype]);
        pippin_json_begin_array(&json, "shape");
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            pippin_json_put_int(&json, NULL, tensor->shape.dims[axis]);
        pippin_json_end_array(&json);
        pippin_json_begin_array(&json, "data_offsets");
        pippin_json_put_int(&json, NULL, (int64_t)offset);
        offset += pippin_stored_size(tensor);
        pippin_json_put_int(&json, NULL, (int64_t)offset);
        pippin_json_end_array(&json);
        pippin_json_end_object(&json);
    }
    pippin_json_end_object(&json);
    pippin_buffer_format(out, "%*s", (int)(-out->size % sizeof size), ""); /* The data starts aligned. */
    size = out->size - sizeof size;
    if (!out->failed) memcpy(out->data, &size, sizeof size);
}

pippin_status pippin_safetensors_write(const char *path, const pippin_stored_tensor *tensors, size_t count,
                                       pippin_error *err) {
    size_t data_size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!dtype_names[tensors[i].dtype])
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: tensor %s: safetensors has no type for %s", path,
                               tensors[i].name, pippin_dtype_name(tensors[i].dtype));
        data_size += pippin_stored_size(&tensors[i]);
    }
    pippin_buffer file = {0};
    write_header(&file, tensors, count);
    if (pippin_buffer_reserve(&file, data_size))
        for (size_t i = 0; i < count; i++) pippin_buffer_add(&file, tensors[i].data, pippin_stored_size(&tensors[i]));
    pippin_status status = pippin_buffer_status(&file, err);
    if (status == PIPPIN_OK) status = pippin_write_file(path, file.data, file.size, err);
    pippin_buffer_free(&file);
    return status;
}
