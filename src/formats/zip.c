/* The layout is that of PKWARE's APPNOTE.TXT, section 4.3. */
#include "formats/zip.h"

#include <limits.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum { LOCAL_SIZE = 30, CENTRAL_SIZE = 46, END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56 };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED_FLAG = 1, ZIP64_FIELD = 1 };
enum { MAX_DEFLATE_RATIO = 1032 }; /* 258 bytes from two bits. */

static uint64_t field(const uint8_t *record, size_t offset, size_t size) {
    uint64_t value = 0;
    memcpy(&value, record + offset, size);
    return value;
}

/* NULL unless a record of that size and signature starts at `offset`. */
static const uint8_t *record_at(pippin_bytes file, uint64_t offset, size_t size, const char *signature) {
    if (offset > file.size || size > file.size - offset) return NULL;
    return memcmp(file.data + offset, signature, 4) != 0 ? NULL : file.data + offset;
}

bool pippin_is_zip(pippin_bytes file) { return record_at(file, 0, 4, "PK\3\4"); }

static pippin_status find_directory(pippin_bytes file, uint64_t *offset, uint64_t *count, pippin_error *err) {
    const uint8_t *end = NULL;
    for (size_t comment = 0; !end && comment <= UINT16_MAX && comment + END_SIZE <= file.size; comment++) {
        end = record_at(file, file.size - END_SIZE - comment, END_SIZE, "PK\5\6");
        if (end && field(end, 20, 2) > comment) end = NULL;
    }
    if (!end) return pippin_fail(err, PIPPIN_ERR_FORMAT, "not a zip archive, or one that is cut off");
    uint64_t disk = field(end, 4, 2);
    *count = field(end, 10, 2);
    *offset = field(end, 16, 4);
    const uint8_t *locator = record_at(file, (uint64_t)(end - file.data) - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7");
    if (locator) {
        if (!(end = record_at(file, field(locator, 8, 8), END64_SIZE, "PK\6\6")))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the archive's ZIP64 record is missing");
        disk = field(end, 16, 4);
        *count = field(end, 32, 8);
        *offset = field(end, 48, 8);
    }
    if (disk) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "an archive in several parts is not supported");
    if (*count > PIPPIN_ZIP_MAX_ENTRIES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the archive has more than %d entries", PIPPIN_ZIP_MAX_ENTRIES);
    if (*offset <= file.size && *count * CENTRAL_SIZE <= file.size - *offset) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the archive's directory is cut off");
}

/* Each of the numbers that did not fit in 32 bits stands in an extra field, in this order. */
static void widen(pippin_bytes extra, uint64_t *size, uint64_t *stored_size, uint64_t *offset) {
    uint64_t *numbers[] = {size, stored_size, offset};
    uint16_t header[2];
    pippin_bytes body;
    while (pippin_take(&extra, header, sizeof header) && pippin_take_bytes(&extra, header[1], &body))
        for (size_t i = 0; header[0] == ZIP64_FIELD && i < PIPPIN_COUNT(numbers); i++)
            if (*numbers[i] == UINT32_MAX) pippin_take(&body, numbers[i], sizeof *numbers[i]);
}

static pippin_status locate_content(pippin_bytes file, const uint8_t *central, pippin_bytes extra,
                                    pippin_zip_entry *out, pippin_error *err) {
    unsigned method = (unsigned)field(central, 10, 2);
    if (field(central, 8, 2) & ENCRYPTED_FLAG) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is encrypted");
    if (method != STORED && method != DEFLATED)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "compression method %u is not supported, only deflate", method);
    uint64_t stored_size = field(central, 20, 4), size = field(central, 24, 4), offset = field(central, 42, 4);
    widen(extra, &size, &stored_size, &offset);
    const uint8_t *local = record_at(file, offset, LOCAL_SIZE, "PK\3\4");
    if (!local) return pippin_fail(err, PIPPIN_ERR_FORMAT, "its header is missing");
    if (!pippin_take_bytes(&file, offset + LOCAL_SIZE + field(local, 26, 2) + field(local, 28, 2), &extra) ||
        !pippin_take_bytes(&file, stored_size, &out->stored))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "is cut off");
    out->size = size;
    out->crc = (uint32_t)field(central, 16, 4);
    out->deflated = method == DEFLATED;
    if (out->deflated ? size / MAX_DEFLATE_RATIO <= stored_size : size == stored_size) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%zu stored bytes cannot hold its %zu", out->stored.size, out->size);
}

static pippin_status read_entry(pippin_arena *arena, pippin_bytes file, pippin_bytes *directory, pippin_zip_entry *out,
                                pippin_error *err) {
    const uint8_t *central = record_at(*directory, 0, CENTRAL_SIZE, "PK\1\2");
    pippin_bytes name, extra, skipped;
    if (!central || !pippin_take_bytes(directory, CENTRAL_SIZE, &skipped) ||
        !pippin_take_bytes(directory, field(central, 28, 2), &name) ||
        !pippin_take_bytes(directory, field(central, 30, 2), &extra) ||
        !pippin_take_bytes(directory, field(central, 32, 2), &skipped) || memchr(name.data, 0, name.size))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the archive's directory is damaged");
    if (!(out->name = pippin_arena_copy(arena, name.data, name.size))) return pippin_fail_nomem(err);
    pippin_status status = locate_content(file, central, extra, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "entry %.200s", out->name);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const pippin_zip_entry *)a)->name, ((const pippin_zip_entry *)b)->name);
}

pippin_status pippin_zip_index(pippin_arena *arena, pippin_bytes file, pippin_zip *out, pippin_error *err) {
    *out = (pippin_zip){0};
    uint64_t offset, count;
    PIPPIN_TRY(find_directory(file, &offset, &count, err));
    pippin_bytes directory = {file.data + offset, file.size - offset};
    pippin_zip_entry *entries = pippin_arena_new(arena, pippin_zip_entry, count);
    if (!entries) return pippin_fail_nomem(err);
    for (size_t i = 0, claimed = 0; i < count; i++) {
        PIPPIN_TRY(read_entry(arena, file, &directory, &entries[i], err));
        /* Shared bytes would let a small archive stand for content of any size. */
        claimed += entries[i].stored.size;
        if (claimed > file.size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the archive's entries overlap");
    }
    qsort(entries, count, sizeof *entries, compare_names);
    for (size_t i = 1; i < count; i++)
        if (!compare_names(&entries[i - 1], &entries[i]))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the archive has two entries named %.200s", entries[i].name);
    *out = (pippin_zip){entries, count};
    return PIPPIN_OK;
}

const pippin_zip_entry *pippin_zip_find(const pippin_zip *zip, const char *name) {
    pippin_zip_entry key = {.name = name};
    return zip->count ? bsearch(&key, zip->items, zip->count, sizeof key, compare_names) : NULL;
}

/* Z_STREAM_END when the stream has just the entry's size. */
static int inflate_entry(const pippin_zip_entry *entry, uint8_t *out) {
    z_stream stream = {.next_in = entry->stored.data, .next_out = entry->size ? out : &(uint8_t){0}};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) { /* zlib takes at most 4 GiB at a time. */
        stream.avail_in = (uInt)pippin_min(entry->stored.size - stream.total_in, UINT_MAX);
        stream.avail_out = (uInt)pippin_min(entry->size - stream.total_out, UINT_MAX);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    if (result == Z_STREAM_END && stream.total_out != entry->size) result = Z_DATA_ERROR;
    inflateEnd(&stream);
    return result;
}

pippin_status pippin_zip_extract(const pippin_zip_entry *entry, void *out, pippin_error *err) {
    int result = entry->deflated ? inflate_entry(entry, out) : Z_STREAM_END;
    if (result == Z_MEM_ERROR) return pippin_fail_nomem(err);
    if (!entry->deflated && entry->size) memcpy(out, entry->stored.data, entry->size);
    if (result == Z_STREAM_END && crc32_z(0, out, entry->size) == entry->crc) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "entry %.200s: is damaged", entry->name);
}
