/* Quantises a matrix into a file, a few megabytes at a time: one thread hashes and writes a piece while the others
 * make the next. */
#ifndef PIPPIN_EXPORT_STREAM_H
#define PIPPIN_EXPORT_STREAM_H

#include "base/buffer.h"
#include "export/export.h"

typedef struct {
    const char *name;
    pippin_matrix_source source; /* Plain floats, with their `quantize` set. */
    const pippin_importance *importance;
} pippin_stream_matrix;

/* Start from `{options, total}`. */
typedef struct {
    const pippin_export_options *options;
    uint64_t total, done; /* Bytes of codes, for the progress. */
    pippin_buffer pieces[2];
    pippin_buffer table; /* The palettes and scales of the last matrix. */
} pippin_weight_stream;

/* Writes the codes, and leaves the table in `stream->table`. */
pippin_status pippin_weight_stream_write(pippin_weight_stream *stream, const pippin_stream_matrix *matrix,
                                         pippin_output *to, pippin_error *err);
void pippin_weight_stream_free(pippin_weight_stream *stream);

#endif
