/* A language model's checkpoint as a graph, with the interface that a package of it would have.
 *
 *   stateful    inputIds [1, Q], causalMask [1, 1, Q, E]; states keyCache, valueCache [L, 1, H, C, D];
 *               logits [1, Q, V]. The tokens take the positions E - Q up to E.
 *   stateless   input_ids, attention_mask [1, C], cache_position [C]; logits [1, C, V]. */
#ifndef PIPPIN_MODELS_DECODER_H
#define PIPPIN_MODELS_DECODER_H

#include "graph/graph.h"

enum {
    PIPPIN_DEFAULT_CONTEXT = 8192,
    PIPPIN_DEFAULT_STATELESS_CONTEXT = 256,
    PIPPIN_DEFAULT_QUERY_LENGTH = 512,
    PIPPIN_MAX_CONTEXT = 1 << 20,
    PIPPIN_MAX_STATELESS_CONTEXT = 1 << 13
};

typedef struct {
    pippin_quantize quantize;
    int32_t context;          /* C. 0: the default above, or the config's max_position_embeddings if that is less. */
    int32_t max_query_length; /* The most Q, cut down to C. 0: the default above. */
    bool stateless;
} pippin_checkpoint_options;

/* The graph's one function is "main". The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_checkpoint_read(const char *folder, const pippin_checkpoint_options *options, pippin_graph **out,
                                     pippin_error *err);

#endif
