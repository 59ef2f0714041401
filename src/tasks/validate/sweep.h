/* One pass over the text, which the checks that run a language model share. The package, its twin (pippin_twin_math)
 * and the source go through it in step, so only a few rows of logits exist at a time. */
#ifndef PIPPIN_TASKS_VALIDATE_SWEEP_H
#define PIPPIN_TASKS_VALIDATE_SWEEP_H

#include "model/divergence.h"
#include "tasks/validate/validation.h"

typedef enum { PIPPIN_LANE_PACKAGE, PIPPIN_LANE_FP16, PIPPIN_LANE_SOURCE, PIPPIN_LANES } pippin_lane_role;

typedef struct pippin_sweep {
    const int32_t *tokens;
    size_t count, window;
    bool made_up; /* There is no tokenizer, so the ids are arbitrary. */
    struct {
        bool failed; /* It could not run, or gave a logit that is not finite. */
        pippin_error why;
    } lanes[PIPPIN_LANES];
    const char *overflow;              /* The first op that overflowed in fp16, or NULL. */
    pippin_divergence fp16;            /* From the package's own logits. */
    pippin_divergence prefill, decode; /* Of the package from the source: in blocks, and a token at a time. */
} pippin_sweep;

/* Follows pippin_sample_text when there is a source to compare with. */
extern const char pippin_comparison_text[];

/* Runs on the first call, with the lanes that the wanted checks need. */
pippin_status pippin_validation_sweep(pippin_validation *v, const pippin_sweep **out, pippin_error *err);
/* The text's ids alone. The results live in the arena. */
pippin_status pippin_validation_tokens(pippin_validation *v, const int32_t **tokens, size_t *count, pippin_error *err);

#endif
