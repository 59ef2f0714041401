/* Growing bytes. A zeroed buffer is empty. Running out of memory is sticky, so writers check once, at the end. */
#ifndef PIPPIN_BASE_BUFFER_H
#define PIPPIN_BASE_BUFFER_H

#include "base/status.h"

typedef struct {
    char *data; /* NULL until something is added; from then on followed by a NUL. */
    size_t size, capacity;
    bool failed;
} pippin_buffer;

/* Makes room for `extra` more bytes. */
bool pippin_buffer_reserve(pippin_buffer *buffer, size_t extra);
/* Adds `size` unset bytes and returns them, or NULL. */
void *pippin_buffer_extend(pippin_buffer *buffer, size_t size);
void pippin_buffer_add(pippin_buffer *buffer, const void *data, size_t size);
void pippin_buffer_add_text(pippin_buffer *buffer, const char *text);
void pippin_buffer_add_byte(pippin_buffer *buffer, char byte);
PIPPIN_PRINTF(2) void pippin_buffer_format(pippin_buffer *buffer, const char *format, ...);
/* Keeps the first `size` bytes, and the memory. */
void pippin_buffer_truncate(pippin_buffer *buffer, size_t size);

static inline const char *pippin_buffer_text(const pippin_buffer *buffer) { return buffer->data ? buffer->data : ""; }
static inline pippin_status pippin_buffer_status(const pippin_buffer *buffer, pippin_error *err) {
    return buffer->failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}
/* Hands the content to the caller, who frees it, and leaves the buffer empty whatever the result. */
pippin_status pippin_buffer_take(pippin_buffer *buffer, char **out, pippin_error *err);
void pippin_buffer_free(pippin_buffer *buffer);

#endif
