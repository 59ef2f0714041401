/* The part of a tensor that slice_by_index, slice_update and their in-place forms name. */
#ifndef PIPPIN_OPS_SLICE_H
#define PIPPIN_OPS_SLICE_H

#include "ops/op.h"

/* For each axis of the sliced tensor, `count` elements from `begin`, `step` apart. All of them exist. */
typedef struct {
    int64_t begin[PIPPIN_MAX_RANK], count[PIPPIN_MAX_RANK], step[PIPPIN_MAX_RANK];
    pippin_shape shape; /* After squeezing. */
} pippin_slice;

/* clang-format off */
#define PIPPIN_SLICE_PARAMS                                                         \
    {"begin", PIPPIN_PARAM_INT | PIPPIN_PARAM_EARLY},                               \
    {"end", PIPPIN_PARAM_INT | PIPPIN_PARAM_EARLY},                                 \
    {"stride", PIPPIN_PARAM_INT | PIPPIN_PARAM_EARLY | PIPPIN_PARAM_OPTIONAL},      \
    {"begin_mask", PIPPIN_PARAM_BOOL | PIPPIN_PARAM_EARLY | PIPPIN_PARAM_OPTIONAL}, \
    {"end_mask", PIPPIN_PARAM_BOOL | PIPPIN_PARAM_EARLY | PIPPIN_PARAM_OPTIONAL},   \
    {"squeeze_mask", PIPPIN_PARAM_BOOL | PIPPIN_PARAM_EARLY | PIPPIN_PARAM_OPTIONAL}
/* clang-format on */

/* `bounds` are the operands of PIPPIN_SLICE_PARAMS, of which the last four may be NULL. They wrap and clamp as in
 * NumPy. An axis with fewer than two elements gets a step of 1. */
pippin_status pippin_slice_resolve(const pippin_shape *x, const pippin_tensor *const bounds[6], pippin_slice *out,
                                   pippin_error *err);

/* Visits, in the slice's order, runs of elements that are contiguous both in `x` and in the slice. */
void pippin_slice_walk(const pippin_shape *x, const pippin_slice *slice,
                       void (*visit)(void *context, size_t offset_in_x, size_t offset_in_slice, size_t count),
                       void *context);

#endif
