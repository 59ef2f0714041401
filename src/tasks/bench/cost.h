/* The least work that an op's call stands for. Only products with weights and attention are counted. */
#ifndef PIPPIN_TASKS_BENCH_COST_H
#define PIPPIN_TASKS_BENCH_COST_H

#include "runtime/runtime.h"

/* A multiply and an add are two operations. */
typedef struct {
    double int8_operations, int16_operations, fp32_operations;
    double bytes; /* Of weights, keys and values; activations are taken to be in a cache. */
} pippin_cost;

/* For a frame's observer. */
void pippin_cost_add_call(pippin_cost *cost, const pippin_frame *frame, const pippin_op_call *call);

#endif
