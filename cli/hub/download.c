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
#include "base/output.h"
#include "hub/repository.h"

enum { MAX_FRUITLESS_TRIES = 5, RETRY_PAUSE_MILLISECONDS = 400 };

typedef struct {
    pippin_hub_repository *repository;
    pippin_bar progress;
    uint64_t finished; /* Bytes of the files before this one. */
    bool dispensable;  /* Whether all the missing files are. */
    const pippin_hub_file *file;
    pippin_outfile blob;
    pippin_setback setback;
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
    if (!job->repository->settings.quiet) pippin_bar_set(&job->progress, job->finished + job->blob.size);
}

static pippin_status start_over(download *job) {
    return pippin_outfile_truncate(&job->blob, 0, job->repository->cli->err);
}

static pippin_status receive_content(void *context, uint64_t offset, const char *data, size_t size) {
    download *job = context;
    pippin_cli *cli = job->repository->cli;
    if (offset < job->blob.size) PIPPIN_TRY(start_over(job));
    if (size > job->file->size - job->blob.size)
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "the server sent more than the listed %llu bytes",
                           (unsigned long long)job->file->size);
    PIPPIN_TRY(pippin_outfile_write(&job->blob, data, size, cli->err));
    show_progress(job);
    return PIPPIN_OK;
}

/* Keeps trying as long as tries get further than any before. */
static pippin_status fetch_rest(download *job) {
    pippin_hub_repository *repository = job->repository;
    pippin_cli *cli = repository->cli;
    pippin_http_request request = {
        .url = pippin_cli_format(cli, "%s/%s/resolve/%s/%s", repository->settings.endpoint, repository->name,
                                 repository->commit, pippin_http_escape(cli, job->file->path, "/")),
        .timeout = repository->settings.download_timeout,
        .receive = receive_content,
        .context = job,
        .impatient = job->dispensable,
        .progress = &job->progress,
    };
    uint64_t furthest = job->blob.size;
    for (int fruitless = 0; job->blob.size < job->file->size;) {
        request.from = job->blob.size;
        pippin_status status = pippin_http_get(&repository->http, &request);
        job->setback = request.setback;
        if (status != PIPPIN_OK && (request.setback != PIPPIN_SETBACK_NETWORK || request.impatient)) return status;
        if (job->blob.size == job->file->size) break;
        if (status == PIPPIN_OK)
            status = pippin_fail(cli->err, PIPPIN_ERR_IO, "the server sent %llu of %llu bytes",
                                 (unsigned long long)job->blob.size, (unsigned long long)job->file->size);
        if (job->blob.size > furthest)
            furthest = job->blob.size, fruitless = 0;
        else if (++fruitless == MAX_FRUITLESS_TRIES)
            return status;
        long pause = (long)RETRY_PAUSE_MILLISECONDS * fruitless;
        nanosleep(&(struct timespec){.tv_sec = pause / 1000, .tv_nsec = pause % 1000 * 1000000}, NULL);
    }
    return PIPPIN_OK;
}

/* A large file is named by its SHA-256, and any other as Git names it. */
static pippin_status check_hash(const download *job) {
    pippin_cli *cli = job->repository->cli;
    EVP_MD_CTX *digest = pippin_cli_need(EVP_MD_CTX_new());
    bool is_sha256 = strlen(blob_name(job->file)) == PIPPIN_SHA256_DIGITS;
    bool hashed = EVP_DigestInit_ex(digest, is_sha256 ? EVP_sha256() : EVP_sha1(), NULL);
    char block[1 << 16];
    ssize_t size =
        job->file->sha256 ? 0 : snprintf(block, sizeof block, "blob %llu", (unsigned long long)job->blob.size) + 1;
    off_t offset = 0;
    do {
        hashed = hashed && EVP_DigestUpdate(digest, block, (size_t)size);
        offset += size = pread(job->blob.descriptor, block, sizeof block, offset);
    } while (size > 0);
    pippin_status status = size < 0 ? pippin_cli_fail_errno(cli, job->blob.partial) : PIPPIN_OK;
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
    if (job->blob.size > job->file->size) PIPPIN_TRY(start_over(job));
    show_progress(job);
    PIPPIN_TRY(fetch_rest(job));
    return check_hash(job);
}

static pippin_status fetch_blob(download *job, const char *path) {
    pippin_cli *cli = job->repository->cli;
    /* What is there is damaged, and may be a link to a shared blob, which must not be written through. */
    if (unlink(path) && errno != ENOENT) return pippin_cli_fail_errno(cli, path);
    pippin_status status = pippin_outfile_resume(&job->blob, path, ".incomplete", cli->err);
    bool resumed = job->blob.size;
    if (status == PIPPIN_OK) status = complete_partial(job);
    if (status == PIPPIN_ERR_FORMAT && resumed) { /* The damage may be in what an earlier run left. */
        status = start_over(job);
        if (status == PIPPIN_OK) status = complete_partial(job);
    }
    if (status == PIPPIN_OK) status = pippin_outfile_commit(&job->blob, cli->err);
    pippin_outfile_close(&job->blob, status != PIPPIN_ERR_FORMAT && job->blob.size);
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

static pippin_status link_into_snapshot(const pippin_hub_repository *repository, const pippin_hub_file *file,
                                        const char *blob, bool fresh) {
    pippin_cli *cli = repository->cli;
    const char *path = pippin_cli_format(cli, "%s/%s", repository->snapshot, file->path);
    PIPPIN_TRY(pippin_make_parent(path, cli->err));
    const char *target = pippin_cli_format(cli, "../../blobs/%s", blob_name(file));
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++)
        target = pippin_cli_format(cli, "../%s", target);
    unlink(path);
    bool links = !repository->settings.no_symlinks;
    if (links && !symlink(target, path)) return PIPPIN_OK;
    if (links && errno != EPERM && errno != ENOTSUP && errno != ENOSYS) return pippin_cli_fail_errno(cli, path);
    /* Without symbolic links the content moves into the snapshot, unless another snapshot may point to it. */
    int failed = links || fresh ? rename(blob, path) : linkat(AT_FDCWD, blob, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
    return failed ? pippin_cli_fail_errno(cli, path) : PIPPIN_OK;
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
    pippin_status status = PIPPIN_OK;
    if (!pippin_hub_is_cached(repository, job->file)) { /* The lock's last holder may have brought it. */
        bool fresh = !has_size(blob, job->file->size);
        if (fresh) status = fetch_blob(job, blob);
        if (status == PIPPIN_OK) status = link_into_snapshot(repository, job->file, blob, fresh);
    }
    close(lock);
    return status;
}

pippin_status pippin_hub_download(pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    download job = {.repository = repository,
                    .progress = {.label = pippin_cli_format(cli, "downloading %s", repository->name), .bytes = true},
                    .dispensable = true};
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
        job.dispensable &= file->dispensable;
    }
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) {
        job.file = missing[i];
        status = fetch_file(&job);
        if (status != PIPPIN_OK) pippin_error_prepend(cli->err, "%s", job.file->path);
        job.finished += job.file->size;
    }
    pippin_bar_end(&job.progress);
    if (status == PIPPIN_OK || !job.dispensable || job.setback == PIPPIN_SETBACK_NONE) return status;
    /* Other clients leave a licence out of the cache, and a model that they cached must not fail for that. */
    pippin_cli_note("%s; using the cached %s", cli->err->message, repository->name);
    repository->offline = "the hub does not serve it";
    return PIPPIN_OK;
}
