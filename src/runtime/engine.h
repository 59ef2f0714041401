/* The engine's inside. */
#ifndef PIPPIN_RUNTIME_ENGINE_H
#define PIPPIN_RUNTIME_ENGINE_H

#include <pthread.h>

#include "runtime/backend.h"
#include "runtime/buffers.h"

/* The memory that only one pass needs: intermediate results, and the workers' scratch. Frames borrow it, so what
 * a frame keeps depends neither on the threads nor on its largest pass. */
typedef struct pippin_workspace {
    pippin_buffers buffers;
    pippin_buffers small[PIPPIN_MAX_BATCH]; /* Each frame's small results, so that frames can run side by side. */
    struct pippin_workspace *next;
} pippin_workspace;

struct pippin_engine {
    const pippin_backend *backend;
    pippin_compute compute;
    pippin_matrix_store *matrices;
    pippin_arena constants; /* Widened and folded ones. The store may point into them, so they outlive programs. */
    const pippin_node *_Atomic overflow;
    bool detached;
    pippin_compression compression;

    pthread_mutex_t lock;
    pippin_workspace *idle; /* One for each pass that has run at the same time. */
};

pippin_workspace *pippin_workspace_borrow(pippin_engine *engine); /* NULL when out of memory. */
/* Unless `keep`, its memory goes back to the system. */
void pippin_workspace_return(pippin_engine *engine, pippin_workspace *workspace, bool keep);

#endif
