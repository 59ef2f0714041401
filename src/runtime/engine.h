/* The engine's inside, for the compiler. */
#ifndef PIPPIN_RUNTIME_ENGINE_H
#define PIPPIN_RUNTIME_ENGINE_H

#include "runtime/runtime.h"

struct pippin_engine {
    pippin_compute compute;
    pippin_matrix_store *matrices;
    pippin_arena constants; /* Widened and folded ones. The store may point into them, so they outlive programs. */
    const pippin_node *_Atomic overflow;
    bool detached;
};

#endif
