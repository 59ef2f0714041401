/* A loop is published by giving each thread a range of its tasks, on a cache line of its own. A thread takes tasks from
 * the front of its range, and then from the back of others'. Whoever takes a task reads the loop only then, and the
 * loop cannot end before that task is reported. So workers never join or leave a loop, and one that is asleep or
 * descheduled without a task holds nobody up. */
#include "base/pool.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/cpu_count.h"

enum {
    LINE = 128, /* A cache line on Apple's processors; a prefetched pair of them on x86. */
    PAUSES_PER_CLOCK_READ = 64,
    NEIGHBOURS = 4, /* Whose ranges a worker looks at. Only the caller looks at all, so no line has many readers. */
    WORKER_STACK_BYTES = 4 << 20
};

/* A waiting thread spins, then also offers its processor to others; an idle worker at last sleeps. */
static const double YIELD_AFTER_SECONDS = 50e-6, SLEEP_AFTER_SECONDS = 500e-6;

typedef struct {
    _Alignas(LINE) atomic_uint_fast64_t range; /* The first task that is left, and in the high half their end. */
    pippin_task *task;                         /* Taking a task brings the loop into the cache with it. */
    void *context;

    _Alignas(LINE) atomic_size_t reported; /* Tasks that it has finished, ever; callers only read this. */
    pippin_pool *pool;
    pthread_t thread;
} worker;

struct pippin_pool {
    _Alignas(LINE) pthread_mutex_t caller_lock;
    size_t expected; /* The sum of `reported` at the end of the last loop. */

    _Alignas(LINE) atomic_bool has_sleepers, closing;
    bool oversubscribed;
    int threads, started;
    size_t users; /* This and `next` are under `pools_lock`. */
    pippin_pool *next;
    pthread_mutex_t sleep_lock;
    pthread_cond_t wake;
    worker workers[]; /* The first stands for the caller, and has no thread. */
};

typedef struct {
    unsigned pauses;
    double since, seconds;
} waiting;

static void wait_a_moment(const pippin_pool *pool, waiting *wait) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* "yield" does nothing on most cores. */
#endif
    if (!pool->oversubscribed && ++wait->pauses % PAUSES_PER_CLOCK_READ) return;
    double now = pippin_seconds();
    if (wait->since == 0) wait->since = now;
    wait->seconds = now - wait->since;
    if (pool->oversubscribed || wait->seconds > YIELD_AFTER_SECONDS) sched_yield();
}

static _Thread_local bool in_loop;

static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }

/* Runs what is left of a range, and returns how many tasks that was. */
static size_t run_range(worker *owner, int thread, bool own) {
    size_t done = 0;
    for (uint_fast64_t range; !is_empty(range = atomic_load_explicit(&owner->range, memory_order_relaxed));) {
        uint64_t rest = own ? range + 1 : range - ((uint64_t)1 << 32);
        if (!atomic_compare_exchange_weak_explicit(&owner->range, &range, rest, memory_order_acquire,
                                                   memory_order_relaxed))
            continue;
        owner->task(owner->context, own ? (uint32_t)range : rest >> 32, thread);
        done++;
    }
    return done;
}

static size_t run_ranges(pippin_pool *pool, int thread, int others) {
    size_t done = 0;
    for (int i = 0; i <= others && i < pool->threads; i++)
        done += run_range(&pool->workers[(thread + i) % pool->threads], thread, i == 0);
    return done;
}

/* Each side stores its flag and then loads the other's, so a worker sees the loop or the caller sees the sleeper. */
static void sleep_until_woken(pippin_pool *pool, const worker *self) {
    pthread_mutex_lock(&pool->sleep_lock);
    pool->has_sleepers = true;
    /* Any wake-up leads back to spinning: the loop that caused it may be over, but more are about to come. */
    if (is_empty(self->range) && !pool->closing)
        pthread_cond_wait(&pool->wake, &pool->sleep_lock); // NOLINT(bugprone-spuriously-wake-up-functions): as above.
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void wake_sleepers(pippin_pool *pool) {
    pthread_mutex_lock(&pool->sleep_lock);
    pool->has_sleepers = false;
    pthread_mutex_unlock(&pool->sleep_lock);
    pthread_cond_broadcast(&pool->wake);
}

static void *work(void *argument) {
    worker *self = argument;
    pippin_pool *pool = self->pool;
    in_loop = true;
    waiting wait = {0};
    for (size_t done = 0; !atomic_load_explicit(&pool->closing, memory_order_relaxed);) {
        if (!is_empty(atomic_load_explicit(&self->range, memory_order_relaxed))) {
            done += run_ranges(pool, (int)(self - pool->workers), NEIGHBOURS);
            atomic_store_explicit(&self->reported, done, memory_order_release);
            wait = (waiting){0};
        } else if (wait.seconds > SLEEP_AFTER_SECONDS) {
            sleep_until_woken(pool, self);
            wait = (waiting){0};
        } else {
            wait_a_moment(pool, &wait);
        }
    }
    return NULL;
}

static size_t count_reported(const pippin_pool *pool) {
    size_t sum = 0;
    for (int i = 1; i < pool->threads; i++)
        sum += atomic_load_explicit(&pool->workers[i].reported, memory_order_acquire);
    return sum;
}

void pippin_pool_run(pippin_pool *pool, pippin_task *task, void *context, size_t count) {
    if (!pool || pool->threads == 1 || count < 2 || in_loop) {
        for (size_t i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    assert(count <= UINT32_MAX);
    pthread_mutex_lock(&pool->caller_lock);
    /* Task 0 is the caller's, without a race for it. */
    for (uint64_t i = 0, threads = (uint64_t)pool->threads, begin = 1, end; i < threads; i++, begin = end) {
        end = (count * (i + 1) + threads - 1) / threads;
        if (begin == end) continue;
        pool->workers[i].task = task;
        pool->workers[i].context = context;
        if (end < count)
            atomic_store_explicit(&pool->workers[i].range, end << 32 | begin, memory_order_release);
        else
            pool->workers[i].range = end << 32 | begin; /* The last store is ordered before the load that follows. */
    }
    if (pool->has_sleepers) wake_sleepers(pool);
    in_loop = true;
    task(context, 0, 0);
    pool->expected += count - 1 - run_ranges(pool, 0, pool->threads);
    in_loop = false;
    waiting wait = {0};
    while (count_reported(pool) != pool->expected) wait_a_moment(pool, &wait);
    pthread_mutex_unlock(&pool->caller_lock);
}

/* Returns an errno value. Workers inherit a mask that leaves the program's signals to the program's threads. */
static int start_workers(pippin_pool *pool) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure) return failure;
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < PIPPIN_COUNT(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    while (!failure && pool->started < pool->threads - 1) {
        worker *next = &pool->workers[pool->started + 1];
        failure = pthread_create(&next->thread, &attributes, work, next);
        pool->started += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;
static pippin_pool *pools;

static void lock_pools(void) { pthread_mutex_lock(&pools_lock); }
static void unlock_pools(void) { pthread_mutex_unlock(&pools_lock); }

/* Workers do not survive a fork, so the child must start its own. */
static void forget_pools(void) {
    pools = NULL;
    unlock_pools();
}

static void watch_forks(void) { pthread_atfork(lock_pools, unlock_pools, forget_pools); }

static void stop(pippin_pool *pool) {
    pool->closing = true;
    wake_sleepers(pool);
    for (int i = 1; i <= pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->sleep_lock);
    pthread_mutex_destroy(&pool->caller_lock);
    free(pool);
}

static pippin_status start(int threads, bool oversubscribed, pippin_pool **out, pippin_error *err) {
    pippin_pool *pool = aligned_alloc(LINE, sizeof *pool + (size_t)threads * sizeof *pool->workers);
    if (!pool) return pippin_fail_nomem(err);
    *pool = (pippin_pool){.caller_lock = PTHREAD_MUTEX_INITIALIZER,
                          .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
                          .wake = PTHREAD_COND_INITIALIZER,
                          .threads = threads,
                          .oversubscribed = oversubscribed,
                          .next = pools};
    for (int i = 0; i < threads; i++) pool->workers[i] = (worker){.pool = pool};
    int failure = start_workers(pool);
    if (failure) {
        stop(pool);
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "cannot start %d threads: %s", threads, strerror(failure));
    }
    *out = pools = pool;
    return PIPPIN_OK;
}

pippin_status pippin_pool_acquire(int threads, pippin_pool **out, pippin_error *err) {
    *out = NULL;
    if (threads < 0 || threads > PIPPIN_MAX_THREADS)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%d threads: the number must be from 1 to %d, or 0 for automatic",
                           threads, PIPPIN_MAX_THREADS);
    int available = pippin_cpu_count();
    if (!threads) threads = pippin_core_count();
    if (threads > PIPPIN_MAX_THREADS) threads = PIPPIN_MAX_THREADS;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_pools();
    for (*out = pools; *out && (*out)->threads != threads;) *out = (*out)->next;
    pippin_status status = *out ? PIPPIN_OK : start(threads, threads > available, out, err);
    if (*out) (*out)->users++;
    unlock_pools();
    return status;
}

void pippin_pool_release(pippin_pool *pool) {
    lock_pools();
    pippin_pool **link = &pools;
    while (*link && *link != pool) link = &(*link)->next;
    bool last = *link && !--pool->users;
    if (last) *link = pool->next;
    unlock_pools();
    if (last) stop(pool);
}

int pippin_pool_threads(const pippin_pool *pool) { return pool ? pool->threads : 1; }
