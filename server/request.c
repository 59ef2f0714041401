#include "request.h"

#include <string.h>

#include "base/bytes.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* OpenAI's. */
enum { MAX_VALUES = 1 << 19 };           /* Besides a context's worth of token ids. */

static const char TYPESAFE_DEFAULT_MODEL[] = "jev-latest"; /* Its clients cannot leave the model out. */

static bool choose_model(const server_catalog *catalog, const pippin_json *root, server_task_request *request,
                         server_refusal *refusal) {
    const pippin_json *model = pippin_json_get(root, "model");
    const char *name = pippin_json_string(model);
    if (pippin_json_is_set(model) && !name)
        return server_refuse(refusal, 400, "invalid_value", "model", "model must be a string");
    request->served = server_catalog_find(catalog, name, request->kind == SERVER_TASK_DECISION);
    if (!request->served && !strcmp(name, TYPESAFE_DEFAULT_MODEL) && request->kind == SERVER_TASK_DECISION)
        request->served = server_catalog_find(catalog, NULL, true);
    if (!request->served)
        return server_refuse(refusal, 404, "model_not_found", "model", "there is no model '%.200s'; see /v1/models",
                             name);
    if (request->served->is_decision && request->kind != SERVER_TASK_DECISION)
        return server_refuse(refusal, 400, "unsupported_value", "model",
                             "%s is a decision model, and cannot write text; ask it at /v1/systemone",
                             request->served->name);
    return true;
}

/* A value of two bytes takes dozens once it is parsed, so they are counted first. */
static bool check_values(const server_catalog *catalog, const char *body, size_t size, server_refusal *refusal) {
    size_t limit = MAX_VALUES, count = 0;
    for (size_t i = 0; i < catalog->count; i++)
        limit = pippin_max(limit, MAX_VALUES + pippin_model_describe(catalog->models[i].model)->context);
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        quoted ^= body[i] == '"';
        count += !quoted && (body[i] == ',' || body[i] == '[' || body[i] == '{');
        i += body[i] == '\\';
    }
    return count <= limit || server_refuse(refusal, 400, "context_length_exceeded", NULL,
                                           "the body has %zu JSON values; the limit is %zu", count, limit);
}

static bool read_object(const server_catalog *catalog, pippin_arena *scratch, const char *body, size_t size,
                        server_task_request *request, server_refusal *refusal) {
    const pippin_json *root;
    pippin_error err;
    pippin_status status = pippin_json_parse(scratch, body, size, &root, &err);
    if (status == PIPPIN_ERR_NOMEM) return server_refuse_nomem(refusal);
    if (status != PIPPIN_OK)
        return server_refuse(refusal, 400, "invalid_json", NULL, "the body is not valid JSON: %s", err.message);
    if (root->kind != PIPPIN_JSON_OBJECT)
        return server_refuse(refusal, 400, "invalid_json", NULL, "the body must be a JSON object");
    if (!choose_model(catalog, root, request, refusal) || !server_task_request_read_fields(root, request, refusal))
        return false;
    if (request->kind != SERVER_TASK_DECISION) return server_task_request_read_prompt(root, request, refusal);
    request->body = pippin_arena_copy(&request->arena, body, size);
    request->body_size = size;
    return request->body || server_refuse_nomem(refusal);
}

bool server_task_request_read(const server_catalog *catalog, server_task_kind kind, const char *body, size_t size,
                              server_task_request *out, server_refusal *refusal) {
    *out = (server_task_request){.kind = kind, .cache_prompt = true, .generate = PIPPIN_GENERATE_OPTIONS_INIT};
    out->generate.split_reasoning = kind == SERVER_TASK_CHAT;
    if (kind == SERVER_TASK_COMPLETION) out->generate.max_tokens = DEFAULT_COMPLETION_TOKENS;
    pippin_arena scratch = {0};
    bool good = check_values(catalog, body, size, refusal) && read_object(catalog, &scratch, body, size, out, refusal);
    pippin_arena_free(&scratch);
    return good;
}
