#include "jobs.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"
#include "embeddings.h"

enum { MAX_UNREAD_BYTES = 64 << 20, FEW_EMBEDDINGS = 8 };

/* One choice's generation. */
typedef struct {
    server_job *job;
    pippin_generate_options options;
} run;

struct server_job {
    server_jobs *jobs;
    server_task_request request;
    double submitted;

    /* Under the lock. The job is freed once it is both done and released. */
    run *runs;
    size_t launched, ended; /* Of the runs. */
    server_client client;
    server_output output;
    server_job_event awaited;
    pthread_cond_t changed;
    size_t unread_bytes; /* Once it is done. */
    bool released;
};

struct server_jobs {
    server_job_limits limits;
    pippin_scheduler *scheduler;

    pthread_mutex_t lock; /* Never held while a model computes. */
    pthread_cond_t all_released;
    size_t unreleased;
    size_t unread_bytes, unread_limit; /* Held by jobs that are done, whose clients have not read all. */
    server_job_stats stats;
};

static void lock(server_jobs *jobs) { pthread_mutex_lock(&jobs->lock); }
static void unlock(server_jobs *jobs) { pthread_mutex_unlock(&jobs->lock); }

/* ---- These need the lock. */

static void free_job(server_job *job) {
    job->jobs->unread_bytes -= job->unread_bytes;
    server_output_free(&job->output);
    server_task_request_free(&job->request);
    free(job->runs);
    pthread_cond_destroy(&job->changed);
    free(job);
}

static bool has_happened(const server_job *job) {
    if (job->awaited == SERVER_UNTIL_NEWS) return job->output.news || job->output.done;
    return job->output.done || (job->awaited == SERVER_UNTIL_STARTED && job->output.started);
}

static void notify(server_job *job) {
    if (has_happened(job)) pthread_cond_signal(&job->changed);
}

static void mark_started(server_job *job) {
    if (job->output.started) return;
    job->output.started = true;
    job->output.queue_seconds = pippin_seconds() - job->submitted;
    job->jobs->stats.queued--;
    job->jobs->stats.running++;
}

static void end_job(server_job *job) {
    assert(!job->output.done);
    server_job_stats *stats = &job->jobs->stats;
    --*(job->output.started ? &stats->running : &stats->queued);
    job->output.done = true;
    if (!job->runs) pippin_arena_free(&job->request.arena);
    pippin_grammar_destroy(job->request.grammar);
    job->request.grammar = NULL;
    job->unread_bytes = job->output.content.size + job->request.arena.total;
    for (size_t i = 0; i < job->output.choice_count; i++) {
        const server_choice *choice = &job->output.choices[i];
        size_t tokens = choice->counts.token_count + (choice->echoed ? choice->counts.prompt_tokens : 0);
        size_t values = job->request.generate.logprobs ? tokens * (choice->counts.top_count + 1) : 0;
        job->unread_bytes += values * sizeof(pippin_token_value) + choice->content.size + choice->reasoning.size;
    }
    job->jobs->unread_bytes += job->unread_bytes;
    if (job->released)
        free_job(job);
    else
        notify(job);
}

/* Unread replies hold up only requests whose own may be large. */
static bool can_start(const server_jobs *jobs, const server_task_request *request, server_refusal *refusal) {
    if (jobs->stats.draining) return server_refuse(refusal, 503, "shutting_down", NULL, "the server is stopping");
    bool large =
        request->generate.logprobs || request->body_size > SERVER_SMALL_BODY || request->embed.count > FEW_EMBEDDINGS;
    return !large || jobs->unread_bytes <= jobs->unread_limit ||
           server_refuse(refusal, 503, "overloaded", NULL, "too many replies are unread; try again shortly");
}

static bool goes_on(server_job *job) {
    if (job->output.refusal.status) return false;
    if (!job->released && !job->client.has_left(job->client.context))
        return job->output.started || can_start(job->jobs, &job->request, &job->output.refusal);
    job->jobs->stats.abandoned++;
    return server_refuse(&job->output.refusal, 499, "client_closed", NULL, "the client closed the connection");
}

static void take_progress(server_job *job, size_t index, const pippin_progress *progress) {
    server_job_stats *stats = &job->jobs->stats;
    pippin_progress before = job->output.counts;
    if (!progress->pending_tokens && !job->output.first_token_seconds)
        job->output.first_token_seconds = pippin_seconds() - job->submitted;
    mark_started(job);
    server_output_add(&job->output, &job->request, index, progress);
    stats->prompt_tokens += job->output.counts.prompt_tokens - before.prompt_tokens;
    stats->cached_tokens += job->output.counts.cached_tokens - before.cached_tokens;
    stats->generated_tokens += job->output.counts.token_count - before.token_count;
    notify(job);
}

static bool on_progress(void *context, const pippin_progress *progress);
static void on_end(void *context, pippin_status status, const pippin_error *err);

/* The first choice starts alone, since the others count on from its seed. They follow a few at a time, and leave a
 * place for other requests. */
static void launch(server_job *job) {
    const server_task_request *request = &job->request;
    size_t most = job->output.started ? pippin_max(job->jobs->limits.parallel - 1, 1) : 1;
    while (job->launched < job->output.choice_count && job->launched - job->ended < most &&
           !job->output.refusal.status) {
        run *next = &job->runs[job->launched];
        *next = (run){.job = job, .options = request->generate};
        next->options.client = request->owner.name;
        next->options.recompute = !request->cache_prompt;
        next->options.grammar = request->grammar;
        if (job->launched) {
            next->options.seeded = true;
            next->options.seed = job->output.counts.seed + job->launched % request->n;
        }
        const server_prompt *prompt = &request->prompts[job->launched / request->n];
        pippin_generation generation = {.model = request->served->model,
                                        .prompt = prompt->ids,
                                        .count = prompt->count,
                                        .options = &next->options,
                                        .callback = on_progress,
                                        .ended = on_end,
                                        .context = next};
        pippin_error err;
        pippin_status status = pippin_scheduler_submit(job->jobs->scheduler, &generation, &err);
        if (status == PIPPIN_OK)
            job->launched++;
        else
            server_refusal_from(&job->output.refusal, status, NULL, err.message);
    }
    if (job->ended == job->launched) end_job(job);
}

/* ---- What the scheduler calls. */

static bool on_progress(void *context, const pippin_progress *progress) {
    const run *at = context;
    server_job *job = at->job;
    server_jobs *jobs = job->jobs;
    lock(jobs);
    if (progress) take_progress(job, (size_t)(at - job->runs), progress);
    bool wanted = (!progress || progress->finish == PIPPIN_FINISH_NONE) && goes_on(job);
    if (wanted) launch(job);
    unlock(jobs);
    return wanted;
}

static void on_end(void *context, pippin_status status, const pippin_error *err) {
    server_job *job = ((run *)context)->job;
    server_jobs *jobs = job->jobs;
    lock(jobs);
    if (status != PIPPIN_OK) server_refusal_from(&job->output.refusal, status, NULL, err->message);
    job->ended++;
    launch(job);
    unlock(jobs);
}

static bool is_wanted(void *context) {
    server_job *job = context;
    lock(job->jobs);
    bool wanted = goes_on(job);
    unlock(job->jobs);
    return wanted;
}

static bool on_pass(void *context, size_t tokens) {
    (void)tokens;
    server_job *job = context;
    lock(job->jobs);
    mark_started(job);
    unlock(job->jobs);
    return true;
}

/* ---- The connections' threads. */

static void generate(server_job *job) {
    server_jobs *jobs = job->jobs;
    job->runs = calloc(server_task_request_choices(&job->request), sizeof *job->runs);
    if (!job->runs) (void)server_refuse_nomem(&job->output.refusal);
    lock(jobs);
    launch(job);
    unlock(jobs);
}

static void decide(server_job *job) {
    server_jobs *jobs = job->jobs;
    const server_task_request *request = &job->request;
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
    if (!job->output.refusal.status) server_output_set_decision(&job->output, decider, status, reply, &err);
    pippin_free(reply);
    pippin_decider_destroy(decider);
    lock(jobs);
    jobs->stats.decisions += status == PIPPIN_OK;
    end_job(job);
    unlock(jobs);
}

static bool on_embedding(void *context, size_t done) {
    (void)done;
    return is_wanted(context) && on_pass(context, 0);
}

static void embed(server_job *job) {
    server_jobs *jobs = job->jobs;
    server_embeddings_answer(jobs->scheduler, &job->request, on_embedding, job, &job->output);
    lock(jobs);
    end_job(job);
    unlock(jobs);
}

static bool enqueue(server_jobs *jobs, const server_task_request *request, server_refusal *refusal) {
    if (!can_start(jobs, request, refusal)) return false;
    /* Running jobs count too, so that a burst is not refused merely because it arrived within one step. */
    if (jobs->stats.running + jobs->stats.queued >= jobs->limits.parallel + jobs->limits.queue)
        return server_refuse(refusal, 503, "overloaded", NULL, "the queue is full; try again shortly");
    jobs->stats.queued++;
    jobs->unreleased++;
    return true;
}

server_job *server_job_submit(server_jobs *jobs, const server_task_request *request, server_client client,
                              server_refusal *refusal) {
    server_job *job = malloc(sizeof *job);
    server_output output;
    bool made = server_output_open(&output, request) && job;
    lock(jobs);
    bool accepted = made ? enqueue(jobs, request, refusal) : server_refuse_nomem(refusal);
    unlock(jobs);
    if (!accepted) {
        server_output_free(&output);
        free(job);
        return NULL;
    }
    *job = (server_job){.jobs = jobs,
                        .request = *request,
                        .submitted = pippin_seconds(),
                        .client = client,
                        .output = output,
                        .changed = PTHREAD_COND_INITIALIZER};
    (request->kind == SERVER_TASK_DECISION ? decide : request->kind == SERVER_TASK_EMBEDDING ? embed : generate)(job);
    return job; // NOLINT(clang-analyzer-unix.Malloc): only a job that has been released is freed when it ends.
}

void server_job_wait(server_job *job, server_job_event event, server_output *output) {
    lock(job->jobs);
    job->awaited = event;
    while (!has_happened(job)) pthread_cond_wait(&job->changed, &job->jobs->lock);
    server_output_move(output, &job->output);
    unlock(job->jobs);
}

void server_job_release(server_job *job) {
    if (!job) return;
    server_jobs *jobs = job->jobs;
    lock(jobs);
    job->released = true;
    if (job->output.done) free_job(job);
    if (!--jobs->unreleased) pthread_cond_signal(&jobs->all_released);
    unlock(jobs);
}

pippin_status server_jobs_start(const server_catalog *catalog, server_job_limits limits, server_jobs **out,
                                pippin_error *err) {
    *out = NULL;
    PIPPIN_TRY(server_catalog_prepare(catalog, limits.cache_bytes, err));
    server_jobs *jobs = *out = malloc(sizeof *jobs);
    if (!jobs) return pippin_fail_nomem(err);
    size_t left = pippin_container_memory_left(); /* A quarter is for requests and replies. */
    *jobs = (server_jobs){.limits = limits,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .all_released = PTHREAD_COND_INITIALIZER,
                          .unread_limit = pippin_min(MAX_UNREAD_BYTES, left / 16),
                          .stats = {.cache_limit = pippin_min(limits.cache_bytes, left / 4 * 3)}};
    return pippin_scheduler_create(limits.parallel, jobs->stats.cache_limit, &jobs->scheduler, err);
}

void server_jobs_drain(server_jobs *jobs) {
    lock(jobs);
    jobs->stats.draining = true;
    while (jobs->unreleased) pthread_cond_wait(&jobs->all_released, &jobs->lock);
    unlock(jobs);
}

void server_jobs_destroy(server_jobs *jobs) {
    if (jobs) pippin_scheduler_destroy(jobs->scheduler);
    free(jobs);
}

server_job_stats server_jobs_read_stats(server_jobs *jobs) {
    lock(jobs);
    server_job_stats stats = jobs->stats;
    unlock(jobs);
    stats.scheduler = pippin_scheduler_count(jobs->scheduler);
    return stats;
}
