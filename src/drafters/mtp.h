/* Multi-token prediction: one more layer, published with its model. From the model's final hidden state at a position
 * and the token after that, it predicts the next token, and a hidden state with which to go on. */
#ifndef PIPPIN_DRAFTERS_MTP_H
#define PIPPIN_DRAFTERS_MTP_H

#include "drafters/drafter.h"

bool pippin_has_mtp(const pippin_draft_target *target);
/* For a target that has one. The caller closes `*out`, unless it is NULL, whatever the result. */
pippin_status pippin_mtp_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err);

#endif
