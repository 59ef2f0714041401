/* A drafter's config.json is a decoder's, with settings of its own in dflash_config or at the top. */
#include <string.h>
#include <strings.h>

#include "checkpoint/drafter.h"
#include "checkpoint/families/family.h"

enum { USUAL_BLOCK = 16, MAX_CONVOLUTION_TAPS = 32, MAX_RANK = 1 << 14, MAX_CANDIDATES = 1024 };

static const char *const ARCHITECTURES[] = {[PIPPIN_DFLASH] = "DFlashDraftModel",
                                            [PIPPIN_DFLASH2] = "DFlash2DraftModel",
                                            [PIPPIN_DSPARK] = pippin_dspark_class};

static const char *architecture_of(const pippin_json *json) {
    const pippin_json *list = pippin_json_get(json, "architectures");
    const char *name = pippin_json_is(list, PIPPIN_JSON_ARRAY) && list->count ? pippin_json_string(list->items) : NULL;
    return name ? name : "";
}

bool pippin_is_drafter_config(const pippin_json *json) {
    return strstr(architecture_of(json), "DFlash") || strstr(architecture_of(json), "DSpark") ||
           pippin_json_get(json, "dflash_config") || pippin_json_get(json, "speculators_model_type");
}

static pippin_status read_family(const pippin_json *json, pippin_drafter_family *family, pippin_error *err) {
    const char *name = architecture_of(json);
    if (!pippin_is_drafter_config(json))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is not the config of a DFlash drafter (DFlashDraftModel)");
    if (pippin_json_get(json, "speculators_model_type"))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "drafters in the speculators layout are not supported");
    while (*name && strcmp(name, ARCHITECTURES[*family]) != 0)
        if (++*family == PIPPIN_COUNT(ARCHITECTURES))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%.80s is not supported, only %s, %s and %s", name,
                               ARCHITECTURES[PIPPIN_DFLASH], ARCHITECTURES[PIPPIN_DFLASH2],
                               ARCHITECTURES[PIPPIN_DSPARK]);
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

static pippin_status read_dflash2(const pippin_keys *keys, pippin_drafter_config *config) {
    config->convolution.taps = config->convolution.group = config->rank = config->candidates = -1;
    PIPPIN_TRY(pippin_read_int(keys, "conv_kernel_size", 1, MAX_CONVOLUTION_TAPS, &config->convolution.taps));
    PIPPIN_TRY(pippin_read_int(keys, "conv_group_size", 1, PIPPIN_MAX_WIDTH, &config->convolution.group));
    PIPPIN_TRY(pippin_read_int(keys, "selector_rank", 1, MAX_RANK, &config->rank));
    PIPPIN_TRY(pippin_read_int(keys, "selector_top_k", 1, MAX_CANDIDATES, &config->candidates));
    if (config->model.hidden % config->convolution.group == 0) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "hidden_size (%d) is not a multiple of conv_group_size (%d)",
                       config->model.hidden, config->convolution.group);
}

static pippin_status read_dspark(const pippin_keys *keys, pippin_drafter_config *config) {
    if (memchr(config->outline.sliding, true, config->outline.layers))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "sliding layers are not supported in DSpark");
    config->shifted = true;
    config->block++;
    config->rank = -1;
    const char *type = "vanilla";
    PIPPIN_TRY(pippin_read_int(keys, "markov_rank", 0, MAX_RANK, &config->rank));
    PIPPIN_TRY(pippin_read_name(keys, "markov_head_type", &type));
    if (config->rank && strcasecmp(type, "vanilla") != 0)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "markov_head_type is %.40s; only vanilla is supported",
                           type);
    PIPPIN_TRY(pippin_read_switch(keys, "enable_confidence_head", &config->confidence));
    PIPPIN_TRY(pippin_read_switch(keys, "confidence_head_with_markov", &config->confidence_sees_previous));
    config->confidence_sees_previous &= config->rank > 0;
    return PIPPIN_OK;
}

static pippin_status read_scales(const pippin_keys *keys, pippin_drafter_config *config) {
    double embedding = 1, logits = 1, cap = 0;
    PIPPIN_TRY(pippin_read_positive(keys, "input_embedding_scale", &embedding));
    PIPPIN_TRY(pippin_read_positive(keys, "output_multiplier", &logits));
    PIPPIN_TRY(pippin_read_unless_zero(keys, "final_logit_softcapping", &cap));
    config->embedding_scale = (float)embedding;
    config->logit_scale = (float)logits;
    config->logit_cap = (float)cap;
    return PIPPIN_OK;
}

static pippin_status read_config(pippin_arena *arena, const pippin_json *json, pippin_drafter_config *config,
                                 pippin_error *err) {
    *config = (pippin_drafter_config){.block = USUAL_BLOCK, .mask_token = -1};
    const pippin_keys *keys = &(pippin_keys){{pippin_json_get(json, "dflash_config"), json}, err};
    PIPPIN_TRY(read_family(json, &config->family, err));
    PIPPIN_TRY(pippin_family_read(pippin_dflash_family, arena, json, &config->model, err));
    if (config->model.rope.scaling == PIPPIN_ROPE_YARN || config->model.rope.scaling == PIPPIN_ROPE_LONG)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the RoPE types yarn and longrope are not supported in a drafter");
    PIPPIN_TRY(read_attention(json, keys, config));
    /* The reference would space missing taps evenly, which is wrong for most published drafters. */
    PIPPIN_TRY(pippin_outline_read_taps(pippin_look_up(keys, "target_layer_ids"), -(config->family == PIPPIN_DSPARK),
                                        &config->outline, err));
    PIPPIN_TRY(pippin_read_int(keys, "block_size", 2, INT32_MAX - 1, &config->block));
    PIPPIN_TRY(pippin_read_int(keys, "mask_token_id", 0, config->model.vocabulary - 1, &config->mask_token));
    PIPPIN_TRY(pippin_read_int(keys, "num_target_layers", 1, PIPPIN_MAX_LAYERS, &config->target_layers));
    if (config->family == PIPPIN_DFLASH2) PIPPIN_TRY(read_dflash2(keys, config));
    if (config->family == PIPPIN_DSPARK) PIPPIN_TRY(read_dspark(keys, config));
    return read_scales(keys, config);
}

pippin_status pippin_drafter_check_bundled(const pippin_drafter_config *config, const char *path, pippin_error *err) {
    if (config->family == PIPPIN_DFLASH) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: a bundle cannot hold a %s; give its checkpoint to --draft",
                       path, ARCHITECTURES[config->family]);
}

pippin_status pippin_drafter_config_read(pippin_arena *arena, const pippin_json *json, const char *path,
                                         pippin_drafter_config *out, pippin_error *err) {
    pippin_status status = read_config(arena, json, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}
