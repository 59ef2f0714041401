/* States are kept in their declared type, and only the part that an op names is converted. */
#ifndef PIPPIN_OPS_STATE_H
#define PIPPIN_OPS_STATE_H

#include "ops/op.h"

void pippin_state_store(const pippin_compute *compute, const pippin_tensor *state, size_t offset, const float *from,
                        size_t count);

/* Seen as an array of parts that have one shape, a state holds a part for each layer. */
typedef struct {
    pippin_value *state;
    int64_t index;
    pippin_shape shape;
    const pippin_node *read; /* When its content was read. */
} pippin_state_part;

/* Whether a value is such a part: a whole state, a constant choice of leading indices, or a reshaping of either. */
bool pippin_match_state_part(const pippin_value *value, pippin_state_part *out);
/* The part that a `state_slice` node cuts. */
bool pippin_match_sliced_part(const pippin_node *node, pippin_state_part *out);
/* Narrows a part to the one index that a node with slice_by_index's parameters takes on each of the first `axes`. */
bool pippin_narrow_state_part(pippin_state_part *part, const pippin_node *slice, int axes);
/* Whether nothing writes to the part between its reading and `now`. */
bool pippin_state_part_is_current(const pippin_state_part *part, const pippin_node *now);

#endif
