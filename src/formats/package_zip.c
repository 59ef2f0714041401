#include "formats/package_zip.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/output.h"
#include "formats/package.h"
#include "formats/zip.h"

/* The Finder adds a folder of attributes to what it compresses. */
static bool is_wanted(const pippin_zip_entry *entry) {
    return !pippin_ends_with(entry->name, "/") && strncmp(entry->name, "__MACOSX/", strlen("__MACOSX/")) != 0;
}

static pippin_status check_entries(const pippin_zip *zip, pippin_error *err) {
    if (zip->count > PIPPIN_MAX_ZIPPED_FILES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has more than %d entries", PIPPIN_MAX_ZIPPED_FILES);
    uint64_t room = (uint64_t)PIPPIN_MAX_UNZIPPED_GIB << 30;
    for (const pippin_zip_entry *entry = zip->items; entry < zip->items + zip->count; room -= entry++->size) {
        if (!pippin_path_stays_inside(entry->name))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the entry %.200s lies outside it", entry->name);
        if (entry->size > room)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "it holds more than %d GiB", PIPPIN_MAX_UNZIPPED_GIB);
    }
    return PIPPIN_OK;
}

static pippin_status write_entry(const pippin_zip_entry *entry, const char *path, pippin_error *err) {
    void *content = path ? malloc(entry->size + 1) : NULL;
    if (!content) return pippin_fail_nomem(err);
    pippin_outfile file = {0};
    pippin_status status = pippin_zip_extract(entry, content, err);
    if (status == PIPPIN_OK) status = pippin_make_parent(path, err);
    if (status == PIPPIN_OK) status = pippin_outfile_create(&file, path, err);
    if (status == PIPPIN_OK) status = pippin_outfile_write(&file, content, entry->size, err);
    pippin_outfile_close(&file, false);
    free(content);
    return status;
}

static pippin_status unzip(pippin_arena *arena, pippin_bytes file, pippin_unzipped *out, pippin_error *err) {
    pippin_zip zip;
    PIPPIN_TRY(pippin_zip_index(arena, file, &zip, err));
    PIPPIN_TRY(check_entries(&zip, err));
    const char *temporary = getenv("TMPDIR");
    char *folder = pippin_arena_format(arena, "%s/pippin-part-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!folder) return pippin_fail_nomem(err);
    if (!mkdtemp(folder)) return pippin_fail_errno(folder, err);
    out->folder = out->package = folder;
    for (const pippin_zip_entry *entry = zip.items; entry < zip.items + zip.count; entry++)
        if (is_wanted(entry)) PIPPIN_TRY(write_entry(entry, pippin_arena_join(arena, folder, entry->name), err));
    if (pippin_is_package(folder)) return PIPPIN_OK;
    const char **names;
    size_t count, found = 0;
    PIPPIN_TRY(pippin_list_folder(arena, folder, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        const char *path = pippin_arena_join(arena, folder, names[i]);
        if (!path) return pippin_fail_nomem(err);
        if (pippin_is_package(path) && !found++) out->package = path;
    }
    return found == 1 ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_FORMAT, "it holds %zu packages, not one", found);
}

pippin_status pippin_package_unzip(pippin_arena *arena, const char *archive, pippin_unzipped *out, pippin_error *err) {
    *out = (pippin_unzipped){0};
    pippin_bytes file;
    PIPPIN_TRY(pippin_map_file(archive, &file, err));
    pippin_status status = unzip(arena, file, out, err);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", archive);
}
