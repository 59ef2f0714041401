/* Between the files of attention and its cache. */
#ifndef PIPPIN_OPS_COMPOSITE_ATTENTION_H
#define PIPPIN_OPS_COMPOSITE_ATTENTION_H

#include "kernels/attention.h"
#include "ops/composites.h"
#include "ops/op.h"

void pippin_attention_fuse(pippin_builder *builder, pippin_node *node);
void pippin_attention_lower(pippin_builder *builder, pippin_node *node);

/* The kernels trust these bits to lie within the mask, so the operand `scanned` must come from nowhere else.
 * `positions` and `window` may be NULL. */
pippin_value *pippin_build_mask_scan(pippin_builder *builder, pippin_value *mask, pippin_value *positions,
                                     pippin_value *window);

/* MIL's attention is head-major, [batch, heads, tokens, size]. This swaps the two middle axes, either way. */
pippin_value *pippin_build_swapped(pippin_builder *builder, pippin_value *x);
/* The same, but undoing the swap that made `x` where there was one, also through rotations and norms. */
pippin_value *pippin_build_token_major(pippin_builder *builder, pippin_value *x);

/* Whether a head-major value is the first `length` slots (NULL: all) of a cache that still holds them at `now`. */
bool pippin_match_cache_read(pippin_builder *builder, const pippin_value *value, const pippin_node *now,
                             pippin_cache_layer *cache, pippin_value **length);
/* Those slots in MIL ops, head-major. */
pippin_value *pippin_build_cache_read(pippin_builder *builder, pippin_cache_layer cache, pippin_value *length);
/* The operand `name` of either kind of attention in MIL ops, head-major. `layer_name` is that of its cache's layer. */
pippin_value *pippin_build_attended(pippin_builder *builder, const pippin_node *node, const char *name,
                                    const char *layer_name);

typedef struct {
    size_t heads, slots, size;
    size_t first, head_stride; /* In elements: where the layer starts in the state, or in each of its pages. */
} pippin_cache_layout;

/* Checks a state and a layer number, given as the call's parameters. */
pippin_status pippin_cache_locate(const pippin_op_call *call, int state, int layer, pippin_cache_layout *out);
/* A bound of a slice of the slots, wrapped and clamped as slice_by_index does. */
size_t pippin_cache_bound(const pippin_cache_layout *layout, int32_t bound);
/* The first slot that a `cache_write` fills, checked against those that its pages allow. */
pippin_status pippin_cache_write_begin(const pippin_op_call *call, size_t *out);
/* The sizes of an attention's call, without its pointers. */
pippin_status pippin_attention_measure(const pippin_op_call *call, pippin_attention *out);

#endif
