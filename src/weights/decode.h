/* Weights as Core ML defines them, read where they lie. A source's `quantize` counts here only if it is fp16: the
 * others are carried out beforehand (quantize.h). */
#ifndef PIPPIN_WEIGHTS_DECODE_H
#define PIPPIN_WEIGHTS_DECODE_H

#include "weights/source.h"

enum { PIPPIN_DECODE_DEPTH = 128 }; /* Columns of a panel that are decoded at a time. */

/* Columns `first` to `first + n` of a row. */
void pippin_decode_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row, size_t first,
                       size_t n, float *out);
/* The same of the 32 rows from `row`, as [column][row], for n up to PIPPIN_DECODE_DEPTH. Missing rows are zeros. */
void pippin_decode_panel(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row, size_t first,
                         size_t n, float *out);
/* A whole row of a source that is not transposed, from a copy of its part of `data`. */
void pippin_decode_copied_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row,
                              const void *stored, float *out);

/* Rows of `x`, whose elements are `step` apart, times those 32 rows of the matrix, in fp32. `sums` is [rows][32]. */
void pippin_multiply_decoded(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source, size_t row,
                             const float *const *x, size_t rows, size_t step, float *sums);

/* How many of the matrix's rows, and columns, share an entry. */
static inline size_t pippin_block_rows(const pippin_matrix_source *source, const pippin_blocks *blocks) {
    return source->transposed ? blocks->columns : blocks->rows;
}
static inline size_t pippin_block_columns(const pippin_matrix_source *source, const pippin_blocks *blocks) {
    return source->transposed ? blocks->rows : blocks->columns;
}
static inline size_t pippin_block_count(const pippin_matrix_source *source, const pippin_blocks *blocks) {
    return source->rows * source->columns / (blocks->rows * blocks->columns);
}

/* The entry that serves an element of the matrix. */
static inline size_t pippin_block_index(const pippin_matrix_source *source, const pippin_blocks *blocks, size_t row,
                                        size_t column) {
    if (source->transposed) return column / blocks->rows * (source->rows / blocks->columns) + row / blocks->columns;
    return row / blocks->rows * (source->columns / blocks->columns) + column / blocks->columns;
}

/* Takes what only these rows use out of resident memory, as far as it is mapped. */
void pippin_release_rows(const pippin_matrix_source *source, size_t first, size_t count);

#endif
