/* The hashes in a decision model's manifest. */
#include <strings.h>

#include "base/file.h"
#include "checkpoint/decision_config.h"
#include "formats/digest.h"

enum { MAX_FILES = 8192 };

typedef struct {
    const char *path, *wanted;
    pippin_status status;
    pippin_error error;
} check;

typedef struct {
    const char *folder;
    pippin_arena arena;
    check *checks;
    size_t count;
} check_list;

static void run_check(void *context, size_t index, int thread) {
    (void)thread;
    check *item = (check *)context + index;
    pippin_file_record found;
    item->status = pippin_file_record_of(item->path, &found, &item->error);
    if (item->status == PIPPIN_OK && strcasecmp(found.sha256.hex, item->wanted) != 0)
        item->status = pippin_fail(&item->error, PIPPIN_ERR_FORMAT,
                                   "%s: its SHA-256 is %s, but " PIPPIN_DECISION_MANIFEST
                                   " has %.64s; the file is damaged or was changed",
                                   item->path, found.sha256.hex, item->wanted);
}

static pippin_status add_check(check_list *list, const char *name, const pippin_json *hash, pippin_error *err) {
    if (!pippin_json_string(hash) || !pippin_path_stays_inside(name))
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "%s/" PIPPIN_DECISION_MANIFEST ": '%.200s' lies outside the folder, or has no hash",
                           list->folder, name);
    if (!pippin_folder_has(list->folder, name)) return PIPPIN_OK;
    check *added = &list->checks[list->count++];
    *added = (check){.path = pippin_arena_format(&list->arena, "%s/%s", list->folder, name), .wanted = hash->text};
    return added->path ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status list_checks(check_list *list, const pippin_json *manifest, pippin_error *err) {
    static const char *const sections[] = {"score_bias", "calibration"};
    const pippin_json *files = pippin_json_get(manifest, "files_sha256");
    if (files && (files->kind != PIPPIN_JSON_OBJECT || files->count > MAX_FILES))
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "%s/" PIPPIN_DECISION_MANIFEST ": files_sha256 must be an object of at most %d files",
                           list->folder, MAX_FILES);
    size_t count = files ? files->count : 0;
    list->checks = pippin_arena_new(&list->arena, check, count + PIPPIN_COUNT(sections));
    if (!list->checks) return pippin_fail_nomem(err);
    for (size_t i = 0; i < count; i++)
        PIPPIN_TRY(add_check(list, files->members[i].key, &files->members[i].value, err));
    for (size_t i = 0; i < PIPPIN_COUNT(sections); i++) {
        const pippin_json *section = pippin_json_get(manifest, sections[i]), *hash = pippin_json_get(section, "sha256");
        const char *name = pippin_json_string(pippin_json_get(section, "file"));
        if (name && hash) PIPPIN_TRY(add_check(list, name, hash, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_decision_check_hashes(const pippin_decision_config *config, pippin_pool *pool, pippin_error *err) {
    if (!config->manifest) return PIPPIN_OK;
    check_list list = {.folder = config->folder};
    pippin_status status = list_checks(&list, config->manifest, err);
    if (status == PIPPIN_OK) pippin_pool_run(pool, run_check, list.checks, list.count);
    for (size_t i = 0; status == PIPPIN_OK && i < list.count; i++)
        if (list.checks[i].status != PIPPIN_OK)
            status = pippin_fail(err, list.checks[i].status, "%s", list.checks[i].error.message);
    pippin_arena_free(&list.arena);
    return status;
}
