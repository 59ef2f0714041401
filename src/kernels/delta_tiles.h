/* The inner loops of the gated delta rule. kernels/delta.h drives them. */
#ifndef PIPPIN_KERNELS_DELTA_TILES_H
#define PIPPIN_KERNELS_DELTA_TILES_H

#include "base/cpu.h"

enum {
    PIPPIN_DELTA_TAPS = 4,  /* Of the convolution: a row and the three before it. */
    PIPPIN_DELTA_STRIP = 32 /* The most columns of a state that a level works on in `scratch`. */
};

/* One or more consecutive rows of one head. With the state S [key_size, value_size], each row does
 *
 *   delta = strength * (value - decay * S'key);  S = decay * S + key delta';  out = S'query */
typedef struct {
    size_t rows, key_size, value_size;
    const float *queries, *keys; /* [rows, key_size] */
    const float *values;         /* [rows, value_size] */
    const float *decays, *strengths;
    const float *from; /* S before the rows, */
    float *to;         /* and after them; may be the same memory. */
    float *out;        /* [rows, value_size] */
    float *scratch;    /* [key_size, PIPPIN_DELTA_STRIP] */
} pippin_delta_rows;

typedef struct {
    /* The sum of rows[tap] * weights[tap * stride] over the taps, oldest first, for `n` channels. */
    void (*convolve)(const float *const rows[PIPPIN_DELTA_TAPS], const float *weights, size_t stride, float *out,
                     size_t n);
    /* The bits do not depend on how rows are cut into calls. */
    void (*recur)(const pippin_delta_rows *rows);
} pippin_delta_tiles;

/* Each exists only on its own family of processors. */
extern const pippin_delta_tiles pippin_delta_tiles_scalar, pippin_delta_tiles_avx2, pippin_delta_tiles_avx512,
    pippin_delta_tiles_neon;

#endif
