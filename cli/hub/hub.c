#include "hub/hub.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/tokenizer_file.h"
#include "hub/repository.h"

enum { MAX_PACKAGE_DEPTH = 4 };

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* The length of the "owner/name" that `text` holds before any "@", or 0. */
static size_t repository_length(const char *text) {
    size_t owner = strspn(text, NAME_CHARACTERS);
    if (!owner || text[0] == '.' || text[owner] != '/' || text[owner + 1] == '.') return 0;
    size_t end = owner + 1 + strspn(text + owner + 1, NAME_CHARACTERS);
    const char *dashes =
        strstr(text, "--"); /* They stand for the slash in the cache, so two names would share a folder. */
    if (dashes && dashes < text + end) return 0;
    return end > owner + 1 && (!text[end] || text[end] == '@') ? end : 0;
}

static pippin_status open_repository(pippin_hub_repository *repository, const pippin_hub_request *request) {
    pippin_cli *cli = repository->cli;
    const char *text = request->name;
    int length = (int)repository_length(text), owner = (int)strcspn(text, "/");
    if (!length) return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "not a name of the form owner/name[@revision]");
    repository->name = pippin_cli_format(cli, "%.*s", length, text);
    repository->revision = text[length] ? text + length + 1 : request->revision ? request->revision : "main";
    if (request->revision && strcmp(request->revision, repository->revision) != 0)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "--revision names another revision, %s", request->revision);
    if (!pippin_path_stays_inside(repository->revision))
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "'%s' is not a branch, tag or commit", repository->revision);

    PIPPIN_TRY(pippin_hub_read_settings(cli, &repository->settings));
    const char *key = pippin_cli_format(cli, "models--%.*s--%s", owner, text, repository->name + owner + 1);
    repository->folder = pippin_cli_format(cli, "%s/%s", repository->settings.cache, key);
    repository->locks = pippin_cli_format(cli, "%s/.locks/%s", repository->settings.cache, key);
    repository->http = (pippin_http){.cli = cli, .settings = &repository->settings};
    if (repository->settings.offline) repository->offline = "HF_HUB_OFFLINE forbids downloads";
    return PIPPIN_OK;
}

static pippin_status gather(pippin_hub_repository *repository, const pippin_hub_request *request,
                            const char **package) {
    *package = NULL;
    PIPPIN_TRY(pippin_hub_list(repository));
    PIPPIN_TRY(pippin_hub_choose(repository, request, package));
    PIPPIN_TRY(pippin_hub_download(repository));
    PIPPIN_TRY(pippin_hub_choose_shards(repository));
    PIPPIN_TRY(pippin_hub_download(repository));
    pippin_hub_save_revision(repository);
    return PIPPIN_OK;
}

/* When the hub gives no listing the cache stands in, and only if that fails is a busy hub waited for. */
static pippin_status pull(pippin_hub_repository *repository, const pippin_hub_request *request, const char **package) {
    pippin_error *err = repository->cli->err;
    PIPPIN_TRY(open_repository(repository, request));
    pippin_status status = gather(repository, request, package);
    if (repository->setback == PIPPIN_SETBACK_NONE) return status;

    pippin_error cause = *err;
    repository->offline = "cannot be fetched";
    if (gather(repository, request, package) == PIPPIN_OK) {
        pippin_cli_note("%s; using the cached %s", cause.message, repository->name);
        return PIPPIN_OK;
    }
    if (repository->setback == PIPPIN_SETBACK_BUSY) {
        repository->offline = NULL;
        repository->patient = true;
        return gather(repository, request, package);
    }
    if (repository->files) return pippin_error_prefix(err, status, "%s; and in the cache", cause.message);
    *err = cause;
    return status;
}

static void point_at_package(pippin_cli *cli, const char *package, pippin_hub_want want, pippin_hub_result *result) {
    /* A folder of parts holds its own tokenizer. */
    const char *slash = pippin_hub_is_package(package) ? strrchr(package, '/') : strchr(package, 0);
    const char *beside =
        slash ? pippin_cli_format(cli, "%s/%.*s", result->folder, (int)(slash - package), package) : result->folder;
    if (!pippin_tokenizer_file_in(beside) && pippin_tokenizer_file_in(result->folder))
        result->tokenizer = result->folder;
    if (want != PIPPIN_WANT_TOKENIZER)
        result->path = pippin_cli_format(cli, "%s/%s", result->folder, package);
    else if (!result->tokenizer)
        result->path = beside;
}

static pippin_status pull_remote(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    pippin_hub_repository repository = {.cli = cli};
    const char *package = NULL;
    pippin_status status = pull(&repository, request, &package);
    pippin_http_close(&repository.http);
    if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "%s", request->name);
    *out = (pippin_hub_result){.path = repository.snapshot,
                               .folder = repository.snapshot,
                               .repository = repository.name,
                               .commit = repository.commit};
    if (package) point_at_package(cli, package, request->want, out);
    return PIPPIN_OK;
}

/* Adds the paths of the packages in `folder`/`prefix`, and in `depth` levels of folders below. */
static pippin_status list_packages(pippin_cli *cli, const char *folder, const char *prefix, int depth,
                                   pippin_buffer *packages) {
    const char **names;
    size_t count;
    PIPPIN_TRY(
        pippin_list_folder(&cli->arena, pippin_cli_format(cli, "%s/%s", folder, prefix), &names, &count, cli->err));
    for (size_t i = 0; i < count; i++) {
        if (names[i][0] == '.') continue;
        const char *path = pippin_cli_format(cli, "%s%s", prefix, names[i]);
        if (pippin_hub_is_package(path))
            pippin_buffer_add(packages, &path, sizeof path);
        else if (depth) /* What is no folder, or cannot be read, holds no package. */
            list_packages(cli, folder, pippin_cli_format(cli, "%s/", path), depth - 1, packages);
    }
    return pippin_buffer_status(packages, cli->err);
}

/* The shallowest packages that match decide. */
static pippin_status match_local_package(pippin_cli *cli, const char *folder, const char *name, const char **out) {
    pippin_status status = PIPPIN_OK;
    bool settled = false;
    for (int depth = 0; depth <= MAX_PACKAGE_DEPTH && !settled; depth++) {
        pippin_buffer list = {0};
        *out = NULL;
        status = list_packages(cli, folder, "", depth, &list);
        const char **packages = (const char **)list.data;
        size_t count = list.size / sizeof *packages;
        const char *parts = status == PIPPIN_OK ? pippin_hub_match_parts(cli, packages, count, name) : NULL;
        for (size_t i = 0; parts && pippin_model_manifest_name(i); i++)
            if (pippin_is_file(pippin_cli_format(cli, "%s/%s/%s", folder, parts, pippin_model_manifest_name(i))))
                *out = parts;
        if (status == PIPPIN_OK && !*out) status = pippin_hub_match_package(cli, folder, packages, count, name, out);
        settled = *out || status != PIPPIN_ERR_ARGUMENT;
        pippin_buffer_free(&list);
    }
    return status;
}

static pippin_status locate_local(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    if (access(request->name, F_OK)) return pippin_cli_fail_errno(cli, request->name); /* A broken link. */
    *out = (pippin_hub_result){.path = request->name, .folder = request->name};
    if (!request->package) return PIPPIN_OK;
    const char *package;
    PIPPIN_TRY(match_local_package(cli, request->name, request->package, &package));
    point_at_package(cli, package, request->want, out);
    return PIPPIN_OK;
}

static pippin_status locate(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    struct stat info;
    if (!lstat(request->name, &info)) return locate_local(cli, request, out);
    if ((errno != ENOENT && errno != ENOTDIR) || !repository_length(request->name) ||
        pippin_hub_is_package(request->name))
        return pippin_cli_fail_errno(cli, request->name);
    pippin_status status = pull_remote(cli, request, out);
    /* When the "owner" is a folder here, a mistyped path is the likelier story. */
    if (status != PIPPIN_OK &&
        pippin_is_folder(pippin_cli_format(cli, "%.*s", (int)strcspn(request->name, "/"), request->name)))
        pippin_error_prepend(cli->err, "no such file or folder, and as a Hugging Face name");
    return status;
}

/* Leaves `base` alone unless `path` is an adapter that lacks what is wanted. */
static pippin_status read_base_name(pippin_cli *cli, pippin_hub_want want, const char *path, pippin_hub_request *base) {
    bool has_text = pippin_folder_has(path, "tokenizer_config.json") || pippin_tokenizer_file_in(path);
    if (want == PIPPIN_WANT_TOKENIZER ? has_text : want != PIPPIN_WANT_MODEL && want != PIPPIN_WANT_CHECKPOINT)
        return PIPPIN_OK;
    char *name, *revision;
    PIPPIN_TRY(pippin_model_base_name(path, &name, &revision, cli->err));
    if (name) base->name = pippin_cli_format(cli, "%s", name);
    if (name && *revision) base->revision = pippin_cli_format(cli, "%s", revision);
    pippin_free(name);
    pippin_free(revision);
    return PIPPIN_OK;
}

/* The name in a downloaded adapter is a stranger's, so it is never taken for a path. */
static pippin_status locate_base(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    bool text_only = request->want == PIPPIN_WANT_TOKENIZER;
    pippin_hub_request base = {.want = text_only ? request->want : PIPPIN_WANT_CHECKPOINT};
    PIPPIN_TRY(read_base_name(cli, request->want, out->path, &base));
    if (!base.name && request->base)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: takes no --base; only an adapter alone does",
                           request->name);
    if (!base.name) return PIPPIN_OK;
    pippin_hub_result found = {0};
    if (request->base) {
        PIPPIN_TRY(locate(cli, &(pippin_hub_request){.name = request->base, .want = base.want}, &found));
    } else {
        pippin_status status = !*base.name       ? pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "none is named")
                               : out->repository ? pull_remote(cli, &base, &found)
                                                 : locate(cli, &base, &found);
        if (status != PIPPIN_OK)
            return pippin_error_prefix(cli->err, status, "%s: the base model in its adapter_config.json (see --base)",
                                       request->name);
    }
    *(text_only ? &out->path : &out->base) = found.path;
    return PIPPIN_OK;
}

pippin_status pippin_hub_pull(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    PIPPIN_TRY(pull_remote(cli, request, out));
    return locate_base(cli, request, out);
}

pippin_status pippin_hub_locate(pippin_cli *cli, const pippin_hub_request *request, pippin_hub_result *out) {
    PIPPIN_TRY(locate(cli, request, out));
    return locate_base(cli, request, out);
}
