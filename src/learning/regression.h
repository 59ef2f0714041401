/* Multinomial logistic regression on some rows of a set, at one penalty after another.
 *
 * It minimises the sum of the rows' log losses plus penalty / 2 * trace(W' S W). Rows are centred and scaled to a mean
 * square length of 1. S is the covariance within the classes, shrunk towards the identity, so a direction in which one
 * class's own rows vary costs more. That is plain ridge on whitened rows, and on sentence embeddings it is more
 * accurate than ridge on the rows as they are. */
#ifndef PIPPIN_LEARNING_REGRESSION_H
#define PIPPIN_LEARNING_REGRESSION_H

#include "kernels/kernels.h"

enum { PIPPIN_FOLDS = 5, PIPPIN_NEVER_HELD_OUT = PIPPIN_FOLDS, PIPPIN_NO_FOLD };

typedef struct {
    const float *x;
    size_t label;
    int fold; /* Below PIPPIN_FOLDS, or PIPPIN_NEVER_HELD_OUT. */
} pippin_sample;

typedef struct {
    const pippin_compute *compute;
    const pippin_sample *samples;
    size_t count, width, classes;
    bool (*may_go_on)(void *context); /* Called often. */
    void *context;
} pippin_training_set;

typedef struct pippin_regression pippin_regression;

/* Of the rows outside the fold `held_out`, of which there are some. NULL when out of memory. */
pippin_regression *pippin_regression_create(const pippin_training_set *set, int held_out);
void pippin_regression_destroy(pippin_regression *regression);
/* Starts from the last solution. `tolerance` is as for pippin_lbfgs. Sets no message. */
pippin_status pippin_regression_solve(pippin_regression *regression, double penalty, double tolerance);
/* The solution times `factor`, for rows as they were given: weights [classes, width] and biases [classes]. */
void pippin_regression_export(const pippin_regression *regression, double factor, float *weights, float *biases);

#endif
