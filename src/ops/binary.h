/* The loops of the binary ops, for other ops that combine elements. */
#ifndef PIPPIN_OPS_BINARY_H
#define PIPPIN_OPS_BINARY_H

#include "ops/op.h"

/* `out` may be an operand. */
typedef void pippin_binary_loop(const void *x, const void *y, void *out, size_t n);

/* NULL when there is no such op for that kind of element. */
pippin_binary_loop *pippin_binary_loop_of(const char *op, bool floats);

#endif
