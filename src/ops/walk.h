/* Loops over tensors: on several threads when that pays, and with broadcasting worked out outside the inner loop. */
#ifndef PIPPIN_OPS_WALK_H
#define PIPPIN_OPS_WALK_H

#include "ops/operands.h"

typedef struct {
    const pippin_compute *compute; /* Has a pool only when the task is free to use it. */
    size_t begin, end;
    int thread;
} pippin_range;
typedef void pippin_range_task(const void *context, const pippin_range *range);

/* Shares out `count` items, each worth about `cost` simple operations. */
void pippin_parallel(const pippin_compute *compute, size_t count, size_t cost, pippin_range_task *task,
                     const void *context);
/* The last step of a row-wise op's `run`: shares out the rows of `tensor`, each made of its last `inner_axes`. The
 * task's context is the call. */
pippin_status pippin_parallel_rows(const pippin_op_call *call, const pippin_tensor *tensor, int inner_axes,
                                   pippin_range_task *task);

/* Elements between neighbours along each axis. */
typedef struct {
    size_t of[PIPPIN_MAX_RANK];
} pippin_strides;

/* Of a dense operand, aligned from the right with `rank` axes; 0 where it is broadcast. */
pippin_strides pippin_broadcast_strides(const pippin_shape *operand, int rank);
/* Where the element at `position` of `shape` lies in an operand. */
size_t pippin_strided_offset(const pippin_shape *shape, const pippin_strides *strides, size_t position);

enum { PIPPIN_MAX_WALKED = 3 };

/* `count` neighbouring elements of the result, from `position`, and where each operand has them. */
typedef struct {
    size_t position, count;
    size_t offset[PIPPIN_MAX_WALKED], step[PIPPIN_MAX_WALKED];
} pippin_span;
typedef void pippin_span_visitor(const void *context, const pippin_span *span);

/* Covers a result with spans that are as long as the operands allow, in any order. */
void pippin_walk(const pippin_compute *compute, const pippin_shape *shape, const pippin_strides *strides, int operands,
                 pippin_span_visitor *visit, const void *context);

/* For an op whose first `operands` are broadcast to its result, so that every step is 0 or 1. */
pippin_status pippin_broadcast_operands(const pippin_op_call *call, int operands, pippin_shape *out);
void pippin_walk_operands(const pippin_op_call *call, int operands, pippin_span_visitor *visit, const void *context);

/* Axis i of `to` is axis `order[i]` of `from`, which has `shape`. */
void pippin_permute(const pippin_compute *compute, const pippin_shape *shape, const int *order, const void *from,
                    void *to);

#endif
