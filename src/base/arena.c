#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/poison.h"

enum { ALIGNMENT = 16, SMALLEST_CHUNK = 4 << 10, LARGEST_CHUNK = 1 << 20 };

typedef struct pippin_arena_chunk {
    struct pippin_arena_chunk *next;
    size_t used, capacity;
    _Alignas(ALIGNMENT) unsigned char data[];
} chunk;

void *pippin_arena_alloc(pippin_arena *arena, size_t count, size_t size) {
    if (__builtin_mul_overflow(count, size, &size) || size > SIZE_MAX / 2) return NULL;
    size_t asked = size;
    size = pippin_round_up(size + PIPPIN_RED_ZONE, ALIGNMENT);
    chunk *current = arena->chunks;
    if (!current || current->capacity - current->used < size) {
        size_t usual = pippin_min(pippin_max(arena->total, SMALLEST_CHUNK), LARGEST_CHUNK);
        bool alone = current && size > usual / 4; /* It goes second, so the first chunk keeps filling. */
        size_t capacity = alone ? size : pippin_max(size, usual);
        chunk *fresh = calloc(1, sizeof *fresh + capacity);
        if (!fresh) return NULL;
        chunk **link = alone ? &current->next : &arena->chunks;
        fresh->capacity = capacity;
        fresh->next = *link;
        *link = current = fresh;
        arena->total += capacity;
    }
    unsigned char *memory = current->data + current->used;
    current->used += size;
    pippin_poison(memory + asked, size - asked);
    return memory;
}

void *pippin_arena_copy(pippin_arena *arena, const void *data, size_t size) {
    void *copy = size < SIZE_MAX ? pippin_arena_alloc(arena, size + 1, 1) : NULL;
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *pippin_arena_format(pippin_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length < 0 ? NULL : pippin_arena_alloc(arena, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

void pippin_arena_free(pippin_arena *arena) {
    for (chunk *current = arena->chunks, *next; current; current = next) {
        next = current->next;
        free(current);
    }
    *arena = (pippin_arena){0};
}
