/* A Gated DeltaNet layer between its projections: a causal convolution, the gated delta rule, and a gated norm.
 *
 * Each head goes row by row, and heads are shared among threads. That one routine serves prompts, decoding and
 * verification, so a row's bits depend on the rows before it and on nothing else.
 *
 * The rows are a prefix, perhaps padded, and then any number of branches, each of which continues the prefix as if the
 * others were not there. */
#ifndef PIPPIN_KERNELS_DELTA_H
#define PIPPIN_KERNELS_DELTA_H

#include "kernels/kernels.h"

enum { PIPPIN_DELTA_HISTORY = PIPPIN_DELTA_TAPS - 1 };

typedef struct {
    size_t rows, key_heads, key_size, value_heads, value_size;
    size_t prefix, length; /* The rows before the first branch, and how many of those are no padding. */
    const int32_t *starts; /* [rows], read from `prefix` on: not 0 where a new branch starts. */
    const uint8_t *wanted; /* [rows], or NULL for all. A branch stops after its last wanted row. */

    const float *x;     /* [rows, channels]: queries, keys and values before the convolution. */
    const float *a, *b; /* [rows, value_heads]: decay = exp(rate * softplus(a + bias)), strength = sigmoid(b). */
    const float *gate;  /* [rows, value_heads, value_size] */
    const float *taps;  /* [PIPPIN_DELTA_TAPS, channels] */
    const float *rates, *biases; /* [value_heads] */
    const float *gain;           /* [value_size] */
    float epsilon;

    /* Before the prefix, where NULL means zeros, and after it. The two do not overlap. */
    const float *history, *state; /* [PIPPIN_DELTA_HISTORY, channels] of x; [value_heads, key_size, value_size] */
    float *new_history, *new_state;
    float *out; /* Like `gate`; zeros for padding. With NULL, only the states are computed. */
} pippin_delta;

static inline size_t pippin_delta_channels(const pippin_delta *d) {
    return 2 * d->key_heads * d->key_size + d->value_heads * d->value_size;
}

/* For the branch that starts at row `begin`: the row where the next starts, and in `needed` the row after its last
 * wanted one. */
size_t pippin_delta_branch_end(const pippin_delta *d, size_t begin, size_t *needed);

size_t pippin_delta_scratch(const pippin_compute *compute, const pippin_delta *d);
/* Computes `count` calls in one parallel loop. `scratch` is aligned to 64, and the largest that a call needs. */
void pippin_delta_run(const pippin_compute *compute, const pippin_delta *calls, size_t count, void *scratch);

#endif
