#include "weights/palette.h"

#include <math.h>

#include "base/dtype.h"

enum {
    MAX_ITERATIONS = 100,
    STEP_BITS = 4,     /* With an int8's 7, the 11 significant bits of fp16. */
    LOWEST_LEVEL = 96, /* Rounding tries the largest entry at each eighth from here to 127. */
    TRIES_PER_LEVEL = 8
};

/* To the nearest; |x| is small. */
static float nearest(float x) { return x + 0x1.8p23f - 0x1.8p23f; }

/* The best quantiser's levels are as dense as the cube root of the weights. Positions are in bins. */
static void spread_centres(const pippin_histogram *histogram, int count, double *centres) {
    float density[PIPPIN_HISTOGRAM_BINS];
    double total = 0, passed = 0;
    for (int bin = 0; bin < PIPPIN_HISTOGRAM_BINS; bin++)
        total += density[bin] = histogram->mass[bin] > 0 ? cbrtf(histogram->mass[bin]) : 0;
    for (int i = 0, bin = 0; i < count; i++) {
        while (bin < PIPPIN_HISTOGRAM_BINS - 1 && passed + density[bin] < total * (i + 0.5) / count)
            passed += density[bin++];
        centres[i] = bin + 0.5;
    }
}

/* Lloyd's iteration, over running sums so that a round costs 16 steps. */
static void settle_centres(const pippin_histogram *histogram, int count, double *centres) {
    double mass[PIPPIN_HISTOGRAM_BINS + 1] = {0}, moment[PIPPIN_HISTOGRAM_BINS + 1] = {0};
    for (int bin = 0; bin < PIPPIN_HISTOGRAM_BINS; bin++) {
        mass[bin + 1] = mass[bin] + histogram->mass[bin];
        moment[bin + 1] = moment[bin] + histogram->mass[bin] * (bin + 0.5);
    }
    bool moved = true;
    for (int round = 0; moved && round < MAX_ITERATIONS; round++) {
        moved = false;
        for (long i = 0, from = 0, to; i < count; i++, from = to) {
            to = i + 1 < count ? lround((centres[i] + centres[i + 1]) / 2) : PIPPIN_HISTOGRAM_BINS;
            if (mass[to] <= mass[from]) continue;
            double mean = (moment[to] - moment[from]) / (mass[to] - mass[from]);
            moved |= mean != centres[i];
            centres[i] = mean;
        }
    }
}

void pippin_palette_centres(const pippin_histogram *histogram, int count, double *centres) {
    spread_centres(histogram, count, centres);
    settle_centres(histogram, count, centres);
    for (int i = 0; i < count; i++) centres[i] = (centres[i] * 2 / PIPPIN_HISTOGRAM_BINS - 1) * histogram->range;
}

/* The smallest step of STEP_BITS significant bits, and on fp16's grid, with which an int8 reaches `top`. */
static float step_reaching(double top) {
    int exponent;
    frexp(top / INT8_MAX, &exponent);
    double unit = fmax(ldexp(1, exponent - STEP_BITS), 0x1p-24);
    return (float)(fmax(ceil(top / INT8_MAX / unit), 1) * unit);
}

pippin_palette pippin_palette_fit(const pippin_histogram *histogram) {
    double centres[PIPPIN_PALETTE_SIZE], top = 0;
    pippin_palette_centres(histogram, PIPPIN_PALETTE_SIZE, centres);
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) top = fmax(top, fabs(centres[i]));
    pippin_palette palette = {.step = step_reaching(top)};
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) {
        double multiple = round(centres[i] / palette.step);
        palette.multiples[i] =
            (int8_t)(fabs(multiple) * palette.step > PIPPIN_FP16_MAX ? trunc(centres[i] / palette.step) : multiple);
    }
    return palette;
}

static float largest_magnitude(const float *values) {
    float top = 0;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) top = fmaxf(top, fabsf(values[i]));
    return top;
}

static float median_magnitude(const float *values) {
    float median = INFINITY;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) {
        int not_larger = 0;
        for (int j = 0; j < PIPPIN_PALETTE_SIZE; j++) not_larger += fabsf(values[j]) <= fabsf(values[i]);
        if (not_larger > PIPPIN_PALETTE_SIZE / 2) median = fminf(median, fabsf(values[i]));
    }
    return median;
}

/* Of values within -1 to 1, rounded to multiples of 1 / level. */
static float squared_error(const float *unit, float level) {
    float sum = 0;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) {
        float error = nearest(unit[i] * level) - unit[i] * level;
        sum += error * error;
    }
    return sum / (level * level);
}

/* Returns the root mean square error. Only 16 numbers must fit, so some steps are much luckier than others. */
static float round_with_best_step(const float *values, int tries, pippin_palette *out) {
    *out = (pippin_palette){0};
    float top = largest_magnitude(values), unit[PIPPIN_PALETTE_SIZE];
    if (top == 0) return 0;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) unit[i] = values[i] / top;
    float best = INFINITY, best_level = INT8_MAX;
    for (int i = 0; i < tries; i++) {
        float level = INT8_MAX - (float)i / TRIES_PER_LEVEL, error = squared_error(unit, level);
        if (error < best) best = error, best_level = level;
    }
    out->step = top / best_level;
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) out->multiples[i] = (int8_t)nearest(unit[i] * best_level);
    return sqrtf(best / PIPPIN_PALETTE_SIZE) * top;
}

float pippin_palette_round(const float values[PIPPIN_PALETTE_SIZE], pippin_palette *coarse, pippin_palette *fine) {
    float error = round_with_best_step(values, (INT8_MAX - LOWEST_LEVEL) * TRIES_PER_LEVEL + 1, coarse);
    float rest[PIPPIN_PALETTE_SIZE];
    for (int i = 0; i < PIPPIN_PALETTE_SIZE; i++) rest[i] = values[i] - coarse->step * (float)coarse->multiples[i];
    round_with_best_step(rest, 1, fine);
    return error > 0 ? error / median_magnitude(values) : 0;
}
