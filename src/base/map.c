#include "base/map.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"

typedef struct pippin_map_entry {
    uint64_t hash;
    const void *key;
    size_t size;
    void *value;
} entry;

static entry *find(const pippin_map *map, uint64_t hash, const void *key, size_t size) {
    for (size_t at = hash ^ hash >> 32;; at++) {
        entry *slot = &map->entries[at & (map->capacity - 1)];
        if (!slot->value) return slot;
        if (slot->hash == hash && slot->size == size && (!size || !memcmp(slot->key, key, size))) return slot;
    }
}

static bool grow(pippin_map *map) {
    pippin_map larger = {.count = map->count, .capacity = pippin_max(map->capacity * 2, 64)};
    larger.entries = calloc(larger.capacity, sizeof(entry));
    if (!larger.entries) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const entry *old = &map->entries[i];
        if (old->value) *find(&larger, old->hash, old->key, old->size) = *old;
    }
    free(map->entries);
    *map = larger;
    return true;
}

void *pippin_map_get(const pippin_map *map, const void *key, size_t size) {
    return map->count ? find(map, pippin_hash(PIPPIN_HASH_START, key, size), key, size)->value : NULL;
}

bool pippin_map_put(pippin_map *map, const void *key, size_t size, void *value) {
    assert(value);
    if (map->count * 2 >= map->capacity && !grow(map)) return false;
    uint64_t hash = pippin_hash(PIPPIN_HASH_START, key, size);
    entry *slot = find(map, hash, key, size);
    map->count += !slot->value;
    *slot = (entry){.hash = hash, .key = key, .size = size, .value = value};
    return true;
}

void pippin_map_free(pippin_map *map) {
    free(map->entries);
    *map = (pippin_map){0};
}
