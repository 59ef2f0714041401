#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

static pippin_status fail_errno(const char *path, pippin_error *err) {
    if (errno == ENOMEM) return pippin_fail(err, PIPPIN_ERR_NOMEM, "%s: out of memory", path);
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
}

static bool write_all(int descriptor, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(descriptor, data, size);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) data += written, size -= (size_t)written;
    }
    return true;
}

pippin_status pippin_write_file(const char *path, const void *data, size_t size, pippin_error *err) {
    static atomic_uint serial;
    char *temporary;
    if (asprintf(&temporary, "%s.%ld-%u.partial", path, (long)getpid(), serial++) < 0) return pippin_fail_nomem(err);
    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    pippin_status status = descriptor >= 0 && write_all(descriptor, data, size) ? PIPPIN_OK : fail_errno(path, err);
    if (descriptor >= 0 && close(descriptor) && status == PIPPIN_OK) status = fail_errno(path, err);
    if (status == PIPPIN_OK && rename(temporary, path)) status = fail_errno(path, err);
    if (status != PIPPIN_OK) unlink(temporary);
    free(temporary);
    return status;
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

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void pippin_remove_tree(const char *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

static int compare_names(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

pippin_status pippin_list_folder(pippin_arena *arena, const char *path, const char ***names, size_t *count,
                                 pippin_error *err) {
    *names = NULL;
    *count = 0;
    DIR *folder = opendir(path);
    if (!folder) return fail_errno(path, err);
    pippin_buffer found = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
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
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path && !lstat(path, &info);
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
