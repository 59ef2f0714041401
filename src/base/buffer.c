#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"

bool pippin_buffer_reserve(pippin_buffer *buffer, size_t extra) {
    if (buffer->failed) return false;
    if (extra < buffer->capacity - buffer->size) return true;
    size_t capacity = pippin_max(pippin_max(buffer->size + extra + 1, buffer->capacity * 2), 64);
    char *data = extra < SIZE_MAX / 2 ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    data[buffer->size] = 0;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *pippin_buffer_extend(pippin_buffer *buffer, size_t size) {
    if (!pippin_buffer_reserve(buffer, size)) return NULL;
    buffer->size += size;
    buffer->data[buffer->size] = 0;
    return buffer->data + buffer->size - size;
}

void pippin_buffer_add(pippin_buffer *buffer, const void *data, size_t size) {
    void *room = pippin_buffer_extend(buffer, size);
    if (room && size) memcpy(room, data, size);
}

void pippin_buffer_add_text(pippin_buffer *buffer, const char *text) { pippin_buffer_add(buffer, text, strlen(text)); }

void pippin_buffer_add_byte(pippin_buffer *buffer, char byte) { pippin_buffer_add(buffer, &byte, 1); }

void pippin_buffer_format(pippin_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *room = pippin_buffer_extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!room) return;
    va_start(args, format);
    vsnprintf(room, (size_t)length + 1, format, args);
    va_end(args);
}

void pippin_buffer_truncate(pippin_buffer *buffer, size_t size) {
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = 0;
}

pippin_status pippin_buffer_take(pippin_buffer *buffer, char **out, pippin_error *err) {
    *out = NULL;
    if (!pippin_buffer_reserve(buffer, 0)) {
        pippin_buffer_free(buffer);
        return pippin_fail_nomem(err);
    }
    *out = buffer->data;
    *buffer = (pippin_buffer){0};
    return PIPPIN_OK;
}

void pippin_buffer_free(pippin_buffer *buffer) {
    free(buffer->data);
    *buffer = (pippin_buffer){0};
}
