#include "checkpoint/families/sentence.h"

#include <string.h>

#include "base/file.h"
#include "checkpoint/families/config.h"

#define MODULES "modules.json"
#define MODEL_CONFIG "config_sentence_transformers.json"
#define PACKAGE "sentence_transformers."

/* Upstream takes the first that exists. */
static const char *const TRANSFORMER_CONFIGS[] = {
    "sentence_bert_config.json",      "sentence_roberta_config.json", "sentence_distilbert_config.json",
    "sentence_camembert_config.json", "sentence_albert_config.json",  "sentence_xlm-roberta_config.json"};

typedef struct {
    pippin_arena *arena;
    const char *folder;
    pippin_sentence_config *out;
    pippin_error *err;
} reader;

/* Reads one file's keys, which are NULL if it is missing. */
typedef pippin_status file_reader(const reader *r, const pippin_keys *keys);

static pippin_status read_file(const reader *r, const char *folder, const char *name, bool needed, file_reader *read) {
    const char *path = pippin_arena_join(r->arena, folder, name);
    if (!path) return pippin_fail_nomem(r->err);
    const pippin_json *json = NULL;
    if (needed || pippin_folder_has(folder, name)) PIPPIN_TRY(pippin_json_read_file(r->arena, path, &json, r->err));
    if (json && json->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "%s: not a JSON object", path);
    pippin_status status = read(r, &(pippin_keys){.objects = {json}, .err = r->err});
    return status == PIPPIN_OK ? status : pippin_error_prefix(r->err, status, "%s", path);
}

/* Unless `only` is NULL, it is the one value that is supported. A list ends with a NULL key. */
typedef struct {
    const char *key, *only;
} known_key;

#define SENTENCE_KEYS {"module_input_name", "sentence_embedding"}, {"module_output_name", "sentence_embedding"}

static pippin_status check_keys(const pippin_keys *keys, const known_key *list) {
    const pippin_json *json = keys->objects[0];
    for (size_t i = 0; json && i < json->count; i++) {
        const pippin_json_member *member = &json->members[i];
        const known_key *known = list;
        while (known->key && strcmp(known->key, member->key) != 0) known++;
        const char *text = pippin_json_string(&member->value);
        if (!pippin_is_in_use(&member->value) || (known->key && !known->only)) continue;
        if (!known->key) return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%.80s is not supported", member->key);
        if (!text || strcmp(text, known->only) != 0)
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s is only supported as \"%s\"", known->key,
                               known->only);
    }
    return PIPPIN_OK;
}

static pippin_status read_tokenizer(const reader *r, const pippin_keys *keys) {
    double limit; /* transformers writes 1e30 for none. */
    if (pippin_json_number(pippin_look_up(keys, "model_max_length"), &limit) && limit >= 1 && limit < INT32_MAX)
        r->out->max_tokens = (int32_t)limit;
    const char *side = "right";
    PIPPIN_TRY(pippin_read_name(keys, "truncation_side", &side));
    r->out->truncates_start = !strcmp(side, "left");
    return PIPPIN_OK;
}

static pippin_status read_transformer(const reader *r, const pippin_keys *keys) {
    PIPPIN_TRY(check_keys(keys, (const known_key[]){{"max_seq_length"},
                                                    {"do_lower_case"},
                                                    {"modality_config"},
                                                    {"unpad_inputs"},
                                                    {"transformer_task", "feature-extraction"},
                                                    {"module_output_name", "token_embeddings"},
                                                    {0}}));
    const pippin_json *modalities = pippin_look_up(keys, "modality_config"),
                      *text = pippin_json_get(modalities, "text");
    if (modalities && (modalities->count != 1 || !pippin_json_is(text, PIPPIN_JSON_OBJECT)))
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "modality_config: only text is supported");
    PIPPIN_TRY(
        check_keys(&(pippin_keys){.objects = {text}, .err = r->err},
                   (const known_key[]){{"method", "forward"}, {"method_output_name", "last_hidden_state"}, {0}}));
    PIPPIN_TRY(pippin_read_int(keys, "max_seq_length", 1, INT32_MAX, &r->out->max_tokens));
    return pippin_read_switch(keys, "do_lower_case", &r->out->lower_case);
}

static pippin_status read_model(const reader *r, const pippin_keys *keys) {
    pippin_sentence_config *out = r->out;
    const char *type = "SentenceTransformer";
    PIPPIN_TRY(pippin_read_name(keys, "model_type", &type));
    if (strcmp(type, "SentenceTransformer") != 0)
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "a %.80s is not supported, only a SentenceTransformer",
                           type);
    out->prompts = pippin_look_up(keys, "prompts");
    bool sound = !out->prompts || out->prompts->kind == PIPPIN_JSON_OBJECT;
    for (size_t i = 0; sound && out->prompts && i < out->prompts->count; i++)
        sound =
            !pippin_json_is_set(&out->prompts->members[i].value) || pippin_json_string(&out->prompts->members[i].value);
    if (!sound) return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "prompts is not an object of strings");
    if (pippin_look_up(keys, "default_prompt_name"))
        PIPPIN_TRY(pippin_read_name(keys, "default_prompt_name", &out->default_prompt));
    if (out->default_prompt && !pippin_json_get(out->prompts, out->default_prompt))
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "default_prompt_name \"%.80s\" is not among the prompts",
                           out->default_prompt);
    return pippin_read_int(keys, "truncate_dim", 1, INT32_MAX, &out->kept_dimensions);
}

/* In the order of pippin_pooling, which is also that in which the older switches join their results. */
static const struct {
    const char *name, *older_switch;
} POOLINGS[PIPPIN_POOLINGS] = {{"cls", "pooling_mode_cls_token"},
                               {"max", "pooling_mode_max_tokens"},
                               {"mean", "pooling_mode_mean_tokens"},
                               {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
                               {"weightedmean", "pooling_mode_weightedmean_tokens"},
                               {"lasttoken", "pooling_mode_lasttoken"}};

static pippin_status add_pooling(const reader *r, const char *name) {
    for (size_t i = 0; name && i < PIPPIN_POOLINGS && r->out->pooling_count < PIPPIN_POOLINGS; i++) {
        if (strcmp(name, POOLINGS[i].name) != 0) continue;
        r->out->poolings[r->out->pooling_count++] = (pippin_pooling)i;
        return PIPPIN_OK;
    }
    return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "pooling_mode \"%.80s\" is not supported", name ? name : "");
}

static pippin_status read_pooling(const reader *r, const pippin_keys *keys) {
    enum { PLAIN_KEYS = 4 };
    known_key known[PLAIN_KEYS + PIPPIN_POOLINGS + 1] = {
        {"pooling_mode"}, {"include_prompt"}, {"embedding_dimension"}, {"word_embedding_dimension"}};
    const pippin_json *mode = pippin_look_up(keys, "pooling_mode");
    for (size_t i = 0; i < PIPPIN_POOLINGS; i++) {
        bool on = false;
        PIPPIN_TRY(pippin_read_switch(keys, known[PLAIN_KEYS + i].key = POOLINGS[i].older_switch, &on));
        if (on && !mode) PIPPIN_TRY(add_pooling(r, POOLINGS[i].name));
    }
    bool several = pippin_json_is(mode, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; mode && i < (several ? mode->count : 1); i++)
        PIPPIN_TRY(add_pooling(r, pippin_json_string(several ? &mode->items[i] : mode)));
    PIPPIN_TRY(check_keys(keys, known));
    return pippin_read_switch(keys, "include_prompt", &r->out->pools_prompt);
}

static pippin_status read_normalize(const reader *r, const pippin_keys *keys) {
    (void)r;
    return check_keys(keys, (const known_key[]){SENTENCE_KEYS, {0}});
}

static pippin_status read_layer_norm(const reader *r, const pippin_keys *keys) {
    (void)r;
    return check_keys(keys, (const known_key[]){{"dimension"}, {0}});
}

/* A class of `package` without the modules on its way, which differ between versions; "" for a class of another. */
static const char *class_in(const char *package, const char *path) {
    return path && !strncmp(path, package, strlen(package)) ? strrchr(path, '.') + 1 : "";
}

static pippin_status read_dense(const reader *r, const pippin_keys *keys) {
    static const char *const activations[][2] = {{"Identity", NULL}, {"Tanh", "tanh"}, {"ReLU", "relu"},
                                                 {"GELU", "gelu"},   {"SiLU", "silu"}, {"Sigmoid", "sigmoid"}};
    PIPPIN_TRY(check_keys(keys, (const known_key[]){{"in_features"},
                                                    {"out_features"},
                                                    {"bias"},
                                                    {"activation_function"},
                                                    {"use_residual"},
                                                    SENTENCE_KEYS,
                                                    {0}}));
    pippin_sentence_module *dense = &r->out->modules[r->out->module_count];
    const char *activation = "torch.nn.Tanh";
    dense->outputs = -1, dense->bias = true;
    PIPPIN_TRY(pippin_read_int(keys, "out_features", 1, PIPPIN_MAX_WIDTH, &dense->outputs));
    PIPPIN_TRY(pippin_read_switch(keys, "bias", &dense->bias));
    PIPPIN_TRY(pippin_read_switch(keys, "use_residual", &dense->residual));
    PIPPIN_TRY(pippin_read_name(keys, "activation_function", &activation));
    for (size_t i = 0; i < PIPPIN_COUNT(activations); i++) {
        dense->activation = activations[i][1];
        if (!strcmp(class_in("torch.nn.", activation), activations[i][0])) return PIPPIN_OK;
    }
    return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "activation_function \"%.80s\" is not supported", activation);
}

static const char *transformer_config(const char *folder) {
    for (size_t i = 0; i < PIPPIN_COUNT(TRANSFORMER_CONFIGS); i++)
        if (pippin_folder_has(folder, TRANSFORMER_CONFIGS[i])) return TRANSFORMER_CONFIGS[i];
    return TRANSFORMER_CONFIGS[0];
}

static pippin_status read_module(const reader *r, const pippin_json *entry, size_t index) {
    static const struct {
        const char *class_name;
        file_reader *read;
    } later[] = {[PIPPIN_SENTENCE_NORMALIZE] = {"Normalize", read_normalize},
                 [PIPPIN_SENTENCE_DENSE] = {"Dense", read_dense},
                 [PIPPIN_SENTENCE_LAYER_NORM] = {"LayerNorm", read_layer_norm}};
    const char *type = pippin_json_string(pippin_json_get(entry, "type")), *class_name = class_in(PACKAGE, type);
    const char *path = pippin_json_string(pippin_json_get(entry, "path"));
    if (!type || !path || (*path && !pippin_path_stays_inside(path)))
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT,
                           "%s/" MODULES ": module %zu lacks a type, or a path in the folder", r->folder, index);
    const char *folder = pippin_arena_join(r->arena, r->folder, path);
    if (!folder) return pippin_fail_nomem(r->err);
    if (index == 0 && !*path && !strcmp(class_name, "Transformer"))
        return read_file(r, r->folder, transformer_config(r->folder), false, read_transformer);
    if (index == 1 && !strcmp(class_name, "Pooling")) return read_file(r, folder, "config.json", true, read_pooling);
    if (index > 1 && !strcmp(class_name, "Dropout")) return PIPPIN_OK; /* It acts only in training. */
    for (unsigned kind = 0; index > 1 && kind < PIPPIN_COUNT(later); kind++) {
        if (strcmp(class_name, later[kind].class_name) != 0) continue;
        r->out->modules[r->out->module_count] = (pippin_sentence_module){.kind = kind, .name = path, .folder = folder};
        PIPPIN_TRY(read_file(r, folder, "config.json", kind != PIPPIN_SENTENCE_NORMALIZE, later[kind].read));
        r->out->module_count++;
        return PIPPIN_OK;
    }
    return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED,
                       "%s/" MODULES ": module %zu, %.200s in \"%.80s\", is not supported; only a Transformer in the "
                       "folder itself, then Pooling, then any of Dense, LayerNorm, Dropout and Normalize",
                       r->folder, index, type, path);
}

static pippin_status read_modules(const reader *r) {
    const char *path = pippin_arena_join(r->arena, r->folder, MODULES);
    if (!path) return pippin_fail_nomem(r->err);
    const pippin_json *list;
    PIPPIN_TRY(pippin_json_read_file(r->arena, path, &list, r->err));
    PIPPIN_TRY(read_file(r, r->folder, MODEL_CONFIG, false, read_model));
    if (list->kind != PIPPIN_JSON_ARRAY || list->count < 2 || list->count > PIPPIN_MAX_SENTENCE_MODULES)
        return pippin_fail(r->err, PIPPIN_ERR_UNSUPPORTED, "%s: not a list of 2 to %d modules", path,
                           PIPPIN_MAX_SENTENCE_MODULES);
    for (size_t i = 0; i < list->count; i++) PIPPIN_TRY(read_module(r, &list->items[i], i));
    return PIPPIN_OK;
}

pippin_status pippin_sentence_config_read(pippin_arena *arena, const char *folder, pippin_sentence_config *out,
                                          pippin_error *err) {
    *out = (pippin_sentence_config){.pools_prompt = true};
    const reader r = {.arena = arena, .folder = folder, .out = out, .err = err};
    PIPPIN_TRY(read_file(&r, folder, "tokenizer_config.json", false, read_tokenizer));
    if (pippin_folder_has(folder, MODULES))
        PIPPIN_TRY(read_modules(&r));
    else if (pippin_folder_has(folder, transformer_config(folder)) || pippin_folder_has(folder, "1_Pooling"))
        return pippin_fail(err, PIPPIN_ERR_IO,
                           "%s: has files of sentence-transformers, but not " MODULES ", which says how it pools",
                           folder);
    if (!out->pooling_count) out->poolings[out->pooling_count++] = PIPPIN_POOL_MEAN;
    return PIPPIN_OK;
}
