/* Whether a stored matrix is a rounding of another.
 *
 * The plain error cannot tell: a coarse palette is far from its source and still right. So each element is allowed what
 * rounding to the nearest value of its own format would cost, and only the excess counts. */
#ifndef PIPPIN_TASKS_VALIDATE_ROUNDING_H
#define PIPPIN_TASKS_VALIDATE_ROUNDING_H

#include "weights/source.h"

/* Norms, relative to the source's. Infinite when an element is not finite. */
typedef struct {
    double error, excess;
    double worst_row_excess;
} pippin_rounding;

/* Rows of two matrices that have the same columns. */
typedef struct {
    size_t first_stored, first_source, count;
} pippin_paired_rows;

/* With `most_rows` below their count, evenly spaced ones are compared. */
pippin_status pippin_rounding_measure(const pippin_compute *compute, const pippin_matrix_source *stored,
                                      const pippin_matrix_source *source, pippin_paired_rows paired, size_t most_rows,
                                      pippin_rounding *out, pippin_error *err);
/* A negative `max_excess` is the default for the stored format. */
bool pippin_rounding_holds(const pippin_rounding *found, const pippin_matrix_source *stored, double max_excess);

#endif
