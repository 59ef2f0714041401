/* The dispatch table. Each CPU level has a whole table for each part, and select.c picks among them.
 *
 * Within one level, an element's result depends only on its own row: not on how many rows share the call, where in a
 * tile it falls, or the thread count. Levels may differ from each other in the last bits. */
#ifndef PIPPIN_KERNELS_KERNELS_H
#define PIPPIN_KERNELS_KERNELS_H

#include "base/cpu.h"
#include "base/pool.h"
#include "kernels/attention_tiles.h"
#include "kernels/delta_tiles.h"
#include "kernels/matrix_tiles.h"
#include "kernels/peak.h"
#include "kernels/vector.h"

typedef struct {
    pippin_cpu_level level;
    pippin_vector_kernels vector;
    pippin_matrix_tiles matrix;
    pippin_attention_tiles attention;
    pippin_delta_tiles delta;
    const pippin_peak_kernels *peak;
} pippin_kernels;

/* The level is an argument, so one binary can test every level that the CPU supports. */
pippin_kernels pippin_kernels_select(pippin_cpu_level level);

/* All that a computation needs besides its operands. */
typedef struct {
    pippin_kernels kernels;
    pippin_pool *pool; /* May be NULL. */
    pippin_math math;
} pippin_compute;

/* Fewer simple operations than this are done sooner than they are handed to another thread. */
enum { PIPPIN_PARALLEL_WORK = 1 << 15 };

/* Hands out scratch in whole cache lines. With a NULL base it only counts. */
typedef struct {
    uint8_t *base;
    size_t used;
} pippin_carver;

static inline void *pippin_carve(pippin_carver *scratch, size_t size) {
    size_t at = scratch->used;
    scratch->used += pippin_round_up(size, PIPPIN_CACHE_LINE);
    return scratch->base ? scratch->base + at : NULL;
}

#endif
