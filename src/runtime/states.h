/* The inside of a state object. */
#ifndef PIPPIN_RUNTIME_STATES_H
#define PIPPIN_RUNTIME_STATES_H

#include "runtime/runtime.h"

/* The graph's states are numbered through all its functions; those that share a name share the first one's tensor. */
struct pippin_states {
    size_t count;
    struct pippin_state_entry {
        const char *name;
        pippin_tensor tensor;
        bool owner;
    } entries[];
};

/* The number of a function's first state. */
size_t pippin_states_first(const pippin_graph *graph, const pippin_function *function);

#endif
