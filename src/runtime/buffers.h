/* A frame's working memory. Sizes are only known while running, so buffers are kept in classes of powers of two and
 * reused as lifetimes end. Once a call has run, a call that needs no more allocates nothing. A zeroed set is empty. */
#ifndef PIPPIN_RUNTIME_BUFFERS_H
#define PIPPIN_RUNTIME_BUFFERS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    struct pippin_buffer_header *all, *idle[64];
    uint64_t idle_classes; /* A bit for each list that is not empty. */
    size_t bytes;          /* Of all. */
} pippin_buffers;

void *pippin_buffers_acquire(pippin_buffers *buffers, size_t size); /* Aligned to 64; NULL when out of memory. */
void pippin_buffers_release(pippin_buffers *buffers, void *memory); /* Accepts NULL. */
void pippin_buffers_release_all(pippin_buffers *buffers);
void pippin_buffers_free(pippin_buffers *buffers);

#endif
