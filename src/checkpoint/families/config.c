#include "checkpoint/families/config.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/families/family.h"

/* Keys that make transformers compute another model, unless they are null, false, 0 or empty. */
static const struct {
    const char *key, *what;
} refused_keys[] = {
    {"attention_chunk_size", "chunked attention is"},
    {"configuration_files", "a config per version of transformers is"},
    {"is_encoder_decoder", "encoder-decoder models are"},
    {"num_kv_shared_layers", "layers that share a KV cache are"},
    {"per_layer_config", "settings per layer are"},
    {"transformers_weights", "weights under another name are"},
};

static bool honours(const pippin_family *family, const char *key) {
    for (size_t i = 0; i < PIPPIN_COUNT(family->honoured) && family->honoured[i]; i++)
        if (!strcmp(key, family->honoured[i])) return true;
    return false;
}

static pippin_status check_refused_keys(const pippin_family *family, const pippin_keys *keys) {
    for (size_t i = 0; i < PIPPIN_COUNT(refused_keys); i++)
        if (pippin_is_in_use(pippin_look_up(keys, refused_keys[i].key)) && !honours(family, refused_keys[i].key))
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s is set, and %s not supported",
                               refused_keys[i].key, refused_keys[i].what);
    return PIPPIN_OK;
}

static pippin_status read_heads(const pippin_keys *keys, int32_t hidden, pippin_layer *layer) {
    PIPPIN_TRY(pippin_read_int(keys, "num_attention_heads", 1, PIPPIN_MAX_HEADS, &layer->heads));
    /* A null switches GQA off. */
    if (!layer->kv_heads || layer->heads % layer->kv_heads || !pippin_is_absent(keys, "num_key_value_heads"))
        layer->kv_heads = layer->heads;
    PIPPIN_TRY(pippin_read_int(keys, "num_key_value_heads", 1, PIPPIN_MAX_HEADS, &layer->kv_heads));
    if (layer->heads % layer->kv_heads)
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT,
                           "num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", layer->heads,
                           layer->kv_heads);
    if (!layer->head_size) layer->head_size = hidden / layer->heads;
    PIPPIN_TRY(pippin_read_int(keys, "head_dim", 1, PIPPIN_MAX_HEAD_SIZE, &layer->head_size));
    if (layer->head_size && layer->head_size % 2 == 0 && layer->head_size <= PIPPIN_MAX_HEAD_SIZE) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "head_dim is %d, but must be even and from 2 to %d",
                       layer->head_size, PIPPIN_MAX_HEAD_SIZE);
}

void pippin_fill_layers(pippin_model_config *model, pippin_layer layer) {
    for (int32_t i = 0; i < model->layer_count; i++) model->layers[i] = layer;
}

pippin_status pippin_read_layer_types(const pippin_keys *keys, pippin_layer_type other, pippin_model_config *model) {
    static const char *const names[] = {"full_attention", "sliding_attention", "linear_attention", "conv"};
    const pippin_json *types = pippin_look_up(keys, "layer_types");
    if (types && (types->kind != PIPPIN_JSON_ARRAY || types->count != (size_t)model->layer_count))
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "layer_types is not a list of %d names", model->layer_count);
    for (int32_t i = 0; types && i < model->layer_count; i++) {
        const char *name = pippin_json_string(&types->items[i]);
        if (name && !strcmp(name, "attention")) name = names[PIPPIN_FULL_ATTENTION];
        model->layers[i].type = name && !strcmp(name, names[other]) ? other : PIPPIN_FULL_ATTENTION;
        if (!name || strcmp(name, names[model->layers[i].type]) != 0)
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "layer_types: layer %d has %.80s, not %s%s%s", i,
                               name ? name : "no name", names[PIPPIN_FULL_ATTENTION], other ? " or " : "",
                               other ? names[other] : "");
    }
    return PIPPIN_OK;
}

pippin_status pippin_read_periodic_layers(const pippin_keys *keys, pippin_layer layer, int32_t period,
                                          pippin_layer_type other, pippin_model_config *model) {
    pippin_fill_layers(model, layer);
    for (int32_t i = 0; i < model->layer_count; i++)
        model->layers[i].type = (i + 1) % period ? other : PIPPIN_FULL_ATTENTION;
    return pippin_read_layer_types(keys, other, model);
}

pippin_status pippin_read_window(const pippin_keys *keys, pippin_layer *layer) {
    if (!pippin_is_absent(keys, "sliding_window")) layer->window = 0;
    PIPPIN_TRY(pippin_read_int(keys, "sliding_window", 1, INT32_MAX, &layer->window));
    layer->type = layer->window ? PIPPIN_SLIDING_ATTENTION : PIPPIN_FULL_ATTENTION;
    return PIPPIN_OK;
}

pippin_status pippin_read_windowed_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    PIPPIN_TRY(pippin_read_window(keys, &layer));
    pippin_fill_layers(model, layer);
    PIPPIN_TRY(pippin_read_layer_types(keys, PIPPIN_SLIDING_ATTENTION, model));
    /* transformers' KV cache would follow the list, and its mask would not. */
    for (int32_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].type != layer.type)
            return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "layer_types: layer %d contradicts sliding_window", i);
    return PIPPIN_OK;
}

pippin_status pippin_read_outer_tie(const pippin_keys *keys, pippin_model_config *model) {
    if (!keys->objects[0]) return PIPPIN_OK;
    model->tied = true;
    return pippin_read_switch(&(pippin_keys){{keys->objects[1]}, keys->err}, "tie_word_embeddings", &model->tied);
}

pippin_status pippin_refuse_experts(const char *key, pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: mixtures of experts are not supported", key);
}

static pippin_status read_activation(const pippin_keys *keys, const char *key, pippin_model_config *model) {
    bool silu = model->activation == PIPPIN_SILU;
    const char *name = silu ? "silu" : model->activation == PIPPIN_GELU ? "gelu" : "gelu_new";
    PIPPIN_TRY(pippin_read_name(keys, key, &name));
    if (!strcmp(name, "silu") || !strcmp(name, "swish"))
        model->activation = PIPPIN_SILU;
    else if (!silu && (!strcmp(name, "gelu_new") || !strcmp(name, "gelu_pytorch_tanh")))
        model->activation = PIPPIN_GELU_TANH;
    else if (!silu && !strcmp(name, "gelu"))
        model->activation = PIPPIN_GELU;
    else
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s \"%.80s\" is not supported, only silu%s", key, name,
                           silu ? "" : ", gelu, gelu_new and gelu_pytorch_tanh");
    return PIPPIN_OK;
}

static pippin_status read_own_sizes(const pippin_family *family, const pippin_keys *keys, pippin_layer *layer,
                                    pippin_model_config *model) {
    if (!family->keys.layers) return PIPPIN_OK;
    PIPPIN_TRY(pippin_read_int(keys, family->keys.layers, 1, PIPPIN_MAX_LAYERS, &model->layer_count));
    PIPPIN_TRY(pippin_read_int(keys, family->keys.hidden, 1, PIPPIN_MAX_WIDTH, &model->hidden));
    PIPPIN_TRY(pippin_read_int(keys, family->keys.heads, 1, PIPPIN_MAX_HEADS, &layer->heads));
    return pippin_read_int(keys, family->keys.positions, 1, INT32_MAX, &model->max_positions);
}

pippin_status pippin_family_read(const pippin_family *family, pippin_arena *arena, const pippin_json *json,
                                 pippin_model_config *out, pippin_error *err) {
    const pippin_keys *keys = &(pippin_keys){{pippin_json_get(json, "text_config"), json}, err};
    PIPPIN_TRY(check_refused_keys(family, &(pippin_keys){{json}, err}));
    PIPPIN_TRY(check_refused_keys(family, keys));
    pippin_layer layer = family->layer;
    *out = family->model;
    if (!out->layer_count) out->layer_count = 32;
    if (!out->hidden) out->hidden = 4096;
    if (out->stream_scale == 0) out->stream_scale = 1;
    out->embedding_scale = out->branch_scale = out->logit_scale = 1;
    PIPPIN_TRY(read_own_sizes(family, keys, &layer, out));
    PIPPIN_TRY(pippin_read_int(keys, "vocab_size", 1, PIPPIN_MAX_WIDTH, &out->vocabulary));
    PIPPIN_TRY(pippin_read_int(keys, "num_hidden_layers", 1, PIPPIN_MAX_LAYERS, &out->layer_count));
    PIPPIN_TRY(pippin_read_int(keys, "hidden_size", 1, PIPPIN_MAX_WIDTH, &out->hidden));
    PIPPIN_TRY(pippin_read_int(keys, "intermediate_size", 1, PIPPIN_MAX_WIDTH, &layer.mlp_width));
    PIPPIN_TRY(pippin_read_int(keys, "max_position_embeddings", 1, INT32_MAX, &out->max_positions));
    PIPPIN_TRY(read_heads(keys, out->hidden, &layer));
    if (!family->reads_rope) {
        pippin_rope_source source = {.head_size = layer.head_size, .fraction = family->rotary_fraction};
        PIPPIN_TRY(pippin_find_rope(keys, &source));
        PIPPIN_TRY(pippin_read_rope(&source, out, &out->rope));
    }
    PIPPIN_TRY(pippin_read_switch(keys, "tie_word_embeddings", &out->tied));
    PIPPIN_TRY(read_activation(keys, family->keys.activation ? family->keys.activation : "hidden_act", out));
    double epsilon = out->epsilon != 0 ? out->epsilon : 1e-6;
    PIPPIN_TRY(pippin_read_positive(keys, family->keys.epsilon ? family->keys.epsilon : "rms_norm_eps", &epsilon));
    out->epsilon = (float)epsilon;
    if (!(out->layers = pippin_arena_new(arena, pippin_layer, out->layer_count))) return pippin_fail_nomem(err);
    return family->read(keys, layer, out);
}

static pippin_status find_family(const pippin_keys *keys, const pippin_family **out) {
    const char *type = NULL;
    PIPPIN_TRY(pippin_read_name(keys, "model_type", &type));
    char all[200] = "";
    for (size_t i = 0; (*out = pippin_families[i]); i++) {
        const char *own = (*out)->model.model_type, *other = (*out)->other_model_type;
        if (!strcmp(type, own) || (other && !strcmp(type, other))) return PIPPIN_OK;
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "", own);
    }
    static const char *const expert_counts[] = {"num_experts", "num_local_experts", "n_routed_experts"};
    for (size_t i = 0; i < PIPPIN_COUNT(expert_counts); i++)
        if (pippin_is_in_use(pippin_look_up(keys, expert_counts[i])))
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                               "model_type \"%.80s\": mixtures of experts are not supported", type);
    return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "model_type \"%.80s\" is not supported, only %s", type, all);
}

bool pippin_names_encoder(const pippin_json *json) {
    const pippin_family *family;
    return find_family(&(pippin_keys){.objects = {json}}, &family) == PIPPIN_OK && family->model.encodes;
}

static pippin_status check_class(const pippin_family *family, const char *key, const char *name, pippin_error *err) {
    if (!name) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s does not name a class", key);
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; i < PIPPIN_COUNT(family->classes) && family->classes[i]; i++)
        if (!strcmp(dot ? dot + 1 : name, family->classes[i])) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: the architecture \"%.80s\" is not supported", key, name);
}

/* For the top of the config, and for its text_config. */
static pippin_status check_level(const pippin_json *object, const pippin_family *family, pippin_error *err) {
    pippin_keys level = {{object}, err};
    if (pippin_look_up(&level, "model_type")) PIPPIN_TRY(find_family(&level, &(const pippin_family *){NULL}));
    const pippin_json *classes = pippin_look_up(&level, "architectures");
    if (classes && classes->kind != PIPPIN_JSON_ARRAY)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "architectures is not a list");
    for (size_t i = 0; classes && i < classes->count; i++)
        PIPPIN_TRY(check_class(family, "architectures", pippin_json_string(&classes->items[i]), err));
    const pippin_json *custom = pippin_json_get(pippin_look_up(&level, "auto_map"), "AutoModelForCausalLM");
    if (pippin_json_is_set(custom)) PIPPIN_TRY(check_class(family, "auto_map", pippin_json_string(custom), err));
    bool causal = true;
    PIPPIN_TRY(pippin_read_switch(&level, "is_causal", &causal));
    if (causal || family->model.encodes) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is_causal is false, and bidirectional attention is not supported");
}

pippin_status pippin_model_config_read(pippin_arena *arena, const pippin_json *json, pippin_model_config *out,
                                       pippin_error *err) {
    const pippin_json *text = pippin_json_get(json, "text_config");
    const pippin_family *family;
    PIPPIN_TRY(find_family(&(pippin_keys){{text, json}, err}, &family));
    PIPPIN_TRY(check_level(json, family, err));
    PIPPIN_TRY(check_level(text, family, err));
    PIPPIN_TRY(pippin_family_read(family, arena, json, out, err));
    for (int32_t i = 0; i < out->layer_count; i++) {
        const pippin_layer *layer = &out->layers[i];
        out->recurrent_layers += layer->type == PIPPIN_LINEAR_ATTENTION || layer->type == PIPPIN_SHORT_CONVOLUTION;
        if (layer->type == PIPPIN_SLIDING_ATTENTION && !(out->window = layer->window))
            return pippin_fail(err, PIPPIN_ERR_FORMAT,
                               "layer %d has sliding_attention, but no sliding_window is in use", i);
    }
    if (out->recurrent_layers < out->layer_count) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "layer_types: a model without full_attention is not supported");
}
