#include "sampling/generation_config.h"

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "base/map.h"

/* transformers' defaults. Its older versions left the first out of generation_config.json, and wrote the second into
 * config.json though nobody had chosen it. */
enum { DEFAULT_TOP_K = 50, DEFAULT_MAX_LENGTH = 20 };

typedef struct setting setting;

typedef struct {
    pippin_arena *arena;
    const pippin_settings_file *file;
    size_t vocab_size;
    pippin_generation_config *config;
    const setting *setting;
    const pippin_json *value; /* Set. */
    void *field;
    pippin_error *err;
} reading;

struct setting {
    const char *key;
    pippin_status (*read)(const reading *at);
    size_t offset;
    double low, high; /* Of a number. A setting that is refused has no effect while it equals `low`. */
};

static pippin_status expected(const reading *at, const char *form) {
    return pippin_fail(at->err, PIPPIN_ERR_FORMAT, "%s is not %s", at->setting->key, form);
}

static pippin_status take_number(const reading *at, double *out) {
    const setting *row = at->setting;
    if (pippin_json_number(at->value, out) && *out >= row->low && *out <= row->high) return PIPPIN_OK;
    return pippin_fail(at->err, PIPPIN_ERR_FORMAT, "%s is not a number from %g to %g", row->key, row->low, row->high);
}

static pippin_status read_number(const reading *at) { return take_number(at, at->field); }

static pippin_status read_count(const reading *at) {
    double count;
    PIPPIN_TRY(take_number(at, &count));
    *(int32_t *)at->field = (int32_t)fmin(fmax(count, 0), INT32_MAX);
    return PIPPIN_OK;
}

/* `list` is an array. An id outside the vocabulary is an error, or else is left out. */
static pippin_status take_ids(const reading *at, const pippin_json *list, bool strict, pippin_token_list *out) {
    int32_t *ids = pippin_arena_new(at->arena, int32_t, list->count);
    if (!ids) return pippin_fail_nomem(at->err);
    *out = (pippin_token_list){.ids = ids};
    for (size_t i = 0; i < list->count; i++) {
        int64_t id;
        if (!pippin_json_int(&list->items[i], &id)) return expected(at, "made of token ids");
        if (id >= 0 && (uint64_t)id < at->vocab_size)
            ids[out->count++] = (int32_t)id;
        else if (strict)
            return pippin_fail(at->err, PIPPIN_ERR_FORMAT, "%s names token %lld, outside the vocabulary of %zu",
                               at->setting->key, (long long)id, at->vocab_size);
    }
    return PIPPIN_OK;
}

static pippin_status read_banned(const reading *at) {
    pippin_json list = pippin_setting_list(at->file, at->setting->key);
    return take_ids(at, &list, false, at->field);
}

static pippin_status read_forced(const reading *at) {
    pippin_json list = pippin_setting_list(at->file, at->setting->key);
    return take_ids(at, &list, true, at->field);
}

static pippin_status make_biases(const reading *at) {
    if (at->value->kind != PIPPIN_JSON_ARRAY) return expected(at, "a list");
    pippin_sequence_biases *biases = at->field;
    biases->items = pippin_arena_new(at->arena, struct pippin_sequence_bias, at->value->count);
    return biases->items ? PIPPIN_OK : pippin_fail_nomem(at->err);
}

static bool is_sequence(const pippin_json *value) { return value->kind == PIPPIN_JSON_ARRAY && value->count; }

static pippin_status read_bad_words(const reading *at) {
    PIPPIN_TRY(make_biases(at));
    pippin_sequence_biases *biases = at->field;
    for (size_t i = 0; i < at->value->count; i++) {
        struct pippin_sequence_bias word = {.bias = -INFINITY};
        if (!is_sequence(&at->value->items[i])) return expected(at, "a list of lists of token ids");
        PIPPIN_TRY(take_ids(at, &at->value->items[i], true, &word.tokens));
        /* As in transformers, this cannot keep an answer from ending. */
        if (word.tokens.count > 1 || !pippin_stop_ids_have(&at->config->stops, *word.tokens.ids))
            biases->items[biases->count++] = word;
    }
    return PIPPIN_OK;
}

/* A sequence that is listed again takes the later bias. `seen` finds the earlier entry by its ids. */
static pippin_status add_bias(const reading *at, const pippin_json *pair, pippin_map *seen) {
    double bias;
    if (pair->kind != PIPPIN_JSON_ARRAY || pair->count != 2 || !is_sequence(&pair->items[0]) ||
        !pippin_json_number(&pair->items[1], &bias) || !(bias <= FLT_MAX))
        return expected(at, "a list of pairs such as [[5, 7], -2.0]");
    pippin_token_list tokens;
    PIPPIN_TRY(take_ids(at, &pair->items[0], true, &tokens));
    pippin_sequence_biases *biases = at->field;
    size_t size = tokens.count * sizeof *tokens.ids;
    struct pippin_sequence_bias *entry = pippin_map_get(seen, tokens.ids, size);
    if (!entry) entry = &biases->items[biases->count++];
    *entry = (struct pippin_sequence_bias){.tokens = tokens, .bias = bias < -FLT_MAX ? -INFINITY : (float)bias};
    return pippin_map_put(seen, tokens.ids, size, entry) ? PIPPIN_OK : pippin_fail_nomem(at->err);
}

static pippin_status read_biases(const reading *at) {
    pippin_map seen = {0};
    pippin_status status = make_biases(at);
    for (size_t i = 0; status == PIPPIN_OK && i < at->value->count; i++)
        status = add_bias(at, &at->value->items[i], &seen);
    pippin_map_free(&seen);
    return status;
}

static pippin_status read_length_penalty(const reading *at) {
    struct pippin_length_penalty *penalty = at->field;
    const pippin_json *pair = at->value;
    bool valid = pair->kind == PIPPIN_JSON_ARRAY && pair->count == 2 &&
                 pippin_json_number(&pair->items[0], &penalty->start) &&
                 pippin_json_number(&pair->items[1], &penalty->factor) && penalty->start >= 0 && penalty->factor > 0;
    return valid ? PIPPIN_OK : expected(at, "a start and a positive factor, such as [15, 1.6]");
}

static pippin_status read_strings(const reading *at) {
    pippin_json list = pippin_setting_list(at->file, at->setting->key);
    struct pippin_stop_strings *strings = at->field;
    strings->items = pippin_arena_new(at->arena, const char *, list.count);
    if (!strings->items) return pippin_fail_nomem(at->err);
    for (size_t i = 0; i < list.count; i++) {
        const char *text = pippin_json_string(&list.items[i]);
        if (!text || !*text || strlen(text) != list.items[i].count) return expected(at, "a text or a list of texts");
        strings->items[strings->count++] = text;
    }
    return PIPPIN_OK;
}

static pippin_status read_beams(const reading *at) {
    double beams;
    PIPPIN_TRY(take_number(at, &beams));
    if (beams <= 1) return PIPPIN_OK;
    at->config->notice = pippin_arena_format(
        at->arena, "%s: num_beams is %g, but there is no beam search; one sequence is followed", at->file->path, beams);
    return at->config->notice ? PIPPIN_OK : pippin_fail_nomem(at->err);
}

static pippin_status refuse(const reading *at) {
    double number;
    if (at->value->kind == PIPPIN_JSON_BOOL && !at->value->boolean) return PIPPIN_OK;
    if (pippin_json_number(at->value, &number) && number == at->setting->low) return PIPPIN_OK;
    return pippin_fail(at->err, PIPPIN_ERR_UNSUPPORTED, "%s is not supported; remove it to generate without it",
                       at->setting->key);
}

static bool samples(const pippin_settings_file *file) {
    const pippin_json *value = pippin_setting(file, "do_sample");
    return pippin_json_is(value, PIPPIN_JSON_BOOL) && value->boolean;
}

static pippin_status read_switch(const reading *at) {
    return at->value->kind == PIPPIN_JSON_BOOL ? PIPPIN_OK : expected(at, "true or false");
}

static pippin_status refuse_if_greedy(const reading *at) { return samples(at->file) ? PIPPIN_OK : refuse(at); }

#define FIELD(name, read) #name, read, offsetof(pippin_generation_config, name)

/* Every key of GenerationConfig that can change an answer, but eos_token_id. docs/reference/generation.md lists the
 * others. */
static const setting settings[] = {
    {"do_sample", read_switch},
    {FIELD(temperature, read_number), .high = FLT_MAX},
    {FIELD(top_k, read_count), .low = -1, .high = INT32_MAX},
    {FIELD(top_p, read_number), .high = 1},
    {FIELD(min_p, read_number), .high = 1},
    {FIELD(typical_p, read_number), .high = 1},
    {FIELD(epsilon_cutoff, read_number), .high = 1},
    {FIELD(eta_cutoff, read_number), .high = 1},
    {FIELD(repetition_penalty, read_number), .low = FLT_MIN, .high = FLT_MAX},
    {FIELD(max_length, read_count), .high = INFINITY},
    {FIELD(max_new_tokens, read_count), .high = INFINITY},
    {FIELD(min_length, read_count), .low = -1, .high = INT32_MAX},
    {FIELD(min_new_tokens, read_count), .low = -1, .high = INT32_MAX},
    {FIELD(no_repeat_ngram_size, read_count), .high = INT32_MAX},
    {FIELD(encoder_no_repeat_ngram_size, read_count), .high = INT32_MAX},
    {FIELD(sequence_bias, read_biases)},
    {FIELD(bad_words_ids, read_bad_words)},
    {FIELD(suppress_tokens, read_banned)},
    {FIELD(begin_suppress_tokens, read_banned)},
    {FIELD(forced_bos_token_id, read_forced)},
    {FIELD(forced_eos_token_id, read_forced)},
    {FIELD(exponential_decay_length_penalty, read_length_penalty)},
    {FIELD(stop_strings, read_strings)},
    {"num_beams", read_beams, .high = INT32_MAX},
    {"penalty_alpha", refuse_if_greedy},
    {"encoder_repetition_penalty", refuse, .low = 1},
    {"guidance_scale", refuse, .low = 1},
    {"top_h", refuse, .low = NAN},
    {"max_time", refuse, .low = NAN},
    {"constraints", refuse},
    {"dola_layers", refuse},
    {"force_bos_token_to_be_generated", refuse},
    {"force_words_ids", refuse},
    {"is_assistant", refuse},
    {"token_healing", refuse},
    {"watermarking_config", refuse},
};

pippin_status pippin_generation_config_read(pippin_arena *arena, const pippin_settings_file *file, size_t vocab_size,
                                            pippin_generation_config *config, pippin_error *err) {
    config->path = file->path;
    config->temperature = 1;
    config->top_k = samples(file) ? DEFAULT_TOP_K : 0;
    reading at = {.arena = arena, .file = file, .vocab_size = vocab_size, .config = config, .err = err};
    for (at.setting = settings; at.setting < settings + PIPPIN_COUNT(settings); at.setting++) {
        at.value = pippin_setting(file, at.setting->key);
        at.field = (char *)config + at.setting->offset;
        pippin_status status = at.value ? at.setting->read(&at) : PIPPIN_OK;
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", file->path);
    }
    if (!samples(file)) config->temperature = 0;
    if (config->max_length == DEFAULT_MAX_LENGTH) config->max_length = 0;
    if (pippin_setting(file, "min_new_tokens")) config->min_length = 0;
    return PIPPIN_OK;
}
