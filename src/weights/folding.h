/* The factors that calibration may move between a matrix's columns and what makes its inputs: powers of 2^(1/8), from
 * 1/2 to 8. They are so few that `validate` can tell from rounded weights exactly which were used. */
#ifndef PIPPIN_WEIGHTS_FOLDING_H
#define PIPPIN_WEIGHTS_FOLDING_H

#include <math.h>

#define PIPPIN_LEAST_FACTOR 0.5f
#define PIPPIN_GREATEST_FACTOR 8.0f

/* The nearest power, which may lie outside that range. NaN below 0. */
static inline float pippin_round_factor(double factor) { return (float)exp2(round(log2(factor) * 8) / 8); }

#endif
