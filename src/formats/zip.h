/* Zip archives, ZIP64 included, whose entries are stored or deflated. */
#ifndef PIPPIN_FORMATS_ZIP_H
#define PIPPIN_FORMATS_ZIP_H

#include "base/arena.h"
#include "base/bytes.h"

enum { PIPPIN_ZIP_MAX_ENTRIES = 1 << 20 };

typedef struct {
    const char *name;    /* A stranger's: see pippin_path_stays_inside. A folder's ends in a slash. */
    pippin_bytes stored; /* In the archive, at any alignment. Unless `deflated`, this is the content. */
    size_t size;         /* Of the content. */
    uint32_t crc;
    bool deflated;
} pippin_zip_entry;

typedef struct {
    const pippin_zip_entry *items; /* Sorted by name; the names are distinct. */
    size_t count;
} pippin_zip;

bool pippin_is_zip(pippin_bytes file); /* By its first bytes. */
/* The list and the names live in `arena`; the entries point into `file`. */
pippin_status pippin_zip_index(pippin_arena *arena, pippin_bytes file, pippin_zip *out, pippin_error *err);
const pippin_zip_entry *pippin_zip_find(const pippin_zip *zip, const char *name); /* Or NULL. */
/* Writes the entry's `size` bytes to `out`, and checks them against its CRC. */
pippin_status pippin_zip_extract(const pippin_zip_entry *entry, void *out, pippin_error *err);

#endif
