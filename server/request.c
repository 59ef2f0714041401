#include "request.h"

#include "base/bytes.h"
#include "conversation.h"
#include "embeddings.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 }; /* OpenAI's. */
enum { MAX_VALUES = 1 << 19 };           /* Besides a context's worth of token ids. */
enum { MAX_LOGPROBS = 1 << 24 };         /* Of several choices. */

static const char TYPESAFE_DEFAULT_MODEL[] = "jev-latest"; /* Its clients cannot leave the model out. */

static bool choose_model(const server_catalog *catalog, const pippin_json *root, server_task_request *request,
                         server_refusal *refusal) {
    const pippin_json *model = pippin_json_get(root, "model");
    const char *name = pippin_json_string(model);
    if (pippin_json_is_set(model) && !name)
        return server_refuse(refusal, 400, "invalid_value", "model", "model must be a string");
    bool decides = request->kind == SERVER_TASK_DECISION, embeds = request->kind == SERVER_TASK_EMBEDDING;
    request->served = server_catalog_find(catalog, name,
                                          embeds    ? SERVER_ENCODER
                                          : decides ? SERVER_DECISION
                                                    : SERVER_CHAT);
    if (!request->served && !strcmp(name, TYPESAFE_DEFAULT_MODEL) && decides)
        request->served = server_catalog_find(catalog, NULL, SERVER_DECISION);
    if (!request->served)
        return server_refuse(refusal, 404, "model_not_found", "model", "there is no model '%.200s'; see /v1/models",
                             name);
    if (decides || embeds) return true;
    if (request->served->is_decision)
        return server_refuse(refusal, 400, "unsupported_value", "model",
                             "%s is a decision model, and cannot write text; ask it at /v1/systemone",
                             request->served->name);
    return !request->served->is_encoder ||
           server_refuse(refusal, 400, "unsupported_value", "model",
                         "%s is an encoder, and cannot write text; ask it at /v1/embeddings", request->served->name);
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

const char *server_task_request_keep(server_task_request *request, const pippin_json *value) {
    pippin_buffer text = {0};
    pippin_json_put_value(&(pippin_json_writer){.out = &text}, NULL, value);
    const char *kept = text.failed ? NULL : pippin_arena_copy(&request->arena, text.data, text.size);
    pippin_buffer_free(&text);
    return kept;
}

static bool check_logprobs(const server_task_request *request, server_refusal *refusal) {
    if (!request->generate.logprobs || server_task_request_choices(request) == 1) return true;
    size_t context = pippin_model_describe(request->served->model)->context, tokens = 0;
    for (const server_prompt *at = request->prompts; at < request->prompts + request->prompt_count; at++)
        tokens +=
            (request->echo ? at->count : 0) +
            pippin_min(context - at->count, request->generate.max_tokens ? request->generate.max_tokens : context);
    return tokens * request->n * (request->generate.top_logprobs + 1) <= MAX_LOGPROBS ||
           server_refuse(refusal, 400, "limit_exceeded", "logprobs",
                         "the choices could have over %d logprobs; ask for fewer, or lower max_tokens", MAX_LOGPROBS);
}

/* With tools on offer, the schema is a part of their grammar. It is compiled alone first, so that it gets the blame for
 * its own faults. */
static bool read_generation(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    const char *schema = request->choice.schema;
    pippin_error err;
    pippin_status status =
        schema ? pippin_grammar_from_schema(schema, strlen(schema), &request->grammar, &err) : PIPPIN_OK;
    if (status != PIPPIN_OK) {
        pippin_error_prepend(&err, "%s", request->schema_field);
        server_refusal_from(refusal, status == PIPPIN_ERR_FORMAT ? PIPPIN_ERR_ARGUMENT : status, request->schema_field,
                            err.message);
        return false;
    }
    bool good = request->kind == SERVER_TASK_COMPLETION ? server_task_request_read_prompts(root, request, refusal)
                                                        : server_conversation_read(root, request, refusal);
    return good && check_logprobs(request, refusal);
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
    if (request->kind == SERVER_TASK_EMBEDDING) return server_embeddings_read(root, request, refusal);
    if (request->kind != SERVER_TASK_DECISION) return read_generation(root, request, refusal);
    request->body = pippin_arena_copy(&request->arena, body, size);
    request->body_size = size;
    return request->body || server_refuse_nomem(refusal);
}

bool server_task_request_read(const server_catalog *catalog, server_task_kind kind, const char *body, size_t size,
                              server_task_request *out, server_refusal *refusal) {
    *out = (server_task_request){.kind = kind,
                                 .n = 1,
                                 .generate = PIPPIN_GENERATE_OPTIONS_INIT,
                                 .cache_prompt = true,
                                 .choice = PIPPIN_TOOL_CHOICE_INIT,
                                 .opens_turn = true};
    out->generate.split_reasoning = kind != SERVER_TASK_COMPLETION;
    if (kind == SERVER_TASK_COMPLETION) out->generate.max_tokens = DEFAULT_COMPLETION_TOKENS;
    pippin_arena scratch = {0};
    bool good = check_values(catalog, body, size, refusal) && read_object(catalog, &scratch, body, size, out, refusal);
    pippin_arena_free(&scratch);
    return good;
}

void server_task_request_free(server_task_request *request) {
    pippin_arena_free(&request->arena);
    pippin_tools_destroy(request->tools);
    pippin_grammar_destroy(request->grammar);
    request->tools = NULL;
    request->grammar = NULL;
}
