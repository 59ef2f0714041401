/* How fast this machine reads memory and multiplies, with one level's instructions on all the pool's threads. */
#ifndef PIPPIN_TASKS_BENCH_LIMITS_H
#define PIPPIN_TASKS_BENCH_LIMITS_H

#include "base/json.h"
#include "kernels/kernels.h"

enum { PIPPIN_STREAM_TRIALS = 4 };

/* Per second. */
typedef struct {
    double bytes_by_streams[PIPPIN_STREAM_TRIALS]; /* With 1, 2, 4 and 8 streams a thread. */
    double bytes, int8_operations, fp32_operations;
} pippin_limits;

pippin_status pippin_limits_measure(const pippin_compute *compute, pippin_limits *out, pippin_error *err);
/* As members of the open object. */
void pippin_limits_put(pippin_json_writer *json, const pippin_compute *compute, const pippin_limits *limits);

#endif
