#include "tasks/bench/limits.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/pages.h"
#include "model/model.h"
#include "pippin/bench.h"

/* The best trial counts, since a disturbance only ever slows one down. */
enum { READ_TRIALS = 4, ARITHMETIC_TRIALS = 8, ROUNDS = 1 << 19, TASKS_PER_THREAD = 8 };
static const size_t MEMORY_BYTES = (size_t)1 << 30; /* Far more than any cache. */

typedef struct {
    const pippin_peak_kernels *kernels;
    pippin_pool *pool;
    size_t tasks;
    uint8_t *memory;
    size_t task_bytes, streams;
    volatile double results[PIPPIN_MAX_THREADS];
} trial;

/* Untouched pages would all be the system's one page of zeros. */
static void fill_task(void *context, size_t task, int thread) {
    (void)thread;
    trial *t = context;
    memset(t->memory + task * t->task_bytes, 1, t->task_bytes);
}

static void read_task(void *context, size_t task, int thread) {
    trial *t = context;
    t->results[thread] = t->kernels->read(t->memory + task * t->task_bytes, t->task_bytes / t->streams, t->streams);
}

static void int8_task(void *context, size_t task, int thread) {
    (void)task;
    trial *t = context;
    t->results[thread] = t->kernels->int8(ROUNDS);
}

static void fp32_task(void *context, size_t task, int thread) {
    (void)task;
    trial *t = context;
    t->results[thread] = t->kernels->fp32(ROUNDS);
}

static double best_rate(trial *t, pippin_task *task, int trials, size_t amount_per_task) {
    double fastest = INFINITY;
    for (int i = 0; i < trials; i++) {
        double start = pippin_seconds();
        pippin_pool_run(t->pool, task, t, t->tasks);
        fastest = fmin(fastest, pippin_seconds() - start);
    }
    return (double)t->tasks * (double)amount_per_task / fastest;
}

pippin_status pippin_limits_measure(const pippin_compute *compute, pippin_limits *out, pippin_error *err) {
    trial t = {.kernels = compute->kernels.peak,
               .pool = compute->pool,
               .tasks = (size_t)pippin_pool_threads(compute->pool) * TASKS_PER_THREAD,
               .memory = pippin_pages_alloc(MEMORY_BYTES, true)};
    if (!t.memory) return pippin_fail(err, PIPPIN_ERR_NOMEM, "measuring the bandwidth needs 1 GiB of free memory");
    /* An odd number of lines in a run, so that streams do not all fall into the same sets of a cache. */
    size_t lines = PIPPIN_PEAK_LINE << (PIPPIN_STREAM_TRIALS - 1);
    t.task_bytes = ((MEMORY_BYTES / t.tasks / lines - 1) | 1) * lines;
    pippin_pool_run(t.pool, fill_task, &t, t.tasks);
    *out = (pippin_limits){0};
    for (int i = 0; i < PIPPIN_STREAM_TRIALS; i++) {
        t.streams = (size_t)1 << i;
        out->bytes_by_streams[i] = best_rate(&t, read_task, READ_TRIALS, t.task_bytes);
        out->bytes = fmax(out->bytes, out->bytes_by_streams[i]);
    }
    pippin_pages_free(t.memory, MEMORY_BYTES);
    out->int8_operations = best_rate(&t, int8_task, ARITHMETIC_TRIALS, ROUNDS * t.kernels->int8_operations);
    out->fp32_operations = best_rate(&t, fp32_task, ARITHMETIC_TRIALS, ROUNDS * t.kernels->fp32_operations);
    return PIPPIN_OK;
}

void pippin_limits_put(pippin_json_writer *json, const pippin_compute *compute, const pippin_limits *limits) {
    pippin_json_put_string(json, "kernels", pippin_cpu_level_name(compute->kernels.level));
    pippin_json_put_int(json, "threads", pippin_pool_threads(compute->pool));
    pippin_json_put_float(json, "read_bytes_per_second", limits->bytes);
    pippin_json_put_float(json, "int8_operations_per_second", limits->int8_operations);
    pippin_json_put_float(json, "fp32_operations_per_second", limits->fp32_operations);
    pippin_json_begin_object(json, "read_by_streams");
    for (int i = 0; i < PIPPIN_STREAM_TRIALS; i++) {
        char streams[16];
        snprintf(streams, sizeof streams, "%d", 1 << i);
        pippin_json_put_float(json, streams, limits->bytes_by_streams[i]);
    }
    pippin_json_end_object(json);
}

pippin_status pippin_bench_limits(int threads, char **json, pippin_error *err) {
    *json = NULL;
    pippin_engine *engine;
    PIPPIN_TRY(pippin_engine_open(threads, PIPPIN_MATH_FAST, &engine, err));
    const pippin_compute *compute = pippin_engine_compute(engine);
    pippin_limits limits;
    pippin_buffer text = {0};
    pippin_status status = pippin_limits_measure(compute, &limits, err);
    if (status == PIPPIN_OK) {
        pippin_json_writer writer = {.out = &text};
        pippin_json_begin_object(&writer, NULL);
        pippin_limits_put(&writer, compute, &limits);
        pippin_json_end_object(&writer);
        status = pippin_buffer_take(&text, json, err);
    }
    pippin_buffer_free(&text);
    pippin_engine_destroy(engine);
    return status;
}
