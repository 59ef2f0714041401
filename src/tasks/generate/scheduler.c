/* Which generations run, and which of their tokens go into a step. */
#include "tasks/generate/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "cache/prefixes.h"
#include "tasks/generate/session.h"

/* Tokens of prompt in a step. Small slices keep answers flowing; large ones use the weights better. */
enum { SMALL_SLICE = 64, LARGE_SLICE = 256 };
enum { STACK_BYTES = 8 << 20 }; /* Templates recurse, and some systems give threads little. */

typedef struct pippin_scheduled {
    pippin_generation given;
    pippin_session *session; /* From its start. */
    bool running;            /* With a session but not running, it is paused. */
    size_t overtaken;        /* By younger jobs that fitted when it did not. */
    struct pippin_scheduled *next;
} job;

static job **link_to(job **first, const job *which) {
    while (*first != which) first = &(*first)->next;
    return first;
}

/* ---- Memory. */

/* The cache gets what the sessions leave. */
static void count_sessions(pippin_scheduler *s) {
    size_t count = s->idle_count, bytes = 0;
    for (size_t i = 0; i < s->idle_count; i++) bytes += pippin_session_working_bytes(s->idle[i]);
    for (const job *at = s->jobs; at; at = at->next)
        if (at->session) count++, bytes += pippin_session_working_bytes(at->session);
    pippin_cache_set_limit(s->cache, s->max_bytes - pippin_min(bytes, s->max_bytes));
    s->sessions = count;
    s->working_bytes = bytes;
}

/* Whether every running job has pages for its next `tokens`, or with SIZE_MAX for its prompt and a page of its answer.
 * Idle sessions make way. */
static bool pages_fit(pippin_scheduler *s, size_t tokens) {
    size_t bytes = pippin_cache_account(s->cache)->pinned;
    for (const job *at = s->jobs; at; at = at->next)
        if (at->running) bytes += pippin_session_shortfall(at->session, tokens);
    for (count_sessions(s); s->idle_count && bytes + s->working_bytes > s->max_bytes; count_sessions(s))
        pippin_session_destroy(s->idle[--s->idle_count]);
    return bytes + s->working_bytes <= s->max_bytes;
}

/* An idle session has learnt how far to draft, so one of the same model is preferred. */
static pippin_status take_session(pippin_scheduler *s, job *j, pippin_error *err) {
    for (size_t i = s->idle_count; i--;) {
        if (s->idle[i]->model != j->given.model) continue;
        j->session = s->idle[i];
        s->idle[i] = s->idle[--s->idle_count];
        return PIPPIN_OK;
    }
    if (s->idle_count && s->sessions >= s->parallel) pippin_session_destroy(s->idle[--s->idle_count]);
    return pippin_session_create(j->given.model, &j->session, err);
}

static void return_session(pippin_scheduler *s, job *j) {
    if (!j->session) return;
    assert(s->idle_count < s->parallel);
    pippin_session_cancel(j->session);
    s->idle[s->idle_count++] = j->session;
    j->session = NULL;
}

/* ---- A job's life. */

static void end(pippin_scheduler *s, job *j, pippin_status status, const pippin_error *err) {
    return_session(s, j);
    *link_to(&s->jobs, j) = j->next;
    count_sessions(s);
    s->may_admit = true;
    j->given.ended(j->given.context, status, err);
    free(j);
}

/* False when that has ended the job. */
static bool report(pippin_scheduler *s, job *j) {
    bool wanted = j->given.callback(j->given.context, j->running ? &j->session->progress : NULL);
    if (wanted && (!j->running || pippin_session_running(j->session))) return true;
    end(s, j, PIPPIN_OK, NULL);
    return false;
}

static pippin_status start(pippin_scheduler *s, job *j, pippin_error *err) {
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&options, sizeof options, j->given.options, err));
    options.cache = s->cache;
    PIPPIN_TRY(take_session(s, j, err));
    return pippin_session_start(j->session, j->given.prompt, j->given.count, &options, err);
}

/* What the cache has of its prompt needs no new pages, so a job is started before it is measured. False when it has to
 * wait. */
static bool try_to_run(pippin_scheduler *s, job *j, bool alone) {
    bool paused = j->session;
    pippin_error err;
    pippin_status status = paused ? PIPPIN_OK : start(s, j, &err);
    if (status != PIPPIN_OK) {
        end(s, j, status, &err);
        return true;
    }
    if (paused) pippin_session_adopt(j->session);
    j->running = true;
    if (pages_fit(s, SIZE_MAX) || alone) {
        if (!paused) report(s, j);
        return true;
    }
    j->running = false;
    if (paused)
        pippin_session_pause(j->session);
    else
        return_session(s, j);
    return false;
}

static size_t count_jobs(const pippin_scheduler *s, bool or_paused) {
    size_t count = 0;
    for (const job *at = s->jobs; at; at = at->next) count += at->running || (or_paused && at->session);
    return count;
}

/* In order of arrival. A job that does not fit lets smaller ones pass, but not for ever. */
static void admit(pippin_scheduler *s) {
    job *oldest_left = NULL;
    for (job *at = s->jobs, *next; at; at = next) {
        next = at->next;
        if (at->running || (!at->session && count_jobs(s, true) == s->parallel)) continue;
        if (oldest_left && oldest_left->overtaken >= s->parallel) break;
        if (!try_to_run(s, at, !count_jobs(s, false)))
            oldest_left = oldest_left ? oldest_left : at;
        else if (oldest_left)
            oldest_left->overtaken++;
    }
}

static void pause_youngest(pippin_scheduler *s) {
    job *youngest = NULL;
    for (job *at = s->jobs; at; at = at->next) youngest = at->running ? at : youngest;
    assert(youngest);
    youngest->running = false;
    pippin_session_pause(youngest->session);
    s->pauses++;
}

/* ---- Steps. */

static size_t pending(const pippin_session *session) { return session->progress.pending_tokens; }

/* Puts first the prompt that gets the slice, and returns that slice. The oldest prompt and the shortest alternate: a
 * long one neither holds up short ones, nor is starved by them. */
static size_t choose_slice(const pippin_scheduler *s, pippin_session **sessions, size_t count) {
    size_t chosen = count;
    for (size_t i = 0; i < count; i++)
        if (pending(sessions[i]) &&
            (chosen == count || (s->rounds % 2 && pending(sessions[i]) < pending(sessions[chosen]))))
            chosen = i;
    if (chosen == count) return SMALL_SLICE;
    pippin_session *first = sessions[chosen];
    memmove(sessions + 1, sessions, chosen * sizeof *sessions);
    sessions[0] = first;
    for (const job *at = s->jobs; at; at = at->next)
        if (at->running && !pending(at->session)) return SMALL_SLICE;
    /* A large slice ends with its prompt, so that the first token does not wait for the next prompt. */
    return pippin_max(SMALL_SLICE, pippin_min(pending(first), LARGE_SLICE));
}

static void step_model(pippin_scheduler *s, const pippin_model *model) {
    pippin_session *sessions[PIPPIN_MAX_PARALLEL];
    size_t count = 0;
    for (const job *at = s->jobs; at; at = at->next) {
        if (!at->running || at->given.model != model) continue;
        sessions[count++] = at->session;
        if (pending(at->session)) s->may_admit = true; /* Its prompt may serve one that waits. */
    }
    size_t slice = choose_slice(s, sessions, count);
    (void)pippin_sessions_step(sessions, count, slice, NULL); /* A failure shows in its session's progress. */
    s->steps++;
    for (job *at = s->jobs, *next; at; at = next) {
        next = at->next;
        if (at->running && at->given.model == model) report(s, at);
    }
    pippin_turn_share(&s->turns);
}

/* One step of every model that is generating. */
static void run_round(pippin_scheduler *s) {
    for (job *at = s->jobs, *next; at; at = next) {
        next = at->next;
        if (!at->running) report(s, at);
    }
    if (atomic_exchange(&s->may_admit, false)) admit(s);
    while (!pages_fit(s, LARGE_SLICE) && count_jobs(s, false) > 1) pause_youngest(s);
    const pippin_model *models[PIPPIN_MAX_PARALLEL];
    size_t count = 0;
    for (const job *at = s->jobs; at; at = at->next) {
        size_t i = 0;
        while (i < count && models[i] != at->given.model) i++;
        if (at->running && i == count) models[count++] = at->given.model;
    }
    for (size_t i = 0; i < count; i++) step_model(s, models[i]);
    s->rounds++;
}

/* With `wait`, until there are any or the scheduler is destroyed. Returns whether there are jobs. */
static bool take_arrivals(pippin_scheduler *s, bool wait) {
    pthread_mutex_lock(&s->lock);
    while (wait && !s->arrivals && !s->exiting) pthread_cond_wait(&s->work, &s->lock);
    if (s->arrivals) s->may_admit = true;
    *link_to(&s->jobs, NULL) = s->arrivals;
    s->arrivals = NULL;
    pthread_mutex_unlock(&s->lock);
    return s->jobs;
}

static void *schedule(void *context) {
    pippin_scheduler *s = context;
    while (take_arrivals(s, true)) {
        pippin_turn_take(&s->turns);
        while (take_arrivals(s, false)) run_round(s);
        pippin_turn_end(&s->turns);
    }
    while (s->idle_count) pippin_session_destroy(s->idle[--s->idle_count]);
    return NULL;
}

/* ---- Other threads. */

static pippin_status start_thread(pippin_scheduler *s, pippin_error *err) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (!failure) {
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        failure = pthread_create(&s->thread, &attributes, schedule, s);
        pthread_attr_destroy(&attributes);
    }
    return failure ? pippin_fail(err, PIPPIN_ERR_NOMEM, "cannot start a thread: %s", strerror(failure)) : PIPPIN_OK;
}

pippin_status pippin_scheduler_create(size_t parallel, size_t cache_bytes, pippin_scheduler **out, pippin_error *err) {
    *out = NULL;
    if (!parallel || parallel > PIPPIN_MAX_PARALLEL)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "from 1 to %d requests can run at once, not %zu",
                           PIPPIN_MAX_PARALLEL, parallel);
    pippin_scheduler *s = malloc(sizeof *s);
    if (!s) return pippin_fail_nomem(err);
    *s = (pippin_scheduler){.parallel = parallel,
                            .max_bytes = cache_bytes,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .work = PTHREAD_COND_INITIALIZER};
    pippin_turns_init(&s->turns, parallel);
    pippin_status status = pippin_cache_create(cache_bytes, &s->cache, err);
    if (status == PIPPIN_OK) status = start_thread(s, err);
    if (status == PIPPIN_OK) {
        *out = s;
        return PIPPIN_OK;
    }
    pippin_cache_destroy(s->cache);
    free(s);
    return status;
}

void pippin_scheduler_destroy(pippin_scheduler *s) {
    if (!s) return;
    pthread_mutex_lock(&s->lock);
    s->exiting = true;
    pthread_cond_signal(&s->work);
    pthread_mutex_unlock(&s->lock);
    pthread_join(s->thread, NULL);
    pippin_cache_destroy(s->cache);
    free(s);
}

pippin_status pippin_scheduler_submit(pippin_scheduler *s, const pippin_generation *generation, pippin_error *err) {
    job *j = malloc(sizeof *j);
    if (!j) return pippin_fail_nomem(err);
    *j = (job){.given = *generation};
    pthread_mutex_lock(&s->lock);
    *link_to(&s->arrivals, NULL) = j;
    pthread_cond_signal(&s->work);
    pthread_mutex_unlock(&s->lock);
    return PIPPIN_OK;
}

pippin_scheduler_counts pippin_scheduler_count(pippin_scheduler *s) {
    return (pippin_scheduler_counts){.sessions = s->sessions,
                                     .bytes = s->working_bytes + pippin_cache_bytes(s->cache),
                                     .steps = s->steps,
                                     .pauses = s->pauses};
}
