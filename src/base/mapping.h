/* Files in memory. Every message starts with the path. */
#ifndef PIPPIN_BASE_MAPPING_H
#define PIPPIN_BASE_MAPPING_H

#include "base/bytes.h"
#include "base/status.h"

/* Maps a regular file, read-only. A Git LFS pointer or a web page saved in its place is refused as such. */
pippin_status pippin_map_file(const char *path, pippin_bytes *out, pippin_error *err);
void pippin_unmap_file(pippin_bytes *file); /* Accepts an empty one. */
/* Takes the whole pages in a part of a mapped file out of resident memory. They can still be read. */
void pippin_release_mapped(const void *data, size_t size);

/* Which file a path led to, and how it stood. All zeros when there was none. */
typedef struct {
    uint64_t device, inode, size;
    int64_t seconds, nanoseconds; /* Of the last write. */
} pippin_file_stamp;

pippin_file_stamp pippin_file_stamp_of(const char *path);
static inline bool pippin_file_stamp_equal(pippin_file_stamp a, pippin_file_stamp b) {
    return !memcmp(&a, &b, sizeof a);
}
pippin_status pippin_fail_changed(const char *path, pippin_error *err);

/* Files that stay mapped, as a list; NULL is the empty one. A mapping shows what is written to its file later, and
 * reading past a truncated file's end is SIGBUS, so whatever lives long takes what it needs out of them. */
typedef struct pippin_mapping {
    struct pippin_mapping *next;
    pippin_bytes bytes;
    pippin_file_stamp stamp;
    const char *real_path; /* Still right after a change of the working folder. */
    char path[];
} pippin_mapping;

/* One path is mapped once. */
pippin_status pippin_mappings_add(pippin_mapping **files, const char *path, pippin_bytes *out, pippin_error *err);
void pippin_mappings_free(pippin_mapping *files);
const pippin_mapping *pippin_mappings_find(const pippin_mapping *files, const void *data); /* NULL: in none. */
/* Fails if one has been written to since it was mapped. One that was deleted or renamed over is as it was. */
pippin_status pippin_mappings_check(const pippin_mapping *files, pippin_error *err);
/* A descriptor of the same file, or -1 when its path no longer leads there. */
int pippin_mapping_reopen(const pippin_mapping *file);
/* Copies a part of a mapped file, which leaves resident memory as it is read. */
void pippin_copy_mapped(void *to, const void *from, size_t size);

#endif
