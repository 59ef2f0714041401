#include "base/output.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_LINKS = 40 };

static bool same_identity(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* The number in a path such as /dev/fd/3, or -1. */
static int named_descriptor(const char *path) {
    static const char *const FOLDERS[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t i = 0; i < PIPPIN_COUNT(FOLDERS); i++) {
        size_t size = strlen(FOLDERS[i]);
        if (strncmp(path, FOLDERS[i], size) != 0) continue;
        char *end;
        long number = strtol(path + size, &end, 10);
        if (end != path + size && !*end && number >= 0 && number <= INT_MAX) return (int)number;
    }
    return -1;
}

/* The part of `path` up to its last slash, and then `name`. */
static char *beside(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    char *joined;
    return asprintf(&joined, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name) < 0 ? NULL : joined;
}

pippin_status pippin_follow_links(const char *path, char **out, pippin_error *err) {
    *out = strdup(path);
    for (int links = 0; *out && links < MAX_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t size = named_descriptor(*out) < 0 ? readlink(*out, target, sizeof target - 1) : -1;
        if (size < 0) return PIPPIN_OK;
        while (size > 1 && target[size - 1] == '/') size--;
        target[size] = 0;
        char *next = beside(*target == '/' ? "" : *out, target);
        free(*out);
        *out = next;
    }
    return *out ? pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(ELOOP)) : pippin_fail_nomem(err);
}

/* Takes `name`, and leaves it in `file` only if it could be opened: closing must not remove another's file. */
static bool open_partial(pippin_outfile *file, char *name, int flags, mode_t mode) {
    file->descriptor = name ? open(name, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC | flags, mode) : -1;
    int cause = name ? errno : ENOMEM;
    if (file->descriptor >= 0)
        file->partial = name;
    else
        free(name);
    errno = cause;
    return file->descriptor >= 0;
}

static pippin_status create_partial(pippin_outfile *file, mode_t mode, pippin_error *err) {
    static atomic_uint serial;
    for (;;) {
        char name[64]; /* Not made from the file's own, which may be as long as a name can be. */
        snprintf(name, sizeof name, ".pippin-%ld-%u.partial", (long)getpid(), serial++);
        if (open_partial(file, beside(file->path, name), O_EXCL, mode)) return PIPPIN_OK;
        if (errno != EEXIST) return pippin_fail_errno(file->path, err);
    }
}

static pippin_status reopen_partial(pippin_outfile *file, const char *suffix, mode_t mode, pippin_error *err) {
    char *name;
    if (asprintf(&name, "%s%s", file->path, suffix) < 0) return pippin_fail_nomem(err);
    if (!open_partial(file, name, 0, mode)) return pippin_fail_errno(file->path, err);
    /* Some file systems have no locks. The holder of one may have committed the file since we opened it. */
    bool held = flock(file->descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
    struct stat opened, named;
    if (!held && !fstat(file->descriptor, &opened) && !stat(name, &named) && same_identity(&opened, &named)) {
        file->size = (uint64_t)opened.st_size;
        return PIPPIN_OK;
    }
    pippin_error_set(err, "%s: another process is writing it", name);
    file->partial = NULL;
    free(name);
    return PIPPIN_ERR_IO;
}

pippin_status pippin_outfile_resume(pippin_outfile *file, const char *path, const char *suffix, pippin_error *err) {
    *file = (pippin_outfile){.descriptor = -1};
    if (!*path) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the output's name is empty");
    PIPPIN_TRY(pippin_follow_links(path, &file->path, err));
    struct stat old, standard;
    bool exists = !stat(file->path, &old);
    if (!exists && errno != ENOENT) return pippin_fail_errno(path, err);
    int shared = named_descriptor(file->path);
    if (exists && !fstat(STDOUT_FILENO, &standard) && same_identity(&old, &standard)) shared = STDOUT_FILENO;
    if (shared >= 0 || (exists && !S_ISREG(old.st_mode))) {
        file->descriptor = shared >= 0 ? fcntl(shared, F_DUPFD_CLOEXEC, 0) : open(file->path, O_WRONLY | O_CLOEXEC);
        return file->descriptor < 0 ? pippin_fail_errno(path, err) : PIPPIN_OK;
    }
    if (exists && access(file->path, W_OK)) return pippin_fail_errno(path, err); /* A rename would not ask. */
    mode_t mode = exists ? old.st_mode & 0777 : 0666;
    PIPPIN_TRY(suffix ? reopen_partial(file, suffix, mode, err) : create_partial(file, mode, err));
    if (!exists) return PIPPIN_OK;
    /* As far as we may, and the file system can. The mode at creation was no wider than this one. */
    if (fchown(file->descriptor, old.st_uid, old.st_gid) && fchown(file->descriptor, (uid_t)-1, old.st_gid))
        mode &= ~(mode_t)S_IRWXG | mode << 3; /* Another group gets no more than everyone had. */
    fchmod(file->descriptor, mode);
    return PIPPIN_OK;
}

pippin_status pippin_outfile_open(pippin_outfile *file, const char *path, pippin_error *err) {
    return pippin_outfile_resume(file, path, NULL, err);
}

pippin_status pippin_outfile_create(pippin_outfile *file, const char *path, pippin_error *err) {
    *file = (pippin_outfile){.path = strdup(path), .descriptor = -1};
    if (!file->path) return pippin_fail_nomem(err);
    file->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->descriptor < 0 ? pippin_fail_errno(path, err) : PIPPIN_OK;
}

pippin_status pippin_outfile_truncate(pippin_outfile *file, uint64_t size, pippin_error *err) {
    assert(file->partial && size <= file->size);
    if (ftruncate(file->descriptor, (off_t)size)) return pippin_fail_errno(file->partial, err);
    file->size = size;
    return PIPPIN_OK;
}

pippin_status pippin_outfile_write(pippin_outfile *file, const void *data, size_t size, pippin_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file->descriptor, (const char *)data + done, pippin_min(size - done, INT_MAX));
        if (written >= 0) done += (size_t)written;
        if (written >= 0 || errno == EINTR) continue;
        pippin_status status = pippin_fail_errno(file->path, err);
        if (file->partial) pippin_outfile_truncate(file, file->size, NULL);
        return status;
    }
    file->size += size;
    return PIPPIN_OK;
}

/* True also where the file system cannot do it. */
static bool sync_descriptor(int descriptor) {
#ifdef F_FULLFSYNC /* On macOS, fsync leaves the data in the drive's cache. */
    if (!fcntl(descriptor, F_FULLFSYNC)) return true;
#endif
    return !fsync(descriptor) || errno == EINVAL || errno == ENOTSUP;
}

pippin_status pippin_sync_folder(const char *path, pippin_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return errno == EACCES ? PIPPIN_OK : pippin_fail_errno(path, err); /* A drop box. */
    pippin_status status = sync_descriptor(descriptor) ? PIPPIN_OK : pippin_fail_errno(path, err);
    close(descriptor);
    return status;
}

static int sync_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return pippin_sync_folder(path, NULL) == PIPPIN_OK ? 0 : errno;
}

pippin_status pippin_sync_tree(const char *path, pippin_error *err) {
    int cause = nftw(path, sync_entry, 16, FTW_DEPTH | FTW_PHYS);
    if (cause > 0) errno = cause;
    return cause ? pippin_fail_errno(path, err) : PIPPIN_OK;
}

pippin_status pippin_outfile_commit(pippin_outfile *file, pippin_error *err) {
    if (!file->partial) return PIPPIN_OK;
    char *folder = beside(file->path, ".");
    if (!folder) return pippin_fail_nomem(err);
    bool moved = sync_descriptor(file->descriptor) && !rename(file->partial, file->path);
    pippin_status status = moved ? pippin_sync_folder(folder, err) : pippin_fail_errno(file->path, err);
    free(folder);
    if (moved) {
        free(file->partial);
        file->partial = NULL;
    }
    return status;
}

void pippin_outfile_close(pippin_outfile *file, bool keep) {
    if (file->partial && keep) sync_descriptor(file->descriptor);
    if (file->partial && !keep) unlink(file->partial);
    if (file->path && file->descriptor >= 0) close(file->descriptor);
    free(file->partial);
    free(file->path);
    *file = (pippin_outfile){0};
}

pippin_status pippin_write_file(const char *path, const void *data, size_t size, pippin_error *err) {
    pippin_outfile file;
    pippin_status status = pippin_outfile_open(&file, path, err);
    if (status == PIPPIN_OK) status = pippin_outfile_write(&file, data, size, err);
    if (status == PIPPIN_OK) status = pippin_outfile_commit(&file, err);
    pippin_outfile_close(&file, false);
    return status;
}

bool pippin_same_file(const char *a, const char *b) {
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && same_identity(&first, &second);
}

static bool identify(const char *path, int standard, struct stat *out) {
    return path && !(strcmp(path, "-") ? stat(path, out) : fstat(standard, out)) && S_ISREG(out->st_mode);
}

pippin_status pippin_check_not_input(const char *output, const char *input, pippin_error *err) {
    struct stat to, from;
    if (!identify(output, STDOUT_FILENO, &to) || !identify(input, STDIN_FILENO, &from) || !same_identity(&to, &from))
        return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: the results would replace the input %s",
                       strcmp(output, "-") ? output : "standard output",
                       strcmp(input, "-") ? input : "on standard input");
}
