/* Which of a repository's files a command needs. */
#include <fnmatch.h>
#include <strings.h>

#include "base/file.h"
#include "hub/repository.h"

enum { MAX_DECISION_JSON_BYTES = 1 << 20 };

/* Patterns for the files beside the weights, each list ending in NULL. Every file that can change an answer is needed,
 * also one that pippin would only refuse. */
static const char *const NEEDED[] = {"*config.json",
                                     "tokenizer.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "chat_template.j*",
                                     "additional_chat_templates/*.jinja",
                                     "score_bias.json",
                                     "manifest.json",
                                     "modules.json",
                                     "config_sentence_transformers.json",
                                     NULL};
static const char *const SLOW_TOKENIZER[] = {"vocab.json", "merges.txt", NULL}; /* Needed without a tokenizer.json. */
static const char *const DISPENSABLE[] = {
    "coreml_artifacts.json", "*licen[cs]e*", "notice*", "copying*", "*use?policy*", NULL};

typedef struct {
    const char **paths;
    size_t count;
} package_list;

static bool matches(const char *const *patterns, const char *name, int flags) {
    for (; *patterns; patterns++)
        if (!fnmatch(*patterns, name, FNM_CASEFOLD | flags)) return true;
    return false;
}

bool pippin_hub_is_package(const char *path) {
    static const char *const patterns[] = {"*.mlpackage", "*.mlpackage/", "*.mlmodelc", "*.mlmodelc/", NULL};
    return matches(patterns, path, 0);
}

bool pippin_hub_is_manifest(const char *name) {
    for (size_t i = 0; pippin_model_manifest_name(i); i++)
        if (!strcasecmp(name, pippin_model_manifest_name(i))) return true;
    return false;
}

static bool is_inside(const char *path, const char *folder) {
    size_t size = strlen(folder);
    return !strncmp(path, folder, size) && (path[size] == '/' || !path[size]); /* A zipped part is one file. */
}

static const char *folder_prefix(pippin_cli *cli, const char *path) {
    const char *slash = strrchr(path, '/');
    return pippin_cli_format(cli, "%.*s", slash ? (int)(slash + 1 - path) : 0, path);
}

/* `prefix` is empty or ends in a slash, here and below. */
static bool has_file(const pippin_hub_repository *repository, const char *prefix, const char *name) {
    return pippin_hub_find(repository, pippin_cli_format(repository->cli, "%s%s", prefix, name));
}

/* Whether the packages there are the parts of one model. */
static bool has_manifest(const pippin_hub_repository *repository, const char *prefix) {
    for (size_t i = 0; pippin_model_manifest_name(i); i++)
        if (has_file(repository, prefix, pippin_model_manifest_name(i))) return true;
    return false;
}

/* An archive counts only as a part, and only where its content is not there too. */
static bool is_zipped_part(const pippin_hub_repository *repository, const char *path) {
    if (!pippin_ends_with(path, ".mlmodelc.zip") && !pippin_ends_with(path, ".mlpackage.zip")) return false;
    const char *folder = pippin_cli_format(repository->cli, "%.*s/", (int)(strlen(path) - strlen(".zip")), path);
    return has_manifest(repository, folder_prefix(repository->cli, path)) &&
           !has_file(repository, folder, "coremldata.bin") && !has_file(repository, folder, "Manifest.json");
}

static package_list find_packages(const pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    package_list found = {pippin_cli_need(pippin_arena_new(&cli->arena, const char *, repository->file_count))};
    for (size_t i = 0; i < repository->file_count; i++) { /* Sorted, so a package's files are together. */
        const char *path = repository->files[i].path;
        if (found.count && is_inside(path, found.paths[found.count - 1])) continue;
        const char *end = strstr(path, ".mlpackage/");
        if (!end) end = strstr(path, ".mlmodelc/");
        if (end) found.paths[found.count++] = pippin_cli_format(cli, "%.*s", (int)(strchr(end, '/') - path), path);
        if (!end && is_zipped_part(repository, path)) found.paths[found.count++] = path;
    }
    return found;
}

const char *pippin_hub_match_parts(pippin_cli *cli, const char *const *packages, size_t count, const char *name) {
    size_t length = strlen(name);
    while (length && name[length - 1] == '/') length--;
    name = pippin_cli_format(cli, "%.*s", (int)length, name);
    if (!strncmp(name, "./", 2)) name += 2;
    const char *folder = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!strstr(packages[i], name)) continue;
        const char *prefix = folder_prefix(cli, packages[i]);
        if (!strstr(prefix, name) || (folder && strcmp(folder, prefix) != 0)) return NULL;
        folder = prefix;
    }
    return folder && *folder ? pippin_cli_format(cli, "%.*s", (int)strlen(folder) - 1, folder) : NULL;
}

static const char *join_names(pippin_cli *cli, const char *const *names, size_t count) {
    pippin_buffer text = {0};
    for (size_t i = 0; i < count; i++) pippin_buffer_format(&text, "%s%s", i ? ", " : "", names[i]);
    const char *joined = pippin_cli_format(cli, "%s", count ? pippin_buffer_text(&text) : "none");
    pippin_buffer_free(&text);
    return joined;
}

pippin_status pippin_hub_match_package(pippin_cli *cli, const char *owner, const char *const *packages, size_t count,
                                       const char *name, const char **out) {
    size_t found = 0, length = strlen(name);
    while (length && name[length - 1] == '/') length--; /* As a shell completes a folder. */
    name = pippin_cli_format(cli, "%.*s", (int)length, name);
    if (!strncmp(name, "./", 2)) name += 2;
    for (size_t i = 0; i < count; i++) {
        if (!strstr(packages[i], name)) continue;
        *out = packages[i];
        if (!strcmp(packages[i], name)) return PIPPIN_OK;
        found++;
    }
    if (found == 1) return PIPPIN_OK;
    return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "--package '%s' matches %s package of %s, which has: %s", name,
                       found ? "more than one" : "no", owner, join_names(cli, packages, count));
}

/* Offline, what is wholly at hand; then a cache in the model's state, which chat needs to be fast; then the source
 * form. */
static const char *best_package(const pippin_hub_repository *repository, package_list packages) {
    const char *best = packages.paths[0];
    int best_rank = -1;
    uint64_t best_size = 0;
    size_t next = 0;
    for (size_t i = 0; i < packages.count; i++) {
        const char *path = packages.paths[i];
        uint64_t size = 0;
        bool at_hand = repository->offline;
        while (!is_inside(repository->files[next].path, path)) next++;
        for (; next < repository->file_count && is_inside(repository->files[next].path, path); next++) {
            size += repository->files[next].size;
            at_hand = at_hand && pippin_hub_is_cached(repository, &repository->files[next]);
        }
        int rank = 4 * at_hand + 2 * !!strcasestr(path, "stateful") + pippin_ends_with(path, ".mlpackage");
        if (rank > best_rank || (rank == best_rank && size < best_size))
            best = path, best_rank = rank, best_size = size;
    }
    return best;
}

static void want_folder(pippin_hub_repository *repository, const char *folder) {
    for (size_t i = 0; i < repository->file_count; i++)
        repository->files[i].wanted |= is_inside(repository->files[i].path, folder);
}

static bool has_tokenizer(pippin_hub_repository *repository, const char *prefix) {
    return has_file(repository, prefix, "tokenizer.json") ||
           (has_file(repository, prefix, "vocab.json") && has_file(repository, prefix, "merges.txt"));
}

static void want_companions(pippin_hub_repository *repository, const char *prefix) {
    bool slow = has_tokenizer(repository, prefix) && !has_file(repository, prefix, "tokenizer.json");
    bool decides =
        has_file(repository, prefix, "decision_config.json") || has_file(repository, prefix, "coreml_config.json");
    for (size_t i = 0; i < repository->file_count; i++) {
        pippin_hub_file *file = &repository->files[i];
        if (strncmp(file->path, prefix, strlen(prefix)) != 0) continue;
        const char *name = file->path + strlen(prefix);
        bool needed = matches(NEEDED, name, FNM_PATHNAME) || (slow && matches(SLOW_TOKENIZER, name, FNM_PATHNAME));
        file->dispensable |= !needed && matches(DISPENSABLE, name, FNM_PATHNAME);
        file->wanted |= needed || file->dispensable ||
                        (decides && !strchr(name, '/') && pippin_ends_with(name, ".json") &&
                         !pippin_ends_with(name, ".index.json") && file->size <= MAX_DECISION_JSON_BYTES);
    }
}

static pippin_hub_file *find_first(const pippin_hub_repository *repository, const char *const *paths) {
    pippin_hub_file *file = NULL;
    for (; *paths && !file; paths++) file = pippin_hub_find(repository, *paths);
    return file;
}

static pippin_hub_file *find_adapter(const pippin_hub_repository *repository) {
    static const char *const paths[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};
    return has_file(repository, "", "adapter_config.json") ? find_first(repository, paths) : NULL;
}

/* The one file of weights, or else the index of the shards, or else an adapter alone. */
static pippin_hub_file *find_checkpoint(const pippin_hub_repository *repository) {
    static const char *const paths[] = {"model.safetensors",
                                        "model.safetensors.index.json",
                                        "backbone/model.safetensors",
                                        "backbone/model.safetensors.index.json",
                                        "pytorch_model.bin",
                                        "pytorch_model.bin.index.json",
                                        NULL};
    pippin_hub_file *file = find_first(repository, paths);
    return file ? file : find_adapter(repository);
}

/* The folders of sentence-transformers' modules, such as 2_Dense. */
static void want_modules(pippin_hub_repository *repository) {
    static const char *const patterns[] = {"[0-9]*_*/config.json", "[0-9]*_*/model.safetensors", NULL};
    for (size_t i = 0; i < repository->file_count; i++) {
        pippin_hub_file *file = &repository->files[i];
        file->wanted |= matches(patterns, file->path, FNM_PATHNAME) ||
                        (!fnmatch("[0-9]*_*/pytorch_model.bin", file->path, FNM_PATHNAME) &&
                         !has_file(repository, folder_prefix(repository->cli, file->path), "model.safetensors"));
    }
}

static void want_checkpoint(pippin_hub_repository *repository, pippin_hub_file *weights) {
    weights->wanted = true;
    want_companions(repository, folder_prefix(repository->cli, weights->path));
    pippin_hub_file *head = pippin_hub_find(repository, "decision_head.safetensors");
    if (head) head->wanted = true;
    pippin_hub_file *adapter = find_adapter(repository);
    if (adapter) adapter->wanted = true;
    if (has_file(repository, "", "modules.json")) want_modules(repository);
}

static const char *as_prefix(pippin_cli *cli, const char *folder) { return pippin_cli_format(cli, "%s/", folder); }

/* `*package` may be a folder of parts. It stays NULL when the repository itself is that. */
static pippin_status pick_package(const pippin_hub_repository *repository, package_list packages, const char *name,
                                  const char **package) {
    pippin_cli *cli = repository->cli;
    if (!name && has_manifest(repository, "")) return PIPPIN_OK;
    if (!name) *package = best_package(repository, packages);
    const char *parts = name ? pippin_hub_match_parts(cli, packages.paths, packages.count, name)
                             : pippin_hub_match_parts(cli, package, 1, folder_prefix(cli, *package));
    if (parts && has_manifest(repository, as_prefix(cli, parts)))
        *package = parts;
    else if (name)
        return pippin_hub_match_package(cli, "the repository", packages.paths, packages.count, name, package);
    return PIPPIN_OK;
}

/* Of the folder with the tokenizer and the configs of what was picked. */
static const char *companions_prefix(pippin_cli *cli, const char *package) {
    return !package ? "" : pippin_hub_is_package(package) ? folder_prefix(cli, package) : as_prefix(cli, package);
}

/* The parts come with their manifests, and with tables of raw numbers. */
static void want_parts(pippin_hub_repository *repository, package_list packages, const char *prefix) {
    size_t size = strlen(prefix);
    for (size_t i = 0; i < packages.count; i++)
        if (!strncmp(packages.paths[i], prefix, size)) want_folder(repository, packages.paths[i]);
    for (size_t i = 0; i < repository->file_count; i++) {
        pippin_hub_file *file = &repository->files[i];
        file->wanted |= !strncmp(file->path, prefix, size) && (pippin_hub_is_manifest(file->path + size) ||
                                                               !fnmatch("*.fp16", file->path + size, FNM_PATHNAME));
    }
}

static pippin_status want_package(pippin_hub_repository *repository, package_list packages, const char *name,
                                  const char **package) {
    pippin_cli *cli = repository->cli;
    if (!packages.count) return pippin_fail(cli->err, PIPPIN_ERR_UNSUPPORTED, "found no .mlpackage or .mlmodelc");
    PIPPIN_TRY(pick_package(repository, packages, name, package));
    const char *prefix = companions_prefix(cli, *package);
    want_companions(repository, prefix);
    if (!*package || !pippin_hub_is_package(*package)) {
        want_parts(repository, packages, prefix);
        return PIPPIN_OK;
    }
    if (!name && packages.count > 1)
        pippin_cli_note("using %s; --package chooses among %s", *package,
                        join_names(cli, packages.paths, packages.count));
    want_folder(repository, *package);
    return PIPPIN_OK;
}

/* That of the package, if the model is one and has its own; else the one at the top. */
static pippin_status want_tokenizer(pippin_hub_repository *repository, package_list packages, const char *name,
                                    const char **package) {
    if (packages.count || name) PIPPIN_TRY(pick_package(repository, packages, name, package));
    const char *prefix = companions_prefix(repository->cli, *package);
    if (has_tokenizer(repository, prefix))
        want_companions(repository, prefix);
    else if (!has_tokenizer(repository, ""))
        return pippin_fail(repository->cli->err, PIPPIN_ERR_IO, "the repository has no tokenizer.json");
    return PIPPIN_OK;
}

static void want_release_files(pippin_hub_repository *repository) {
    static const char *const weights[] = {"*.mlpackage/*", "*.mlmodelc/*", "*.safetensors", "*.bin",
                                          "*.gguf",        "*.onnx",       "*.zip",         NULL};
    for (size_t i = 0; i < repository->file_count; i++)
        repository->files[i].wanted |= !matches(weights, repository->files[i].path, 0);
}

pippin_status pippin_hub_choose(pippin_hub_repository *repository, const pippin_hub_request *request,
                                const char **package) {
    pippin_error *err = repository->cli->err;
    pippin_hub_want want = request->want;
    for (size_t i = 0; want == PIPPIN_WANT_MODEL && !request->package && i < repository->file_count; i++)
        if (!fnmatch("dflash_*.ml*/*", repository->files[i].path, 0)) want = PIPPIN_WANT_EVERYTHING; /* A bundle. */
    if (want == PIPPIN_WANT_EVERYTHING) {
        for (size_t i = 0; i < repository->file_count; i++) repository->files[i].wanted = true;
        if (!request->package) return PIPPIN_OK;
    }
    want_companions(repository, "");
    if (want == PIPPIN_WANT_RELEASE) want_release_files(repository);

    package_list packages = find_packages(repository);
    pippin_hub_file *checkpoint = find_checkpoint(repository);
    /* A package in a subfolder is an extra that came with model.safetensors; any other is the point. */
    bool about_checkpoint =
        checkpoint && !request->package && (!packages.count || !fnmatch("*model.safetensors*", checkpoint->path, 0));
    for (size_t i = 0; i < packages.count; i++) about_checkpoint = about_checkpoint && strchr(packages.paths[i], '/');
    if (want == PIPPIN_WANT_TOKENIZER)
        return want_tokenizer(repository, about_checkpoint ? (package_list){0} : packages, request->package, package);
    if (want == PIPPIN_WANT_MODEL && !checkpoint && !packages.count)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "found neither a Core ML package nor model.safetensors, pytorch_model.bin or an adapter");
    if (want != PIPPIN_WANT_CHECKPOINT && !(want == PIPPIN_WANT_MODEL && about_checkpoint))
        return want_package(repository, packages, request->package, package);
    if (!checkpoint)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "found no model.safetensors, pytorch_model.bin or adapter");
    want_checkpoint(repository, checkpoint);
    pippin_hub_file *card = want == PIPPIN_WANT_CHECKPOINT ? pippin_hub_find(repository, "README.md") : NULL;
    if (card) card->wanted = card->dispensable = true; /* It names the licence. */
    return PIPPIN_OK;
}

pippin_status pippin_hub_choose_shards(pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    const pippin_hub_file *index = find_checkpoint(repository);
    if (!index || !index->wanted || !pippin_ends_with(index->path, ".index.json")) return PIPPIN_OK;
    const char *path = pippin_cli_format(cli, "%s/%s", repository->snapshot, index->path);
    const char *prefix = folder_prefix(cli, index->path);
    const pippin_json *json;
    PIPPIN_TRY(pippin_json_read_file(&cli->arena, path, &json, cli->err));
    const pippin_json *map = pippin_json_get(json, "weight_map");
    if (!pippin_json_is(map, PIPPIN_JSON_OBJECT))
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s has no weight_map", index->path);
    for (size_t i = 0; i < map->count; i++) {
        const char *name = pippin_json_string(&map->members[i].value);
        if (!name) return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: a shard's name is not text", index->path);
        pippin_hub_file *shard = pippin_hub_find(repository, pippin_cli_format(cli, "%s%s", prefix, name));
        if (!shard) return pippin_fail(cli->err, PIPPIN_ERR_IO, "%s names %s, which is missing", index->path, name);
        shard->wanted = true;
    }
    return PIPPIN_OK;
}
