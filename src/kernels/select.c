#include "kernels/kernels.h"

/* The dot-product levels add nothing to floating point, so they share the kernels of the level below. */
#if defined(__x86_64__)
#define FOR_LEVEL(stem, level)                                                                                         \
    ((level) == PIPPIN_CPU_AVX512 ? stem##_avx512 : (level) == PIPPIN_CPU_SCALAR ? stem##_scalar : stem##_avx2)
#elif defined(__aarch64__)
#define FOR_LEVEL(stem, level) ((level) == PIPPIN_CPU_SCALAR ? stem##_scalar : stem##_neon)
#else
#define FOR_LEVEL(stem, level) ((void)(level), stem##_scalar)
#endif

pippin_vector_kernels pippin_vector_kernels_select(pippin_cpu_level level) { return FOR_LEVEL(pippin_vector, level); }

pippin_attention_tiles pippin_attention_tiles_select(pippin_cpu_level level) {
    return FOR_LEVEL(pippin_attention_tiles, level);
}

pippin_kernels pippin_kernels_select(pippin_cpu_level level) {
    return (pippin_kernels){.level = level,
                            .vector = pippin_vector_kernels_select(level),
                            .matrix = pippin_matrix_tiles_select(level),
                            .attention = pippin_attention_tiles_select(level),
                            .delta = FOR_LEVEL(pippin_delta_tiles, level)};
}
