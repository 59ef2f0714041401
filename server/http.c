/* All that touches libmicrohttpd. Each connection has a thread, which may wait but never runs a model. */
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "exchange.h"

enum { STACK_BYTES = 8 << 20 }; /* Templates and JSON recurse, and some systems give threads little. */
enum {
    SPARE_CONNECTIONS = 256, /* Besides those of running and queued requests. */
    STREAM_BLOCK = 16 << 10,
    /* Most clients read no reply until they have sent all, so this much of a refused body is read and dropped. */
    MAX_DROPPED_BYTES = 64 << 20
};

struct pippin_server {
    server_service service;
    server_listener listener;
    struct MHD_Daemon *daemon;
};

typedef struct {
    server_exchange *exchange;
    struct MHD_Connection *connection;
    int socket;
} transfer;

static const char *header(struct MHD_Connection *connection, const char *name) {
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool client_has_left(void *context) { return server_socket_is_closed(((transfer *)context)->socket); }

/* Time spent waiting for the model is not the client's idleness. Setting the limit again restarts its clock. */
static void time_idleness(const transfer *at, bool on) {
    unsigned seconds = on ? at->exchange->service->options.idle_seconds : 0;
    MHD_set_connection_option(at->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static ssize_t read_stream(void *context, uint64_t position, char *to, size_t room) {
    (void)position;
    transfer *at = context;
    time_idleness(at, false);
    size_t size = server_exchange_read(at->exchange, to, room);
    time_idleness(at, true);
    if (size) return (ssize_t)size;
    return at->exchange->text.failed ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
}

static void add_headers(const transfer *at, struct MHD_Response *response) {
    const server_exchange *exchange = at->exchange;
    const char *origin = exchange->head.origin;
    bool shared = server_access_lists_origin(&exchange->service->options.access, origin);
    bool preflight = shared && exchange->status == MHD_HTTP_NO_CONTENT;
    const char *const headers[][2] = {
        {"Content-Type", exchange->content_type},
        {"Cache-Control", "no-store"},
        {"X-Request-Id", exchange->id},
        {"X-TypeSafe-Request-Id", exchange->id},
        {"Request-Id", exchange->id},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", exchange->streaming ? "no" : NULL},
        {"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                                    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
        {"Allow", exchange->status == MHD_HTTP_METHOD_NOT_ALLOWED ? exchange->allow : NULL},
        {"Accept-Encoding", exchange->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE ? "zstd" : NULL},
        {"WWW-Authenticate", exchange->status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Retry-After", exchange->status == MHD_HTTP_SERVICE_UNAVAILABLE ? "1" : NULL},
        {"Access-Control-Allow-Origin", shared ? origin : NULL},
        {"Access-Control-Allow-Methods", preflight ? exchange->allow : NULL},
        {"Access-Control-Allow-Headers", preflight ? header(at->connection, "Access-Control-Request-Headers") : NULL},
        {"Access-Control-Max-Age", preflight ? "600" : NULL},
        {"Vary", shared ? "Origin" : NULL},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(headers); i++)
        if (headers[i][1]) MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

static enum MHD_Result respond(transfer *at) {
    server_exchange *exchange = at->exchange;
    time_idleness(at, false);
    bool answered = server_exchange_answer(exchange);
    time_idleness(at, true);
    if (!answered) return MHD_NO;
    struct MHD_Response *response =
        exchange->streaming
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, at, NULL)
            : MHD_create_response_from_buffer(exchange->text.size, exchange->text.data, MHD_RESPMEM_PERSISTENT);
    if (!response) return MHD_NO;
    add_headers(at, response);
    enum MHD_Result result = MHD_queue_response(at->connection, exchange->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result begin(server_service *service, struct MHD_Connection *connection, const char *method,
                             const char *path, void **state) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    transfer *at = info ? malloc(sizeof *at) : NULL;
    if (!at) return MHD_NO;
    const char *length = header(connection, "Content-Length");
    server_request_head head = {
        .method = method,
        .path = path,
        .host = header(connection, "Host"),
        .origin = header(connection, "Origin"),
        .authorization = header(connection, "Authorization"),
        .api_key = header(connection, "X-Api-Key"),
        .content_type = header(connection, "Content-Type"),
        .content_encoding = header(connection, "Content-Encoding"),
        .content_length = length ? strtoull(length, NULL, 10) : 0,
        .client = {client_has_left, at},
    };
    *at = (transfer){
        .exchange = server_exchange_begin(service, &head), .connection = connection, .socket = info->connect_fd};
    if (!at->exchange) {
        free(at);
        return MHD_NO;
    }
    *state = at;
    bool skip_body = header(connection, "Expect") || head.content_length > MAX_DROPPED_BYTES;
    return at->exchange->refusal.status && skip_body ? respond(at) : MHD_YES;
}

/* Called for the head, then for each piece of the body, then once more. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data, size_t *size,
                                  void **state) {
    (void)version;
    server_service *service = context;
    transfer *at = *state;
    if (!at) return begin(service, connection, method, path, state);
    if (!*size) return at->exchange->status ? MHD_NO : respond(at);
    server_exchange_receive(at->exchange, data, *size);
    *size = 0;
    return at->exchange->received > service->options.max_body + MAX_DROPPED_BYTES ? MHD_NO : MHD_YES;
}

/* The socket is still open here, so the scheduler never looks at a number that has been reused. */
static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)context, (void)connection;
    transfer *at = *state;
    if (!at) return;
    server_exchange_end(at->exchange, reason == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    free(at);
    *state = NULL;
}

static pippin_status start(pippin_server *server, pippin_error *err) {
    server_service *service = &server->service;
    pippin_server_options *options = &service->options;
    PIPPIN_TRY(server_listener_open(options->host, options->port, &server->listener, err));
    options->access.loopback = server->listener.loopback;
    pippin_status status = server_jobs_start(service->catalog, options->limits, &service->jobs, err);
    if (status != PIPPIN_OK) {
        close(server->listener.socket);
        return status;
    }
    server_intake_open(&service->intake, service->catalog, options->max_body);
    struct MHD_OptionItem settings[] = {
        {MHD_OPTION_LISTEN_SOCKET, server->listener.socket},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)(options->limits.parallel + options->limits.queue + SPARE_CONNECTIONS)},
        {MHD_OPTION_CONNECTION_TIMEOUT, options->idle_seconds},
        {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES},
        {MHD_OPTION_END},
    };
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC;
    server->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, service, MHD_OPTION_ARRAY, settings,
                                      MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL, MHD_OPTION_END);
    return server->daemon ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_IO, "cannot serve at %s", server->listener.url);
}

pippin_status pippin_server_start(const server_catalog *catalog, const pippin_server_options *options,
                                  pippin_server **out, pippin_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return pippin_fail_nomem(err);
    **out = (pippin_server){
        .service = {
            .options = *options, .catalog = catalog, .intake = SERVER_INTAKE_INIT, .metrics = SERVER_METRICS_INIT}};
    pippin_status status = start(*out, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_server_stop(*out);
    *out = NULL;
    return status;
}

const server_listener *pippin_server_listener(const pippin_server *server) { return &server->listener; }

void pippin_server_stop(pippin_server *server) {
    if (!server) return;
    if (server->daemon) {
        server_jobs_drain(server->service.jobs);
        MHD_stop_daemon(server->daemon);
    }
    server_jobs_destroy(server->service.jobs);
    free(server);
}
