/* Computed prompts, kept for later requests. Include <pippin.h>, not this file.
 *
 * Name a cache in the options of pippin_session_start or pippin_decide. The request then computes only what the cache
 * lacks, and leaves its own tokens there. Requests that begin alike hold that beginning once. No answer changes.
 *
 * A client sees how much was reused, in `cached_tokens` and in the time taken, so one that could reuse any common
 * prefix could read another's prompt by guessing a token at a time. A request whose options name a `client` therefore
 * shares nothing with other clients. With its own client's requests it shares up to the end of a message, a prompt or
 * an answer, or a multiple of 64 tokens. Requests without a client share any common prefix with each other. */
#ifndef PIPPIN_CACHE_H
#define PIPPIN_CACHE_H

#include "pippin/core.h"

typedef struct pippin_cache pippin_cache; /* Threads and models may share one. */

enum { PIPPIN_MAX_CLIENT_BYTES = 127 };

/* `max_bytes` counts the KV cache of running requests too, which is never evicted. What was least recently used makes
 * way for them. */
PIPPIN_API pippin_status pippin_cache_create(size_t max_bytes, pippin_cache **out, pippin_error *err);
PIPPIN_API void pippin_cache_destroy(pippin_cache *cache); /* After the sessions and deciders that used it. */
PIPPIN_API size_t pippin_cache_bytes(const pippin_cache *cache);

#endif
