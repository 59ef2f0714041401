/* Counts of finished requests, and the Prometheus text for them and for the scheduler. Threads may share one. */
#ifndef PIPPIN_SERVER_METRICS_H
#define PIPPIN_SERVER_METRICS_H

#include <pthread.h>

#include "jobs.h"

enum { PIPPIN_METRICS_BUCKETS = 12, PIPPIN_METRICS_MAX_OUTCOMES = 256 };

typedef struct {
    uint64_t buckets[PIPPIN_METRICS_BUCKETS], count;
    double sum;
} pippin_histogram;

typedef struct {
    pthread_mutex_t lock;
    struct {
        const char *route;
        unsigned status;
        uint64_t count;
    } outcomes[PIPPIN_METRICS_MAX_OUTCOMES];
    pippin_histogram duration, first_token;
} pippin_metrics;
#define PIPPIN_METRICS_INIT {PTHREAD_MUTEX_INITIALIZER}

/* `route` is static text. `output` is NULL for a request that was not a job. */
void pippin_metrics_record(pippin_metrics *metrics, const char *route, unsigned status, double seconds,
                           const pippin_output *output);
void pippin_metrics_write(pippin_metrics *metrics, const pippin_job_stats *stats, pippin_buffer *out);

#endif
