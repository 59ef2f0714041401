/* The nested blocks of `cond` and `while_loop`.
 *
 * In a file a block may name any value around it. In a graph it is a closed function: what it reads from outside,
 * constants apart, its node takes as the tuple PIPPIN_CAPTURED, and it takes as inputs after its own. So passes see
 * every use of a value among the arguments, and a block is optimised and compiled like any function. */
#ifndef PIPPIN_GRAPH_BLOCKS_H
#define PIPPIN_GRAPH_BLOCKS_H

#include "graph/graph.h"

enum { PIPPIN_MAX_BLOCKS = 2, PIPPIN_MAX_NESTING = 16 };
#define PIPPIN_CAPTURED "captured"

/* An input or output of a block, which allows whatever shapes the value's type does. */
pippin_feature pippin_block_feature(pippin_value *value);

/* For a reader that has filled in a node's arguments and blocks. The values inside the blocks have ids from
 * `first_inner` on, and blocks inside those are closed already. */
pippin_status pippin_blocks_close(pippin_graph *graph, pippin_node *node, uint32_t first_inner, pippin_error *err);

#endif
