#include "tasks/predict/ndarrays.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/map.h"
#include "model/features.h"

void pippin_ndarrays_free(pippin_ndarrays *arrays) {
    if (!arrays) return;
    pippin_owned_ndarrays *owned = (pippin_owned_ndarrays *)arrays;
    pippin_unmap_file(&owned->mapping);
    pippin_arena_free(&owned->arena);
    free(owned);
}

pippin_status pippin_ndarray_check(const pippin_ndarray *array, pippin_stored_tensor *out, pippin_error *err) {
    const char *name = array->name;
    if (!name) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "an array has no name");
    *out = (pippin_stored_tensor){
        .name = name, .dtype = pippin_dtype_of(array->type), .data = array->data ? array->data : ""};
    if (!out->dtype) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s has an element type that is not supported", name);
    if (array->rank > PIPPIN_MAX_RANK)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s has %zu axes; the limit is %d", name, array->rank,
                           PIPPIN_MAX_RANK);
    out->shape.rank = (int)array->rank;
    for (size_t axis = 0; axis < array->rank; axis++) out->shape.dims[axis] = array->shape[axis];
    if (!pippin_shape_is_concrete(&out->shape))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s has the impossible shape %s", name,
                           pippin_shape_format(&out->shape).text);
    if (!array->data && pippin_shape_count(&out->shape))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s has no data", name);
    return PIPPIN_OK;
}

static pippin_status read_file(pippin_owned_ndarrays *owned, const char *path, pippin_error *err) {
    pippin_safetensors file;
    PIPPIN_TRY(pippin_safetensors_open(&owned->arena, path, &owned->mapping, &file, err));
    pippin_ndarray *items = pippin_arena_new(&owned->arena, pippin_ndarray, file.count);
    if (!items) return pippin_fail_nomem(err);
    for (size_t i = 0; i < file.count; i++) {
        const pippin_stored_tensor *tensor = &file.items[i];
        if (tensor->e4m3)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: tensor %s: the dtype F8_E4M3 is not supported", path,
                               tensor->name);
        items[i] = (pippin_ndarray){.name = tensor->name,
                                    .type = pippin_element_type_of(tensor->dtype),
                                    .rank = (size_t)tensor->shape.rank,
                                    .shape = tensor->shape.dims,
                                    .data = tensor->data};
    }
    owned->list = (pippin_ndarrays){.items = items, .count = file.count};
    return PIPPIN_OK;
}

pippin_status pippin_ndarrays_read(const char *path, pippin_ndarrays **out, pippin_error *err) {
    *out = NULL;
    pippin_owned_ndarrays *owned = calloc(1, sizeof *owned);
    if (!owned) return pippin_fail_nomem(err);
    pippin_status status = read_file(owned, path, err);
    if (status == PIPPIN_OK)
        *out = &owned->list;
    else
        pippin_ndarrays_free(&owned->list);
    return status;
}

static pippin_status check_all(const pippin_ndarray *items, size_t count, pippin_stored_tensor *tensors,
                               pippin_map *names, pippin_error *err) {
    for (size_t i = 0; i < count; i++) {
        PIPPIN_TRY(pippin_ndarray_check(&items[i], &tensors[i], err));
        const char *name = items[i].name;
        if (pippin_map_get(names, name, strlen(name)))
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "two arrays are named %s", name);
        if (!pippin_map_put(names, name, strlen(name), &tensors[i])) return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

pippin_status pippin_ndarrays_write(const char *path, const pippin_ndarray *items, size_t count, pippin_error *err) {
    pippin_stored_tensor *tensors = calloc(pippin_max(count, 1), sizeof *tensors);
    if (!tensors) return pippin_fail_nomem(err);
    pippin_map names = {0};
    pippin_status status = check_all(items, count, tensors, &names, err);
    if (status == PIPPIN_OK) status = pippin_safetensors_write(path, tensors, count, err);
    pippin_map_free(&names);
    free(tensors);
    return status;
}
