#ifndef PIPPIN_FORMATS_DESCRIPTION_WRITE_H
#define PIPPIN_FORMATS_DESCRIPTION_WRITE_H

#include "base/buffer.h"
#include "graph/graph.h"

/* Appends the fields of the graph's ModelDescription message. */
void pippin_description_write(const pippin_graph *graph, pippin_buffer *out);

#endif
