/* The user's folder of packed weights: where it is, what it holds, and what has to go. weights/cache_file.h reads and
 * writes the files. Any of them may be removed at any time, since a process keeps the one that it has mapped. */
#ifndef PIPPIN_BASE_WEIGHT_CACHE_H
#define PIPPIN_BASE_WEIGHT_CACHE_H

#include "base/arena.h"
#include "base/bytes.h"

/* A file starts with this, the path of its source, and a NUL. Its name is 16 hexadecimal digits and a suffix. */
#define PIPPIN_WEIGHTS_MAGIC "pippin packed weights\n"
#define PIPPIN_WEIGHTS_SUFFIX ".weights"
#define PIPPIN_WEIGHTS_PARTIAL_SUFFIX ".partial" /* Locked for as long as its writer lives. */

typedef struct {
    const char *path; /* NULL for a user without a home. */
    uint64_t limit;   /* Of all the files' bytes. */
    int folder;       /* -1 unless it is open. */
} pippin_weight_cache;

typedef struct {
    const char *name;
    const char *source; /* Empty if the file does not say. */
    uint64_t bytes;
    int64_t used; /* When, in nanoseconds since 1970. */
    bool partial;
} pippin_cached_weights;

/* Reads the environment. The path lives in `arena`. */
pippin_status pippin_weight_cache_find(pippin_arena *arena, pippin_weight_cache *out, pippin_error *err);
/* Makes the folder if `create`. One that another user could write to is refused. */
pippin_status pippin_weight_cache_open(pippin_weight_cache *cache, bool create, pippin_error *err);
void pippin_weight_cache_close(pippin_weight_cache *cache);

/* The most recently used come first. */
pippin_status pippin_weight_cache_list(const pippin_weight_cache *cache, pippin_arena *arena,
                                       pippin_cached_weights **files, size_t *count, pippin_error *err);
pippin_status pippin_weight_cache_remove(const pippin_weight_cache *cache, const char *name, pippin_error *err);
/* Removes what killed writers left, what has long been unused, and then the least recently used past the limit. False
 * if files that are being written exceed that by themselves. */
bool pippin_weight_cache_trim(const pippin_weight_cache *cache);

#endif
