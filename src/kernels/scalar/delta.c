/* The definitions of the delta rule's kernels. */
#include "kernels/delta_tiles.h"

static void convolve(const float *const rows[PIPPIN_DELTA_TAPS], const float *weights, size_t stride, float *out,
                     size_t n) {
    for (size_t i = 0; i < n; i++) {
        out[i] = 0;
        for (size_t tap = 0; tap < PIPPIN_DELTA_TAPS; tap++) out[i] += rows[tap][i] * weights[tap * stride + i];
    }
}

static void recur(const pippin_delta_rows *p) {
    size_t width = p->value_size;
    for (size_t row = 0; row < p->rows; row++) {
        const float *key = p->keys + row * p->key_size, *query = p->queries + row * p->key_size;
        const float *state = row ? p->to : p->from;
        for (size_t column = 0; column < width; column++) {
            float recalled = 0, out = 0;
            for (size_t i = 0; i < p->key_size; i++) recalled += key[i] * state[i * width + column];
            float delta = p->strengths[row] * (p->values[row * width + column] - p->decays[row] * recalled);
            for (size_t i = 0; i < p->key_size; i++) {
                p->to[i * width + column] = p->decays[row] * state[i * width + column] + key[i] * delta;
                out += query[i] * p->to[i * width + column];
            }
            p->out[row * width + column] = out;
        }
    }
}

const pippin_delta_tiles pippin_delta_tiles_scalar = {convolve, recur};
