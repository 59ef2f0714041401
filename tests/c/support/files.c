#include "support/files.h"

#include <stdio.h>

#include "base/file.h"
#include "base/output.h"
#include "support/check.h"

void read_scratch_file(const char *folder, const char *name, pippin_buffer *out) {
    char *path = pippin_path_join(folder, name);
    pippin_error err;
    pippin_bytes file;
    assert_ok(pippin_map_file(path, &file, &err), &err);
    pippin_buffer_add(out, file.data, file.size);
    require(!out->failed);
    pippin_unmap_file(&file);
    free(path);
}

void write_scratch_file(const char *folder, const char *name, const void *data, size_t size) {
    char *path = pippin_path_join(folder, name), *parent = pippin_path_parent(path);
    pippin_error err;
    if (!pippin_is_folder(parent)) assert_ok(pippin_make_folders(parent, &err), &err);
    remove(path); /* Renaming over a file makes some file systems flush it. */
    assert_ok(pippin_write_file(path, data, size, &err), &err);
    free(parent);
    free(path);
}

void remove_scratch_file(const char *folder, const char *name) {
    char *path = pippin_path_join(folder, name);
    assert_int_equal(remove(path), 0);
    free(path);
}

void edit_scratch_file(const char *folder, const char *name, const char *old, const char *replacement, bool last) {
    pippin_buffer before = {0}, after = {0};
    read_scratch_file(folder, name, &before);
    size_t length = strlen(old), found = SIZE_MAX;
    for (size_t at = 0; at + length <= before.size && (last || found == SIZE_MAX); at++)
        if (!memcmp(before.data + at, old, length)) found = at;
    require(found != SIZE_MAX);
    pippin_buffer_add(&after, before.data, found);
    pippin_buffer_add_text(&after, replacement);
    pippin_buffer_add(&after, before.data + found + length, before.size - found - length);
    write_scratch_file(folder, name, after.data, after.size);
    pippin_buffer_free(&before);
    pippin_buffer_free(&after);
}
