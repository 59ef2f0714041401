#include "base/weight_cache.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

#if defined(__APPLE__)
#define st_mtim st_mtimespec
#endif

enum { NAME_DIGITS = 16, MAX_UNUSED_SECONDS = 30 * 24 * 60 * 60, NANOSECONDS = 1000000000 };
static const uint64_t DEFAULT_LIMIT = 20000000000;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

pippin_status pippin_weight_cache_find(pippin_arena *arena, pippin_weight_cache *out, pippin_error *err) {
    *out = (pippin_weight_cache){.limit = DEFAULT_LIMIT, .folder = -1};
    const char *limit = variable("PIPPIN_CACHE_BYTES");
    char *end;
    if (limit) out->limit = strtoull(limit, &end, 10);
    if (limit && (*end || !isdigit((unsigned char)*limit)))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "PIPPIN_CACHE_BYTES is '%s', not a number of bytes", limit);

    const char *own = variable("PIPPIN_CACHE_DIR"), *shared = variable("XDG_CACHE_HOME"), *home = variable("HOME");
    if (own)
        out->path = pippin_arena_format(arena, "%s/weights", own);
    else if (shared && *shared == '/') /* The standard has a relative one ignored. */
        out->path = pippin_arena_format(arena, "%s/pippin/weights", shared);
    else if (home)
        out->path = pippin_arena_format(arena, "%s/.cache/pippin/weights", home);
    else
        return PIPPIN_OK;
    return out->path ? PIPPIN_OK : pippin_fail_nomem(err);
}

pippin_status pippin_weight_cache_open(pippin_weight_cache *cache, bool create, pippin_error *err) {
    if (create) {
        PIPPIN_TRY(pippin_make_parent(cache->path, err));
        if (mkdir(cache->path, 0700) && errno != EEXIST) return pippin_fail_errno(cache->path, err);
    }
    cache->folder = open(cache->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cache->folder < 0) return pippin_fail_errno(cache->path, err);
    struct stat info;
    if (!fstat(cache->folder, &info) && info.st_uid == geteuid() && !(info.st_mode & (S_IWGRP | S_IWOTH)))
        return PIPPIN_OK;
    pippin_weight_cache_close(cache);
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: is not used, since another user can write to it", cache->path);
}

void pippin_weight_cache_close(pippin_weight_cache *cache) {
    if (cache->folder >= 0) close(cache->folder);
    cache->folder = -1;
}

static int open_file(const pippin_weight_cache *cache, const char *name) {
    return openat(cache->folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static const char *source_of(const pippin_weight_cache *cache, pippin_arena *arena, const char *name) {
    enum { MAGIC_SIZE = sizeof PIPPIN_WEIGHTS_MAGIC - 1 };
    char start[MAGIC_SIZE + PATH_MAX + 1] = {0};
    int file = open_file(cache, name);
    bool known =
        file >= 0 && read(file, start, sizeof start - 1) > 0 && !memcmp(start, PIPPIN_WEIGHTS_MAGIC, MAGIC_SIZE);
    if (file >= 0) close(file);
    return known ? pippin_arena_format(arena, "%s", start + MAGIC_SIZE) : "";
}

static int compare_use(const void *a, const void *b) {
    const pippin_cached_weights *x = a, *y = b;
    return (x->used < y->used) - (x->used > y->used);
}

pippin_status pippin_weight_cache_list(const pippin_weight_cache *cache, pippin_arena *arena,
                                       pippin_cached_weights **files, size_t *count, pippin_error *err) {
    *count = 0;
    const char **names;
    size_t name_count;
    PIPPIN_TRY(pippin_list_folder(arena, cache->path, &names, &name_count, err));
    if (!(*files = pippin_arena_new(arena, pippin_cached_weights, name_count))) return pippin_fail_nomem(err);
    for (size_t i = 0; i < name_count; i++) {
        const char *name = names[i];
        if (strspn(name, "0123456789abcdef") != NAME_DIGITS) continue;
        bool partial = !strcmp(name + NAME_DIGITS, PIPPIN_WEIGHTS_PARTIAL_SUFFIX);
        struct stat info;
        if ((!partial && strcmp(name + NAME_DIGITS, PIPPIN_WEIGHTS_SUFFIX) != 0) ||
            fstatat(cache->folder, name, &info, AT_SYMLINK_NOFOLLOW) || !S_ISREG(info.st_mode))
            continue;
        const char *source = source_of(cache, arena, name);
        if (!source) return pippin_fail_nomem(err);
        int64_t used = (int64_t)((uint64_t)info.st_mtim.tv_sec * NANOSECONDS + (uint64_t)info.st_mtim.tv_nsec);
        (*files)[(*count)++] = (pippin_cached_weights){name, source, (uint64_t)info.st_size, used, partial};
    }
    qsort(*files, *count, sizeof **files, compare_use);
    return PIPPIN_OK;
}

pippin_status pippin_weight_cache_remove(const pippin_weight_cache *cache, const char *name, pippin_error *err) {
    if (!unlinkat(cache->folder, name, 0) || errno == ENOENT) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_IO, "%s/%s: %s", cache->path, name, strerror(errno));
}

static bool is_locked(const pippin_weight_cache *cache, const char *name) {
    int file = open_file(cache, name);
    bool locked = file >= 0 && flock(file, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    if (file >= 0) close(file);
    return locked;
}

bool pippin_weight_cache_trim(const pippin_weight_cache *cache) {
    pippin_arena arena = {0};
    pippin_cached_weights *files;
    size_t count;
    uint64_t total = 0;
    bool listed = pippin_weight_cache_list(cache, &arena, &files, &count, NULL) == PIPPIN_OK;
    for (size_t i = 0; listed && i < count; i++) {
        if (!files[i].partial) continue;
        if (is_locked(cache, files[i].name))
            total += files[i].bytes;
        else
            pippin_weight_cache_remove(cache, files[i].name, NULL);
    }
    bool fits = listed && total <= cache->limit;
    for (size_t i = 0; fits && i < count; i++) {
        if (files[i].partial) continue;
        total += files[i].bytes;
        if (total > cache->limit || time(NULL) - files[i].used / NANOSECONDS > MAX_UNUSED_SECONDS)
            pippin_weight_cache_remove(cache, files[i].name, NULL);
    }
    pippin_arena_free(&arena);
    return fits;
}
