/* Turns float matrices into Core ML's compressed forms. The result is the same for any thread count and kernel level,
 * so a checkpoint that is quantised as it loads and the package converted from it hold the same weights. */
#ifndef PIPPIN_WEIGHTS_QUANTIZE_H
#define PIPPIN_WEIGHTS_QUANTIZE_H

#include "weights/source.h"

typedef struct {
    /* What `source->quantize` comes to: int8 in place of a 4-bit form when 32 does not divide the width. */
    pippin_quantize format;
    size_t data_bytes, table_bytes; /* The table holds the fp16 scales or palettes. */
} pippin_quantize_plan;

/* `source` is plain floats, and its `quantize` is not PIPPIN_QUANTIZE_NONE. */
pippin_quantize_plan pippin_quantize_plan_for(const pippin_matrix_source *source);

/* The matrix that `data` and `table` hold once filled; it is never transposed.
 *   int8  a scale per row
 *   int4  -8 to 7, with a positive scale per 32 columns
 *   lut4  a palette per 32 rows, or one for all when 32 does not divide the rows */
pippin_matrix_source pippin_quantized_source(const pippin_matrix_source *source, const void *data, const void *table);

/* Fills `data` and `table`, in parallel, releasing the mapped source as it goes. For fp16, a NULL `data` only checks
 * the range. `importance` is NULL, or says for each column how much an error there costs, such as the mean square of
 * that input; the 4-bit forms use it. PIPPIN_ERR_NUMERIC names the tensor when a weight is not finite or too large. */
pippin_status pippin_quantize_matrix(const pippin_compute *compute, const pippin_matrix_source *source,
                                     const char *name, const float *importance, void *data, void *table,
                                     pippin_error *err);

#endif
