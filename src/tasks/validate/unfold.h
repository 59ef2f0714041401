/* Finds the factors that a package has moved into a matrix's columns, out of a gain or of another matrix's rows. */
#ifndef PIPPIN_TASKS_VALIDATE_UNFOLD_H
#define PIPPIN_TASKS_VALIDATE_UNFOLD_H

#include "tasks/validate/rounding.h"

/* What each of the paired rows was divided by, or for a `vector` each element. NaN where no factor would do. */
void pippin_guess_factors(const pippin_matrix_tiles *tiles, const pippin_matrix_source *stored,
                          const pippin_matrix_source *source, pippin_paired_rows paired, bool vector, float *factors);

/* Given a matrix that should have them in its columns, replaces each guess that it speaks against with 1, and each NaN
 * with what it shows. `source` is without them. */
void pippin_confirm_factors(const pippin_matrix_tiles *tiles, const pippin_matrix_source *stored,
                            const pippin_matrix_source *source, pippin_paired_rows paired, float *factors);

#endif
