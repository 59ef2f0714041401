#include "base/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static pippin_status fail_errno(const char *path, pippin_error *err) {
    if (errno == ENOMEM) return pippin_fail(err, PIPPIN_ERR_NOMEM, "%s: out of memory", path);
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
}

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

pippin_status pippin_map_file(const char *path, pippin_bytes *out, pippin_error *err) {
    *out = (pippin_bytes){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not block us. */
    if (descriptor < 0) return fail_errno(path, err);
    struct stat info;
    pippin_status status = PIPPIN_OK;
    if (fstat(descriptor, &info)) {
        status = fail_errno(path, err);
    } else if (!S_ISREG(info.st_mode)) {
        status = pippin_fail(err, PIPPIN_ERR_IO, "%s: not a regular file", path);
    } else if (info.st_size) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED)
            status = fail_errno(path, err);
        else
            *out = (pippin_bytes){data, (size_t)info.st_size};
    }
    close(descriptor);
    const char *impostor = failed_download(*out);
    if (!impostor) return status;
    pippin_unmap_file(out);
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: this is %s", path, impostor);
}

void pippin_unmap_file(pippin_bytes *file) {
    if (file->size) munmap((void *)file->data, file->size);
    *file = (pippin_bytes){0};
}

void pippin_release_mapped(const void *data, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data & (page - 1);
    if (size >= skipped + page) madvise((char *)data + skipped, (size - skipped) & ~(page - 1), MADV_DONTNEED);
}
