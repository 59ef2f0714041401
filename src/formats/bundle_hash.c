/* One hash for all the files of a package. */
#include <string.h>

#include "base/file.h"
#include "formats/bundle.h"

static pippin_status add_file(pippin_hasher *hasher, const char *path, const char *relative, pippin_error *err) {
    pippin_bytes content;
    PIPPIN_TRY(pippin_map_file(path, &content, err));
    pippin_hasher_add(hasher, (pippin_bytes){.data = (const uint8_t *)relative, .size = strlen(relative)}, false);
    pippin_hasher_add(hasher, content, true);
    pippin_unmap_file(&content);
    return PIPPIN_OK;
}

pippin_status pippin_package_hash(const char *path, pippin_sha256 *out, pippin_error *err) {
    pippin_arena arena = {0};
    const char **files;
    size_t count;
    pippin_hasher hasher = pippin_hasher_start();
    pippin_status status = pippin_list_files(&arena, path, &files, &count, err);
    for (size_t i = 0; status == PIPPIN_OK && i < count; i++)
        if (pippin_is_file(files[i])) status = add_file(&hasher, files[i], files[i] + strlen(path) + 1, err);
    pippin_arena_free(&arena);
    pippin_status hashed = pippin_hasher_finish(&hasher, out, status == PIPPIN_OK ? err : NULL);
    return status == PIPPIN_OK ? hashed : status;
}
