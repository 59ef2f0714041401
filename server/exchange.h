/* One request and its reply, on the thread of its connection. Knows nothing of the HTTP library. */
#ifndef PIPPIN_SERVER_EXCHANGE_H
#define PIPPIN_SERVER_EXCHANGE_H

#include "intake.h"
#include "metrics.h"
#include "reply.h"
#include "server.h"

/* What all exchanges share. */
typedef struct {
    pippin_server_options options;
    const server_catalog *catalog;
    server_jobs *jobs;
    server_intake intake;
    server_metrics metrics;
} server_service;

/* Headers are NULL when absent. The text is valid until the reply has been chosen. */
typedef struct {
    const char *method, *path;
    const char *host, *origin, *authorization, *api_key, *content_type, *content_encoding;
    uint64_t content_length;
    server_client client;
} server_request_head;

typedef struct {
    server_service *service;
    server_request_head head;
    const struct server_route *route;
    const char *method; /* Static text, for the log. */
    char id[32];
    double began;
    server_body body;
    uint64_t received;
    server_refusal refusal;

    server_task_request request;
    server_job *job;
    server_output output;
    server_reply reply;

    /* The reply, after server_exchange_answer. */
    unsigned status;
    const char *content_type, *allow;
    pippin_buffer text;
    bool streaming; /* It comes in pieces, from server_exchange_read. */
    size_t sent;
} server_exchange;

/* Checks the head, and may set `refusal`. NULL when out of memory. */
server_exchange *server_exchange_begin(server_service *service, const server_request_head *head);
/* A refused request's body is counted and dropped. */
void server_exchange_receive(server_exchange *exchange, const char *data, size_t size);
/* Blocks until the reply is complete, or its stream has begun. False when out of memory. */
bool server_exchange_answer(server_exchange *exchange);
/* Blocks until there is more of the stream. 0 at its end, and then `text.failed` tells if it was cut short. */
size_t server_exchange_read(server_exchange *exchange, char *to, size_t room);
/* Stops any work, logs the request and frees the exchange. */
void server_exchange_end(server_exchange *exchange, bool delivered);

#endif
