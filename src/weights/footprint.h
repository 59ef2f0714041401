/* What a product with a matrix reads and multiplies, for profiles. */
#ifndef PIPPIN_WEIGHTS_FOOTPRINT_H
#define PIPPIN_WEIGHTS_FOOTPRINT_H

#include "weights/matrix.h"

typedef struct {
    size_t bytes;
    int product_bits; /* 8 or 16 for integers; 32 for floats. */
} pippin_footprint;

pippin_footprint pippin_matrix_footprint(const pippin_matrix *matrix); /* Once it is packed. */

#endif
