/* Every member of a request is in the table below, or is refused: none that would change the answer is ignored. */
#include <stdlib.h>
#include <string.h>

#include "request.h"

enum { MAX_STOPS = 256, MAX_STOP_BYTES = 4096 };
enum { CHAT = SERVER_TASK_CHAT, COMPLETION = SERVER_TASK_COMPLETION, DECISION = SERVER_TASK_DECISION };
enum { TEXT = CHAT | COMPLETION, ALL = TEXT | DECISION };

typedef struct field field;

typedef struct {
    const field *field;
    const pippin_json *value; /* Not null. */
    server_task_request *request;
    server_refusal *refusal;
} reading;

struct field {
    const char *name;
    unsigned kinds;
    bool (*read)(const reading *at); /* NULL: read elsewhere, or without effect on the answer. */
    size_t offset;                   /* Of its place in the request. */
    double min, max;
    const char *only; /* For read_fixed: the accepted values as compact JSON, each followed by a space. */
};

#define invalid(at, format, ...)                                                                                       \
    server_refuse((at)->refusal, 400, "invalid_value", (at)->field->name, "%s must be " format, (at)->field->name,     \
                  ##__VA_ARGS__)

static void *place(const reading *at) { return (char *)at->request + at->field->offset; }

static bool read_flag(const reading *at) {
    return pippin_json_bool(at->value, place(at)) || invalid(at, "true or false");
}

static bool read_real(const reading *at) {
    double *value = place(at);
    if (pippin_json_number(at->value, value) && *value >= at->field->min && *value <= at->field->max) return true;
    return invalid(at, "a number from %g to %g", at->field->min, at->field->max);
}

static bool read_whole(const reading *at, int64_t *out) {
    if (pippin_json_int(at->value, out) && (double)*out >= at->field->min && (double)*out <= at->field->max)
        return true;
    return invalid(at, "a whole number from %.0f to %.0f", at->field->min, at->field->max);
}

static bool read_size(const reading *at) {
    int64_t value;
    if (!read_whole(at, &value)) return false;
    *(size_t *)place(at) = (size_t)value;
    return true;
}

static bool read_top_k(const reading *at) {
    int64_t value;
    if (!read_whole(at, &value)) return false;
    at->request->generate.top_k = value < 0 ? 0 : (int32_t)value; /* Clients spell "off" as -1 or 0. */
    return true;
}

static bool read_seed(const reading *at) {
    int64_t value;
    if (!pippin_json_int(at->value, &value)) return invalid(at, "a whole number of at most 64 bits");
    at->request->generate.seed = (uint64_t)value;
    at->request->generate.seeded = true;
    return true;
}

static bool read_legacy_logprobs(const reading *at) {
    if (at->value->kind == PIPPIN_JSON_BOOL) return pippin_json_bool(at->value, &at->request->generate.logprobs);
    at->request->generate.logprobs = true;
    return read_size(at);
}

static bool read_stop(const reading *at) {
    bool is_list = at->value->kind == PIPPIN_JSON_ARRAY;
    const pippin_json *items = is_list ? at->value->items : at->value;
    size_t count = is_list ? at->value->count : 1;
    if (count > MAX_STOPS) return invalid(at, "at most %d strings", MAX_STOPS);
    const char **stops = pippin_arena_new(&at->request->arena, const char *, count);
    if (!stops) return server_refuse_nomem(at->refusal);
    for (size_t i = 0; i < count; i++) {
        const char *text = pippin_json_string(&items[i]);
        if (!text || !*text || items[i].count > MAX_STOP_BYTES || strlen(text) != items[i].count)
            return invalid(at, "a string of 1 to %d bytes without a NUL, or a list of them", MAX_STOP_BYTES);
        if (!(stops[i] = pippin_arena_copy(&at->request->arena, text, items[i].count)))
            return server_refuse_nomem(at->refusal);
    }
    at->request->generate.stop = stops;
    at->request->generate.stop_count = count;
    return true;
}

static bool read_logit_bias(const reading *at) {
    static const char expected[] = "an object from token ids to numbers from -100 to 100";
    if (at->value->kind != PIPPIN_JSON_OBJECT) return invalid(at, "%s", expected);
    pippin_token_value *biases = pippin_arena_new(&at->request->arena, pippin_token_value, at->value->count);
    if (!biases) return server_refuse_nomem(at->refusal);
    for (size_t i = 0; i < at->value->count; i++) {
        const pippin_json_member *member = &at->value->members[i];
        bool is_id = member->key_size && member->key_size < 10 && strspn(member->key, "0123456789") == member->key_size;
        double bias;
        if (!is_id || !pippin_json_number(&member->value, &bias) || bias < -100 || bias > 100)
            return invalid(at, "%s", expected);
        biases[i] = (pippin_token_value){(int32_t)strtol(member->key, NULL, 10), (float)bias};
    }
    at->request->generate.logit_bias = biases;
    at->request->generate.logit_bias_count = at->value->count;
    return true;
}

static bool read_stream_options(const reading *at) {
    const pippin_json *usage = pippin_json_get(at->value, "include_usage");
    if (at->value->kind == PIPPIN_JSON_OBJECT &&
        (!pippin_json_is_set(usage) || pippin_json_bool(usage, &at->request->stream_usage)))
        return true;
    return invalid(at, "an object such as {\"include_usage\": true}");
}

/* Any value names someone, but for an empty string. */
static bool read_name(const reading *at) {
    if (pippin_json_string(at->value) && !at->value->count) return true;
    pippin_buffer text = {0};
    pippin_json_put_value(&(pippin_json_writer){.out = &text}, NULL, at->value);
    const char **name = place(at);
    *name = text.failed ? NULL : pippin_arena_copy(&at->request->arena, text.data, text.size);
    pippin_buffer_free(&text);
    return *name || server_refuse_nomem(at->refusal);
}

/* A feature that pippin lacks, which is accepted only with a value that turns it off. */
static bool read_fixed(const reading *at) {
    pippin_buffer text = {0};
    pippin_json_put_value(&(pippin_json_writer){.out = &text}, NULL, at->value);
    pippin_buffer_add_byte(&text, ' ');
    const char *only = at->field->only;
    bool found = false;
    for (const char *choice = only; *choice && !found && !text.failed; choice = strchr(choice, ' ') + 1)
        found = !strncmp(choice, text.data, text.size);
    pippin_buffer_free(&text);
    return found ||
           server_refuse(at->refusal, 400, "unsupported_value", at->field->name, "%s is not supported, except as %.*s",
                         at->field->name, (int)strcspn(only, " "), only);
}

#define AT(member) offsetof(server_task_request, member)
static const field fields[] = {
    {"model", ALL},
    {"messages", CHAT},
    {"chat_template_kwargs", CHAT},
    {"prompt", COMPLETION},
    {"state", DECISION},
    {"questions", DECISION},
    {"temperature", DECISION, read_real, AT(temperature), 0.001, 1000},

    {"stream", TEXT, read_flag, AT(stream)},
    {"stream_options", TEXT, read_stream_options},
    {"max_tokens", TEXT, read_size, AT(generate.max_tokens), 1, INT32_MAX},
    {"max_completion_tokens", TEXT, read_size, AT(generate.max_tokens), 1, INT32_MAX},
    {"temperature", TEXT, read_real, AT(generate.temperature), 0, 1000},
    {"top_p", TEXT, read_real, AT(generate.top_p), 0, 1},
    {"min_p", TEXT, read_real, AT(generate.min_p), 0, 1},
    {"top_k", TEXT, read_top_k, 0, -1, INT32_MAX},
    {"repetition_penalty", TEXT, read_real, AT(generate.repetition_penalty), 0.001, 1000},
    {"presence_penalty", TEXT, read_real, AT(generate.presence_penalty), -2, 2},
    {"frequency_penalty", TEXT, read_real, AT(generate.frequency_penalty), -2, 2},
    {"seed", TEXT, read_seed},
    {"stop", TEXT, read_stop},
    {"logit_bias", TEXT, read_logit_bias},
    {"ignore_eos", TEXT, read_flag, AT(generate.ignore_eos)},
    {"logprobs", CHAT, read_flag, AT(generate.logprobs)},
    {"top_logprobs", CHAT, read_size, AT(generate.top_logprobs), 0, PIPPIN_MAX_TOP_LOGPROBS},
    {"logprobs", COMPLETION, read_legacy_logprobs, AT(generate.top_logprobs), 0, PIPPIN_MAX_TOP_LOGPROBS},

    {"n", TEXT, read_fixed, .only = "1 "},
    {"best_of", COMPLETION, read_fixed, .only = "1 "},
    {"echo", COMPLETION, read_fixed, .only = "false "},
    {"suffix", COMPLETION, read_fixed, .only = "\"\" "},
    {"response_format", TEXT, read_fixed, .only = "{\"type\":\"text\"} "},
    {"modalities", CHAT, read_fixed, .only = "[\"text\"] "},
    {"tools", CHAT, read_fixed, .only = "[] "},
    {"functions", CHAT, read_fixed, .only = "[] "},
    {"tool_choice", CHAT, read_fixed, .only = "\"none\" \"auto\" "},
    {"function_call", CHAT, read_fixed, .only = "\"none\" \"auto\" "},

    {"user", ALL, read_name, AT(user)},
    {"prompt_cache_key", ALL, read_name, AT(cache_key)},
    {"cache_prompt", TEXT, read_flag, AT(cache_prompt)},

    {"metadata", ALL},
    {"store", TEXT},
    {"service_tier", TEXT},
    {"safety_identifier", TEXT},
    {"prompt_cache_retention", TEXT},
    {"parallel_tool_calls", CHAT},
};

static const field *find_field(const pippin_json_member *member, server_task_kind kind) {
    for (const field *at = fields; at < fields + PIPPIN_COUNT(fields); at++)
        if (at->kinds & kind && strlen(at->name) == member->key_size && !strcmp(at->name, member->key)) return at;
    return NULL;
}

bool server_task_request_read_fields(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    for (const pippin_json_member *member = root->members; member < root->members + root->count; member++) {
        if (!pippin_json_is_set(&member->value)) continue;
        const field *known = find_field(member, request->kind);
        if (!known)
            return server_refuse(refusal, 400, "unsupported_parameter", member->key,
                                 "%.200s is not supported on this route", member->key);
        reading at = {.field = known, .value = &member->value, .request = request, .refusal = refusal};
        if (known->read && !known->read(&at)) return false;
    }
    int64_t newer; /* It wins over max_tokens, in either order. */
    if (pippin_json_int(pippin_json_get(root, "max_completion_tokens"), &newer))
        request->generate.max_tokens = (size_t)newer;
    request->generate.logprobs |= request->generate.top_logprobs > 0;
    return true;
}
