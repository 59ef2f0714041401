/* The interface of an encoder: one text of T tokens a call, with no padding and so no mask. */
#ifndef PIPPIN_CONVENTIONS_ENCODER_H
#define PIPPIN_CONVENTIONS_ENCODER_H

#include "conventions/convention.h"

#define PIPPIN_ENCODER_TOKENS "input_ids"            /* int32 [1, T], with the tokenizer's special tokens. */
#define PIPPIN_ENCODER_PROMPT_LENGTH "prompt_length" /* int32 [1], where pooling leaves so many first tokens out. */
#define PIPPIN_ENCODER_EMBEDDING "embedding"         /* fp32 [1, D]. A head adds PIPPIN_LOGITS, fp32 [1, N]. */

/* The metadata that marks an encoder, and holds what its host has to do, as JSON:
 * {prompts: {name: text or null}, default_prompt, lower_case, truncates_start, normalized} */
#define PIPPIN_ENCODER_KEY "pippin.encoder"

#endif
