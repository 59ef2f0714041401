/* The sessions and deciders of all models, kept between requests for their caches, within a bound on memory.
 * For the scheduler's thread only. */
#ifndef PIPPIN_SERVER_SLOTS_H
#define PIPPIN_SERVER_SLOTS_H

#include "request.h"

typedef struct {
    const pippin_served *served; /* NULL: vacant. */
    pippin_session *session;
    pippin_conversation held; /* That of its last request. */
    int32_t *tokens;          /* Room for those. */
    bool busy;
    uint64_t last_use;
} pippin_slot;

typedef struct {
    const pippin_catalog *catalog;
    pippin_slot *slots;
    size_t capacity;
    uint64_t bound, clock;
    struct {
        uint64_t working_bytes; /* The most that one of its sessions has needed. */
        pippin_decider *decider;
        pippin_cache_owner last_asker; /* Of the decider. */
    } models[PIPPIN_CATALOG_MAX_MODELS];
} pippin_slots;

/* Readies every model, so that a faulty one is found now, and lowers `bound` to what a container leaves. Close `slots`,
 * whatever the result. */
pippin_status pippin_slots_open(pippin_slots *slots, const pippin_catalog *catalog, size_t capacity, uint64_t bound,
                                pippin_error *err);
void pippin_slots_close(pippin_slots *slots);

/* An idle session that holds as much of the prompt as the request may reuse (sharing.h), now busy. `*out` is NULL,
 * without a failure, when there is no room until a busy one is released. With none busy there is always room. */
pippin_status pippin_slots_acquire(pippin_slots *slots, const pippin_task_request *request, pippin_slot **out,
                                   pippin_error *err);
void pippin_slots_release(pippin_slots *slots, pippin_slot *slot);
/* After a step: notes how much working memory the session has, and closes idle ones if the total is past the bound. */
void pippin_slots_measure(pippin_slots *slots, const pippin_slot *slot);

pippin_status pippin_slots_decider(pippin_slots *slots, const pippin_served *served, pippin_decider **out,
                                   pippin_error *err);
/* Notes who asks the model's decider next, and gives the `reuse_step` to ask it with. */
size_t pippin_slots_begin_decision(pippin_slots *slots, const pippin_task_request *request);

size_t pippin_slots_count(const pippin_slots *slots);
uint64_t pippin_slots_bytes(const pippin_slots *slots);

#endif
