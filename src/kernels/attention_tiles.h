#ifndef PIPPIN_KERNELS_ATTENTION_TILES_H
#define PIPPIN_KERNELS_ATTENTION_TILES_H

#include "base/cpu.h"

typedef struct {
    size_t lanes;
} pippin_attention_tiles;

pippin_attention_tiles pippin_attention_tiles_select(pippin_cpu_level level);

#endif
