/* Ops that treat the elements along some axes of their first operand, a lane, as a whole. Lanes are made contiguous
 * first, so such an op is written for one plain vector. */
#ifndef PIPPIN_OPS_LANES_H
#define PIPPIN_OPS_LANES_H

#include "ops/operands.h"

enum { PIPPIN_MAX_LANE_RESULTS = 2 };

typedef struct {
    const pippin_op_call *call;
    const void *in;
    size_t size, result_size;
    void *out[PIPPIN_MAX_LANE_RESULTS];
    void *work;
} pippin_lane;

typedef struct {
    unsigned axes;      /* A bit for each. */
    size_t result_size; /* What a lane becomes in each result; at most its size, or 1. */
    size_t work_size;   /* Bytes that `visit` needs. */
    void (*visit)(const pippin_lane *lane);
} pippin_lanes;

size_t pippin_lane_size(const pippin_shape *shape, unsigned axes);
/* The set of the one axis that a parameter names, or else `fallback`. */
pippin_status pippin_lane_axis(const pippin_op_call *call, int param, int fallback, unsigned *out);

/* An op's `variant`, for the two functions below. `plan` checks the operands and describes the lanes. */
typedef struct {
    pippin_status (*plan)(const pippin_op_call *call, pippin_lanes *out);
    /* Sets the results' shapes; NULL for one result like the operand. */
    pippin_status (*results)(pippin_op_call *call, const pippin_lanes *lanes);
    int kind; /* For ops that share these functions. */
} pippin_lane_op;

pippin_status pippin_lanes_infer(pippin_op_call *call);
pippin_status pippin_lanes_run(pippin_op_call *call);

/* The fields of such an op's definition, from those of its pippin_lane_op. */
#define PIPPIN_LANE_OP(...)                                                                                            \
    .variant = &(const pippin_lane_op){__VA_ARGS__}, .infer = pippin_lanes_infer, .run = pippin_lanes_run

#endif
