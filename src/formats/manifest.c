#include "formats/manifest.h"

#include "base/file.h"
#include "base/json.h"

static pippin_status find_root(const pippin_json *manifest, const char **out, pippin_error *err) {
    const char *version = pippin_json_string(pippin_json_get(manifest, "fileFormatVersion"));
    if (!version) return pippin_fail(err, PIPPIN_ERR_FORMAT, "fileFormatVersion is missing");
    if (strncmp(version, "1.", 2) != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "file format %.40s is not supported, only 1.x", version);
    const char *root = pippin_json_string(pippin_json_get(manifest, "rootModelIdentifier"));
    if (!root) return pippin_fail(err, PIPPIN_ERR_FORMAT, "rootModelIdentifier is missing");
    const pippin_json *path =
        pippin_json_get(pippin_json_get(pippin_json_get(manifest, "itemInfoEntries"), root), "path");
    if (!(*out = pippin_json_string(path)))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "itemInfoEntries has no path for the root model %.80s", root);
    if (strlen(*out) == path->count && pippin_path_stays_inside(*out)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the model file %.200s lies outside the package", *out);
}

pippin_status pippin_manifest_find_model(pippin_arena *arena, const char *package, const char **out,
                                         pippin_error *err) {
    const char *slash = pippin_ends_with(package, "/") ? "" : "/";
    const char *path = pippin_arena_format(arena, "%s%s" PIPPIN_MANIFEST_NAME, package, slash), *relative;
    if (!path) return pippin_fail_nomem(err);
    const pippin_json *manifest;
    PIPPIN_TRY(pippin_json_read_file(arena, path, &manifest, err));
    pippin_status status = find_root(manifest, &relative, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", path);
    *out = pippin_arena_format(arena, "%s%sData/%s", package, slash, relative);
    return *out ? PIPPIN_OK : pippin_fail_nomem(err);
}
