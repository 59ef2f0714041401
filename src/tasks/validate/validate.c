/* Finds the packages under a path, validates each, and writes the report. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"
#include "base/utf8.h"
#include "formats/bundle.h"
#include "formats/package.h"
#include "model/locate.h"
#include "model/reference.h"
#include "tasks/validate/validation.h"

enum { MAX_PACKAGES = 256, DEFAULT_TOKENS = 2048, DEFAULT_WINDOW = 512, MAX_TOKENS = 1 << 24 };

typedef struct {
    const char *name;
    bool ok;
    const pippin_check_result *checks;
    const pippin_json *figures;
} outcome;

typedef struct {
    pippin_release_validation release;
    outcome packages[MAX_PACKAGES];
    size_t count;
} job;

static pippin_status settle_options(pippin_validate_options *options, pippin_error *err) {
    for (size_t i = 0; i < options->skip_count; i++) {
        size_t known = 0;
        while (pippin_validate_check_name(known) && strcmp(pippin_validate_check_name(known), options->skip[i]) != 0)
            known++;
        if (!pippin_validate_check_name(known))
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "there is no check named %s", options->skip[i]);
    }
    if ((unsigned)options->math > PIPPIN_MATH_FP16)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown kind of math, %d", (int)options->math);
    if ((unsigned)options->target > PIPPIN_TARGET_NEURAL_ENGINE)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown target, %d", (int)options->target);
    if (options->text && !options->text_size) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text is empty");
    if (options->text && pippin_utf8_valid_prefix(options->text, options->text_size) != options->text_size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text is not UTF-8");
    if (options->max_tokens > MAX_TOKENS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens are past the limit of %d", options->max_tokens,
                           MAX_TOKENS);
    if (!options->max_tokens) options->max_tokens = DEFAULT_TOKENS;
    if (!options->window) options->window = DEFAULT_WINDOW;
    return PIPPIN_OK;
}

static pippin_status add_package(job *work, const char *name, size_t size, pippin_error *err) {
    for (size_t i = 0; i < work->count; i++)
        if (strlen(work->packages[i].name) == size && !memcmp(work->packages[i].name, name, size)) return PIPPIN_OK;
    if (work->count == MAX_PACKAGES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: holds more than %d packages", work->release.folder,
                           MAX_PACKAGES);
    name = work->packages[work->count++].name = pippin_arena_copy(&work->release.arena, name, size);
    return name ? PIPPIN_OK : pippin_fail_nomem(err);
}

/* Those that are there, and those that the inventory promises. */
static pippin_status find_in_folder(job *work, const char *folder, pippin_error *err) {
    pippin_arena *arena = &work->release.arena;
    work->release.folder = folder;
    work->release.whole_folder = true;
    const char **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(arena, folder, &names, &count, err));
    const char *extension = pippin_package_extension(names, count);
    for (size_t i = 0; i < count; i++)
        if (names[i][0] != '.' && pippin_ends_with(names[i], extension))
            PIPPIN_TRY(add_package(work, names[i], strlen(names[i]), err));
    work->release.in_parts = pippin_convention_of_folder(folder);
    if (work->release.in_parts) return add_package(work, PIPPIN_LINKED_NAME, strlen(PIPPIN_LINKED_NAME), err);
    pippin_inventory inventory;
    pippin_status status = pippin_inventory_read(arena, folder, NULL, &inventory, err);
    if (status != PIPPIN_OK) /* The check of that name reports a damaged one. */
        return work->count && !pippin_ends_validation(status) ? PIPPIN_OK : status;
    for (size_t i = 0; i < inventory.count; i++) {
        const char *path = inventory.files[i].path, *suffix = strstr(path, ".mlpackage/");
        if (suffix) PIPPIN_TRY(add_package(work, path, (size_t)(strchr(suffix, '/') - path), err));
    }
    return work->count ? PIPPIN_OK
                       : pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: holds no .mlpackage to validate", folder);
}

static pippin_status split_package_path(job *work, const char *given, pippin_error *err) {
    char *path = pippin_arena_copy(&work->release.arena, given, strlen(given));
    if (!path) return pippin_fail_nomem(err);
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/';) path[--size] = 0;
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    work->release.folder = !slash ? "." : slash == path ? "/" : path;
    if (slash) *slash = 0;
    return add_package(work, name, strlen(name), err);
}

/* The packages that the manifest lists. The inventory of a bundle that was converted here is in the folder above. */
static pippin_status find_in_bundle(job *work, const char *path, pippin_error *err) {
    pippin_release_validation *release = &work->release;
    pippin_bundle bundle;
    pippin_status status = pippin_bundle_read(&release->arena, path, &bundle, NULL);
    if (status != PIPPIN_OK) return find_in_folder(work, path, err); /* The check "bundle" says what is wrong. */
    PIPPIN_TRY(split_package_path(work, path, err));
    const char *name = work->packages[--work->count].name;
    const char *report = pippin_report_name(&release->arena, name, "export");
    if (!report) return pippin_fail_nomem(err);
    bool above = pippin_folder_has(release->folder, report);
    if (!above) release->folder = path;
    for (size_t i = 0; i < pippin_component_count(bundle.outline.layers); i++) {
        const char *inner = pippin_arena_format(&release->arena, "%s%s%s", above ? name : "", above ? "/" : "",
                                                bundle.packages[i].path + strlen(path) + 1);
        PIPPIN_TRY(inner ? add_package(work, inner, strlen(inner), err) : pippin_fail_nomem(err));
    }
    return PIPPIN_OK;
}

static pippin_status find_packages(job *work, const char *path, pippin_error *err) {
    if (access(path, F_OK)) return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
    if (!pippin_is_folder(path))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: is a file, and a package or a release is a folder", path);
    if (pippin_holds_bundle(path)) return find_in_bundle(work, path, err);
    if (!pippin_is_package(path) || pippin_convention_of_folder(path)) return find_in_folder(work, path, err);
    PIPPIN_TRY(split_package_path(work, path, err));
    if (work->packages->name[strspn(work->packages->name, ".")]) return PIPPIN_OK;
    char *real = realpath(path, NULL); /* Of "." or "..", which say nothing of the name. */
    if (!real) return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
    work->count = 0;
    pippin_status status = split_package_path(work, real, err);
    free(real);
    return status;
}

static pippin_status validate_package(pippin_release_validation *release, outcome *package, pippin_error *err) {
    pippin_buffer figures = {0};
    pippin_validation v = {.release = release,
                           .options = &release->options,
                           .arena = &release->arena,
                           .name = package->name,
                           .figures.out = &figures};
    v.linked = release->in_parts && !strcmp(v.name, PIPPIN_LINKED_NAME);
    v.path = v.linked ? release->folder : pippin_arena_join(v.arena, release->folder, v.name);
    if (!v.path) return pippin_fail_nomem(err);
    pippin_json_begin_object(&v.figures, NULL);
    pippin_status status = pippin_validation_run(&v, &package->checks, &package->ok, err);
    pippin_json_end_object(&v.figures);
    if (status == PIPPIN_OK) status = pippin_buffer_status(&figures, err);
    if (status == PIPPIN_OK) status = pippin_json_parse(v.arena, figures.data, figures.size, &package->figures, err);
    pippin_buffer_free(&figures);
    return status;
}

static void put_members(pippin_json_writer *json, const pippin_json *object) {
    for (size_t i = 0; i < object->count; i++)
        pippin_json_put_value(json, object->members[i].key, &object->members[i].value);
}

static bool all_ok(const outcome *packages, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!packages[i].ok) return false;
    return true;
}

static void put_report(pippin_json_writer *json, const char *path, const outcome *packages, size_t count) {
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "path", path);
    pippin_json_put_bool(json, "ok", all_ok(packages, count));
    pippin_json_put_string(json, "pippin", pippin_version());
    pippin_json_begin_array(json, "checks");
    for (size_t i = 0; i < count; i++)
        for (const pippin_check_result *check = packages[i].checks; check->name; check++) {
            pippin_json_begin_object(json, NULL);
            pippin_json_put_string(json, "name", check->name);
            pippin_json_put_string(json, "status", check->status);
            pippin_json_put_string(json, "detail", check->detail);
            pippin_json_put_string(json, "package", packages[i].name);
            pippin_json_end_object(json);
        }
    pippin_json_end_array(json);
    if (count == 1 || !strcmp(packages[count - 1].name, PIPPIN_LINKED_NAME))
        put_members(json, packages[count - 1].figures);
    pippin_json_begin_array(json, "packages");
    for (size_t i = 0; i < count; i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "name", packages[i].name);
        pippin_json_put_bool(json, "ok", packages[i].ok);
        put_members(json, packages[i].figures);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    pippin_json_end_object(json);
}

static pippin_status keep_report(pippin_release_validation *release, const outcome *package, pippin_error *err) {
    const char *name = pippin_report_name(&release->arena, package->name, "validation");
    const char *path = name ? pippin_arena_join(&release->arena, release->folder, name) : NULL;
    pippin_buffer text = {0};
    put_report(&(pippin_json_writer){.out = &text, .indent = 2}, package->name, package, 1);
    pippin_buffer_add_byte(&text, '\n');
    pippin_status status = path && !text.failed ? pippin_make_parent(path, err) : pippin_fail_nomem(err);
    if (status == PIPPIN_OK) status = pippin_write_file(path, text.data, text.size, err);
    pippin_buffer_free(&text);
    return status;
}

/* Another package may lack the same things as the one under validation. */
static pippin_status open_source(pippin_release_validation *release, pippin_error *err) {
    const pippin_validate_options *given = &release->options;
    pippin_location location;
    PIPPIN_TRY(pippin_locate_model(&release->arena, given->against, &location, err));
    pippin_model_options options = {.threads = given->threads,
                                    .tokenizer = given->tokenizer,
                                    .base = given->base,
                                    .source = location.is_package ? given->source : NULL};
    return pippin_reference_open(given->against, options, &release->source, err);
}

static pippin_status run(job *work, const char *path, pippin_error *err) {
    pippin_release_validation *release = &work->release;
    const pippin_validate_options *options = &release->options;
    pippin_cpu_level level; /* A wrong PIPPIN_CPU is no fault of a package. */
    PIPPIN_TRY(pippin_cpu_choose(&level, err));
    PIPPIN_TRY(settle_options(&release->options, err));
    PIPPIN_TRY(find_packages(work, path, err));
    PIPPIN_TRY(pippin_pool_acquire(options->threads, &release->pool, err));
    if (options->against) PIPPIN_TRY(open_source(release, err));
    for (size_t i = 0; i < work->count; i++) PIPPIN_TRY(validate_package(release, &work->packages[i], err));
    for (size_t i = 0; i < work->count && options->keep_report; i++)
        PIPPIN_TRY(keep_report(release, &work->packages[i], err));
    return PIPPIN_OK;
}

pippin_status pippin_validate(const char *path, const pippin_validate_options *options, bool *ok, char **json,
                              pippin_error *err) {
    *json = NULL;
    *ok = false;
    job work = {.release.options = PIPPIN_VALIDATE_OPTIONS_INIT};
    PIPPIN_TRY(pippin_options_merge(&work.release.options, sizeof work.release.options, options, err));
    pippin_status status = run(&work, path, err);
    if (status == PIPPIN_OK) {
        pippin_buffer text = {0};
        put_report(&(pippin_json_writer){.out = &text}, path, work.packages, work.count);
        status = pippin_buffer_take(&text, json, err);
    }
    *ok = status == PIPPIN_OK && all_ok(work.packages, work.count);
    pippin_model_close(work.release.source);
    pippin_pool_release(work.release.pool);
    pippin_map_free(&work.release.hashed);
    pippin_arena_free(&work.release.arena);
    return status;
}
