/* A request's `messages` or `prompt`, as token ids. */
#include <string.h>

#include "request.h"

static bool is_word(const pippin_json *value, const char *word) {
    return pippin_json_string(value) && value->count == strlen(word) && !strcmp(value->text, word);
}

/* Most templates know only strings, so a list of text parts becomes one, with a line break between parts. */
static bool join_content(const pippin_json *content, size_t index, pippin_buffer *out, server_refusal *refusal) {
    if (pippin_json_string(content)) {
        pippin_buffer_add(out, content->text, content->count);
        return true;
    }
    if (!pippin_json_is(content, PIPPIN_JSON_ARRAY))
        return server_refuse(refusal, 400, "invalid_value", "messages",
                             "messages[%zu].content must be a string or a list of text parts", index);
    for (size_t i = 0; i < content->count; i++) {
        const pippin_json *type = pippin_json_get(&content->items[i], "type");
        const pippin_json *text = pippin_json_get(&content->items[i], "text");
        if (pippin_json_string(type) && !is_word(type, "text"))
            return server_refuse(refusal, 400, "unsupported_value", "messages",
                                 "messages[%zu].content[%zu] is of type %.40s; only text is supported", index, i,
                                 type->text);
        if (!pippin_json_string(text))
            return server_refuse(refusal, 400, "invalid_value", "messages", "messages[%zu].content[%zu] has no text",
                                 index, i);
        if (i) pippin_buffer_add_byte(out, '\n');
        pippin_buffer_add(out, text->text, text->count);
    }
    return true;
}

static const char *template_role(const pippin_json *role) {
    if (is_word(role, "developer")) return "system";
    return is_word(role, "system") || is_word(role, "user") || is_word(role, "assistant") ? role->text : NULL;
}

static bool is_one_of(const char *key, const char *const *names) {
    while (*names && strcmp(*names, key) != 0) names++;
    return *names;
}

/* Other members, such as `name` and `reasoning_content`, are the template's business. */
static bool put_other_members(pippin_json_writer *json, const pippin_json *message, size_t index,
                              server_refusal *refusal) {
    /* The last two ask other servers to go on with the message. */
    static const char *const refused[] = {"tool_calls", "function_call", "audio", "prefix", "partial", NULL};
    for (const pippin_json_member *at = message->members; at < message->members + message->count; at++) {
        bool empty = !pippin_json_is_set(&at->value) || (at->value.kind == PIPPIN_JSON_ARRAY && !at->value.count);
        if (empty || !strcmp(at->key, "role") || !strcmp(at->key, "content")) continue;
        if (is_one_of(at->key, refused) && (at->value.kind != PIPPIN_JSON_BOOL || at->value.boolean))
            return server_refuse(refusal, 400, "unsupported_value", "messages", "messages[%zu].%s is not supported",
                                 index, at->key);
        pippin_json_put_value(json, at->key, &at->value);
    }
    return true;
}

static bool put_message(pippin_json_writer *json, const pippin_json *message, size_t index, server_refusal *refusal) {
    const char *role = template_role(pippin_json_get(message, "role"));
    if (!role)
        return server_refuse(refusal, 400, "invalid_value", "messages",
                             "messages[%zu].role must be system, developer, user or assistant", index);
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "role", role);
    const pippin_json *content = pippin_json_get(message, "content");
    bool silent = !pippin_json_is_set(content) && !strcmp(role, "assistant");
    pippin_buffer text = {0};
    bool good = silent || join_content(content, index, &text, refusal);
    if (text.failed) good = server_refuse_nomem(refusal);
    pippin_json_put_text(json, "content", pippin_buffer_text(&text), text.size);
    pippin_buffer_free(&text);
    good = good && put_other_members(json, message, index, refusal);
    pippin_json_end_object(json);
    return good;
}

static size_t context_of(const server_task_request *request) {
    return pippin_model_describe(request->served->model)->context;
}

static void refuse_text(server_refusal *refusal, pippin_status status, const char *field, const pippin_error *err) {
    server_refusal_from(refusal, status, field, err->message);
    if (status == PIPPIN_ERR_LIMIT) refusal->code = "context_length_exceeded";
}

static bool keep_ids(server_task_request *request, const char *field, const int32_t *ids, size_t count,
                     server_refusal *refusal) {
    size_t context = context_of(request);
    if (!count) return server_refuse(refusal, 400, "invalid_value", field, "the prompt is empty");
    if (count >= context)
        return server_refuse(refusal, 400, "context_length_exceeded", field,
                             "the prompt has %zu tokens, but the context holds %zu, the answer included", count,
                             context);
    request->prompt = pippin_arena_copy(&request->arena, ids, count * sizeof *ids);
    request->prompt_count = count;
    return request->prompt || server_refuse_nomem(refusal);
}

static bool encode_messages(const pippin_buffer *messages, const pippin_buffer *variables, server_task_request *request,
                            server_refusal *refusal) {
    if (messages->failed || variables->failed) return server_refuse_nomem(refusal);
    pippin_chat_options options = {
        .size = sizeof options, .variables = variables->data, .max_tokens = context_of(request)};
    pippin_prompt *prompt;
    pippin_error err;
    pippin_status status =
        pippin_chat_encode(request->served->chat, messages->data, messages->size, &options, &prompt, &err);
    if (status != PIPPIN_OK) refuse_text(refusal, status, "messages", &err);
    bool good = status == PIPPIN_OK && keep_ids(request, "messages", prompt->ids, prompt->count, refusal);
    pippin_prompt_free(prompt);
    return good;
}

/* In transformers these are arguments of the rendering, not variables, so a template would pass over them. */
static bool check_variables(const pippin_json *given, server_refusal *refusal) {
    static const struct {
        const char *name;
        bool only;
    } fixed[] = {{"add_generation_prompt", true}, {"continue_final_message", false}, {"messages", false}};
    for (size_t i = 0; i < PIPPIN_COUNT(fixed); i++) {
        const pippin_json *value = pippin_json_get(given, fixed[i].name);
        if (pippin_json_is_set(value) && (value->kind != PIPPIN_JSON_BOOL || value->boolean != fixed[i].only))
            return server_refuse(refusal, 400, "unsupported_value", "chat_template_kwargs",
                                 "chat_template_kwargs cannot change %s", fixed[i].name);
    }
    return true;
}

static bool read_messages(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    const pippin_json *messages = pippin_json_get(root, "messages");
    const pippin_json *given = pippin_json_get(root, "chat_template_kwargs");
    if (!pippin_json_is(messages, PIPPIN_JSON_ARRAY) || !messages->count)
        return server_refuse(refusal, 400, "invalid_value", "messages", "messages must be a list of at least one");
    if (pippin_json_is_set(given) && given->kind != PIPPIN_JSON_OBJECT)
        return server_refuse(refusal, 400, "invalid_value", "chat_template_kwargs",
                             "chat_template_kwargs must be an object");
    if (!check_variables(given, refusal)) return false;

    pippin_buffer text = {0}, variables = {0};
    if (pippin_json_is_set(given)) pippin_json_put_value(&(pippin_json_writer){.out = &variables}, NULL, given);
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_array(&json, NULL);
    bool good = true;
    for (size_t i = 0; i < messages->count && good; i++) good = put_message(&json, &messages->items[i], i, refusal);
    pippin_json_end_array(&json);
    good = good && encode_messages(&text, &variables, request, refusal);
    pippin_buffer_free(&text);
    pippin_buffer_free(&variables);
    return good;
}

static bool read_text(const pippin_json *text, server_task_request *request, server_refusal *refusal) {
    int32_t *ids;
    size_t count;
    pippin_error err;
    pippin_status status = pippin_tokenizer_encode_at_most(
        pippin_chat_tokenizer(request->served->chat), text->text, text->count,
        PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL, context_of(request), &ids, &count, &err);
    if (status != PIPPIN_OK) {
        refuse_text(refusal, status, "prompt", &err);
        return false;
    }
    bool good = keep_ids(request, "prompt", ids, count, refusal);
    pippin_free(ids);
    return good;
}

static bool read_ids(const pippin_json *list, server_task_request *request, server_refusal *refusal) {
    pippin_buffer ids = {0};
    bool good = pippin_json_is(list, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; good && i < list->count; i++) {
        int64_t id = -1;
        good = pippin_json_int(&list->items[i], &id) && id >= 0 && id <= INT32_MAX;
        pippin_buffer_add(&ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    if (!good)
        server_refusal_set(refusal, 400, "invalid_value", "prompt",
                           "prompt must be one string or one list of token ids");
    else if (ids.failed)
        good = server_refuse_nomem(refusal);
    else
        good = keep_ids(request, "prompt", (const void *)ids.data, ids.size / sizeof(int32_t), refusal);
    pippin_buffer_free(&ids);
    return good;
}

bool server_task_request_read_prompt(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    if (request->kind == SERVER_TASK_CHAT) return read_messages(root, request, refusal);
    const pippin_json *prompt = pippin_json_get(root, "prompt");
    if (pippin_json_is(prompt, PIPPIN_JSON_ARRAY) && prompt->count == 1 && prompt->items->kind != PIPPIN_JSON_INTEGER)
        prompt = prompt->items; /* A batch of one. */
    return pippin_json_string(prompt) ? read_text(prompt, request, refusal) : read_ids(prompt, request, refusal);
}
