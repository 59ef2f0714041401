/* A completion's `prompt`, as token ids. */
#include "base/bytes.h"
#include "request.h"

enum { MAX_LISTED_TOKENS = 1 << 20 /* Also of a prompt that is only counted. */ };

/* A client counts tokens to learn whether they fit. */
size_t server_prompt_room(const server_task_request *request) {
    size_t context = pippin_model_describe(request->served->model)->context;
    return request->kind == SERVER_TASK_TOKEN_COUNT ? pippin_max(context, MAX_LISTED_TOKENS) : context;
}

bool server_refuse_prompt(server_refusal *refusal, pippin_status status, const char *field, const pippin_error *err) {
    server_refusal_from(refusal, status, field, err->message);
    if (status == PIPPIN_ERR_LIMIT) refusal->code = "context_length_exceeded";
    return false;
}

bool server_prompt_keep(server_prompt *prompt, const int32_t *ids, size_t count, const char *field,
                        server_task_request *request, server_refusal *refusal) {
    size_t context = server_prompt_room(request);
    if (!count) return server_refuse(refusal, 400, "invalid_value", field, "the prompt is empty");
    if (count >= context)
        return server_refuse(refusal, 400, "context_length_exceeded", field,
                             "the prompt has %zu tokens, but the context holds %zu, the answer included", count,
                             context);
    prompt->ids = pippin_arena_copy(&request->arena, ids, count * sizeof *ids);
    prompt->count = count;
    return prompt->ids || server_refuse_nomem(refusal);
}

static bool keep_echo(server_prompt *prompt, const char *text, size_t size, server_task_request *request,
                      server_refusal *refusal) {
    prompt->text = pippin_arena_copy(&request->arena, text, size);
    prompt->size = size;
    return prompt->text || server_refuse_nomem(refusal);
}

static bool read_text(const pippin_json *text, server_prompt *prompt, server_task_request *request,
                      server_refusal *refusal) {
    int32_t *ids;
    size_t count;
    pippin_error err;
    pippin_status status = pippin_tokenizer_encode_at_most(
        pippin_chat_tokenizer(request->served->chat), text->text, text->count,
        PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL, server_prompt_room(request), &ids, &count, &err);
    if (status != PIPPIN_OK) return server_refuse_prompt(refusal, status, "prompt", &err);
    bool good = server_prompt_keep(prompt, ids, count, "prompt", request, refusal);
    pippin_free(ids);
    return good && (!request->echo || keep_echo(prompt, text->text, text->count, request, refusal));
}

static bool spell_ids(server_prompt *prompt, server_task_request *request, server_refusal *refusal) {
    char *text;
    size_t size;
    pippin_error err;
    pippin_status status = pippin_tokenizer_decode(pippin_chat_tokenizer(request->served->chat), prompt->ids,
                                                   prompt->count, 0, &text, &size, &err);
    if (status != PIPPIN_OK) return server_refuse_prompt(refusal, status, "prompt", &err);
    bool good = keep_echo(prompt, text, size, request, refusal);
    pippin_free(text);
    return good;
}

static bool read_ids(const pippin_json *list, server_prompt *prompt, server_task_request *request,
                     server_refusal *refusal) {
    pippin_buffer ids = {0};
    bool good = pippin_json_is(list, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; good && i < list->count; i++) {
        int64_t id = -1;
        good = pippin_json_int(&list->items[i], &id) && id >= 0 && id <= INT32_MAX;
        pippin_buffer_add(&ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    if (!good)
        server_refusal_set(refusal, 400, "invalid_value", "prompt",
                           "prompt must be a string, a list of token ids, or a list of either");
    else if (ids.failed)
        good = server_refuse_nomem(refusal);
    else
        good = server_prompt_keep(prompt, (const void *)ids.data, list->count, "prompt", request, refusal);
    pippin_buffer_free(&ids);
    return good && (!request->echo || spell_ids(prompt, request, refusal));
}

bool server_task_request_read_prompts(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    const pippin_json *given = pippin_json_get(root, "prompt");
    bool listed = pippin_json_is(given, PIPPIN_JSON_ARRAY) && given->count && given->items->kind != PIPPIN_JSON_INTEGER;
    size_t count = listed ? given->count : 1, tokens = 0;
    if (count * request->n > SERVER_MAX_CHOICES)
        return server_refuse(refusal, 400, "limit_exceeded", "prompt", "%zu prompts times n are more than %d choices",
                             count, SERVER_MAX_CHOICES);
    server_prompt *prompts = pippin_arena_new(&request->arena, server_prompt, count);
    if (!prompts) return server_refuse_nomem(refusal);
    for (size_t i = 0; i < count; i++) {
        const pippin_json *item = listed ? &given->items[i] : given;
        if (!(pippin_json_string(item) ? read_text : read_ids)(item, &prompts[i], request, refusal)) {
            if (count > 1) pippin_error_prepend(&refusal->error, "prompt[%zu]", i);
            return false;
        }
        if ((tokens += prompts[i].count) > MAX_LISTED_TOKENS && count > 1)
            return server_refuse(refusal, 400, "limit_exceeded", "prompt", "the prompts have over %d tokens in all",
                                 MAX_LISTED_TOKENS);
    }
    request->prompts = prompts;
    request->prompt_count = count;
    if (count > 1) request->body_size = tokens * sizeof(int32_t);
    return true;
}
