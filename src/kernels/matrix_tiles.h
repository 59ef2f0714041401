#ifndef PIPPIN_KERNELS_MATRIX_TILES_H
#define PIPPIN_KERNELS_MATRIX_TILES_H

#include "base/cpu.h"

typedef struct {
    size_t lanes;
} pippin_matrix_tiles;

pippin_matrix_tiles pippin_matrix_tiles_select(pippin_cpu_level level);

#endif
