/* From a body's bytes to a request, on the thread of its connection, in bounded memory. Threads may share one. */
#ifndef PIPPIN_SERVER_INTAKE_H
#define PIPPIN_SERVER_INTAKE_H

#include <pthread.h>
#include <stdatomic.h>

#include "jobs.h"

typedef struct {
    const pippin_catalog *catalog;
    size_t max_body, max_held;
    atomic_size_t held;      /* Bytes of all bodies, but for small ones. */
    pthread_mutex_t reading; /* Reading a body takes several times its size, so large ones take turns. */
} pippin_intake;
#define PIPPIN_INTAKE_INIT {.reading = PTHREAD_MUTEX_INITIALIZER}

/* Once the models are ready. */
void pippin_intake_open(pippin_intake *intake, const pippin_catalog *catalog, size_t max_body);

typedef struct {
    pippin_buffer bytes;
    size_t held; /* Its part of the intake's. */
    bool zstd;
} pippin_body;

bool pippin_intake_check_size(const pippin_intake *intake, uint64_t size, pippin_refusal *refusal);
bool pippin_intake_receive(pippin_intake *intake, pippin_body *body, const char *data, size_t size,
                           pippin_refusal *refusal);
/* As pippin_task_request_read. Frees the body's bytes; those that the request keeps still count. */
bool pippin_intake_read(pippin_intake *intake, pippin_body *body, pippin_task_kind kind, pippin_task_request *out,
                        pippin_refusal *refusal);
void pippin_intake_release(pippin_intake *intake, pippin_body *body);

#endif
