#include "checkpoint/config.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "kernels/delta_tiles.h"

/* What transformers takes where a key is absent. A 0 follows from the other sizes. */
typedef struct {
    int32_t vocabulary, mlp, positions, heads, kv_heads, head_size;
} default_sizes;

enum { DEFAULT_LAYERS = 32, DEFAULT_HIDDEN = 4096, DEFAULT_WINDOW = 4096, DEFAULT_FULL_LAYERS = 28 };

typedef struct {
    const char *model_type; /* Also the start of its classes' names, but for case. */
    default_sizes defaults;
    bool head_norms;
    bool fixed_qkv_bias; /* In place of the `attention_bias` switch. */
    bool has_mlp_bias_switch, has_window_switch;
    bool hybrid;
} family;

static const family families[] = {
    {"llama", {.vocabulary = 32000, .mlp = 11008, .positions = 2048, .heads = 32}, .has_mlp_bias_switch = true},
    {"qwen2",
     {.vocabulary = 151936, .mlp = 22016, .positions = 32768, .heads = 32, .kv_heads = 32},
     .fixed_qkv_bias = true,
     .has_window_switch = true},
    {"qwen3",
     {.vocabulary = 151936, .mlp = 22016, .positions = 32768, .heads = 32, .kv_heads = 32, .head_size = 128},
     .head_norms = true,
     .has_window_switch = true},
    {"qwen3_5",
     {.vocabulary = 248320, .mlp = 12288, .positions = 32768, .heads = 16, .kv_heads = 4, .head_size = 256},
     .head_norms = true,
     .hybrid = true},
};

/* Keys that make transformers compute another model, unless they are null, false, 0 or empty. */
static const struct {
    const char *key, *what;
} refused_keys[] = {
    {"attention_chunk_size", "chunked attention is"},
    {"configuration_files", "a config per version of transformers is"},
    {"is_encoder_decoder", "encoder-decoder models are"},
    {"num_kv_shared_layers", "layers that share a KV cache are"},
    {"per_layer_config", "settings per layer are"},
    {"quantization_config", "checkpoints that are already quantised are"},
    {"transformers_weights", "weights under another name are"},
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

/* Absent is not null for the keys whose default is a number. */
static bool is_absent(const scope *where, const char *key) {
    for (size_t i = 0; i < PIPPIN_COUNT(where->objects); i++)
        if (pippin_json_get(where->objects[i], key)) return false;
    return true;
}

static pippin_status find_family(const scope *where, const family **out, pippin_error *err) {
    const char *type = NULL;
    PIPPIN_TRY(read_name(where, "model_type", &type, err));
    if (!strcmp(type, "qwen3_5_text")) type = "qwen3_5";
    for (*out = families; strcmp((*out)->model_type, type) != 0;)
        if (++*out == families + PIPPIN_COUNT(families))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "model_type \"%.80s\" is not supported, only llama, qwen2, qwen3 and qwen3_5", type);
    return PIPPIN_OK;
}

/* Another class under a known type has another head, or code of the publisher's own. */
static pippin_status check_class(const family *kind, const char *key, const char *name, pippin_error *err) {
    if (!name) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s does not name a class", key);
    const char *dot = strrchr(name, '.'), *own = dot ? dot + 1 : name;
    if (!strncasecmp(own, kind->model_type, strlen(kind->model_type))) {
        const char *role = own + strlen(kind->model_type);
        if (!strcmp(role, "ForCausalLM") || !strcmp(role, "Model")) return PIPPIN_OK;
        if (kind->hybrid && (!strcmp(role, "ForConditionalGeneration") || !strcmp(role, "TextModel"))) return PIPPIN_OK;
    }
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: the architecture \"%.80s\" is not supported", key, name);
}

static bool is_in_use(const pippin_json *value) {
    double number;
    if (pippin_json_number(value, &number)) return number != 0;
    return pippin_json_is(value, PIPPIN_JSON_BOOL) ? value->boolean : value && value->count;
}

/* For the top of the config, and for its text_config. */
static pippin_status check_level(const pippin_json *object, const family *kind, pippin_error *err) {
    scope level = {{object}};
    if (look_up(&level, "model_type")) PIPPIN_TRY(find_family(&level, &(const family *){NULL}, err));
    const pippin_json *classes = look_up(&level, "architectures");
    if (classes && classes->kind != PIPPIN_JSON_ARRAY)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "architectures is not a list");
    for (size_t i = 0; classes && i < classes->count; i++)
        PIPPIN_TRY(check_class(kind, "architectures", pippin_json_string(&classes->items[i]), err));
    const pippin_json *custom = pippin_json_get(look_up(&level, "auto_map"), "AutoModelForCausalLM");
    if (pippin_json_is_set(custom)) PIPPIN_TRY(check_class(kind, "auto_map", pippin_json_string(custom), err));
    for (size_t i = 0; i < PIPPIN_COUNT(refused_keys); i++)
        if (is_in_use(look_up(&level, refused_keys[i].key)))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s is set, and %s not supported", refused_keys[i].key,
                               refused_keys[i].what);
    bool causal = true;
    PIPPIN_TRY(read_switch(&level, "is_causal", &causal, err));
    if (causal) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is_causal is false, and bidirectional attention is not supported");
}

static pippin_status read_sizes(const scope *where, const default_sizes *defaults, pippin_model_config *config,
                                pippin_error *err) {
    config->vocabulary = defaults->vocabulary;
    config->layers = DEFAULT_LAYERS;
    config->hidden = DEFAULT_HIDDEN;
    config->mlp = defaults->mlp;
    config->max_positions = defaults->positions;
    config->heads = defaults->heads;
    PIPPIN_TRY(read_size(where, "vocab_size", PIPPIN_MAX_WIDTH, &config->vocabulary, err));
    PIPPIN_TRY(read_size(where, "num_hidden_layers", PIPPIN_MAX_LAYERS, &config->layers, err));
    PIPPIN_TRY(read_size(where, "hidden_size", PIPPIN_MAX_WIDTH, &config->hidden, err));
    PIPPIN_TRY(read_size(where, "intermediate_size", PIPPIN_MAX_WIDTH, &config->mlp, err));
    PIPPIN_TRY(read_size(where, "max_position_embeddings", INT32_MAX, &config->max_positions, err));
    PIPPIN_TRY(read_size(where, "num_attention_heads", PIPPIN_MAX_HEADS, &config->heads, err));
    bool grouped =
        defaults->kv_heads && config->heads % defaults->kv_heads == 0 && is_absent(where, "num_key_value_heads");
    config->kv_heads = grouped ? defaults->kv_heads : config->heads;
    PIPPIN_TRY(read_size(where, "num_key_value_heads", PIPPIN_MAX_HEADS, &config->kv_heads, err));
    if (config->heads % config->kv_heads)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", config->heads,
                           config->kv_heads);
    config->head_size = defaults->head_size ? defaults->head_size : config->hidden / config->heads;
    PIPPIN_TRY(read_size(where, "head_dim", PIPPIN_MAX_HEAD_SIZE, &config->head_size, err));
    if (config->head_size % 2 == 0 && config->head_size <= PIPPIN_MAX_HEAD_SIZE) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "head_dim is %d, but must be even and at most %d", config->head_size,
                       PIPPIN_MAX_HEAD_SIZE);
}

static pippin_status read_llama3_scaling(const scope *own, const scope *outer, pippin_model_config *config,
                                         pippin_error *err) {
    pippin_rope_config *rope = &config->rope;
    PIPPIN_TRY(read_positive(own, "low_freq_factor", &rope->low_frequency_factor, err));
    PIPPIN_TRY(read_positive(own, "high_freq_factor", &rope->high_frequency_factor, err));
    rope->original_context = config->max_positions;
    PIPPIN_TRY(read_positive(own, "original_max_position_embeddings", &rope->original_context, err));
    PIPPIN_TRY(read_positive(outer, "original_max_position_embeddings", &rope->original_context, err));
    if (rope->high_frequency_factor >= rope->low_frequency_factor) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "high_freq_factor is below low_freq_factor");
}

/* transformers 5 writes rope_parameters; before, the base was at the top and the rest in rope_scaling, which
 * still replaces rope_parameters whole. */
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
    const pippin_json *replaced = NULL;
    if (is_in_use(own.objects[0])) {
        replaced = own.objects[1];
        own.objects[1] = NULL;
    }
    scope all = {{own.objects[0], own.objects[1], outer->objects[0], outer->objects[1]}};
    pippin_rope_config *rope = &config->rope;
    *rope = (pippin_rope_config){.size = config->head_size, .theta = 10000};
    double rotated_share = kind->hybrid ? 0.25 : 1;
    PIPPIN_TRY(read_positive(&all, "rope_theta", &rope->theta, err));
    double lost_theta;
    if (pippin_json_number(pippin_json_get(replaced, "rope_theta"), &lost_theta) && lost_theta != rope->theta)
        return pippin_fail(
            err, PIPPIN_ERR_FORMAT,
            "rope_parameters has a rope_theta of %g, but rope_scaling replaces it with %g; keep one of them",
            lost_theta, rope->theta);
    PIPPIN_TRY(read_positive(&all, "partial_rotary_factor", &rotated_share, err));
    if (rotated_share != 1 && !kind->hybrid)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "partial_rotary_factor is not supported for %s",
                           config->family);
    rope->size = rotated_share > 1 ? 0 : (int32_t)(config->head_size * rotated_share);
    if (!rope->size || rope->size % 2)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "partial_rotary_factor %g does not give an even part of head_dim",
                           rotated_share);

    const char *type = "default";
    PIPPIN_TRY(read_name(&own, "type", &type, err));
    PIPPIN_TRY(read_name(&own, "rope_type", &type, err));
    if (!strcmp(type, "default")) return PIPPIN_OK;
    if (strcmp(type, "linear") != 0 && strcmp(type, "llama3") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "the RoPE type \"%.80s\" is not supported, only default, linear and llama3", type);
    rope->scaling = strcmp(type, "linear") ? PIPPIN_ROPE_LLAMA3 : PIPPIN_ROPE_LINEAR;
    PIPPIN_TRY(read_positive(&own, "factor", &rope->factor, err));
    return rope->scaling == PIPPIN_ROPE_LLAMA3 ? read_llama3_scaling(&own, outer, config, err) : PIPPIN_OK;
}

static pippin_status read_window(const scope *where, pippin_window_config *out, pippin_error *err) {
    bool on = false;
    *out = (pippin_window_config){0};
    PIPPIN_TRY(read_switch(where, "use_sliding_window", &on, err));
    if (!on || !(look_up(where, "sliding_window") || is_absent(where, "sliding_window"))) return PIPPIN_OK;
    *out = (pippin_window_config){.size = DEFAULT_WINDOW, .first_layer = DEFAULT_FULL_LAYERS};
    const pippin_json *first = look_up(where, "max_window_layers");
    if (first && !pippin_json_int(first, &out->first_layer))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "max_window_layers is not an integer");
    return read_size(where, "sliding_window", INT32_MAX, &out->size, err);
}

pippin_status pippin_window_config_read(const pippin_json *json, pippin_window_config *out, pippin_error *err) {
    return read_window(&(scope){{json}}, out, err);
}

/* Llama has no window of its own, but transformers' cache keeps to one that the config names. */
static pippin_status check_cache_window(const scope *where, int32_t positions, pippin_error *err) {
    bool on = true;
    int64_t size;
    PIPPIN_TRY(read_switch(where, "use_sliding_window", &on, err));
    if (!on || !pippin_json_int(look_up(where, "sliding_window"), &size) || size >= positions) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "sliding_window is set, and a sliding window is not supported");
}

static pippin_status check_full_attention(const scope *where, const family *kind, const pippin_model_config *config,
                                          pippin_error *err) {
    int32_t layers = config->layers;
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
    if (!kind->has_window_switch) return check_cache_window(where, config->max_positions, err);
    pippin_window_config window;
    PIPPIN_TRY(read_window(where, &window, err));
    if (!window.size || window.first_layer >= layers) return PIPPIN_OK;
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
    *delta = (pippin_delta_config){.key_heads = 16, .key_size = 128, .value_heads = 32, .value_size = 128};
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
    return kind->hybrid ? read_hybrid(where, config, err) : check_full_attention(where, kind, config, err);
}

pippin_status pippin_model_config_read(const pippin_json *json, pippin_model_config *out, pippin_error *err) {
    scope where = {{pippin_json_get(json, "text_config"), json}};
    const family *kind;
    PIPPIN_TRY(find_family(&where, &kind, err));
    PIPPIN_TRY(check_level(json, kind, err));
    PIPPIN_TRY(check_level(where.objects[0], kind, err));
    *out = (pippin_model_config){.family = kind->model_type};
    PIPPIN_TRY(read_sizes(&where, &kind->defaults, out, err));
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
