#include "runtime/buffers.h"

#include <stdlib.h>

#include "base/pages.h"

/* The smallest class holds the scanned mask of a 32,768-token row, so decoding never outgrows its buffers. From
 * PAGED_CLASS on they are mapped: the unused part of a class then costs nothing, and is returned for certain. */
enum { SMALLEST_CLASS = 13, PAGED_CLASS = 17, LARGEST_CLASS = 40, ALIGNMENT = 64 };

typedef struct pippin_buffer_header {
    _Alignas(ALIGNMENT) struct pippin_buffer_header *next, *next_idle;
    int size_class;
} header;

static size_t class_bytes(int size_class) { return sizeof(header) + ((size_t)1 << size_class); }

void *pippin_buffers_acquire(pippin_buffers *buffers, size_t size) {
    int size_class = size <= 1 << SMALLEST_CLASS ? SMALLEST_CLASS : 64 - __builtin_clzll(size - 1);
    if (size_class > LARGEST_CLASS) return NULL;
    header *buffer;
    if (buffers->idle_classes >> size_class) {
        size_class += __builtin_ctzll(buffers->idle_classes >> size_class);
        buffer = buffers->idle[size_class];
        buffers->idle[size_class] = buffer->next_idle;
        if (!buffer->next_idle) buffers->idle_classes &= ~((uint64_t)1 << size_class);
        return buffer + 1;
    }
    size_t bytes = class_bytes(size_class);
    buffer = size_class >= PAGED_CLASS ? pippin_pages_alloc(bytes, false) : aligned_alloc(ALIGNMENT, bytes);
    if (!buffer) return NULL;
    *buffer = (header){.next = buffers->all, .size_class = size_class};
    buffers->all = buffer;
    buffers->bytes += bytes;
    return buffer + 1;
}

void pippin_buffers_release(pippin_buffers *buffers, void *memory) {
    if (!memory) return;
    header *buffer = (header *)memory - 1;
    uint64_t bit = (uint64_t)1 << buffer->size_class;
    buffer->next_idle = buffers->idle_classes & bit ? buffers->idle[buffer->size_class] : NULL;
    buffers->idle[buffer->size_class] = buffer;
    buffers->idle_classes |= bit;
}

void pippin_buffers_release_all(pippin_buffers *buffers) {
    buffers->idle_classes = 0;
    for (header *buffer = buffers->all; buffer; buffer = buffer->next) pippin_buffers_release(buffers, buffer + 1);
}

void pippin_buffers_free(pippin_buffers *buffers) {
    for (header *buffer = buffers->all, *next; buffer; buffer = next) {
        next = buffer->next;
        if (buffer->size_class >= PAGED_CLASS)
            pippin_pages_free(buffer, class_bytes(buffer->size_class));
        else
            free(buffer);
    }
    *buffers = (pippin_buffers){0};
}
