/* A function as text for people, close to MIL's own. */
#ifndef PIPPIN_TEST_PRINT_H
#define PIPPIN_TEST_PRINT_H

#include "base/buffer.h"
#include "graph/graph.h"

/* A line per node, `%y: fp16[1, ?, 64] = mul(x=%x, y=fp16(0.5))`. Small constants are spelled out; large ones show
 * their name and type. Running out of memory shows in the buffer. */
void pippin_print_function(pippin_buffer *out, const pippin_function *function);

#endif
