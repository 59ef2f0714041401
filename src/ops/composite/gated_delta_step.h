/* One token of a Gated DeltaNet layer, as exporters spell it in plain ops. */
#ifndef PIPPIN_OPS_COMPOSITE_GATED_DELTA_STEP_H
#define PIPPIN_OPS_COMPOSITE_GATED_DELTA_STEP_H

#include "ops/strided.h"

/* The names are those of kernels/delta.h. `a` includes its bias. */
typedef struct {
    int64_t channels, key_heads, key_size, value_heads, value_size;
    pippin_value *x, *a, *b, *gate, *rates;
    pippin_value *gain, *epsilon; /* The gain may be NULL. */
    /* These are [channels, taps]. The window holds the last inputs, of which the oldest is not read. */
    pippin_value *taps, *window;
    pippin_strided new_window;
    pippin_value *state, *new_state;
} pippin_delta_step;

/* Whether a value is the layer's gated result. Its constants may be the kernel's rounded to fp16. */
bool pippin_match_delta_step(const pippin_value *value, pippin_delta_step *out);

#endif
