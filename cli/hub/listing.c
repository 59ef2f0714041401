/* Which commit a revision means and which files it has. The hub says; `refs/` and `trees/` in the cache remember. */
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/output.h"
#include "hub/refusal.h"
#include "hub/repository.h"

enum { MAX_REPLY_BYTES = 64 << 20, MAX_PAGES = 200, MAX_FOLDER_DEPTH = 32, TREE_FORMAT = 1 };

static bool is_hash(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Git names commits and blobs by SHA-1 or, in newer repositories, by SHA-256. */
static bool is_git_hash(const char *text) {
    return is_hash(text, PIPPIN_SHA1_DIGITS) || is_hash(text, PIPPIN_SHA256_DIGITS);
}

static bool is_plain_path(const char *path) {
    if (!path || !pippin_path_stays_inside(path) || pippin_ends_with(path, "/")) return false;
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f) return false;
    return !strstr(path, "//") && !strstr(path, "/./") && strncmp(path, "./", 2) != 0;
}

/* Paths and hashes become file names, so nothing gets into the list unchecked. */
static pippin_status add_file(pippin_buffer *files, pippin_hub_file file, const pippin_json *size, pippin_error *err) {
    if (!is_plain_path(file.path))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the listing has a path that is not inside the repository");
    int64_t bytes;
    if (!pippin_json_int(size, &bytes) || bytes < 0 || !is_git_hash(file.git_hash) ||
        (file.sha256 && !is_hash(file.sha256, PIPPIN_SHA256_DIGITS)))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the listing has no valid size and hash for %s", file.path);
    file.size = (uint64_t)bytes;
    pippin_buffer_add(files, &file, sizeof file);
    return PIPPIN_OK;
}

static const char *text_of(const pippin_json *object, const char *key) {
    return pippin_json_string(pippin_json_get(object, key));
}

static const char *tree_path(const pippin_hub_repository *repository) {
    return pippin_cli_format(repository->cli, "%s/trees/%s.json", repository->folder, repository->commit);
}

static const char *ref_path(const pippin_hub_repository *repository) {
    return pippin_cli_format(repository->cli, "%s/refs/%s", repository->folder, repository->revision);
}

static pippin_status write_with_folders(pippin_cli *cli, const char *path, const char *data, size_t size) {
    PIPPIN_TRY(pippin_make_parent(path, cli->err));
    return pippin_write_file(path, data, size, cli->err);
}

/* From the hub */

typedef struct {
    pippin_buffer text;
    pippin_error *err;
} reply;

static pippin_status receive_reply(void *context, uint64_t offset, const char *data, size_t size) {
    reply *body = context;
    if (offset + size > MAX_REPLY_BYTES)
        return pippin_fail(body->err, PIPPIN_ERR_LIMIT, "the hub's reply is longer than %d bytes", MAX_REPLY_BYTES);
    pippin_buffer_add(&body->text, data, size);
    return pippin_buffer_status(&body->text, body->err);
}

/* Moves `*url` on to the next page, or to NULL. */
static pippin_status get_json(pippin_hub_repository *repository, const char **url, bool impatient,
                              const pippin_json **out) {
    pippin_cli *cli = repository->cli;
    reply body = {.err = cli->err};
    pippin_http_request request = {.url = *url,
                                   .timeout = repository->settings.listing_timeout,
                                   .receive = receive_reply,
                                   .context = &body,
                                   .impatient = impatient};
    pippin_status status = pippin_http_get(&repository->http, &request);
    if (status == PIPPIN_OK) {
        status = pippin_json_parse(&cli->arena, pippin_buffer_text(&body.text), body.text.size, out, cli->err);
        if (status == PIPPIN_ERR_FORMAT) { /* Most likely a network's login page. */
            request.setback = PIPPIN_SETBACK_NETWORK;
            pippin_error_prepend(cli->err, "the reply is not JSON");
        }
    }
    if (request.setback == PIPPIN_SETBACK_NETWORK) pippin_error_prepend(cli->err, "the hub cannot be reached");
    repository->setback = request.setback;
    pippin_buffer_free(&body.text);
    *url = request.next_page;
    return status;
}

static const char *api_url(const pippin_hub_repository *repository, const char *route, const char *revision) {
    return pippin_cli_format(repository->cli, "%s/api/models/%s/%s/%s", repository->settings.endpoint, repository->name,
                             route, pippin_http_escape(repository->cli, revision, ""));
}

static pippin_status ask_commit(pippin_hub_repository *repository) {
    const char *url = api_url(repository, "revision", repository->revision);
    const pippin_json *info;
    PIPPIN_TRY(get_json(repository, &url, !repository->patient, &info));
    repository->commit = text_of(info, "sha");
    if (is_git_hash(repository->commit)) return PIPPIN_OK;
    return pippin_fail(repository->cli->err, PIPPIN_ERR_FORMAT, "the hub's reply names no commit");
}

static pippin_status ask_files(pippin_hub_repository *repository, pippin_buffer *files) {
    pippin_cli *cli = repository->cli;
    const char *url = pippin_cli_format(cli, "%s?recursive=true", api_url(repository, "tree", repository->commit));
    for (int pages = 0; url; pages++) {
        if (pages == MAX_PAGES)
            return pippin_fail(cli->err, PIPPIN_ERR_LIMIT, "the listing has more than %d pages", MAX_PAGES);
        const pippin_json *page;
        PIPPIN_TRY(get_json(repository, &url, false, &page));
        if (!pippin_json_is(page, PIPPIN_JSON_ARRAY))
            return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "the hub's listing is not a list");
        for (size_t i = 0; i < page->count; i++) {
            const pippin_json *entry = &page->items[i];
            const char *type = text_of(entry, "type");
            if (!type || strcmp(type, "file") != 0) continue;
            pippin_hub_file file = {.path = text_of(entry, "path"),
                                    .git_hash = text_of(entry, "oid"),
                                    .sha256 = text_of(pippin_json_get(entry, "lfs"), "oid"),
                                    .xet_hash = text_of(entry, "xetHash")};
            if (file.sha256 && file.sha256[0] == '*') { /* How the hub shows a gated file. */
                repository->setback = PIPPIN_SETBACK_REFUSED;
                return pippin_fail(cli->err, PIPPIN_ERR_IO, "no access to its weights; " PIPPIN_HUB_ACCESS_HINT);
            }
            PIPPIN_TRY(add_file(files, file, pippin_json_get(entry, "size"), cli->err));
        }
    }
    return PIPPIN_OK;
}

/* From the cache */

static const char *cached_commit(const pippin_hub_repository *repository) {
    const char *text;
    size_t size;
    if (pippin_cli_read_encoded(repository->cli, ref_path(repository), (pippin_encoding){0}, true, &text, &size) !=
        PIPPIN_OK)
        return NULL;
    text = pippin_cli_format(repository->cli, "%.*s", (int)strcspn(text, "\r\n"), text);
    return is_git_hash(text) ? text : NULL;
}

/* A tree that is absent or damaged is simply asked for again. */
static bool load_tree(const pippin_hub_repository *repository, pippin_buffer *files) {
    const pippin_json *tree;
    int64_t format = 0;
    if (pippin_json_read_file(&repository->cli->arena, tree_path(repository), &tree, NULL) != PIPPIN_OK) return false;
    const pippin_json *entries = pippin_json_get(tree, "files");
    pippin_json_int(pippin_json_get(tree, "format_version"), &format);
    bool valid = format == TREE_FORMAT && pippin_json_is(entries, PIPPIN_JSON_OBJECT);
    for (size_t i = 0; valid && i < entries->count; i++) {
        const pippin_json *entry = &entries->members[i].value;
        pippin_hub_file file = {.path = entries->members[i].key,
                                .git_hash = text_of(entry, "blob_id"),
                                .sha256 = text_of(entry, "lfs_sha256")};
        valid = add_file(files, file, pippin_json_get(entry, "size"), NULL) == PIPPIN_OK;
    }
    if (!valid) pippin_buffer_free(files);
    return valid;
}

/* It only saves requests, so a cache that cannot be written is no failure here. */
static void save_tree(const pippin_hub_repository *repository) {
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text, .indent = 1};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_int(&json, "format_version", TREE_FORMAT);
    pippin_json_begin_object(&json, "files");
    for (size_t i = 0; i < repository->file_count; i++) {
        const pippin_hub_file *file = &repository->files[i];
        pippin_json_begin_object(&json, file->path);
        pippin_json_put_int(&json, "size", (int64_t)file->size);
        pippin_json_put_string(&json, "blob_id", file->git_hash);
        if (file->sha256) pippin_json_put_string(&json, "lfs_sha256", file->sha256);
        if (file->sha256) pippin_json_put_int(&json, "lfs_size", (int64_t)file->size);
        if (file->xet_hash) pippin_json_put_string(&json, "xet_hash", file->xet_hash);
        pippin_json_end_object(&json);
    }
    pippin_json_end_object(&json);
    pippin_json_end_object(&json);
    if (!text.failed) write_with_folders(repository->cli, tree_path(repository), text.data, text.size);
    pippin_buffer_free(&text);
}

/* For snapshots that a client without `trees/` made. `prefix` is empty or ends in a slash. */
static pippin_status scan_snapshot(const pippin_hub_repository *repository, const char *prefix, int depth,
                                   pippin_buffer *files) {
    pippin_cli *cli = repository->cli;
    const char *folder = pippin_cli_format(cli, "%s/%s", repository->snapshot, prefix), **names;
    size_t count;
    PIPPIN_TRY(pippin_list_folder(&cli->arena, folder, &names, &count, cli->err));
    for (size_t i = 0; i < count; i++) {
        pippin_hub_file file = {.path = pippin_cli_format(cli, "%s%s", prefix, names[i])};
        struct stat info;
        bool exists = !stat(pippin_cli_format(cli, "%s%s", folder, names[i]), &info);
        if (exists && S_ISDIR(info.st_mode)) {
            if (depth < MAX_FOLDER_DEPTH)
                PIPPIN_TRY(scan_snapshot(repository, pippin_cli_format(cli, "%s/", file.path), depth + 1, files));
            continue;
        }
        if (exists) file.size = (uint64_t)info.st_size;
        pippin_buffer_add(files, &file, sizeof file);
    }
    return PIPPIN_OK;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const pippin_hub_file *)a)->path, ((const pippin_hub_file *)b)->path);
}

pippin_hub_file *pippin_hub_find(const pippin_hub_repository *repository, const char *path) {
    pippin_hub_file key = {.path = path};
    return bsearch(&key, repository->files, repository->file_count, sizeof key, compare_paths);
}

pippin_status pippin_hub_list(pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    repository->files = NULL;
    if (is_git_hash(repository->revision))
        repository->commit = repository->revision;
    else if (repository->offline)
        repository->commit = cached_commit(repository);
    else
        PIPPIN_TRY(ask_commit(repository));
    if (repository->commit)
        repository->snapshot = pippin_cli_format(cli, "%s/snapshots/%s", repository->folder, repository->commit);
    if (repository->offline && (!repository->commit || !pippin_is_folder(repository->snapshot)))
        return pippin_fail(cli->err, PIPPIN_ERR_IO, "not in the cache at %s, and %s", repository->settings.cache,
                           repository->offline);

    pippin_buffer files = {0};
    bool known = load_tree(repository, &files);
    pippin_status status = PIPPIN_OK;
    if (!known) status = repository->offline ? scan_snapshot(repository, "", 0, &files) : ask_files(repository, &files);
    if (status == PIPPIN_OK) status = pippin_buffer_status(&files, cli->err);
    if (status == PIPPIN_OK) {
        repository->files = pippin_cli_need(pippin_arena_copy(&cli->arena, pippin_buffer_text(&files), files.size));
        repository->file_count = files.size / sizeof *repository->files;
        qsort(repository->files, repository->file_count, sizeof *repository->files, compare_paths);
        if (!known && !repository->offline) save_tree(repository);
    }
    pippin_buffer_free(&files);
    return status;
}

/* A cache that cannot be written still serves what it has. */
void pippin_hub_save_revision(const pippin_hub_repository *repository) {
    pippin_cli *cli = repository->cli;
    const char *commit = repository->commit;
    if (!strcmp(repository->revision, commit)) return;
    const char *known = cached_commit(repository);
    if (known && !strcmp(known, commit)) return;
    if (write_with_folders(cli, ref_path(repository), commit, strlen(commit)) != PIPPIN_OK)
        pippin_cli_note("%s; offline, name the model as %s@%s", cli->err->message, repository->name, commit);
}
