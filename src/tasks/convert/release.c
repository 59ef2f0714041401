#include "tasks/convert/release.h"

#include "base/file.h"
#include "tasks/convert/changes.h"
#include "tasks/convert/companions.h"
#include "tasks/convert/extras.h"

/* A tokenizer's files all come from one folder. Of the others, the source's own beat its base's. */
static pippin_status copy_companions(pippin_release *release, const char *folder, pippin_error *err) {
    unsigned wanted = (release->reads | PIPPIN_COMPANION_INERT) & ~(unsigned)PIPPIN_COMPANION_DECISION;
    const pippin_companion *found;
    PIPPIN_TRY(pippin_companions_list(&release->stage.arena, folder, &found, err));
    for (; found->name; found++) {
        if (found->kind == PIPPIN_COMPANION_TOKENIZER ? folder != release->tokenizer
                                                      : pippin_folder_has(release->stage.fresh, found->name))
            continue;
        const char *path = pippin_arena_format(&release->stage.arena, "%s/%s", folder, found->name);
        if (!path) return pippin_fail_nomem(err);
        if (found->kind & wanted) PIPPIN_TRY(pippin_release_copy(release, found->name, path, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_release_open(pippin_release *release, const char *folder, pippin_error *err) {
    pippin_arena *arena = &release->stage.arena;
    PIPPIN_TRY(pippin_stage_open(&release->stage, folder, err));
    release->path =
        release->manifest ? release->stage.fresh : pippin_arena_join(arena, release->stage.fresh, release->name);
    release->report_name = pippin_report_name(arena, release->name, "export");
    if (!release->path || !release->report_name) return pippin_fail_nomem(err);
    pippin_inventory old; /* A damaged one is better found before the work than after it. */
    PIPPIN_TRY(pippin_inventory_read(arena, folder, NULL, &old, err));
    if (release->reads) PIPPIN_TRY(copy_companions(release, release->source, err));
    return release->base ? copy_companions(release, release->base, err) : PIPPIN_OK;
}

void pippin_release_close(pippin_release *release) {
    pippin_stage_close(&release->stage);
    pippin_buffer_free(&release->files);
}

static pippin_status list_file(pippin_release *release, pippin_file_record record, pippin_error *err) {
    release->files.failed |= !record.path;
    pippin_buffer_add(&release->files, &record, sizeof record);
    return pippin_buffer_status(&release->files, err);
}

pippin_status pippin_release_list(pippin_release *release, const char *name, pippin_file_record inner,
                                  pippin_error *err) {
    inner.path = pippin_arena_format(&release->stage.arena, "%s/%s", name, inner.path);
    return list_file(release, inner, err);
}

static pippin_status save(pippin_release *release, const char *name, const void *data, size_t size,
                          pippin_file_record *record, pippin_error *err) {
    const char *path = pippin_arena_format(&release->stage.arena, "%s/%s", release->stage.fresh, name);
    PIPPIN_TRY(path ? pippin_make_parent(path, err) : pippin_fail_nomem(err));
    return pippin_output_save(path, data, size, record, err);
}

static pippin_status add(pippin_release *release, const char *name, const void *data, size_t size, pippin_error *err) {
    pippin_file_record record;
    PIPPIN_TRY(save(release, name, data, size, &record, err));
    record.path = pippin_arena_copy(&release->stage.arena, name, strlen(name));
    return list_file(release, record, err);
}

pippin_status pippin_release_add_text(pippin_release *release, const char *name, pippin_buffer *text,
                                      pippin_error *err) {
    pippin_status status = text->failed ? pippin_fail_nomem(err) : add(release, name, text->data, text->size, err);
    pippin_buffer_free(text);
    return status;
}

pippin_status pippin_release_replace_text(pippin_release *release, const char *name, pippin_buffer *text,
                                          pippin_error *err) {
    pippin_file_record *files = (void *)release->files.data;
    for (size_t i = 0, count = release->files.size / sizeof *files; i < count; i++) {
        if (strcmp(files[i].path, name) != 0) continue;
        files[i] = files[--count];
        pippin_buffer_truncate(&release->files, count * sizeof *files);
    }
    const char *path = pippin_arena_join(&release->stage.arena, release->stage.fresh, name);
    if (path) pippin_remove_tree(path);
    text->failed |= !path;
    return pippin_release_add_text(release, name, text, err);
}

pippin_status pippin_release_copy(pippin_release *release, const char *name, const char *from, pippin_error *err) {
    pippin_bytes content;
    PIPPIN_TRY(pippin_map_file(from, &content, err));
    pippin_status status = add(release, name, content.data, content.size, err);
    pippin_unmap_file(&content);
    return status;
}

pippin_status pippin_release_check(pippin_release *release, pippin_error *err) {
    pippin_changes changes = {0};
    pippin_status status = pippin_stage_lock(&release->stage, err);
    if (status == PIPPIN_OK) status = pippin_changes_plan(&changes, release, err);
    pippin_stage_unlock(&release->stage);
    pippin_changes_free(&changes);
    return status;
}

pippin_status pippin_release_save(pippin_release *release, const char *name, const pippin_buffer *text,
                                  pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(text, err));
    return save(release, name, text->data, text->size, &(pippin_file_record){0}, err);
}

static pippin_status save_record(pippin_release *release, pippin_changes *changes, const char *name,
                                 pippin_buffer *text, pippin_error *err) {
    pippin_status status = pippin_release_save(release, name, text, err);
    pippin_buffer_free(text);
    PIPPIN_TRY(status);
    return pippin_changes_add_record(changes, release, name, err);
}

static void put_names(pippin_json_writer *json, const char *key, const pippin_buffer *names) {
    if (!names->size) return;
    pippin_json_begin_array(json, key);
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1)
        pippin_json_put_string(json, NULL, names->data + at);
    pippin_json_end_array(json);
}

/* A file with the right content is left in place, but whoever put it there may not have synced it. */
static pippin_status sync_present(pippin_stage *stage, const pippin_file_record *files, size_t count,
                                  pippin_error *err) {
    for (size_t i = 0; i < count; i++) {
        const char *path = pippin_arena_format(&stage->arena, "%s/%s", stage->folder, files[i].path);
        if (!path) return pippin_fail_nomem(err);
        if (pippin_is_file(path)) PIPPIN_TRY(pippin_sync_tree(path, err));
    }
    return PIPPIN_OK;
}

static pippin_status commit(pippin_release *release, pippin_changes *changes, pippin_json_writer *report,
                            pippin_error *err) {
    pippin_stage *stage = &release->stage;
    pippin_file_record *files = (void *)release->files.data;
    size_t count = release->files.size / sizeof *files;
    pippin_inventory_put_files(report, files, count);
    PIPPIN_TRY(pippin_stage_lock(stage, err)); /* Two conversions may finish at once, and both merge. */
    PIPPIN_TRY(pippin_changes_plan(changes, release, err));
    PIPPIN_TRY(sync_present(stage, files, count, err));

    pippin_inventory old;
    pippin_buffer text = {0};
    PIPPIN_TRY(pippin_inventory_read(&stage->arena, stage->folder, NULL, &old, err));
    pippin_inventory_merge(&stage->arena, &old, files, count, &changes->all, &text);
    PIPPIN_TRY(save_record(release, changes, PIPPIN_INVENTORY_NAME, &text, err));

    PIPPIN_TRY(pippin_buffer_status(report->out, err));
    pippin_json_writer stored = *report;
    stored.out = &text;
    pippin_buffer_add(&text, report->out->data, report->out->size);
    pippin_json_end_object(&stored);
    pippin_buffer_add_byte(&text, '\n');
    PIPPIN_TRY(save_record(release, changes, release->report_name, &text, err));
    PIPPIN_TRY(pippin_extras_stage(release, changes, err));

    put_names(report, "replaced", &changes->replaced);
    put_names(report, "removed", &changes->removed);
    put_names(report, "kept", &changes->kept);
    pippin_json_end_object(report);
    PIPPIN_TRY(pippin_buffer_status(report->out, err));
    return pippin_stage_commit(stage, &changes->all, err);
}

pippin_status pippin_release_commit(pippin_release *release, pippin_json_writer *report, pippin_error *err) {
    pippin_changes changes = {0};
    pippin_status status = commit(release, &changes, report, err);
    pippin_changes_free(&changes);
    return status;
}
