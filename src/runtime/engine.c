#include "runtime/engine.h"

#include <stdlib.h>

#include "weights/trial.h"

enum { MAX_IDLE_BYTES = 1 << 29 }; /* A pass that needs more is long enough to map it again. */

pippin_status pippin_engine_create(const pippin_backend *backend, int threads, pippin_math math, pippin_engine **out,
                                   pippin_error *err) {
    *out = NULL;
    pippin_engine *engine = calloc(1, sizeof *engine);
    if (!engine && backend->close) backend->close(backend);
    if (!engine) return pippin_fail_nomem(err);
    *engine = (pippin_engine){.backend = backend, .lock = PTHREAD_MUTEX_INITIALIZER};
    pippin_cpu_level level = PIPPIN_CPU_SCALAR;
    pippin_status status = pippin_choose_level(&level, err);
    engine->compute = (pippin_compute){.kernels = pippin_kernels_select(level), .math = math};
    if (status == PIPPIN_OK) status = pippin_pool_acquire(threads, &engine->compute.pool, err);
    if (status == PIPPIN_OK) status = pippin_matrix_store_create(&engine->compute, &engine->matrices, err);
    if (status == PIPPIN_OK)
        *out = engine;
    else
        pippin_engine_destroy(engine);
    return status;
}

void pippin_engine_destroy(pippin_engine *engine) {
    if (!engine) return;
    while (engine->idle) pippin_workspace_return(engine, pippin_workspace_borrow(engine), false);
    pthread_mutex_destroy(&engine->lock);
    if (engine->backend->close) engine->backend->close(engine->backend);
    pippin_matrix_store_destroy(engine->matrices);
    pippin_arena_free(&engine->constants);
    pippin_pool_release(engine->compute.pool);
    free(engine);
}

const pippin_compute *pippin_engine_compute(const pippin_engine *engine) { return &engine->compute; }

void pippin_engine_detach(pippin_engine *engine, bool detached) { engine->detached = detached; }

void pippin_engine_compress(pippin_engine *engine, pippin_compression compression) {
    engine->compression = compression;
}

const pippin_node *pippin_engine_overflow(const pippin_engine *engine) { return engine->overflow; }

pippin_workspace *pippin_workspace_borrow(pippin_engine *engine) {
    pthread_mutex_lock(&engine->lock);
    pippin_workspace *workspace = engine->idle;
    if (workspace) engine->idle = workspace->next;
    pthread_mutex_unlock(&engine->lock);
    return workspace ? workspace : calloc(1, sizeof *workspace);
}

void pippin_workspace_return(pippin_engine *engine, pippin_workspace *workspace, bool keep) {
    if (!keep || workspace->buffers.used > MAX_IDLE_BYTES) {
        pippin_buffers_free(&workspace->buffers);
        for (size_t i = 0; i < PIPPIN_MAX_BATCH; i++) pippin_buffers_free(&workspace->small[i]);
        free(workspace);
        return;
    }
    pippin_buffers_release_all(&workspace->buffers);
    pthread_mutex_lock(&engine->lock);
    workspace->next = engine->idle;
    engine->idle = workspace;
    pthread_mutex_unlock(&engine->lock);
}
