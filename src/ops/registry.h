/* All ops, for tools that try each. ops/op.h finds one by its name. */
#ifndef PIPPIN_OPS_REGISTRY_H
#define PIPPIN_OPS_REGISTRY_H

#include "ops/op.h"

const pippin_op_def *pippin_op_at(size_t index); /* NULL past the last. */

#endif
