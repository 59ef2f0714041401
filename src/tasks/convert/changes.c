#include "tasks/convert/changes.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"
#include "base/tokenizer_file.h"
#include "formats/package_write.h"
#include "tasks/convert/companions.h"
#include "tasks/convert/seal.h"

enum { MAX_NAMED_INSIDE = 400 /* Bytes of a message. */ };

/* Names that show a model, which reads the companions beside it. */
static const char *const PACKAGES[] = {"*.mlpackage", "*.mlmodelc", NULL};
static const char *const CHECKPOINTS[] = {"model*.safetensors", "pytorch_model*.bin", "adapter_model.*",
                                          "decision_head.*", NULL};

typedef struct {
    pippin_changes *changes;
    pippin_release *release;
    pippin_arena *arena;
    pippin_inventory written; /* By the last conversion to this name. */
    const char *neighbour;
    pippin_buffer foreign, shared; /* What is refused: the user's files, and the neighbour's. */
    bool needs_force, starved;
    pippin_error *err;
} planner;

/* Running out of memory is noted, and gives a path that names nothing. */
static const char *join(planner *p, const char *folder, const char *name) {
    const char *path = pippin_arena_format(p->arena, "%s/%s", folder, name);
    p->starved |= !path;
    return path ? path : "";
}

static const char *in_folder(planner *p, const char *name) { return join(p, p->release->stage.folder, name); }
static const char *in_stage(planner *p, const char *name) { return join(p, p->release->stage.fresh, name); }

/* 0 if there is nothing. A link is not followed. */
static mode_t mode_of(const char *path) {
    struct stat info;
    return lstat(path, &info) ? 0 : info.st_mode;
}

static void add(pippin_buffer *list, const char *name) { pippin_buffer_add(list, name, strlen(name) + 1); }

/* A file that cannot be read is taken to differ, or to be the user's. */
static bool succeeds(planner *p, pippin_status status) {
    p->starved |= status == PIPPIN_ERR_NOMEM;
    return status == PIPPIN_OK;
}

static bool same_files(planner *p, const char *ours, const char *theirs) {
    enum { PIECE = 1 << 22 };
    pippin_bytes a = {0}, b = {0};
    bool same = succeeds(p, pippin_map_file(ours, &a, NULL)) && succeeds(p, pippin_map_file(theirs, &b, NULL)) &&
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

/* Whether the folder has every staged file under `name`, with the same content. */
static bool is_in_place(planner *p, const char *name) {
    const char *staged = in_stage(p, name), **names;
    if (!pippin_is_folder(staged)) return same_files(p, staged, in_folder(p, name));
    size_t count;
    bool same = succeeds(p, pippin_list_folder(p->arena, staged, &names, &count, NULL));
    for (size_t i = 0; same && i < count; i++) same = is_in_place(p, join(p, name, names[i])) && !p->starved;
    return same;
}

/* A package says itself who made it, so it can be replaced when its report is lost or its weights are damaged. */
static bool is_our_package(planner *p, const char *name) {
    static const char KEY[] = "pippin.version";
    pippin_bytes model;
    const char *path = join(p, in_folder(p, name), pippin_package_file_names[0]);
    if (!succeeds(p, pippin_map_file(path, &model, NULL))) return !mode_of(path);
    bool ours = model.size && memmem(model.data, model.size, KEY, strlen(KEY));
    pippin_unmap_file(&model);
    return ours;
}

static bool is_as_written(planner *p, const char *name) {
    const char *path = in_folder(p, name);
    pippin_file_record now;
    for (size_t i = 0; i < p->written.count; i++)
        if (!strcmp(p->written.files[i].path, name))
            return S_ISREG(mode_of(path)) && succeeds(p, pippin_file_record_of(path, &now, NULL)) &&
                   !strcmp(now.sha256.hex, p->written.files[i].sha256.hex);
    return false;
}

static bool is_listed(const planner *p, const char *name) {
    for (size_t i = 0; i < p->written.count; i++)
        if (pippin_path_is_under(p->written.files[i].path, name)) return true;
    return false;
}

static bool is_package_file(const char *inner) {
    for (size_t i = 0; i < PIPPIN_PACKAGE_FILES; i++)
        if (pippin_path_is_under(pippin_package_file_names[i], inner)) return true;
    return false;
}

/* Notes what is not ours under `name`, which is to be replaced as a whole. `package` is the length of the part of
 * `name` that is a package, or 0. Returns whether there is any file. */
static bool survey(planner *p, const char *name, size_t package, int depth) {
    const char *path = in_folder(p, name), **names;
    mode_t mode = mode_of(path);
    size_t count = 0;
    bool ours;
    if (package) {
        ours = is_package_file(name + package + 1) && (S_ISDIR(mode) || S_ISREG(mode));
    } else if (S_ISDIR(mode) && pippin_ends_with(name, ".mlpackage")) {
        ours = (!depth || is_listed(p, name)) && is_our_package(p, name);
        package = strlen(name);
    } else {
        ours = S_ISDIR(mode) ? !depth : is_as_written(p, name);
    }
    if (ours && S_ISDIR(mode)) ours = succeeds(p, pippin_list_folder(p->arena, path, &names, &count, NULL));
    if (!ours && p->foreign.size < MAX_NAMED_INSIDE) add(&p->foreign, name);
    bool any = !ours || !S_ISDIR(mode);
    for (size_t i = 0; i < count && !p->starved; i++)
        if (strcmp(names[i], ".DS_Store") != 0) any |= survey(p, join(p, name, names[i]), package, depth + 1);
    return any;
}

static void keep_mode(planner *p, const char *name) {
    mode_t mode = mode_of(in_folder(p, name));
    if (mode) chmod(in_stage(p, name), (mode & 0777) | (S_ISDIR(mode) ? S_IRWXU : 0));
}

static void change(planner *p, const char *name, pippin_buffer *list) {
    add(&p->changes->all, name);
    if (list) add(list, name);
    keep_mode(p, name);
}

static bool has_member(planner *p, const char *name, const char *key) {
    const pippin_json *json;
    const char *path = in_folder(p, name);
    return S_ISREG(mode_of(path)) && succeeds(p, pippin_json_read_file(p->arena, path, &json, NULL)) &&
           pippin_json_get(json, key);
}

static void plan_package(planner *p, const char *name) {
    bool staged = mode_of(in_stage(p, name));
    if (staged && is_in_place(p, name)) return;
    bool taken = mode_of(in_folder(p, name)) && survey(p, name, 0, 0);
    p->needs_force |= taken && staged;
    change(p, name, taken ? &p->changes->replaced : NULL);
}

/* What `validate --report` said of the old files. */
static void plan_verdict(planner *p, const char *package) {
    const char *name = pippin_report_name(p->arena, package, "validation");
    p->starved |= !name;
    if (name && p->changes->all.size && has_member(p, name, "packages")) change(p, name, &p->changes->removed);
}

static void plan_replacement(planner *p, const char *name, pippin_buffer *list) {
    const char *input = p->release->calibration_file;
    if (p->neighbour)
        add(&p->shared, name);
    else if (!is_as_written(p, name) || (input && pippin_same_file(input, in_folder(p, name))))
        add(&p->foreign, name);
    else
        change(p, name, list);
    p->needs_force = true;
}

static void plan_staged(planner *p, const pippin_companion *file) {
    if (mode_of(in_folder(p, file->name))) {
        if (!is_in_place(p, file->name)) plan_replacement(p, file->name, &p->changes->replaced);
    } else if (p->neighbour && file->kind != PIPPIN_COMPANION_INERT) {
        add(&p->shared, file->name);
    } else {
        change(p, file->name, NULL);
    }
}

/* A companion in the folder that the source lacks. */
static void plan_leftover(planner *p, const pippin_companion *file) {
    if (pippin_same_file(in_folder(p, file->name), join(p, p->release->source, file->name))) return;
    bool borrowed = file->kind == PIPPIN_COMPANION_TOKENIZER && !pippin_tokenizer_file_in(p->release->source);
    bool misleads = file->kind & p->release->reads && !borrowed;
    if (misleads && p->neighbour)
        add(&p->shared, file->name);
    else if (misleads || (!p->neighbour && is_as_written(p, file->name)))
        plan_replacement(p, file->name, &p->changes->removed);
}

/* Hosts open a part's compiled form first, so one that the user made of the old part would outlive it. */
static void plan_part(planner *p, const char *name) {
    if (is_in_place(p, name)) return;
    const char *compiled = pippin_arena_format(p->arena, "%.*smlmodelc", (int)(strrchr(name, '.') + 1 - name), name);
    p->starved |= !compiled;
    if (compiled && mode_of(in_folder(p, compiled))) add(&p->foreign, compiled);
    if (mode_of(in_stage(p, name))) {
        plan_package(p, name);
    } else {
        survey(p, name, 0, 0);
        change(p, name, &p->changes->removed);
        p->needs_force = true;
    }
    plan_verdict(p, name);
}

/* The manifest is staged last. Until then it is not known which parts there will be. */
static pippin_status plan_parts(planner *p) {
    const pippin_stage *stage = &p->release->stage;
    const char *manifest = p->release->manifest, **names;
    bool staged = mode_of(in_stage(p, manifest));
    if (staged || !mode_of(in_folder(p, manifest)))
        plan_staged(p, &(pippin_companion){.name = manifest, .kind = PIPPIN_COMPANION_GENERATION});
    if (!staged) return PIPPIN_OK;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(p->arena, stage->fresh, &names, &count, p->err));
    for (size_t i = 0; i < count; i++)
        if (pippin_ends_with(names[i], ".mlpackage")) plan_part(p, names[i]);
    PIPPIN_TRY(pippin_list_folder(p->arena, stage->folder, &names, &count, p->err));
    for (size_t i = 0; i < count; i++)
        if (pippin_ends_with(names[i], ".mlpackage") && is_listed(p, names[i]) && !mode_of(in_stage(p, names[i])))
            plan_part(p, names[i]);
    return PIPPIN_OK;
}

/* A part of this model, old or new, or its compiled form. */
static bool is_own_part(planner *p, const char *name) {
    const char *part = pippin_arena_format(p->arena, "%.*smlpackage", (int)(strrchr(name, '.') + 1 - name), name);
    p->starved |= !part;
    return p->release->manifest && part && (is_listed(p, part) || mode_of(in_stage(p, part)));
}

static bool matches(const char *const *patterns, const char *name) {
    while (*patterns && fnmatch(*patterns, name, FNM_PERIOD)) patterns++;
    return *patterns;
}

static pippin_status find_neighbour(planner *p) {
    const char *folder = p->release->stage.folder, *own = in_folder(p, p->release->name), **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(p->arena, folder, &names, &count, p->err));
    bool in_source = pippin_same_file(folder, p->release->source);
    for (size_t i = 0; i < count && !p->neighbour; i++)
        if (matches(PACKAGES, names[i]) ? !pippin_same_file(in_folder(p, names[i]), own) && !is_own_part(p, names[i])
                                        : matches(CHECKPOINTS, names[i]) && !in_source)
            p->neighbour = names[i];
    return PIPPIN_OK;
}

static pippin_status read_old_report(planner *p) {
    const pippin_release *release = p->release;
    const char *inventory = in_folder(p, PIPPIN_INVENTORY_NAME);
    if (S_ISLNK(mode_of(inventory))) add(&p->foreign, PIPPIN_INVENTORY_NAME);
    if (!mode_of(in_folder(p, release->report_name))) return PIPPIN_OK;
    if (has_member(p, release->report_name, "pippin_version"))
        PIPPIN_TRY(pippin_export_report_read(p->arena, release->stage.folder, release->name, &p->written, p->err));
    if (is_listed(p, release->manifest ? release->manifest : release->name)) return PIPPIN_OK;
    add(&p->foreign, release->report_name);
    p->written.count = 0;
    return PIPPIN_OK;
}

static void say(pippin_buffer *text, const char *before, const pippin_buffer *names) {
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1)
        pippin_buffer_format(text, "%s%s", at ? ", " : before, names->data + at);
}

static pippin_status judge(planner *p) {
    const pippin_changes *changes = p->changes;
    pippin_buffer text = {0};
    if (p->shared.size) {
        pippin_buffer_format(&text, "%s shares this folder, and the two differ in", p->neighbour);
        say(&text, " ", &p->shared);
        say(&text, ", ", &p->foreign);
        pippin_buffer_add_text(&text, "; convert into another folder");
    } else if (p->foreign.size) {
        say(&text, "in the way, and not what pippin wrote for this output: ", &p->foreign);
        pippin_buffer_add_text(&text, "; move that away, or convert into another folder");
    } else if (p->needs_force && !p->release->force) {
        pippin_buffer_add_text(&text, "holds an earlier conversion with other content; --force would");
        say(&text, " replace ", &changes->replaced);
        say(&text, changes->replaced.size ? "; remove " : " remove ", &changes->removed);
        pippin_buffer_format(&text, "; and update " PIPPIN_INVENTORY_NAME ", %s", p->release->report_name);
    }
    pippin_status status = PIPPIN_OK;
    if (p->starved || text.failed || p->shared.failed || p->foreign.failed || changes->all.failed ||
        changes->replaced.failed || changes->removed.failed)
        status = pippin_fail_nomem(p->err);
    else if (text.size)
        status = pippin_fail(p->err, PIPPIN_ERR_ARGUMENT, "%s: %s", p->release->stage.folder, text.data);
    pippin_buffer_free(&text);
    return status;
}

static pippin_status plan(planner *p) {
    const pippin_stage *stage = &p->release->stage;
    const pippin_companion *file;
    PIPPIN_TRY(read_old_report(p));
    PIPPIN_TRY(find_neighbour(p));
    if (p->release->manifest)
        PIPPIN_TRY(plan_parts(p));
    else
        plan_package(p, p->release->name);
    PIPPIN_TRY(pippin_companions_list(p->arena, stage->fresh, &file, p->err));
    for (; file->name; file++) plan_staged(p, file);
    PIPPIN_TRY(pippin_companions_list(p->arena, stage->folder, &file, p->err));
    for (; file->name; file++)
        if (!mode_of(in_stage(p, file->name))) plan_leftover(p, file);
    plan_verdict(p, p->release->manifest ? PIPPIN_LINKED_NAME : p->release->name);
    return judge(p);
}

pippin_status pippin_changes_plan(pippin_changes *changes, pippin_release *release, pippin_error *err) {
    planner p = {.changes = changes, .release = release, .arena = &release->stage.arena, .err = err};
    pippin_status status = plan(&p);
    pippin_buffer_free(&p.foreign);
    pippin_buffer_free(&p.shared);
    return status;
}

pippin_status pippin_changes_add_record(pippin_changes *changes, pippin_release *release, const char *name,
                                        pippin_error *err) {
    planner p = {.changes = changes, .release = release, .arena = &release->stage.arena, .err = err};
    if (!is_in_place(&p, name)) change(&p, name, NULL);
    return p.starved ? pippin_fail_nomem(err) : PIPPIN_OK;
}

static bool is_sealed(planner *p, const char *name) {
    const char *path = in_folder(p, name), **names;
    mode_t mode = mode_of(path);
    if (!S_ISDIR(mode)) return S_ISREG(mode) && succeeds(p, pippin_seal_check(path));
    size_t count;
    bool sealed = succeeds(p, pippin_list_folder(p->arena, path, &names, &count, NULL)) && count;
    for (size_t i = 0; sealed && i < count; i++) sealed = is_sealed(p, join(p, name, names[i]));
    return sealed;
}

/* A folder of the user's may be a link, a file or read-only. */
static bool can_hold(planner *p, const char *name) {
    const char *parent = pippin_arena_parent(p->arena, in_folder(p, name));
    p->starved |= !parent;
    mode_t mode = parent && strchr(name, '/') ? mode_of(parent) : 0;
    return !mode || (S_ISDIR(mode) && !access(parent, W_OK | X_OK));
}

pippin_status pippin_changes_add_sealed(pippin_changes *changes, pippin_release *release, const char *name,
                                        pippin_error *err) {
    planner p = {.changes = changes, .release = release, .arena = &release->stage.arena, .err = err};
    bool staged = mode_of(in_stage(&p, name)), present = mode_of(in_folder(&p, name));
    if (staged ? !is_in_place(&p, name) : present) {
        if (can_hold(&p, name) && (!present || is_sealed(&p, name)))
            change(&p, name, NULL);
        else if (staged)
            add(&changes->kept, name);
    }
    return p.starved || changes->kept.failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}

void pippin_changes_free(pippin_changes *changes) {
    pippin_buffer_free(&changes->kept);
    pippin_buffer_free(&changes->all);
    pippin_buffer_free(&changes->replaced);
    pippin_buffer_free(&changes->removed);
}
