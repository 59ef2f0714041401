#ifndef PIPPIN_FORMATS_MIL_WRITE_H
#define PIPPIN_FORMATS_MIL_WRITE_H

#include "formats/blob_write.h"

/* Appends the fields of the graph's Program message, and places its larger constants in `blobs`. */
pippin_status pippin_mil_write_program(const pippin_graph *graph, pippin_blob_plan *blobs, pippin_buffer *out,
                                       pippin_error *err);

#endif
