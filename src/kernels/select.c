#include <assert.h>

#include "kernels/kernels.h"

/* The dot-product levels add nothing to floating point, so they share those kernels with the level below. */
#define KERNELS(floats, products)                                                                                      \
    (pippin_kernels) {                                                                                                 \
        .level = level, .vector = pippin_vector_##floats, .matrix = pippin_matrix_tiles_##products,                    \
        .attention = pippin_attention_tiles_##floats, .delta = pippin_delta_tiles_##floats,                            \
        .peak = &pippin_peak_##products                                                                                \
    }

pippin_kernels pippin_kernels_select(pippin_cpu_level level) {
    switch (level) {
#if defined(__x86_64__)
    case PIPPIN_CPU_AVX2: return KERNELS(avx2, avx2);
    case PIPPIN_CPU_AVXVNNI: return KERNELS(avx2, avxvnni);
    case PIPPIN_CPU_AVX512: return KERNELS(avx512, avx512);
#elif defined(__aarch64__)
    case PIPPIN_CPU_NEON: return KERNELS(neon, neon);
    case PIPPIN_CPU_NEONDOT: return KERNELS(neon, neondot);
#endif
    default: assert(level == PIPPIN_CPU_SCALAR); return KERNELS(scalar, scalar);
    }
}
