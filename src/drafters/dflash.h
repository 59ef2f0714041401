/* DFlash and its successors: a few layers that draft a whole block in one pass, from the target's hidden states. They
 * run in the target's engine. dflash.c loads one; dflash_state.c is a session's side. */
#ifndef PIPPIN_DRAFTERS_DFLASH_H
#define PIPPIN_DRAFTERS_DFLASH_H

#include "drafters/components.h"
#include "drafters/head.h"

typedef struct {
    pippin_drafter drafter; /* Its block may be shorter than the layout's; the other rows are then padding. */
    pippin_components components;
    pippin_program *programs[PIPPIN_BUNDLE_MAX_COMPONENTS], *selector;
    pippin_draft_head head;
    bool fp16_math;
    float *frequencies;
} pippin_dflash;

extern const pippin_drafter_kind pippin_dflash_kind;

/* Whether `path` is meant as such a drafter's checkpoint, sound or not. */
pippin_status pippin_find_dflash(const char *path, bool *found, pippin_error *err);
/* Adds taps to the target's function. The caller closes `*out`, unless it is NULL, whatever the result. */
pippin_status pippin_dflash_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err);
pippin_status pippin_dflash_prepare(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err);
void pippin_dflash_unprepare(pippin_drafter *drafter);
void pippin_dflash_close(pippin_drafter *drafter);

#endif
