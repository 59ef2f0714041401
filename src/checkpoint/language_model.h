/* A language model's checkpoint as a graph, with the interface that a package of it would have.
 *
 *   stateful    inputIds [1, Q], causalMask [1, 1, Q, E]; states keyCache, valueCache [L, 1, H, C, D];
 *               logits [1, Q, V]. The tokens take the positions E - Q up to E, and see no later one, whatever
 *               the mask says. It may also have one row for all. Sliding layers with heads of other sizes have the
 *               states keySlidingCache and valueSlidingCache.
 *   hybrid      the same, with caches for the attention layers only. Each recurrent layer i adds the input
 *               conv_state_i, a Gated DeltaNet also rec_state_i, and for each an output with new_ before its name.
 *   split       the functions infer and prefill of conventions/anemll.h, each the whole model up to its logits.
 *   stateless   input_ids, attention_mask [1, C], cache_position [C]; logits [1, C, V].
 *
 * With an MTP head, a last function has that; see PIPPIN_MTP_FUNCTION. */
#ifndef PIPPIN_CHECKPOINT_LANGUAGE_MODEL_H
#define PIPPIN_CHECKPOINT_LANGUAGE_MODEL_H

#include "checkpoint/families/config.h"
#include "graph/graph.h"

#define PIPPIN_SKIPPED_KEY "pippin.skipped_tensors" /* Metadata: the groups of tensors that were left out. */

enum {
    PIPPIN_DEFAULT_HYBRID_BLOCK = 64,
    PIPPIN_DEFAULT_CONTEXT = 8192,
    PIPPIN_DEFAULT_STATELESS_CONTEXT = 256,
    PIPPIN_DEFAULT_QUERY_LENGTH = 512,
    PIPPIN_MAX_CONTEXT = 1 << 20,
    PIPPIN_MAX_STATELESS_CONTEXT = 1 << 13
};

typedef enum { PIPPIN_MTP_SKIPPED, PIPPIN_MTP_IF_ANY, PIPPIN_MTP_NEEDED } pippin_mtp_use;

typedef struct {
    pippin_quantize quantize;
    int32_t context;          /* C. 0: the default above, or the config's max_position_embeddings if that is less. */
    int32_t max_query_length; /* The most Q, cut down to C. 0: the default above. */
    bool stateless;
    /* For a package of a stateful hybrid, since MIL needs a fixed Q for the delta rule: the functions are "prefill",
     * with the most Q, and "decode", with 1. Both take valid_length [1], and the caches get Q - 1 slots more. */
    bool fixed;
    bool split; /* That convention, for a model without a pippin_split_obstacle. Q is fixed, and so is the mask. */
    const char *base;    /* Of an adapter alone. NULL: the folder that it names. */
    int threads;         /* For dequantising and merging. */
    bool random_weights; /* Only the config is read, and `folder` may be that file itself. */
    bool int8_cache;     /* For running only: such a graph cannot be lowered to MIL. */
    pippin_mtp_use mtp;  /* Not if `stateless` or `split`. */
} pippin_checkpoint_options;

/* Why the convention "split" cannot hold a model, or NULL. */
const char *pippin_split_obstacle(const pippin_model_config *config);

/* Unless `fixed` or `split`, the graph's one function is "main". The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_checkpoint_read(const char *folder, const pippin_checkpoint_options *options, pippin_graph **out,
                                     pippin_error *err);

#endif
