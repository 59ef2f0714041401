#include "models/config.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "kernels/delta_tiles.h"

typedef struct {
    const char *model_type; /* Also the start of its classes' names, but for case. */
    int32_t default_positions;
    bool head_norms;
    bool fixed_qkv_bias; /* In place of the `attention_bias` switch. */
    bool has_mlp_bias_switch, has_window_switch;
    bool hybrid;
} family;

static const family families[] = {
    {"llama", 2048, .has_mlp_bias_switch = true},
    {"qwen2", 32768, .fixed_qkv_bias = true, .has_window_switch = true},
    {"qwen3", 32768, .head_norms = true, .has_window_switch = true},
    {"qwen3_5", 32768, .head_norms = true, .hybrid = true},
};

/* The objects in which a key is looked for, in order; any may be NULL. A null value counts as absent. */
typedef struct {
    const pippin_json *objects[4];
} scope;

static const pippin_json *look_up(const scope *where, const char *key) {
    for (size_t i = 0; i < PIPPIN_COUNT(where->objects); i++) {
        const pippin_json *value = pippin_json_get(where->objects[i], key);
        if (pippin_json_is_set(value)) return value;
    }
    return NULL;
}

/* In these readers, `*out` comes in as the default; a number without one comes in as 0. */
static pippin_status read_size(const scope *where, const char *key, int32_t limit, int32_t *out, pippin_error *err) {
    const pippin_json *value = look_up(where, key);
    if (!value) return *out ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is missing", key);
    if (!pippin_json_is(value, PIPPIN_JSON_INTEGER))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an integer", key);
    int64_t size;
    if (!pippin_json_int(value, &size) || size < 1 || size > limit)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is %.40s, but must be from 1 to %d", key, value->text, limit);
    *out = (int32_t)size;
    return PIPPIN_OK;
}

static pippin_status read_positive(const scope *where, const char *key, double *out, pippin_error *err) {
    const pippin_json *value = look_up(where, key);
    if (!value) return *out > 0 ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is missing", key);
    if (pippin_json_number(value, out) && *out >= FLT_MIN && *out <= FLT_MAX) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not a positive number that fp32 can hold", key);
}

static pippin_status read_switch(const scope *where, const char *key, bool *out, pippin_error *err) {
    const pippin_json *value = look_up(where, key);
    if (!value || pippin_json_bool(value, out)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is neither true nor false", key);
}

static pippin_status read_name(const scope *where, const char *key, const char **out, pippin_error *err) {
    const pippin_json *value = look_up(where, key);
    if (value) *out = pippin_json_string(value);
    return *out ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is %s", key, value ? "not a string" : "missing");
}

static pippin_status find_family(const scope *where, const family **out, pippin_error *err) {
    const char *type = NULL;
    PIPPIN_TRY(read_name(where, "model_type", &type, err));
    if (!strcmp(type, "qwen3_5_text")) type = "qwen3_5";
    for (*out = families; strcmp((*out)->model_type, type) != 0;)
        if (++*out == families + PIPPIN_COUNT(families))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "model_type \"%.80s\" is not supported, only llama, qwen2, qwen3 and qwen3_5", type);
    /* Another class under a known type means code of the publisher's own. */
    const pippin_json *classes = look_up(where, "architectures");
    const char *name =
        pippin_json_is(classes, PIPPIN_JSON_ARRAY) && classes->count ? pippin_json_string(classes->items) : NULL;
    if (!name || !strncasecmp(name, type, strlen(type))) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the architecture \"%.80s\" is not supported", name);
}

static pippin_status read_sizes(const scope *where, pippin_model_config *config, pippin_error *err) {
    PIPPIN_TRY(read_size(where, "vocab_size", PIPPIN_MAX_WIDTH, &config->vocabulary, err));
    PIPPIN_TRY(read_size(where, "num_hidden_layers", PIPPIN_MAX_LAYERS, &config->layers, err));
    PIPPIN_TRY(read_size(where, "hidden_size", PIPPIN_MAX_WIDTH, &config->hidden, err));
    PIPPIN_TRY(read_size(where, "intermediate_size", PIPPIN_MAX_WIDTH, &config->mlp, err));
    PIPPIN_TRY(read_size(where, "max_position_embeddings", INT32_MAX, &config->max_positions, err));
    PIPPIN_TRY(read_size(where, "num_attention_heads", PIPPIN_MAX_HEADS, &config->heads, err));
    config->kv_heads = config->heads;
    PIPPIN_TRY(read_size(where, "num_key_value_heads", PIPPIN_MAX_HEADS, &config->kv_heads, err));
    if (config->heads % config->kv_heads)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", config->heads,
                           config->kv_heads);
    config->head_size = config->hidden / config->heads;
    PIPPIN_TRY(read_size(where, "head_dim", PIPPIN_MAX_HEAD_SIZE, &config->head_size, err));
    if (config->head_size % 2 == 0 && config->head_size <= PIPPIN_MAX_HEAD_SIZE) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "head_dim is %d, but must be even and at most %d", config->head_size,
                       PIPPIN_MAX_HEAD_SIZE);
}

static pippin_status read_llama3_scaling(const scope *where, pippin_rope_config *rope, pippin_error *err) {
    PIPPIN_TRY(read_positive(where, "low_freq_factor", &rope->low_frequency_factor, err));
    PIPPIN_TRY(read_positive(where, "high_freq_factor", &rope->high_frequency_factor, err));
    PIPPIN_TRY(read_positive(where, "original_max_position_embeddings", &rope->original_context, err));
    if (rope->high_frequency_factor >= rope->low_frequency_factor) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "high_freq_factor is below low_freq_factor");
}

/* transformers 5 writes rope_parameters; before, the base was at the top and the rest in rope_scaling. */
static pippin_status read_rope(const scope *outer, const family *kind, pippin_model_config *config, pippin_error *err) {
    static const char *const keys[] = {"rope_scaling", "rope_parameters"};
    scope own = {0};
    for (size_t i = 0; i < PIPPIN_COUNT(keys); i++) {
        const pippin_json *object = own.objects[i] = look_up(outer, keys[i]);
        if (object && object->kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an object", keys[i]);
        for (size_t j = 0; object && j < object->count; j++)
            if (object->members[j].value.kind == PIPPIN_JSON_OBJECT)
                return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s per type of layer are not supported", keys[i]);
    }
    scope all = {{own.objects[0], own.objects[1], outer->objects[0], outer->objects[1]}};
    pippin_rope_config *rope = &config->rope;
    *rope = (pippin_rope_config){.size = config->head_size, .theta = 10000};
    double rotated_share = kind->hybrid ? 0.25 : 1;
    PIPPIN_TRY(read_positive(&all, "rope_theta", &rope->theta, err));
    PIPPIN_TRY(read_positive(&all, "partial_rotary_factor", &rotated_share, err));
    if (rotated_share != 1 && !kind->hybrid)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "partial_rotary_factor is not supported for %s",
                           config->family);
    rope->size = rotated_share > 1 ? 0 : (int32_t)(config->head_size * rotated_share);
    if (!rope->size || rope->size % 2)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "partial_rotary_factor %g does not give an even part of head_dim",
                           rotated_share);

    const char *type = "default";
    for (size_t i = PIPPIN_COUNT(keys); i--;) { /* The last one read wins. */
        scope one = {{own.objects[i]}};
        PIPPIN_TRY(read_name(&one, "type", &type, err));
        PIPPIN_TRY(read_name(&one, "rope_type", &type, err));
    }
    if (!strcmp(type, "default")) return PIPPIN_OK;
    if (strcmp(type, "linear") != 0 && strcmp(type, "llama3") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the RoPE type \"%.80s\" is not supported, only default, linear and llama3", type);
    rope->scaling = strcmp(type, "linear") ? PIPPIN_ROPE_LLAMA3 : PIPPIN_ROPE_LINEAR;
    PIPPIN_TRY(read_positive(&own, "factor", &rope->factor, err));
    return rope->scaling == PIPPIN_ROPE_LLAMA3 ? read_llama3_scaling(&all, rope, err) : PIPPIN_OK;
}

static pippin_status check_full_attention(const scope *where, const family *kind, int32_t layers, pippin_error *err) {
    const pippin_json *types = look_up(where, "layer_types");
    if (types) {
        if (types->kind != PIPPIN_JSON_ARRAY || types->count != (size_t)layers)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "layer_types is not a list of %d names", layers);
        for (int32_t i = 0; i < layers; i++) {
            const char *type = pippin_json_string(&types->items[i]);
            if (!type || strcmp(type, "full_attention") != 0)
                return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                                   "layer_types: layer %d has %.80s; only full_attention is supported", i,
                                   type ? type : "no name");
        }
        return PIPPIN_OK;
    }
    bool sliding = false;
    int64_t full_layers = 28; /* transformers' default. */
    if (kind->has_window_switch) PIPPIN_TRY(read_switch(where, "use_sliding_window", &sliding, err));
    pippin_json_int(look_up(where, "max_window_layers"), &full_layers);
    if (!sliding || full_layers >= layers) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "use_sliding_window is set, and a sliding window is not supported");
}

static pippin_status read_layer_types(const scope *where, pippin_model_config *config, pippin_error *err) {
    const pippin_json *types = look_up(where, "layer_types");
    int32_t interval = 4;
    PIPPIN_TRY(read_size(where, "full_attention_interval", PIPPIN_MAX_LAYERS, &interval, err));
    if (types && (types->kind != PIPPIN_JSON_ARRAY || types->count != (size_t)config->layers))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "layer_types is not a list of %d names", config->layers);
    for (int32_t i = 0; i < config->layers; i++) {
        const char *type = types                ? pippin_json_string(&types->items[i])
                           : (i + 1) % interval ? "linear_attention"
                                                : "full_attention";
        config->recurrent[i] = type && !strcmp(type, "linear_attention");
        config->recurrent_layers += config->recurrent[i];
        if (!config->recurrent[i] && (!type || strcmp(type, "full_attention") != 0))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "layer_types: layer %d has %.80s, neither full_attention nor linear_attention", i,
                               type ? type : "no name");
    }
    if (config->recurrent_layers < config->layers) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "layer_types: a model without full_attention is not supported");
}

static pippin_status read_hybrid(const scope *where, pippin_model_config *config, pippin_error *err) {
    pippin_delta_config *delta = &config->delta;
    int32_t taps = PIPPIN_DELTA_TAPS;
    PIPPIN_TRY(read_size(where, "linear_num_key_heads", PIPPIN_MAX_HEADS, &delta->key_heads, err));
    PIPPIN_TRY(read_size(where, "linear_num_value_heads", PIPPIN_MAX_HEADS, &delta->value_heads, err));
    PIPPIN_TRY(read_size(where, "linear_key_head_dim", PIPPIN_MAX_HEAD_SIZE, &delta->key_size, err));
    PIPPIN_TRY(read_size(where, "linear_value_head_dim", PIPPIN_MAX_HEAD_SIZE, &delta->value_size, err));
    PIPPIN_TRY(read_size(where, "linear_conv_kernel_dim", INT32_MAX, &taps, err));
    if (taps != PIPPIN_DELTA_TAPS)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "linear_conv_kernel_dim is %d; only %d is supported", taps,
                           PIPPIN_DELTA_TAPS);
    if (delta->value_heads % delta->key_heads)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "linear_num_value_heads (%d) is not a multiple of linear_num_key_heads (%d)",
                           delta->value_heads, delta->key_heads);
    config->offset_gains = config->gated_attention = true;
    PIPPIN_TRY(read_switch(where, "attn_output_gate", &config->gated_attention, err));
    if (!config->gated_attention)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "attn_output_gate is false, which is not supported");
    /* The published files say this at either level, or at neither. */
    bool outer_tied = !look_up(where, "tie_word_embeddings");
    PIPPIN_TRY(read_switch(&(scope){{where->objects[1]}}, "tie_word_embeddings", &outer_tied, err));
    config->tied |= outer_tied;
    return read_layer_types(where, config, err);
}

static pippin_status read_layer_options(const scope *where, const family *kind, pippin_model_config *config,
                                        pippin_error *err) {
    const char *activation = "silu";
    PIPPIN_TRY(read_name(where, "hidden_act", &activation, err));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "hidden_act \"%.80s\" is not supported, only silu", activation);
    double epsilon = 1e-6;
    PIPPIN_TRY(read_positive(where, "rms_norm_eps", &epsilon, err));
    config->epsilon = (float)epsilon;
    config->head_norms = kind->head_norms;
    if (!kind->fixed_qkv_bias) PIPPIN_TRY(read_switch(where, "attention_bias", &config->output_bias, err));
    config->qkv_bias = kind->fixed_qkv_bias || config->output_bias;
    if (kind->has_mlp_bias_switch) PIPPIN_TRY(read_switch(where, "mlp_bias", &config->mlp_bias, err));
    return kind->hybrid ? read_hybrid(where, config, err) : check_full_attention(where, kind, config->layers, err);
}

pippin_status pippin_model_config_read(const pippin_json *json, pippin_model_config *out, pippin_error *err) {
    scope where = {{pippin_json_get(json, "text_config"), json}};
    const family *kind;
    PIPPIN_TRY(find_family(&where, &kind, err));
    if (look_up(&where, "quantization_config"))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "quantization_config is set, and checkpoints that are already quantised are not supported");
    *out = (pippin_model_config){.family = kind->model_type, .max_positions = kind->default_positions};
    PIPPIN_TRY(read_sizes(&where, out, err));
    PIPPIN_TRY(read_rope(&where, kind, out, err));
    PIPPIN_TRY(read_switch(&where, "tie_word_embeddings", &out->tied, err));
    return read_layer_options(&where, kind, out, err);
}

/* Llama 3 keeps the fast rotations, slows the slow ones by the factor, and blends those in between. */
static double llama3_scale(const pippin_rope_config *rope, double frequency) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    if (turns >= rope->high_frequency_factor) return 1;
    if (turns <= rope->low_frequency_factor) return 1 / rope->factor;
    double kept = (turns - rope->low_frequency_factor) / (rope->high_frequency_factor - rope->low_frequency_factor);
    return kept + (1 - kept) / rope->factor;
}

void pippin_rope_frequencies(const pippin_rope_config *rope, float *out) {
    for (int32_t i = 0; i < rope->size / 2; i++) {
        /* Rounded at the steps where the reference rounds, since the position multiplies any difference. */
        float exponent = (float)(2 * i) / (float)rope->size;
        double frequency = 1 / (float)pow(rope->theta, exponent);
        if (rope->scaling == PIPPIN_ROPE_LINEAR) frequency /= rope->factor;
        if (rope->scaling == PIPPIN_ROPE_LLAMA3) frequency *= llama3_scale(rope, frequency);
        out[i] = (float)frequency;
    }
}
