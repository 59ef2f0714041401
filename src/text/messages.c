#include "text/messages.h"

#include <string.h>

#include "base/bytes.h"

/* For templates without tools. Without the examples a small model calls a tool for any question, and without the last
 * sentence it often answers a result with the same call. bench/tool_calls.py measures a change. */
static const char BEFORE_TOOLS[] = "You are a helpful assistant. You have access to the following tools:\n<tools>";
static const char AFTER_TOOLS[] =
    "</tools>\n\nWhenever a tool can do or find out what the user wants, call it in this format:\n"
    "<tool_call>[{\"name\": \"func_name\", \"arguments\": {\"argument1\": \"value1\"}}]</tool_call>\n\n"
    "Many messages need no tool. If no tool is made for the request, just answer it in plain words, like this:\n"
    "User: Hi there\nAssistant: Hello! How can I help you?\n"
    "User: What is the longest river in Africa?\nAssistant: The longest river in Africa is the Nile.\n"
    "User: How do I boil an egg?\nAssistant: Put it in boiling water for seven minutes.\n"
    "User: What is 9 minus 4?\nAssistant: 9 minus 4 is 5.";
static const char AFTER_RESULTS[] = "\nNow answer me in plain words, if you have what you need.";

/* A content that is put together from several origins. */
typedef struct {
    pippin_buffer text, origins;
} composition;

typedef struct {
    pippin_arena *arena;
    const pippin_tools *tools;
    pippin_json *items;
    const char **origins;
    size_t count;
    size_t calls_seen;
    composition content;
    pippin_error *err;
} adapter;

static bool has_role(const pippin_json *message, const char *role) {
    const char *own = pippin_json_string(pippin_json_get(message, "role"));
    return own && !strcmp(own, role);
}

static bool is_system(const pippin_json *message) {
    return has_role(message, "system") || has_role(message, "developer");
}

pippin_text_origin pippin_message_origin(const pippin_json *message) {
    return is_system(message) || has_role(message, "assistant") ? PIPPIN_FROM_AUTHOR : PIPPIN_FROM_STRANGER;
}

/* ---- Composing. */

/* Gives an origin to the text that has none yet. */
static void credit(composition *to, pippin_text_origin origin) {
    size_t size = to->text.size - to->origins.size;
    char *added = size ? pippin_buffer_extend(&to->origins, size) : NULL;
    if (added) memset(added, (int)origin, size);
}

static void add_own(composition *to, const char *text) {
    pippin_buffer_add_text(&to->text, text);
    credit(to, PIPPIN_FROM_TEMPLATE);
}

static void add_given(composition *to, const pippin_json *value, bool as_json, pippin_text_origin origin) {
    if (as_json || value->kind != PIPPIN_JSON_STRING)
        pippin_json_put_value(&(pippin_json_writer){.out = &to->text, .spaced = true}, NULL, value);
    else
        pippin_buffer_add(&to->text, value->text, value->count);
    credit(to, origin);
}

static void free_composition(composition *content) {
    pippin_buffer_free(&content->text);
    pippin_buffer_free(&content->origins);
}

static pippin_json string_of(const char *text, size_t size) {
    return (pippin_json){.kind = PIPPIN_JSON_STRING, .count = size, .text = text};
}

/* ---- Writing calls. */

static void add_part(composition *to, const char *part, const pippin_json *call) {
    size_t size = strcspn(part, PIPPIN_CALL_ID);
    pippin_buffer_add(&to->text, part, size);
    credit(to, PIPPIN_FROM_TEMPLATE);
    if (!part[size]) return;
    add_given(to, pippin_json_get(call, "id"), false, PIPPIN_FROM_AUTHOR);
    add_own(to, part + size + 1);
}

/* Of the formats with keys, only Python's has templates that leave the calls to us. */
static void add_arguments(composition *to, const pippin_tool_format *format, const pippin_json *arguments) {
    if (!format->after_key) add_given(to, arguments, true, PIPPIN_FROM_AUTHOR);
    for (size_t i = 0; format->after_key && i < arguments->count; i++) {
        const pippin_json_member *member = &arguments->members[i];
        pippin_json key = string_of(member->key, member->key_size);
        add_own(to, i ? format->separator : "");
        add_own(to, format->before_key);
        add_given(to, &key, false, PIPPIN_FROM_AUTHOR);
        add_own(to, format->after_key);
        if (member->value.kind == PIPPIN_JSON_NULL || member->value.kind == PIPPIN_JSON_BOOL)
            add_own(to, member->value.kind == PIPPIN_JSON_NULL ? "None" : member->value.boolean ? "True" : "False");
        else
            add_given(to, &member->value, true, PIPPIN_FROM_AUTHOR);
        add_own(to, format->after_value);
    }
}

static void add_calls(composition *to, const pippin_tool_format *format, const pippin_json *calls) {
    add_own(to, format->mark);
    add_own(to, format->open);
    for (const pippin_json *call = calls->items; call < calls->items + calls->count; call++) {
        const pippin_json *function = pippin_json_get(call, "function");
        add_own(to, call == calls->items ? "" : format->between ? format->between : "\n");
        add_own(to, format->before_name);
        add_given(to, pippin_json_get(function, "name"), false, PIPPIN_FROM_AUTHOR);
        add_part(to, format->after_name, call);
        add_arguments(to, format, pippin_json_get(function, "arguments"));
        add_part(to, format->after_arguments, call);
    }
    add_own(to, format->close);
}

bool pippin_text_has_calls(const char *text, const pippin_tool_format *format, const pippin_json *calls) {
    composition written = {0};
    add_calls(&written, format, calls);
    bool found = !written.text.failed && strstr(text, pippin_buffer_text(&written.text));
    free_composition(&written);
    return found;
}

/* ---- Changing messages. */

/* Points `object` at a copy in which the member has that value, or without a value is gone. */
static pippin_status set_member(adapter *a, pippin_json *object, const char *key, const pippin_json *value) {
    pippin_json_member *members = pippin_arena_new(a->arena, pippin_json_member, object->count + 1);
    if (!members) return pippin_fail_nomem(a->err);
    size_t count = 0;
    for (size_t i = 0; i < object->count; i++)
        if (strcmp(object->members[i].key, key) != 0) members[count++] = object->members[i];
    if (value) members[count++] = (pippin_json_member){key, strlen(key), *value};
    *object = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = members};
    return PIPPIN_OK;
}

/* A NULL `text` is a failed allocation. */
static pippin_status set_text(adapter *a, pippin_json *object, const char *key, const char *text) {
    if (!text) return pippin_fail_nomem(a->err);
    pippin_json value = string_of(text, strlen(text));
    return set_member(a, object, key, &value);
}

static pippin_status append_message(adapter *a, const char *role) {
    a->items[a->count] = (pippin_json){.kind = PIPPIN_JSON_OBJECT};
    return set_text(a, &a->items[a->count++], "role", role);
}

/* Adds a message's content to the composition, and `gap` unless that was empty. */
static pippin_status take_content(adapter *a, size_t index, const char *gap) {
    const pippin_json *content = pippin_json_get(&a->items[index], "content");
    if (!pippin_json_is_set(content)) return PIPPIN_OK;
    if (content->kind != PIPPIN_JSON_STRING)
        return pippin_fail(a->err, PIPPIN_ERR_ARGUMENT, "a message that is to be added to needs a string as content");
    if (a->origins[index]) pippin_buffer_add(&a->content.origins, a->origins[index], content->count);
    add_given(&a->content, content, false, pippin_message_origin(&a->items[index]));
    if (content->count) add_own(&a->content, gap);
    return PIPPIN_OK;
}

/* Makes the composition a message's content, and empties it. */
static pippin_status put_content(adapter *a, size_t index) {
    composition *from = &a->content;
    if (from->text.failed || from->origins.failed) return pippin_fail_nomem(a->err);
    pippin_json text = string_of(pippin_arena_copy(a->arena, from->text.data, from->text.size), from->text.size);
    a->origins[index] = pippin_arena_copy(a->arena, from->origins.data, from->origins.size);
    pippin_buffer_truncate(&from->text, 0);
    pippin_buffer_truncate(&from->origins, 0);
    if (!text.text || !a->origins[index]) return pippin_fail_nomem(a->err);
    return set_member(a, &a->items[index], "content", &text);
}

static bool spells_ids(const pippin_tool_format *format) {
    return strstr(format->after_name, PIPPIN_CALL_ID) || strstr(format->after_arguments, PIPPIN_CALL_ID);
}

/* Templates want the arguments as an object, and those that write an id insist on its size. */
static pippin_status adapt_call(adapter *a, pippin_json *call) {
    const pippin_json *given = pippin_json_get(call, "function"), *arguments = pippin_json_get(given, "arguments");
    const char *name = pippin_json_string(pippin_json_get(given, "name"));
    if (!name) return pippin_fail(a->err, PIPPIN_ERR_ARGUMENT, "a past call has no function with a name");
    static const pippin_json none = {.kind = PIPPIN_JSON_OBJECT};
    if (!pippin_json_is_set(arguments) || (pippin_json_string(arguments) && !arguments->count)) arguments = &none;
    pippin_status status = PIPPIN_OK;
    if (pippin_json_string(arguments))
        status = pippin_json_parse(a->arena, arguments->text, arguments->count, &arguments, NULL);
    if (status == PIPPIN_ERR_NOMEM) return pippin_fail_nomem(a->err);
    if (status != PIPPIN_OK || arguments->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(a->err, PIPPIN_ERR_ARGUMENT, "the arguments of a past call of %.200s are not a JSON object",
                           name);
    pippin_json function = *given;
    PIPPIN_TRY(set_member(a, &function, "arguments", arguments));
    PIPPIN_TRY(set_member(a, call, "function", &function));
    if (!spells_ids(a->tools->format)) return PIPPIN_OK;
    return set_text(a, call, "id", pippin_arena_format(a->arena, "call%05zu", ++a->calls_seen % 100000));
}

static pippin_status adapt_calls(adapter *a, const pippin_json *given, pippin_json *out) {
    if (given->kind != PIPPIN_JSON_ARRAY || given->count > PIPPIN_MAX_TOOLS)
        return pippin_fail(a->err, PIPPIN_ERR_ARGUMENT, "tool_calls must be a list of at most %d", PIPPIN_MAX_TOOLS);
    pippin_json *calls = pippin_arena_new(a->arena, pippin_json, given->count);
    if (!calls) return pippin_fail_nomem(a->err);
    for (size_t i = 0; i < given->count; i++) {
        calls[i] = given->items[i];
        PIPPIN_TRY(adapt_call(a, &calls[i]));
    }
    *out = (pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = given->count, .items = calls};
    size_t last = a->count - 1;
    bool passed = out->count && a->tools->writes_calls;
    PIPPIN_TRY(set_member(a, &a->items[last], "tool_calls", passed ? out : NULL));
    if (passed || !out->count) return PIPPIN_OK;
    PIPPIN_TRY(take_content(a, last, "\n"));
    add_calls(&a->content, a->tools->format, out);
    return put_content(a, last);
}

/* `call` is NULL for a result whose id names none. */
static pippin_status add_result(adapter *a, const pippin_json *message, const pippin_json *call) {
    if (!a->tools->writes_results) {
        const pippin_json *content = pippin_json_get(message, "content");
        add_own(&a->content, a->content.text.size ? "\n<tool_response>\n" : "<tool_response>\n");
        if (pippin_json_is_set(content)) add_given(&a->content, content, false, PIPPIN_FROM_STRANGER);
        add_own(&a->content, "\n</tool_response>");
        return PIPPIN_OK;
    }
    pippin_json *result = &a->items[a->count++];
    *result = *message;
    if (!call) return PIPPIN_OK;
    PIPPIN_TRY(set_member(a, result, "name", pippin_json_get(pippin_json_get(call, "function"), "name")));
    return set_member(a, result, "tool_call_id", pippin_json_get(call, "id"));
}

/* Most templates show no ids, so results go in the order of their calls. `given` and `calls` are those before and after
 * adapting. */
static pippin_status adapt_results(adapter *a, const pippin_json *results, size_t count, const pippin_json *given,
                                   const pippin_json *calls) {
    bool *added = pippin_arena_new(a->arena, bool, count);
    if (!added) return pippin_fail_nomem(a->err);
    for (size_t call = 0; call < calls->count; call++) {
        const char *id = pippin_json_string(pippin_json_get(&given->items[call], "id"));
        for (size_t i = 0; id && i < pippin_min(count, PIPPIN_MAX_TOOLS); i++) {
            const char *answered = pippin_json_string(pippin_json_get(&results[i], "tool_call_id"));
            if (added[i] || !answered || strcmp(answered, id) != 0) continue;
            added[i] = true;
            PIPPIN_TRY(add_result(a, &results[i], &calls->items[call]));
            break;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!added[i]) PIPPIN_TRY(add_result(a, &results[i], NULL));
    if (a->tools->writes_results) return PIPPIN_OK;
    if (!a->tools->variable) add_own(&a->content, AFTER_RESULTS);
    PIPPIN_TRY(append_message(a, "user"));
    return put_content(a, a->count - 1);
}

/* In the system message, or where the template has none, at the start of the first turn. */
static pippin_status describe_tools(adapter *a) {
    bool system = is_system(a->items);
    if (system) PIPPIN_TRY(take_content(a, 0, "\n\n"));
    add_own(&a->content, BEFORE_TOOLS);
    add_given(&a->content, a->tools->list, true, PIPPIN_FROM_STRANGER);
    add_own(&a->content, AFTER_TOOLS);
    if (!system) {
        add_own(&a->content, "\n\n");
        PIPPIN_TRY(take_content(a, 0, ""));
    }
    return put_content(a, 0);
}

static pippin_status adapt(adapter *a, const pippin_json *given, bool continued) {
    bool described = a->tools && a->tools->count && !a->tools->variable;
    if (described && a->tools->writes_system && !is_system(given->items)) PIPPIN_TRY(append_message(a, "system"));
    const pippin_json *end = given->items + given->count, *given_calls = NULL;
    pippin_json calls = {0};
    for (const pippin_json *at = given->items; at < end;) {
        size_t results = 0;
        while (a->tools && at + results < end && has_role(at + results, "tool")) results++;
        if (results) {
            PIPPIN_TRY(adapt_results(a, at, results, given_calls, &calls));
            at += results;
            continue;
        }
        a->items[a->count++] = *at;
        given_calls = pippin_json_get(at++, "tool_calls");
        calls.count = 0;
        if (a->tools && pippin_json_is_set(given_calls)) PIPPIN_TRY(adapt_calls(a, given_calls, &calls));
    }
    if (described) PIPPIN_TRY(describe_tools(a));
    if (!continued) return PIPPIN_OK;
    PIPPIN_TRY(take_content(a, a->count - 1, ""));
    add_own(&a->content, PIPPIN_CONTINUE_TAG " ");
    return put_content(a, a->count - 1);
}

pippin_status pippin_messages_adapt(pippin_arena *arena, const pippin_json *given, const pippin_tools *tools,
                                    bool continued, pippin_messages *out, pippin_error *err) {
    adapter a = {.arena = arena,
                 .tools = tools,
                 .items = pippin_arena_new(arena, pippin_json, given->count + 1),
                 .origins = pippin_arena_new(arena, const char *, given->count + 1),
                 .err = err};
    pippin_status status = a.items && a.origins ? adapt(&a, given, continued) : pippin_fail_nomem(err);
    free_composition(&a.content);
    *out = (pippin_messages){{.kind = PIPPIN_JSON_ARRAY, .count = a.count, .items = a.items}, a.origins};
    return status;
}
