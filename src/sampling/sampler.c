#include "sampling/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/dtype.h"

enum { RANKINGS = 2 }; /* Room in `ranked`, in vocabularies: top-k's, and that of the cuts after it. */

static pippin_status check_range(const char *name, double value, double low, double high, pippin_error *err) {
    if (value >= low && value <= high) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s is %g, but must be %s", name, value,
                       high == 1 ? "from 0 to 1"
                       : low < 0 ? "a finite number"
                       : low > 0 ? "a positive number"
                                 : "0 or a positive number");
}

static pippin_status check_options(const pippin_generate_options *options, size_t vocab_size, pippin_error *err) {
    PIPPIN_TRY(check_range("temperature", options->temperature, 0, FLT_MAX, err));
    PIPPIN_TRY(check_range("top_k", options->top_k, 0, FLT_MAX, err));
    PIPPIN_TRY(check_range("top_p", options->top_p, 0, 1, err));
    PIPPIN_TRY(check_range("min_p", options->min_p, 0, 1, err));
    PIPPIN_TRY(check_range("repetition_penalty", options->repetition_penalty, FLT_MIN, FLT_MAX, err));
    PIPPIN_TRY(check_range("presence_penalty", options->presence_penalty, -FLT_MAX, FLT_MAX, err));
    PIPPIN_TRY(check_range("frequency_penalty", options->frequency_penalty, -FLT_MAX, FLT_MAX, err));
    for (size_t i = 0; i < options->logit_bias_count; i++) {
        pippin_token_value bias = options->logit_bias[i];
        if (bias.id < 0 || (size_t)bias.id >= vocab_size)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "logit_bias names token %d, outside the vocabulary of %zu",
                               bias.id, vocab_size);
        if (bias.value != -INFINITY) PIPPIN_TRY(check_range("logit_bias", bias.value, -FLT_MAX, FLT_MAX, err));
    }
    return PIPPIN_OK;
}

void pippin_sampler_free(pippin_sampler *sampler) {
    pippin_buffer_free(&sampler->bias);
    free(sampler->weights);
    free(sampler->ranked);
    free(sampler->uses);
    free(sampler->seen);
    *sampler = (pippin_sampler){.kernels = sampler->kernels,
                                .vocab_size = sampler->vocab_size,
                                .config = sampler->config,
                                .tokens = sampler->tokens,
                                .allowed = sampler->allowed};
}

size_t pippin_sampler_bytes(const pippin_sampler *sampler) {
    size_t per_id =
        sizeof *sampler->weights + RANKINGS * sizeof *sampler->ranked + sizeof *sampler->uses + sizeof *sampler->seen;
    return sampler->vocab_size * per_id + sampler->bias.capacity;
}

static void see(pippin_sampler *sampler, int32_t id) {
    if (sampler->uses[id]) return;
    sampler->uses[id] = 1;
    sampler->seen[sampler->seen_count++] = id;
}

void pippin_sampler_accept(pippin_sampler *sampler, int32_t id) {
    see(sampler, id);
    sampler->uses[id]++;
}

pippin_status pippin_sampler_start(pippin_sampler *sampler, const pippin_generate_options *options,
                                   const int32_t *prompt, size_t count, pippin_error *err) {
    PIPPIN_TRY(check_options(options, sampler->vocab_size, err));
    if (!sampler->weights) {
        sampler->weights = calloc(sampler->vocab_size, sizeof *sampler->weights);
        sampler->ranked = calloc(RANKINGS * sampler->vocab_size, sizeof *sampler->ranked);
        sampler->uses = calloc(sampler->vocab_size, sizeof *sampler->uses);
        sampler->seen = calloc(sampler->vocab_size, sizeof *sampler->seen);
    }
    pippin_buffer_truncate(&sampler->bias, 0);
    if (options->logit_bias_count)
        pippin_buffer_add(&sampler->bias, options->logit_bias, options->logit_bias_count * sizeof *options->logit_bias);
    if (!sampler->weights || !sampler->ranked || !sampler->uses || !sampler->seen || sampler->bias.failed) {
        pippin_sampler_free(sampler);
        return pippin_fail_nomem(err);
    }
    sampler->options = *options;
    sampler->prompt_count = count;
    while (sampler->seen_count) sampler->uses[sampler->seen[--sampler->seen_count]] = 0;
    for (size_t i = 0; i < count; i++) see(sampler, prompt[i]);
    return PIPPIN_OK;
}

static void mask(float *scores, size_t count, const uint32_t *allowed) {
    for (size_t start = 0; start < count; start += 32) {
        uint32_t banned = ~allowed[start / 32];
        if (count - start < 32) banned &= (1u << (count - start)) - 1;
        if (banned == UINT32_MAX)
            for (size_t i = 0; i < 32; i++) scores[start + i] = -INFINITY;
        else
            for (; banned; banned &= banned - 1) scores[start + (size_t)__builtin_ctz(banned)] = -INFINITY;
    }
}

/* The logits after biases, penalties and bans: the same row when there are none, else in `weights`. */
static const float *adjust(pippin_sampler *sampler, const float *logits, size_t position) {
    const pippin_generate_options *options = &sampler->options;
    bool penalised = options->repetition_penalty != 1 || options->presence_penalty || options->frequency_penalty;
    bool ruled = sampler->config && pippin_rules_exist(sampler->config);
    if (!penalised && !ruled && !options->logit_bias_count && !sampler->allowed) return logits;
    pippin_history history = {.tokens = sampler->tokens,
                              .prompt_count = sampler->prompt_count,
                              .count = position,
                              .max_count = sampler->prompt_count + options->max_tokens};
    float *scores = memcpy(sampler->weights, logits, sampler->vocab_size * sizeof *logits);
    const pippin_token_value *bias = (const void *)sampler->bias.data;
    for (size_t i = 0; i < options->logit_bias_count; i++) scores[bias[i].id] += bias[i].value;
    if (ruled) pippin_rules_bias(sampler->config, &history, scores);
    float penalty = (float)options->repetition_penalty;
    for (size_t i = 0; penalised && i < sampler->seen_count; i++) {
        int32_t id = sampler->seen[i];
        uint32_t repeats = sampler->uses[id] - 1;
        scores[id] = scores[id] > 0 ? scores[id] / penalty : scores[id] * penalty;
        if (repeats) scores[id] -= (float)(options->presence_penalty + options->frequency_penalty * repeats);
    }
    if (sampler->allowed) mask(scores, sampler->vocab_size, sampler->allowed);
    if (ruled) pippin_rules_restrict(sampler->config, &history, scores, sampler->vocab_size);
    return scores;
}

static bool ranks_below(pippin_token_value a, pippin_token_value b) {
    return a.value < b.value || (a.value == b.value && a.id > b.id);
}

/* In a heap with the lowest rank on top. */
static void sift_down(pippin_token_value *heap, size_t count, size_t at, pippin_token_value item) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && ranks_below(heap[child + 1], heap[child])) child++;
        if (!ranks_below(heap[child], item)) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void make_heap(pippin_token_value *items, size_t count) {
    for (size_t at = count / 2; at--;) sift_down(items, count, at, items[at]);
}

/* Highest rank first. Not qsort, which may allocate. */
static void sort_heap(pippin_token_value *heap, size_t count) {
    while (count-- > 1) {
        pippin_token_value last = heap[count];
        heap[count] = heap[0];
        sift_down(heap, count, 0, last);
    }
}

/* The `k` largest, in order. Nearly every score is turned away by one comparison. */
static void select_top(const float *scores, size_t count, pippin_token_value *top, size_t k) {
    for (size_t i = 0; i < k; i++) top[i] = (pippin_token_value){(int32_t)i, scores[i]};
    make_heap(top, k);
    for (size_t i = k; k && i < count; i++)
        if (scores[i] > top[0].value) sift_down(top, k, 0, (pippin_token_value){(int32_t)i, scores[i]});
    sort_heap(top, k);
}

/* Weights relative to the best score, whose own is 1. */
static void exponentiate(const pippin_sampler *sampler, const float *scores, size_t count, float best, float scale) {
    for (size_t i = 0; i < count; i++) sampler->weights[i] = (scores[i] - best) * scale;
    sampler->kernels->exp(sampler->weights, sampler->weights, count);
}

static double sum(const float *weights, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += weights[i];
    return total;
}

/* Weights are at most 1, and the leading bits of such floats order them: sixteen buckets to a power of two. */
enum { BUCKET_SHIFT = 19, BUCKETS = (0x3f800000 >> BUCKET_SHIFT) + 1 };

static size_t bucket_of(float weight) { return pippin_min(pippin_float_bits(weight) >> BUCKET_SHIFT, BUCKETS - 1); }

/* Zeroes all but the fewest largest weights that make up `share` of the sum. A histogram finds the bucket in which the
 * cut falls, and only that is sorted. `spare` has room for all. */
static void keep_nucleus(float *weights, size_t count, double share, pippin_token_value *spare) {
    double mass[BUCKETS] = {0}, total = 0, kept = 0;
    for (size_t i = 0; i < count; i++) mass[bucket_of(weights[i])] += weights[i];
    size_t cut = BUCKETS - 1, undecided = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) total += mass[bucket];
    while (cut && kept + mass[cut] < share * total) kept += mass[cut--];
    for (size_t i = 0; i < count; i++) {
        size_t bucket = bucket_of(weights[i]);
        if (bucket == cut) spare[undecided++] = (pippin_token_value){(int32_t)i, weights[i]};
        if (bucket < cut) weights[i] = 0;
    }
    make_heap(spare, undecided);
    sort_heap(spare, undecided);
    for (size_t i = 0; i < undecided; i++) {
        if (kept > 0 && kept >= share * total) weights[spare[i].id] = 0;
        kept += spare[i].value;
    }
}

static double entropy(const float *weights, size_t count, double total) {
    double weighted = 0;
    for (size_t i = 0; i < count; i++)
        if (weights[i] > 0) weighted += (double)weights[i] * logf(weights[i]);
    return log(total) - weighted / total;
}

/* Keeps the tokens whose surprise is nearest to the entropy, until they make up `share`. `spare` has room for all. */
static void keep_typical(float *weights, size_t count, double share, pippin_token_value *spare) {
    double total = sum(weights, count), typical = log(total) - entropy(weights, count, total), kept = 0;
    size_t left = 0;
    for (size_t i = 0; i < count; i++)
        if (weights[i] > 0) spare[left++] = (pippin_token_value){(int32_t)i, (float)-fabs(logf(weights[i]) - typical)};
    make_heap(spare, left);
    sort_heap(spare, left);
    for (size_t i = 0, last = 0; i < left; i++) {
        if (kept < share * total) last = i;
        kept += weights[spare[i].id];
        if (spare[i].value < spare[last].value) weights[spare[i].id] = 0;
    }
}

/* Zeroes the weights below `least`, but never the largest. */
static void keep_from(float *weights, size_t count, double least) {
    float largest = 0;
    for (size_t i = 0; i < count; i++) largest = weights[i] > largest ? weights[i] : largest;
    for (size_t i = 0; i < count; i++)
        if (weights[i] < least && weights[i] < largest) weights[i] = 0;
}

static void cut_as_configured(const pippin_generation_config *config, float *weights, size_t count,
                              pippin_token_value *spare) {
    double epsilon = config->epsilon_cutoff, eta = config->eta_cutoff;
    if (config->typical_p < 1) keep_typical(weights, count, config->typical_p, spare);
    if (epsilon > 0 && epsilon < 1) keep_from(weights, count, epsilon * sum(weights, count));
    if (eta > 0 && eta < 1) {
        double total = sum(weights, count);
        keep_from(weights, count, total * fmin(eta, sqrt(eta) * exp(-entropy(weights, count, total))));
    }
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static double uniform(uint64_t seed, size_t position) {
    return (double)(mix(mix(seed) + (position + 1) * 0x9e3779b97f4a7c15u) >> 11) * 0x1p-53;
}

static size_t draw(const float *weights, size_t count, double fraction) {
    double target = fraction * sum(weights, count), passed = 0;
    size_t last = 0;
    for (size_t i = 0; i < count && passed <= target; i++) {
        passed += weights[i];
        if (weights[i] > 0) last = i;
    }
    return last;
}

static int32_t sample(pippin_sampler *sampler, const float *scores, float best, size_t position) {
    const pippin_generate_options *options = &sampler->options;
    float *weights = sampler->weights;
    pippin_token_value *ranked = sampler->ranked;
    size_t count = sampler->vocab_size, k = (size_t)options->top_k;
    bool limited = k && k < count;
    if (limited) {
        select_top(scores, count, ranked, k);
        for (size_t i = 0; i < k; i++) weights[i] = ranked[i].value;
        scores = weights;
        count = k;
    }
    exponentiate(sampler, scores, count, best, (float)(1 / fmax(options->temperature, 1e-30)));
    pippin_token_value *spare = ranked + (limited ? k : 0);
    if (options->top_p < 1) keep_nucleus(weights, count, options->top_p, spare);
    if (options->min_p > 0) keep_from(weights, count, options->min_p);
    if (sampler->config) cut_as_configured(sampler->config, weights, count, spare);
    size_t index = draw(weights, count, uniform(options->seed, position));
    return limited ? ranked[index].id : (int32_t)index;
}

pippin_status pippin_sampler_choose(pippin_sampler *sampler, const float *logits, size_t position, int32_t *out,
                                    pippin_error *err) {
    const float *scores = adjust(sampler, logits, position);
    size_t best = sampler->kernels->argmax(scores, sampler->vocab_size);
    if (best == SIZE_MAX || !isfinite(scores[best]))
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "the logits for position %zu %s", position,
                           best == SIZE_MAX   ? "hold a NaN"
                           : scores[best] > 0 ? "hold an infinity"
                                              : "allow no token");
    *out = sampler->options.temperature > 0 ? sample(sampler, scores, scores[best], position) : (int32_t)best;
    return PIPPIN_OK;
}

float pippin_sampler_logprobs(pippin_sampler *sampler, const float *logits, int32_t id, pippin_token_value *top,
                              size_t top_count) {
    float best = logits[sampler->kernels->argmax(logits, sampler->vocab_size)];
    exponentiate(sampler, logits, sampler->vocab_size, best, 1);
    double log_total = best + log(sum(sampler->weights, sampler->vocab_size));
    select_top(logits, sampler->vocab_size, top, top_count);
    for (size_t i = 0; i < top_count; i++) top[i].value = (float)(top[i].value - log_total);
    return (float)(logits[id] - log_total);
}
