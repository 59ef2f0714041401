/* All that the packed bytes of some matrices depend on. A cache file holds its whole key, so two cannot be confused.
 * The kernel level is no part of it: all pack alike, and a trial may choose another in each process.
 * Private to this folder. */
#ifndef PIPPIN_WEIGHTS_CACHE_KEY_H
#define PIPPIN_WEIGHTS_CACHE_KEY_H

#include "base/buffer.h"
#include "weights/packed.h"

enum { PIPPIN_SOURCE_ARRAYS = 4 }; /* Data, palette, scale and offset. */

/* A zeroed one is empty. Its bytes have `failed` if a file cannot be told from a later state of itself. */
typedef struct {
    pippin_buffer bytes;
    const pippin_mapping *last_file;
} pippin_cache_key;

/* `files` hold the source's arrays. The first is not NULL, and an array that is in no file counts by its content.
 * `plan` is NULL for a matrix that is only quantised. */
void pippin_cache_key_add(pippin_cache_key *key, const pippin_matrix_source *source,
                          const pippin_mapping *const files[PIPPIN_SOURCE_ARRAYS], const pippin_packed *plan);

#endif
