/* From a body's bytes to a request, on the thread of its connection, in bounded memory. Threads may share one. */
#ifndef PIPPIN_SERVER_INTAKE_H
#define PIPPIN_SERVER_INTAKE_H

#include <pthread.h>
#include <stdatomic.h>

#include "jobs.h"

typedef struct {
    const server_catalog *catalog;
    size_t max_body, max_held;
    atomic_size_t held;      /* Bytes of all bodies, but for small ones. */
    pthread_mutex_t reading; /* Reading a body takes several times its size, so large ones take turns. */
} server_intake;
#define SERVER_INTAKE_INIT {.reading = PTHREAD_MUTEX_INITIALIZER}

/* Once the models are ready. */
void server_intake_open(server_intake *intake, const server_catalog *catalog, size_t max_body);

typedef struct {
    pippin_buffer bytes;
    size_t held; /* Its part of the intake's. */
    bool zstd;
} server_body;

bool server_intake_check_size(const server_intake *intake, uint64_t size, server_refusal *refusal);
bool server_intake_receive(server_intake *intake, server_body *body, const char *data, size_t size,
                           server_refusal *refusal);
/* As server_task_request_read. Frees the body's bytes; those that the request keeps still count. */
bool server_intake_read(server_intake *intake, server_body *body, server_task_kind kind, server_task_request *out,
                        server_refusal *refusal);
void server_intake_release(server_intake *intake, server_body *body);

#endif
