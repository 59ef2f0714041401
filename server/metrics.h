/* Counts of finished requests, and the Prometheus text for them and for the scheduler. Threads may share one. */
#ifndef PIPPIN_SERVER_METRICS_H
#define PIPPIN_SERVER_METRICS_H

#include <pthread.h>

#include "jobs.h"

enum { SERVER_METRICS_BUCKETS = 12, SERVER_METRICS_MAX_OUTCOMES = 256 };

typedef struct {
    uint64_t buckets[SERVER_METRICS_BUCKETS], count;
    double sum;
} pippin_histogram;

typedef struct {
    pthread_mutex_t lock;
    struct {
        const char *route;
        unsigned status;
        uint64_t count;
    } outcomes[SERVER_METRICS_MAX_OUTCOMES];
    pippin_histogram duration, first_token;
} server_metrics;
#define SERVER_METRICS_INIT {PTHREAD_MUTEX_INITIALIZER}

/* `route` is static text. `output` is NULL for a request that was not a job. */
void server_metrics_record(server_metrics *metrics, const char *route, unsigned status, double seconds,
                           const server_output *output);
void server_metrics_write(server_metrics *metrics, const server_job_stats *stats, pippin_buffer *out);

#endif
