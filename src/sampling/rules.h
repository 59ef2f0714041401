/* What a generation config does to the logits, given the text so far: transformers' logits processors, in its order.
 * They keep no state, so a position gets the same scores whether it is decoded alone or verified in a block. */
#ifndef PIPPIN_SAMPLING_RULES_H
#define PIPPIN_SAMPLING_RULES_H

#include "sampling/generation_config.h"

typedef struct {
    const int32_t *tokens; /* The prompt, then the output. */
    size_t prompt_count, count;
    size_t max_count; /* What `count` is when the request reaches its limit. */
} pippin_history;

/* Whether the next two can change a score. */
bool pippin_rules_exist(const pippin_generation_config *config);
/* Before the penalties. */
void pippin_rules_bias(const pippin_generation_config *config, const pippin_history *history, float *scores);
/* After them: banned and forced tokens, and the pull on the answer's length. */
void pippin_rules_restrict(const pippin_generation_config *config, const pippin_history *history, float *scores,
                           size_t vocab_size);

#endif
