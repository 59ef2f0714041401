/* Between the builders of a decision model: its backbones and its head. */
#ifndef PIPPIN_CHECKPOINT_DECISION_PARTS_H
#define PIPPIN_CHECKPOINT_DECISION_PARTS_H

#include "checkpoint/backbone.h"
#include "checkpoint/decision.h"

/* What a kind of backbone builds its functions from. */
typedef struct {
    const pippin_decision_config *config;
    const pippin_decision_options *options;
    pippin_backbone *backbone;
    pippin_checkpoint *head;
} pippin_decision_parts;

/* The sizes in a function's name. `letters` "LN" takes "L256_N32". False for any other form, or a size of 0. */
bool pippin_decision_sizes(const char *name, const char *letters, int32_t *sizes);

pippin_value *pippin_decision_embed(const pippin_decision_parts *parts, pippin_value *ids);
/* Adds the inputs cand_idx and query_idx, which index the normalised states `hidden` [1, tokens, width] from
 * `first_row` on, and the output logits. 0 `slots` makes their size flexible. Failure is kept in the backbone. */
void pippin_decision_head(const pippin_decision_parts *parts, pippin_value *hidden, int32_t first_row, int32_t slots);

/* Fills the builder's current function, whose name is like "S128_C256_N32". */
pippin_status pippin_decision_build_segmented(const pippin_decision_parts *parts, const char *name);

#endif
