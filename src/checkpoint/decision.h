/* A Decision 2.0 checkpoint as a graph, with the interface of its Core ML port. With attention only (Kai):
 *
 *   input_ids, position_ids [1, L]; mask [1, 1, L, L], additive; cand_idx, query_idx [N]; logits [N], fp32
 *
 * A hybrid backbone (Eos) adds prefix_length [1] to those when it is flexible. Its fixed functions are another matter:
 * see decision_hybrid.c. */
#ifndef PIPPIN_CHECKPOINT_DECISION_H
#define PIPPIN_CHECKPOINT_DECISION_H

#include "checkpoint/decision_config.h"
#include "graph/graph.h"

#define PIPPIN_ROPE_THETA_KEY "pippin.rope_theta" /* Metadata, where the caller has to supply cos and sin. */

enum { PIPPIN_DECISION_MAX_SLOTS = 4096, PIPPIN_DECISION_MAX_FUNCTIONS = 64 };
enum { PIPPIN_DECISION_BLOCK = 64 }; /* The tokens in a chunk of Eos's port. */

typedef struct {
    pippin_quantize quantize; /* Never the head; the embedding only with `fixed`. */
    bool fixed;               /* Functions of fixed sizes, for a package. Otherwise one flexible function, "main". */
    const char *functions;    /* With `fixed`: their names, such as "L256_N32,L512_N64". NULL: the published ones. */
} pippin_decision_options;

/* The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_decision_read(const char *folder, const pippin_decision_options *options, pippin_graph **out,
                                   pippin_error *err);

#endif
