/* The prefix tree behind pippin_cache. A node stands for the tokens of one page, so a path spells a prompt.
 *
 *   root of a model and client --- system, 64 --- system, 64 --+-- Ann's turn, 64 --- its end, 23
 *                                                              +-- Bob's turn, 40
 *
 * Only a full node has children. A snapshot of a recurrent state hangs on the node that ends where it was taken. Where
 * one page holds a whole sequence, every node of its path refers to that page. */
#ifndef PIPPIN_CACHE_PREFIXES_H
#define PIPPIN_CACHE_PREFIXES_H

#include "cache/kv.h"

pippin_page_account *pippin_cache_account(pippin_cache *cache); /* NULL for NULL. */
/* Evicts until `bytes` more fit, or nothing is left. */
void pippin_cache_make_room(pippin_cache *cache, size_t bytes);
void pippin_cache_set_limit(pippin_cache *cache, size_t max_bytes);

/* Gives `kv` the longest prefix of `tokens`, but for the last, that its cache holds and that it may share, unless it
 * has as many already. Then `*draft` pins the drafter's state for that prefix, or is NULL. Returns how many it might
 * have shared, which for a recurrent state is more than it got where there was no snapshot. */
size_t pippin_cache_adopt(pippin_kv *kv, const int32_t *tokens, size_t count, pippin_page **draft);

/* Puts the first `length` tokens of `kv` and its snapshots into its cache, as far as memory allows. Pages that were
 * there already replace its own. The `ends` of its prompt and its answer count where they lie within `length`. */
typedef struct {
    size_t length, ends[2];
    pippin_page *draft; /* May be NULL. */
} pippin_publication;
void pippin_cache_publish(pippin_kv *kv, const pippin_publication *what);

#endif
