/* How a function for one token fills its KV cache, for passes/widen.c. */
#ifndef PIPPIN_PASSES_STORES_H
#define PIPPIN_PASSES_STORES_H

#include "ops/strided.h"

enum { PIPPIN_MAX_STORES = 1024 };

/* One layer's keys or values: a region of a state that gains a row at the token's position, and changes no other. */
typedef struct {
    const pippin_node *write;
    pippin_strided region, row;
    int64_t slots, inner;  /* The region is [the rest of a row, slots, inner]. */
    pippin_value *blended; /* For a masked write, the region's new content. Else NULL. */
    bool passed;
    pippin_value *cache; /* The caller's. */
} pippin_store;

typedef struct {
    const pippin_value *positions[2]; /* The inputs that hold the position; either may be NULL. */
    pippin_store *items;              /* With room for PIPPIN_MAX_STORES. */
    size_t count;
} pippin_stores;

/* Returns the first write of the fused function that is no store to a region of its own; NULL if all are. */
const pippin_node *pippin_stores_find(pippin_stores *stores, const pippin_function *function);
/* Notes that a sweep over the function has come to this write. */
void pippin_stores_pass(pippin_stores *stores, const pippin_node *write);
/* The store whose first `slots`, this token's included, are attention's "key" or "value"; NULL if there is none.
 * `token` gets [heads, size]. */
pippin_store *pippin_stores_read_by(const pippin_stores *stores, const pippin_node *attention, const char *operand,
                                    int64_t slots, pippin_shape *token);

#endif
