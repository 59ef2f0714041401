/* The composites: what model builders emit, and what fusion finds again in other people's graphs.
 * Activations are token-major throughout, [batch, tokens, heads, size], so a token's row is contiguous. */
#ifndef PIPPIN_OPS_COMPOSITES_H
#define PIPPIN_OPS_COMPOSITES_H

#include "graph/builder.h"

/* A matrix of plain floats as it is after quantising. The result is declared fp16. */
pippin_value *pippin_build_quantized(pippin_builder *builder, pippin_value *matrix, pippin_quantize format);
/* Changes the format of a node that it made, and leaves any other alone. */
void pippin_mark_quantized(pippin_builder *builder, pippin_node *node, pippin_quantize format);

/* Parting and joining along the last axis. Unlike MIL's ops these are row-wise, so demand passes through. */
pippin_value *pippin_build_columns(pippin_builder *builder, pippin_value *x, int32_t begin, int32_t end);
pippin_value *pippin_build_joined_columns(pippin_builder *builder, pippin_value *x, pippin_value *y);

/* `linear` for the outputs in some panels of the weight's rows, which int32 `panels` lists in rising order. */
pippin_value *pippin_build_panel_linear(pippin_builder *builder, pippin_value *x, pippin_value *weight,
                                        pippin_value *panels);

/* Over the last axis. `gain` may be NULL. */
pippin_value *pippin_build_rms_norm(pippin_builder *builder, pippin_value *x, pippin_value *gain, float epsilon);

typedef struct {
    pippin_value *cos, *sin; /* [1, tokens, 1, R], the R/2 angles twice over. */
} pippin_rotation;

/* From int32 `positions` [1, tokens], all below `limit`, and constant fp32 `frequencies` [R/2]. Both results are
 * multiplied by `amplitude`. */
pippin_rotation pippin_build_rotation(pippin_builder *builder, pippin_value *positions, pippin_value *frequencies,
                                      float amplitude, int32_t limit);
/* RoPE: rotates the first R elements of each head. */
pippin_value *pippin_build_rope(pippin_builder *builder, pippin_value *x, pippin_rotation rotation);

/* An additive `mask` [1, 1, tokens or 1, keys] that also blocks the keys after each token's entry of `positions`. With
 * a `window`, an int32 scalar that may be NULL, it leaves only that many, the token's own included. */
pippin_value *pippin_build_causal_mask(pippin_builder *builder, pippin_value *mask, pippin_value *positions,
                                       pippin_value *window);

/* Key heads may be fewer than query heads (GQA). `mask` is additive, [1, 1, tokens, keys], and may be NULL. The result
 * has the query's shape. */
pippin_value *pippin_build_attention(pippin_builder *builder, pippin_value *query, pippin_value *key,
                                     pippin_value *value, pippin_value *mask, float scale);

/* One layer's part of the KV cache, a state [..., heads, slots, size]; `layer` counts through the leading axes. */
typedef struct {
    pippin_value *state;
    int32_t layer;
} pippin_cache_layer;

/* The last axis of such a state, which is fp16, fp32, or int8 for quantised rows with their scales. */
size_t pippin_cache_row_size(pippin_dtype dtype, size_t head_size);

/* Stores `x` in the slots from `begin` up to `end`, both int32 scalars. */
void pippin_build_cache_write(pippin_builder *builder, pippin_cache_layer cache, pippin_value *x, pippin_value *begin,
                              pippin_value *end);
/* Attention over the first `length` slots, read in place; NULL means all. */
pippin_value *pippin_build_cached_attention(pippin_builder *builder, pippin_value *query, pippin_cache_layer keys,
                                            pippin_cache_layer values, pippin_value *length, pippin_value *mask,
                                            float scale);

/* GELU in the `mode` that MIL's op takes, or SiLU where that is NULL. */
pippin_value *pippin_build_activation(pippin_builder *builder, pippin_value *x, pippin_value *mode);
/* SwiGLU or GeGLU: down(activation(gate(x)) * up(x)), without biases. */
pippin_value *pippin_build_gated_mlp(pippin_builder *builder, pippin_value *x, pippin_value *gate, pippin_value *up,
                                     pippin_value *down, pippin_value *mode);

/* Its results are `history` [1, H, width] followed by `x` [1, tokens, width], and the next history: the H rows that
 * end with the first `length` of `x`. That is int32 [1], or NULL for all. */
pippin_node *pippin_build_delay_line(pippin_builder *builder, pippin_value *x, pippin_value *history,
                                     pippin_value *length);

/* A Gated DeltaNet layer between its projections; kernels/delta.h gives the shapes and their meaning. Rows and states
 * have a leading axis of 1. Weights and states are fp32. */
typedef struct {
    pippin_value *x, *a, *b, *gate;
    pippin_value *taps, *rates, *biases, *gain, *epsilon;
    int32_t key_heads;
    pippin_value *history, *state; /* Both NULL for zeros. */
    pippin_value *length;          /* int32 [1]; NULL when the prefix has no padding. */
    pippin_value *prefix, *starts; /* An int32 and int32 [1, tokens]; both NULL when there are no branches. */
} pippin_delta_operands;

/* Its results are rows like the gate's, and the history and the state after the prefix. */
pippin_node *pippin_build_gated_delta(pippin_builder *builder, const pippin_delta_operands *in);

#endif
