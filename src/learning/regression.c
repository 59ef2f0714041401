#include "learning/regression.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "learning/lbfgs.h"
#include "weights/gemm.h"

enum { TASK_ROWS = 128 };
static const double BIAS_PENALTY = 0.01; /* As a share of a weight's: enough to keep that of a missing class finite. */
static const double CURVATURE = 0.3;     /* About the mean of p (1 - p) near a solution, times the classes. */

struct pippin_regression {
    pippin_arena arena;
    const pippin_training_set *set;
    size_t rows, size; /* `size` is the width and one more, for a constant 1 that carries the bias. */
    double *mean, scale, penalty;
    size_t *labels;
    float *x, *residuals, *losses;  /* [rows, size], [rows, classes], [rows] */
    float *gram, *metric, *inverse; /* [size, size]: X'X, S and the preconditioner. */
    float *weights, *pull;          /* [size, classes] */
};

static void standardize(pippin_regression *r, int held_out) {
    const pippin_training_set *set = r->set;
    size_t width = set->width, row = 0;
    for (const pippin_sample *at = set->samples; at < set->samples + set->count; at++) {
        if (at->fold == held_out) continue;
        for (size_t i = 0; i < width; i++) r->mean[i] += at->x[i] / (double)r->rows;
        memcpy(r->x + row * r->size, at->x, width * sizeof *r->x);
        r->labels[row++] = at->label;
    }
    double squares = 0;
    for (float *x = r->x; x < r->x + r->rows * r->size; x += r->size)
        for (size_t i = 0; i < width; i++) {
            x[i] -= (float)r->mean[i];
            squares += (double)x[i] * x[i];
        }
    r->scale = squares > 0 ? sqrt((double)r->rows / squares) : 1;
    for (float *x = r->x; x < r->x + r->rows * r->size; x += r->size) {
        for (size_t i = 0; i < width; i++) x[i] *= (float)r->scale;
        x[width] = 1;
    }
}

/* The scatter within the classes is the whole less that of their means. */
static void find_metric(pippin_regression *r) {
    const pippin_compute *compute = r->set->compute;
    size_t size = r->size, width = size - 1, classes = r->set->classes;
    float *sums = r->pull; /* [classes, size]; the constant makes the last column a count. */
    for (size_t i = 0; i < r->rows; i++)
        compute->kernels.vector.add_scaled(r->x + i * size, 1, sums + r->labels[i] * size, size);
    for (float *sum = sums; sum < sums + classes * size; sum += size) {
        float root = sqrtf(fmaxf(sum[width], 1));
        for (size_t i = 0; i < size; i++) sum[i] /= root;
    }
    pippin_gemm_run(compute, &(pippin_gemm){size, size, r->rows, r->x, r->x, .transpose_a = true, .out = r->gram});
    pippin_gemm_run(compute, &(pippin_gemm){size, size, classes, sums, sums, .transpose_a = true, .out = r->metric});
    double trace = 1e-3 * (double)r->rows; /* Rounding is not blown up where the classes have no spread. */
    for (size_t i = 0; i < width; i++) trace += r->gram[i * size + i] - r->metric[i * size + i];
    double shrinkage = 1 + 6 * (double)width / (double)r->rows; /* Few rows tell less about it. */
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++) {
            double within = (r->gram[i * size + j] - r->metric[i * size + j]) * (double)width / trace;
            r->metric[i * size + j] = i < width && j < width
                                          ? (float)((within + (i == j) * shrinkage) / (1 + shrinkage))
                                          : (float)((i == j) * BIAS_PENALTY);
        }
}

pippin_regression *pippin_regression_create(const pippin_training_set *set, int held_out) {
    pippin_regression *r = calloc(1, sizeof *r);
    if (!r) return NULL;
    size_t size = set->width + 1, rows = 0;
    for (size_t i = 0; i < set->count; i++) rows += set->samples[i].fold != held_out;
    *r = (pippin_regression){.set = set, .rows = rows, .size = size};
    r->mean = pippin_arena_new(&r->arena, double, size);
    r->labels = pippin_arena_new(&r->arena, size_t, rows);
    r->x = pippin_arena_new(&r->arena, float, rows *(size + set->classes + 1) + size * (3 * size + 2 * set->classes));
    if (!r->mean || !r->labels || !r->x) {
        pippin_regression_destroy(r);
        return NULL;
    }
    r->residuals = r->x + rows * size;
    r->losses = r->residuals + rows * set->classes;
    r->gram = r->losses + rows;
    r->metric = r->gram + size * size;
    r->inverse = r->metric + size * size;
    r->weights = r->inverse + size * size;
    r->pull = r->weights + size * set->classes;
    standardize(r, held_out);
    find_metric(r);
    return r;
}

void pippin_regression_destroy(pippin_regression *regression) {
    if (regression) pippin_arena_free(&regression->arena);
    free(regression);
}

/* Gauss-Jordan in place. A positive definite matrix needs no pivoting. */
static void invert(const pippin_vector_kernels *vector, float *matrix, size_t size) {
    for (size_t k = 0; k < size; k++) {
        float *pivot = matrix + k * size, reciprocal = 1 / pivot[k];
        pivot[k] = 1;
        for (size_t i = 0; i < size; i++) pivot[i] *= reciprocal;
        for (float *row = matrix; row < matrix + size * size; row += size) {
            if (row == pivot) continue;
            float factor = row[k];
            row[k] = 0;
            vector->add_scaled(pivot, -factor, row, size);
        }
    }
}

/* Turns logits into the loss's derivatives. */
static void find_residuals(void *context, size_t task, int thread) {
    (void)thread;
    const pippin_regression *r = context;
    const pippin_vector_kernels *vector = &r->set->compute->kernels.vector;
    size_t classes = r->set->classes;
    for (size_t i = task * TASK_ROWS; i < pippin_min(r->rows, (task + 1) * TASK_ROWS); i++) {
        float *row = r->residuals + i * classes, own = row[r->labels[i]];
        size_t best = pippin_min(vector->argmax(row, classes), classes - 1);
        float gap = row[best] - own;
        vector->softmax(row, row, classes);
        r->losses[i] = gap - logf(row[best]); /* The label's own probability may have underflowed. */
        row[r->labels[i]] -= 1;
        for (size_t k = 0; k < classes; k++) /* Subnormal products are slow. */
            if (fabsf(row[k]) < FLT_EPSILON * FLT_EPSILON) row[k] = 0;
    }
}

static pippin_status evaluate(void *context, const float *weights, double *value, float *gradient) {
    const pippin_regression *r = context;
    const pippin_compute *compute = r->set->compute;
    size_t size = r->size, classes = r->set->classes;
    if (!r->set->may_go_on(r->set->context)) return PIPPIN_ERR_CANCELLED;
    pippin_gemm_run(compute, &(pippin_gemm){r->rows, classes, size, r->x, weights, .out = r->residuals});
    pippin_pool_run(compute->pool, find_residuals, context, pippin_divide_up(r->rows, TASK_ROWS));
    pippin_gemm_run(compute,
                    &(pippin_gemm){size, classes, r->rows, r->x, r->residuals, .transpose_a = true, .out = gradient});
    pippin_gemm_run(compute, &(pippin_gemm){size, classes, size, r->metric, weights, .out = r->pull});
    compute->kernels.vector.add_scaled(r->pull, (float)r->penalty, gradient, size * classes);
    *value = 0;
    for (size_t i = 0; i < r->rows; i++) *value += r->losses[i];
    for (size_t i = 0; i < size * classes; i++) *value += r->penalty / 2 * weights[i] * r->pull[i];
    return PIPPIN_OK;
}

static void precondition(void *context, const float *in, float *out) {
    const pippin_regression *r = context;
    pippin_gemm_run(r->set->compute, &(pippin_gemm){r->size, r->set->classes, r->size, r->inverse, in, .out = out});
}

pippin_status pippin_regression_solve(pippin_regression *regression, double penalty, double tolerance) {
    pippin_regression *r = regression;
    r->penalty = penalty;
    for (size_t i = 0; i < r->size * r->size; i++)
        r->inverse[i] = (float)(CURVATURE / (double)r->set->classes * r->gram[i] + penalty * r->metric[i]);
    invert(&r->set->compute->kernels.vector, r->inverse, r->size);
    pippin_objective objective = {r->size * r->set->classes, r, evaluate, precondition};
    return pippin_lbfgs(r->set->compute, &objective, tolerance, r->weights);
}

void pippin_regression_export(const pippin_regression *regression, double factor, float *weights, float *biases) {
    const pippin_regression *r = regression;
    size_t width = r->size - 1, classes = r->set->classes;
    for (size_t k = 0; k < classes; k++) {
        double bias = factor * r->weights[width * classes + k];
        for (size_t i = 0; i < width; i++) {
            weights[k * width + i] = (float)(factor * r->scale * r->weights[i * classes + k]);
            bias -= r->mean[i] * weights[k * width + i];
        }
        biases[k] = (float)bias;
    }
}
