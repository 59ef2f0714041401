/* DFlash: a few layers that draft a whole block in one pass, from the target's hidden states. It runs in the target's
 * engine, and borrows its embedding table and its head. dflash.c loads it; dflash_state.c is a session's side. */
#ifndef PIPPIN_DRAFTERS_DFLASH_H
#define PIPPIN_DRAFTERS_DFLASH_H

#include "drafters/components.h"
#include "drafters/drafter.h"
#include "weights/matrix.h"

typedef struct {
    pippin_drafter drafter; /* Its block may be shorter than the layout's; the other rows are then padding. */
    pippin_components components;
    pippin_program *programs[PIPPIN_BUNDLE_MAX_COMPONENTS];
    const pippin_compute *compute;
    const pippin_matrix *table, *head;
    size_t vocab_size;
    float *frequencies;
} pippin_dflash;

extern const pippin_drafter_kind pippin_dflash_kind;

pippin_status pippin_dflash_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err);
pippin_status pippin_dflash_prepare(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err);
void pippin_dflash_unprepare(pippin_drafter *drafter);
void pippin_dflash_close(pippin_drafter *drafter);

/* A row for each token of the last draft. */
const float *pippin_dflash_logits(const pippin_draft_state *state);

#endif
