/* Palettes of 64 or 256 values, for packages whose publisher's format has them. */
#ifndef PIPPIN_WEIGHTS_WIDE_PALETTE_H
#define PIPPIN_WEIGHTS_WIDE_PALETTE_H

#include "weights/source.h"

/* As pippin_quantize_matrix does for PIPPIN_QUANTIZE_LUT4, with the same groups of rows, but with 6 or 8 `bits`, and on
 * one thread. */
pippin_status pippin_palettize_wide(const pippin_compute *compute, const pippin_matrix_source *source, const char *name,
                                    unsigned bits, uint8_t *data, void *table, pippin_error *err);

#endif
