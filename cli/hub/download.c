/* Files into the cache. Content lives in `blobs/<hash>`, which appears only once its hash has been checked; until then
 * it grows as `<hash>.incomplete` under the lock `<hash>.lock`. A snapshot is a tree of relative links to blobs. */
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/repository.h"

enum { MAX_FRUITLESS_TRIES = 3, RETRY_PAUSE_NANOSECONDS = 300000000 };

typedef struct {
    pippin_hub_repository *repository;
    pippin_bar progress;
    uint64_t finished; /* Bytes of the files before this one. */
    const pippin_hub_file *file;
    const char *partial;
    int descriptor;
    uint64_t size; /* Of the partial file. */
} download;

static const char *blob_name(const pippin_hub_file *file) { return file->sha256 ? file->sha256 : file->git_hash; }

static bool has_size(const char *path, uint64_t size) {
    struct stat info;
    return !stat(path, &info) && S_ISREG(info.st_mode) && (uint64_t)info.st_size == size;
}

bool pippin_hub_is_cached(const pippin_hub_repository *repository, const pippin_hub_file *file) {
    return has_size(pippin_cli_format(repository->cli, "%s/%s", repository->snapshot, file->path), file->size);
}

static void show_progress(download *job) {
    if (!job->repository->settings.quiet) pippin_bar_set(&job->progress, job->finished + job->size);
}

static pippin_status start_over(download *job) {
    job->size = 0;
    return ftruncate(job->descriptor, 0) ? pippin_cli_fail_errno(job->repository->cli, job->partial) : PIPPIN_OK;
}

static pippin_status receive_content(void *context, uint64_t offset, const char *data, size_t size) {
    download *job = context;
    pippin_cli *cli = job->repository->cli;
    if (offset < job->size) PIPPIN_TRY(start_over(job));
    if (size > job->file->size - job->size)
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "the server sent more than the listed %llu bytes",
                           (unsigned long long)job->file->size);
    while (size) {
        ssize_t written = pwrite(job->descriptor, data, size, (off_t)job->size);
        if (written < 0 && errno != EINTR) return pippin_cli_fail_errno(cli, job->partial);
        if (written > 0) data += written, size -= (size_t)written, job->size += (uint64_t)written;
    }
    show_progress(job);
    return PIPPIN_OK;
}

/* Keeps trying as long as tries get further than any before. */
static pippin_status fetch_rest(download *job) {
    pippin_hub_repository *repository = job->repository;
    pippin_cli *cli = repository->cli;
    const char *url = pippin_cli_format(cli, "%s/%s/resolve/%s/%s", repository->settings.endpoint, repository->name,
                                        repository->commit, pippin_http_escape(cli, job->file->path, "/"));
    uint64_t furthest = job->size;
    for (int fruitless = 0; job->size < job->file->size;) {
        pippin_http_request request = {url, job->size, repository->settings.download_timeout, receive_content, job};
        pippin_status status = pippin_http_get(&repository->http, &request);
        if (status != PIPPIN_OK && !request.transient) return status;
        if (job->size == job->file->size) break;
        if (status == PIPPIN_OK)
            status = pippin_fail(cli->err, PIPPIN_ERR_IO, "the server sent %llu of %llu bytes",
                                 (unsigned long long)job->size, (unsigned long long)job->file->size);
        if (job->size > furthest)
            furthest = job->size, fruitless = 0;
        else if (++fruitless == MAX_FRUITLESS_TRIES)
            return status;
        nanosleep(&(struct timespec){.tv_nsec = (long)RETRY_PAUSE_NANOSECONDS * fruitless}, NULL);
    }
    return PIPPIN_OK;
}

/* A large file is named by its SHA-256, and any other as Git names it. */
static pippin_status check_hash(const download *job) {
    pippin_cli *cli = job->repository->cli;
    EVP_MD_CTX *digest = pippin_cli_need(EVP_MD_CTX_new());
    bool hashed = EVP_DigestInit_ex(digest, job->file->sha256 ? EVP_sha256() : EVP_sha1(), NULL);
    char block[1 << 16];
    ssize_t size =
        job->file->sha256 ? 0 : snprintf(block, sizeof block, "blob %llu", (unsigned long long)job->size) + 1;
    off_t offset = 0;
    do {
        hashed = hashed && EVP_DigestUpdate(digest, block, (size_t)size);
        offset += size = pread(job->descriptor, block, sizeof block, offset);
    } while (size > 0);
    pippin_status status = size < 0 ? pippin_cli_fail_errno(cli, job->partial) : PIPPIN_OK;
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    hashed = hashed && EVP_DigestFinal_ex(digest, bytes, &count);
    EVP_MD_CTX_free(digest);
    PIPPIN_TRY(status);
    if (!hashed) return pippin_fail(cli->err, PIPPIN_ERR_UNSUPPORTED, "OpenSSL cannot compute the hash");

    char hash[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (unsigned i = 0; i < count; i++) snprintf(hash + 2 * i, 3, "%02x", bytes[i]);
    if (!strcmp(hash, blob_name(job->file))) return PIPPIN_OK;
    return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "the download has the hash %s, but the hub lists %s", hash,
                       blob_name(job->file));
}

static pippin_status complete_partial(download *job) {
    if (job->size > job->file->size) PIPPIN_TRY(start_over(job));
    show_progress(job);
    PIPPIN_TRY(fetch_rest(job));
    return check_hash(job);
}

static pippin_status fetch_blob(download *job, const char *blob) {
    pippin_cli *cli = job->repository->cli;
    job->partial = pippin_cli_format(cli, "%s.incomplete", blob);
    job->descriptor = open(job->partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (job->descriptor < 0) return pippin_cli_fail_errno(cli, job->partial);
    off_t kept = lseek(job->descriptor, 0, SEEK_END);
    job->size = kept > 0 ? (uint64_t)kept : 0;
    pippin_status status = complete_partial(job);
    if (status == PIPPIN_ERR_FORMAT && kept > 0) { /* The damage may be in what an earlier run left. */
        status = start_over(job);
        if (status == PIPPIN_OK) status = complete_partial(job);
    }
    if (status == PIPPIN_OK && (fsync(job->descriptor) || rename(job->partial, blob)))
        status = pippin_cli_fail_errno(cli, blob);
    if (status == PIPPIN_ERR_FORMAT || (status != PIPPIN_OK && !job->size)) unlink(job->partial);
    close(job->descriptor);
    return status;
}

/* The lock lasts until `*out` is closed. */
static pippin_status take_lock(download *job, int *out) {
    pippin_cli *cli = job->repository->cli;
    const char *path = pippin_cli_format(cli, "%s/%s.lock", job->repository->locks, blob_name(job->file));
    for (;;) {
        int descriptor = *out = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0) return pippin_cli_fail_errno(cli, path);
        int failed = flock(descriptor, LOCK_EX | LOCK_NB);
        if (failed && errno == EWOULDBLOCK) {
            pippin_bar_end(&job->progress);
            pippin_cli_note("waiting for another download of %s", job->file->path);
            failed = flock(descriptor, LOCK_EX);
        }
        /* Some file systems have no locks, and there the hash is the only guard. */
        if (failed) return PIPPIN_OK;
        /* Other clients delete a lock as they leave, and a deleted lock keeps nobody out. */
        struct stat held;
        if (fstat(descriptor, &held) || held.st_nlink) return PIPPIN_OK;
        close(descriptor);
    }
}

static pippin_status link_into_snapshot(const pippin_hub_repository *repository, const pippin_hub_file *file) {
    pippin_cli *cli = repository->cli;
    const char *path = pippin_cli_format(cli, "%s/%s", repository->snapshot, file->path);
    PIPPIN_TRY(pippin_make_folders(pippin_cli_format(cli, "%.*s", (int)(strrchr(path, '/') - path), path), cli->err));
    const char *target = pippin_cli_format(cli, "../../blobs/%s", blob_name(file));
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++)
        target = pippin_cli_format(cli, "../%s", target);
    if (pippin_hub_is_cached(repository, file)) return PIPPIN_OK;
    unlink(path);
    return symlink(target, path) ? pippin_cli_fail_errno(cli, path) : PIPPIN_OK;
}

static pippin_status fetch_file(download *job) {
    const pippin_hub_repository *repository = job->repository;
    pippin_cli *cli = repository->cli;
    const char *blobs = pippin_cli_format(cli, "%s/blobs", repository->folder);
    const char *blob = pippin_cli_format(cli, "%s/%s", blobs, blob_name(job->file));
    PIPPIN_TRY(pippin_make_folders(blobs, cli->err));
    PIPPIN_TRY(pippin_make_folders(repository->locks, cli->err));
    int lock;
    PIPPIN_TRY(take_lock(job, &lock));
    pippin_status status = has_size(blob, job->file->size) ? PIPPIN_OK : fetch_blob(job, blob);
    if (status == PIPPIN_OK) status = link_into_snapshot(repository, job->file);
    close(lock);
    return status;
}

pippin_status pippin_hub_download(pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    download job = {repository, {.label = pippin_cli_format(cli, "downloading %s", repository->name), .bytes = true}};
    const pippin_hub_file **missing =
        pippin_cli_need(pippin_arena_new(&cli->arena, const pippin_hub_file *, repository->file_count));
    size_t count = 0;
    for (size_t i = 0; i < repository->file_count; i++) {
        const pippin_hub_file *file = &repository->files[i];
        if (!file->wanted || pippin_hub_is_cached(repository, file)) continue;
        if (repository->offline && file->dispensable) continue;
        if (repository->offline)
            return pippin_fail(cli->err, PIPPIN_ERR_IO, "%s is missing or incomplete in %s, and %s", file->path,
                               repository->snapshot, repository->offline);
        missing[count++] = file;
        job.progress.total += file->size;
    }
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) {
        job.file = missing[i];
        status = fetch_file(&job);
        if (status != PIPPIN_OK) pippin_error_prepend(cli->err, "%s", job.file->path);
        job.finished += job.file->size;
    }
    pippin_bar_end(&job.progress);
    return status;
}
