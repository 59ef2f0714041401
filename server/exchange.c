#include "exchange.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "assets.h"
#include "base/clock.h"

#define JSON "application/json"

typedef struct server_route {
    const char *method, *path; /* A path that ends in {model} matches any ending. */
    void (*answer)(server_exchange *exchange);
    const char *content_type;
    const char *asset;
    server_task_kind task;
    bool open; /* Needs no key. */
} route;

static const char MODEL_PATH[] = "/v1/models/";

static void answer_asset(server_exchange *exchange) { pippin_buffer_add_text(&exchange->text, exchange->route->asset); }

static void answer_health(server_exchange *exchange) {
    bool draining = server_jobs_read_stats(exchange->service->jobs).draining;
    if (draining) exchange->status = 503;
    pippin_buffer_format(&exchange->text, "{\"status\":\"%s\"}", draining ? "stopping" : "ok");
}

static void answer_metrics(server_exchange *exchange) {
    server_job_stats stats = server_jobs_read_stats(exchange->service->jobs);
    server_metrics_write(&exchange->service->metrics, &stats, &exchange->text);
}

static void answer_models(server_exchange *exchange) {
    server_catalog_write(exchange->service->catalog, &exchange->text);
}

static void answer_model(server_exchange *exchange) {
    const char *name = exchange->head.path + strlen(MODEL_PATH);
    const server_served *served = server_catalog_find(exchange->service->catalog, name, SERVER_CHAT);
    if (served)
        server_catalog_write_model(served, &exchange->text);
    else
        server_refusal_set(&exchange->refusal, 404, "model_not_found", "model", "there is no model '%.200s'", name);
}

static void collect(server_exchange *exchange, server_job_event event) {
    server_job_wait(exchange->job, event, &exchange->output);
    exchange->refusal = exchange->output.refusal;
}

/* A stream's status is sent only once the job has started, so that its refusals are still HTTP errors. */
static bool run_task(server_exchange *exchange) {
    server_service *service = exchange->service;
    server_task_request *request = &exchange->request;
    server_refusal *refusal = &exchange->refusal;
    if (!server_intake_read(&service->intake, &exchange->body, exchange->route->task, request, refusal)) return false;
    if (!server_cache_owner_of(exchange->head.authorization, exchange->head.api_key, request->cache_key, request->user,
                               &request->owner) ||
        !server_output_open(&exchange->output, request))
        return server_refuse_nomem(refusal);
    exchange->job = server_job_submit(service->jobs, request, exchange->head.client, refusal);
    if (!exchange->job) return false;
    collect(exchange, exchange->request.stream ? SERVER_UNTIL_STARTED : SERVER_UNTIL_DONE);
    return !exchange->refusal.status;
}

static void begin_reply(server_exchange *exchange) {
    server_reply_begin(&exchange->reply, &exchange->output);
    exchange->refusal = exchange->output.refusal;
}

static void answer_generation(server_exchange *exchange) {
    if (!run_task(exchange)) return;
    exchange->reply = (server_reply){.request = &exchange->request, .id = exchange->id, .created = time(NULL)};
    if (exchange->request.stream) exchange->content_type = "text/event-stream";
    begin_reply(exchange);
    exchange->streaming = exchange->request.stream || exchange->request.generate.logprobs;
    if (!exchange->streaming) server_reply_continue(&exchange->reply, &exchange->output, &exchange->text);
}

static void answer_token_count(server_exchange *exchange) {
    server_task_request *request = &exchange->request;
    if (server_intake_read(&exchange->service->intake, &exchange->body, exchange->route->task, request,
                           &exchange->refusal))
        pippin_buffer_format(&exchange->text, "{\"input_tokens\":%zu}", request->prompts->count);
}

static void answer_whole(server_exchange *exchange) {
    if (!run_task(exchange)) return;
    exchange->text = exchange->output.content;
    exchange->output.content = (pippin_buffer){0};
}

/* TypeSafe's clients cannot read an answer that is an error. */
static void answer_systemone(server_exchange *exchange) {
    answer_whole(exchange);
    if (!exchange->refusal.status) exchange->refusal = exchange->output.problem;
    if (exchange->refusal.status) exchange->output.counts.prompt_tokens = 0;
}

static const route routes[] = {
    {"POST", "/v1/chat/completions", answer_generation, JSON, .task = SERVER_TASK_CHAT},
    {"POST", "/v1/completions", answer_generation, JSON, .task = SERVER_TASK_COMPLETION},
    {"POST", "/v1/responses", answer_generation, JSON, .task = SERVER_TASK_RESPONSE},
    {"POST", "/v1/messages", answer_generation, JSON, .task = SERVER_TASK_MESSAGE},
    {"POST", "/v1/messages/count_tokens", answer_token_count, JSON, .task = SERVER_TASK_TOKEN_COUNT},
    {"POST", "/v1/systemone", answer_systemone, JSON, .task = SERVER_TASK_DECISION},
    {"POST", "/v1/decisions", answer_whole, JSON, .task = SERVER_TASK_DECISION},
    {"POST", "/v1/embeddings", answer_whole, JSON, .task = SERVER_TASK_EMBEDDING},
    {"GET", "/v1/models", answer_models, JSON},
    {"GET", "/v1/models/{model}", answer_model, JSON},
    {"GET", "/metrics", answer_metrics, "text/plain; version=0.0.4; charset=utf-8"},
    {"GET", "/health", answer_health, JSON, .open = true},
    {"GET", "/openapi.json", answer_asset, JSON, server_asset_openapi_json, .open = true},
    {"GET", "/", answer_asset, "text/html; charset=utf-8", server_asset_index_html, .open = true},
    {"GET", "/app.js", answer_asset, "text/javascript; charset=utf-8", server_asset_app_js, .open = true},
    {"GET", "/markdown.js", answer_asset, "text/javascript; charset=utf-8", server_asset_markdown_js, .open = true},
    {"GET", "/style.css", answer_asset, "text/css; charset=utf-8", server_asset_style_css, .open = true},
};

static const route *find_route(const char *path) {
    for (const route *at = routes; at < routes + PIPPIN_COUNT(routes); at++)
        if (at->answer == answer_model ? !strncmp(path, MODEL_PATH, strlen(MODEL_PATH)) : !strcmp(path, at->path))
            return at;
    return NULL;
}

static const char *known_method(const char *method) {
    static const char *const methods[] = {"GET", "HEAD", "POST", "OPTIONS", "PUT", "DELETE", "PATCH"};
    for (size_t i = 0; i < PIPPIN_COUNT(methods); i++)
        if (!strcmp(method, methods[i])) return methods[i];
    return "other";
}

static bool is_preflight(const server_exchange *exchange) { return !strcmp(exchange->method, "OPTIONS"); }

static bool check_size(server_exchange *exchange, uint64_t size) {
    return server_intake_check_size(&exchange->service->intake, size, &exchange->refusal);
}

static bool check_head(server_exchange *exchange) {
    const server_request_head *head = &exchange->head;
    const server_access *access = &exchange->service->options.access;
    server_refusal *refusal = &exchange->refusal;
    const route *found = exchange->route;
    if (!server_access_allows_host(access, head->host))
        return server_refuse(refusal, 403, "host_not_allowed", NULL, "this Host is not allowed; see --allow-host");
    if (!server_access_allows_origin(access, head->origin, head->host))
        return server_refuse(refusal, 403, "origin_not_allowed", NULL,
                             "this Origin is not allowed; see --allow-origin");
    if (!found) return server_refuse(refusal, 404, "not_found", NULL, "there is no such route; see /openapi.json");
    if (is_preflight(exchange)) return check_size(exchange, head->content_length);
    if (strcmp(strcmp(head->method, "HEAD") ? head->method : "GET", found->method) != 0)
        return server_refuse(refusal, 405, "method_not_allowed", NULL, "%s takes %s", found->path, found->method);
    if (!found->open && !server_access_allows_key(access, head->authorization, head->api_key))
        return server_refuse(refusal, 401, "invalid_api_key", NULL,
                             "send the API key as 'Authorization: Bearer KEY' or 'X-Api-Key: KEY'");
    exchange->body.zstd = head->content_encoding && !strcasecmp(head->content_encoding, "zstd");
    if (head->content_encoding && !exchange->body.zstd && strcasecmp(head->content_encoding, "identity") != 0)
        return server_refuse(refusal, 415, "unsupported_media_type", NULL, "the only Content-Encoding is zstd");
    if (head->content_type && !strncasecmp(head->content_type, "multipart/", strlen("multipart/")))
        return server_refuse(refusal, 415, "unsupported_media_type", NULL, "send JSON; assets are not supported");
    return check_size(exchange, head->content_length);
}

server_exchange *server_exchange_begin(server_service *service, const server_request_head *head) {
    static atomic_uint serial;
    server_exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) return NULL;
    *exchange = (server_exchange){.service = service,
                                  .head = *head,
                                  .route = find_route(head->path),
                                  .method = known_method(head->method),
                                  .began = pippin_seconds()};
    snprintf(exchange->id, sizeof exchange->id, "req-%08" PRIx64 "%08x", (uint64_t)time(NULL), ++serial);
    if (exchange->route) exchange->allow = exchange->route->task ? "POST, OPTIONS" : "GET, HEAD, OPTIONS";
    check_head(exchange);
    return exchange;
}

void server_exchange_receive(server_exchange *exchange, const char *data, size_t size) {
    exchange->received += size;
    server_intake *intake = &exchange->service->intake;
    if (exchange->refusal.status || !server_intake_receive(intake, &exchange->body, data, size, &exchange->refusal))
        server_intake_release(intake, &exchange->body);
}

bool server_exchange_answer(server_exchange *exchange) {
    if (!exchange->refusal.status && is_preflight(exchange)) {
        exchange->status = 204;
    } else if (!exchange->refusal.status) {
        exchange->status = 200;
        exchange->content_type = exchange->route->content_type;
        exchange->route->answer(exchange);
        if (exchange->text.failed) (void)server_refuse_nomem(&exchange->refusal);
    }
    server_intake_release(&exchange->service->intake, &exchange->body);
    if (!exchange->job) server_task_request_free(&exchange->request);
    if (!exchange->refusal.status) return true;
    exchange->status = exchange->refusal.status;
    exchange->content_type = JSON;
    exchange->streaming = false;
    pippin_buffer_free(&exchange->text);
    bool anthropic = exchange->route && exchange->route->task & (SERVER_TASK_MESSAGE | SERVER_TASK_TOKEN_COUNT);
    (anthropic ? server_refusal_write_anthropic : server_refusal_write)(&exchange->refusal, &exchange->text);
    return !exchange->text.failed;
}

size_t server_exchange_read(server_exchange *exchange, char *to, size_t room) {
    pippin_buffer *text = &exchange->text;
    while (exchange->sent == text->size && !text->failed) {
        pippin_buffer_truncate(text, exchange->sent = 0);
        server_reply_continue(&exchange->reply, &exchange->output, text);
        if (text->size || exchange->output.done) break;
        collect(exchange, SERVER_UNTIL_NEWS);
        begin_reply(exchange);
    }
    size_t size = text->failed ? 0 : text->size - exchange->sent;
    if (size > room) size = room;
    memcpy(to, pippin_buffer_text(text) + exchange->sent, size);
    exchange->sent += size;
    return size;
}

/* Only the server's own words and numbers: a path, a model name or a message could all quote the client. */
static void log_line(const server_exchange *exchange, const char *path, unsigned status, double seconds) {
    char now[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts)) strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", &parts);
    pippin_buffer line = {0};
    pippin_buffer_format(&line, "%s %s %s %s %u %.3fs", now, exchange->id, exchange->method, path, status, seconds);
    const server_output *output = &exchange->output;
    if (exchange->job)
        pippin_buffer_format(&line, " model=%s prompt=%zu cached=%zu generated=%zu", exchange->request.served->name,
                             output->counts.prompt_tokens, output->counts.cached_tokens, output->counts.token_count);
    if (exchange->refusal.status) pippin_buffer_format(&line, " error=%s", exchange->refusal.code);
    fprintf(stderr, "%s\n", pippin_buffer_text(&line));
    pippin_buffer_free(&line);
}

void server_exchange_end(server_exchange *exchange, bool delivered) {
    const char *path = exchange->route ? exchange->route->path : "other";
    unsigned status = exchange->refusal.status ? exchange->refusal.status : delivered ? exchange->status : 499;
    double seconds = pippin_seconds() - exchange->began;
    server_metrics_record(&exchange->service->metrics, path, status, seconds, exchange->job ? &exchange->output : NULL);
    if (!exchange->service->options.quiet) log_line(exchange, path, status, seconds);
    server_reply_free(&exchange->reply);
    server_job_release(exchange->job);
    server_output_free(&exchange->output);
    server_intake_release(&exchange->service->intake, &exchange->body);
    pippin_buffer_free(&exchange->text);
    free(exchange);
}
