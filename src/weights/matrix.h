/* Weight matrices ready to multiply. They stay compressed, and there is one copy of each. */
#ifndef PIPPIN_WEIGHTS_MATRIX_H
#define PIPPIN_WEIGHTS_MATRIX_H

#include "base/mapping.h"
#include "weights/source.h"

typedef struct pippin_matrix pippin_matrix;             /* Immutable once packed. */
typedef struct pippin_matrix_store pippin_matrix_store; /* Owns matrices; not for two threads at once. */

/* Only PIPPIN_MATH_FAST repacks; the other kinds read the sources as they are. `compute` outlives the store. */
pippin_status pippin_matrix_store_create(const pippin_compute *compute, pippin_matrix_store **out, pippin_error *err);
void pippin_matrix_store_destroy(pippin_matrix_store *store);

/* Matrices that are packed from now on do not read these mappings afterwards, which outlive the store. What a packed
 * copy does not replace is copied, or read row by row (file_rows.h). Packing fails if a file has changed.
 * Only matrices in these files come from the weight cache, or go there. */
pippin_status pippin_matrix_store_detach(pippin_matrix_store *store, const pippin_mapping *files, pippin_error *err);

/* A matrix for products if `multiplied`, and else for pippin_matrix_row. Equal sources give the same matrix, unless it
 * was packed for the other use alone. Their memory outlives the store. `name` is for messages. */
pippin_status pippin_matrix_store_add(pippin_matrix_store *store, const pippin_matrix_source *source, const char *name,
                                      bool multiplied, const pippin_matrix **out, pippin_error *err);
/* Readies all that was added since the last call, in parallel, and releases the mapped originals as it goes. */
pippin_status pippin_matrix_store_pack(pippin_matrix_store *store, pippin_error *err);

const pippin_matrix_source *pippin_matrix_describe(const pippin_matrix *matrix);
/* One row as Core ML defines it, as an embedding reads it. Any thread may call this. It fails only when the row is read
 * from a file that no longer holds it. */
pippin_status pippin_matrix_row(const pippin_compute *compute, const pippin_matrix *matrix, size_t row, float *out,
                                pippin_error *err);

/* What a product with a matrix reads and multiplies, for profiles. */
typedef struct {
    size_t bytes;
    int product_bits; /* 8 or 16 for integers; 32 for floats. */
} pippin_footprint;

pippin_footprint pippin_matrix_footprint(const pippin_matrix *matrix); /* Once it is packed. */

#endif
