/* One session's draft while it is made. Each token comes with its drafter's confidence, from 0 to 1, and the controller
 * says what that has been worth, and so when to stop. */
#ifndef PIPPIN_DRAFTERS_DRAFT_H
#define PIPPIN_DRAFTERS_DRAFT_H

#include "kernels/vector.h"
#include "pippin/model.h"

enum { PIPPIN_DRAFT_GRADES = 8 }; /* Ranges of confidence. */

typedef struct pippin_draft_state pippin_draft_state; /* Each kind of drafter casts its own. */

typedef struct {
    pippin_draft_state *state;
    const int32_t *tokens; /* The request so far. Its last token has been chosen, but not yet fed. */
    size_t length;
    size_t most, count;
    int32_t ids[PIPPIN_MAX_DRAFT_BLOCK];
    float confidences[PIPPIN_MAX_DRAFT_BLOCK];
    /* The chance that all tokens so far are right starts at 1, and each multiplies it by that of its grade. The draft
     * ends when it is below the bar for its count; bars of 0 never end it. */
    float reach, chances[PIPPIN_DRAFT_GRADES], bars[PIPPIN_MAX_DRAFT_BLOCK];
} pippin_draft;

int pippin_draft_grade(float confidence);
double pippin_grade_confidence(int grade); /* The middle of its range. */

/* Returns whether another token is wanted. */
bool pippin_draft_add(pippin_draft *draft, int32_t id, float confidence);
/* The index of the largest of `count` logits, with its probability; SIZE_MAX for a NaN. `spare` has room for all. */
size_t pippin_likeliest(const pippin_vector_kernels *kernels, const float *logits, size_t count, float *spare,
                        float *probability);

#endif
