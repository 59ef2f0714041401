/* Threads for hundreds of short parallel loops per token: they spin briefly between loops, and sleep when idle. */
#ifndef PIPPIN_BASE_POOL_H
#define PIPPIN_BASE_POOL_H

#include "base/status.h"

enum { PIPPIN_MAX_THREADS = 256 };

typedef struct pippin_pool pippin_pool;

/* `thread` is below pippin_pool_threads, and no two tasks of one loop run under the same one at once. */
typedef void pippin_task(void *context, size_t task, int thread);

/* The process's pool, which all models share so that they do not fight for the cores. `threads` counts the caller; 0
 * means pippin_core_count(). Only a caller that asks for another number gets another pool. */
pippin_status pippin_pool_acquire(int threads, pippin_pool **out, pippin_error *err);
void pippin_pool_release(pippin_pool *pool);      /* Accepts NULL. */
int pippin_pool_threads(const pippin_pool *pool); /* 1 for NULL. */

/* Runs tasks 0 to count - 1, and returns when all are done. Each thread starts on an equal run of them, in order, and
 * then helps others, so no task may wait for another. The caller works too, from task 0, so a NULL pool is a plain
 * loop. Any thread may call this; within a task it is a plain loop too. Never allocates. */
void pippin_pool_run(pippin_pool *pool, pippin_task *task, void *context, size_t count);

#endif
