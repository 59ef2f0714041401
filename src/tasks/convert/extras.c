#include "tasks/convert/extras.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tasks/convert/card.h"
#include "tasks/convert/seal.h"

/* Each is replaced as a whole, or not at all. */
static const char *const ENTRIES[] = {PIPPIN_CARD_NAME, "scripts/generate.py", "scripts/decide.py", "examples/swift"};

static unsigned examples_that_need(const char *name) {
    if (strstr(name, "/generate.py") || strstr(name, "/Chat/")) return PIPPIN_EXAMPLE_CHAT;
    if (strstr(name, "/decide.py") || strstr(name, "/Decide/")) return PIPPIN_EXAMPLE_DECIDE;
    return PIPPIN_EXAMPLE_CHAT | PIPPIN_EXAMPLE_DECIDE;
}

static int compare_reports(const void *a, const void *b) {
    return strcmp(pippin_report_model(a), pippin_report_model(b));
}

/* Only pippin's report of a model that is still there counts; a damaged one is for `validate` to find. */
static pippin_status add_neighbour(pippin_release *release, const char *path, pippin_json *reports, size_t *count) {
    const pippin_json *report;
    PIPPIN_TRY(pippin_json_read_file(&release->stage.arena, path, &report, NULL));
    const char *expected = pippin_report_name(&release->stage.arena, pippin_report_model(report), "export");
    const char *package = pippin_json_string(pippin_json_get(pippin_report_packages(report).items, "package"));
    if (!expected) return PIPPIN_ERR_NOMEM;
    if (pippin_json_get(report, "pippin_version") && pippin_ends_with(path, expected) &&
        strcmp(expected, release->report_name) != 0 && package && pippin_folder_has(release->stage.folder, package))
        reports[(*count)++] = *report;
    return PIPPIN_OK;
}

static pippin_status read_reports(pippin_release *release, pippin_json **reports, size_t *count, pippin_error *err) {
    pippin_arena *arena = &release->stage.arena;
    const char *own_path = pippin_arena_join(arena, release->stage.fresh, release->report_name);
    const char *folder = pippin_arena_join(arena, release->stage.folder, PIPPIN_REPORT_FOLDER), **names;
    if (!own_path || !folder) return pippin_fail_nomem(err);
    size_t listed = 0;
    if (pippin_is_folder(folder)) PIPPIN_TRY(pippin_list_folder(arena, folder, &names, &listed, err));
    const pippin_json *own;
    PIPPIN_TRY(pippin_json_read_file(arena, own_path, &own, err));
    if (!(*reports = pippin_arena_new(arena, pippin_json, listed + 1))) return pippin_fail_nomem(err);
    (*reports)[(*count)++] = *own;
    for (size_t i = 0; i < listed; i++) {
        if (!pippin_ends_with(names[i], "-export.json")) continue;
        const char *path = pippin_arena_join(arena, folder, names[i]);
        if (!path || add_neighbour(release, path, *reports, count) == PIPPIN_ERR_NOMEM) return pippin_fail_nomem(err);
    }
    qsort(*reports, *count, sizeof **reports, compare_reports);
    return PIPPIN_OK;
}

/* Frees `text` whatever the result. */
static pippin_status save_sealed(pippin_release *release, const char *name, pippin_buffer *text, pippin_error *err) {
    pippin_status status = pippin_seal(text, name, err);
    if (status == PIPPIN_OK) status = pippin_release_save(release, name, text, err);
    pippin_buffer_free(text);
    return status;
}

pippin_status pippin_extras_stage(pippin_release *release, pippin_changes *changes, pippin_error *err) {
    pippin_json *reports = NULL;
    size_t count = 0;
    PIPPIN_TRY(read_reports(release, &reports, &count, err));
    pippin_buffer text = {0};
    pippin_card_write(reports, count, &text);
    PIPPIN_TRY(save_sealed(release, PIPPIN_CARD_NAME, &text, err));

    unsigned wanted = 0;
    for (size_t i = 0; i < count; i++) wanted |= pippin_report_examples(&reports[i]);
    for (const pippin_example_file *file = pippin_example_files; file->name; file++) {
        if (!(examples_that_need(file->name) & wanted)) continue;
        pippin_buffer_add_text(&text, file->text);
        PIPPIN_TRY(save_sealed(release, file->name, &text, err));
    }
    for (size_t i = 0; i < PIPPIN_COUNT(ENTRIES); i++)
        PIPPIN_TRY(pippin_changes_add_sealed(changes, release, ENTRIES[i], err));
    return PIPPIN_OK;
}
