/* From the logits of a block to its tokens. DFlash takes each row's likeliest. DFlash 2 and DSpark go from left to
 * right, and add to each row a bias that depends on the token before. */
#ifndef PIPPIN_DRAFTERS_SELECTOR_H
#define PIPPIN_DRAFTERS_SELECTOR_H

#include "checkpoint/drafter.h"
#include "drafters/head.h"

/* After pippin_heads_project, for the same `hidden` rows. `frame` is of the selector's function, or NULL without one.
 */
pippin_status pippin_select_tokens(const pippin_drafter_config *config, pippin_frame *frame, const float *hidden,
                                   pippin_draft *draft, pippin_error *err);

#endif
