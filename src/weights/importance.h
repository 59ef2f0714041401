/* What rounding errors in a matrix cost, judged by the inputs that it gets.
 *
 * Errors e in a row cost e'He, where H is the inputs' second moment. H is too large to keep, but a few directions, the
 * inputs' mean among them, hold much of it. So it is kept as a diagonal plus UU', and a row's errors can be made to
 * cancel along U. */
#ifndef PIPPIN_WEIGHTS_IMPORTANCE_H
#define PIPPIN_WEIGHTS_IMPORTANCE_H

#include "base/arena.h"
#include "base/buffer.h"
#include "weights/source.h"

enum { PIPPIN_IMPORTANCE_RANK = 64 };

/* Each has an entry per column of the matrix. */
typedef struct {
    float *squares;                              /* The diagonal of H. */
    float *own;                                  /* The part of it that the directions do not explain. */
    float (*directions)[PIPPIN_IMPORTANCE_RANK]; /* U */
} pippin_importance;

/* Collects H in one pass, as its diagonal and its product with some probe vectors (a Nystrom sketch). */
typedef struct {
    size_t width, rows, sketched_rows;
    pippin_importance importance; /* Holds the sums until they are finished. */
    float (*probes)[PIPPIN_IMPORTANCE_RANK];
} pippin_moments;

bool pippin_moments_init(pippin_moments *moments, pippin_arena *arena, size_t width); /* False when out of memory. */
/* `x` is [rows, width]. Uses the pool. */
pippin_status pippin_moments_add(const pippin_compute *compute, pippin_moments *moments, const float *x, size_t rows,
                                 pippin_buffer *scratch, pippin_error *err);
/* One step of power iteration: the directions seen so far become the probes, and the sketch starts again. */
void pippin_moments_turn(pippin_moments *moments);
void pippin_moments_finish(pippin_moments *moments);

/* Improves INT4 `codes` of `source`, as pippin_quantize_matrix made them. The scales stay, and each weight keeps one of
 * the two codes next to it. */
pippin_status pippin_refine_int4(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source,
                                 const pippin_importance *importance, uint8_t *codes, const void *scales,
                                 pippin_error *err);

#endif
