#include "scheduler.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/memory.h"
#include "slots.h"

/* Tokens of prompt in a step. Small slices keep answers flowing; large ones use the weights better. */
enum { SMALL_SLICE = 64, LARGE_SLICE = 256 };
enum { SESSIONS_PER_PARALLEL = 2 }; /* The extra ones keep idle conversations cached. */
enum { MAX_UNREAD_BYTES = 64 << 20 };
static const double TURN_SECONDS = 0.05; /* A decision and the generations take turns of about this length. */

struct pippin_job {
    pippin_scheduler *scheduler;
    pippin_task_request request;
    double submitted;
    pippin_slot *slot; /* The scheduler's thread alone uses this. */

    /* Under the lock. The job is freed once it is both done and released. */
    pippin_job *next;
    pippin_client client;
    pippin_output output;
    pippin_job_event awaited;
    pthread_cond_t changed;
    size_t unread_bytes; /* Once it is done. */
    bool released;
};

struct pippin_scheduler {
    pippin_scheduler_limits limits;
    pthread_t thread;

    /* The scheduler's thread alone uses these. */
    pippin_slots slots;
    pippin_job *running[PIPPIN_SCHEDULER_MAX_PARALLEL]; /* Generations, oldest first. */
    size_t running_count, rounds;
    double turn_ends;

    pthread_mutex_t lock; /* Never held while a model computes. */
    pthread_cond_t work, all_released;
    pippin_job *waiting, *deciding;
    size_t unreleased;
    size_t unread_bytes, unread_limit; /* Held by jobs that are done, whose clients have not read all. */
    pippin_scheduler_stats stats;
    bool exiting;
};

static void lock(pippin_scheduler *scheduler) { pthread_mutex_lock(&scheduler->lock); }
static void unlock(pippin_scheduler *scheduler) { pthread_mutex_unlock(&scheduler->lock); }

/* ---- Jobs. These need the lock. */

static void free_job(pippin_job *job) {
    job->scheduler->unread_bytes -= job->unread_bytes;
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
    job->output.started = true;
    job->output.queue_seconds = pippin_seconds() - job->submitted;
    job->scheduler->stats.running++;
    notify(job);
}

/* The scheduler must not touch the job afterwards. */
static void end_job(pippin_job *job) {
    job->scheduler->stats.running -= job->output.started;
    job->output.done = true;
    pippin_arena_free(&job->request.arena);
    size_t values = job->request.generate.logprobs ? job->output.tokens * (job->output.top_count + 1) : 0;
    job->unread_bytes = values * sizeof(pippin_token_value) + job->output.content.size + job->output.reasoning.size;
    job->scheduler->unread_bytes += job->unread_bytes;
    if (job->released)
        free_job(job);
    else
        notify(job);
}

static bool notice_departure(pippin_job *job) {
    if (!job->released && !job->client.has_left(job->client.context)) return false;
    job->scheduler->stats.abandoned++;
    pippin_refusal_set(&job->output.refusal, 499, "client_closed", NULL, "the client closed the connection");
    return true;
}

/* Unread replies hold up only requests whose own may be large. */
static bool can_start(const pippin_scheduler *scheduler, const pippin_task_request *request, pippin_refusal *refusal) {
    if (scheduler->stats.draining) return pippin_refuse(refusal, 503, "shutting_down", NULL, "the server is stopping");
    bool large = request->generate.logprobs || request->body_size > PIPPIN_SMALL_BODY;
    return !large || scheduler->unread_bytes <= scheduler->unread_limit ||
           pippin_refuse(refusal, 503, "overloaded", NULL, "too many replies are unread; try again shortly");
}

static void unqueue(pippin_scheduler *scheduler, const pippin_job *job) {
    pippin_job **link = &scheduler->waiting;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    scheduler->stats.queued--;
}

static void sweep_queue(pippin_scheduler *scheduler) {
    for (pippin_job *job = scheduler->waiting, *next; job; job = next) {
        next = job->next;
        if (!notice_departure(job) && can_start(scheduler, &job->request, &job->output.refusal)) continue;
        unqueue(scheduler, job);
        end_job(job);
    }
}

static pippin_job *first_waiting(const pippin_scheduler *scheduler, bool decision) {
    pippin_job *job = scheduler->waiting;
    while (job && (job->request.kind == PIPPIN_TASK_DECISION) != decision) job = job->next;
    return job;
}

/* ---- The scheduler's thread. These are called with the lock, and give it up while they compute. */

static void note_memory(pippin_scheduler *scheduler) {
    scheduler->stats.sessions = pippin_slots_count(&scheduler->slots);
    scheduler->stats.cache_bytes = pippin_slots_bytes(&scheduler->slots);
}

static pippin_status start_generation(pippin_slots *slots, pippin_job *job, pippin_error *err) {
    const pippin_task_request *request = &job->request;
    PIPPIN_TRY(pippin_slots_acquire(slots, request, &job->slot, err));
    if (!job->slot) return PIPPIN_OK;
    pippin_status status =
        pippin_session_start(job->slot->session, request->prompt, request->prompt_count, &request->generate, err);
    if (status != PIPPIN_OK) pippin_slots_release(slots, job->slot);
    return status;
}

static void admit_generations(pippin_scheduler *scheduler) {
    pippin_job *job;
    while (scheduler->running_count < scheduler->limits.parallel && (job = first_waiting(scheduler, false))) {
        pippin_error err;
        unlock(scheduler);
        pippin_status status = start_generation(&scheduler->slots, job, &err);
        lock(scheduler);
        if (status == PIPPIN_OK && !job->slot) return;
        unqueue(scheduler, job);
        if (status != PIPPIN_OK) {
            pippin_refusal_from(&job->output.refusal, status, NULL, err.message);
            end_job(job);
            continue;
        }
        const pippin_progress *progress = pippin_session_progress(job->slot->session);
        scheduler->stats.prompt_tokens += progress->prompt_tokens;
        scheduler->stats.cached_tokens += progress->cached_tokens;
        scheduler->running[scheduler->running_count++] = job;
        pippin_output_add(&job->output, progress, false);
        mark_started(job);
    }
}

static void retire_generations(pippin_scheduler *scheduler) {
    size_t kept = 0;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        pippin_job *job = scheduler->running[i];
        if (job->output.finish == PIPPIN_FINISH_NONE && !job->output.refusal.status && !notice_departure(job)) {
            scheduler->running[kept++] = job;
            continue;
        }
        pippin_slots_release(&scheduler->slots, job->slot);
        end_job(job);
    }
    scheduler->running_count = kept;
    note_memory(scheduler);
}

static size_t pending(const pippin_session *session) { return pippin_session_progress(session)->pending_tokens; }

/* The prompt that gets the next slice, or NULL. The oldest and the shortest alternate: a long prompt neither holds up
 * short ones, nor is starved by them. */
static pippin_session **choose_prompt(pippin_session **sessions, size_t count, bool shortest) {
    pippin_session **chosen = NULL;
    for (pippin_session **at = sessions; at < sessions + count; at++)
        if (pending(*at) && (!chosen || (shortest && pending(*at) < pending(*chosen)))) chosen = at;
    return chosen;
}

static void compute_step(pippin_scheduler *scheduler, const pippin_served *served) {
    pippin_session *sessions[PIPPIN_SCHEDULER_MAX_PARALLEL];
    size_t count = 0, slice = SMALL_SLICE;
    bool any_decoding = false;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        const pippin_slot *slot = scheduler->running[i]->slot;
        any_decoding |= !pending(slot->session);
        if (slot->served == served) sessions[count++] = slot->session;
    }
    pippin_session **prompt = choose_prompt(sessions, count, scheduler->rounds % 2);
    if (prompt) {
        pippin_session *first = *prompt;
        memmove(sessions + 1, sessions, (size_t)(prompt - sessions) * sizeof *sessions);
        sessions[0] = first;
        /* A large slice ends with its prompt, so that the first token does not wait for the next prompt. */
        if (!any_decoding && pending(first) > slice)
            slice = pending(first) < LARGE_SLICE ? pending(first) : LARGE_SLICE;
    }
    (void)pippin_sessions_step(sessions, count, slice, NULL); /* A failure shows in its session's progress. */
    for (size_t i = 0; i < scheduler->running_count; i++)
        pippin_slots_measure(&scheduler->slots, scheduler->running[i]->slot);
}

static void publish(pippin_job *job) {
    const pippin_progress *progress = pippin_session_progress(job->slot->session);
    job->scheduler->stats.generated_tokens += progress->token_count - job->output.tokens;
    if (!progress->pending_tokens && !job->output.first_token_seconds)
        job->output.first_token_seconds = pippin_seconds() - job->submitted;
    pippin_output_add(&job->output, progress, job->request.generate.logprobs);
    notify(job);
}

static void step_model(pippin_scheduler *scheduler, const pippin_served *served) {
    size_t first = 0;
    while (first < scheduler->running_count && scheduler->running[first]->request.served != served) first++;
    if (first == scheduler->running_count) return;
    unlock(scheduler);
    compute_step(scheduler, served);
    lock(scheduler);
    scheduler->stats.steps++;
    for (size_t i = first; i < scheduler->running_count; i++)
        if (scheduler->running[i]->request.served == served) publish(scheduler->running[i]);
    retire_generations(scheduler);
}

/* One step of every model that is generating. */
static void run_round(pippin_scheduler *scheduler) {
    sweep_queue(scheduler);
    admit_generations(scheduler);
    const pippin_catalog *catalog = scheduler->slots.catalog;
    for (size_t i = 0; i < catalog->count; i++) step_model(scheduler, &catalog->models[i]);
    scheduler->rounds++;
}

static void give_generations_a_turn(pippin_scheduler *scheduler, double seconds) {
    double end = pippin_seconds() + seconds;
    do run_round(scheduler);
    while (scheduler->running_count && pippin_seconds() < end);
}

/* A decision is one long call, so the generations are stepped from inside it, between its ops. Without the lock. */
static bool share_time(void *context) {
    pippin_scheduler *scheduler = context;
    if (pippin_seconds() < scheduler->turn_ends) return true;
    lock(scheduler);
    bool wanted = !notice_departure(scheduler->deciding);
    double start = pippin_seconds();
    if (wanted) give_generations_a_turn(scheduler, TURN_SECONDS);
    unlock(scheduler);
    double now = pippin_seconds(), taken = now - start;
    scheduler->turn_ends = now + (taken > TURN_SECONDS ? taken : TURN_SECONDS);
    return wanted;
}

static pippin_status compute_decision(pippin_scheduler *scheduler, const pippin_task_request *request,
                                      pippin_decider **decider, char **reply, pippin_error *err) {
    PIPPIN_TRY(pippin_slots_decider(&scheduler->slots, request->served, decider, err));
    pippin_decide_options options = {.size = sizeof options,
                                     .model_name = request->served->name,
                                     .temperature = request->temperature,
                                     .callback = share_time,
                                     .context = scheduler,
                                     .reuse_step = pippin_slots_begin_decision(&scheduler->slots, request)};
    scheduler->turn_ends = pippin_seconds() + TURN_SECONDS;
    return pippin_decide(*decider, request->body, request->body_size, &options, reply, err);
}

static void run_decision(pippin_scheduler *scheduler, pippin_job *job) {
    unqueue(scheduler, job);
    mark_started(job);
    scheduler->deciding = job;
    char *reply = NULL;
    pippin_decider *decider = NULL;
    pippin_error err;
    unlock(scheduler);
    pippin_status status = compute_decision(scheduler, &job->request, &decider, &reply, &err);
    lock(scheduler);
    scheduler->deciding = NULL;
    scheduler->stats.decisions += status == PIPPIN_OK;
    note_memory(scheduler);
    if (!job->output.refusal.status) pippin_output_set_decision(&job->output, decider, status, reply, &err);
    pippin_free(reply);
    end_job(job);
}

static void *schedule(void *context) {
    pippin_scheduler *scheduler = context;
    lock(scheduler);
    while (!scheduler->exiting || scheduler->waiting || scheduler->running_count) {
        if (!scheduler->waiting && !scheduler->running_count) {
            pthread_cond_wait(&scheduler->work, &scheduler->lock);
            continue;
        }
        run_round(scheduler);
        pippin_job *decision = first_waiting(scheduler, true);
        if (decision) run_decision(scheduler, decision);
    }
    unlock(scheduler);
    return NULL;
}

/* ---- Other threads. */

static void free_scheduler(pippin_scheduler *scheduler) {
    pippin_slots_close(&scheduler->slots);
    pthread_cond_destroy(&scheduler->work);
    pthread_cond_destroy(&scheduler->all_released);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

static pippin_status start_thread(pippin_scheduler *scheduler, pippin_error *err) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (!failure) {
        pthread_attr_setstacksize(&attributes, PIPPIN_SERVER_STACK_BYTES);
        failure = pthread_create(&scheduler->thread, &attributes, schedule, scheduler);
        pthread_attr_destroy(&attributes);
    }
    return failure ? pippin_fail(err, PIPPIN_ERR_NOMEM, "cannot start a thread: %s", strerror(failure)) : PIPPIN_OK;
}

pippin_status pippin_scheduler_start(const pippin_catalog *catalog, pippin_scheduler_limits limits,
                                     pippin_scheduler **out, pippin_error *err) {
    *out = NULL;
    pippin_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return pippin_fail_nomem(err);
    *scheduler = (pippin_scheduler){limits, .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER,
                                    .all_released = PTHREAD_COND_INITIALIZER};
    pippin_status status =
        pippin_slots_open(&scheduler->slots, catalog, SESSIONS_PER_PARALLEL * limits.parallel, limits.cache_bytes, err);
    scheduler->stats.cache_limit = scheduler->slots.bound;
    scheduler->unread_limit = pippin_min(MAX_UNREAD_BYTES, pippin_container_memory_left() / 16);
    if (status == PIPPIN_OK) status = start_thread(scheduler, err);
    if (status == PIPPIN_OK)
        *out = scheduler;
    else
        free_scheduler(scheduler);
    return status;
}

void pippin_scheduler_drain(pippin_scheduler *scheduler) {
    lock(scheduler);
    scheduler->stats.draining = true;
    while (scheduler->unreleased) pthread_cond_wait(&scheduler->all_released, &scheduler->lock);
    unlock(scheduler);
}

void pippin_scheduler_destroy(pippin_scheduler *scheduler) {
    if (!scheduler) return;
    lock(scheduler);
    scheduler->exiting = true;
    pthread_cond_signal(&scheduler->work);
    unlock(scheduler);
    pthread_join(scheduler->thread, NULL);
    free_scheduler(scheduler);
}

pippin_scheduler_stats pippin_scheduler_read_stats(pippin_scheduler *scheduler) {
    lock(scheduler);
    pippin_scheduler_stats stats = scheduler->stats;
    unlock(scheduler);
    return stats;
}

static bool enqueue(pippin_scheduler *scheduler, pippin_job *job, pippin_refusal *refusal) {
    if (!can_start(scheduler, &job->request, refusal)) return false;
    /* Running jobs count too, so that a burst is not refused merely because it arrived within one step. */
    if (scheduler->stats.running + scheduler->stats.queued >= scheduler->limits.parallel + scheduler->limits.queue)
        return pippin_refuse(refusal, 503, "overloaded", NULL, "the queue is full; try again shortly");
    pippin_job **link = &scheduler->waiting;
    while (*link) link = &(*link)->next;
    *link = job;
    scheduler->stats.queued++;
    scheduler->unreleased++;
    pthread_cond_signal(&scheduler->work);
    return true;
}

pippin_job *pippin_job_submit(pippin_scheduler *scheduler, const pippin_task_request *request, pippin_client client,
                              pippin_refusal *refusal) {
    pippin_job *job = malloc(sizeof *job);
    if (!job) {
        (void)pippin_refuse_nomem(refusal);
        return NULL;
    }
    *job = (pippin_job){scheduler, *request, pippin_seconds(), .client = client, .changed = PTHREAD_COND_INITIALIZER};
    lock(scheduler);
    bool accepted = enqueue(scheduler, job, refusal);
    unlock(scheduler);
    if (accepted) return job;
    free(job);
    return NULL;
}

void pippin_job_wait(pippin_job *job, pippin_job_event event, pippin_output *output) {
    lock(job->scheduler);
    job->awaited = event;
    while (!has_happened(job)) pthread_cond_wait(&job->changed, &job->scheduler->lock);
    pippin_output_move(output, &job->output);
    unlock(job->scheduler);
}

void pippin_job_release(pippin_job *job) {
    if (!job) return;
    pippin_scheduler *scheduler = job->scheduler;
    lock(scheduler);
    job->released = true;
    if (job->output.done) free_job(job);
    if (!--scheduler->unreleased) pthread_cond_signal(&scheduler->all_released);
    unlock(scheduler);
}
