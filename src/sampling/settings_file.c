#include "sampling/settings_file.h"

#include "base/file.h"

pippin_status pippin_settings_file_read(pippin_arena *arena, const char *folder, const char *name,
                                        pippin_settings_file *out, pippin_error *err) {
    *out = (pippin_settings_file){.path = pippin_arena_format(arena, "%s/%s", folder, name)};
    if (!out->path) return pippin_fail_nomem(err);
    if (!pippin_is_file(out->path)) return PIPPIN_OK;
    PIPPIN_TRY(pippin_json_read_file(arena, out->path, &out->json, err));
    if (out->json->kind == PIPPIN_JSON_OBJECT) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", out->path);
}

pippin_status pippin_generation_settings_read(pippin_arena *arena, const char *folder, pippin_settings_file *out,
                                              pippin_error *err) {
    PIPPIN_TRY(pippin_settings_file_read(arena, folder, PIPPIN_GENERATION_CONFIG_NAME, out, err));
    return out->json ? PIPPIN_OK : pippin_settings_file_read(arena, folder, "config.json", out, err);
}

const pippin_json *pippin_setting(const pippin_settings_file *file, const char *key) {
    const pippin_json *value = pippin_json_get(file->json, key);
    if (!pippin_json_is_set(value)) value = pippin_json_get(pippin_json_get(file->json, "text_config"), key);
    return pippin_json_is_set(value) ? value : NULL;
}

pippin_json pippin_setting_list(const pippin_settings_file *file, const char *key) {
    const pippin_json *value = pippin_setting(file, key);
    if (pippin_json_is(value, PIPPIN_JSON_ARRAY)) return *value;
    return (pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = value != NULL, .items = value};
}
