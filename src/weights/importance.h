/* What rounding errors in a matrix cost, judged by the inputs that it gets.
 *
 * Errors e in a row cost e'He, where H is the inputs' second moment. With the columns in the order of rounding, and
 * H = U D U' for an upper triangle U with ones on its diagonal, that is the sum over j of
 *
 *   D[j] (e[j] + the sum over k < j of U[k][j] e[k])^2
 *
 * So each column can make up for the errors of those before it. A wide input is cut into spans that count
 * as independent, which keeps time and memory linear in the width. */
#ifndef PIPPIN_WEIGHTS_IMPORTANCE_H
#define PIPPIN_WEIGHTS_IMPORTANCE_H

#include "base/arena.h"
#include "weights/source.h"

enum { PIPPIN_MAX_SPAN = 2048 };

typedef struct {
    size_t first, width; /* Multiples of 32. */
    float *triangle;     /* H, and once finished U, as panels of 32 columns: see pippin_span_panel. */
    uint32_t *order;     /* Columns of the matrix. */
} pippin_span;

typedef struct {
    size_t width, span_count;
    pippin_span *spans;
    float *costs; /* D, by the matrix's column. */
    bool
        any_order; /* Set before it is finished. Otherwise the 32 columns of a block stay together, to share a scale. */

    size_t rows;    /* That were added. */
    float *waiting; /* The last of those, until they fill a block of 32. */
    /* Blocks that are not in H yet. Each column of one is rounded to int8, which errs far less than H is damped, and is
     * kept in both of the forms that a product takes. */
    uint8_t *panels;
    pippin_int8_block *inputs;
} pippin_importance;

/* The 32 columns from `column`, as [row][32], down to the end of their square on the diagonal. */
static inline float *pippin_span_panel(const pippin_span *span, size_t column) {
    return span->triangle + column * (column + PIPPIN_PANEL) / 2;
}

/* 32 divides `width`. `scratch` may be freed once it is finished. NULL when out of memory. */
pippin_importance *pippin_importance_create(pippin_arena *arena, pippin_arena *scratch, size_t width);
/* One row of inputs, which counts `times`. Uses the pool. False when it is not finite. */
bool pippin_importance_add(const pippin_compute *compute, pippin_importance *importance, const float *x, float times);
/* Factors H, on the caller's thread. The rows of a matrix that is `looked_up` are also used as they are, as a tied
 * table's are. False when out of memory. */
bool pippin_importance_finish(const pippin_matrix_tiles *tiles, pippin_importance *importance, bool looked_up);
/* Makes a finished one fit a matrix whose columns are multiplied by `factors`, and whose inputs are divided by them. */
void pippin_importance_rescale(pippin_importance *importance, const float *factors);

#endif
