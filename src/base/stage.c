/* A rename changes one name, so several are changed through links:
 *
 *   1. Each old entry moves to STAGE/shown, in exchange for a link to it. Readers still see the old result.
 *   2. STAGE/shown is exchanged with STAGE/new. Readers see the new one.
 *   3. Each link is exchanged for what it points to.
 *
 * Step 3 also undoes step 1, so it is all that a failure needs, or the next process after a kill. STAGE/names lists the
 * entries for as long as one may be a link. */
#include "base/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"

/* On the stack, so that undoing needs no memory. One that does not fit is empty, and so names nothing. */
typedef struct {
    char text[PATH_MAX];
} path;

static path join(const char *first, const char *middle, const char *last) {
    path joined;
    if (snprintf(joined.text, sizeof joined.text, "%s/%s%s", first, middle, last) >= (int)sizeof joined.text)
        *joined.text = 0;
    return joined;
}

/* Empty for an entry of the folder itself. */
static path subfolder_of(const char *name) {
    path subfolder;
    const char *slash = strchr(name, '/');
    snprintf(subfolder.text, sizeof subfolder.text, "%.*s", slash ? (int)(slash - name) : 0, name);
    return subfolder;
}

static path link_text(const char *stage, const char *name) {
    return join(strchr(name, '/') ? ".." : ".", "", join(stage, "shown/", name).text);
}

static bool exchange(int folder, const char *a, const char *b) {
#ifdef __APPLE__
    return !renameatx_np(folder, a, folder, b, RENAME_SWAP);
#else
    return !renameat2(folder, a, folder, b, RENAME_EXCHANGE);
#endif
}

static bool move(int folder, const char *from, const char *to) { return !renameat(folder, from, folder, to); }
static bool exists(int folder, const char *name) { return !faccessat(folder, name, F_OK, 0); }

static pippin_status fail_entry(const pippin_stage *stage, const char *name, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_IO, "%s/%s: %s", stage->folder, name, strerror(errno));
}

static bool divert(int folder, const char *stage, const char *name) {
    path shown = join(stage, "shown/", name), link = link_text(stage, name), subfolder = subfolder_of(name);
    if (*subfolder.text) {
        if (mkdirat(folder, subfolder.text, 0777) && errno != EEXIST) return false;
        if (mkdirat(folder, join(stage, "shown/", subfolder.text).text, 0777) && errno != EEXIST) return false;
    }
    if (!exists(folder, name)) return !symlinkat(link.text, folder, name) || errno != EEXIST;
    if (!symlinkat(link.text, folder, shown.text) && exchange(folder, shown.text, name)) return true;
    unlinkat(folder, shown.text, 0);
    return move(folder, name, shown.text);
}

static bool show_new(int folder, const char *stage) {
    path shown = join(stage, "shown", ""), fresh = join(stage, "new", "");
    return exchange(folder, shown.text, fresh.text) ||
           (move(folder, shown.text, join(stage, "old", "").text) && move(folder, fresh.text, shown.text));
}

static bool settle_entry(int folder, const char *stage, const char *name) {
    path shown = join(stage, "shown/", name), found = {{0}};
    if (readlinkat(folder, name, found.text, sizeof found.text - 1) < 0 && errno != ENOENT) return errno == EINVAL;
    bool linked = *found.text, wanted = exists(folder, shown.text);
    if (linked && strcmp(found.text, link_text(stage, name).text) != 0) return true;
    if (linked && wanted && exchange(folder, shown.text, name)) return true;
    if (linked && unlinkat(folder, name, 0)) return false;
    if (wanted) return move(folder, shown.text, name);
    unlinkat(folder, subfolder_of(name).text, AT_REMOVEDIR); /* Only if it is empty. */
    return true;
}

/* The name before `name`, or the last one for NULL. NULL before the first. */
static const char *previous(pippin_bytes names, const char *name) {
    const char *first = (const char *)names.data;
    if (!name) name = first + names.size;
    if (name == first) return NULL;
    for (name--; name > first && name[-1];) name--;
    return name;
}

static pippin_status sync_entries(const pippin_stage *stage, pippin_bytes names, pippin_error *err) {
    for (const char *name = previous(names, NULL); name; name = previous(names, name)) {
        path subfolder = join(stage->folder, "", subfolder_of(name).text);
        if (strchr(name, '/') && pippin_is_folder(subfolder.text)) PIPPIN_TRY(pippin_sync_folder(subfolder.text, err));
    }
    return pippin_sync_folder(stage->folder, err);
}

/* `owner` names the stage that diverted the entries. */
static pippin_status settle(const pippin_stage *stage, const char *owner, pippin_bytes names, pippin_error *err) {
    int folder = stage->descriptor;
    path shown = join(owner, "shown", ""), list = join(owner, "names", "");
    if (!exists(folder, shown.text) && !move(folder, join(owner, "new", "").text, shown.text))
        return fail_entry(stage, owner, err);
    for (const char *name = previous(names, NULL); name; name = previous(names, name)) {
        if (pippin_path_stays_inside(name) && !settle_entry(folder, owner, name)) return fail_entry(stage, name, err);
    }
    PIPPIN_TRY(sync_entries(stage, names, err));
    return unlinkat(folder, list.text, 0) ? fail_entry(stage, list.text, err) : PIPPIN_OK;
}

static pippin_status switch_over(const pippin_stage *stage, pippin_bytes names, pippin_error *err) {
    for (const char *name = (const char *)names.data, *end = name + names.size; name < end; name += strlen(name) + 1)
        if (!divert(stage->descriptor, stage->name, name)) return fail_entry(stage, name, err);
    PIPPIN_TRY(sync_entries(stage, names, err));
    if (!show_new(stage->descriptor, stage->name)) return fail_entry(stage, stage->name, err);
    return pippin_sync_folder(join(stage->folder, stage->name, "").text, err);
}

pippin_status pippin_stage_commit(pippin_stage *stage, const pippin_buffer *names, pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(names, err));
    if (!names->size) return PIPPIN_OK;
    pippin_bytes list = {(const uint8_t *)names->data, names->size};
    PIPPIN_TRY(pippin_make_folders(join(stage->folder, stage->name, "/shown").text, err));
    PIPPIN_TRY(pippin_sync_tree(stage->fresh, err));
    PIPPIN_TRY(pippin_write_file(join(stage->folder, stage->name, "/names").text, list.data, list.size, err));
    if (stage->made_folder) PIPPIN_TRY(pippin_sync_folder(join(stage->folder, "..", "").text, err));
    pippin_status status = switch_over(stage, list, err);
    pippin_status settled = settle(stage, stage->name, list, status == PIPPIN_OK ? err : NULL);
    return status == PIPPIN_OK ? settled : status;
}

/* Holds until the result is closed. -1 when it is taken, or the file system has no locks. */
static int hold(const pippin_stage *stage, const char *name) {
    int descriptor = openat(stage->descriptor, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0 || !flock(descriptor, LOCK_EX | LOCK_NB)) return descriptor;
    close(descriptor);
    return -1;
}

static pippin_status recover(const pippin_stage *stage, const char *abandoned, pippin_error *err) {
    path list = join(stage->folder, abandoned, "/names");
    if (pippin_is_file(list.text)) {
        pippin_bytes names;
        PIPPIN_TRY(pippin_map_file(list.text, &names, err));
        pippin_status status = names.size && !names.data[names.size - 1]
                                   ? settle(stage, abandoned, names, err)
                                   : pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: is cut off", list.text);
        pippin_unmap_file(&names);
        PIPPIN_TRY(status);
    }
    pippin_remove_tree(join(stage->folder, abandoned, "").text);
    return PIPPIN_OK;
}

pippin_status pippin_stage_lock(pippin_stage *stage, pippin_error *err) {
    while (flock(stage->descriptor, LOCK_EX) && errno == EINTR) {
    }
    const char **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(&stage->arena, stage->folder, &names, &count, err));
    for (size_t i = 0; i < count; i++) {
        int lock = fnmatch(PIPPIN_STAGE_PREFIX "??????", names[i], 0) ? -1 : hold(stage, names[i]);
        if (lock < 0) continue;
        pippin_status status = recover(stage, names[i], err);
        close(lock);
        PIPPIN_TRY(status);
    }
    return PIPPIN_OK;
}

void pippin_stage_unlock(pippin_stage *stage) { flock(stage->descriptor, LOCK_UN); }

pippin_status pippin_stage_open(pippin_stage *stage, const char *folder, pippin_error *err) {
    *stage = (pippin_stage){.descriptor = -1, .own_lock = -1};
    stage->folder = pippin_arena_copy(&stage->arena, folder, strlen(folder));
    char *whole = pippin_arena_format(&stage->arena, "%s/" PIPPIN_STAGE_PREFIX "XXXXXX", folder);
    if (!stage->folder || !whole) return pippin_fail_nomem(err);
    stage->made_folder = !pippin_is_folder(folder);
    PIPPIN_TRY(pippin_make_folders(folder, err));
    stage->descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (stage->descriptor < 0) return pippin_fail_errno(folder, err);
    PIPPIN_TRY(pippin_stage_lock(stage, err));
    if (!mkdtemp(whole)) return pippin_fail_errno(folder, err);
    stage->name = strrchr(whole, '/') + 1;
    stage->own_lock = hold(stage, stage->name);
    pippin_stage_unlock(stage);
    chmod(whole, 0755); /* Whoever may read the entries has to get through the links. */
    stage->fresh = pippin_arena_format(&stage->arena, "%s/new", whole);
    return stage->fresh ? pippin_make_folders(stage->fresh, err) : pippin_fail_nomem(err);
}

void pippin_stage_close(pippin_stage *stage) {
    if (stage->folder) {
        /* One that could not be settled holds the result. */
        if (stage->name && !exists(stage->descriptor, join(stage->name, "names", "").text))
            pippin_remove_tree(join(stage->folder, stage->name, "").text);
        if (stage->own_lock >= 0) close(stage->own_lock);
        if (stage->descriptor >= 0) close(stage->descriptor);
        if (stage->made_folder) rmdir(stage->folder); /* Only while it is empty. */
    }
    pippin_arena_free(&stage->arena);
    *stage = (pippin_stage){0};
}
