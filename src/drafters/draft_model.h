/* A small language model as the drafter. It has the target's vocabulary, and decodes greedily in a sequence of its
 * own, from which it takes back what the target rejects. */
#ifndef PIPPIN_DRAFTERS_DRAFT_MODEL_H
#define PIPPIN_DRAFTERS_DRAFT_MODEL_H

#include "drafters/drafter.h"

/* Whoever opens the small model fills this in. */
typedef struct {
    pippin_drafter drafter;
    const pippin_decoder *decoder;
    const pippin_vector_kernels *kernels;
    size_t shared_ids; /* Either model's table may be padded past these. */
} pippin_draft_model;

extern const pippin_drafter_kind pippin_draft_model_kind;

#endif
