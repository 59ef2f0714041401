#include "support/allocations.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

static atomic_size_t made, doomed;

size_t allocations_made(void) { return made; }

void allocations_reset(size_t failing) {
    made = 0;
    doomed = failing;
}

static bool allowed(void) {
    if (++made != doomed) return true;
    errno = ENOMEM;
    return false;
}

#define WRAP(type, name, failure, parameters, ...)                                                                     \
    type __real_##name parameters;                                                                                     \
    type __wrap_##name parameters;                                                                                     \
    type __wrap_##name parameters { return allowed() ? __real_##name(__VA_ARGS__) : (failure); }

WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), alignment, size)
WRAP(char *, strdup, NULL, (const char *text), text)
WRAP(char *, strndup, NULL, (const char *text, size_t size), text, size)
/* glibc's name for mmap with 64-bit offsets. */
// NOLINTNEXTLINE(performance-no-int-to-ptr): MAP_FAILED is such a cast.
WRAP(void *, mmap64, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t offset), at, size,
     access, flags, file, offset)
