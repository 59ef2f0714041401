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

#endif
