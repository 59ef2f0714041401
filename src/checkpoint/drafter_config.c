/* A drafter's config.json is a decoder's, with settings of its own in dflash_config or at the top. */
#include <string.h>

#include "checkpoint/drafter.h"
#include "checkpoint/families/family.h"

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

static pippin_status check_kind(const pippin_json *json, pippin_error *err) {
    const char *name = architecture_of(json);
    if (!pippin_is_drafter_config(json))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is not the config of a DFlash drafter (DFlashDraftModel)");
    if (pippin_json_get(json, "speculators_model_type"))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "drafters in the speculators layout are not supported");
    if (*name && strcmp(name, "DFlashDraftModel") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%.80s is not supported, only DFlashDraftModel", name);
    const char *type = pippin_json_string(pippin_json_get(json, "model_type"));
    const char *wanted = pippin_dflash_family->model.model_type;
    if (type && !strcmp(type, wanted)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a drafter's model_type is %s, whatever its target's", wanted);
}

static pippin_status read_attention(const pippin_json *json, const pippin_keys *keys, pippin_drafter_config *config) {
    const pippin_layer *layers = config->model.layers;
    config->outline.layers = (size_t)config->model.layer_count;
    if (config->outline.layers > PIPPIN_BUNDLE_MAX_LAYERS)
        return pippin_fail(keys->err, PIPPIN_ERR_LIMIT, "a drafter has at most %d layers", PIPPIN_BUNDLE_MAX_LAYERS);
    config->lists_layer_types = pippin_look_up(keys, "layer_types");
    PIPPIN_TRY(pippin_read_layer_types(keys, PIPPIN_SLIDING_ATTENTION, &config->model));
    for (size_t i = 0; i < config->outline.layers; i++)
        config->outline.sliding[i] = layers[i].type == PIPPIN_SLIDING_ATTENTION;
    /* With the window switched off, a sliding layer is still causal. */
    config->sliding_window = layers->window ? layers->window : INT32_MAX;

    const pippin_json *causal = pippin_json_get(json, "is_causal");
    if (!pippin_json_is_set(causal)) causal = pippin_look_up(keys, "causal");
    if (causal && causal->kind != PIPPIN_JSON_BOOL)
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "is_causal is neither true nor false");
    config->causal[false] = causal && causal->boolean;
    config->causal[true] = !causal || causal->boolean;
    return PIPPIN_OK;
}

static pippin_status read_config(pippin_arena *arena, const pippin_json *json, pippin_drafter_config *config,
                                 pippin_error *err) {
    *config = (pippin_drafter_config){.block = USUAL_BLOCK, .mask_token = -1};
    const pippin_keys *keys = &(pippin_keys){{pippin_json_get(json, "dflash_config"), json}, err};
    PIPPIN_TRY(check_kind(json, err));
    PIPPIN_TRY(pippin_family_read(pippin_dflash_family, arena, json, &config->model, err));
    if (config->model.rope.scaling == PIPPIN_ROPE_YARN || config->model.rope.scaling == PIPPIN_ROPE_LONG)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the RoPE types yarn and longrope are not supported in a drafter");
    PIPPIN_TRY(read_attention(json, keys, config));
    /* The reference would space missing taps evenly, which is wrong for most published drafters. */
    PIPPIN_TRY(pippin_outline_read_taps(pippin_look_up(keys, "target_layer_ids"), &config->outline, err));
    PIPPIN_TRY(pippin_read_int(keys, "block_size", 2, INT32_MAX, &config->block));
    PIPPIN_TRY(pippin_read_int(keys, "mask_token_id", 0, config->model.vocabulary - 1, &config->mask_token));
    PIPPIN_TRY(pippin_read_int(keys, "num_target_layers", 1, PIPPIN_MAX_LAYERS, &config->target_layers));
    /* A draft is the largest logit, which neither a positive multiplier nor final_logit_softcapping changes. */
    PIPPIN_TRY(pippin_read_positive(keys, "output_multiplier", &(double){1}));
    double scale = 1;
    PIPPIN_TRY(pippin_read_positive(keys, "input_embedding_scale", &scale));
    config->embedding_scale = (float)scale;
    return PIPPIN_OK;
}

pippin_status pippin_drafter_config_read(pippin_arena *arena, const pippin_json *json, const char *path,
                                         pippin_drafter_config *out, pippin_error *err) {
    pippin_status status = read_config(arena, json, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
