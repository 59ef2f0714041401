/* From a language model's function for one token to one for any number of them. */
#ifndef PIPPIN_PASSES_WIDEN_H
#define PIPPIN_PASSES_WIDEN_H

#include "graph/graph.h"

/* The names of a widened function's features. It takes tokens and positions [1, Q] and a causal mask [1, 1, Q, E],
 * writes the slots from E - Q up to E, and gives logits [1, Q, vocabulary]. Its states are laid out in its own way. */
#define PIPPIN_WIDE_TOKENS "tokens"
#define PIPPIN_WIDE_POSITIONS "positions"
#define PIPPIN_WIDE_MASK "mask"
#define PIPPIN_WIDE_CACHE "cache"    /* And a number. */
#define PIPPIN_WIDE_RECURRENT "new_" /* And the name of the input that it goes back to. */
#define PIPPIN_WIDE_LOGITS "logits"

/* What the caller promises to pass, call after call. The position counts from 0, the mask hides all slots after it, and
 * each recurrent input gets zeros and then its output of the call before. */
typedef struct {
    const pippin_feature *token, *mask, *logits;
    const pippin_feature *positions[2];      /* Either may be NULL. */
    const pippin_feature *const *recurrents; /* For each input its output, or NULL. */
} pippin_narrow_ports;

typedef struct {
    /* It belongs to the graph but is not among its functions. NULL unless every op on the way to the logits is known to
     * give the same for many tokens at once. */
    pippin_function *function;
    const pippin_node *obstacle; /* Otherwise such an op that is not, if one can be named. */
} pippin_widened;

/* Leaves `function` as it is. */
pippin_status pippin_widen(pippin_graph *graph, const pippin_function *function, const pippin_narrow_ports *ports,
                           pippin_widened *out, pippin_error *err);

#endif
