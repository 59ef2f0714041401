/* The delta rule's kernels, for any level: include its floats.h first.
 *
 * A state's columns never meet, so it is taken in strips, and a column's arithmetic is the same in a strip of any
 * width. For many rows a strip is narrow enough to stay in the first-level cache. For one row the state comes from
 * memory, and a wide strip reads it nearly in order. */
#include "kernels/delta_tiles.h"

enum { NARROW = 2, WIDE = LANES == 8 ? 4 : 8 }; /* In registers. */
_Static_assert(NARROW *LANES <= PIPPIN_DELTA_STRIP, "a narrow strip must fit the scratch");

static void convolve(const float *const rows[PIPPIN_DELTA_TAPS], const float *weights, size_t stride, float *out,
                     size_t n) {
    EACH_PART(n, {
        floats sum = splat(0);
        for (size_t tap = 0; tap < PIPPIN_DELTA_TAPS; tap++)
            sum = fused(load_part(rows[tap] + i, count, 0), load_part(weights + tap * stride + i, count, 0), sum);
        store_part(out + i, sum, count);
    });
}

/* `registers` of `count` lanes each, from `column` on. */
typedef struct {
    size_t column, registers, count;
} strip;

/* One row. `recalled` comes in as S'key; unless the row is the `last`, it leaves as that of the next row, so that a row
 * costs one pass over the strip. */
INLINE void step(const pippin_delta_rows *p, strip s, size_t row, bool last, floats recalled[WIDE]) {
    size_t size = p->key_size, at = row * p->value_size + s.column;
    const float *key = p->keys + row * size, *query = p->queries + row * size;
    const float *from = row ? p->scratch : p->from + s.column;
    float *to = last ? p->to + s.column : p->scratch;
    size_t from_stride = row ? s.registers * LANES : p->value_size;
    size_t to_stride = last ? p->value_size : s.registers * LANES;
    floats decay = splat(p->decays[row]), deltas[WIDE], outs[WIDE];
    UNROLLED for (size_t r = 0; r < s.registers; r++) {
        deltas[r] = p->strengths[row] * (load_part(p->values + at + r * LANES, s.count, 0) - decay * recalled[r]);
        outs[r] = recalled[r] = splat(0);
    }
    for (size_t i = 0; i < size; i++, from += from_stride, to += to_stride) {
        floats k = splat(key[i]), q = splat(query[i]), next = splat(last ? 0 : key[size + i]);
        UNROLLED for (size_t r = 0; r < s.registers; r++) {
            floats state = fused(k, deltas[r], decay * load_part(from + r * LANES, s.count, 0));
            store_part(to + r * LANES, state, s.count);
            outs[r] = fused(q, state, outs[r]);
            if (!last) recalled[r] = fused(next, state, recalled[r]);
        }
    }
    UNROLLED for (size_t r = 0; r < s.registers; r++) store_part(p->out + at + r * LANES, outs[r], s.count);
}

INLINE void run_strip(const pippin_delta_rows *p, strip s, size_t rows) {
    floats recalled[WIDE];
    UNROLLED for (size_t r = 0; r < s.registers; r++) recalled[r] = splat(0);
    for (size_t i = 0; i < p->key_size; i++) {
        const float *state = p->from + i * p->value_size + s.column;
        UNROLLED for (size_t r = 0; r < s.registers; r++) recalled[r] =
            fused(splat(p->keys[i]), load_part(state + r * LANES, s.count, 0), recalled[r]);
    }
    for (size_t row = 0; row + 1 < rows; row++) step(p, s, row, false, recalled);
    step(p, s, rows - 1, true, recalled);
}

static void recur(const pippin_delta_rows *p) {
    const size_t wide = (size_t)WIDE * LANES, narrow = (size_t)NARROW * LANES, width = p->value_size;
    size_t column = 0;
    for (; p->rows == 1 && column + wide <= width; column += wide) run_strip(p, (strip){column, WIDE, LANES}, 1);
    for (; column + narrow <= width; column += narrow) run_strip(p, (strip){column, NARROW, LANES}, p->rows);
    for (; column < width; column += LANES)
        run_strip(p, (strip){.column = column, .registers = 1, .count = pippin_min(LANES, width - column)}, p->rows);
}

const pippin_delta_tiles AT_LEVEL(pippin_delta_tiles) = {convolve, recur};
