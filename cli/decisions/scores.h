/* Counts answers against labels, and against another model's answers. */
#ifndef PIPPIN_CLI_DECISIONS_SCORES_H
#define PIPPIN_CLI_DECISIONS_SCORES_H

#include "decisions/batch.h"

enum { PIPPIN_QUESTION_TYPES = 3 };

typedef struct {
    uint64_t count, correct, reference_correct;
    double chance; /* The sum of 1 / options. */
} pippin_tally;

/* The caller sets `compared`, and zeroes the rest. */
typedef struct {
    bool compared;
    pippin_tally types[PIPPIN_QUESTION_TYPES];
    uint64_t questions, unlabelled, unanswered, differing;
    double max_difference, max_margin;
} pippin_scores;

/* Counts the batch's current row. A label that names no option is a fault of the row. `reference` may be NULL. */
void pippin_scores_add(pippin_scores *scores, pippin_batch *batch, const pippin_json *questions,
                       const pippin_json *reply, const pippin_json *reference);
void pippin_scores_put(const pippin_scores *scores, pippin_json_writer *json); /* As members of an open object. */
void pippin_scores_print(const pippin_scores *scores);

#endif
