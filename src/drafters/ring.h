/* A DFlash drafter's cache of context: the first `sink` positions, and a ring of the last `window`. Each slot knows its
 * position, so going back is only forgetting; what was evicted on the way stays lost, which costs acceptance at most.
 */
#ifndef PIPPIN_DRAFTERS_RING_H
#define PIPPIN_DRAFTERS_RING_H

#include "base/status.h"

enum { PIPPIN_RING_EMPTY = -1 };

/* The caller sets the sizes. */
typedef struct {
    size_t sink, window;
    size_t planes, heads, head_size; /* A plane holds one layer's keys, or its values: [heads, slots, head_size]. */
    float *data;
    int32_t *positions; /* By slot. */
    size_t end;         /* No slot holds this position or a later one. */
} pippin_ring;

pippin_status pippin_ring_create(pippin_ring *ring, pippin_error *err);
void pippin_ring_free(pippin_ring *ring); /* Also after a failure. */
size_t pippin_ring_bytes(const pippin_ring *ring);

static inline size_t pippin_ring_slots(const pippin_ring *ring) { return ring->sink + ring->window; }
/* Whether a position is among those kept once `length` have been seen. */
static inline bool pippin_ring_keeps(const pippin_ring *ring, size_t position, size_t length) {
    return position < ring->sink || position + ring->window >= length;
}
float *pippin_ring_plane(const pippin_ring *ring, size_t plane);

/* Stores the first `count` rows of `fresh`, [heads, rows, head_size], for the positions from `position` on. Once all
 * planes have them, they are claimed. */
void pippin_ring_store(pippin_ring *ring, size_t plane, const float *fresh, size_t rows, size_t position, size_t count);
void pippin_ring_claim(pippin_ring *ring, size_t position, size_t count);
void pippin_ring_forget_from(pippin_ring *ring, size_t position);

#endif
