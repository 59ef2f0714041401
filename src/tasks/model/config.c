#include "tasks/model/config.h"

#include <float.h>

#include "base/file.h"
#include "base/json.h"

bool pippin_generation_config_stops(const pippin_generation_config *config, int32_t id) {
    for (size_t i = 0; i < config->stop_count; i++)
        if (config->stop_ids[i] == id) return true;
    return false;
}

static pippin_status add_stop_id(pippin_generation_config *config, int64_t id, pippin_error *err) {
    if (id < 0 || id > INT32_MAX || pippin_generation_config_stops(config, (int32_t)id)) return PIPPIN_OK;
    if (config->stop_count == PIPPIN_MAX_STOP_IDS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "more than %d stop ids", PIPPIN_MAX_STOP_IDS);
    config->stop_ids[config->stop_count++] = (int32_t)id;
    return PIPPIN_OK;
}

static pippin_status add_stop_ids(pippin_generation_config *config, const pippin_json *object, pippin_error *err) {
    const pippin_json *ids = pippin_json_get(object, "eos_token_id");
    if (!pippin_json_is_set(ids)) return PIPPIN_OK;
    bool list = ids->kind == PIPPIN_JSON_ARRAY;
    for (size_t i = 0; i < (list ? ids->count : 1); i++) {
        int64_t id;
        if (!pippin_json_int(list ? &ids->items[i] : ids, &id))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "eos_token_id is neither an integer nor a list of them");
        PIPPIN_TRY(add_stop_id(config, id, err));
    }
    return PIPPIN_OK;
}

static pippin_status read_number(const pippin_json *object, const char *key, double low, double high, double *out,
                                 pippin_error *err) {
    const pippin_json *value = pippin_json_get(object, key);
    if (!pippin_json_is_set(value) || (pippin_json_number(value, out) && *out >= low && *out <= high)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not a number from %g to %g", key, low, high);
}

static pippin_status read_generation(pippin_generation_config *config, const pippin_json *json,
                                     const pippin_tokenizer *tokenizer, pippin_error *err) {
    (void)tokenizer;
    bool sample = false; /* Without it transformers is greedy, whatever the temperature. */
    double temperature = 1, top_k = config->top_k;
    pippin_json_bool(pippin_json_get(json, "do_sample"), &sample);
    PIPPIN_TRY(read_number(json, "temperature", 0, FLT_MAX, &temperature, err));
    PIPPIN_TRY(read_number(json, "top_k", -1, INT32_MAX, &top_k, err));
    PIPPIN_TRY(read_number(json, "top_p", 0, 1, &config->top_p, err));
    PIPPIN_TRY(read_number(json, "min_p", 0, 1, &config->min_p, err));
    PIPPIN_TRY(read_number(json, "repetition_penalty", FLT_MIN, FLT_MAX, &config->repetition_penalty, err));
    config->temperature = sample ? temperature : 0;
    config->top_k = top_k < 0 ? 0 : (int32_t)top_k;
    return add_stop_ids(config, json, err);
}

static pippin_status read_model(pippin_generation_config *config, const pippin_json *json,
                                const pippin_tokenizer *tokenizer, pippin_error *err) {
    (void)tokenizer;
    PIPPIN_TRY(add_stop_ids(config, json, err));
    return add_stop_ids(config, pippin_json_get(json, "text_config"), err);
}

static pippin_status read_tokenizer(pippin_generation_config *config, const pippin_json *json,
                                    const pippin_tokenizer *tokenizer, pippin_error *err) {
    const pippin_json *token = pippin_json_get(json, "eos_token");
    if (pippin_json_is(token, PIPPIN_JSON_OBJECT)) token = pippin_json_get(token, "content");
    if (!tokenizer || !pippin_json_is(token, PIPPIN_JSON_STRING)) return PIPPIN_OK;
    return add_stop_id(config, pippin_tokenizer_token_id(tokenizer, token->text, token->count), err);
}

static const struct {
    const char *name;
    pippin_status (*read)(pippin_generation_config *, const pippin_json *, const pippin_tokenizer *, pippin_error *);
} files[] = {
    {"generation_config.json", read_generation},
    {"config.json", read_model},
    {"tokenizer_config.json", read_tokenizer},
};

pippin_status pippin_generation_config_read(pippin_generation_config *config, const char *folder,
                                            const pippin_tokenizer *tokenizer, pippin_error *err) {
    pippin_arena arena = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < PIPPIN_COUNT(files) && status == PIPPIN_OK; i++) {
        const char *path = pippin_arena_format(&arena, "%s/%s", folder, files[i].name);
        const pippin_json *json;
        if (path && !pippin_is_file(path)) continue;
        status = path ? pippin_json_read_file(&arena, path, &json, err) : pippin_fail_nomem(err);
        if (status != PIPPIN_OK) break;
        status = files[i].read(config, json, tokenizer, err);
        if (status != PIPPIN_OK) pippin_error_prepend(err, "%s", path);
    }
    pippin_arena_free(&arena);
    return status;
}
