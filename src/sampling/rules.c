#include "sampling/rules.h"

#include <float.h>
#include <math.h>
#include <string.h>

bool pippin_rules_exist(const pippin_generation_config *config) {
    return config->sequence_bias.count || config->bad_words_ids.count || config->no_repeat_ngram_size ||
           config->encoder_no_repeat_ngram_size || config->min_length || config->min_new_tokens ||
           config->forced_bos_token_id.count || config->forced_eos_token_id.count || config->suppress_tokens.count ||
           config->begin_suppress_tokens.count || config->exponential_decay_length_penalty.factor > 0;
}

static bool ends_with(const pippin_history *history, const int32_t *ids, size_t count) {
    return count <= history->count && !memcmp(history->tokens + history->count - count, ids, count * sizeof *ids);
}

static void add_biases(pippin_sequence_biases biases, const pippin_history *history, float *scores) {
    for (size_t i = 0; i < biases.count; i++) {
        pippin_token_list tokens = biases.items[i].tokens;
        if (ends_with(history, tokens.ids, tokens.count - 1))
            scores[tokens.ids[tokens.count - 1]] += biases.items[i].bias;
    }
}

void pippin_rules_bias(const pippin_generation_config *config, const pippin_history *history, float *scores) {
    add_biases(config->sequence_bias, history, scores);
    add_biases(config->bad_words_ids, history, scores);
}

/* Bans each token that would repeat an n-gram of the first `within` tokens. */
static void ban_repeats(const pippin_history *history, size_t n, size_t within, float *scores) {
    for (size_t start = 0; n && start + n <= within; start++)
        if (ends_with(history, history->tokens + start, n - 1)) scores[history->tokens[start + n - 1]] = -INFINITY;
}

static void ban(pippin_token_list tokens, float *scores) {
    for (size_t i = 0; i < tokens.count; i++) scores[tokens.ids[i]] = -INFINITY;
}

static void force(pippin_token_list tokens, float *scores, size_t vocab_size) {
    for (size_t id = 0; tokens.count && id < vocab_size; id++) scores[id] = -INFINITY;
    for (size_t i = 0; i < tokens.count; i++) scores[tokens.ids[i]] = 0;
}

static void steer_length(const pippin_generation_config *config, const pippin_history *history, float *scores,
                         size_t vocab_size) {
    size_t answered = history->count - history->prompt_count;
    bool too_short = history->count < (size_t)config->min_length || answered < (size_t)config->min_new_tokens;
    struct pippin_length_penalty penalty = config->exponential_decay_length_penalty;
    double excess = penalty.factor > 0 ? (double)answered - penalty.start : 0;
    for (size_t i = 0; i < config->stops.count; i++) {
        if ((size_t)config->stops.ids[i] >= vocab_size) continue;
        float *score = &scores[config->stops.ids[i]];
        if (too_short) *score = -INFINITY;
        if (excess <= 0 || !isfinite(*score)) continue;
        double raised = *score + fabsf(*score) * (fmin(pow(penalty.factor, excess), FLT_MAX) - 1);
        *score = (float)fmax(fmin(raised, FLT_MAX), -FLT_MAX);
    }
}

void pippin_rules_restrict(const pippin_generation_config *config, const pippin_history *history, float *scores,
                           size_t vocab_size) {
    ban_repeats(history, (size_t)config->no_repeat_ngram_size, history->count, scores);
    ban_repeats(history, (size_t)config->encoder_no_repeat_ngram_size, history->prompt_count, scores);
    steer_length(config, history, scores, vocab_size);
    if (history->count == 1) force(config->forced_bos_token_id, scores, vocab_size);
    if (history->count + 1 == history->max_count) force(config->forced_eos_token_id, scores, vocab_size);
    ban(config->suppress_tokens, scores);
    bool first_is_forced = history->prompt_count == 1 && config->forced_bos_token_id.count;
    if (history->count == history->prompt_count + first_is_forced) ban(config->begin_suppress_tokens, scores);
}
