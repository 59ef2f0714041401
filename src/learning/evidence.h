/* What a classifier's answers to labelled rows say about it. */
#ifndef PIPPIN_LEARNING_EVIDENCE_H
#define PIPPIN_LEARNING_EVIDENCE_H

#include "base/json.h"

#define PIPPIN_DEFAULT_TARGET_ACCURACY 0.95

typedef struct {
    double probability; /* Of the answer; 0 when there was none. */
    bool right;
} pippin_prediction;

/* Each is NaN where there is nothing to tell it from. */
typedef struct {
    double accuracy, low, high; /* With Wilson's 95% interval. */
    double calibration_error;   /* Expected, over 15 bins of equal width. */
} pippin_evidence;

/* Sorts the predictions, and writes the members count, correct, accuracy, interval, calibration_error, reliability and
 * automation (docs/reference/bulk-decisions.md). */
pippin_evidence pippin_evidence_put(pippin_json_writer *json, pippin_prediction *predictions, size_t count,
                                    double target);

#endif
