#include "formats/blob.h"

#include <inttypes.h>

#include "base/file.h"
#include "formats/schema.h"

_Static_assert(sizeof(pippin_blob_header) == PIPPIN_BLOB_ALIGNMENT &&
                   sizeof(pippin_blob_record) == PIPPIN_BLOB_ALIGNMENT,
               "the structs mirror the file");

typedef struct {
    const char *path;
    pippin_bytes bytes;
} blob_file;

static pippin_status check_header(const blob_file *file, pippin_error *err) {
    pippin_bytes rest = file->bytes;
    pippin_blob_header header;
    if (!pippin_take(&rest, &header, sizeof header))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the header is cut off at byte %zu", file->path, rest.size);
    if (header.version == PIPPIN_BLOB_VERSION) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: not a Core ML weight file of version %d", file->path,
                       PIPPIN_BLOB_VERSION);
}

static pippin_status open_file(pippin_blobs *blobs, pippin_bytes name, const blob_file **out, pippin_error *err) {
    if ((*out = pippin_map_get(&blobs->files, name.data, name.size))) return PIPPIN_OK;
    if (blobs->files.count == PIPPIN_MAX_BLOB_FILES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "there are more than %d weight files", PIPPIN_MAX_BLOB_FILES);
    pippin_arena *arena = &blobs->graph->arena;
    const char *text = pippin_arena_copy(arena, name.data, name.size);
    if (!text) return pippin_fail_nomem(err);
    size_t skipped = strlen(PIPPIN_MODEL_PATH);
    if (strlen(text) != name.size || strncmp(text, PIPPIN_MODEL_PATH, skipped) != 0 ||
        !pippin_path_stays_inside(text + skipped))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the weight file %.200s lies outside the package", text);
    blob_file *file = pippin_arena_new(arena, blob_file, 1);
    if (!file || !(file->path = pippin_arena_format(arena, "%s/%s", blobs->folder, text + skipped)))
        return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_graph_map_file(blobs->graph, file->path, &file->bytes, err));
    PIPPIN_TRY(check_header(file, err));
    *out = file;
    return pippin_map_put(&blobs->files, text, name.size, file) ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status take_range(pippin_bytes file, uint64_t offset, uint64_t size, pippin_bytes *out,
                                pippin_error *err) {
    if (offset > file.size || size > file.size - offset)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "the file is cut off at byte %zu, but %" PRIu64 " bytes should start at byte %" PRIu64,
                           file.size, size, offset);
    *out = (pippin_bytes){file.data + offset, size};
    return PIPPIN_OK;
}

static pippin_status find_payload(pippin_bytes file, uint64_t offset, const pippin_type *type, pippin_bytes *out,
                                  pippin_error *err) {
    pippin_bytes stored;
    pippin_blob_record record;
    PIPPIN_TRY(take_range(file, offset, sizeof record, &stored, err));
    memcpy(&record, stored.data, sizeof record);
    if (record.sentinel != PIPPIN_BLOB_SENTINEL || record.offset % PIPPIN_BLOB_ALIGNMENT)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "no tensor's record starts at byte %" PRIu64, offset);
    pippin_dtype dtype = pippin_dtype_from_code(PIPPIN_NUMBERING_BLOB, record.dtype);
    size_t count = pippin_shape_count(&type->shape), size = pippin_dtype_bytes(type->dtype, count);
    if (dtype != type->dtype || record.size != size)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "%s %s takes %zu bytes, but the record at byte %" PRIu64 " has %" PRIu64 " bytes of %s",
                           pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text, size, offset,
                           record.size, dtype ? pippin_dtype_name(dtype) : "an unknown type");
    return take_range(file, record.offset, record.size, out, err);
}

pippin_status pippin_blobs_attach(pippin_blobs *blobs, pippin_bytes file_name, uint64_t offset, pippin_value *constant,
                                  pippin_error *err) {
    const blob_file *file;
    PIPPIN_TRY(open_file(blobs, file_name, &file, err));
    pippin_bytes payload;
    pippin_status status = find_payload(file->bytes, offset, &constant->type, &payload, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", file->path);
    constant->data = payload.data;
    constant->mapped = true;
    return PIPPIN_OK;
}

void pippin_blobs_free(pippin_blobs *blobs) { pippin_map_free(&blobs->files); }
