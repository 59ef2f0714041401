/* The inside of a scheduler. scheduler.c runs the generations, and turns.c shares the processor with decisions. */
#ifndef PIPPIN_TASKS_GENERATE_SCHEDULER_H
#define PIPPIN_TASKS_GENERATE_SCHEDULER_H

#include <stdatomic.h>

#include "base/gate.h"
#include "pippin/schedule.h"

typedef struct {
    pippin_gate processor;
    double ends, overrun; /* Of the turn, and of the one before. For whoever has it. */
    pippin_gate decisions, large_requests, long_passes;
} pippin_turns;

struct pippin_scheduler {
    size_t parallel, max_bytes;
    pippin_cache *cache;
    pippin_turns turns;
    pthread_t thread;
    atomic_size_t sessions, working_bytes, steps, pauses;
    atomic_bool may_admit; /* Something has changed since the last try. */

    /* For its own thread. */
    struct pippin_scheduled *jobs; /* Oldest first. */
    pippin_session *idle[PIPPIN_MAX_PARALLEL];
    size_t idle_count, rounds;

    pthread_mutex_t lock; /* For the rest. */
    pthread_cond_t work;
    struct pippin_scheduled *arrivals;
    bool exiting;
};

void pippin_turns_init(pippin_turns *turns, size_t parallel);
void pippin_turn_take(pippin_turns *turns);
void pippin_turn_end(pippin_turns *turns);
/* Once the turn has lasted long enough, lets everyone who waits have theirs, and returns true. */
bool pippin_turn_share(pippin_turns *turns);

#endif
