#include "learning/classifier.h"

#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "weights/gemm.h"

enum { TUNING_ROWS = 2000, BISECTIONS = 16 }; /* So many held-out rows tell penalties apart. */
static const double FIRST_PENALTY = 128, PENALTY_STEP = 4;
static const double STRONG_PENALTY = 2; /* Above this a score may be flat, so a rise does not end the search. */
static const double FOLD_TOLERANCE = 1e-3, FINAL_TOLERANCE = 1e-4, MAX_LOG_TEMPERATURE = 7;

typedef struct {
    const pippin_training_set *set;
    pippin_classifier *out;
    pippin_regression *folds[PIPPIN_FOLDS];
    size_t starts[PIPPIN_FOLDS + 1]; /* Of each fold among the held-out rows, which follow. */
    size_t *labels;
    float *x, *logits, *best_logits, *row;
} fitting;

/* Predicts the fold's rows from the others. */
static pippin_status hold_out(fitting *f, int fold, double penalty, float *logits) {
    const pippin_training_set *set = f->set;
    if (!f->folds[fold] && !(f->folds[fold] = pippin_regression_create(set, fold))) return PIPPIN_ERR_NOMEM;
    PIPPIN_TRY(pippin_regression_solve(f->folds[fold], penalty, FOLD_TOLERANCE));
    pippin_regression_export(f->folds[fold], 1, f->out->weights, f->out->biases);
    size_t first = f->starts[fold], rows = f->starts[fold + 1] - first, classes = set->classes;
    logits += first * classes;
    pippin_gemm_run(set->compute, &(pippin_gemm){rows, classes, set->width, f->x + first * set->width, f->out->weights,
                                                 .transpose_b = true, .out = logits});
    for (size_t i = 0; i < rows; i++)
        set->compute->kernels.vector.add_scaled(f->out->biases, 1, logits + i * classes, classes);
    return PIPPIN_OK;
}

/* Leaves the probabilities in `row`, and returns the likeliest class. */
static size_t predict(const fitting *f, const float *logits, double factor) {
    const pippin_vector_kernels *vector = &f->set->compute->kernels.vector;
    size_t classes = f->set->classes;
    for (size_t k = 0; k < classes; k++) f->row[k] = (float)factor * logits[k];
    vector->softmax(f->row, f->row, classes);
    return pippin_min(vector->argmax(logits, classes), classes - 1);
}

/* The log loss of the first rows' logits times `factor`, and its derivative. As in Platt's scaling, the labels are
 * doubted by one in rows + 2, or a few rows without a mistake would make the model certain. */
static double log_loss(const fitting *f, const float *logits, size_t rows, double factor, double *slope) {
    size_t classes = f->set->classes;
    double loss = 0, doubt = 1 / ((double)rows + 2);
    *slope = 0;
    for (size_t i = 0; i < rows; i++, logits += classes) {
        size_t best = predict(f, logits, factor);
        double own = logits[f->labels[i]], expected = 0, total = 0;
        for (size_t k = 0; k < classes; k++) expected += (double)f->row[k] * logits[k], total += logits[k];
        double target = (1 - doubt) * own + doubt * (total - own) / (double)(classes - 1);
        loss += factor * (logits[best] - target) - logf(f->row[best]);
        *slope += expected - target;
    }
    return loss;
}

/* The loss is convex in the reciprocal of the temperature. */
static double calibrate(const fitting *f, const float *logits, size_t rows, double *temperature) {
    double low = -MAX_LOG_TEMPERATURE, high = MAX_LOG_TEMPERATURE, loss = 0, slope;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        *temperature = exp(middle);
        loss = log_loss(f, logits, rows, 1 / *temperature, &slope);
        *(slope > 0 ? &low : &high) = middle;
    }
    return loss;
}

/* From strong to weak, so that each solution starts the next. A fold never starts from another's, which saw its rows.
 */
static pippin_status choose_penalty(fitting *f, int folds) {
    double best = INFINITY, penalty = FIRST_PENALTY, temperature;
    size_t rows = f->starts[folds];
    for (f->out->step = 0; f->out->step < PIPPIN_CLASSIFIER_PENALTIES; f->out->step++, penalty /= PENALTY_STEP) {
        for (int fold = 0; fold < folds; fold++) PIPPIN_TRY(hold_out(f, fold, penalty, f->logits));
        double loss = calibrate(f, f->logits, rows, &temperature);
        if (!(loss < best) && penalty <= STRONG_PENALTY) break;
        if (!(loss < best)) continue;
        best = loss;
        f->out->penalty = penalty;
        memcpy(f->best_logits, f->logits, rows * f->set->classes * sizeof *f->logits);
    }
    return isfinite(best) ? PIPPIN_OK : PIPPIN_ERR_NUMERIC;
}

static pippin_status fit(fitting *f) {
    const pippin_training_set *set = f->set;
    pippin_classifier *out = f->out;
    int tuning = 1;
    while (tuning < PIPPIN_FOLDS && f->starts[tuning] < TUNING_ROWS) tuning++;
    PIPPIN_TRY(choose_penalty(f, tuning));
    for (int fold = 0; fold < PIPPIN_FOLDS; fold++) {
        out->step = PIPPIN_CLASSIFIER_PENALTIES + (size_t)fold;
        if (fold >= tuning) PIPPIN_TRY(hold_out(f, fold, out->penalty, f->best_logits));
        pippin_regression_destroy(f->folds[fold]);
        f->folds[fold] = NULL;
    }
    calibrate(f, f->best_logits, f->starts[PIPPIN_FOLDS], &out->temperature);
    for (size_t i = 0; i < f->starts[PIPPIN_FOLDS]; i++) {
        size_t best = predict(f, f->best_logits + i * set->classes, 1 / out->temperature);
        out->held_out[i] = (pippin_prediction){f->row[best], best == f->labels[i]};
    }
    out->step++;
    if (!(*f->folds = pippin_regression_create(set, PIPPIN_NO_FOLD))) return PIPPIN_ERR_NOMEM;
    PIPPIN_TRY(pippin_regression_solve(*f->folds, out->penalty, FINAL_TOLERANCE));
    pippin_regression_export(*f->folds, 1 / out->temperature, out->weights, out->biases);
    out->step++;
    return PIPPIN_OK;
}

static void sort_by_fold(fitting *f) {
    const pippin_training_set *set = f->set;
    size_t row = 0;
    for (int fold = 0; fold < PIPPIN_FOLDS; f->starts[++fold] = row)
        for (const pippin_sample *at = set->samples; at < set->samples + set->count; at++) {
            if (at->fold != fold) continue;
            memcpy(f->x + row * set->width, at->x, set->width * sizeof *f->x);
            f->labels[row++] = at->label;
        }
}

pippin_status pippin_classifier_fit(const pippin_training_set *set, pippin_classifier *out, pippin_error *err) {
    pippin_arena arena = {0};
    fitting f = {set,
                 out,
                 .labels = pippin_arena_new(&arena, size_t, set->count),
                 .x = pippin_arena_new(&arena, float, set->count * set->width),
                 .logits = pippin_arena_new(&arena, float, set->count * set->classes),
                 .best_logits = pippin_arena_new(&arena, float, set->count * set->classes),
                 .row = pippin_arena_new(&arena, float, set->classes)};
    pippin_status status = PIPPIN_ERR_NOMEM;
    if (f.labels && f.x && f.logits && f.best_logits && f.row) {
        sort_by_fold(&f);
        status = fit(&f);
    }
    for (int fold = 0; fold < PIPPIN_FOLDS; fold++) pippin_regression_destroy(f.folds[fold]);
    pippin_arena_free(&arena);
    if (status == PIPPIN_OK) return status;
    if (status == PIPPIN_ERR_NOMEM) return pippin_fail_nomem(err);
    return pippin_fail(err, status, status == PIPPIN_ERR_CANCELLED ? "cancelled" : "the loss is not finite");
}
