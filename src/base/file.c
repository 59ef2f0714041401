#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

enum { MAX_TREE_LEVELS = 8, MAX_TREE_ENTRIES = 1 << 16 }; /* They also end a walk through links that form a loop. */

pippin_status pippin_fail_errno(const char *path, pippin_error *err) {
    if (errno == ENOMEM) return pippin_fail(err, PIPPIN_ERR_NOMEM, "%s: out of memory", path);
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
}

pippin_status pippin_make_folders(const char *path, pippin_error *err) {
    char *prefix = strdup(path);
    if (!prefix) return pippin_fail_nomem(err);
    pippin_status status = PIPPIN_OK;
    for (size_t end = 1, size = strlen(path); end <= size && status == PIPPIN_OK; end++) {
        if (path[end] && path[end] != '/') continue;
        prefix[end] = 0;
        if (mkdir(prefix, 0777)) {
            int cause = errno == EEXIST ? ENOTDIR : errno;
            if (!pippin_is_folder(prefix)) status = pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", prefix, strerror(cause));
        }
        prefix[end] = path[end];
    }
    free(prefix);
    return status;
}

pippin_status pippin_make_parent(const char *path, pippin_error *err) {
    char *parent = pippin_path_parent(path);
    pippin_status status = parent ? pippin_make_folders(parent, err) : pippin_fail_nomem(err);
    free(parent);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void pippin_remove_tree(const char *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

static bool stands_for_nothing(int folder, const char *name) {
    char target[PATH_MAX];
    ssize_t size = folder == -1 ? 0 : readlinkat(folder, name, target, sizeof target);
    return size > 0 && memmem(target, (size_t)size, PIPPIN_STAGE_PREFIX, strlen(PIPPIN_STAGE_PREFIX)) &&
           faccessat(folder, name, F_OK, 0);
}

static int compare_names(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

pippin_status pippin_list_folder(pippin_arena *arena, const char *path, const char ***names, size_t *count,
                                 pippin_error *err) {
    *names = NULL;
    *count = 0;
    DIR *folder = opendir(path);
    if (!folder) return pippin_fail_errno(path, err);
    pippin_buffer found = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (entry->d_type == DT_LNK && stands_for_nothing(dirfd(folder), entry->d_name)) continue;
        const char *name = pippin_arena_copy(arena, entry->d_name, strlen(entry->d_name));
        found.failed |= !name;
        pippin_buffer_add(&found, &name, sizeof name);
    }
    closedir(folder);
    if (!found.failed) *names = pippin_arena_copy(arena, found.data, found.size);
    if (*names) *count = found.size / sizeof **names;
    pippin_buffer_free(&found);
    if (!*names) return pippin_fail_nomem(err);
    qsort(*names, *count, sizeof **names, compare_names);
    return PIPPIN_OK;
}

pippin_status pippin_list_files(pippin_arena *arena, const char *path, const char ***files, size_t *count,
                                pippin_error *err) {
    const char **found = *files = pippin_arena_new(arena, const char *, MAX_TREE_ENTRIES), **names;
    if (!found) return pippin_fail_nomem(err);
    found[0] = path;
    *count = 0;
    for (size_t at = 0, end = 1, level = 0, level_end = 1, more; at < end; at++) { /* Breadth first. */
        if (at == level_end) level++, level_end = end;
        if (at && !pippin_is_folder(found[at])) {
            found[(*count)++] = found[at];
            continue;
        }
        PIPPIN_TRY(pippin_list_folder(arena, found[at], &names, &more, err));
        if (more && (level == MAX_TREE_LEVELS || end + more > MAX_TREE_ENTRIES))
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: holds more than %d entries, or %d levels of folders", path,
                               MAX_TREE_ENTRIES, MAX_TREE_LEVELS);
        for (size_t i = 0; i < more; i++)
            if (!(found[end++] = pippin_arena_format(arena, "%s/%s", found[at], names[i])))
                return pippin_fail_nomem(err);
    }
    qsort(found, *count, sizeof *found, compare_names);
    return PIPPIN_OK;
}

bool pippin_is_file(const char *path) {
    struct stat info;
    return !stat(path, &info) && S_ISREG(info.st_mode);
}

bool pippin_is_folder(const char *path) {
    struct stat info;
    return !stat(path, &info) && S_ISDIR(info.st_mode);
}

bool pippin_folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat info;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path && !lstat(path, &info) &&
           !stands_for_nothing(AT_FDCWD, path);
}

bool pippin_path_stays_inside(const char *relative) {
    if (!*relative || *relative == '/') return false;
    for (const char *part = relative; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2)) return false;
        part += length;
    }
    return true;
}

bool pippin_ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && !strcmp(text + size - suffix_size, suffix);
}

char *pippin_path_join(const char *folder, const char *name) {
    char *path;
    return asprintf(&path, "%s%s%s", folder, pippin_ends_with(folder, "/") ? "" : "/", name) < 0 ? NULL : path;
}

char *pippin_path_parent(const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') end--;
    size_t name_end = end;
    while (end && path[end - 1] != '/') end--;
    if (name_end > end && name_end - end <= 2 && !strncmp(path + end, "..", name_end - end))
        return pippin_path_join(path, "..");
    while (end > 1 && path[end - 1] == '/') end--;
    return end ? strndup(path, end) : strdup(".");
}

static const char *adopt(pippin_arena *arena, char *text) {
    const char *copy = text ? pippin_arena_copy(arena, text, strlen(text)) : NULL;
    free(text);
    return copy;
}

const char *pippin_arena_join(pippin_arena *arena, const char *folder, const char *name) {
    return adopt(arena, pippin_path_join(folder, name));
}

const char *pippin_arena_parent(pippin_arena *arena, const char *path) {
    return adopt(arena, pippin_path_parent(path));
}
