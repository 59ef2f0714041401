#include "model/locate.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "conventions/convention.h"
#include "formats/bundle.h"
#include "formats/package.h"
#include "pippin/model.h"

const char *pippin_locate_companions(pippin_arena *arena, const char *path) {
    if (pippin_is_file(path) || (pippin_is_package(path) && !pippin_convention_of_folder(path)))
        return pippin_arena_parent(arena, path);
    return pippin_arena_copy(arena, path, strlen(path));
}

static bool is_named(const char *name, const char *extension) {
    return name[0] != '.' && pippin_ends_with(name, extension);
}

static pippin_status refuse_several(const char *path, const char **names, size_t count, const char *extension,
                                    pippin_error *err) {
    pippin_buffer list = {0};
    for (size_t i = 0; i < count; i++)
        if (is_named(names[i], extension)) pippin_buffer_format(&list, "%s%s", list.size ? ", " : "", names[i]);
    pippin_error_set(err, "%s: holds several packages; name one of %s", path, pippin_buffer_text(&list));
    pippin_buffer_free(&list);
    return PIPPIN_ERR_ARGUMENT;
}

pippin_status pippin_locate_model(pippin_arena *arena, const char *path, pippin_location *out, pippin_error *err) {
    *out = (pippin_location){pippin_arena_copy(arena, path, strlen(path)), pippin_is_package(path)};
    if (!out->path) return pippin_fail_nomem(err);
    if (access(path, F_OK)) return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
    if (pippin_holds_bundle(path))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "%s: is a drafter's bundle, which only drafts for another model (--draft)", path);
    if (out->is_package) return PIPPIN_OK;
    if (pippin_ends_with(path, ".mlmodel"))
        return pippin_fail(
            err, PIPPIN_ERR_UNSUPPORTED,
            "%s: an .mlmodel file holds a NeuralNetwork, a pipeline or another older kind of model; only "
            "ML Programs are supported",
            path);
    if (!pippin_is_folder(path))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "%s: is a file; a model is a folder, either an .mlpackage or a checkpoint with config.json",
                           path);

    /* A config.json does not decide, since one often accompanies a package. */
    if (pippin_folder_has(path, "model.safetensors") || pippin_folder_has(path, "model.safetensors.index.json"))
        return PIPPIN_OK;

    out->is_package = pippin_convention_of_folder(path) != NULL;
    if (out->is_package) return PIPPIN_OK;

    const char **names, *package = NULL;
    size_t count, packages = 0;
    PIPPIN_TRY(pippin_list_folder(arena, path, &names, &count, err));
    const char *extension = pippin_package_extension(names, count);
    for (size_t i = 0; i < count; i++)
        if (is_named(names[i], extension) && !packages++) package = names[i];
    if (packages > 1) return refuse_several(path, names, count, extension, err);
    if (package) {
        *out = (pippin_location){pippin_arena_join(arena, path, package), true};
        return out->path ? PIPPIN_OK : pippin_fail_nomem(err);
    }
    if (pippin_is_checkpoint(path)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_IO, "%s: holds neither an .mlpackage nor a checkpoint's config.json", path);
}

pippin_status pippin_model_base_name(const char *path, char **name, char **revision, pippin_error *err) {
    *name = *revision = NULL;
    if (!pippin_is_lone_adapter(path)) return PIPPIN_OK;
    pippin_arena arena = {0};
    pippin_location location;
    pippin_adapter_config config = {0};
    pippin_status status = pippin_locate_model(&arena, path, &location, err);
    if (status == PIPPIN_OK && !location.is_package) status = pippin_adapter_config_read(&arena, path, &config, err);
    if (status == PIPPIN_OK && config.base &&
        (!(*name = strdup(config.base)) || !(*revision = strdup(config.revision)))) {
        free(*name);
        *name = NULL;
        status = pippin_fail_nomem(err);
    }
    pippin_arena_free(&arena);
    return status;
}

pippin_status pippin_locate_origin(pippin_arena *arena, const char *path, pippin_origin *out, pippin_error *err) {
    char *real = realpath(path, NULL);
    if (!real && errno == ENOMEM) return pippin_fail_nomem(err);
    char *rest = pippin_arena_format(arena, "%s", real ? real : path);
    free(real);
    if (!rest) return pippin_fail_nomem(err);

    *out = (pippin_origin){.name = ""};
    char *parent = NULL, *grandparent = NULL, *repository = NULL;
    for (char *part; (part = strsep(&rest, "/")); grandparent = parent, parent = part) {
        out->name = part;
        out->is_snapshot =
            grandparent && !strncmp(grandparent, "models--", strlen("models--")) && !strcmp(parent, "snapshots");
        if (!out->is_snapshot) continue;
        repository = grandparent + strlen("models--");
        out->commit = part;
    }
    char *dashes = repository ? strstr(repository, "--") : NULL; /* The oldest repositories have no owner. */
    if (dashes) {
        *dashes = '/';
        memmove(dashes + 1, dashes + 2, strlen(dashes + 2) + 1);
    }
    out->repository = repository;
    return PIPPIN_OK;
}
