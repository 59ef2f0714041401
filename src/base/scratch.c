#include "base/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"

static const char *folder(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/var/tmp";
}

static pippin_status fail(pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s; TMPDIR chooses another folder for scratch files", folder(),
                       strerror(errno));
}

pippin_status pippin_scratch_create(int *descriptor, pippin_error *err) {
    char *path = pippin_path_join(folder(), "pippin-XXXXXX");
    if (!path) return pippin_fail_nomem(err);
    *descriptor = mkostemp(path, O_CLOEXEC);
    pippin_status status = *descriptor < 0 ? fail(err) : PIPPIN_OK;
    if (status == PIPPIN_OK) unlink(path);
    free(path);
    return status;
}

pippin_status pippin_scratch_write(int descriptor, const void *data, size_t size, pippin_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR) return fail(err);
        if (written > 0) done += (size_t)written;
    }
    return PIPPIN_OK;
}

pippin_status pippin_scratch_map(int descriptor, size_t size, pippin_mapping **list, const void **out,
                                 pippin_error *err) {
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) return fail(err);
    pippin_mapping *mapping = calloc(1, sizeof *mapping + 1);
    if (!mapping) {
        munmap(data, size);
        return pippin_fail_nomem(err);
    }
    mapping->next = *list;
    mapping->bytes = (pippin_bytes){data, size};
    mapping->real_path = mapping->path;
    *list = mapping;
    *out = data;
    return PIPPIN_OK;
}
