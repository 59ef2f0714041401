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
    const pippin_catalog *catalog;
    pippin_jobs *jobs;
    pippin_intake intake;
    pippin_metrics metrics;
} pippin_service;

/* Headers are NULL when absent. The text is valid until the reply has been chosen. */
typedef struct {
    const char *method, *path;
    const char *host, *origin, *authorization, *content_type, *content_encoding;
    uint64_t content_length;
    pippin_client client;
} pippin_request_head;

typedef struct {
    pippin_service *service;
    pippin_request_head head;
    const struct pippin_route *route;
    const char *method; /* Static text, for the log. */
    char id[32];
    double began;
    pippin_body body;
    uint64_t received;
    pippin_refusal refusal;

    pippin_task_request request;
    pippin_job *job;
    pippin_output output;
    pippin_reply reply;

    /* The reply, after pippin_exchange_answer. */
    unsigned status;
    const char *content_type, *allow;
    pippin_buffer text;
    bool streaming; /* It comes in pieces, from pippin_exchange_read. */
    size_t sent;
} pippin_exchange;

/* Checks the head, and may set `refusal`. NULL when out of memory. */
pippin_exchange *pippin_exchange_begin(pippin_service *service, const pippin_request_head *head);
/* A refused request's body is counted and dropped. */
void pippin_exchange_receive(pippin_exchange *exchange, const char *data, size_t size);
/* Blocks until the reply is complete, or its stream has begun. False when out of memory. */
bool pippin_exchange_answer(pippin_exchange *exchange);
/* Blocks until there is more of the stream. 0 at its end, and then `text.failed` tells if it was cut short. */
size_t pippin_exchange_read(pippin_exchange *exchange, char *to, size_t room);
/* Stops any work, logs the request and frees the exchange. */
void pippin_exchange_end(pippin_exchange *exchange, bool delivered);

#endif
