#include "weights/cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pages.h"
#include "weights/checksum.h"
#include "weights/lease.h"

enum {
    CHUNK = 2 << 20, /* A huge page. One that is written whole stays one in the page cache, and is mapped as one. */
    SPARE_DISK_BYTES = 1 << 30,
    YIELDING_SECONDS = 3
};

struct pippin_cache_file {
    pippin_weight_cache cache;
    char name[32], partial_name[32];
    uint8_t *pages;
    size_t size, start; /* Of the weights. */
    int reader;         /* The descriptor that is mapped and leased, or -1. */
    bool saving;
    pthread_t keeper; /* Writes the file if `saving`, and then watches the lease. */
    pid_t process;    /* The one that has that thread, which a fork has not; else 0. */
    atomic_bool closing;
    size_t key_size;
    uint8_t key[];
};

typedef struct {
    const pippin_cache_file *file;
    atomic_uint_fast64_t sum;
    atomic_bool unreadable;
} check;

static size_t chunk_size(const pippin_cache_file *file, size_t at) { return pippin_min(file->size - at, CHUNK); }

/* These add up in any order. */
static uint64_t chunk_sum(const pippin_cache_file *file, size_t at) {
    return pippin_checksum_add(pippin_checksum(file->pages + at, chunk_size(file, at)), at + 1);
}

static void check_chunk(void *context, size_t task, int thread) {
    (void)thread;
    check *job = context;
    size_t at = task * CHUNK;
#ifdef MADV_POPULATE_READ /* It fails where a plain read would raise SIGBUS. */
    if (madvise(job->file->pages + at, chunk_size(job->file, at), MADV_POPULATE_READ) &&
        (errno == EFAULT || errno == EHWPOISON))
        job->unreadable = true;
#endif
    if (!job->unreadable) job->sum += chunk_sum(job->file, at);
}

/* Over `place` if that is not NULL. Returns NULL on failure. */
static void *map_weights(const pippin_cache_file *file, void *place, size_t at, size_t size) {
    void *pages =
        mmap(place, size, PROT_READ, MAP_SHARED | (place ? MAP_FIXED : 0), file->reader, (off_t)(file->start + at));
    if (pages == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(pages, size, MADV_HUGEPAGE);
#endif
    return pages;
}

static bool read_header(const pippin_cache_file *file, uint64_t *sum) {
    struct stat info;
    if (fstat(file->reader, &info) || !S_ISREG(info.st_mode) || (uint64_t)info.st_size != file->start + file->size)
        return false;
    size_t size = file->key_size + sizeof *sum;
    uint8_t *header = malloc(size);
    bool same =
        header && pread(file->reader, header, size, 0) == (ssize_t)size && !memcmp(header, file->key, file->key_size);
    if (same) memcpy(sum, header + file->key_size, sizeof *sum);
    free(header);
    return same;
}

static void close_reader(pippin_cache_file *file) {
    if (file->reader >= 0) close(file->reader);
    file->reader = -1;
}

static bool write_at(int descriptor, const void *data, size_t size, size_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(descriptor, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written <= 0) return false;
        done += (size_t)written;
    }
    return true;
}

typedef struct {
    pippin_cache_file *file;
    int descriptor;
    size_t at;
    uint64_t sum;
    bool failed;
} writing;

/* With a reader, each chunk gives up its private page once it is written, so the weights are never in memory twice. */
static bool write_chunk(writing *job) {
    const pippin_cache_file *file = job->file;
    size_t at = job->at;
    if (job->failed || at == file->size) return false;
    size_t size = chunk_size(file, at);
    job->at += size;
    job->sum += chunk_sum(file, at);
    job->failed = !write_at(job->descriptor, file->pages + at, size, file->start + at);
    void *written = !job->failed && file->reader >= 0 ? map_weights(file, NULL, at, size) : NULL;
    if (written && !pippin_pages_move(written, file->pages + at, size)) munmap(written, size);
    return true;
}

/* The first prompt is running, and gets the cores. A thread cannot raise its priority again, so this has its own. */
static void *write_when_idle(void *context) {
#ifdef __linux__ /* Elsewhere the priority is the whole process's. */
    setpriority(PRIO_PROCESS, 0, 19);
#endif
    writing *job = context;
    double end = pippin_seconds() + YIELDING_SECONDS;
    while (!job->file->closing && pippin_seconds() < end && write_chunk(job)) continue;
    return NULL;
}

static bool write_content(pippin_cache_file *file, int writer) {
    writing job = {.file = file, .descriptor = writer};
    pthread_t idle;
    if (!pthread_create(&idle, NULL, write_when_idle, &job)) pthread_join(idle, NULL);
    while (write_chunk(&job)) continue;
    return !job.failed && write_at(writer, file->key, file->key_size, 0) &&
           write_at(writer, &job.sum, sizeof job.sum, file->key_size);
}

/* A file that gets its name only when it is whole and leased, so nobody can cut what is mapped of it. False if the
 * system has no such files. */
static bool write_nameless(pippin_cache_file *file) {
#ifdef O_TMPFILE
    int folder = file->cache.folder, writer = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0400);
    if (writer < 0) return false;
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", writer);
    file->reader = open(link, O_RDONLY | O_CLOEXEC);
    bool written = file->reader >= 0 && write_content(file, writer);
    if (close(writer) || !written || !pippin_lease_take(file->reader)) return file->reader >= 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->reader);
    unlinkat(folder, file->name, 0); /* A damaged one. */
    linkat(AT_FDCWD, link, folder, file->name, AT_SYMLINK_FOLLOW);
    return true;
#else
    (void)file;
    return false;
#endif
}

/* The partial file tells other processes not to write the same, and counts against the limit from the start. */
static int claim(const pippin_cache_file *file) {
    const int folder = file->cache.folder, flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    int partial = pippin_weight_cache_trim(&file->cache) ? openat(folder, file->partial_name, flags, 0400) : -1;
    if (partial >= 0) flock(partial, LOCK_EX); /* Some file systems have no locks. */
    return partial;
}

static bool make_room(const pippin_cache_file *file, int partial) {
    struct statvfs disk;
    return !ftruncate(partial, (off_t)(file->start + file->size)) && pippin_weight_cache_trim(&file->cache) &&
           !fstatvfs(partial, &disk) && (uint64_t)disk.f_bavail * disk.f_frsize >= file->size + SPARE_DISK_BYTES;
}

/* Nothing is synced, since the checksum finds what a power cut leaves. */
static void write_file(pippin_cache_file *file) {
    if (file->start + file->size > file->cache.limit || pippin_weight_cache_open(&file->cache, true, NULL) != PIPPIN_OK)
        return;
    int folder = file->cache.folder, partial = claim(file);
    bool renamed = partial >= 0 && make_room(file, partial) && !write_nameless(file) && write_content(file, partial) &&
                   !renameat(folder, file->partial_name, folder, file->name);
    if (partial >= 0 && !renamed) unlinkat(folder, file->partial_name, 0);
    if (partial >= 0) close(partial);
    pippin_weight_cache_close(&file->cache);
}

static void *keep(void *context) {
    pippin_cache_file *file = context;
    if (file->saving) write_file(file);
    if (file->reader < 0 || !pippin_lease_wait(file->reader, &file->closing)) return NULL;
    /* Someone is about to write to the file, and waits until the weights are out of it. */
    void *copy = pippin_pages_alloc(file->size, true);
    if (copy && !pippin_pages_move(memcpy(copy, file->pages, file->size), file->pages, file->size))
        pippin_pages_free(copy, file->size);
    pippin_lease_release(file->reader);
    return NULL;
}

/* The thread takes no signal: neither the program's own, nor the SIGXFSZ of a file that is too large. */
static bool start_keeper(pippin_cache_file *file) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    if (!pthread_create(&file->keeper, NULL, keep, file)) file->process = getpid();
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return file->process;
}

/* The lease comes first, so what has been checked cannot change. */
static bool load(pippin_cache_file *file, pippin_pool *pool) {
    file->reader = openat(file->cache.folder, file->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    uint64_t sum;
    if (file->reader < 0 || !pippin_lease_take(file->reader) || !read_header(file, &sum) ||
        !(file->pages = pippin_pages_alloc(file->size, true)) || !map_weights(file, file->pages, 0, file->size))
        return false;
    check job = {.file = file};
    pippin_pool_run(pool, check_chunk, &job, pippin_divide_up(file->size, CHUNK));
    if (job.unreadable || job.sum != sum) return false;
    futimens(file->reader, NULL);
    pippin_weight_cache_trim(&file->cache);
    return start_keeper(file);
}

pippin_cache_file *pippin_cache_file_open(const pippin_weight_cache *cache, pippin_bytes key, size_t size,
                                          pippin_pool *pool, uint8_t **pages, bool *found) {
    pippin_cache_file *file = malloc(sizeof *file + key.size);
    if (!file) return NULL;
    *file = (pippin_cache_file){.cache = *cache,
                                .size = size,
                                .start = pippin_round_up(key.size + sizeof(uint64_t), CHUNK),
                                .reader = -1,
                                .key_size = key.size};
    memcpy(file->key, key.data, key.size);
    uint64_t hash = pippin_checksum(key.data, key.size);
    snprintf(file->name, sizeof file->name, "%016" PRIx64 PIPPIN_WEIGHTS_SUFFIX, hash);
    snprintf(file->partial_name, sizeof file->partial_name, "%016" PRIx64 PIPPIN_WEIGHTS_PARTIAL_SUFFIX, hash);

    *found = pippin_weight_cache_open(&file->cache, false, NULL) == PIPPIN_OK && load(file, pool);
    pippin_weight_cache_close(&file->cache);
    if (!*found) {
        close_reader(file);
        pippin_pages_free(file->pages, size);
        file->pages = pippin_pages_alloc(size, true);
    }
    if ((*pages = file->pages)) return file;
    free(file);
    return NULL;
}

void pippin_cache_file_save(pippin_cache_file *file) {
    file->saving = true;
    start_keeper(file);
}

void pippin_cache_file_close(pippin_cache_file *file) {
    if (!file) return;
    if (file->process == getpid()) {
        file->closing = true;
        pippin_lease_wake(file->keeper);
        pthread_join(file->keeper, NULL);
        if (file->reader >= 0) pippin_lease_release(file->reader); /* A fork would keep it, and not answer. */
    }
    close_reader(file);
    pippin_pages_free(file->pages, file->size);
    free(file);
}
