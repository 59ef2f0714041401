/* How far one model's logits are from another's. */
#ifndef PIPPIN_MODEL_DIVERGENCE_H
#define PIPPIN_MODEL_DIVERGENCE_H

#include "base/map.h"
#include "model/model.h"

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
extern const char pippin_sample_text[];
static inline int32_t pippin_arbitrary_id(size_t position, size_t vocab_size) {
    return (int32_t)(pippin_hash(PIPPIN_HASH_START, &position, sizeof position) % vocab_size);
}

enum { PIPPIN_LANE_ROWS = 192 }; /* Exact math decodes the weights once for so many. */

/* A model that is run beside others, a block of rows at a time. The caller sets `model`, and zeroes the rest. */
typedef struct {
    pippin_model *model;
    const pippin_decoder *decoder;
    pippin_sequence *sequence;
    float *logits; /* Of the last block. */
} pippin_lane;

/* The caller stops the lane whatever the result, and then closes its model. */
pippin_status pippin_lane_start(pippin_lane *lane, pippin_error *err);
void pippin_lane_stop(pippin_lane *lane);
/* Adds the first `rows` of both lanes' blocks to `sum`. The first `next_count` rows are followed by the tokens `next`.
 */
void pippin_lanes_compare(pippin_pool *pool, const pippin_lane *expected, const pippin_lane *actual, size_t rows,
                          const int32_t *next, size_t next_count, pippin_divergence *sum);
/* Feeds `count` tokens, `step` at a time, and copies all their logits to `out`. PIPPIN_ERR_NUMERIC unless finite. */
pippin_status pippin_feed_rows(pippin_sequence *sequence, const int32_t *tokens, size_t count, size_t step,
                               size_t width, float *out, pippin_error *err);

#endif
