/* L-BFGS with a preconditioner, for smooth convex functions that are positive. */
#ifndef PIPPIN_LEARNING_LBFGS_H
#define PIPPIN_LEARNING_LBFGS_H

#include "kernels/kernels.h"

typedef struct {
    size_t size;
    void *context;
    /* Any status but PIPPIN_OK ends the search. */
    pippin_status (*evaluate)(void *context, const float *x, double *value, float *gradient);
    /* Multiplies by a symmetric guess at the inverse Hessian, whose scale matters only to the first step. */
    void (*precondition)(void *context, const float *in, float *out);
} pippin_objective;

/* Moves `x` until the next step would lower the value by less than the share `tolerance` of it. Sets no message. */
pippin_status pippin_lbfgs(const pippin_compute *compute, const pippin_objective *objective, double tolerance,
                           float *x);

#endif
