/* One hash for all the files of a package. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/bundle.h"

/* A package has three files in five folders. The limit also ends a walk through links that form a loop. */
enum { MAX_ENTRIES = 1024 };

typedef struct {
    pippin_arena arena;
    const char *paths[MAX_ENTRIES];
    size_t count;
} listing;

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static pippin_status list_tree(const char *root, listing *tree, pippin_error *err) {
    tree->paths[tree->count++] = root;
    for (size_t at = 0; at < tree->count; at++) {
        if (at && !pippin_is_folder(tree->paths[at])) continue;
        const char **names;
        size_t count;
        PIPPIN_TRY(pippin_list_folder(&tree->arena, tree->paths[at], &names, &count, err));
        if (count > MAX_ENTRIES - tree->count)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: holds more than %d files and folders", root, MAX_ENTRIES);
        for (size_t i = 0; i < count; i++) {
            tree->paths[tree->count] = pippin_arena_format(&tree->arena, "%s/%s", tree->paths[at], names[i]);
            if (!tree->paths[tree->count++]) return pippin_fail_nomem(err);
        }
    }
    qsort((void *)tree->paths, tree->count, sizeof *tree->paths, compare_paths);
    return PIPPIN_OK;
}

static pippin_status add_file(pippin_hasher *hasher, const char *path, const char *relative, pippin_error *err) {
    pippin_bytes content;
    PIPPIN_TRY(pippin_map_file(path, &content, err));
    pippin_hasher_add(hasher, (pippin_bytes){.data = (const uint8_t *)relative, .size = strlen(relative)}, false);
    pippin_hasher_add(hasher, content, true);
    pippin_unmap_file(&content);
    return PIPPIN_OK;
}

pippin_status pippin_package_hash(const char *path, pippin_sha256 *out, pippin_error *err) {
    listing tree = {0};
    pippin_hasher hasher = pippin_hasher_start();
    pippin_status status = list_tree(path, &tree, err);
    for (size_t i = 1; status == PIPPIN_OK && i < tree.count; i++)
        if (pippin_is_file(tree.paths[i]))
            status = add_file(&hasher, tree.paths[i], tree.paths[i] + strlen(path) + 1, err);
    pippin_arena_free(&tree.arena);
    pippin_status hashed = pippin_hasher_finish(&hasher, out, status == PIPPIN_OK ? err : NULL);
    return status == PIPPIN_OK ? hashed : status;
}
