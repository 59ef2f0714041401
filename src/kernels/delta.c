#include "kernels/delta.h"

#include <assert.h>
#include <math.h>

#include "base/bytes.h"

enum { BLOCK = 32, LINE = 16 }; /* Rows that are readied together; floats in a cache line. */
#define L2_EPSILON 1e-6f
#define LEAST_LOG_DECAY (-60.0f) /* Below this the state is simply dropped: subnormal products are very slow. */

/* The parts of a thread's memory. */
enum { QUERIES, KEYS, VALUES, MIXED, STRIP, BRANCH_STATE, QUERY_GAIN, KEY_GAIN, ZEROS, PARTS };

/* Where each part starts, and in the last entry where they end. */
static void lay_out(const pippin_delta *d, size_t starts[PARTS + 1]) {
    size_t keys = d->key_size, values = d->value_size;
    const size_t sizes[PARTS] = {[QUERIES] = BLOCK * keys,
                                 [KEYS] = BLOCK * keys,
                                 [VALUES] = BLOCK * values,
                                 [MIXED] = BLOCK * values,
                                 [STRIP] = PIPPIN_DELTA_STRIP * keys,
                                 [BRANCH_STATE] = keys * values,
                                 [QUERY_GAIN] = keys,
                                 [KEY_GAIN] = keys,
                                 [ZEROS] = pippin_max(keys, values)};
    starts[0] = 0;
    for (size_t i = 0; i < PARTS; i++) starts[i + 1] = starts[i] + pippin_round_up(sizes[i], LINE);
}

size_t pippin_delta_scratch(const pippin_compute *compute, const pippin_delta *d) {
    size_t starts[PARTS + 1];
    lay_out(d, starts);
    return starts[PARTS] * sizeof(float) * (size_t)pippin_pool_threads(compute->pool);
}

size_t pippin_delta_branch_end(const pippin_delta *d, size_t begin, size_t *needed) {
    size_t end = *needed = begin;
    do {
        if (!d->wanted || d->wanted[end]) *needed = end + 1;
        end++;
    } while (end < d->rows && !d->starts[end]);
    return end;
}

typedef struct {
    const pippin_delta *calls;
    const pippin_kernels *kernels;
    float *scratch;
    size_t thread_floats;
} batch;

/* One head on a run of rows that starts at `begin`, with `history` before it. */
typedef struct {
    const pippin_delta *d;
    const pippin_kernels *kernels;
    size_t head, begin;
    const float *history;
    float *parts[PARTS];
} pass;

static void convolve(const pass *p, size_t row, size_t channel, size_t count, float *out) {
    const pippin_delta *d = p->d;
    size_t channels = pippin_delta_channels(d);
    const float *rows[PIPPIN_DELTA_TAPS];
    for (size_t tap = 0; tap < PIPPIN_DELTA_TAPS; tap++) {
        size_t at = row - p->begin + tap; /* Counted from the start of the history. */
        rows[tap] = at >= PIPPIN_DELTA_HISTORY ? d->x + (row + tap - PIPPIN_DELTA_HISTORY) * channels + channel
                    : p->history               ? p->history + at * channels + channel
                                               : p->parts[ZEROS];
    }
    p->kernels->delta.convolve(rows, d->taps + channel, channels, out, count);
    p->kernels->vector.silu(out, out, count);
}

static void ready_row(const pass *p, size_t row, size_t place, float *decay, float *strength) {
    const pippin_delta *d = p->d;
    size_t size = d->key_size, all_keys = d->key_heads * size, own = p->head / (d->value_heads / d->key_heads) * size;
    float *query = p->parts[QUERIES] + place * size, *key = p->parts[KEYS] + place * size;
    convolve(p, row, own, size, query);
    convolve(p, row, all_keys + own, size, key);
    convolve(p, row, 2 * all_keys + p->head * d->value_size, d->value_size, p->parts[VALUES] + place * d->value_size);
    p->kernels->vector.rms_norm(query, p->parts[QUERY_GAIN], L2_EPSILON / (float)size, query, size);
    p->kernels->vector.rms_norm(key, p->parts[KEY_GAIN], L2_EPSILON / (float)size, key, size);

    float step = d->a[row * d->value_heads + p->head] + d->biases[p->head];
    float log_decay = d->rates[p->head] * ((step > 0 ? step : 0) + log1pf(expf(-fabsf(step))));
    *decay = log_decay < LEAST_LOG_DECAY ? 0 : expf(log_decay);
    *strength = 1 / (1 + expf(-d->b[row * d->value_heads + p->head]));
}

static void finish_row(const pass *p, size_t row, float *mixed) {
    const pippin_delta *d = p->d;
    if (!d->out || (d->wanted && !d->wanted[row])) return;
    size_t at = (row * d->value_heads + p->head) * d->value_size;
    p->kernels->vector.rms_norm(mixed, d->gain, d->epsilon, mixed, d->value_size);
    p->kernels->vector.silu_mul(d->gate + at, mixed, d->out + at, d->value_size);
}

static void run_rows(const pass *p, size_t end, const float *from, float *to) {
    const pippin_delta *d = p->d;
    for (size_t first = p->begin; first < end; first += BLOCK, from = to) {
        size_t count = pippin_min(BLOCK, end - first);
        float decays[BLOCK], strengths[BLOCK];
        for (size_t i = 0; i < count; i++) ready_row(p, first + i, i, &decays[i], &strengths[i]);
        p->kernels->delta.recur(&(pippin_delta_rows){count, d->key_size, d->value_size, p->parts[QUERIES],
                                                     p->parts[KEYS], p->parts[VALUES], decays, strengths, from, to,
                                                     p->parts[MIXED], p->parts[STRIP]});
        for (size_t i = 0; i < count; i++) finish_row(p, first + i, p->parts[MIXED] + i * d->value_size);
    }
}

static void run_head(void *context, size_t head, int thread) {
    const batch *b = context;
    const pippin_delta *d = b->calls;
    for (; head >= d->value_heads; d++) head -= d->value_heads;
    size_t starts[PARTS + 1];
    lay_out(d, starts);
    pass p = {.d = d, .kernels = b->kernels, .head = head, .history = d->history};
    for (size_t i = 0; i < PARTS; i++) p.parts[i] = b->scratch + (size_t)thread * b->thread_floats + starts[i];
    /* These gains turn a division by the root of the mean into one by the root of the sum, and scale the query. */
    float key_gain = 1 / sqrtf((float)d->key_size), query_gain = 1 / (float)d->key_size;
    for (size_t i = 0; i < d->key_size; i++) p.parts[KEY_GAIN][i] = key_gain, p.parts[QUERY_GAIN][i] = query_gain;
    memset(p.parts[ZEROS], 0, pippin_max(d->key_size, d->value_size) * sizeof(float));

    size_t size = d->key_size * d->value_size;
    float *state = d->new_state + head * size;
    const float *before = d->state ? d->state + head * size : memset(state, 0, size * sizeof *state);
    if (!d->length && d->state) memcpy(state, before, size * sizeof *state);
    run_rows(&p, d->length, before, state);

    p.history = d->new_history;
    for (size_t next = d->prefix, needed; d->out && next < d->rows;) {
        p.begin = next;
        next = pippin_delta_branch_end(d, p.begin, &needed);
        run_rows(&p, needed, state, p.parts[BRANCH_STATE]);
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

void pippin_delta_run(const pippin_compute *compute, const pippin_delta *calls, size_t count, void *scratch) {
    batch b = {.calls = calls, .kernels = &compute->kernels, .scratch = scratch};
    size_t heads = 0;
    for (const pippin_delta *d = calls; d < calls + count; d++) {
        assert(d->length <= d->prefix && d->prefix <= d->rows);
        shift_history(d);
        size_t width = d->value_heads * d->value_size, starts[PARTS + 1];
        for (size_t row = d->length; d->out && row < d->prefix; row++)
            if (!d->wanted || d->wanted[row]) memset(d->out + row * width, 0, width * sizeof(float));
        lay_out(d, starts);
        b.thread_floats = pippin_max(b.thread_floats, starts[PARTS]);
        heads += d->value_heads;
    }
    pippin_pool_run(compute->pool, run_head, &b, heads);
}
