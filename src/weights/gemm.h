/* The product of two fp32 matrices, neither of them a weight. Each element is summed in the order of the inner axis, so
 * a row's result depends neither on the other rows nor on the thread count. Nothing here allocates. */
#ifndef PIPPIN_WEIGHTS_GEMM_H
#define PIPPIN_WEIGHTS_GEMM_H

#include "kernels/kernels.h"

/* out[rows, columns] = a[rows, depth] * b[depth, columns], all dense. Any size may be 0. */
typedef struct {
    size_t rows, columns, depth;
    const float *a, *b;
    bool transpose_a; /* `a` is stored as [depth, rows]. */
    bool transpose_b; /* `b` is stored as [columns, depth]. */
    float *out;       /* Overlaps neither input. */
} pippin_gemm;

/* Uses the pool, so a task may not call it. Needs no scratch. */
void pippin_gemm_run(const pippin_compute *compute, const pippin_gemm *gemm);
/* The same where the memory holds 32-bit integers, which wrap. */
void pippin_gemm_integers(const pippin_gemm *gemm);

#endif
