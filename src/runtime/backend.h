/* What computes a pass. A back end takes a whole function or none of it, so that it may fuse across ops. Shapes, masks
 * and row demand are settled on the host before it is called (runtime/program.h). */
#ifndef PIPPIN_RUNTIME_BACKEND_H
#define PIPPIN_RUNTIME_BACKEND_H

#include "runtime/runtime.h"

struct pippin_backend {
    /* PIPPIN_ERR_UNSUPPORTED names an op that it cannot take. NULL if it takes all. */
    pippin_status (*check)(const pippin_program *program, pippin_error *err);
    /* Readies a compiled program that it can take, packing its weights. */
    pippin_status (*load)(pippin_program *program, pippin_error *err);
    /* Computes the steps that are not early, each once for all the frames. */
    pippin_status (*run)(pippin_frame *const *frames, size_t count, pippin_error *err);
    const pippin_page_memory *pages;              /* Holds the bytes of the KV cache, and outlives the back end. */
    void (*close)(const pippin_backend *backend); /* With its engine. May be NULL. */
};

#endif
