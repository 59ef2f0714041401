#include "base/mapping.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#if defined(__APPLE__)
#define st_mtim st_mtimespec
#endif

enum { COPIED_AT_ONCE = 4 << 20 };

static bool opens_with(pippin_bytes file, const char *text) {
    while (file.size && *file.data && strchr(" \t\r\n", *file.data)) file.data++, file.size--;
    return file.size >= strlen(text) && !strncasecmp((const char *)file.data, text, strlen(text));
}

static const char *failed_download(pippin_bytes file) {
    file.size = pippin_min(file.size, 256);
    if (opens_with(file, "version https://git-lfs")) return "a Git LFS pointer, not the file; run `git lfs pull`";
    if (opens_with(file, "<!doctype html") || opens_with(file, "<html"))
        return "an HTML page, not the file; download it again";
    return NULL;
}

static pippin_file_stamp stamp_from(const struct stat *info) {
    return (pippin_file_stamp){.device = (uint64_t)info->st_dev,
                               .inode = info->st_ino,
                               .size = (uint64_t)info->st_size,
                               .seconds = info->st_mtim.tv_sec,
                               .nanoseconds = info->st_mtim.tv_nsec};
}

pippin_file_stamp pippin_file_stamp_of(const char *path) {
    struct stat info;
    return stat(path, &info) ? (pippin_file_stamp){0} : stamp_from(&info);
}

pippin_status pippin_fail_changed(const char *path, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: has changed since the model was opened; open the model again", path);
}

static pippin_status map(const char *path, pippin_bytes *out, pippin_file_stamp *stamp, pippin_error *err) {
    *out = (pippin_bytes){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block us. */
    if (descriptor < 0) return pippin_fail_errno(path, err);
    struct stat info = {0};
    pippin_status status = PIPPIN_OK;
    if (fstat(descriptor, &info)) {
        status = pippin_fail_errno(path, err);
    } else if (!S_ISREG(info.st_mode)) {
        status = pippin_fail(err, PIPPIN_ERR_IO, "%s: not a regular file", path);
    } else if (info.st_size) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED)
            status = pippin_fail_errno(path, err);
        else
            *out = (pippin_bytes){data, (size_t)info.st_size};
    }
    close(descriptor);
    *stamp = stamp_from(&info);
    const char *impostor = failed_download(*out);
    if (!impostor) return status;
    pippin_unmap_file(out);
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: this is %s", path, impostor);
}

pippin_status pippin_map_file(const char *path, pippin_bytes *out, pippin_error *err) {
    return map(path, out, &(pippin_file_stamp){0}, err);
}

void pippin_unmap_file(pippin_bytes *file) {
    if (file->size) munmap((void *)file->data, file->size);
    *file = (pippin_bytes){0};
}

void pippin_release_mapped(const void *data, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data & (page - 1);
    if (size >= skipped + page) madvise((char *)data + skipped, (size - skipped) & ~(page - 1), MADV_DONTNEED);
}

void pippin_copy_mapped(void *to, const void *from, size_t size) {
    for (size_t done = 0; done < size; done += COPIED_AT_ONCE) {
        size_t piece = pippin_min(size - done, COPIED_AT_ONCE);
        memcpy((char *)to + done, (const char *)from + done, piece);
        pippin_release_mapped((const char *)from + done, piece);
    }
}

static pippin_status add(pippin_mapping **files, const char *path, pippin_error *err) {
    char resolved[PATH_MAX];
    const char *real_path = realpath(path, resolved) ? resolved : path;
    size_t size = strlen(path) + 1, real_size = strlen(real_path) + 1;
    pippin_mapping *file = malloc(sizeof *file + size + real_size);
    if (!file) return pippin_fail_nomem(err);
    memcpy(file->path, path, size);
    file->real_path = memcpy(file->path + size, real_path, real_size);
    file->next = *files;
    pippin_status status = map(path, &file->bytes, &file->stamp, err);
    if (status == PIPPIN_OK)
        *files = file;
    else
        free(file);
    return status;
}

pippin_status pippin_mappings_add(pippin_mapping **files, const char *path, pippin_bytes *out, pippin_error *err) {
    const pippin_mapping *file = *files;
    while (file && strcmp(file->path, path) != 0) file = file->next;
    if (!file) PIPPIN_TRY(add(files, path, err));
    *out = (file ? file : *files)->bytes;
    return PIPPIN_OK;
}

void pippin_mappings_free(pippin_mapping *files) {
    for (pippin_mapping *next; files; files = next) {
        next = files->next;
        pippin_unmap_file(&files->bytes);
        free(files);
    }
}

const pippin_mapping *pippin_mappings_find(const pippin_mapping *files, const void *data) {
    while (files && (uintptr_t)data - (uintptr_t)files->bytes.data >= files->bytes.size) files = files->next;
    return files;
}

static bool same_file(pippin_file_stamp a, pippin_file_stamp b) { return a.device == b.device && a.inode == b.inode; }

pippin_status pippin_mappings_check(const pippin_mapping *files, pippin_error *err) {
    for (; files; files = files->next) {
        pippin_file_stamp now = pippin_file_stamp_of(files->real_path);
        if (same_file(now, files->stamp) && !pippin_file_stamp_equal(now, files->stamp))
            return pippin_fail_changed(files->path, err);
    }
    return PIPPIN_OK;
}

int pippin_mapping_reopen(const pippin_mapping *file) {
    int descriptor = open(file->real_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    if (descriptor < 0 || (!fstat(descriptor, &info) && same_file(stamp_from(&info), file->stamp))) return descriptor;
    close(descriptor);
    return -1;
}
