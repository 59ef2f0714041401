/* Turns float matrices into Core ML's compressed forms. The result is the same for any thread count and, without
 * calibration, any kernel level. So a checkpoint that is quantised as it loads holds the same weights as its package.
 */
#ifndef PIPPIN_WEIGHTS_QUANTIZE_H
#define PIPPIN_WEIGHTS_QUANTIZE_H

#include "weights/importance.h"

/* int8 with a scale per 32 columns. No option names it. */
#define PIPPIN_QUANTIZE_INT8_BLOCKS ((pippin_quantize)(PIPPIN_QUANTIZE_NL4 + 1))
enum { PIPPIN_QUANTIZE_FORMATS = PIPPIN_QUANTIZE_INT8_BLOCKS + 1 };

const char *pippin_quantize_name(pippin_quantize format); /* As `--quantize` spells it. */
unsigned pippin_palette_bits(pippin_quantize format);     /* 0 for a format that is no palette. */
bool pippin_has_block_scales(pippin_quantize format);

typedef struct {
    /* What `source->quantize` comes to: int8 in place of int4 or palettes when 32 does not divide the width. */
    pippin_quantize format;
    size_t data_bytes, table_bytes; /* The table holds the fp16 palettes, and then the scales. */
    size_t palette_bytes;
} pippin_quantize_plan;

/* `source` is plain floats, and its `quantize` is not PIPPIN_QUANTIZE_NONE. */
pippin_quantize_plan pippin_quantize_plan_for(const pippin_matrix_source *source);

/* The matrix that `data` and `table` hold once filled; it is never transposed.
 *   int8  a scale per row
 *   int4  -8 to 7, with a positive scale per 32 columns
 *   nl4   the same scales, and one fixed palette
 *   lutN  a scale per row, and a palette per 8 rows (lut4) or 32, or one for all when that does not divide the rows */
pippin_matrix_source pippin_quantized_source(const pippin_matrix_source *source, const void *data, const void *table);

/* Fills `data` and `table`, in parallel, releasing the mapped source as it goes. For fp16, a NULL `data` only checks
 * the range. With an `importance`, int4 and palettes are calibrated. PIPPIN_ERR_NUMERIC names the tensor when a weight
 * is not finite or too large. */
pippin_status pippin_quantize_matrix(const pippin_compute *compute, const pippin_matrix_source *source,
                                     const char *name, const pippin_importance *importance, void *data, void *table,
                                     pippin_error *err);
/* The same for `count` rows from `first`, a multiple of 32. `data` is theirs alone, and `table` the whole matrix's. */
pippin_status pippin_quantize_rows(const pippin_compute *compute, const pippin_matrix_source *source, size_t first,
                                   size_t count, const char *name, const pippin_importance *importance, void *data,
                                   void *table, pippin_error *err);

/* The positive fp16 scale with which int8 reaches that magnitude. */
uint16_t pippin_int8_scale(float largest);

#endif
