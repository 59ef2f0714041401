/* Rewrites a function for speed. Its features and results stay as they are. */
#ifndef PIPPIN_PASSES_OPTIMIZE_H
#define PIPPIN_PASSES_OPTIMIZE_H

#include "graph/graph.h"

typedef enum {
    PIPPIN_PASSES_NONE,    /* The plain ops, which are the reference for every pass. */
    PIPPIN_PASSES_UNFUSED, /* States are updated in place, but every result keeps its declared type. */
    PIPPIN_PASSES_ALL
} pippin_passes;

/* At every setting, this checks that each op is known and has the arguments that it needs. */
pippin_status pippin_optimize(pippin_graph *graph, pippin_function *function, pippin_passes passes, pippin_error *err);

#endif
