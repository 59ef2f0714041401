/* Every member of a request is in the table below, or is refused: none that would change the answer is ignored. */
#include <stdio.h>
#include <stdlib.h>

#include "request.h"

enum { MAX_STOPS = 256, MAX_STOP_BYTES = 4096 };
enum { CHAT = SERVER_TASK_CHAT, COMPLETION = SERVER_TASK_COMPLETION, DECISION = SERVER_TASK_DECISION };
enum { RESPONSE = SERVER_TASK_RESPONSE, MESSAGE = SERVER_TASK_MESSAGE | SERVER_TASK_TOKEN_COUNT };
enum { CHOICES = CHAT | COMPLETION, OPENAI = CHOICES | RESPONSE, TURNS = CHAT | RESPONSE | MESSAGE };
enum { TEXT = OPENAI | MESSAGE, ALL = TEXT | DECISION, EMBEDDING = SERVER_TASK_EMBEDDING };

typedef struct field field;

typedef struct {
    const field *field;
    const pippin_json *value; /* Not null. */
    server_task_request *request;
    server_refusal *refusal;
} reading;

struct field {
    const char *name; /* That of a member of an object has a dot. */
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
    const char **name = place(at);
    *name = server_task_request_keep(at->request, at->value);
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

static bool read_format(const reading *at) {
    const pippin_json *type = pippin_json_get(at->value, "type"), *inner = pippin_json_get(at->value, "json_schema");
    const pippin_json *schema = pippin_json_get(pippin_json_is_set(inner) ? inner : at->value, "schema");
    if (server_is_word(type, "text")) return true;
    bool given = pippin_json_is(schema, PIPPIN_JSON_OBJECT) || pippin_json_is(schema, PIPPIN_JSON_BOOL);
    if (!(server_is_word(type, "json_schema") && given) &&
        !(server_is_word(type, "json_object") && (given || !pippin_json_is_set(schema))))
        return invalid(at, "of type text, json_object, or json_schema with a schema");
    at->request->schema_field = at->field->name;
    at->request->choice.schema = given ? server_task_request_keep(at->request, schema) : "{\"type\":\"object\"}";
    return at->request->choice.schema || server_refuse_nomem(at->refusal);
}

static bool read_parallel(const reading *at) {
    bool parallel;
    if (!pippin_json_bool(at->value, &parallel)) return invalid(at, "true or false");
    at->request->choice.single |= !parallel;
    return true;
}

static bool read_tool_names(const reading *at, const pippin_json *tools, size_t count) {
    const char **names = pippin_arena_new(&at->request->arena, const char *, count);
    if (!names) return server_refuse_nomem(at->refusal);
    for (size_t i = 0; i < count; i++) {
        const pippin_json *function = pippin_json_get(&tools[i], "function");
        const pippin_json *name = pippin_json_get(function ? function : &tools[i], "name");
        if (!pippin_json_string(name)) return invalid(at, "given the name of each function");
        if (!(names[i] = pippin_arena_copy(&at->request->arena, name->text, name->count)))
            return server_refuse_nomem(at->refusal);
    }
    at->request->choice.names = names;
    at->request->choice.name_count = count;
    return true;
}

/* The three APIs' spellings do not clash, so each route takes them all. */
static bool read_tool_choice(const reading *at) {
    pippin_tool_choice *choice = &at->request->choice;
    const pippin_json *mode = pippin_json_string(at->value) ? at->value : pippin_json_get(at->value, "type");
    bool single = false;
    pippin_json_bool(pippin_json_get(at->value, "disable_parallel_tool_use"), &single);
    choice->single |= single;
    if (server_is_word(mode, "function") || server_is_word(mode, "tool")) {
        choice->required = choice->single = true;
        return read_tool_names(at, at->value, 1);
    }
    if (server_is_word(mode, "allowed_tools")) {
        const pippin_json *inner = pippin_json_get(at->value, "allowed_tools"), *allowed = inner ? inner : at->value;
        const pippin_json *tools = pippin_json_get(allowed, "tools");
        if (!pippin_json_is(tools, PIPPIN_JSON_ARRAY) || !tools->count || tools->count > PIPPIN_MAX_TOOLS)
            return invalid(at, "given a list of 1 to %d allowed tools", PIPPIN_MAX_TOOLS);
        if (!read_tool_names(at, tools->items, tools->count)) return false;
        mode = pippin_json_get(allowed, "mode");
    }
    choice->required = server_is_word(mode, "required") || server_is_word(mode, "any");
    at->request->no_calls = server_is_word(mode, "none");
    return choice->required || at->request->no_calls || server_is_word(mode, "auto") ||
           invalid(at, "none, auto, required, a function, or a list of allowed ones");
}

static bool set_reasoning(const reading *at, server_reasoning reasoning) {
    at->request->reasoning = reasoning;
    at->request->reasoning_field = at->field->name;
    return true;
}

/* Templates have only a switch, so a lower effort is a limit on the tokens. Anthropic's effort leaves the switch and
 * the limit to `thinking` where that sets them, and "high" is its default. */
static bool read_effort(const reading *at) {
    static const struct {
        const char *name;
        size_t tokens;
    } efforts[] = {{"none"}, {"minimal", 256}, {"low", 1024}, {"medium", 4096}, {"high"}, {"xhigh"}, {"max"}};
    server_task_request *request = at->request;
    for (size_t i = 0; i < PIPPIN_COUNT(efforts); i++) {
        if (!server_is_word(at->value, efforts[i].name)) continue;
        if (!request->generate.max_reasoning_tokens) request->generate.max_reasoning_tokens = efforts[i].tokens;
        if (request->reasoning || (request->kind & MESSAGE && server_is_word(at->value, "high"))) return true;
        return set_reasoning(at, i ? SERVER_REASONING_ON : SERVER_REASONING_OFF);
    }
    return invalid(at, "none, minimal, low, medium, high, xhigh or max");
}

static bool read_thinking(const reading *at) {
    if (server_is_word(at->value, "enabled")) return set_reasoning(at, SERVER_REASONING_ON);
    if (server_is_word(at->value, "disabled")) return set_reasoning(at, SERVER_REASONING_OFF);
    return server_is_word(at->value, "adaptive") || invalid(at, "enabled, disabled or adaptive");
}

static bool read_completion_tokens(const reading *at) {
    if (!read_size(at)) return false;
    at->request->no_answer = !at->request->generate.max_tokens;
    at->request->generate.max_tokens += at->request->no_answer;
    return true;
}

static bool read_members(const pippin_json *object, const char *prefix, server_task_request *request,
                         server_refusal *refusal);

static bool read_object(const reading *at) {
    if (at->value->kind != PIPPIN_JSON_OBJECT) return invalid(at, "an object");
    return read_members(at->value, at->field->name, at->request, at->refusal);
}

#define AT(member) offsetof(server_task_request, member)
static const field fields[] = {
    {"model", ALL | EMBEDDING},
    {"messages", CHAT | MESSAGE},
    {"system", MESSAGE},
    {"input", RESPONSE | EMBEDDING},
    {"instructions", RESPONSE},
    {"tools", TURNS},
    {"chat_template_kwargs", TURNS},
    {"prompt", COMPLETION},
    {"state", DECISION},
    {"questions", DECISION},
    {"temperature", DECISION, read_real, AT(temperature), 0.001, 1000},
    {"encoding_format", EMBEDDING},
    {"prompt_name", EMBEDDING},
    {"dimensions", EMBEDDING, read_size, AT(embed.dimensions), 1, INT32_MAX},
    {"truncate", EMBEDDING, read_flag, AT(embed.truncate)},

    {"stream", TEXT, read_flag, AT(stream)},
    {"stream_options", OPENAI, read_stream_options},
    {"max_tokens", CHAT | MESSAGE, read_size, AT(generate.max_tokens), 1, INT32_MAX},
    {"max_tokens", COMPLETION, read_completion_tokens, AT(generate.max_tokens), 0, INT32_MAX},
    {"max_output_tokens", RESPONSE, read_size, AT(generate.max_tokens), 1, INT32_MAX},
    {"max_completion_tokens", CHOICES, read_size, AT(generate.max_tokens), 1, INT32_MAX},
    {"temperature", TEXT, read_real, AT(generate.temperature), 0, 1000},
    {"top_p", TEXT, read_real, AT(generate.top_p), 0, 1},
    {"min_p", TEXT, read_real, AT(generate.min_p), 0, 1},
    {"top_k", TEXT, read_top_k, 0, -1, INT32_MAX},
    {"repetition_penalty", TEXT, read_real, AT(generate.repetition_penalty), 0.001, 1000},
    {"presence_penalty", TEXT, read_real, AT(generate.presence_penalty), -2, 2},
    {"frequency_penalty", TEXT, read_real, AT(generate.frequency_penalty), -2, 2},
    {"seed", TEXT, read_seed},
    {"stop", OPENAI, read_stop},
    {"stop_sequences", MESSAGE, read_stop},
    {"logit_bias", TEXT, read_logit_bias},
    {"ignore_eos", TEXT, read_flag, AT(generate.ignore_eos)},
    {"logprobs", CHAT, read_flag, AT(generate.logprobs)},
    {"top_logprobs", CHAT, read_size, AT(generate.top_logprobs), 0, PIPPIN_MAX_TOP_LOGPROBS},
    {"logprobs", COMPLETION, read_legacy_logprobs, AT(generate.top_logprobs), 0, PIPPIN_MAX_TOP_LOGPROBS},
    {"n", CHOICES, read_size, AT(n), 1, SERVER_MAX_CHOICES},
    {"echo", COMPLETION, read_flag, AT(echo)},
    {"continue_final_message", CHAT, read_flag, AT(continues)},
    {"add_generation_prompt", CHAT, read_flag, AT(opens_turn)},

    {"tool_choice", TURNS, read_tool_choice},
    {"parallel_tool_calls", CHAT | RESPONSE, read_parallel},
    {"response_format", CHOICES, read_format},
    {"text", RESPONSE, read_object},
    {"text.format", RESPONSE, read_format},
    {"output_config", MESSAGE, read_object},
    {"output_config.format", MESSAGE, read_format},

    {"reasoning_effort", CHAT, read_effort},
    {"reasoning", RESPONSE, read_object},
    {"reasoning.effort", RESPONSE, read_effort},
    {"output_config.effort", MESSAGE, read_effort},
    {"thinking", MESSAGE, read_object},
    {"thinking.type", MESSAGE, read_thinking},
    {"thinking.budget_tokens", MESSAGE, read_size, AT(generate.max_reasoning_tokens), 1, INT32_MAX},

    {"best_of", COMPLETION, read_fixed, .only = "1 "},
    {"suffix", COMPLETION, read_fixed, .only = "\"\" "},
    {"modalities", CHAT, read_fixed, .only = "[\"text\"] "},
    {"functions", CHAT, read_fixed, .only = "[] "},
    {"function_call", CHAT, read_fixed, .only = "\"none\" \"auto\" "},
    {"background", RESPONSE, read_fixed, .only = "false "},
    {"truncation", RESPONSE, read_fixed, .only = "\"disabled\" "},
    {"include", RESPONSE, read_fixed, .only = "[] [\"reasoning.encrypted_content\"] "},
    {"top_logprobs", RESPONSE, read_fixed, .only = "0 "},
    {"text.verbosity", RESPONSE, read_fixed, .only = "\"medium\" "},
    {"thinking.display", MESSAGE, read_fixed, .only = "\"summarized\" "},

    {"user", OPENAI | DECISION | EMBEDDING, read_name, AT(user)},
    {"metadata", MESSAGE, read_object},
    {"metadata.user_id", MESSAGE, read_name, AT(user)},
    {"prompt_cache_key", ALL, read_name, AT(cache_key)},
    {"cache_prompt", TEXT, read_flag, AT(cache_prompt)},

    {"metadata", OPENAI | DECISION},
    {"store", OPENAI},
    {"service_tier", TEXT},
    {"safety_identifier", OPENAI},
    {"prompt_cache_retention", OPENAI},
    {"reasoning.summary", RESPONSE},
    {"cache_control", MESSAGE},
};

static const field *find_field(const char *name, server_task_kind kind) {
    for (const field *at = fields; at < fields + PIPPIN_COUNT(fields); at++)
        if (at->kinds & kind && !strcmp(at->name, name)) return at;
    return NULL;
}

static bool read_members(const pippin_json *object, const char *prefix, server_task_request *request,
                         server_refusal *refusal) {
    for (const pippin_json_member *member = object->members; member < object->members + object->count; member++) {
        if (!pippin_json_is_set(&member->value)) continue;
        char name[200];
        snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "." : "", member->key);
        const field *known = strcspn(member->key, ".") == member->key_size ? find_field(name, request->kind) : NULL;
        if (!known)
            return server_refuse(refusal, 400, "unsupported_parameter", name, "%s is not supported on this route",
                                 name);
        reading at = {.field = known, .value = &member->value, .request = request, .refusal = refusal};
        if (known->read && !known->read(&at)) return false;
    }
    return true;
}

bool server_task_request_read_fields(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    if (!read_members(root, "", request, refusal)) return false;
    int64_t newer; /* It wins over max_tokens, in either order. */
    if (pippin_json_int(pippin_json_get(root, "max_completion_tokens"), &newer)) {
        request->generate.max_tokens = (size_t)newer;
        request->no_answer = false;
    }
    if (request->no_answer && !request->echo)
        return server_refuse(refusal, 400, "invalid_value", "max_tokens", "max_tokens can be 0 only with echo");
    if (request->continues && request->opens_turn && pippin_json_is_set(pippin_json_get(root, "add_generation_prompt")))
        return server_refuse(refusal, 400, "invalid_value", "continue_final_message",
                             "continue_final_message contradicts add_generation_prompt");
    if (request->reasoning == SERVER_REASONING_OFF) request->generate.max_reasoning_tokens = 0;
    request->generate.logprobs |= request->generate.top_logprobs > 0;
    request->generate.prompt_logprobs = request->echo && request->generate.logprobs;
    return true;
}
