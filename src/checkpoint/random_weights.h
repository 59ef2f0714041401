/* Made-up weights for a config, to measure speed with. Tensors of one kind are overlapping runs of the same numbers,
 * and matrices come quantised, so a model of any size costs little more than its packed copy. */
#ifndef PIPPIN_CHECKPOINT_RANDOM_WEIGHTS_H
#define PIPPIN_CHECKPOINT_RANDOM_WEIGHTS_H

#include "graph/builder.h"

typedef struct pippin_random_weights pippin_random_weights;

/* It lives in `graph`, as do the tensors. NULL when out of memory, as for the others. */
pippin_random_weights *pippin_random_weights_create(pippin_graph *graph);
/* A bf16 constant: ones for a vector that is no bias, and else small numbers. */
pippin_value *pippin_random_tensor(pippin_random_weights *random, const char *name, pippin_shape shape);
/* A matrix in the form that `quantize` gives. */
pippin_value *pippin_random_matrix(pippin_random_weights *random, pippin_builder *builder, int64_t rows,
                                   int64_t columns, pippin_quantize quantize);

#endif
