/* Rewriting a function in one sweep.
 *
 * A rule is shown each node in order, with the builder placed in front of it. It may build nodes and give the node's
 * results a replacement, which all later readers then use. What is no longer read stays until dead code is removed,
 * so a rule need not ask who else reads the inside of its pattern. */
#ifndef PIPPIN_GRAPH_REWRITE_H
#define PIPPIN_GRAPH_REWRITE_H

#include "graph/builder.h"

/* It may remove the node that it is shown, and no other. */
typedef void pippin_rule(pippin_builder *builder, pippin_node *node, void *context);

pippin_status pippin_rewrite(pippin_graph *graph, pippin_function *function, pippin_rule *rule, void *context,
                             pippin_error *err);

/* A function without blocks once more, to be rewritten by itself. It shares the constants, and is not among the graph's
 * functions. NULL when out of memory. */
pippin_function *pippin_function_copy(pippin_graph *graph, const pippin_function *function);

/* Does nothing when `with` is NULL, or when broadcasting gave `value` another shape than `with` has. */
void pippin_replace(pippin_value *value, pippin_value *with);

#endif
