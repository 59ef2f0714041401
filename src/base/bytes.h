/* Borrowed bytes, consumed from the front with the length checked first; and arithmetic on sizes. */
#ifndef PIPPIN_BASE_BYTES_H
#define PIPPIN_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read in place, so the host is little-endian");

typedef struct {
    const uint8_t *data;
    size_t size;
} pippin_bytes;

static inline bool pippin_take_bytes(pippin_bytes *from, uint64_t size, pippin_bytes *out) {
    if (size > from->size) return false;
    *out = (pippin_bytes){from->data, size};
    if (size) *from = (pippin_bytes){from->data + size, from->size - size};
    return true;
}

/* Copies the next `size` bytes, such as a little-endian number. */
static inline bool pippin_take(pippin_bytes *from, void *out, size_t size) {
    pippin_bytes taken;
    if (!pippin_take_bytes(from, size, &taken)) return false;
    memcpy(out, taken.data, size);
    return true;
}

static inline size_t pippin_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t pippin_max(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t pippin_divide_up(size_t n, size_t step) { return (n + step - 1) / step; }
static inline size_t pippin_round_up(size_t n, size_t step) { return pippin_divide_up(n, step) * step; }

/* FNV-1a, continued from `hash`; start from PIPPIN_HASH_START. */
#define PIPPIN_HASH_START 14695981039346656037u
static inline uint64_t pippin_hash(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 1099511628211u;
    return hash;
}

#endif
