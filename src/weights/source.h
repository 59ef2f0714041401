/* A weight matrix where a file has it, in any of Core ML's compressed forms. */
#ifndef PIPPIN_WEIGHTS_SOURCE_H
#define PIPPIN_WEIGHTS_SOURCE_H

#include "base/dtype.h"
#include "kernels/kernels.h"

/* One entry (or palette) for each block of `rows` by `columns` stored elements, row-major. */
typedef struct {
    pippin_array array; /* Absent when `data` is NULL. */
    size_t rows, columns;
    bool mapped; /* The array lies in a mapped file, whose pages may be released. */
} pippin_blocks;

/* Element = scale * ((palette ? palette[data] : data) - offset), rounded to the scale's type.
 * Whoever fills this in has checked that the blocks divide the matrix and that the arrays are whole. */
typedef struct {
    size_t rows, columns; /* Outputs by inputs. */
    pippin_array data;    /* Floats; 4- or 8-bit integers; or indices into a palette of 2^bits entries. */
    pippin_blocks palette, scale, offset;
    bool transposed;          /* Everything is stored as inputs by outputs. */
    bool mapped;              /* `data` lies in a mapped file, whose pages may be released. */
    pippin_quantize quantize; /* Of plain floats: the matrix is what quantising them gives. */
    /* Of plain floats that are about to be quantised or compared, never multiplied by in a model: each element is first
     * multiplied by that of its row and of its column. Either may be NULL. */
    const float *row_factors, *column_factors;
} pippin_matrix_source;

#endif
