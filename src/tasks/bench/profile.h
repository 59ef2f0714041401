/* Where the time of some calls went, by kind of op. A zeroed profile is empty. */
#ifndef PIPPIN_TASKS_BENCH_PROFILE_H
#define PIPPIN_TASKS_BENCH_PROFILE_H

#include "runtime/runtime.h"
#include "tasks/bench/limits.h"

typedef struct {
    pippin_frame *frame;
    pippin_buffer ops;
    double seconds; /* Of the calls and all between them. */
} pippin_profile;

void pippin_profile_start(pippin_profile *profile, pippin_frame *frame);
pippin_status pippin_profile_stop(pippin_profile *profile, double seconds, pippin_error *err);
/* `limits` may be NULL. */
void pippin_profile_put(pippin_json_writer *json, const char *key, const pippin_profile *profile,
                        const pippin_limits *limits);
void pippin_profile_free(pippin_profile *profile);

#endif
