/* The one thread that runs models. Connections hand it jobs and collect their output; it never waits for them. */
#ifndef PIPPIN_SERVER_SCHEDULER_H
#define PIPPIN_SERVER_SCHEDULER_H

#include "output.h"
#include "request.h"

enum {
    PIPPIN_SCHEDULER_MAX_PARALLEL = 64,
    PIPPIN_SMALL_BODY = 32 << 10,       /* So much for each connection is not worth counting. */
    PIPPIN_SERVER_STACK_BYTES = 8 << 20 /* Templates and JSON recurse, and some systems give threads little. */
};

typedef struct pippin_scheduler pippin_scheduler;
typedef struct pippin_job pippin_job;

typedef struct {
    size_t parallel; /* Generations at once. */
    size_t queue;    /* Jobs that may wait. */
    uint64_t cache_bytes;
} pippin_scheduler_limits;

typedef struct {
    uint64_t running, queued, sessions, cache_bytes, cache_limit;
    uint64_t steps, prompt_tokens, cached_tokens, generated_tokens, decisions, abandoned; /* Since the start. */
    bool draining;
} pippin_scheduler_stats;

pippin_status pippin_scheduler_start(const pippin_catalog *catalog, pippin_scheduler_limits limits,
                                     pippin_scheduler **out, pippin_error *err);
/* Refuses new and waiting jobs, and returns once all others have been released. */
void pippin_scheduler_drain(pippin_scheduler *scheduler);
void pippin_scheduler_destroy(pippin_scheduler *scheduler); /* After draining. Accepts NULL. */
pippin_scheduler_stats pippin_scheduler_read_stats(pippin_scheduler *scheduler);

/* Asked between steps, on the scheduler's thread, until the job is released. It must not block. */
typedef struct {
    bool (*has_left)(void *context);
    void *context;
} pippin_client;

/* On success the job owns the request's arena, which it frees when it ends. NULL when refused. */
pippin_job *pippin_job_submit(pippin_scheduler *scheduler, const pippin_task_request *request, pippin_client client,
                              pippin_refusal *refusal);

typedef enum { PIPPIN_UNTIL_STARTED, PIPPIN_UNTIL_NEWS, PIPPIN_UNTIL_DONE } pippin_job_event;
/* Waits for the event, or the job's end, and replaces `output` with what has come since the last call. */
void pippin_job_wait(pippin_job *job, pippin_job_event event, pippin_output *output);
/* Stops the job if it has not ended. Accepts NULL. */
void pippin_job_release(pippin_job *job);

#endif
