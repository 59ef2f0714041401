/* Memory for packed weights that a file in the weight cache fills, or is written from. Whatever goes wrong with the
 * cache only means that the caller packs. Private to this folder.
 *
 *   file  | key | checksum of the weights | a hole up to a multiple of 2 MiB | weights | */
#ifndef PIPPIN_WEIGHTS_CACHE_FILE_H
#define PIPPIN_WEIGHTS_CACHE_FILE_H

#include "base/pool.h"
#include "base/weight_cache.h"

typedef struct pippin_cache_file pippin_cache_file;

/* If `*found`, `*pages` are the file's weights, checked and read-only. Otherwise they are `size` zeros to fill. They
 * keep their address and content until the file is closed. `cache` has a path, which outlives the file, and `key` is
 * copied. NULL when out of memory. */
pippin_cache_file *pippin_cache_file_open(const pippin_weight_cache *cache, pippin_bytes key, size_t size,
                                          pippin_pool *pool, uint8_t **pages, bool *found);
/* Writes the pages, which are final, on a thread of its own. As far as it gets, the file's pages take their place. */
void pippin_cache_file_save(pippin_cache_file *file);
/* Waits for the writing. Accepts NULL. */
void pippin_cache_file_close(pippin_cache_file *file);

#endif
