/* Between the connections and the library's scheduler. A connection submits a job and collects its output; the
 * scheduler never waits for it. */
#ifndef PIPPIN_SERVER_JOBS_H
#define PIPPIN_SERVER_JOBS_H

#include "output.h"
#include "request.h"

enum { PIPPIN_SMALL_BODY = 32 << 10 }; /* So much for each connection is not worth counting. */

typedef struct pippin_jobs pippin_jobs;
typedef struct pippin_job pippin_job;

typedef struct {
    size_t parallel; /* Generations at once. */
    size_t queue;    /* Jobs that may wait. */
    uint64_t cache_bytes;
} pippin_job_limits;

typedef struct {
    pippin_scheduler_counts scheduler;
    uint64_t running, queued, cache_limit;
    uint64_t prompt_tokens, cached_tokens, generated_tokens, decisions, abandoned; /* Since the start. */
    bool draining;
} pippin_job_stats;

/* Readies every model, so that a faulty one is found now. */
pippin_status pippin_jobs_start(const pippin_catalog *catalog, pippin_job_limits limits, pippin_jobs **out,
                                pippin_error *err);
/* Refuses new and waiting jobs, and returns once all others have been released. */
void pippin_jobs_drain(pippin_jobs *jobs);
void pippin_jobs_destroy(pippin_jobs *jobs); /* After draining. Accepts NULL. */
pippin_job_stats pippin_jobs_read_stats(pippin_jobs *jobs);

/* Asked between steps, on any thread, until the job is released. It must not block. */
typedef struct {
    bool (*has_left)(void *context);
    void *context;
} pippin_client;

/* On success the job owns the request's arena, which it frees when it ends. NULL when refused. A decision runs on this
 * thread, and has ended when this returns. */
pippin_job *pippin_job_submit(pippin_jobs *jobs, const pippin_task_request *request, pippin_client client,
                              pippin_refusal *refusal);

typedef enum { PIPPIN_UNTIL_STARTED, PIPPIN_UNTIL_NEWS, PIPPIN_UNTIL_DONE } pippin_job_event;
/* Waits for the event, or the job's end, and replaces `output` with what has come since the last call. */
void pippin_job_wait(pippin_job *job, pippin_job_event event, pippin_output *output);
/* Stops the job if it has not ended. Accepts NULL. */
void pippin_job_release(pippin_job *job);

#endif
