/* A hash table from borrowed byte strings to pointers. A zeroed map is empty. */
#ifndef PIPPIN_BASE_MAP_H
#define PIPPIN_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    struct pippin_map_entry *entries;
    size_t count, capacity;
} pippin_map;

void *pippin_map_get(const pippin_map *map, const void *key, size_t size); /* NULL when absent. */
/* Adds or replaces; `value` is not NULL, and `key` outlives the map. False when out of memory. */
bool pippin_map_put(pippin_map *map, const void *key, size_t size, void *value);
void pippin_map_free(pippin_map *map);

#endif
