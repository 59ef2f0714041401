#include "metrics.h"

#include <inttypes.h>

static const double bounds[SERVER_METRICS_BUCKETS] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120};

static void observe(pippin_histogram *histogram, double seconds) {
    for (size_t i = 0; i < SERVER_METRICS_BUCKETS; i++) histogram->buckets[i] += seconds <= bounds[i];
    histogram->count++;
    histogram->sum += seconds;
}

void server_metrics_record(server_metrics *metrics, const char *route, unsigned status, double seconds,
                           const server_output *output) {
    pthread_mutex_lock(&metrics->lock);
    for (size_t i = 0; i < SERVER_METRICS_MAX_OUTCOMES; i++) {
        if (metrics->outcomes[i].count &&
            (metrics->outcomes[i].route != route || metrics->outcomes[i].status != status))
            continue;
        metrics->outcomes[i].route = route;
        metrics->outcomes[i].status = status;
        metrics->outcomes[i].count++;
        break;
    }
    if (output) observe(&metrics->duration, seconds);
    if (output && output->first_token_seconds > 0) observe(&metrics->first_token, output->first_token_seconds);
    pthread_mutex_unlock(&metrics->lock);
}

static void describe(pippin_buffer *out, const char *name, const char *type, const char *help) {
    pippin_buffer_format(out, "# HELP pippin_%s %s\n# TYPE pippin_%s %s\n", name, help, name, type);
}

static void write_histogram(pippin_buffer *out, const char *name, const char *help, const pippin_histogram *histogram) {
    describe(out, name, "histogram", help);
    for (size_t i = 0; i < SERVER_METRICS_BUCKETS; i++)
        pippin_buffer_format(out, "pippin_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds[i], histogram->buckets[i]);
    pippin_buffer_format(out, "pippin_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    pippin_buffer_format(out, "pippin_%s_sum %.6f\npippin_%s_count %" PRIu64 "\n", name, histogram->sum, name,
                         histogram->count);
}

void server_metrics_write(server_metrics *metrics, const server_job_stats *stats, pippin_buffer *out) {
    const struct {
        const char *name, *type, *help;
        uint64_t value;
    } values[] = {
        {"requests_running", "gauge", "Requests that are being computed.", stats->running},
        {"requests_queued", "gauge", "Requests that are waiting.", stats->queued},
        {"sessions", "gauge", "Sessions, busy or kept for later requests.", stats->scheduler.sessions},
        {"cache_bytes", "gauge", "Memory of the KV cache and the sessions.", stats->scheduler.bytes},
        {"cache_limit_bytes", "gauge", "The bound on that.", stats->cache_limit},
        {"steps_total", "counter", "Steps, each shared by the running requests of a model.", stats->scheduler.steps},
        {"pauses_total", "counter", "Times that a generation gave up its pages to an older one.",
         stats->scheduler.pauses},
        {"prompt_tokens_total", "counter", "Tokens in the prompts of generations.", stats->prompt_tokens},
        {"cached_tokens_total", "counter", "Those of them that were found in a cache.", stats->cached_tokens},
        {"generated_tokens_total", "counter", "Tokens generated.", stats->generated_tokens},
        {"decisions_total", "counter", "Decision requests computed.", stats->decisions},
        {"requests_abandoned_total", "counter", "Requests stopped because their client left.", stats->abandoned},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(values); i++) {
        describe(out, values[i].name, values[i].type, values[i].help);
        pippin_buffer_format(out, "pippin_%s %" PRIu64 "\n", values[i].name, values[i].value);
    }
    pthread_mutex_lock(&metrics->lock);
    describe(out, "requests_total", "counter", "Finished requests.");
    for (size_t i = 0; i < SERVER_METRICS_MAX_OUTCOMES && metrics->outcomes[i].count; i++)
        pippin_buffer_format(out, "pippin_requests_total{route=\"%s\",status=\"%u\"} %" PRIu64 "\n",
                             metrics->outcomes[i].route, metrics->outcomes[i].status, metrics->outcomes[i].count);
    write_histogram(out, "request_seconds", "Duration of generations and decisions.", &metrics->duration);
    write_histogram(out, "first_token_seconds", "Time from being queued to the first token.", &metrics->first_token);
    pthread_mutex_unlock(&metrics->lock);
}
