/* Making up parts of graphs, and running graphs. Whatever is made here could have been read from a package. */
#ifndef PIPPIN_FUZZ_GRAPHS_H
#define PIPPIN_FUZZ_GRAPHS_H

#include "fuzz.h"
#include "ops/op.h"

const pippin_op_def *fuzz_pick_op(pippin_bytes *input); /* By a name, so stored cases outlive new ops. */
int32_t fuzz_pick_integer(pippin_bytes *input);         /* Mostly small, sometimes extreme. */
int64_t fuzz_pick_size(pippin_bytes *input);
pippin_shape fuzz_pick_shape(pippin_bytes *input);
pippin_dtype fuzz_pick_dtype(pippin_bytes *input, unsigned param_flags);
/* Its first elements are picked, and the rest repeat them. NULL when it would be large. */
pippin_value *fuzz_pick_constant(pippin_bytes *input, pippin_builder *builder, pippin_type type);
void fuzz_set_element(pippin_dtype dtype, void *data, size_t index, int32_t value);

enum { FUZZ_NO_PASSES = 3 }; /* Bits of `choices`. */
/* Optimises, compiles and runs a function, in a way that `choices` picks. True when it ran. */
bool fuzz_run_function(pippin_graph *graph, pippin_function *function, uint8_t choices);

#endif
