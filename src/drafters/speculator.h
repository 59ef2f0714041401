/* A session's side of speculation: its drafter's state, and the controller. Every function takes a speculator without a
 * drafter too, and then does nothing. */
#ifndef PIPPIN_DRAFTERS_SPECULATOR_H
#define PIPPIN_DRAFTERS_SPECULATOR_H

#include "drafters/controller.h"

typedef struct {
    const pippin_drafter *drafter; /* May be NULL. */
    pippin_draft_state *state;
    size_t most; /* Drafts in a pass. */
    bool fixed;  /* Always that many, where there are any. */
    pippin_controller controller;
} pippin_speculator;

/* The drafter is prepared, and `speculator` zeroed. The caller frees it whatever the result. */
pippin_status pippin_speculator_init(pippin_speculator *speculator, const pippin_drafter *drafter,
                                     const pippin_decoder *decoder, pippin_error *err);
void pippin_speculator_free(pippin_speculator *speculator);
void pippin_speculator_restart(pippin_speculator *speculator);
size_t pippin_speculator_bytes(const pippin_speculator *speculator);
/* `*out` pins a copy of the drafter's state, which counts in `cache` unless that is NULL; or it is NULL. */
pippin_status pippin_speculator_save(const pippin_speculator *speculator, pippin_cache *cache, pippin_page **out,
                                     pippin_error *err);
void pippin_speculator_restore(pippin_speculator *speculator, pippin_page **saved); /* And unpins it. */

/* Writes `*count` drafts, at most `room`, after the `length` tokens of the request. `sessions` share the pass. */
pippin_status pippin_speculator_draft(pippin_speculator *speculator, int32_t *tokens, size_t length, size_t room,
                                      size_t sessions, size_t *count, pippin_error *err);

/* Around each feed: see `taps` and `keep` in drafter.h. The first gives NULL when no taps are wanted. */
float *pippin_speculator_taps(pippin_speculator *speculator, size_t position);
pippin_status pippin_speculator_keep(pippin_speculator *speculator, size_t count, size_t horizon, pippin_error *err);

#endif
