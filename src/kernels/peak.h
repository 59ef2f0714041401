/* Loops that do nothing but read, or nothing but multiply: the limits that real kernels are held against. */
#ifndef PIPPIN_KERNELS_PEAK_H
#define PIPPIN_KERNELS_PEAK_H

#include "base/cpu.h"

enum { PIPPIN_PEAK_LINE = 64 };

/* Each returns a number that depends on all its work, so that none can be optimised away. */
typedef struct {
    /* Sums the 32-bit words of `streams` adjacent runs, a line of each in turn. `run` is a whole number of lines. */
    uint32_t (*read)(const uint8_t *memory, size_t run, size_t streams);
    uint32_t (*int8)(size_t rounds);
    float (*fp32)(size_t rounds);
    size_t int8_operations, fp32_operations; /* In a round; a multiply and an add are two. */
} pippin_peak_kernels;

extern const pippin_peak_kernels pippin_peak_scalar, pippin_peak_avx2, pippin_peak_avxvnni, pippin_peak_avx512,
    pippin_peak_neon, pippin_peak_neondot;

#endif
