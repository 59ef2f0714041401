#include "kernels/delta.h"

#include <math.h>

#include "base/bytes.h"

enum { BLOCK = 32, LINE = 16 }; /* Rows that are readied together; floats in a cache line. */
#define L2_EPSILON 1e-6f
#define LEAST_LOG_DECAY (-60.0f) /* Below this the state is simply dropped: subnormal products are very slow. */

/* A thread's memory. */
typedef struct {
    float *queries, *keys, *values, *out, *strip, *branch_state;
    float *query_gain, *key_gain, *zeros;
    size_t floats;
} workspace;

static float *take(float *memory, size_t *used, size_t count) {
    float *part = memory ? memory + *used : NULL;
    *used += pippin_round_up(count, LINE);
    return part;
}

static workspace lay_out(const pippin_delta *d, float *memory) {
    workspace w = {0};
    w.queries = take(memory, &w.floats, BLOCK * d->key_size);
    w.keys = take(memory, &w.floats, BLOCK * d->key_size);
    w.values = take(memory, &w.floats, BLOCK * d->value_size);
    w.out = take(memory, &w.floats, BLOCK * d->value_size);
    w.strip = take(memory, &w.floats, PIPPIN_DELTA_STRIP * d->key_size);
    w.branch_state = take(memory, &w.floats, d->key_size * d->value_size);
    w.query_gain = take(memory, &w.floats, d->key_size);
    w.key_gain = take(memory, &w.floats, d->key_size);
    w.zeros = take(memory, &w.floats, pippin_max(d->key_size, d->value_size));
    return w;
}

size_t pippin_delta_scratch(const pippin_compute *compute, const pippin_delta *d) {
    return lay_out(d, NULL).floats * sizeof(float) * (size_t)pippin_pool_threads(compute->pool);
}

size_t pippin_delta_branch_end(const pippin_delta *d, size_t begin, size_t *needed) {
    size_t end = *needed = begin;
    do {
        if (!d->wanted || d->wanted[end]) *needed = end + 1;
    } while (++end < d->rows && !d->starts[end]);
    return end;
}

typedef struct {
    const pippin_delta *d;
    const pippin_kernels *kernels;
    float *scratch;
} job;

/* One head on a run of rows that starts at `begin`, with `history` before it. */
typedef struct {
    const job *job;
    workspace w;
    size_t head, begin;
    const float *history;
} pass;

static void convolve(const pass *p, size_t row, size_t channel, size_t count, float *out) {
    const pippin_delta *d = p->job->d;
    size_t channels = pippin_delta_channels(d);
    const float *rows[PIPPIN_DELTA_TAPS];
    for (size_t tap = 0; tap < PIPPIN_DELTA_TAPS; tap++) {
        size_t at = row - p->begin + tap; /* Counted from the start of the history. */
        rows[tap] = at >= PIPPIN_DELTA_HISTORY ? d->x + (row + tap - PIPPIN_DELTA_HISTORY) * channels + channel
                    : p->history               ? p->history + at * channels + channel
                                               : p->w.zeros;
    }
    p->job->kernels->delta.convolve(rows, d->taps + channel, channels, out, count);
    p->job->kernels->vector.silu(out, out, count);
}

static void ready_row(const pass *p, size_t row, size_t place, float *decay, float *strength) {
    const pippin_delta *d = p->job->d;
    size_t size = d->key_size, all_keys = d->key_heads * size, own = p->head / (d->value_heads / d->key_heads) * size;
    float *query = p->w.queries + place * size, *key = p->w.keys + place * size;
    convolve(p, row, own, size, query);
    convolve(p, row, all_keys + own, size, key);
    convolve(p, row, 2 * all_keys + p->head * d->value_size, d->value_size, p->w.values + place * d->value_size);
    p->job->kernels->vector.rms_norm(query, p->w.query_gain, L2_EPSILON / (float)size, query, size);
    p->job->kernels->vector.rms_norm(key, p->w.key_gain, L2_EPSILON / (float)size, key, size);

    float step = d->a[row * d->value_heads + p->head] + d->biases[p->head];
    float log_decay = d->rates[p->head] * ((step > 0 ? step : 0) + log1pf(expf(-fabsf(step))));
    *decay = log_decay < LEAST_LOG_DECAY ? 0 : expf(log_decay);
    *strength = 1 / (1 + expf(-d->b[row * d->value_heads + p->head]));
}

static void finish_row(const pass *p, size_t row, float *mixed) {
    const pippin_delta *d = p->job->d;
    if (!d->out || (d->wanted && !d->wanted[row])) return;
    size_t at = (row * d->value_heads + p->head) * d->value_size;
    p->job->kernels->vector.rms_norm(mixed, d->gain, d->epsilon, mixed, d->value_size);
    p->job->kernels->vector.silu_mul(d->gate + at, mixed, d->out + at, d->value_size);
}

static void run_rows(const pass *p, size_t end, const float *from, float *to) {
    const pippin_delta *d = p->job->d;
    const workspace *w = &p->w;
    for (size_t first = p->begin; first < end; first += BLOCK, from = to) {
        size_t count = pippin_min(BLOCK, end - first);
        float decays[BLOCK], strengths[BLOCK];
        for (size_t i = 0; i < count; i++) ready_row(p, first + i, i, &decays[i], &strengths[i]);
        p->job->kernels->delta.recur(&(pippin_delta_rows){count, d->key_size, d->value_size, w->queries, w->keys,
                                                          w->values, decays, strengths, from, to, w->out, w->strip});
        for (size_t i = 0; i < count; i++) finish_row(p, first + i, w->out + i * d->value_size);
    }
}

static void run_head(void *context, size_t head, int thread) {
    const job *j = context;
    const pippin_delta *d = j->d;
    pass p = {j, lay_out(d, j->scratch + (size_t)thread * lay_out(d, NULL).floats), head, 0, d->history};
    /* These gains turn a division by the root of the mean into one by the root of the sum, and scale the query. */
    float key_gain = 1 / sqrtf((float)d->key_size), query_gain = 1 / (float)d->key_size;
    for (size_t i = 0; i < d->key_size; i++) p.w.key_gain[i] = key_gain, p.w.query_gain[i] = query_gain;
    memset(p.w.zeros, 0, pippin_max(d->key_size, d->value_size) * sizeof(float));

    size_t size = d->key_size * d->value_size;
    float *state = d->new_state + head * size;
    const float *before = d->state ? d->state + head * size : memset(state, 0, size * sizeof *state);
    if (!d->length && d->state) memcpy(state, before, size * sizeof *state);
    run_rows(&p, d->length, before, state);

    p.history = d->new_history;
    for (size_t next = d->trunk, needed; d->out && next < d->rows;) {
        p.begin = next;
        next = pippin_delta_branch_end(d, p.begin, &needed);
        run_rows(&p, needed, state, p.w.branch_state);
    }
}

static void shift_history(const pippin_delta *d) {
    size_t channels = pippin_delta_channels(d), bytes = channels * sizeof(float);
    for (size_t i = 0; i < PIPPIN_DELTA_HISTORY; i++) {
        size_t at = d->length + i;
        float *to = d->new_history + i * channels;
        if (at >= PIPPIN_DELTA_HISTORY)
            memcpy(to, d->x + (at - PIPPIN_DELTA_HISTORY) * channels, bytes);
        else if (d->history)
            memcpy(to, d->history + at * channels, bytes);
        else
            memset(to, 0, bytes);
    }
}

void pippin_delta_run(const pippin_compute *compute, const pippin_delta *d, void *scratch) {
    shift_history(d);
    size_t width = d->value_heads * d->value_size;
    for (size_t row = d->length; d->out && row < d->trunk; row++)
        if (!d->wanted || d->wanted[row]) memset(d->out + row * width, 0, width * sizeof(float));
    pippin_pool_run(compute->pool, run_head, &(job){d, &compute->kernels, scratch}, d->value_heads);
}
