#include "learning/evidence.h"

#include <math.h>
#include <stdlib.h>

enum { BINS = 15 };
static const double Z = 1.959963984540054;

static double share(double part, size_t whole) { return whole ? part / (double)whole : NAN; }

static int likeliest_first(const void *left, const void *right) {
    double a = ((const pippin_prediction *)left)->probability, b = ((const pippin_prediction *)right)->probability;
    return (a < b) - (a > b);
}

/* A bin includes its upper edge. Returns the calibration error. */
static double put_reliability(pippin_json_writer *json, const pippin_prediction *answers, size_t count) {
    double gaps = 0;
    pippin_json_begin_array(json, "reliability");
    for (size_t end = count, first; end; end = first) {
        double bin = ceil(answers[end - 1].probability * BINS), probability = 0, right = 0;
        for (first = end; first && ceil(answers[first - 1].probability * BINS) == bin; first--)
            probability += answers[first - 1].probability, right += answers[first - 1].right;
        pippin_json_begin_object(json, NULL);
        pippin_json_put_int(json, "count", (int64_t)(end - first));
        pippin_json_put_float(json, "probability", share(probability, end - first));
        pippin_json_put_float(json, "accuracy", share(right, end - first));
        pippin_json_end_object(json);
        gaps += fabs(probability - right);
    }
    pippin_json_end_array(json);
    return share(gaps, count);
}

/* The most answers that a threshold lets through at the target's accuracy. It cannot part equal probabilities. */
static void put_automation(pippin_json_writer *json, const pippin_prediction *answers, size_t count, size_t all,
                           double target) {
    size_t taken = 0, taken_right = 0;
    for (size_t i = 1, right = 0; i <= count; i++) {
        right += answers[i - 1].right;
        if (share((double)right, i) >= target && (i == count || answers[i].probability < answers[i - 1].probability))
            taken = i, taken_right = right;
    }
    pippin_json_begin_object(json, "automation");
    pippin_json_put_float(json, "target_accuracy", target);
    pippin_json_put_float(json, "threshold", taken ? answers[taken - 1].probability : NAN);
    pippin_json_put_int(json, "count", (int64_t)taken);
    pippin_json_put_float(json, "share", share((double)taken, all));
    pippin_json_put_float(json, "accuracy", share((double)taken_right, taken));
    pippin_json_end_object(json);
}

pippin_evidence pippin_evidence_put(pippin_json_writer *json, pippin_prediction *predictions, size_t count,
                                    double target) {
    if (count) qsort(predictions, count, sizeof *predictions, likeliest_first);
    size_t right = 0, answered = 0;
    for (size_t i = 0; i < count; i++) right += predictions[i].right, answered += predictions[i].probability > 0;
    double p = share((double)right, count), weight = share(Z * Z, count);
    double centre = (p + weight / 2) / (1 + weight), radius = sqrt(weight * (p * (1 - p) + weight / 4)) / (1 + weight);
    pippin_evidence found = {p, p == 0 ? 0 : centre - radius, p == 1 ? 1 : centre + radius};
    pippin_json_put_int(json, "count", (int64_t)count);
    pippin_json_put_int(json, "correct", (int64_t)right);
    pippin_json_put_float(json, "accuracy", p);
    pippin_json_begin_object(json, "interval");
    pippin_json_put_float(json, "low", found.low);
    pippin_json_put_float(json, "high", found.high);
    pippin_json_end_object(json);
    found.calibration_error = put_reliability(json, predictions, answered);
    pippin_json_put_float(json, "calibration_error", found.calibration_error);
    put_automation(json, predictions, answered, count, target);
    return found;
}
