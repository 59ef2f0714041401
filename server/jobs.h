/* Between the connections and the library's scheduler. A connection submits a job and collects its output; the
 * scheduler never waits for it. */
#ifndef PIPPIN_SERVER_JOBS_H
#define PIPPIN_SERVER_JOBS_H

#include "output.h"
#include "request.h"

enum { SERVER_SMALL_BODY = 32 << 10 }; /* So much for each connection is not worth counting. */

typedef struct server_jobs server_jobs;
typedef struct server_job server_job;

typedef struct {
    size_t parallel; /* Generations at once. */
    size_t queue;    /* Jobs that may wait. */
    uint64_t cache_bytes;
} server_job_limits;

typedef struct {
    pippin_scheduler_counts scheduler;
    uint64_t running, queued, cache_limit;
    uint64_t prompt_tokens, cached_tokens, generated_tokens, decisions, abandoned; /* Since the start. */
    bool draining;
} server_job_stats;

/* Readies every model, so that a faulty one is found now. */
pippin_status server_jobs_start(const server_catalog *catalog, server_job_limits limits, server_jobs **out,
                                pippin_error *err);
/* Refuses new and waiting jobs, and returns once all others have been released. */
void server_jobs_drain(server_jobs *jobs);
void server_jobs_destroy(server_jobs *jobs); /* After draining. Accepts NULL. */
server_job_stats server_jobs_read_stats(server_jobs *jobs);

/* Asked between steps, on any thread, until the job is released. It must not block. */
typedef struct {
    bool (*has_left)(void *context);
    void *context;
} server_client;

/* On success the job owns what the request holds, and keeps a generation's until it is released. NULL when refused. A
 * decision runs on this thread, and has ended when this returns. */
server_job *server_job_submit(server_jobs *jobs, const server_task_request *request, server_client client,
                              server_refusal *refusal);

typedef enum { SERVER_UNTIL_STARTED, SERVER_UNTIL_NEWS, SERVER_UNTIL_DONE } server_job_event;
/* Waits for the event, or the job's end, and replaces `output`, which was opened for the request, with what has come
 * since the last call. */
void server_job_wait(server_job *job, server_job_event event, server_output *output);
/* Stops the job if it has not ended. Accepts NULL. */
void server_job_release(server_job *job);

#endif
