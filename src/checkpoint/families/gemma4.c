/* Gemma 3 with larger heads in its full layers, layers that share keys and values, and an embedding for each layer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/families/family.h"

enum { PERIOD = 6, FULL_HEAD_SIZE = 512 };

static pippin_status read_head_sizes(const pippin_keys *keys, const char *size_key, const char *heads_key,
                                     pippin_layer *layer) {
    PIPPIN_TRY(pippin_read_int(keys, size_key, 2, PIPPIN_MAX_HEAD_SIZE, &layer->head_size));
    if (heads_key) PIPPIN_TRY(pippin_read_int(keys, heads_key, 1, PIPPIN_MAX_HEADS, &layer->kv_heads));
    if (layer->head_size % 2) return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is odd", size_key);
    if (layer->heads % layer->kv_heads == 0) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "num_attention_heads is not a multiple of %s", heads_key);
}

static pippin_status read_overrides(const pippin_json *all, pippin_model_config *model, pippin_error *err) {
    if (all->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "per_layer_config is not an object");
    for (const pippin_json_member *entry = all->members; entry < all->members + all->count; entry++) {
        char *end;
        long index = strtol(entry->key, &end, 10);
        if (end == entry->key || *end || index < 0 || index >= model->layer_count ||
            entry->value.kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "per_layer_config: %.80s is not a layer with its settings",
                               entry->key);
        for (size_t i = 0; i < entry->value.count; i++) {
            const char *key = entry->value.members[i].key;
            if (strcmp(key, "head_dim") != 0 && strcmp(key, "num_key_value_heads") != 0)
                return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "per_layer_config: %.80s is not supported", key);
        }
        PIPPIN_TRY(read_head_sizes(&(pippin_keys){{&entry->value}, err}, "head_dim", "num_key_value_heads",
                                   &model->layers[index]));
    }
    return PIPPIN_OK;
}

/* Newer files list the full layers' sizes in per_layer_config. */
static pippin_status read_full_layers(const pippin_keys *keys, pippin_model_config *model) {
    bool keys_are_values = false;
    PIPPIN_TRY(pippin_read_switch(keys, "attention_k_eq_v", &keys_are_values));
    for (pippin_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        if (layer->type != PIPPIN_FULL_ATTENTION) continue;
        if (keys_are_values) layer->modules.value = NULL;
        if (!pippin_is_absent(keys, "per_layer_config")) continue;
        layer->head_size = FULL_HEAD_SIZE;
        PIPPIN_TRY(
            read_head_sizes(keys, "global_head_dim", keys_are_values ? "num_global_key_value_heads" : NULL, layer));
    }
    const pippin_json *overrides = pippin_look_up(keys, "per_layer_config");
    return overrides ? read_overrides(overrides, model, keys->err) : PIPPIN_OK;
}

static pippin_status read_rope_of(const pippin_keys *keys, const pippin_layer *layer, pippin_model_config *model) {
    bool full = layer->type == PIPPIN_FULL_ATTENTION;
    const char *type = full ? "full_attention" : "sliding_attention";
    pippin_rope_config *rope = full ? &model->rope : &model->sliding_rope;
    pippin_rope_source source = {.own.err = keys->err, .head_size = layer->head_size};
    PIPPIN_TRY(pippin_find_rope_of(keys, type, &source.own.objects[0]));
    bool given = pippin_look_up(keys, "rope_parameters");
    if (given && !pippin_look_up(&source.own, "rope_theta"))
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "rope_parameters has no rope_theta for %s", type);
    PIPPIN_TRY(pippin_read_rope(&source, model, rope));
    if (full && !given) rope->still = rope->size / 2 - rope->size / 8; /* Proportional, with a quarter turning. */
    return PIPPIN_OK;
}

/* The first layer of a type stands for all. */
static pippin_status read_by_type(const pippin_keys *keys, pippin_model_config *model) {
    const pippin_layer *first[2] = {0};
    for (const pippin_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        const pippin_layer **like = &first[layer->type == PIPPIN_SLIDING_ATTENTION];
        if (!*like && layer->shares_kv)
            return pippin_fail(keys->err, PIPPIN_ERR_FORMAT,
                               "num_kv_shared_layers leaves layer %td no earlier one of its type",
                               layer - model->layers);
        if (!*like) PIPPIN_TRY(read_rope_of(keys, *like = layer, model));
        if (layer->head_size != (*like)->head_size || layer->kv_heads != (*like)->kv_heads)
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                               "per_layer_config: layers of one type with different sizes are not supported");
    }
    return PIPPIN_OK;
}

static pippin_status read_model(const pippin_keys *keys, pippin_model_config *model) {
    if (pippin_is_in_use(pippin_look_up(keys, "enable_moe_block")))
        return pippin_refuse_experts("enable_moe_block", keys->err);
    const char *bidirectional = "vision"; /* Which leaves text causal. */
    PIPPIN_TRY(pippin_read_name(keys, "use_bidirectional_attention", &bidirectional));
    if (strcmp(bidirectional, "vision") != 0)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "use_bidirectional_attention is not supported for text");
    if (pippin_is_in_use(pippin_look_up(keys, "rope_scaling")))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                           "rope_scaling is not supported for gemma4; use rope_parameters");
    PIPPIN_TRY(pippin_read_outer_tie(keys, model));
    PIPPIN_TRY(pippin_read_unless_zero(keys, "final_logit_softcapping", &model->logit_cap));
    model->embedding_scale = sqrt(model->hidden);
    PIPPIN_TRY(pippin_read_int(keys, "hidden_size_per_layer_input", 0, PIPPIN_MAX_WIDTH / model->layer_count,
                               &model->layer_inputs.width));
    if (!model->layer_inputs.width) return PIPPIN_OK;
    return pippin_read_int(keys, "vocab_size_per_layer_input", model->vocabulary, PIPPIN_MAX_WIDTH,
                           &model->layer_inputs.vocabulary);
}

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(read_model(keys, model));
    int32_t shared = 0;
    bool double_wide = false;
    PIPPIN_TRY(pippin_read_int(keys, "num_kv_shared_layers", 0, model->layer_count - 1, &shared));
    PIPPIN_TRY(pippin_read_switch(keys, "use_double_wide_mlp", &double_wide));
    PIPPIN_TRY(pippin_read_switch(keys, "attention_bias", &layer.output_bias));
    layer.qkv_bias = layer.output_bias;
    PIPPIN_TRY(pippin_read_window(keys, &layer));
    PIPPIN_TRY(pippin_read_periodic_layers(keys, layer, PERIOD, PIPPIN_SLIDING_ATTENTION, model));
    for (int32_t i = model->layer_count - shared; i < model->layer_count; i++) {
        model->layers[i].shares_kv = true;
        if (double_wide) model->layers[i].mlp_width *= 2;
    }
    model->layers[model->layer_count - 1].type = PIPPIN_FULL_ATTENTION;
    PIPPIN_TRY(read_full_layers(keys, model));
    return read_by_type(keys, model);
}

const pippin_family pippin_gemma4 = {
    .classes = {"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration", "Gemma4TextModel", "Gemma4Model"},
    .other_model_type = "gemma4_text",
    .keys = {.activation = "hidden_activation"},
    .honoured = {"num_kv_shared_layers", "per_layer_config"},
    .reads_rope = true,
    .model = {.model_type = "gemma4",
              .vocabulary = 262144,
              .hidden = 2304,
              .layer_count = 30,
              .max_positions = 131072,
              .rope.theta = 1e6,
              .activation = PIPPIN_GELU_TANH,
              .tied = true,
              .stream_scale = PIPPIN_GEMMA_STREAM_SCALE,
              .layer_inputs = {.width = 256, .vocabulary = 262144},
              .modules = {PIPPIN_MODEL_MODULES, .ignored = {"model.vision_tower.", "model.embed_vision.",
                                                            "model.audio_tower.", "model.embed_audio."}}},
    .layer = {.heads = 8,
              .kv_heads = 4,
              .head_size = 256,
              .window = 512,
              .mlp_width = 9216,
              .score_scale = 1,
              .value_norm = true,
              .modules = {PIPPIN_POST_NORM_MODULES, PIPPIN_QK_NORM_MODULES, .scalar = "layer_scalar"}},
    .read = read_layers};
