/* Shares an op's rows among the threads. */
#ifndef PIPPIN_OPS_COMPOSITE_ROWS_H
#define PIPPIN_OPS_COMPOSITE_ROWS_H

#include "ops/op.h"

/* Calls `work` on ranges that cover the rows of `tensor`, each made of its last `inner_axes`. */
void pippin_for_rows(const pippin_op_call *call, const pippin_tensor *tensor, int inner_axes,
                     void (*work)(const pippin_op_call *call, size_t begin, size_t end));

#endif
