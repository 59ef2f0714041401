#include "checkpoint/adapter_config.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/file.h"
#include "checkpoint/families/keys.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8 };

/* Any other key is refused, unless it is null, false, 0 or empty. */
// clang-format off
static const char *const KNOWN_KEYS[] = {
    /* Read here. */
    "peft_type", "task_type", "base_model_name_or_path", "revision", "init_lora_weights", "r", "lora_alpha",
    "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "ensure_weight_tying", "target_modules",
    "exclude_modules", "layers_to_transform", "layers_pattern",
    /* The tensors show these. */
    "bias", "modules_to_save", "fan_in_fan_out",
    /* For training, or with no effect unless another key is set. */
    "auto_mapping", "peft_version", "inference_mode", "lora_dropout", "runtime_config", "merge_weights",
    "megatron_config", "megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config",
    "astra_config", "lora_ga_config", NULL};
// clang-format on

/* The others, such as PiSSA, OLoRA and LoftQ, also rewrite the base's weights. */
static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", NULL};
static const char *const PATTERN_KEYS[] = {"rank_pattern", "alpha_pattern", NULL};

static bool is_among(const char *const *names, const char *name) {
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

static pippin_status read_keys(const pippin_keys *keys, pippin_adapter_config *out) {
    const pippin_json *json = out->json;
    pippin_error *err = keys->err;
    if (pippin_look_up(keys, "lora_parameters"))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "is MLX's adapter, not PEFT's; merge it with mlx_lm.fuse");
    const char *type = NULL, *task = "CAUSAL_LM",
               *start = pippin_json_string(pippin_look_up(keys, "init_lora_weights"));
    PIPPIN_TRY(pippin_read_name(keys, "peft_type", &type));
    PIPPIN_TRY(pippin_read_name(keys, "task_type", &task));
    if (strcmp(type, "LORA") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "peft_type \"%.80s\" is not supported, only LORA", type);
    if (strcmp(task, "CAUSAL_LM") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "task_type \"%.80s\" is not supported, only CAUSAL_LM", task);
    if (start && !is_among(PLAIN_STARTS, start))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "init_lora_weights \"%.80s\" is not supported; merge the adapter with PEFT", start);
    for (const pippin_json_member *member = json->members; member < json->members + json->count; member++) {
        const pippin_json *value = &member->value;
        if (!pippin_is_in_use(value)) continue;
        if (!is_among(KNOWN_KEYS, member->key))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%.80s is set, which is not supported", member->key);
        if (is_among(PATTERN_KEYS, member->key) && value->kind != PIPPIN_JSON_OBJECT)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is not an object", member->key);
        if (value->kind != PIPPIN_JSON_STRING && value->count > PIPPIN_MAX_ADAPTER_PATTERNS)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s has more than %d entries", member->key,
                               PIPPIN_MAX_ADAPTER_PATTERNS);
    }
    PIPPIN_TRY(pippin_read_name(keys, "base_model_name_or_path", &out->base));
    PIPPIN_TRY(pippin_read_name(keys, "revision", &out->revision));
    PIPPIN_TRY(pippin_read_switch(keys, "use_dora", &out->dora));
    PIPPIN_TRY(pippin_read_switch(keys, "use_rslora", &out->rank_stabilized));
    return pippin_read_switch(keys, "ensure_weight_tying", &out->ties);
}

static pippin_status blame(const pippin_adapter_config *config, pippin_status status, pippin_error *err) {
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", config->path);
}

pippin_status pippin_adapter_config_read(pippin_arena *arena, const char *folder, pippin_adapter_config *out,
                                         pippin_error *err) {
    *out = (pippin_adapter_config){.base = "", .revision = ""};
    if (!(out->path = pippin_arena_format(arena, "%s/" PIPPIN_ADAPTER_CONFIG, folder))) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_json_read_file(arena, out->path, &out->json, err));
    if (!pippin_json_is(out->json, PIPPIN_JSON_OBJECT))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", out->path);
    return blame(out, read_keys(&(pippin_keys){{out->json}, err}, out), err);
}

/* Whether `module` starts with `pattern` between `before` and `after`. `*end` is then the end of the match, or NULL. */
static pippin_status match(const char *before, const char *pattern, const char *after, const char *module,
                           const char **end, pippin_error *err) {
    pippin_buffer text = {0};
    pippin_buffer_format(&text, "(*LIMIT_MATCH=100000)%s(?:%s)%s", before, pattern, after);
    int result = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset;
    pcre2_code *code =
        text.failed ? NULL : pcre2_compile((PCRE2_SPTR)text.data, text.size, PCRE2_ANCHORED, &result, &offset, NULL);
    pcre2_match_data *data = code ? pcre2_match_data_create(1, NULL) : NULL;
    if (code)
        result = data ? pcre2_match(code, (PCRE2_SPTR)module, strlen(module), 0, 0, data, NULL) : PCRE2_ERROR_NOMEMORY;
    *end = data && result >= 0 ? module + pcre2_get_ovector_pointer(data)[1] : NULL;
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    pippin_buffer_free(&text);
    if (*end || result == PCRE2_ERROR_NOMATCH) return PIPPIN_OK;
    if (result == PCRE2_ERROR_NOMEMORY || result == PCRE2_ERROR_HEAP_FAILED) return pippin_fail_nomem(err);
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the pattern \"%.200s\" is invalid, or too slow", pattern);
}

/* A value that may be one item or a list of them. */
static size_t count_of(const pippin_json *value) {
    return !value ? 0 : value->kind == PIPPIN_JSON_ARRAY ? value->count : 1;
}
static const pippin_json *item_of(const pippin_json *value, size_t index) {
    return value->kind == PIPPIN_JSON_ARRAY ? &value->items[index] : value;
}

typedef enum { UNLISTED, BY_SUFFIX, EXACTLY } listing;

/* A string is a pattern for the whole name. A list has names, or their last parts. */
static pippin_status find_listed(const pippin_json *list, const char *module, listing *out, pippin_error *err) {
    const char *pattern = pippin_json_string(list), *end = NULL;
    if (pattern) PIPPIN_TRY(match("", pattern, "$", module, &end, err));
    *out = end ? EXACTLY : UNLISTED;
    for (size_t i = 0; !pattern && i < count_of(list) && *out != EXACTLY; i++) {
        const char *name = pippin_json_string(item_of(list, i));
        if (!name || !pippin_ends_with(module, name)) continue;
        size_t start = strlen(module) - strlen(name);
        if (!start || module[start - 1] == '.') *out = start ? BY_SUFFIX : EXACTLY;
    }
    return PIPPIN_OK;
}

static pippin_status is_in_layers(const pippin_keys *keys, const char *module, bool *out) {
    const pippin_json *layers = pippin_look_up(keys, "layers_to_transform");
    const pippin_json *names = pippin_look_up(keys, "layers_pattern");
    const char *number = NULL, *before_number = "\\.(?=\\d+\\.)";
    *out = !count_of(layers);
    if (*out) return PIPPIN_OK;
    if (!pippin_is_in_use(names)) PIPPIN_TRY(match(".*?\\.", "[^.]*", before_number, module, &number, keys->err));
    for (size_t i = 0; !number && i < count_of(names); i++) {
        const char *name = pippin_json_string(item_of(names, i));
        if (name) PIPPIN_TRY(match("(?:^|.*?\\.)", name, before_number, module, &number, keys->err));
    }
    int64_t layer;
    for (size_t i = 0; number && i < count_of(layers); i++)
        *out |= pippin_json_int(item_of(layers, i), &layer) && layer == strtoll(number, NULL, 10);
    return PIPPIN_OK;
}

/* PEFT would drop such a tensor with a warning, and run a model that nobody trained. */
static pippin_status check_target(const pippin_keys *keys, const char *module) {
    const pippin_json *targets = pippin_look_up(keys, "target_modules");
    const char *pattern = pippin_json_string(targets);
    listing excluded, listed = BY_SUFFIX;
    bool in_layers = true;
    PIPPIN_TRY(find_listed(pippin_look_up(keys, "exclude_modules"), module, &excluded, keys->err));
    if (targets && !(pattern && !strcasecmp(pattern, "all-linear")))
        PIPPIN_TRY(find_listed(targets, module, &listed, keys->err));
    if (listed == BY_SUFFIX) PIPPIN_TRY(is_in_layers(keys, module, &in_layers));
    const char *key = excluded     ? "exclude_modules"
                      : !listed    ? "target_modules"
                      : !in_layers ? "layers_to_transform"
                                   : NULL;
    if (!key) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s leaves out %.200s, for which the adapter has weights", key,
                       module);
}

pippin_status pippin_adapter_check_target(const pippin_adapter_config *config, const char *module, pippin_error *err) {
    return blame(config, check_target(&(pippin_keys){{config->json}, err}, module), err);
}

/* That of the first of the `patterns` that ends the module's name, or else that of `key`. */
static pippin_status number_for(const pippin_keys *keys, const char *patterns, const char *key, const char *module,
                                double *out) {
    const pippin_json *table = pippin_look_up(keys, patterns), *value = pippin_look_up(keys, key);
    const char *end = NULL;
    for (size_t i = 0; pippin_json_is(table, PIPPIN_JSON_OBJECT) && !end && i < table->count; i++) {
        PIPPIN_TRY(match("(?:.*\\.)?", table->members[i].key, "$", module, &end, keys->err));
        if (end) value = &table->members[i].value;
    }
    if (!value || (pippin_json_number(value, out) && isfinite(*out))) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s gives no number for %.200s", end ? patterns : key, module);
}

pippin_status pippin_adapter_scale(const pippin_adapter_config *config, const char *module, int32_t *rank, float *scale,
                                   pippin_error *err) {
    const pippin_keys keys = {{config->json}, err};
    double r = DEFAULT_RANK, alpha = DEFAULT_ALPHA;
    PIPPIN_TRY(blame(config, number_for(&keys, "rank_pattern", "r", module, &r), err));
    PIPPIN_TRY(blame(config, number_for(&keys, "alpha_pattern", "lora_alpha", module, &alpha), err));
    if (r < 1 || r > PIPPIN_MAX_ADAPTER_RANK || r != floor(r))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the rank (r) of %.200s is %g, but must be from 1 to %d",
                           config->path, module, r, PIPPIN_MAX_ADAPTER_RANK);
    *rank = (int32_t)r;
    *scale = (float)(alpha / (config->rank_stabilized ? sqrt(r) : r));
    return PIPPIN_OK;
}
