#include "jobs.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"

enum { MAX_UNREAD_BYTES = 64 << 20 };

struct pippin_job {
    pippin_jobs *jobs;
    pippin_task_request request;
    double submitted;

    /* Under the lock. The job is freed once it is both done and released. */
    pippin_client client;
    pippin_output output;
    pippin_job_event awaited;
    pthread_cond_t changed;
    size_t unread_bytes; /* Once it is done. */
    bool released;
};

struct pippin_jobs {
    pippin_job_limits limits;
    pippin_scheduler *scheduler;

    pthread_mutex_t lock; /* Never held while a model computes. */
    pthread_cond_t all_released;
    size_t unreleased;
    size_t unread_bytes, unread_limit; /* Held by jobs that are done, whose clients have not read all. */
    pippin_job_stats stats;
};

static void lock(pippin_jobs *jobs) { pthread_mutex_lock(&jobs->lock); }
static void unlock(pippin_jobs *jobs) { pthread_mutex_unlock(&jobs->lock); }

/* ---- These need the lock. */

static void free_job(pippin_job *job) {
    job->jobs->unread_bytes -= job->unread_bytes;
    pippin_output_free(&job->output);
    pthread_cond_destroy(&job->changed);
    free(job);
}

static bool has_happened(const pippin_job *job) {
    if (job->awaited == PIPPIN_UNTIL_NEWS) return pippin_output_has_news(&job->output);
    return job->output.done || (job->awaited == PIPPIN_UNTIL_STARTED && job->output.started);
}

static void notify(pippin_job *job) {
    if (has_happened(job)) pthread_cond_signal(&job->changed);
}

static void mark_started(pippin_job *job) {
    if (job->output.started) return;
    job->output.started = true;
    job->output.queue_seconds = pippin_seconds() - job->submitted;
    job->jobs->stats.queued--;
    job->jobs->stats.running++;
}

static void end_job(pippin_job *job) {
    pippin_job_stats *stats = &job->jobs->stats;
    --*(job->output.started ? &stats->running : &stats->queued);
    job->output.done = true;
    pippin_arena_free(&job->request.arena);
    size_t values = job->request.generate.logprobs ? job->output.tokens * (job->output.top_count + 1) : 0;
    job->unread_bytes = values * sizeof(pippin_token_value) + job->output.content.size + job->output.reasoning.size;
    job->jobs->unread_bytes += job->unread_bytes;
    if (job->released)
        free_job(job);
    else
        notify(job);
}

/* Unread replies hold up only requests whose own may be large. */
static bool can_start(const pippin_jobs *jobs, const pippin_task_request *request, pippin_refusal *refusal) {
    if (jobs->stats.draining) return pippin_refuse(refusal, 503, "shutting_down", NULL, "the server is stopping");
    bool large = request->generate.logprobs || request->body_size > PIPPIN_SMALL_BODY;
    return !large || jobs->unread_bytes <= jobs->unread_limit ||
           pippin_refuse(refusal, 503, "overloaded", NULL, "too many replies are unread; try again shortly");
}

static bool goes_on(pippin_job *job) {
    if (job->output.refusal.status || job->output.finish != PIPPIN_FINISH_NONE) return false;
    if (!job->released && !job->client.has_left(job->client.context))
        return job->output.started || can_start(job->jobs, &job->request, &job->output.refusal);
    job->jobs->stats.abandoned++;
    return pippin_refuse(&job->output.refusal, 499, "client_closed", NULL, "the client closed the connection");
}

static void take_progress(pippin_job *job, const pippin_progress *progress) {
    pippin_job_stats *stats = &job->jobs->stats;
    stats->prompt_tokens += progress->prompt_tokens - job->output.prompt_tokens;
    stats->cached_tokens += progress->cached_tokens - job->output.cached_tokens;
    stats->generated_tokens += progress->token_count - job->output.tokens;
    if (!progress->pending_tokens && !job->output.first_token_seconds)
        job->output.first_token_seconds = pippin_seconds() - job->submitted;
    mark_started(job);
    pippin_output_add(&job->output, progress, job->request.generate.logprobs);
    notify(job);
}

/* ---- What the scheduler calls. */

static bool on_progress(void *context, const pippin_progress *progress) {
    pippin_job *job = context;
    lock(job->jobs);
    if (progress) take_progress(job, progress);
    bool wanted = goes_on(job);
    unlock(job->jobs);
    return wanted;
}

static void on_end(void *context, pippin_status status, const pippin_error *err) {
    pippin_job *job = context;
    pippin_jobs *jobs = job->jobs;
    lock(jobs);
    if (status != PIPPIN_OK) pippin_refusal_from(&job->output.refusal, status, NULL, err->message);
    end_job(job);
    unlock(jobs);
}

static bool is_wanted(void *context) { return on_progress(context, NULL); }

static bool on_pass(void *context, size_t tokens) {
    (void)tokens;
    pippin_job *job = context;
    lock(job->jobs);
    mark_started(job);
    unlock(job->jobs);
    return true;
}

/* ---- The connections' threads. */

static void generate(pippin_job *job) {
    pippin_task_request *request = &job->request;
    request->generate.client = request->owner.name;
    request->generate.recompute = !request->cache_prompt;
    pippin_generation generation = {.model = request->served->model,
                                    .prompt = request->prompt,
                                    .count = request->prompt_count,
                                    .options = &request->generate,
                                    .callback = on_progress,
                                    .ended = on_end,
                                    .context = job};
    pippin_error err;
    pippin_status status = pippin_scheduler_submit(job->jobs->scheduler, &generation, &err);
    if (status != PIPPIN_OK) on_end(job, status, &err);
}

static void decide(pippin_job *job) {
    pippin_jobs *jobs = job->jobs;
    const pippin_task_request *request = &job->request;
    pippin_decide_options options = {.size = sizeof options,
                                     .model_name = request->served->name,
                                     .temperature = request->temperature,
                                     .callback = is_wanted,
                                     .context = job,
                                     .client = request->owner.name,
                                     .before_pass = on_pass};
    char *reply = NULL;
    pippin_decider *decider;
    pippin_error err;
    pippin_status status = pippin_decider_create(request->served->model, &decider, &err);
    if (status == PIPPIN_OK)
        status = pippin_scheduler_decide(jobs->scheduler, decider, request->body, request->body_size, &options, &reply,
                                         &err);
    /* No other thread touches a decision's output. */
    if (!job->output.refusal.status) pippin_output_set_decision(&job->output, decider, status, reply, &err);
    pippin_free(reply);
    pippin_decider_destroy(decider);
    lock(jobs);
    jobs->stats.decisions += status == PIPPIN_OK;
    end_job(job);
    unlock(jobs);
}

static bool enqueue(pippin_jobs *jobs, const pippin_task_request *request, pippin_refusal *refusal) {
    if (!can_start(jobs, request, refusal)) return false;
    /* Running jobs count too, so that a burst is not refused merely because it arrived within one step. */
    if (jobs->stats.running + jobs->stats.queued >= jobs->limits.parallel + jobs->limits.queue)
        return pippin_refuse(refusal, 503, "overloaded", NULL, "the queue is full; try again shortly");
    jobs->stats.queued++;
    jobs->unreleased++;
    return true;
}

pippin_job *pippin_job_submit(pippin_jobs *jobs, const pippin_task_request *request, pippin_client client,
                              pippin_refusal *refusal) {
    pippin_job *job = malloc(sizeof *job);
    lock(jobs);
    bool accepted = job ? enqueue(jobs, request, refusal) : pippin_refuse_nomem(refusal);
    unlock(jobs);
    if (!accepted) {
        free(job);
        return NULL;
    }
    *job = (pippin_job){.jobs = jobs,
                        .request = *request,
                        .submitted = pippin_seconds(),
                        .client = client,
                        .changed = PTHREAD_COND_INITIALIZER};
    (request->kind == PIPPIN_TASK_DECISION ? decide : generate)(job);
    return job;
}

void pippin_job_wait(pippin_job *job, pippin_job_event event, pippin_output *output) {
    lock(job->jobs);
    job->awaited = event;
    while (!has_happened(job)) pthread_cond_wait(&job->changed, &job->jobs->lock);
    pippin_output_move(output, &job->output);
    unlock(job->jobs);
}

void pippin_job_release(pippin_job *job) {
    if (!job) return;
    pippin_jobs *jobs = job->jobs;
    lock(jobs);
    job->released = true;
    if (job->output.done) free_job(job);
    if (!--jobs->unreleased) pthread_cond_signal(&jobs->all_released);
    unlock(jobs);
}

pippin_status pippin_jobs_start(const pippin_catalog *catalog, pippin_job_limits limits, pippin_jobs **out,
                                pippin_error *err) {
    *out = NULL;
    PIPPIN_TRY(pippin_catalog_prepare(catalog, limits.cache_bytes, err));
    pippin_jobs *jobs = *out = malloc(sizeof *jobs);
    if (!jobs) return pippin_fail_nomem(err);
    size_t left = pippin_container_memory_left(); /* A quarter is for requests and replies. */
    *jobs = (pippin_jobs){.limits = limits,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .all_released = PTHREAD_COND_INITIALIZER,
                          .unread_limit = pippin_min(MAX_UNREAD_BYTES, left / 16),
                          .stats = {.cache_limit = pippin_min(limits.cache_bytes, left / 4 * 3)}};
    return pippin_scheduler_create(limits.parallel, jobs->stats.cache_limit, &jobs->scheduler, err);
}

void pippin_jobs_drain(pippin_jobs *jobs) {
    lock(jobs);
    jobs->stats.draining = true;
    while (jobs->unreleased) pthread_cond_wait(&jobs->all_released, &jobs->lock);
    unlock(jobs);
}

void pippin_jobs_destroy(pippin_jobs *jobs) {
    if (jobs) pippin_scheduler_destroy(jobs->scheduler);
    free(jobs);
}

pippin_job_stats pippin_jobs_read_stats(pippin_jobs *jobs) {
    lock(jobs);
    pippin_job_stats stats = jobs->stats;
    unlock(jobs);
    stats.scheduler = pippin_scheduler_count(jobs->scheduler);
    return stats;
}
