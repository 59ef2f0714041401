#include "checkpoint/decision_config.h"

#include <math.h>
#include <stdio.h>

#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"

#define HEAD_NAME "decision_head.safetensors"
#define MIN_TEMPERATURE 0.05
#define MAX_TEMPERATURE 20.0
enum { MIN_TOKENS = 16, DEFAULT_HEAD_SIZE = 256 };

const char *const pippin_question_type_names[PIPPIN_QUESTION_TYPES] = {"choice", "noul", "score"};

bool pippin_is_decision_checkpoint(const char *folder) {
    return pippin_folder_has(folder, HEAD_NAME) ||
           (pippin_folder_has(folder, PIPPIN_DECISION_CONFIG) && pippin_folder_has(folder, "backbone"));
}

typedef struct {
    pippin_arena *arena;
    pippin_decision_config *out;
    pippin_error *err;
} reader;

typedef struct {
    const char *path;
    const pippin_json *json; /* NULL for an optional file that is absent. */
} document;

static pippin_status read_document(const reader *in, const char *name, bool optional, document *out) {
    const char *folder = in->out->folder;
    *out = (document){pippin_arena_format(in->arena, "%s%s%s", folder, pippin_ends_with(folder, "/") ? "" : "/", name)};
    if (!out->path) return pippin_fail_nomem(in->err);
    if (optional && !pippin_folder_has(folder, name)) return PIPPIN_OK;
    PIPPIN_TRY(pippin_json_read_file(in->arena, out->path, &out->json, in->err));
    if (out->json->kind == PIPPIN_JSON_OBJECT) return PIPPIN_OK;
    return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", out->path);
}

/* Leaves `*out` alone when the value is not set. */
static pippin_status read_file_name(const reader *in, const document *file, const pippin_json *value,
                                    const char **out) {
    if (!pippin_json_is_set(value)) return PIPPIN_OK;
    const char *name = pippin_json_string(value);
    if (!name || strlen(name) != value->count || !pippin_path_stays_inside(name))
        return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: '%.200s' is not a file inside the model's folder",
                           file->path, name ? name : "");
    *out = name;
    return PIPPIN_OK;
}

static pippin_status read_int(const reader *in, const document *file, const char *key, int32_t low, int32_t high,
                              int32_t *out) {
    const pippin_json *value = pippin_json_get(file->json, key);
    int64_t number;
    if (!pippin_json_is_set(value)) return PIPPIN_OK;
    if (!pippin_json_int(value, &number) || number < low || number > high)
        return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: %s must be a whole number from %d to %d", file->path, key,
                           low, high);
    *out = (int32_t)number;
    return PIPPIN_OK;
}

/* The key may be absent. A NULL `wanted` allows nothing else. */
static pippin_status expect(const reader *in, const document *file, const char *key, const char *wanted) {
    const pippin_json *value = pippin_json_get(file->json, key);
    const char *text = pippin_json_string(value);
    if (!pippin_json_is_set(value) || (text && wanted && !strcmp(text, wanted))) return PIPPIN_OK;
    if (!wanted) return pippin_fail(in->err, PIPPIN_ERR_UNSUPPORTED, "%s: %s is not supported", file->path, key);
    return pippin_fail(in->err, PIPPIN_ERR_UNSUPPORTED, "%s: %s is '%.200s'; only '%s' is supported", file->path, key,
                       text ? text : "", wanted);
}

static pippin_status read_identity(const reader *in, const document *file) {
    const char *name = pippin_json_string(pippin_json_get(file->json, "model_name"));
    if (name) in->out->name = name;
    int32_t tokens = (int32_t)in->out->max_tokens;
    PIPPIN_TRY(read_int(in, file, "max_input_tokens", MIN_TOKENS, PIPPIN_DECISION_MAX_TOKENS, &tokens));
    in->out->max_tokens = (size_t)tokens;
    return PIPPIN_OK;
}

static pippin_status read_variant(const reader *in, const char *name, bool optional) {
    document file;
    PIPPIN_TRY(read_document(in, name, optional, &file));
    PIPPIN_TRY(expect(in, &file, "prompt_version", "decision2-segmented-options-global-query-v1"));
    PIPPIN_TRY(expect(in, &file, "head_variant", "shared"));
    PIPPIN_TRY(expect(in, &file, "checkpoint_format", "full"));
    PIPPIN_TRY(expect(in, &file, "dec_residual", NULL));
    const char *readout = pippin_json_string(pippin_json_get(file.json, "readout"));
    if (readout && !strcmp(readout, "label_token"))
        return pippin_fail(in->err, PIPPIN_ERR_UNSUPPORTED, "%s: the readout label_token is not supported", file.path);
    in->out->config_path = file.path;
    in->out->architecture = pippin_json_string(pippin_json_get(file.json, "architecture"));
    return read_int(in, &file, "head_dim", 1, PIPPIN_MAX_WIDTH, &in->out->head_size);
}

static pippin_status read_offsets(const reader *in, const char *name, bool optional) {
    document file;
    PIPPIN_TRY(read_document(in, name, optional, &file));
    if (!file.json) return PIPPIN_OK;
    PIPPIN_TRY(expect(in, &file, "format", "dev2-score-bias-v1"));
    const pippin_json *table = pippin_json_get(file.json, "offsets");
    if (!pippin_json_is(table, PIPPIN_JSON_OBJECT))
        return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: offsets is missing or not an object", file.path);
    in->out->score_bias_path = file.path;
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
            return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: offsets.%s must be %s finite numbers", file.path, key,
                               key);
    }
    return PIPPIN_OK;
}

static pippin_status read_temperatures(const reader *in, const document *file) {
    const pippin_json *table = pippin_json_get(file->json, "temperature_by_type");
    for (int type = 0; type < PIPPIN_QUESTION_TYPES; type++) {
        double *value = &in->out->temperatures[type];
        if (!pippin_json_number(pippin_json_get(table, pippin_question_type_names[type]), value) ||
            !(*value >= MIN_TEMPERATURE && *value <= MAX_TEMPERATURE))
            return pippin_fail(in->err, PIPPIN_ERR_FORMAT, "%s: temperature_by_type.%s must be from %g to %g",
                               file->path, pippin_question_type_names[type], MIN_TEMPERATURE, MAX_TEMPERATURE);
    }
    return PIPPIN_OK;
}

/* Where there is a manifest, offsets and temperatures count only if it names them. */
static pippin_status read_manifest(const reader *in) {
    document manifest, calibration;
    PIPPIN_TRY(read_document(in, PIPPIN_DECISION_MANIFEST, true, &manifest));
    if (!manifest.json) return read_offsets(in, PIPPIN_DECISION_SCORE_BIAS, true);
    in->out->manifest = manifest.json;
    PIPPIN_TRY(expect(in, &manifest, "schema", "dev2-package-manifest/1"));
    PIPPIN_TRY(read_identity(in, &manifest));
    const char *bias_name = NULL, *calibration_name = NULL;
    PIPPIN_TRY(read_file_name(in, &manifest, pippin_json_get(pippin_json_get(manifest.json, "score_bias"), "file"),
                              &bias_name));
    PIPPIN_TRY(read_file_name(in, &manifest, pippin_json_get(pippin_json_get(manifest.json, "calibration"), "file"),
                              &calibration_name));
    if (bias_name) PIPPIN_TRY(read_offsets(in, bias_name, false));
    if (!calibration_name) return PIPPIN_OK;
    PIPPIN_TRY(read_document(in, calibration_name, false, &calibration));
    PIPPIN_TRY(expect(in, &calibration, "calibration_version", "decision2-per-type-temperature/1"));
    return read_temperatures(in, &calibration);
}

static pippin_status read_checkpoint(const reader *in) {
    document pointer;
    PIPPIN_TRY(pippin_checkpoint_refuse_adapter(in->out->folder, in->err));
    PIPPIN_TRY(read_document(in, "config.json", false, &pointer));
    PIPPIN_TRY(expect(in, &pointer, "decision_format", "vllm-sr-decision"));
    int32_t version = 2;
    PIPPIN_TRY(read_int(in, &pointer, "format_version", 0, INT32_MAX, &version));
    if (version != 2)
        return pippin_fail(in->err, PIPPIN_ERR_UNSUPPORTED, "%s: format_version is %d; only Decision 2.0 is supported",
                           pointer.path, version);
    PIPPIN_TRY(read_identity(in, &pointer));

    const char *variant = PIPPIN_DECISION_CONFIG, *backbone = "backbone/config.json";
    const pippin_json *json = pointer.json;
    PIPPIN_TRY(read_file_name(in, &pointer, pippin_json_get(json, "model_config"), &variant));
    PIPPIN_TRY(read_file_name(in, &pointer, pippin_json_get(pippin_json_get(json, "backbone"), "config"), &backbone));
    PIPPIN_TRY(read_file_name(in, &pointer, pippin_json_get(pippin_json_get(json, "decision_weights"), "decision_head"),
                              &in->out->head_name));
    if (!pippin_ends_with(backbone, "/config.json"))
        return pippin_fail(in->err, PIPPIN_ERR_UNSUPPORTED, "%s: backbone.config must be a subfolder's config.json",
                           pointer.path);
    in->out->backbone_folder =
        pippin_arena_format(in->arena, "%s/%.*s", in->out->folder, (int)(strrchr(backbone, '/') - backbone), backbone);
    if (!in->out->backbone_folder) return pippin_fail_nomem(in->err);
    PIPPIN_TRY(read_variant(in, variant, false));
    return read_manifest(in);
}

static pippin_status read_release(const reader *in) {
    document file;
    PIPPIN_TRY(read_document(in, PIPPIN_DECISION_RELEASE_CONFIG, true, &file));
    in->out->release = file.json;
    PIPPIN_TRY(read_identity(in, &file));
    PIPPIN_TRY(read_int(in, &file, "pad_token_id", 0, INT32_MAX, &in->out->pad_id));
    if (pippin_json_is_set(pippin_json_get(file.json, "temperature_by_type"))) PIPPIN_TRY(read_temperatures(in, &file));
    PIPPIN_TRY(read_variant(in, PIPPIN_DECISION_CONFIG, true));
    return read_manifest(in);
}

pippin_status pippin_decision_config_read(pippin_arena *arena, const char *folder, bool is_release,
                                          pippin_decision_config *out, pippin_error *err) {
    *out = (pippin_decision_config){.folder = folder, .head_name = HEAD_NAME, .head_size = DEFAULT_HEAD_SIZE};
    const reader in = {arena, out, err};
    return is_release ? read_release(&in) : read_checkpoint(&in);
}
