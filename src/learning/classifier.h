/* A calibrated linear classifier, whose penalty and temperature are chosen by cross-validation. It does not depend on
 * the thread count. */
#ifndef PIPPIN_LEARNING_CLASSIFIER_H
#define PIPPIN_LEARNING_CLASSIFIER_H

#include "learning/evidence.h"
#include "learning/regression.h"

enum { PIPPIN_CLASSIFIER_PENALTIES = 8, PIPPIN_CLASSIFIER_STEPS = PIPPIN_CLASSIFIER_PENALTIES + PIPPIN_FOLDS + 1 };

/* The caller gives the memory. */
typedef struct {
    float *weights, *biases;     /* [classes, width] and [classes], already divided by the temperature. */
    pippin_prediction *held_out; /* Of the samples that have a fold, each by the model that did not see it. */
    double penalty, temperature;
    size_t step; /* How far the work is, for `may_go_on` to read. */
} pippin_classifier;

/* Every fold has a sample. */
pippin_status pippin_classifier_fit(const pippin_training_set *set, pippin_classifier *out, pippin_error *err);

#endif
