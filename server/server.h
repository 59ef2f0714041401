/* The HTTP server behind `pippin serve`.
 *
 *   http.c       libmicrohttpd, a thread for each connection
 *   exchange.c   one request and its reply: access.c admits it, intake.c reads it, reply.c writes the answer
 *   request.c    the one form of a request; completions.c, responses.c and anthropic.c translate to and from it
 *   jobs.c       hands requests to the library's scheduler, and their output back */
#ifndef PIPPIN_SERVER_SERVER_H
#define PIPPIN_SERVER_SERVER_H

#include "access.h"
#include "catalog.h"
#include "jobs.h"
#include "listener.h"

typedef struct pippin_server pippin_server;

typedef struct {
    const char *host;
    unsigned port; /* 0: any free one. */
    server_access access;
    server_job_limits limits;
    size_t max_body;
    unsigned idle_seconds;
    bool quiet;
} pippin_server_options;

/* The catalog, and the text in `options`, outlive the server. The caller ignores SIGPIPE. */
pippin_status pippin_server_start(const server_catalog *catalog, const pippin_server_options *options,
                                  pippin_server **out, pippin_error *err);
const server_listener *pippin_server_listener(const pippin_server *server);
/* Refuses new work, waits until running requests have been answered, and frees the server. Accepts NULL. */
void pippin_server_stop(pippin_server *server);

#endif
