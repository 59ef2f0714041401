#include "drafters/ring.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/pages.h"

static size_t head_floats(const pippin_ring *ring) { return pippin_ring_slots(ring) * ring->head_size; }

size_t pippin_ring_bytes(const pippin_ring *ring) {
    return ring->planes * ring->heads * head_floats(ring) * sizeof(float);
}

static size_t slot_of(const pippin_ring *ring, size_t position) {
    return position < ring->sink ? position : ring->sink + (position - ring->sink) % ring->window;
}

pippin_status pippin_ring_create(pippin_ring *ring, pippin_error *err) {
    ring->data = pippin_pages_alloc(pippin_ring_bytes(ring), false);
    ring->positions = calloc(pippin_ring_slots(ring), sizeof *ring->positions);
    if (!ring->data || !ring->positions) return pippin_fail_nomem(err);
    for (size_t slot = 0; slot < pippin_ring_slots(ring); slot++) ring->positions[slot] = PIPPIN_RING_EMPTY;
    return PIPPIN_OK;
}

void pippin_ring_free(pippin_ring *ring) {
    pippin_pages_free(ring->data, pippin_ring_bytes(ring));
    free(ring->positions);
}

float *pippin_ring_plane(const pippin_ring *ring, size_t plane) {
    return ring->data + plane * ring->heads * head_floats(ring);
}

void pippin_ring_store(pippin_ring *ring, size_t plane, const float *fresh, size_t rows, size_t position,
                       size_t count) {
    size_t size = ring->head_size;
    for (size_t row = 0; row < count; row++) {
        size_t slot = slot_of(ring, position + row);
        float *first = pippin_ring_plane(ring, plane) + slot * size;
        ring->positions[slot] = PIPPIN_RING_EMPTY;
        for (size_t head = 0; head < ring->heads; head++)
            memcpy(first + head * head_floats(ring), fresh + (head * rows + row) * size, size * sizeof *fresh);
    }
}

void pippin_ring_claim(pippin_ring *ring, size_t position, size_t count) {
    for (size_t at = position; at < position + count; at++) ring->positions[slot_of(ring, at)] = (int32_t)at;
    ring->end = pippin_max(ring->end, position + count);
}

void pippin_ring_forget_from(pippin_ring *ring, size_t position) {
    if (position >= ring->end) return;
    for (size_t slot = 0; slot < pippin_ring_slots(ring); slot++)
        if (ring->positions[slot] >= (int32_t)position) ring->positions[slot] = PIPPIN_RING_EMPTY;
    ring->end = position;
}
