/* A session's side of speculation: lookup, its drafter's state, and the controller. Every function takes a speculator
 * without a drafter too, and then does nothing. */
#ifndef PIPPIN_DRAFTERS_SPECULATOR_H
#define PIPPIN_DRAFTERS_SPECULATOR_H

#include "cache/prefixes.h"
#include "drafters/controller.h"
#include "drafters/drafter.h"
#include "drafters/lookup.h"

typedef struct {
    const pippin_drafter *drafter;   /* May be NULL, */
    const pippin_drafter_kind *kind; /* but not this. */
    pippin_draft_state *state;
    pippin_sequence *sequence; /* The drafter's own, or NULL. */
    pippin_lookup *lookup;
    size_t most; /* Drafts in a pass. */
    bool fixed;  /* Always that many, where there are any, and all from the drafter that was named. */
    pippin_controller controller;
    uint64_t client; /* A hash of the name of the one whose text the controller has seen. */

    int32_t *drafts; /* For the next pass, after the request's tokens. */
    size_t count;
    pippin_draft draft; /* The network's last. */
} pippin_speculator;

/* The drafter is prepared, and `speculator` zeroed. The caller frees it whatever the result. */
pippin_status pippin_speculator_init(pippin_speculator *speculator, const pippin_drafter *drafter,
                                     const pippin_decoder *decoder, pippin_error *err);
void pippin_speculator_free(pippin_speculator *speculator);
/* A request begins, which shares its pages in that way. With `recompute`, nothing of an earlier one is reused. */
void pippin_speculator_restart(pippin_speculator *speculator, const pippin_sharing *sharing, bool recompute);
size_t pippin_speculator_bytes(const pippin_speculator *speculator);
size_t pippin_speculator_shortfall(const pippin_speculator *speculator, size_t end); /* As pippin_kv_shortfall. */

/* These follow what is done with the target's sequence. `*saved` pins what pippin_cache_adopt gave, and is unpinned. */
pippin_status pippin_speculator_copy(pippin_speculator *to, const pippin_speculator *from, pippin_error *err);
void pippin_speculator_adopt(pippin_speculator *speculator, const int32_t *tokens, size_t held, pippin_page **saved);
/* Publishes the drafter's own pages, and pins a copy of its other state in `what->draft`, if memory allows. */
void pippin_speculator_publish(const pippin_speculator *speculator, pippin_cache *cache, pippin_publication *what);
void pippin_speculator_release(pippin_speculator *speculator);

/* Decides on at most `room` drafts after the `length` tokens of the request, for a pass that `sessions` share. It
 * writes them there and sets `count`, or else returns true: the speculator is then to be among those that draft. */
bool pippin_speculator_plan(pippin_speculator *speculator, int32_t *tokens, size_t length, size_t room,
                            size_t sessions);
/* For 1 to PIPPIN_MAX_BATCH speculators of one drafter. */
pippin_status pippin_speculators_draft(pippin_speculator *const *speculators, size_t count, size_t sessions,
                                       pippin_error *err);

/* Around each feed: see `taps` and `keep` in drafter.h. The first gives NULL when no taps are wanted. */
float *pippin_speculator_taps(pippin_speculator *speculator, size_t position);
pippin_status pippin_speculator_keep(pippin_speculator *speculator, const int32_t *tokens, size_t end, size_t horizon,
                                     pippin_error *err);

#endif
