#include "sampling/stop_ids.h"

bool pippin_stop_ids_have(const pippin_stop_ids *stops, int32_t id) {
    for (size_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id) return true;
    return false;
}

static pippin_status add(pippin_stop_ids *stops, int64_t id, const pippin_settings_file *file, pippin_error *err) {
    if (id < 0 || id > INT32_MAX || pippin_stop_ids_have(stops, (int32_t)id)) return PIPPIN_OK;
    if (stops->count == PIPPIN_MAX_STOP_IDS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: more than %d stop ids", file->path, PIPPIN_MAX_STOP_IDS);
    stops->ids[stops->count++] = (int32_t)id;
    return PIPPIN_OK;
}

pippin_status pippin_stop_ids_add(pippin_stop_ids *stops, const pippin_settings_file *file, const char *key,
                                  pippin_error *err) {
    pippin_json ids = pippin_setting_list(file, key);
    for (size_t i = 0; i < ids.count; i++) {
        int64_t id;
        if (!pippin_json_int(&ids.items[i], &id))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: %s is neither an integer nor a list of them", file->path,
                               key);
        PIPPIN_TRY(add(stops, id, file, err));
    }
    return PIPPIN_OK;
}

static int32_t id_of(const pippin_tokenizer *tokenizer, const pippin_json *token) {
    if (pippin_json_is(token, PIPPIN_JSON_OBJECT)) token = pippin_json_get(token, "content");
    if (!pippin_json_is(token, PIPPIN_JSON_STRING)) return -1;
    return pippin_tokenizer_token_id(tokenizer, token->text, token->count);
}

static pippin_status add_named_tokens(pippin_arena *arena, pippin_stop_ids *stops, const char *folder,
                                      const pippin_settings_file *generation, const pippin_tokenizer *tokenizer,
                                      pippin_error *err) {
    pippin_settings_file config, map = {0};
    PIPPIN_TRY(pippin_settings_file_read(arena, folder, "tokenizer_config.json", &config, err));
    if (!pippin_setting(&config, "added_tokens_decoder")) /* Only then does transformers read the older file. */
        PIPPIN_TRY(pippin_settings_file_read(arena, folder, "special_tokens_map.json", &map, err));
    const pippin_settings_file *file = pippin_setting(&map, "eos_token") ? &map : &config;
    PIPPIN_TRY(add(stops, id_of(tokenizer, pippin_setting(file, "eos_token")), file, err));

    /* A special token gives no text, so as a stop string it would never be found. */
    pippin_json strings = pippin_setting_list(generation, "stop_strings");
    for (size_t i = 0; i < strings.count; i++) {
        int32_t id = id_of(tokenizer, &strings.items[i]);
        if (id >= 0 && pippin_tokenizer_is_special(tokenizer, id)) PIPPIN_TRY(add(stops, id, generation, err));
    }
    return PIPPIN_OK;
}

static pippin_status read_files(pippin_arena *arena, pippin_stop_ids *stops, const char *folder,
                                const pippin_tokenizer *tokenizer, pippin_error *err) {
    pippin_settings_file file;
    PIPPIN_TRY(pippin_generation_settings_read(arena, folder, &file, err));
    PIPPIN_TRY(pippin_stop_ids_add(stops, &file, "eos_token_id", err));
    if (tokenizer) PIPPIN_TRY(add_named_tokens(arena, stops, folder, &file, tokenizer, err));
    if (stops->count) return PIPPIN_OK;
    /* Beside a generation_config.json, config.json's id is often stale. It is still better than never stopping. */
    PIPPIN_TRY(pippin_settings_file_read(arena, folder, "config.json", &file, err));
    return pippin_stop_ids_add(stops, &file, "eos_token_id", err);
}

pippin_status pippin_stop_ids_read(pippin_stop_ids *stops, const char *folder, const pippin_tokenizer *tokenizer,
                                   pippin_error *err) {
    pippin_arena arena = {0};
    pippin_status status = read_files(&arena, stops, folder, tokenizer, err);
    pippin_arena_free(&arena);
    return status;
}
