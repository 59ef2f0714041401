#include "text/side_files.h"

#include "base/file.h"

pippin_status pippin_side_file_read(pippin_arena *arena, const char *folder, const char *name, const pippin_json **out,
                                    pippin_error *err) {
    *out = NULL;
    const char *path = pippin_arena_format(arena, "%s/%s", folder, name);
    if (!path) return pippin_fail_nomem(err);
    if (!pippin_is_file(path)) return PIPPIN_OK;
    PIPPIN_TRY(pippin_json_read_file(arena, path, out, err));
    if (pippin_json_is(*out, PIPPIN_JSON_OBJECT)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: expected a JSON object", path);
}

pippin_status pippin_side_files_read(pippin_arena *arena, const char *folder, pippin_side_files *out,
                                     pippin_error *err) {
    *out = (pippin_side_files){0};
    PIPPIN_TRY(pippin_side_file_read(arena, folder, "tokenizer_config.json", &out->config, err));
    /* The other two are older, and count only beside a config of the older kind. */
    if (pippin_json_get(out->config, "added_tokens_decoder")) return PIPPIN_OK;
    PIPPIN_TRY(pippin_side_file_read(arena, folder, "special_tokens_map.json", &out->special_tokens, err));
    return pippin_side_file_read(arena, folder, "added_tokens.json", &out->added_tokens, err);
}

const pippin_json *pippin_named_token(const pippin_side_files *files, const char *name) {
    const pippin_json *token = pippin_json_get(files->special_tokens, name);
    if (!token) token = pippin_json_get(files->config, name);
    return token ? token : pippin_json_get(files->defaults, name);
}

const pippin_json *pippin_token_content(const pippin_json *token) {
    if (pippin_json_is(token, PIPPIN_JSON_OBJECT)) token = pippin_json_get(token, "content");
    return pippin_json_is(token, PIPPIN_JSON_STRING) ? token : NULL;
}
