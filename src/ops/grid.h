/* Where the samples of a resized axis lie: Core ML's sampling modes. */
#ifndef PIPPIN_OPS_GRID_H
#define PIPPIN_OPS_GRID_H

#include <math.h>

#include "ops/operands.h"

typedef enum {
    PIPPIN_GRID_DEFAULT,
    PIPPIN_GRID_STRICT_ALIGN_CORNERS,
    PIPPIN_GRID_ALIGN_CORNERS,
    PIPPIN_GRID_OFFSET_CORNERS,
    PIPPIN_GRID_UNALIGN_CORNERS
} pippin_grid;

static inline pippin_status pippin_read_grid(const pippin_op_call *call, int param, pippin_grid *out) {
    static const char *const names[] = {"DEFAULT",        "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS",
                                        "OFFSET_CORNERS", "UNALIGN_CORNERS",      NULL};
    int choice;
    pippin_status status = pippin_read_choice(call, param, names, &choice);
    *out = (pippin_grid)choice;
    return status;
}

/* Sample `index` of `count` over `size` pixels, from 0 to size - 1. */
static inline double pippin_grid_point(pippin_grid grid, double index, double count, double size) {
    double point = count > 1                           ? index * (size - 1) / (count - 1)
                   : grid == PIPPIN_GRID_ALIGN_CORNERS ? (size - 1) / 2
                                                       : 0;
    if (grid == PIPPIN_GRID_DEFAULT) point = index * size / count;
    if (grid == PIPPIN_GRID_OFFSET_CORNERS) point = (index + 0.5) * fmax(1, size - 1) / count;
    if (grid == PIPPIN_GRID_UNALIGN_CORNERS) point = (index + 0.5) * size / count - 0.5;
    return fmin(fmax(point, 0), size - 1);
}

#endif
