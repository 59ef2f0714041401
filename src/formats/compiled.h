/* Compiled folders, X.mlmodelc: the description in coremldata.bin, the program in model.mil, and the same weights. */
#ifndef PIPPIN_FORMATS_COMPILED_H
#define PIPPIN_FORMATS_COMPILED_H

#include "graph/graph.h"

/* Whether a folder is meant as one, sound or not. */
bool pippin_is_compiled(const char *folder);
/* Gives the graph the folder's functions and metadata. */
pippin_status pippin_compiled_read(pippin_graph *graph, const char *folder, pippin_error *err);

#endif
