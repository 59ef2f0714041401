/* The passes that passes/optimize.c runs in order. */
#ifndef PIPPIN_PASSES_PASSES_H
#define PIPPIN_PASSES_PASSES_H

#include "ops/op.h"

typedef pippin_status pippin_pass(pippin_graph *graph, pippin_function *function, pippin_error *err);

/* Removes nodes that change no state and that nothing reads. */
pippin_pass pippin_remove_dead;
/* Keeps one of each set of nodes that compute the same. */
pippin_pass pippin_merge_equal;
/* Gives each idea one spelling: no casts between floats, no doubled layouts, no zero biases, and weights in `linear`.
 */
pippin_pass pippin_canonicalize;
/* Only its rule for 1x1 convolutions, which moves no rounding, and keeps their weights compressed. */
pippin_pass pippin_pointwise_as_linear;
/* Makes reading and writing a slice of a state cost what the slice costs. */
pippin_pass pippin_states_in_place;
/* Finds the composites that we lowered ourselves and that have no pattern. It needs the ops as they were written. */
pippin_pass pippin_fuse_regions;
/* Finds the other composites. */
pippin_pass pippin_fuse;
/* Joins `linear` nodes that read one value. */
pippin_pass pippin_group_linears;
/* Spells the composites in MIL ops that are safe in true fp16, but for `constexpr_quantize`, which stands for data. */
pippin_pass pippin_lower;

/* A copy of a function after a first round of fusion, to translate. `*out` is NULL where patterns do not apply. */
pippin_status pippin_fused_copy(pippin_graph *graph, const pippin_function *function, pippin_function **out,
                                pippin_error *err);

#endif
