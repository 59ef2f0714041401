/* The values of a tensor that cannot be used where it lies: dequantised, with its adapter merged, and row-major. */
#ifndef PIPPIN_CHECKPOINT_COMPUTED_H
#define PIPPIN_CHECKPOINT_COMPUTED_H

#include "checkpoint/tensors.h"
#include "kernels/kernels.h"

bool pippin_tensor_needs_computing(const pippin_checkpoint_tensor *tensor);
/* Gives `value`, a constant of `graph` with the tensor's shape, its type and data. The bits depend neither on the
 * kernels nor on the threads. */
pippin_status pippin_tensor_compute(const pippin_compute *compute, const pippin_checkpoint_tensor *tensor,
                                    pippin_graph *graph, pippin_value *value, pippin_error *err);

#endif
