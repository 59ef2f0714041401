/* Serving many requests at once. Include <pippin.h>, not this file.
 *
 * A scheduler steps all running generations of a model in one pass, on a thread of its own. It admits a request when
 * its pages fit. When the pages of a step do not, the youngest request pauses, and later goes on to the same answer.
 * Decisions and the generations take turns, so that a short request does not wait for a long one to end. */
#ifndef PIPPIN_SCHEDULE_H
#define PIPPIN_SCHEDULE_H

#include "pippin/decide.h"
#include "pippin/embed.h"
#include "pippin/generate.h"

typedef struct pippin_scheduler pippin_scheduler; /* Threads and models may share one. */

enum { PIPPIN_MAX_PARALLEL = 64 };

/* At most `parallel` generations run at once, and as many decisions. `cache_bytes` bounds the KV cache and the working
 * memory of the sessions. A request that is alone runs even if it needs more. */
PIPPIN_API pippin_status pippin_scheduler_create(size_t parallel, size_t cache_bytes, pippin_scheduler **out,
                                                 pippin_error *err);
/* Waits for the generations to end. No decision may be running. Its models are closed afterwards. */
PIPPIN_API void pippin_scheduler_destroy(pippin_scheduler *scheduler);

/* What it points to stays valid until `ended` is called. Both callbacks run on the scheduler's thread, and must not
 * block. */
typedef struct {
    pippin_model *model;
    const int32_t *prompt;
    size_t count;
    const pippin_generate_options *options; /* The scheduler's cache takes the place of theirs. */
    /* Called when it starts and after each of its steps, and with NULL while it waits. Returning false cancels. */
    pippin_progress_callback *callback;
    /* Called once. `err` is why it could not start; the failure of a step is in its last progress. */
    void (*ended)(void *context, pippin_status status, const pippin_error *err);
    void *context;
} pippin_generation;

/* Queues a generation, and returns at once. */
PIPPIN_API pippin_status pippin_scheduler_submit(pippin_scheduler *scheduler, const pippin_generation *generation,
                                                 pippin_error *err);

/* pippin_decide on the caller's thread, in turns with all other requests, and with the scheduler's cache. */
PIPPIN_API pippin_status pippin_scheduler_decide(pippin_scheduler *scheduler, pippin_decider *decider,
                                                 const char *request, size_t size, const pippin_decide_options *options,
                                                 char **reply, pippin_error *err);

/* pippin_embed likewise. It counts as a decision. */
PIPPIN_API pippin_status pippin_scheduler_embed(pippin_scheduler *scheduler, pippin_embedder *embedder,
                                                const pippin_embed_text *texts, size_t count,
                                                const pippin_embed_options *options, float *embeddings,
                                                pippin_error *err);

typedef struct {
    uint64_t sessions, bytes; /* Now. The bytes are those that `cache_bytes` bounds. */
    uint64_t steps, pauses;   /* Since the start. */
} pippin_scheduler_counts;

PIPPIN_API pippin_scheduler_counts pippin_scheduler_count(pippin_scheduler *scheduler);

#endif
