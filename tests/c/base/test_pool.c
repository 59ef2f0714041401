#include "support/check.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/cpu_count.h"
#include "base/pool.h"

enum { MOST_TASKS = 40, LOOPS = 3000 };

/* Plain fields, so that ThreadSanitizer sees any missing ordering. */
typedef struct {
    pippin_pool *pool;
    int runs[MOST_TASKS];
    size_t runs_by_thread[PIPPIN_MAX_THREADS];
    size_t mistakes;
} tally;

static void count_task(void *context, size_t task, int thread) {
    tally *seen = context;
    seen->runs[task]++;
    seen->runs_by_thread[thread]++;
    if (task == 3) sched_yield();
}

static void *run_loops(void *context) {
    tally *seen = context;
    size_t total = 0;
    for (size_t loop = 0; loop < LOOPS; loop++) {
        size_t count = loop % 100 ? loop % 4 : loop / 100;
        pippin_pool_run(seen->pool, count_task, seen, count);
        for (size_t i = 0; i < MOST_TASKS; i++) {
            seen->mistakes += seen->runs[i] != (i < count);
            seen->runs[i] = 0;
        }
        total += count;
        if (loop % 500 == 0) usleep(2000); /* Workers fall asleep. */
    }
    for (int i = 0; i < pippin_pool_threads(seen->pool); i++) total -= seen->runs_by_thread[i];
    seen->mistakes += total != 0;
    return NULL;
}

static pippin_pool *create(int threads) {
    pippin_pool *pool;
    pippin_error err;
    assert_ok(pippin_pool_acquire(threads, &pool, &err), &err);
    return pool;
}

static void every_task_runs_once(void **state) {
    (void)state;
    static const int counts[] = {-1, 1, 2, 3, 8};
    for (size_t i = 0; i < PIPPIN_COUNT(counts); i++) {
        tally seen = {.pool = counts[i] < 0 ? NULL : create(counts[i])};
        assert_int_equal(pippin_pool_threads(seen.pool), abs(counts[i]));
        run_loops(&seen);
        assert_int_equal(seen.mistakes, 0);
        pippin_pool_release(seen.pool);
    }
}

static void callers_may_share_a_pool(void **state) {
    (void)state;
    tally first = {.pool = create(3)}, second = {.pool = create(3)};
    assert_ptr_equal(first.pool, second.pool);
    pthread_t other;
    require(!pthread_create(&other, NULL, run_loops, &second));
    run_loops(&first);
    pthread_join(other, NULL);
    pippin_pool_release(first.pool);
    tally third = {.pool = second.pool}; /* It lives while anyone has it. */
    run_loops(&third);
    assert_int_equal(first.mistakes + second.mistakes + third.mistakes, 0);
    pippin_pool_release(second.pool);
}

typedef struct {
    atomic_int arrived;
    bool interrupt_blocked[3];
    pthread_t threads[3];
} meeting;

/* Ends only if three threads are inside at once. */
static void meet(void *context, size_t task, int thread) {
    (void)task;
    meeting *all = context;
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    all->interrupt_blocked[thread] = sigismember(&mask, SIGINT);
    all->threads[thread] = pthread_self();
    all->arrived++;
    while (all->arrived < 3) sched_yield();
}

static void sleeping_workers_wake_with_signals_blocked(void **state) {
    (void)state;
    pippin_pool *pool = create(3);
    for (int round = 0; round < 30; round++) {
        usleep(round * 50);
        meeting all = {0};
        pippin_pool_run(pool, meet, &all, 3);
        assert_true(!all.interrupt_blocked[0] && all.interrupt_blocked[1] && all.interrupt_blocked[2]);
    }
    pippin_pool_release(pool);
}

enum { RELAY_THREADS = 3, RELAY_TASKS = 30 };

typedef struct {
    atomic_int started, finished;
    int first_task[RELAY_THREADS];
} relay;

/* The last thread stays in its first task until all others are done, which they can be only if they are taken over. */
static void run_leg(void *context, size_t task, int thread) {
    relay *r = context;
    if (r->first_task[thread] < 0) {
        r->first_task[thread] = (int)task;
        for (r->started++; r->started < RELAY_THREADS;) sched_yield();
        while (thread == RELAY_THREADS - 1 && r->finished < RELAY_TASKS - 1) sched_yield();
    }
    r->finished++;
}

static void threads_start_on_their_own_tasks_and_then_help(void **state) {
    (void)state;
    pippin_pool *pool = create(RELAY_THREADS);
    relay r = {.first_task = {-1, -1, -1}};
    pippin_pool_run(pool, run_leg, &r, RELAY_TASKS);
    for (int i = 0; i < RELAY_THREADS; i++) assert_int_equal(r.first_task[i], i * RELAY_TASKS / RELAY_THREADS);
    pippin_pool_release(pool);
}

static void idle_workers_use_no_processor(void **state) {
    (void)state;
#if defined(__linux__)
    pippin_pool *pool = create(3);
    meeting all = {0};
    pippin_pool_run(pool, meet, &all, 3);
    clockid_t clock;
    require(!pthread_getcpuclockid(all.threads[1], &clock));
    bool stands_still = false;
    for (int attempt = 0; attempt < 100 && !stands_still; attempt++) {
        struct timespec before, after;
        clock_gettime(clock, &before);
        usleep(100000);
        clock_gettime(clock, &after);
        stands_still = before.tv_sec == after.tv_sec && before.tv_nsec == after.tv_nsec;
    }
    assert_true(stands_still);
    pippin_pool_release(pool);
#else
    skip();
#endif
}

static void thread_counts_are_checked(void **state) {
    (void)state;
    pippin_pool *pool;
    pippin_error err;
    assert_fails(pippin_pool_acquire(-1, &pool, &err), &err, "-1 threads");
    assert_fails(pippin_pool_acquire(PIPPIN_MAX_THREADS + 1, &pool, &err), &err, "257 threads");
    pool = create(0);
    int cores = pippin_core_count();
    assert_in_range(cores, 1, pippin_cpu_count());
    assert_int_equal(pippin_pool_threads(pool), cores < PIPPIN_MAX_THREADS ? cores : PIPPIN_MAX_THREADS);
    pippin_pool_release(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(callers_may_share_a_pool),
        cmocka_unit_test(sleeping_workers_wake_with_signals_blocked),
        cmocka_unit_test(idle_workers_use_no_processor),
        cmocka_unit_test(threads_start_on_their_own_tasks_and_then_help),
        cmocka_unit_test(thread_counts_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
