#include "tasks/convert/release.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"

#define STAGE_PREFIX ".pippin-partial-"

/* Without regard to case. */
static const char *const COMPANIONS[] = {"config.json",
                                         "generation_config.json",
                                         "tokenizer.json",
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "chat_template.j*",
                                         "*licen[cs]e*",
                                         "notice*",
                                         "copying*",
                                         "*use?policy*"};

typedef struct {
    const char *target, *staged, *retired; /* The last is where an older target waits until all is in place. */
    bool merged;                           /* It holds what the target held, so it needs no `force`. */
    bool unchanged, was_retired, was_moved;
    const char *made_parent;
} entry;

static size_t entry_count(const pippin_release *release) { return release->entries.size / sizeof(entry); }
static entry *entry_at(const pippin_release *release, size_t index) {
    return (entry *)(void *)release->entries.data + index;
}

static pippin_status fail_path(const char *path, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
}

/* Holds until the result is closed. -1 when it is taken, or the file system has no locks. */
static int lock_folder(const char *path, int flags) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 || !flock(descriptor, LOCK_EX | flags)) return descriptor;
    close(descriptor);
    return -1;
}

static void unlock(int descriptor) {
    if (descriptor >= 0) close(descriptor);
}

/* A stage that nobody holds was left by a process that was killed. */
static pippin_status make_stage(pippin_release *release, pippin_error *err) {
    const char **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(&release->arena, release->folder, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(STAGE_PREFIX "??????", names[i], 0)) continue;
        const char *path = pippin_arena_format(&release->arena, "%s/%s", release->folder, names[i]);
        int lock = path ? lock_folder(path, LOCK_NB) : -1;
        if (lock >= 0) pippin_remove_tree(path);
        unlock(lock);
    }
    char *stage = pippin_arena_format(&release->arena, "%s/" STAGE_PREFIX "XXXXXX", release->folder);
    if (!stage) return pippin_fail_nomem(err);
    if (!mkdtemp(stage)) return fail_path(release->folder, err);
    release->stage = stage;
    release->stage_lock = lock_folder(stage, LOCK_NB);
    return PIPPIN_OK;
}

pippin_status pippin_release_open(pippin_release *release, const char *folder, bool force, pippin_error *err) {
    *release = (pippin_release){.force = force};
    if (!(release->folder = pippin_arena_copy(&release->arena, folder, strlen(folder)))) return pippin_fail_nomem(err);
    release->made_folder = !pippin_is_folder(folder);
    PIPPIN_TRY(pippin_make_folders(folder, err));
    pippin_inventory old; /* A damaged one is better found before the work than after it. */
    if (!force) PIPPIN_TRY(pippin_inventory_read(&release->arena, folder, NULL, &old, err));
    int lock = lock_folder(folder, 0);
    pippin_status status = make_stage(release, err);
    unlock(lock);
    return status;
}

void pippin_release_close(pippin_release *release) {
    if (release->stage) {
        pippin_remove_tree(release->stage);
        unlock(release->stage_lock);
    }
    if (release->made_folder) rmdir(release->folder); /* Only while it is empty. */
    pippin_buffer_free(&release->entries);
    pippin_buffer_free(&release->files);
    pippin_arena_free(&release->arena);
    *release = (pippin_release){0};
}

/* Of a path that this file joined. */
static const char *parent_of(pippin_arena *arena, const char *path) {
    return pippin_arena_copy(arena, path, (size_t)(strrchr(path, '/') - path));
}

pippin_status pippin_release_stage(pippin_release *release, const char *name, const char **path, pippin_error *err) {
    entry added = {pippin_arena_format(&release->arena, "%s/%s", release->folder, name),
                   pippin_arena_format(&release->arena, "%s/new/%s", release->stage, name),
                   pippin_arena_format(&release->arena, "%s/old-%zu", release->stage, entry_count(release))};
    if (!added.target || !added.staged || !added.retired) return pippin_fail_nomem(err);
    pippin_buffer_add(&release->entries, &added, sizeof added);
    PIPPIN_TRY(pippin_buffer_status(&release->entries, err));
    *path = added.staged;
    const char *parent = parent_of(&release->arena, added.staged);
    return parent ? pippin_make_folders(parent, err) : pippin_fail_nomem(err);
}

static pippin_status list_file(pippin_release *release, pippin_file_record record, pippin_error *err) {
    release->files.failed |= !record.path;
    pippin_buffer_add(&release->files, &record, sizeof record);
    return pippin_buffer_status(&release->files, err);
}

pippin_status pippin_release_list(pippin_release *release, const char *name, pippin_file_record inner,
                                  pippin_error *err) {
    inner.path = pippin_arena_format(&release->arena, "%s/%s", name, inner.path);
    return list_file(release, inner, err);
}

static bool same_files(const char *ours, const char *theirs) {
    enum { PIECE = 1 << 22 };
    pippin_bytes a = {0}, b = {0};
    bool same = pippin_map_file(ours, &a, NULL) == PIPPIN_OK && pippin_map_file(theirs, &b, NULL) == PIPPIN_OK &&
                a.size == b.size;
    for (size_t at = 0; same && at < a.size; at += PIECE) {
        size_t size = pippin_min(a.size - at, PIECE);
        same = !memcmp(a.data + at, b.data + at, size);
        pippin_release_mapped(a.data + at, size);
        pippin_release_mapped(b.data + at, size);
    }
    pippin_unmap_file(&a);
    pippin_unmap_file(&b);
    return same;
}

/* Our own tree bounds the depth. */
static pippin_status compare(pippin_arena *arena, const char *ours, const char *theirs, bool *same, pippin_error *err) {
    if (!pippin_is_folder(ours) || !pippin_is_folder(theirs)) {
        *same = same_files(ours, theirs);
        return PIPPIN_OK;
    }
    const char **names, **other_names;
    size_t count, other_count;
    PIPPIN_TRY(pippin_list_folder(arena, ours, &names, &count, err));
    PIPPIN_TRY(pippin_list_folder(arena, theirs, &other_names, &other_count, err));
    *same = count == other_count;
    for (size_t i = 0; *same && i < count; i++) {
        const char *a = pippin_arena_format(arena, "%s/%s", ours, names[i]);
        const char *b = pippin_arena_format(arena, "%s/%s", theirs, names[i]);
        PIPPIN_TRY(a && b ? compare(arena, a, b, same, err) : pippin_fail_nomem(err));
    }
    return PIPPIN_OK;
}

static pippin_status check_entry(pippin_release *release, entry *item, pippin_error *err) {
    item->unchanged = false;
    if (access(item->target, F_OK)) return PIPPIN_OK;
    PIPPIN_TRY(compare(&release->arena, item->staged, item->target, &item->unchanged, err));
    if (item->unchanged || item->merged || release->force) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: exists with other content; --force replaces it", item->target);
}

static pippin_status save(pippin_release *release, const char *name, const void *data, size_t size,
                          pippin_file_record *record, pippin_error *err) {
    const char *path;
    PIPPIN_TRY(pippin_release_stage(release, name, &path, err));
    return pippin_output_save(path, data, size, record, err);
}

pippin_status pippin_release_add(pippin_release *release, const char *name, const void *data, size_t size,
                                 pippin_error *err) {
    pippin_file_record record;
    PIPPIN_TRY(save(release, name, data, size, &record, err));
    PIPPIN_TRY(check_entry(release, entry_at(release, entry_count(release) - 1), err));
    record.path = pippin_arena_copy(&release->arena, name, strlen(name));
    return list_file(release, record, err);
}

pippin_status pippin_release_copy(pippin_release *release, const char *name, const char *from, pippin_error *err) {
    pippin_bytes content;
    PIPPIN_TRY(pippin_map_file(from, &content, err));
    pippin_status status = pippin_release_add(release, name, content.data, content.size, err);
    pippin_unmap_file(&content);
    return status;
}

pippin_status pippin_release_copy_companions(pippin_release *release, const char *source, pippin_error *err) {
    const char **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(&release->arena, source, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        bool wanted = false;
        for (size_t j = 0; j < PIPPIN_COUNT(COMPANIONS); j++)
            wanted |= !fnmatch(COMPANIONS[j], names[i], FNM_CASEFOLD | FNM_PERIOD);
        const char *path = pippin_arena_format(&release->arena, "%s/%s", source, names[i]);
        if (!path) return pippin_fail_nomem(err);
        if (wanted && !pippin_is_folder(path)) PIPPIN_TRY(pippin_release_copy(release, names[i], path, err));
    }
    return PIPPIN_OK;
}

void pippin_release_put_files(pippin_release *release, pippin_json_writer *json) {
    pippin_inventory_put_files(json, (void *)release->files.data, release->files.size / sizeof(pippin_file_record));
}

static pippin_status stage_inventory(pippin_release *release, pippin_error *err) {
    pippin_inventory old;
    pippin_status status = pippin_inventory_read(&release->arena, release->folder, NULL, &old, err);
    if (status != PIPPIN_OK && (status != PIPPIN_ERR_FORMAT || !release->force)) return status;
    if (status != PIPPIN_OK) old = (pippin_inventory){0};
    pippin_buffer text = {0};
    pippin_file_record record;
    status = pippin_inventory_merge(&release->arena, &old, (void *)release->files.data,
                                    release->files.size / sizeof record, &text, err);
    if (status == PIPPIN_OK) status = save(release, PIPPIN_INVENTORY_NAME, text.data, text.size, &record, err);
    if (status == PIPPIN_OK) entry_at(release, entry_count(release) - 1)->merged = true;
    pippin_buffer_free(&text);
    return status;
}

static pippin_status move_in(pippin_arena *arena, entry *item, pippin_error *err) {
    if (item->unchanged) return PIPPIN_OK;
    const char *parent = parent_of(arena, item->target);
    if (!parent) return pippin_fail_nomem(err);
    if (!pippin_is_folder(parent)) item->made_parent = parent;
    PIPPIN_TRY(pippin_make_folders(parent, err));
    item->was_retired = !rename(item->target, item->retired);
    if (!item->was_retired && errno != ENOENT) return fail_path(item->target, err);
    item->was_moved = !rename(item->staged, item->target);
    return item->was_moved ? PIPPIN_OK : fail_path(item->target, err);
}

static pippin_status commit_locked(pippin_release *release, pippin_error *err) {
    PIPPIN_TRY(stage_inventory(release, err));
    size_t count = entry_count(release);
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(check_entry(release, entry_at(release, i), err));
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++)
        status = move_in(&release->arena, entry_at(release, i), err);
    while (status != PIPPIN_OK && count--) {
        const entry *item = entry_at(release, count);
        if (item->was_moved) rename(item->target, item->staged);
        if (item->was_retired) rename(item->retired, item->target);
        if (item->made_parent) rmdir(item->made_parent);
    }
    return status;
}

pippin_status pippin_release_commit(pippin_release *release, const char *package, const pippin_buffer *report,
                                    pippin_error *err) {
    const char *name = pippin_report_name(&release->arena, package, "export");
    if (!name || report->failed) return pippin_fail_nomem(err);
    pippin_file_record record;
    PIPPIN_TRY(save(release, name, report->data, report->size, &record, err));
    int lock = lock_folder(release->folder, 0); /* Two conversions may finish at once, and both merge. */
    pippin_status status = commit_locked(release, err);
    unlock(lock);
    return status;
}
