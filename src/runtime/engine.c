#include "runtime/engine.h"

#include <stdlib.h>

pippin_status pippin_engine_create(int threads, pippin_math math, pippin_engine **out, pippin_error *err) {
    *out = NULL;
    pippin_cpu_level level;
    PIPPIN_TRY(pippin_cpu_choose(&level, err));
    pippin_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return pippin_fail_nomem(err);
    engine->compute = (pippin_compute){.kernels = pippin_kernels_select(level), .math = math};
    pippin_status status = pippin_pool_create(threads, &engine->compute.pool, err);
    if (status == PIPPIN_OK) status = pippin_matrix_store_create(&engine->compute, &engine->matrices, err);
    if (status == PIPPIN_OK)
        *out = engine;
    else
        pippin_engine_destroy(engine);
    return status;
}

void pippin_engine_destroy(pippin_engine *engine) {
    if (!engine) return;
    pippin_matrix_store_destroy(engine->matrices);
    pippin_arena_free(&engine->constants);
    pippin_pool_destroy(engine->compute.pool);
    free(engine);
}

const pippin_compute *pippin_engine_compute(const pippin_engine *engine) { return &engine->compute; }

void pippin_engine_detach(pippin_engine *engine, bool detached) { engine->detached = detached; }

pippin_status pippin_engine_pack(pippin_engine *engine, pippin_error *err) {
    return pippin_matrix_store_pack(engine->matrices, err);
}

const pippin_node *pippin_engine_overflow(const pippin_engine *engine) { return engine->overflow; }
