/* One pass over the text, which the checks that run a language model share. The package, its twin (pippin_twin_math)
 * and the source go through it in step, so only a few rows of logits exist at a time. */
#ifndef PIPPIN_TASKS_VALIDATE_SWEEP_H
#define PIPPIN_TASKS_VALIDATE_SWEEP_H

#include "tasks/validate/validation.h"

/* Sums over rows of logits, each compared with a row that is taken to be right. */
typedef struct {
    size_t rows, agreeing;
    double kl, worst_kl;
    size_t predictions; /* Rows that are followed by a token. */
    double loss, expected_loss;
} pippin_divergence;

/* `next` is the token that follows, or -1. */
pippin_divergence pippin_divergence_of(const float *expected, const float *actual, size_t width, int32_t next);
void pippin_divergence_add(pippin_divergence *sum, const pippin_divergence *more);
static inline double pippin_mean_kl(const pippin_divergence *sum) { return sum->kl / (double)sum->rows; }
static inline double pippin_top1(const pippin_divergence *sum) { return (double)sum->agreeing / (double)sum->rows; }

/* What a model is run on unless the user gives a text, and what stands in for it without a tokenizer. */
extern const char pippin_sweep_text[];
static inline int32_t pippin_arbitrary_id(size_t position, size_t vocab_size) {
    return (int32_t)(pippin_hash(PIPPIN_HASH_START, &position, sizeof position) % vocab_size);
}

typedef enum { PIPPIN_LANE_PACKAGE, PIPPIN_LANE_FP16, PIPPIN_LANE_SOURCE, PIPPIN_LANES } pippin_lane;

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

/* Runs on the first call, with the lanes that the wanted checks need. */
pippin_status pippin_validation_sweep(pippin_validation *v, const pippin_sweep **out, pippin_error *err);
/* The text's ids alone. The results live in the arena. */
pippin_status pippin_validation_tokens(pippin_validation *v, const int32_t **tokens, size_t *count, pippin_error *err);
/* Feeds `count` tokens, `step` at a time, and copies all their logits to `out`. */
pippin_status pippin_feed_rows(pippin_sequence *sequence, const int32_t *tokens, size_t count, size_t step,
                               size_t width, float *out, pippin_error *err);

#endif
