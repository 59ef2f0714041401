/* Working memory. Sizes are only known while running, so buffers are kept in classes of powers of two and
 * reused as lifetimes end. Once a call has run, a call that needs no more allocates nothing. A zeroed set is empty. */
#ifndef PIPPIN_RUNTIME_BUFFERS_H
#define PIPPIN_RUNTIME_BUFFERS_H

#include <stdint.h>

#include "base/status.h"

#define PIPPIN_MAX_TENSOR_BYTES ((size_t)64 << 30)

typedef struct {
    struct pippin_buffer_header *all, *idle[64];
    uint64_t idle_classes; /* A bit for each list that is not empty. */
    size_t bytes;          /* Of all. */
    size_t used;           /* The most that was asked of each buffer, summed: what can be resident. */
} pippin_buffers;

/* Whether `more` bytes of tensors may join `held` ones. The limit is the variable PIPPIN_MAX_TENSOR_BYTES, or else the
 * lesser of that constant and the machine's memory, since the system grants more than it has and then kills. */
pippin_status pippin_check_tensor_bytes(size_t held, size_t more, pippin_error *err);

/* `*out` is aligned to 64, and NULL on failure. */
pippin_status pippin_buffers_acquire(pippin_buffers *buffers, size_t size, void **out, pippin_error *err);
void pippin_buffers_release(void *memory); /* To the set that it came from. Accepts NULL. */
void pippin_buffers_release_all(pippin_buffers *buffers);
void pippin_buffers_free(pippin_buffers *buffers);

#endif
