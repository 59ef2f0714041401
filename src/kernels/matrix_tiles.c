#include "kernels/matrix_tiles.h"

pippin_matrix_tiles pippin_matrix_tiles_select(pippin_cpu_level level) {
    switch (level) {
#if defined(__x86_64__)
    case PIPPIN_CPU_AVX2: return pippin_matrix_tiles_avx2;
    case PIPPIN_CPU_AVXVNNI: return pippin_matrix_tiles_avxvnni;
    case PIPPIN_CPU_AVX512: return pippin_matrix_tiles_avx512;
#elif defined(__aarch64__)
    case PIPPIN_CPU_NEON: return pippin_matrix_tiles_neon;
    case PIPPIN_CPU_NEONDOT: return pippin_matrix_tiles_neondot;
#endif
    default: return pippin_matrix_tiles_scalar;
    }
}
