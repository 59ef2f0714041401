/* What ops and passes around `linear` share. */
#ifndef PIPPIN_OPS_LINEAR_H
#define PIPPIN_OPS_LINEAR_H

#include "ops/op.h"
#include "weights/multiply.h"

/* The parameters of `linear_group`, by result. */
extern const char *const pippin_linear_weight_names[PIPPIN_MAX_PROJECTIONS];
extern const char *const pippin_linear_bias_names[PIPPIN_MAX_PROJECTIONS];

/* The operand is there, and is [outputs, inputs] with any trailing dimensions of 1. */
pippin_status pippin_check_weight(const pippin_op_call *call, int param, int64_t inputs);

#endif
