/* Rows of activations times weight matrices. Rows are given by pointer, so they may come from anywhere: the wanted
 * rows of one call, or several calls that share a pass over the weights. A row's result never depends on the others.
 * Scratch is aligned to 64; its size is known once the matrices are packed, and grows with the rows. Nothing here
 * allocates. */
#ifndef PIPPIN_WEIGHTS_MULTIPLY_H
#define PIPPIN_WEIGHTS_MULTIPLY_H

#include "weights/matrix.h"

enum { PIPPIN_MAX_PROJECTIONS = 4 };

typedef struct {
    const pippin_matrix *matrix;
    const float *bias; /* May be NULL. */
    float *const *out; /* A pointer per row. */
    /* Unless NULL, only these panels are computed, in rising order, and their results lie side by side. */
    const int32_t *panels;
    size_t panel_count;
} pippin_projection;

/* out = matrix * x + bias for up to PIPPIN_MAX_PROJECTIONS matrices over the same rows, which are rounded once.
 * The scratch size does not depend on `out`. */
size_t pippin_multiply_scratch(const pippin_compute *compute, size_t rows, const pippin_projection *projections,
                               size_t count);
void pippin_multiply(const pippin_compute *compute, const float *const *x, size_t rows,
                     const pippin_projection *projections, size_t count, void *scratch);

typedef struct {
    const pippin_matrix *gate, *up, *down;
    pippin_unary_kernel *activation;    /* NULL for SiLU. */
    const float *gate_bias, *down_bias; /* May be NULL. */
} pippin_gated_mlp;

/* out = down * (activation(gate * x + gate_bias) . (up * x)) + down_bias. Without `up` there is no second factor, and
 * `activation` is not NULL. */
size_t pippin_gated_mlp_scratch(const pippin_compute *compute, size_t rows, const pippin_gated_mlp *mlp);
void pippin_gated_mlp_run(const pippin_compute *compute, const float *const *x, size_t rows,
                          const pippin_gated_mlp *mlp, float *const *out, void *scratch);

#endif
