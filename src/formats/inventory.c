#include "formats/inventory.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"

static const char *const PATH_KEYS[] = {"path", "relative_path", "file", "filename", "rfilename", "name", NULL};
static const char *const SIZE_KEYS[] = {"bytes", "size", "size_bytes", "byte_count", NULL};
static const char *const HASH_KEYS[] = {"sha256", "sha_256", "SHA256", "SHA-256", "hash", "digest", NULL};
/* What a package or a compiled model holds at its top. */
static const char *const PACKAGE_ENTRIES[] = {"Manifest.json", "Data",           "model.mil",    "weights",
                                              "analytics",     "coremldata.bin", "metadata.json"};

typedef struct {
    pippin_arena *arena;
    pippin_buffer found; /* Of pippin_file_record. */
    const char *outside; /* The first path that leaves the folder. */
} collector;

bool pippin_path_is_under(const char *path, const char *entry) {
    size_t size = strlen(entry);
    return !strncmp(path, entry, size) && (!path[size] || path[size] == '/');
}

static const pippin_json *first_member(const pippin_json *object, const char *const *keys) {
    const pippin_json *found = NULL;
    while (*keys && !found) found = pippin_json_get(object, *keys++);
    return found;
}

static bool read_hash(const pippin_json *value, pippin_sha256 *out) {
    const char *text = pippin_json_string(value);
    if (text && !strncmp(text, "sha256:", strlen("sha256:"))) text += strlen("sha256:");
    if (!text || strlen(text) != sizeof out->hex - 1 || text[strspn(text, "0123456789abcdefABCDEF")]) return false;
    for (size_t i = 0; i < sizeof out->hex; i++) out->hex[i] = (char)tolower((unsigned char)text[i]);
    return true;
}

static bool names_package(const char *text) {
    return text && (pippin_ends_with(text, ".mlpackage") || pippin_ends_with(text, ".mlmodelc"));
}

static void add_record(collector *c, const char *package, pippin_file_record record) {
    if (!record.path || names_package(record.path)) return; /* A hash of a whole tree has no agreed meaning. */
    if (!strncmp(record.path, "./", 2)) record.path += 2;
    bool inner = false;
    for (size_t i = 0; i < PIPPIN_COUNT(PACKAGE_ENTRIES); i++)
        inner |= pippin_path_is_under(record.path, PACKAGE_ENTRIES[i]);
    if (inner && package) record.path = pippin_arena_format(c->arena, "%s/%s", package, record.path);
    c->found.failed |= !record.path;
    if (record.path && !pippin_path_stays_inside(record.path)) c->outside = record.path;
    pippin_buffer_add(&c->found, &record, sizeof record);
}

/* Exporters also record where on their own machine they wrote. */
static const char *package_in_folder(const char *path) {
    return pippin_path_stays_inside(path) ? path : strrchr(path, '/') + 1;
}

/* `key` names `value` in its parent, or is NULL. The parser bounds the depth. */
static void collect(collector *c, const char *key, const pippin_json *value, const char *package) {
    pippin_file_record record = {.path = key, .bytes = PIPPIN_SIZE_UNKNOWN};
    if (key && (!strcmp(key, "source") || !strcmp(key, "calibration"))) return; /* Files that were read, not written. */
    if (key && strpbrk(key, "./") && read_hash(value, &record.sha256)) add_record(c, package, record);
    if (names_package(key)) package = package_in_folder(key);
    for (size_t i = 0; value->kind == PIPPIN_JSON_ARRAY && i < value->count; i++)
        collect(c, NULL, &value->items[i], package);
    if (value->kind != PIPPIN_JSON_OBJECT) return;

    for (size_t i = value->count; i--;)
        if (names_package(pippin_json_string(&value->members[i].value)))
            package = package_in_folder(value->members[i].value.text);
    if (read_hash(first_member(value, HASH_KEYS), &record.sha256)) {
        const char *path = pippin_json_string(first_member(value, PATH_KEYS));
        int64_t bytes;
        if (path) record.path = path;
        if (pippin_json_int(first_member(value, SIZE_KEYS), &bytes) && bytes >= 0) record.bytes = (uint64_t)bytes;
        add_record(c, package, record);
    }
    for (size_t i = 0; i < value->count; i++) collect(c, value->members[i].key, &value->members[i].value, package);
}

static int compare_records(const void *a, const void *b) {
    const pippin_file_record *x = a, *y = b;
    int order = strcmp(x->path, y->path);
    return order ? order : strcmp(x->sha256.hex, y->sha256.hex);
}

static pippin_status read_list(pippin_arena *arena, const char *path, const char *package, pippin_inventory *out,
                               pippin_error *err) {
    *out = (pippin_inventory){.path = path};
    PIPPIN_TRY(pippin_json_read_file(arena, path, &out->json, err));
    collector c = {.arena = arena};
    collect(&c, NULL, out->json, package);
    if (!c.found.failed) out->files = pippin_arena_copy(arena, c.found.data, c.found.size);
    if (out->files) out->count = c.found.size / sizeof *out->files;
    pippin_buffer_free(&c.found);
    if (!out->files) return pippin_fail_nomem(err);
    if (c.outside) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: %.200s lies outside the folder", path, c.outside);
    qsort(out->files, out->count, sizeof *out->files, compare_records);
    return PIPPIN_OK;
}

pippin_status pippin_inventory_read(pippin_arena *arena, const char *folder, const char *package, pippin_inventory *out,
                                    pippin_error *err) {
    *out = (pippin_inventory){0};
    if (!pippin_folder_has(folder, PIPPIN_INVENTORY_NAME)) return PIPPIN_OK;
    const char *path = pippin_arena_format(arena, "%s/" PIPPIN_INVENTORY_NAME, folder);
    return path ? read_list(arena, path, package, out, err) : pippin_fail_nomem(err);
}

const char *pippin_report_name(pippin_arena *arena, const char *package, const char *kind) {
    size_t stem = names_package(package) ? (size_t)(strrchr(package, '.') - package) : strlen(package);
    return pippin_arena_format(arena, PIPPIN_REPORT_FOLDER "/%.*s-%s.json", (int)stem, package, kind);
}

static bool lists_package(const pippin_inventory *list, const char *package) {
    for (size_t i = 0; i < list->count; i++)
        if (pippin_path_is_under(list->files[i].path, package)) return true;
    return false;
}

pippin_status pippin_export_report_read(pippin_arena *arena, const char *folder, const char *package,
                                        pippin_inventory *out, pippin_error *err) {
    *out = (pippin_inventory){0};
    const char *name = pippin_report_name(arena, package, "export"), **names;
    const char *own = name ? pippin_arena_format(arena, "%s/%s", folder, name) : NULL;
    const char *reports = pippin_arena_format(arena, "%s/" PIPPIN_REPORT_FOLDER, folder);
    if (!own || !reports) return pippin_fail_nomem(err);
    if (pippin_is_file(own)) return read_list(arena, own, package, out, err);
    size_t count = 0;
    if (pippin_is_folder(reports)) PIPPIN_TRY(pippin_list_folder(arena, reports, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        if (!strcasestr(names[i], "export") || !pippin_ends_with(names[i], ".json")) continue;
        const char *path = pippin_arena_format(arena, "%s/%s", reports, names[i]);
        if (!path) return pippin_fail_nomem(err);
        PIPPIN_TRY(read_list(arena, path, NULL, out, err));
        if (lists_package(out, package)) return PIPPIN_OK;
    }
    *out = (pippin_inventory){0};
    return PIPPIN_OK;
}

void pippin_inventory_put_files(pippin_json_writer *json, pippin_file_record *files, size_t count) {
    if (count) qsort(files, count, sizeof *files, compare_records);
    pippin_json_begin_array(json, "files");
    for (size_t i = 0; i < count; i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "path", files[i].path);
        if (files[i].bytes != PIPPIN_SIZE_UNKNOWN) pippin_json_put_int(json, "bytes", (int64_t)files[i].bytes);
        pippin_json_put_string(json, "sha256", files[i].sha256.hex);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
}

static bool is_replaced(const pippin_buffer *replaced, const char *path) {
    for (size_t at = 0; at < replaced->size; at += strlen(replaced->data + at) + 1)
        if (pippin_path_is_under(path, replaced->data + at)) return true;
    return false;
}

/* Another publisher's member stays as it is, unless some of it is outdated; the rest of it then joins our list. */
static bool take_over(collector *c, const pippin_buffer *replaced, const char *key, const pippin_json *value) {
    size_t start = c->found.size;
    collect(c, key, value, NULL);
    if (c->found.failed) return true;
    size_t kept = start;
    for (size_t at = start; at < c->found.size; at += sizeof(pippin_file_record)) {
        const pippin_file_record *record = (void *)(c->found.data + at);
        if (is_replaced(replaced, record->path)) continue;
        memmove(c->found.data + kept, record, sizeof *record);
        kept += sizeof *record;
    }
    bool taken = kept < c->found.size || !key || !strcmp(key, "files");
    pippin_buffer_truncate(&c->found, taken ? kept : start);
    return taken;
}

void pippin_inventory_merge(pippin_arena *arena, const pippin_inventory *old, const pippin_file_record *files,
                            size_t count, const pippin_buffer *outdated, pippin_buffer *out) {
    collector c = {.arena = arena};
    pippin_buffer replaced = {0};
    pippin_buffer_add(&c.found, files, count * sizeof *files);
    pippin_buffer_add(&replaced, outdated->data, outdated->size);
    for (size_t i = 0; i < count; i++) pippin_buffer_add(&replaced, files[i].path, strlen(files[i].path) + 1);

    pippin_json_writer json = {.out = out, .indent = 2};
    pippin_json_begin_object(&json, NULL);
    /* An object about one package cannot hold a second, so it is taken apart like an array. */
    bool by_member = pippin_json_is(old->json, PIPPIN_JSON_OBJECT);
    for (size_t i = 0; by_member && i < old->json->count; i++)
        by_member =
            !names_package(pippin_json_string(&old->json->members[i].value)) || !pippin_json_get(old->json, "files");
    if (old->json && !by_member) take_over(&c, &replaced, NULL, old->json);
    for (size_t i = 0; by_member && i < old->json->count; i++) {
        const pippin_json_member *member = &old->json->members[i];
        if (!take_over(&c, &replaced, member->key, &member->value))
            pippin_json_put_value(&json, member->key, &member->value);
    }
    out->failed |= c.found.failed || replaced.failed;
    if (!out->failed) pippin_inventory_put_files(&json, (void *)c.found.data, c.found.size / sizeof *files);
    pippin_json_end_object(&json);
    pippin_buffer_add_byte(out, '\n');
    pippin_buffer_free(&replaced);
    pippin_buffer_free(&c.found);
}
