#include "learning/lbfgs.h"

#include <stdlib.h>
#include <string.h>

enum { HISTORY = 6, MAX_STEPS = 200, MAX_HALVINGS = 20 };
static const double ARMIJO = 1e-4;

typedef struct {
    const pippin_vector_kernels *vector;
    const pippin_objective *objective;
    size_t size, pairs;                       /* Those learnt so far. The last HISTORY are kept. */
    float *steps[HISTORY], *changes[HISTORY]; /* Of x, and of the gradient. */
    double products[HISTORY], scale;
    float *gradient, *direction, *trial, *trial_gradient;
} search;

static double dot(const float *a, const float *b, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += (double)a[i] * b[i];
    return sum;
}

/* The two-loop recursion. The step is against `direction`. */
static void find_direction(search *s) {
    double shares[HISTORY] = {0};
    size_t oldest = s->pairs > HISTORY ? s->pairs - HISTORY : 0;
    float *rest = memcpy(s->trial, s->gradient, s->size * sizeof(float));
    for (size_t pair = s->pairs; pair-- > oldest;) {
        size_t i = pair % HISTORY;
        shares[i] = dot(s->steps[i], rest, s->size) / s->products[i];
        s->vector->add_scaled(s->changes[i], (float)-shares[i], rest, s->size);
    }
    s->objective->precondition(s->objective->context, rest, s->direction);
    for (size_t i = 0; i < s->size; i++) s->direction[i] *= (float)s->scale;
    for (size_t pair = oldest; pair < s->pairs; pair++) {
        size_t i = pair % HISTORY;
        double share = shares[i] - dot(s->changes[i], s->direction, s->size) / s->products[i];
        s->vector->add_scaled(s->steps[i], (float)share, s->direction, s->size);
    }
}

/* Moves to the trial. False where rounding hides the curvature. */
static bool accept(search *s, float *x) {
    size_t slot = s->pairs++ % HISTORY;
    for (size_t i = 0; i < s->size; i++) {
        s->steps[slot][i] = s->trial[i] - x[i];
        s->changes[slot][i] = s->trial_gradient[i] - s->gradient[i];
        x[i] = s->trial[i];
        s->gradient[i] = s->trial_gradient[i];
    }
    s->products[slot] = dot(s->steps[slot], s->changes[slot], s->size);
    if (!(s->products[slot] > 0)) return false;
    s->objective->precondition(s->objective->context, s->changes[slot], s->trial);
    s->scale = s->products[slot] / dot(s->changes[slot], s->trial, s->size);
    return true;
}

static pippin_status descend(search *s, double tolerance, float *x) {
    const pippin_objective *objective = s->objective;
    double value, next = 0;
    PIPPIN_TRY(objective->evaluate(objective->context, x, &value, s->gradient));
    for (int step = 0; step < MAX_STEPS; step++, value = next) {
        find_direction(s);
        double slope = dot(s->gradient, s->direction, s->size), length = 1;
        if (!(slope > (step ? tolerance * value : 0))) break;
        for (int halvings = 0;; halvings++, length /= 2) {
            if (halvings == MAX_HALVINGS) return PIPPIN_OK;
            memcpy(s->trial, x, s->size * sizeof *x);
            s->vector->add_scaled(s->direction, (float)-length, s->trial, s->size);
            PIPPIN_TRY(objective->evaluate(objective->context, s->trial, &next, s->trial_gradient));
            if (next <= value - ARMIJO * length * slope) break;
        }
        if (!accept(s, x)) break;
    }
    return PIPPIN_OK;
}

pippin_status pippin_lbfgs(const pippin_compute *compute, const pippin_objective *objective, double tolerance,
                           float *x) {
    size_t n = objective->size;
    float *memory = calloc(2 * HISTORY + 4, n * sizeof *memory);
    if (!memory) return PIPPIN_ERR_NOMEM;
    search s = {.vector = &compute->kernels.vector,
                .objective = objective,
                .size = n,
                .scale = 1,
                .gradient = memory,
                .direction = memory + n,
                .trial = memory + 2 * n,
                .trial_gradient = memory + 3 * n};
    for (size_t i = 0; i < HISTORY; i++) {
        s.steps[i] = memory + (4 + 2 * i) * n;
        s.changes[i] = s.steps[i] + n;
    }
    pippin_status status = descend(&s, tolerance, x);
    free(memory);
    return status;
}
