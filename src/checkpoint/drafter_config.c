/* A drafter's config.json is a Qwen3 decoder's, with settings of its own in dflash_config or at the top. */
#include <float.h>
#include <string.h>

#include "checkpoint/drafter.h"

enum { USUAL_BLOCK = 16 };

static const char *architecture_of(const pippin_json *json) {
    const pippin_json *list = pippin_json_get(json, "architectures");
    const char *name = pippin_json_is(list, PIPPIN_JSON_ARRAY) && list->count ? pippin_json_string(list->items) : NULL;
    return name ? name : "";
}

bool pippin_is_drafter_config(const pippin_json *json) {
    return !strncmp(architecture_of(json), "DFlash", strlen("DFlash")) || pippin_json_get(json, "dflash_config") ||
           pippin_json_get(json, "speculators_model_type");
}

static const pippin_json *setting(const pippin_json *json, const char *key) {
    const pippin_json *value = pippin_json_get(pippin_json_get(json, "dflash_config"), key);
    if (!pippin_json_is_set(value)) value = pippin_json_get(json, key);
    return pippin_json_is_set(value) ? value : NULL;
}

/* `*out` comes in as the default, or as -1 where there is none. */
static pippin_status read_int(const pippin_json *json, const char *key, int32_t low, int32_t high, int32_t *out,
                              pippin_error *err) {
    const pippin_json *value = setting(json, key);
    if (!value) return *out < 0 ? pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is missing", key) : PIPPIN_OK;
    int64_t number;
    if (!pippin_json_int(value, &number) || number < low || number > high)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an integer from %d to %d", key, low, high);
    *out = (int32_t)number;
    return PIPPIN_OK;
}

static pippin_status read_factor(const pippin_json *json, const char *key, float *out, pippin_error *err) {
    double factor = 1;
    const pippin_json *value = setting(json, key);
    if (value && !(pippin_json_number(value, &factor) && factor >= FLT_MIN && factor <= FLT_MAX))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not a positive number", key);
    *out = (float)factor;
    return PIPPIN_OK;
}

static pippin_status check_kind(const pippin_json *json, pippin_error *err) {
    const char *name = architecture_of(json);
    if (!pippin_is_drafter_config(json))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is not the config of a DFlash drafter (DFlashDraftModel)");
    if (pippin_json_get(json, "speculators_model_type"))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "drafters in the speculators layout are not supported");
    if (*name && strcmp(name, "DFlashDraftModel") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%.80s is not supported, only DFlashDraftModel", name);
    return PIPPIN_OK;
}

/* The decoder's reader gets the config without the keys for which it would refuse a drafter. */
static pippin_status read_decoder_part(const pippin_json *json, pippin_model_config *out, pippin_error *err) {
    pippin_buffer members = {0};
    for (size_t i = 0; i < json->count; i++) {
        const char *key = json->members[i].key;
        if (strcmp(key, "architectures") != 0 && strcmp(key, "layer_types") != 0 &&
            strcmp(key, "use_sliding_window") != 0 && strcmp(key, "is_causal") != 0)
            pippin_buffer_add(&members, &json->members[i], sizeof *json->members);
    }
    pippin_json rest = {PIPPIN_JSON_OBJECT, members.size / sizeof *json->members, .members = (void *)members.data};
    pippin_status status = members.failed ? pippin_fail_nomem(err) : pippin_model_config_read(&rest, out, err);
    pippin_buffer_free(&members);
    if (status != PIPPIN_OK || !strcmp(out->family, "qwen3")) return status;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a drafter's model_type is qwen3, whatever its target's");
}

static pippin_status read_attention(const pippin_json *json, pippin_drafter_config *config, pippin_error *err) {
    size_t layers = config->outline.layers = (size_t)config->model.layers;
    if (layers > PIPPIN_BUNDLE_MAX_LAYERS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a drafter has at most %d layers", PIPPIN_BUNDLE_MAX_LAYERS);
    const pippin_json *types = setting(json, "layer_types");
    config->lists_layer_types = types;
    if (types && (types->kind != PIPPIN_JSON_ARRAY || types->count != layers))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "layer_types is not a list of %zu names", layers);
    for (size_t i = 0; types && i < layers; i++)
        PIPPIN_TRY(pippin_outline_read_layer(&types->items[i], i, &config->outline, err));
    pippin_window_config window;
    PIPPIN_TRY(pippin_window_config_read(json, &window, err));
    for (size_t i = 0; !types && i < layers; i++)
        config->outline.sliding[i] = window.size && (int64_t)i >= window.first_layer;
    /* With the window switched off, a sliding layer is still causal. */
    config->sliding_window = window.size ? window.size : INT32_MAX;

    const pippin_json *causal = pippin_json_get(json, "is_causal");
    if (!pippin_json_is_set(causal)) causal = setting(json, "causal");
    if (causal && causal->kind != PIPPIN_JSON_BOOL)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "is_causal is neither true nor false");
    config->causal[false] = causal && causal->boolean;
    config->causal[true] = !causal || causal->boolean;
    return PIPPIN_OK;
}

static pippin_status read_config(const pippin_json *json, pippin_drafter_config *config, pippin_error *err) {
    *config = (pippin_drafter_config){.block = USUAL_BLOCK, .mask_token = -1};
    PIPPIN_TRY(check_kind(json, err));
    PIPPIN_TRY(read_decoder_part(json, &config->model, err));
    PIPPIN_TRY(read_attention(json, config, err));
    /* The reference would space missing taps evenly, which is wrong for most published drafters. */
    PIPPIN_TRY(pippin_outline_read_taps(setting(json, "target_layer_ids"), &config->outline, err));
    PIPPIN_TRY(read_int(json, "block_size", 2, INT32_MAX, &config->block, err));
    PIPPIN_TRY(read_int(json, "mask_token_id", 0, config->model.vocabulary - 1, &config->mask_token, err));
    PIPPIN_TRY(read_int(json, "num_target_layers", 1, PIPPIN_MAX_LAYERS, &config->target_layers, err));
    /* A draft is the largest logit, which neither a positive multiplier nor final_logit_softcapping changes. */
    PIPPIN_TRY(read_factor(json, "output_multiplier", &(float){0}, err));
    return read_factor(json, "input_embedding_scale", &config->embedding_scale, err);
}

pippin_status pippin_drafter_config_read(const pippin_json *json, const char *path, pippin_drafter_config *out,
                                         pippin_error *err) {
    pippin_status status = read_config(json, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
