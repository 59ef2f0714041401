/* The rows of a large table, read from its file one at a time. An embedding table is mostly never read, and a tied one
 * is in memory already, rounded for products, so a copy would be a waste. A read cannot fault as a mapping does, and a
 * checksum for each row tells whether the file still holds what it did. Private to this folder. */
#ifndef PIPPIN_WEIGHTS_FILE_ROWS_H
#define PIPPIN_WEIGHTS_FILE_ROWS_H

#include "base/mapping.h"
#include "weights/source.h"

typedef struct pippin_file_rows pippin_file_rows;

/* The source's `data` lies in `file`, which outlives `*out`. `*out` is NULL, without a failure, for a table that is
 * better copied: a small one, one whose rows are not runs of bytes, or one whose file is gone. */
pippin_status pippin_file_rows_open(const pippin_compute *compute, const pippin_matrix_source *source,
                                    const pippin_mapping *file, pippin_file_rows **out, pippin_error *err);
void pippin_file_rows_close(pippin_file_rows *rows); /* Accepts NULL. */

/* As pippin_decode_row, without reading the source's `data`. Any thread may call this. */
pippin_status pippin_file_rows_decode(const pippin_file_rows *rows, const pippin_matrix_tiles *tiles,
                                      const pippin_matrix_source *source, size_t row, float *out, pippin_error *err);

#endif
