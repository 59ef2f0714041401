/* What is left to do between lowering and writing. */
#ifndef PIPPIN_EXPORT_PLAIN_H
#define PIPPIN_EXPORT_PLAIN_H

#include "graph/graph.h"

/* Leaves only ops that coremltools could have written, with every parameter given and each constant in the type of its
 * op, and `constexpr_quantize` for the matrices that are still to be converted. */
pippin_status pippin_make_plain(pippin_graph *graph, pippin_function *function, pippin_error *err);

/* PIPPIN_ERR_NUMERIC, naming it, for a constant with an element that is not finite in `dtype`. */
pippin_status pippin_check_constant_fits(const pippin_value *constant, pippin_dtype dtype, pippin_error *err);

/* Gives each input that nothing reads to an `identity`, as coremltools does. Comes after the last pass. */
pippin_status pippin_read_every_input(pippin_graph *graph, pippin_function *function, pippin_error *err);

#endif
