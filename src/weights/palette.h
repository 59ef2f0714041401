/* Palettes of 16 values: finding one for some weights, and rounding one for the int8 kernels. */
#ifndef PIPPIN_WEIGHTS_PALETTE_H
#define PIPPIN_WEIGHTS_PALETTE_H

#include <stdint.h>

enum { PIPPIN_PALETTE_SIZE = 16, PIPPIN_HISTOGRAM_BINS = 2048 };

/* Equal bins from -`range` to `range`. */
typedef struct {
    float range;
    float mass[PIPPIN_HISTOGRAM_BINS];
} pippin_histogram;

/* Each entry is `step` times an int8. */
typedef struct {
    float step;
    int8_t multiples[PIPPIN_PALETTE_SIZE];
} pippin_palette;

/* k-means for any number of centres, which come in ascending order. */
void pippin_palette_centres(const pippin_histogram *histogram, int count, double *centres);
/* k-means, for a range of at most PIPPIN_FP16_MAX. The entries are fp16 numbers, in ascending order. */
pippin_palette pippin_palette_fit(const pippin_histogram *histogram);

/* values = coarse.step * coarse.multiples + fine.step * fine.multiples, to about 16 bits; the order is kept. Returns
 * the root mean square error of the coarse part alone, over the median magnitude. The values are finite. */
float pippin_palette_round(const float values[PIPPIN_PALETTE_SIZE], pippin_palette *coarse, pippin_palette *fine);

#endif
