#include "conversation.h"

#include <stdarg.h>
#include <stdio.h>

void server_conversation_refuse(server_conversation *at, const char *code, const char *format, ...) {
    char index[32] = "", cause[512];
    if (at->index != SIZE_MAX) snprintf(index, sizeof index, "[%zu]", at->index);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    server_refusal_set(at->refusal, 400, code, at->field, "%s%s%s", at->field, index, cause);
}

bool server_conversation_read_list(const pippin_json *root, const char *field, server_item_reader *read,
                                   server_conversation *to) {
    const pippin_json *list = pippin_json_get(root, field);
    to->field = field;
    to->index = SIZE_MAX;
    if (!pippin_json_is_set(list)) return true;
    if (list->kind != PIPPIN_JSON_ARRAY) return server_invalid(to, " must be a list");
    for (to->index = 0; to->index < list->count; to->index++)
        if (!read(&list->items[to->index], to)) return false;
    to->index = SIZE_MAX;
    return true;
}

const char *server_role(const pippin_json *role) {
    if (server_is_word(role, "developer") || server_is_word(role, "system")) return "system";
    return server_is_word(role, "user") ? "user" : server_is_word(role, "assistant") ? "assistant" : NULL;
}

static void put_and_empty(pippin_json_writer *json, const char *key, pippin_buffer *text) {
    pippin_json_put_text(json, key, pippin_buffer_text(text), text->size);
    json->out->failed |= text->failed;
    pippin_buffer_truncate(text, 0);
}

static void close_message(server_conversation *to) {
    if (!to->role) return;
    put_and_empty(&to->messages, "content", &to->content);
    if (to->reasoning.size) put_and_empty(&to->messages, "reasoning_content", &to->reasoning);
    if (to->calls.depth) {
        pippin_json_begin_array(&to->messages, "tool_calls");
        pippin_buffer_add(&to->message_text, to->call_text.data, to->call_text.size);
        pippin_json_end_array(&to->messages);
        pippin_buffer_truncate(&to->call_text, 0);
    }
    pippin_json_end_object(&to->messages);
    to->calls = (pippin_json_writer){.out = &to->call_text};
    to->parts = 0;
}

void server_conversation_open(server_conversation *to, const char *role, bool join) {
    if (join && to->role && !strcmp(to->role, role)) return;
    close_message(to);
    to->role = role;
    pippin_json_begin_object(&to->messages, NULL);
    pippin_json_put_string(&to->messages, "role", role);
}

/* Most templates know only strings. */
static bool add_part(server_conversation *to, const pippin_json *part) {
    const pippin_json *type = pippin_json_get(part, "type");
    const pippin_json *text = pippin_json_string(part) ? part : pippin_json_get(part, "text");
    if (pippin_json_string(type) && !server_is_word(type, "text") && !server_is_word(type, "input_text") &&
        !server_is_word(type, "output_text"))
        return server_unsupported(to, " has content of type %.40s; only text is supported", type->text);
    if (!pippin_json_string(text)) return server_invalid(to, " needs a string or a list of text parts as content");
    if (to->parts++) pippin_buffer_add_byte(&to->content, '\n');
    pippin_buffer_add(&to->content, text->text, text->count);
    return true;
}

bool server_conversation_add_text(server_conversation *to, const pippin_json *content) {
    if (!pippin_json_is(content, PIPPIN_JSON_ARRAY)) return add_part(to, content);
    for (size_t i = 0; i < content->count; i++)
        if (!add_part(to, &content->items[i])) return false;
    return true;
}

void server_conversation_add_reasoning(server_conversation *to, const pippin_json *text) {
    if (!pippin_json_string(text)) return;
    server_conversation_open(to, "assistant", true);
    pippin_buffer_add(&to->reasoning, text->text, text->count);
}

static void put_if_set(pippin_json_writer *json, const char *key, const pippin_json *value) {
    if (pippin_json_is_set(value)) pippin_json_put_value(json, key, value);
}

static void begin_function(pippin_json_writer *json, const pippin_json *id, const pippin_json *name) {
    pippin_json_begin_object(json, NULL);
    put_if_set(json, "id", id);
    pippin_json_put_string(json, "type", "function");
    pippin_json_begin_object(json, "function");
    put_if_set(json, "name", name);
}

static void end_function(pippin_json_writer *json) {
    pippin_json_end_object(json);
    pippin_json_end_object(json);
}

bool server_conversation_add_call(server_conversation *to, const pippin_json *id, const pippin_json *name,
                                  const pippin_json *arguments) {
    if (!pippin_json_string(name)) return server_invalid(to, " has a call without a name");
    server_conversation_open(to, "assistant", true);
    to->has_calls = true;
    to->calls.depth = 1; /* Items of a list, whose brackets come when the message closes. */
    begin_function(&to->calls, id, name);
    put_if_set(&to->calls, "arguments", arguments);
    end_function(&to->calls);
    return true;
}

bool server_conversation_open_result(server_conversation *to, const pippin_json *id) {
    if (!pippin_json_string(id)) return server_invalid(to, " has a tool's result without the id of its call");
    server_conversation_open(to, "tool", false);
    to->has_calls = true;
    pippin_json_put_value(&to->messages, "tool_call_id", id);
    return true;
}

bool server_conversation_add_tool(server_conversation *to, const pippin_json *function, const char *parameters) {
    /* These would hide the tool from the model, or show it more. */
    static const char *const refused[] = {"defer_loading", "input_examples"};
    for (size_t i = 0; i < PIPPIN_COUNT(refused); i++) {
        const pippin_json *value = pippin_json_get(function, refused[i]);
        if (pippin_json_is_set(value) && (value->kind == PIPPIN_JSON_BOOL ? value->boolean : value->count))
            return server_unsupported(to, ".%s is not supported", refused[i]);
    }
    begin_function(&to->tools, NULL, pippin_json_get(function, "name"));
    /* Some templates fail on a tool that lacks either. */
    const pippin_json *description = pippin_json_get(function, "description");
    const pippin_json *schema = pippin_json_get(function, parameters);
    static const pippin_json_member empty[] = {{"type", 4, {PIPPIN_JSON_STRING, 6, .text = "object"}},
                                               {"properties", 10, {PIPPIN_JSON_OBJECT}}};
    pippin_json_put_value(&to->tools, "description",
                          pippin_json_is_set(description) ? description
                                                          : &(pippin_json){PIPPIN_JSON_STRING, .text = ""});
    pippin_json_put_value(&to->tools, "parameters",
                          pippin_json_is_set(schema) && (schema->kind != PIPPIN_JSON_OBJECT || schema->count)
                              ? schema
                              : &(pippin_json){PIPPIN_JSON_OBJECT, 2, .members = empty});
    end_function(&to->tools);
    return true;
}

/* ---- From the conversation to a prompt. */

/* In transformers these are arguments of the rendering, not variables, so a template would pass over them. */
static bool check_variables(const pippin_json *given, server_refusal *refusal) {
    static const struct {
        const char *name;
        bool only;
    } fixed[] = {{"add_generation_prompt", true}, {"continue_final_message", false}, {"messages", false}};
    if (pippin_json_is_set(given) && given->kind != PIPPIN_JSON_OBJECT)
        return server_refuse(refusal, 400, "invalid_value", "chat_template_kwargs",
                             "chat_template_kwargs must be an object");
    for (size_t i = 0; i < PIPPIN_COUNT(fixed); i++) {
        const pippin_json *value = pippin_json_get(given, fixed[i].name);
        if (pippin_json_is_set(value) && (value->kind != PIPPIN_JSON_BOOL || value->boolean != fixed[i].only))
            return server_refuse(refusal, 400, "unsupported_value", "chat_template_kwargs",
                                 "chat_template_kwargs cannot change %s", fixed[i].name);
    }
    return true;
}

static const char *keep_variables(server_task_request *request, const pippin_json *given, server_reasoning reasoning) {
    size_t count = pippin_json_is_set(given) ? given->count : 0;
    pippin_json_member *members = pippin_arena_new(&request->arena, pippin_json_member, count + 1);
    if (!members) return NULL;
    if (count) memcpy(members, given->members, count * sizeof *members);
    pippin_json on = {.kind = PIPPIN_JSON_BOOL, .boolean = reasoning == SERVER_REASONING_ON};
    if (reasoning) members[count++] = (pippin_json_member){"enable_thinking", strlen("enable_thinking"), on};
    return server_task_request_keep(request,
                                    &(pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = members});
}

/* Whether the template can turn reasoning the way that is asked: it has a switch, or its prompt is that way already. */
static bool check_reasoning(server_task_request *request, const pippin_json *given, server_refusal *refusal) {
    static const char probe[] = "[{\"role\": \"user\", \"content\": \"Hi\"}]", tag[] = "</think>";
    const char *field = request->reasoning_field;
    bool wanted = request->reasoning == SERVER_REASONING_ON, asked = wanted;
    if (pippin_json_bool(pippin_json_get(given, "enable_thinking"), &asked) && asked != wanted)
        return server_refuse(refusal, 400, "invalid_value", field, "%s contradicts enable_thinking", field);
    pippin_prompt *prompts[2] = {0};
    pippin_error err;
    pippin_status status = PIPPIN_OK;
    for (size_t on = 0; on < 2 && status == PIPPIN_OK; on++) {
        pippin_chat_options options = {sizeof options, .time = 1};
        options.variables = keep_variables(request, given, on ? SERVER_REASONING_ON : SERVER_REASONING_OFF);
        status = !options.variables
                     ? pippin_fail_nomem(&err)
                     : pippin_chat_encode(request->served->chat, probe, strlen(probe), &options, &prompts[on], &err);
    }
    bool can = false;
    if (status == PIPPIN_OK) {
        const char *opened = strstr(prompts[1]->text, "<think>");
        while (opened && strstr(opened + 1, "<think>")) opened = strstr(opened + 1, "<think>");
        can = strcmp(prompts[0]->text, prompts[1]->text) != 0 || wanted == (opened && !strstr(opened, tag));
        can &=
            !wanted || pippin_tokenizer_token_id(pippin_chat_tokenizer(request->served->chat), tag, strlen(tag)) >= 0;
    }
    pippin_prompt_free(prompts[0]);
    pippin_prompt_free(prompts[1]);
    if (status != PIPPIN_OK) return server_refuse_prompt(refusal, status, field, &err);
    return can || server_refuse(refusal, 400, "unsupported_value", field, "%s cannot be honoured: %s %s", field,
                                request->served->name, wanted ? "does not reason in <think> blocks" : "always reasons");
}

static bool make_tools(server_conversation *from, const char *variables) {
    server_task_request *request = from->request;
    bool offered = !request->no_calls;
    if (!offered && (request->choice.required || request->choice.names))
        return server_refuse(from->refusal, 400, "invalid_value", "tool_choice", "tool_choice needs tools");
    if (!offered && !from->has_calls) return true;
    pippin_json_end_array(&from->tools);
    if (from->tool_text.failed) return server_refuse_nomem(from->refusal);
    const char *list = offered ? from->tool_text.data : "[]";
    pippin_error err;
    pippin_status status =
        pippin_tools_create(request->served->chat, list, strlen(list), variables, &request->tools, &err);
    if (status == PIPPIN_OK && offered) {
        pippin_grammar_destroy(request->grammar);
        status = pippin_tools_grammar(request->tools, &request->choice, &request->grammar, &err);
    }
    if (status == PIPPIN_ERR_FORMAT) status = PIPPIN_ERR_ARGUMENT;
    if (status != PIPPIN_OK) server_refusal_from(from->refusal, status, "tools", err.message);
    return status == PIPPIN_OK;
}

static bool encode(server_conversation *from, const pippin_json *given) {
    server_task_request *request = from->request;
    server_refusal *refusal = from->refusal;
    const char *field = request->kind == SERVER_TASK_RESPONSE ? "input" : "messages";
    if (!from->role) return server_refuse(refusal, 400, "invalid_value", field, "%s must have a message", field);
    if (request->continues && (request->choice.schema || request->choice.required))
        return server_refuse(refusal, 400, "unsupported_value", field,
                             "a message cannot be continued under a schema or a required call");
    close_message(from);
    pippin_json_end_array(&from->messages);
    if (!check_variables(given, refusal) || (request->reasoning && !check_reasoning(request, given, refusal)))
        return false;
    const char *variables = keep_variables(request, given, request->reasoning);
    server_prompt *kept = pippin_arena_new(&request->arena, server_prompt, 1);
    if (!variables || !kept || from->message_text.failed || from->call_text.failed) return server_refuse_nomem(refusal);
    request->no_calls |= !from->tools.has_items;
    if (!make_tools(from, variables)) return false;

    pippin_chat_options options = {.size = sizeof options,
                                   .variables = variables,
                                   .no_generation_prompt = !request->opens_turn,
                                   .max_tokens = server_prompt_room(request),
                                   .tools = request->tools,
                                   .continue_final_message = request->continues};
    pippin_prompt *prompt;
    pippin_error err;
    pippin_status status = pippin_chat_encode(request->served->chat, from->message_text.data, from->message_text.size,
                                              &options, &prompt, &err);
    if (status != PIPPIN_OK) return server_refuse_prompt(refusal, status, field, &err);
    bool good = server_prompt_keep(kept, prompt->ids, prompt->count, field, request, refusal);
    pippin_prompt_free(prompt);
    request->prompts = kept;
    request->prompt_count = 1;
    if (!request->no_calls) return good;
    pippin_tools_destroy(request->tools); /* They served only the past calls. */
    request->tools = NULL;
    return good;
}

bool server_conversation_read(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    server_conversation to = {.request = request, .refusal = refusal, .index = SIZE_MAX};
    to.messages.out = &to.message_text;
    to.tools.out = &to.tool_text;
    to.calls.out = &to.call_text;
    pippin_json_begin_array(&to.messages, NULL);
    pippin_json_begin_array(&to.tools, NULL);
    bool good = request->kind == SERVER_TASK_CHAT       ? server_read_chat(root, &to)
                : request->kind == SERVER_TASK_RESPONSE ? server_read_response(root, &to)
                                                        : server_read_message(root, &to);
    good = good && encode(&to, pippin_json_get(root, "chat_template_kwargs"));
    pippin_buffer *buffers[] = {&to.message_text, &to.tool_text, &to.content, &to.reasoning, &to.call_text};
    for (size_t i = 0; i < PIPPIN_COUNT(buffers); i++) pippin_buffer_free(buffers[i]);
    return good;
}
