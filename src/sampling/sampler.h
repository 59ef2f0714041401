/* From a row of logits to a token: biases, penalties, bans, temperature, then the cuts from top-k to eta. */
#ifndef PIPPIN_SAMPLING_SAMPLER_H
#define PIPPIN_SAMPLING_SAMPLER_H

#include "base/buffer.h"
#include "kernels/vector.h"
#include "pippin/generate.h"
#include "sampling/rules.h"

/* Start from `{.kernels = ..., .vocab_size = ...}`. Only `start` allocates. */
typedef struct {
    const pippin_vector_kernels *kernels;
    size_t vocab_size;
    const pippin_generation_config *config; /* For what options cannot say; may be NULL. */
    const int32_t *tokens;                  /* With a config: the caller's prompt and output, up to each position. */
    uint32_t *allowed;                      /* The caller's: a bit for each id that may be chosen, or NULL for all. */
    size_t prompt_count;
    pippin_generate_options options; /* Its pointers are not kept. */
    pippin_buffer bias;              /* Of pippin_token_value. */
    float *weights;
    pippin_token_value *ranked;
    uint32_t *uses; /* Per id: 0 when unseen, else one more than its count in the output. */
    int32_t *seen;  /* The ids whose `uses` are not 0. */
    size_t seen_count;
} pippin_sampler;

/* Checks the options, in which no PIPPIN_MODEL_DEFAULT is left. The prompt's ids are below `vocab_size`. */
pippin_status pippin_sampler_start(pippin_sampler *sampler, const pippin_generate_options *options,
                                   const int32_t *prompt, size_t count, pippin_error *err);
void pippin_sampler_free(pippin_sampler *sampler);
/* What it holds once started. */
size_t pippin_sampler_bytes(const pippin_sampler *sampler);

/* The token for `position`. The random draw depends on the seed and the position alone, so a position may be sampled
 * again, or ahead of time, with the same result. PIPPIN_ERR_NUMERIC for a NaN, or when no logit is usable. */
pippin_status pippin_sampler_choose(pippin_sampler *sampler, const float *logits, size_t position, int32_t *out,
                                    pippin_error *err);
/* Counts an output token for the penalties. */
void pippin_sampler_accept(pippin_sampler *sampler, int32_t id);

/* The log-probability of `id` under logits that `choose` accepted, and the `top_count` likeliest tokens with theirs. */
float pippin_sampler_logprobs(pippin_sampler *sampler, const float *logits, int32_t id, pippin_token_value *top,
                              size_t top_count);

#endif
