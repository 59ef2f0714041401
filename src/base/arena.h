/* Many small allocations with one lifetime. A zeroed arena is empty; every function returns NULL when out of memory. */
#ifndef PIPPIN_BASE_ARENA_H
#define PIPPIN_BASE_ARENA_H

#include "base/status.h"

typedef struct {
    struct pippin_arena_chunk *chunks;
    size_t total; /* Bytes held, for callers that state a limit. */
} pippin_arena;

/* `count * size` zeroed bytes, aligned to 16. Not NULL for a count of 0. */
void *pippin_arena_alloc(pippin_arena *arena, size_t count, size_t size);
#define pippin_arena_new(arena, type, count) ((type *)pippin_arena_alloc((arena), (count), sizeof(type)))

/* The copy is followed by a NUL, so text becomes a C string. */
void *pippin_arena_copy(pippin_arena *arena, const void *data, size_t size);
PIPPIN_PRINTF(2) char *pippin_arena_format(pippin_arena *arena, const char *format, ...);
void pippin_arena_free(pippin_arena *arena);

#endif
