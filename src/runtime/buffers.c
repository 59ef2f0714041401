#include "runtime/buffers.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/memory.h"
#include "base/pages.h"
#include "base/poison.h"

/* The smallest class holds the scanned mask of a 32,768-token row, so decoding never outgrows its buffers. From
 * PAGED_CLASS on they are mapped: the unused part of a class then costs nothing, and is returned for certain. */
enum { SMALLEST_CLASS = 13, PAGED_CLASS = 17, LARGEST_CLASS = 40, ALIGNMENT = 64 };

typedef struct pippin_buffer_header {
    _Alignas(ALIGNMENT) struct pippin_buffer_header *next, *next_idle;
    pippin_buffers *owner;
    int size_class;
    size_t used;
} header;

static size_t class_bytes(int size_class) { return sizeof(header) + ((size_t)1 << size_class); }

static size_t tensor_limit;

static void find_tensor_limit(void) {
    const char *setting = getenv("PIPPIN_MAX_TENSOR_BYTES");
    char *end;
    size_t given = setting ? strtoull(setting, &end, 10) : 0;
    tensor_limit = given && !*end ? pippin_min(given, (size_t)1 << LARGEST_CLASS)
                                  : pippin_min(PIPPIN_MAX_TENSOR_BYTES, pippin_memory_limit());
}

pippin_status pippin_check_tensor_bytes(size_t held, size_t more, pippin_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tensor_limit);
    if (held <= tensor_limit && more <= tensor_limit - held) return PIPPIN_OK;
    return pippin_fail(
        err, PIPPIN_ERR_LIMIT,
        "it needs %zu bytes of memory beside %zu, past the limit of %zu for tensors (PIPPIN_MAX_TENSOR_BYTES)", more,
        held, tensor_limit);
}

static header *add_buffer(pippin_buffers *buffers, int size_class) {
    size_t bytes = class_bytes(size_class);
    header *buffer = size_class >= PAGED_CLASS ? pippin_pages_alloc(bytes, false) : aligned_alloc(ALIGNMENT, bytes);
    if (!buffer) return NULL;
    *buffer = (header){.next = buffers->all, .owner = buffers, .size_class = size_class};
    buffers->bytes += bytes;
    return buffers->all = buffer;
}

pippin_status pippin_buffers_acquire(pippin_buffers *buffers, size_t size, void **out, pippin_error *err) {
    *out = NULL;
    int size_class = size <= 1 << SMALLEST_CLASS ? SMALLEST_CLASS : 64 - __builtin_clzll(size - 1);
    uint64_t fitting = size_class > LARGEST_CLASS ? 0 : buffers->idle_classes >> size_class;
    if (fitting) size_class += __builtin_ctzll(fitting);
    header *buffer = fitting ? buffers->idle[size_class] : NULL;
    size_t more = size - (buffer ? pippin_min(buffer->used, size) : 0);
    if (more) PIPPIN_TRY(pippin_check_tensor_bytes(buffers->used, more, err));
    if (buffer) {
        buffers->idle[size_class] = buffer->next_idle;
        if (!buffer->next_idle) buffers->idle_classes &= ~((uint64_t)1 << size_class);
    } else if (!(buffer = add_buffer(buffers, size_class))) {
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for %zu bytes", size);
    }
    buffer->used += more;
    buffers->used += more;
    *out = buffer + 1;
    pippin_unpoison(*out, size);
    pippin_poison((char *)*out + size, ((size_t)1 << size_class) - size);
    return PIPPIN_OK;
}

void pippin_buffers_release(void *memory) {
    if (!memory) return;
    header *buffer = (header *)memory - 1;
    pippin_buffers *buffers = buffer->owner;
    uint64_t bit = (uint64_t)1 << buffer->size_class;
    buffer->next_idle = buffers->idle_classes & bit ? buffers->idle[buffer->size_class] : NULL;
    buffers->idle[buffer->size_class] = buffer;
    buffers->idle_classes |= bit;
}

void pippin_buffers_release_all(pippin_buffers *buffers) {
    buffers->idle_classes = 0;
    for (header *buffer = buffers->all; buffer; buffer = buffer->next) pippin_buffers_release(buffer + 1);
}

void pippin_buffers_free(pippin_buffers *buffers) {
    for (header *buffer = buffers->all, *next; buffer; buffer = next) {
        next = buffer->next;
        pippin_unpoison(buffer, class_bytes(buffer->size_class));
        if (buffer->size_class >= PAGED_CLASS)
            pippin_pages_free(buffer, class_bytes(buffer->size_class));
        else
            free(buffer);
    }
    *buffers = (pippin_buffers){0};
}
