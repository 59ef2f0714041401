/* Models for the Neural Engine rotate and attend head by head, and join the results. Those are fused into one op. */
#ifndef PIPPIN_OPS_COMPOSITE_HEADS_H
#define PIPPIN_OPS_COMPOSITE_HEADS_H

#include "graph/builder.h"

enum { PIPPIN_MAX_JOINED_HEADS = 256 };

/* Vectors of one size, each a head of one token. */
typedef struct {
    pippin_value *items[PIPPIN_MAX_JOINED_HEADS];
    int64_t count, size;
} pippin_heads;

/* The results of `op` that a concat puts one after the other. */
bool pippin_match_heads(const pippin_node *concat, const char *op, pippin_heads *out);
/* All of them as [1, 1, heads, size], with one rotation if each had the same. */
pippin_value *pippin_build_joined_heads(pippin_builder *builder, const pippin_heads *heads);

#endif
