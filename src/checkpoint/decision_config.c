#include "checkpoint/decision_config.h"

#include <math.h>
#include <stdio.h>

#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/families/family.h"

#define HEAD_NAME "decision_head.safetensors"
#define MIN_TEMPERATURE 0.05
#define MAX_TEMPERATURE 20.0
enum { MIN_TOKENS = 16, DEFAULT_HEAD_SIZE = 256 };

const char *const pippin_question_type_names[PIPPIN_QUESTION_TYPES] = {"choice", "noul", "score"};

bool pippin_is_decision_checkpoint(const char *folder) {
    return pippin_folder_has(folder, HEAD_NAME) ||
           (pippin_folder_has(folder, PIPPIN_DECISION_CONFIG) && pippin_folder_has(folder, "backbone"));
}

/* Reads one file at a time. */
typedef struct {
    pippin_arena *arena;
    pippin_decision_config *out;
    pippin_keys keys;
    const char *path; /* Of the file that is open, to go in front of a message. */
} reader;

/* `*json` is NULL for an optional file that is absent. */
static pippin_status open_file(reader *in, const char *name, bool optional, const pippin_json **json) {
    const char *folder = in->out->folder;
    const char *path = pippin_arena_format(in->arena, "%s%s%s", folder, pippin_ends_with(folder, "/") ? "" : "/", name);
    in->path = NULL;
    *json = NULL;
    if (!path) return pippin_fail_nomem(in->keys.err);
    if (!optional || pippin_folder_has(folder, name))
        PIPPIN_TRY(pippin_json_read_file(in->arena, path, json, in->keys.err));
    in->path = path;
    in->keys.objects[0] = *json;
    return !*json || (*json)->kind == PIPPIN_JSON_OBJECT
               ? PIPPIN_OK
               : pippin_fail(in->keys.err, PIPPIN_ERR_FORMAT, "not a JSON object");
}

/* The key is in the object `section`, unless that is NULL. Leaves `*out` alone when the value is not set. */
static pippin_status read_file_name(const pippin_keys *keys, const char *section, const char *key, const char **out) {
    const pippin_json *value =
        section ? pippin_json_get(pippin_look_up(keys, section), key) : pippin_look_up(keys, key);
    if (!pippin_json_is_set(value)) return PIPPIN_OK;
    const char *name = *out = pippin_json_string(value);
    if (name && strlen(name) == value->count && pippin_path_stays_inside(name)) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "'%.200s' is not a file inside the model's folder",
                       name ? name : "");
}

/* The key may be absent. A NULL `wanted` allows nothing else. */
static pippin_status expect(const pippin_keys *keys, const char *key, const char *wanted) {
    const pippin_json *value = pippin_look_up(keys, key);
    const char *text = pippin_json_string(value);
    if (!value || (text && wanted && !strcmp(text, wanted))) return PIPPIN_OK;
    if (!wanted) return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s is not supported", key);
    return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s is '%.200s'; only '%s' is supported", key,
                       text ? text : "", wanted);
}

static pippin_status read_identity(const reader *in) {
    const char *name = pippin_json_string(pippin_look_up(&in->keys, "model_name"));
    if (name) in->out->name = name;
    int32_t tokens = (int32_t)in->out->max_tokens;
    PIPPIN_TRY(pippin_read_int(&in->keys, "max_input_tokens", MIN_TOKENS, PIPPIN_DECISION_MAX_TOKENS, &tokens));
    in->out->max_tokens = (size_t)tokens;
    return PIPPIN_OK;
}

static pippin_status read_variant(reader *in, const char *name, bool optional) {
    const pippin_json *json;
    PIPPIN_TRY(open_file(in, name, optional, &json));
    PIPPIN_TRY(expect(&in->keys, "prompt_version", "decision2-segmented-options-global-query-v1"));
    PIPPIN_TRY(expect(&in->keys, "head_variant", "shared"));
    PIPPIN_TRY(expect(&in->keys, "checkpoint_format", "full"));
    PIPPIN_TRY(expect(&in->keys, "dec_residual", NULL));
    const char *readout = pippin_json_string(pippin_json_get(json, "readout"));
    if (readout && !strcmp(readout, "label_token"))
        return pippin_fail(in->keys.err, PIPPIN_ERR_UNSUPPORTED, "the readout label_token is not supported");
    in->out->config_path = in->path;
    in->out->architecture = pippin_json_string(pippin_json_get(json, "architecture"));
    for (size_t i = 0; in->out->architecture && pippin_families[i]; i++) {
        const char *known = pippin_families[i]->decision_architecture;
        if (known && !strcmp(known, in->out->architecture)) in->out->family = pippin_families[i];
    }
    return pippin_read_int(&in->keys, "head_dim", 1, PIPPIN_MAX_WIDTH, &in->out->head_size);
}

static pippin_status read_offsets(reader *in, const char *name, bool optional) {
    const pippin_json *json;
    PIPPIN_TRY(open_file(in, name, optional, &json));
    if (!json) return PIPPIN_OK;
    PIPPIN_TRY(expect(&in->keys, "format", "dev2-score-bias-v1"));
    const pippin_json *table = pippin_json_get(json, "offsets");
    if (!pippin_json_is(table, PIPPIN_JSON_OBJECT))
        return pippin_fail(in->keys.err, PIPPIN_ERR_FORMAT, "offsets is missing or not an object");
    in->out->score_bias_path = in->path;
    for (size_t levels = 2; levels <= PIPPIN_MAX_LEVELS; levels++) {
        char key[8];
        snprintf(key, sizeof key, "%zu", levels);
        const pippin_json *list = pippin_json_get(table, key);
        if (!list) continue;
        double *offsets = in->out->offsets[levels];
        bool valid = list->kind == PIPPIN_JSON_ARRAY && list->count == levels;
        for (size_t i = 0; valid && i < levels; i++)
            valid = pippin_json_number(&list->items[i], &offsets[i]) && isfinite(offsets[i]);
        if (!valid)
            return pippin_fail(in->keys.err, PIPPIN_ERR_FORMAT, "offsets.%s must be %s finite numbers", key, key);
    }
    return PIPPIN_OK;
}

static pippin_status read_temperatures(const reader *in) {
    const pippin_json *table = pippin_look_up(&in->keys, "temperature_by_type");
    for (int type = 0; type < PIPPIN_QUESTION_TYPES; type++) {
        double *value = &in->out->temperatures[type];
        if (!pippin_json_number(pippin_json_get(table, pippin_question_type_names[type]), value) ||
            !(*value >= MIN_TEMPERATURE && *value <= MAX_TEMPERATURE))
            return pippin_fail(in->keys.err, PIPPIN_ERR_FORMAT, "temperature_by_type.%s must be from %g to %g",
                               pippin_question_type_names[type], MIN_TEMPERATURE, MAX_TEMPERATURE);
    }
    return PIPPIN_OK;
}

/* Where there is a manifest, offsets and temperatures count only if it names them. */
static pippin_status read_manifest(reader *in) {
    PIPPIN_TRY(open_file(in, PIPPIN_DECISION_MANIFEST, true, &in->out->manifest));
    if (!in->out->manifest) return read_offsets(in, PIPPIN_DECISION_SCORE_BIAS, true);
    PIPPIN_TRY(expect(&in->keys, "schema", "dev2-package-manifest/1"));
    PIPPIN_TRY(read_identity(in));
    const char *bias = NULL, *calibration = NULL;
    PIPPIN_TRY(read_file_name(&in->keys, "score_bias", "file", &bias));
    PIPPIN_TRY(read_file_name(&in->keys, "calibration", "file", &calibration));
    if (bias) PIPPIN_TRY(read_offsets(in, bias, false));
    if (!calibration) return PIPPIN_OK;
    PIPPIN_TRY(open_file(in, calibration, false, &(const pippin_json *){NULL}));
    PIPPIN_TRY(expect(&in->keys, "calibration_version", "decision2-per-type-temperature/1"));
    return read_temperatures(in);
}

static pippin_status read_checkpoint(reader *in) {
    const pippin_keys *keys = &in->keys;
    PIPPIN_TRY(pippin_checkpoint_refuse_adapter(in->out->folder, keys->err));
    PIPPIN_TRY(open_file(in, "config.json", false, &(const pippin_json *){NULL}));
    PIPPIN_TRY(expect(keys, "decision_format", "vllm-sr-decision"));
    int32_t version = 2;
    PIPPIN_TRY(pippin_read_int(keys, "format_version", 0, INT32_MAX, &version));
    if (version != 2)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "format_version is %d; only Decision 2.0 is supported",
                           version);
    PIPPIN_TRY(read_identity(in));

    const char *variant = PIPPIN_DECISION_CONFIG, *backbone = "backbone/config.json";
    PIPPIN_TRY(read_file_name(keys, NULL, "model_config", &variant));
    PIPPIN_TRY(read_file_name(keys, "backbone", "config", &backbone));
    PIPPIN_TRY(read_file_name(keys, "decision_weights", "decision_head", &in->out->head_name));
    if (!pippin_ends_with(backbone, "/config.json"))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "backbone.config must be a subfolder's config.json");
    in->out->backbone_folder =
        pippin_arena_format(in->arena, "%s/%.*s", in->out->folder, (int)(strrchr(backbone, '/') - backbone), backbone);
    if (!in->out->backbone_folder) return pippin_fail_nomem(keys->err);
    return read_variant(in, variant, false);
}

static pippin_status read_release(reader *in) {
    PIPPIN_TRY(open_file(in, PIPPIN_DECISION_RELEASE_CONFIG, true, &in->out->release));
    PIPPIN_TRY(read_identity(in));
    PIPPIN_TRY(pippin_read_int(&in->keys, "pad_token_id", 0, INT32_MAX, &in->out->pad_id));
    if (pippin_look_up(&in->keys, "temperature_by_type")) PIPPIN_TRY(read_temperatures(in));
    return read_variant(in, PIPPIN_DECISION_CONFIG, true);
}

pippin_status pippin_decision_config_read(pippin_arena *arena, const char *folder, bool is_release,
                                          pippin_decision_config *out, pippin_error *err) {
    *out = (pippin_decision_config){.folder = folder, .head_name = HEAD_NAME, .head_size = DEFAULT_HEAD_SIZE};
    reader in = {.arena = arena, .out = out, .keys.err = err};
    pippin_status status = is_release ? read_release(&in) : read_checkpoint(&in);
    if (status == PIPPIN_OK) status = read_manifest(&in);
    return status == PIPPIN_OK || !in.path ? status : pippin_error_prefix(err, status, "%s", in.path);
}
