/* From a language model's function that gives the logits of its last token to one that gives those of all. */
#ifndef PIPPIN_PASSES_ALL_ROWS_H
#define PIPPIN_PASSES_ALL_ROWS_H

#include "graph/graph.h"

/* Leaves `function` as it is. `*out` belongs to the graph, but is not among its functions. It is NULL unless the output
 * comes from a slice of the last row of [1, tokens, width], through ops that treat each row by itself. */
pippin_status pippin_give_all_rows(pippin_graph *graph, const pippin_function *function, size_t output,
                                   pippin_function **out, pippin_error *err);

#endif
