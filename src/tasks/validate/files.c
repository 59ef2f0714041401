/* Each file against the inventory, and against the export report. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "tasks/validate/validation.h"

typedef struct {
    const char *path; /* As it is opened. */
    pippin_file_record record;
    pippin_status status;
    char *why; /* A failure's message, until it is moved to the arena. */
} hashed_file;

pippin_status pippin_validation_list_files(pippin_validation *v, const char ***paths, size_t *count,
                                           pippin_error *err) {
    size_t all = *count = 0;
    if (pippin_is_folder(v->path)) PIPPIN_TRY(pippin_list_files(v->arena, v->path, paths, &all, err));
    for (size_t i = 0; i < all; i++)
        if (!pippin_ends_with((*paths)[i], "/.DS_Store")) (*paths)[(*count)++] = (*paths)[i];
    return PIPPIN_OK;
}

/* The package's own files, and those that all packages share, such as the tokenizer. */
static bool concerns(const pippin_validation *v, const char *path) {
    if (pippin_path_is_under(path, v->name)) return true;
    return !strstr(path, ".mlpackage/") && (v->release->whole_folder || !strstr(path, ".mlmodelc/"));
}

static hashed_file *find_hashed(const pippin_validation *v, const char *path) {
    return pippin_map_get(&v->release->hashed, path, strlen(path));
}

static void hash_file(void *context, size_t task, int thread) {
    (void)thread;
    hashed_file *file = ((hashed_file **)context)[task];
    pippin_error why;
    file->status = pippin_file_record_of(file->path, &file->record, &why);
    if (file->status != PIPPIN_OK) file->why = strdup(why.message);
}

static pippin_status hash_listed(pippin_validation *v, const pippin_inventory *list, pippin_error *err) {
    hashed_file **fresh = pippin_arena_new(v->arena, hashed_file *, list->count);
    if (!fresh) return pippin_fail_nomem(err);
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->files[i].path;
        if (!concerns(v, name) || find_hashed(v, name)) continue;
        hashed_file *file = fresh[count++] = pippin_arena_new(v->arena, hashed_file, 1);
        if (!file || !(file->path = pippin_arena_format(v->arena, "%s/%s", v->release->folder, name)) ||
            !pippin_map_put(&v->release->hashed, name, strlen(name), file))
            return pippin_fail_nomem(err);
    }
    pippin_pool_run(v->release->pool, hash_file, fresh, count);
    bool starved = false;
    for (size_t i = 0; i < count; i++) {
        char *why = fresh[i]->why;
        fresh[i]->why = why ? pippin_arena_copy(v->arena, why, strlen(why)) : NULL;
        free(why);
        starved |= fresh[i]->status == PIPPIN_ERR_NOMEM || (fresh[i]->status != PIPPIN_OK && !fresh[i]->why);
    }
    return starved ? pippin_fail_nomem(err) : PIPPIN_OK;
}

static void compare_file(pippin_validation *v, const pippin_file_record *listed) {
    const hashed_file *file = find_hashed(v, listed->path);
    if (file->status != PIPPIN_OK && !pippin_is_file(file->path))
        pippin_check_fault(v, "%s is missing", listed->path);
    else if (file->status != PIPPIN_OK)
        pippin_check_fault(v, "%s", file->why);
    else if (listed->bytes != PIPPIN_SIZE_UNKNOWN && listed->bytes != file->record.bytes)
        pippin_check_fault(v, "%s has %" PRIu64 " bytes, not %" PRIu64, listed->path, file->record.bytes,
                           listed->bytes);
    else if (strcmp(listed->sha256.hex, file->record.sha256.hex) != 0)
        pippin_check_fault(v, "%s has the SHA-256 %.12s..., not %.12s...", listed->path, file->record.sha256.hex,
                           listed->sha256.hex);
}

static int compare_path(const void *path, const void *record) {
    return strcmp(path, ((const pippin_file_record *)record)->path);
}

static pippin_status compare_list(pippin_validation *v, const pippin_inventory *list, pippin_error *err) {
    PIPPIN_TRY(hash_listed(v, list, err));
    size_t compared = 0;
    for (size_t i = 0; i < list->count; i++) {
        const pippin_file_record *file = &list->files[i];
        bool repeated = i && !strcmp(file[-1].path, file->path) && file[-1].bytes == file->bytes &&
                        !strcmp(file[-1].sha256.hex, file->sha256.hex);
        if (repeated || !concerns(v, file->path)) continue;
        compare_file(v, file);
        compared++;
    }
    const char **paths;
    size_t count;
    PIPPIN_TRY(pippin_validation_list_files(v, &paths, &count, err));
    for (size_t i = 0; i < count; i++) {
        const char *name = paths[i] + strlen(v->path) - strlen(v->name);
        if (!bsearch(name, list->files, list->count, sizeof *list->files, compare_path))
            pippin_check_fault(v, "%s is not listed", name);
    }
    const char *title = list->path + strlen(v->release->folder) + 1;
    pippin_check_note(v, "%zu files %s %s", compared, v->fault_count ? "were compared with" : "match", title);
    return PIPPIN_OK;
}

pippin_status pippin_check_inventory(pippin_validation *v, pippin_error *err) {
    pippin_inventory list;
    PIPPIN_TRY(pippin_inventory_read(v->arena, v->release->folder, v->name, &list, err));
    return list.path ? compare_list(v, &list, err) : pippin_check_skip(v, "there is no " PIPPIN_INVENTORY_NAME);
}

pippin_status pippin_check_export_report(pippin_validation *v, pippin_error *err) {
    pippin_inventory list;
    PIPPIN_TRY(pippin_export_report_read(v->arena, v->release->folder, v->name, &list, err));
    if (!list.path) return pippin_check_skip(v, "no export report under " PIPPIN_REPORT_FOLDER "/ lists this package");
    return compare_list(v, &list, err);
}

pippin_status pippin_validation_export_report(pippin_validation *v, const pippin_json **out, pippin_error *err) {
    pippin_inventory report;
    pippin_status status = pippin_export_report_read(v->arena, v->release->folder, v->name, &report, err);
    *out = status == PIPPIN_OK ? report.json : NULL;
    return pippin_ends_validation(status) ? status : PIPPIN_OK;
}
