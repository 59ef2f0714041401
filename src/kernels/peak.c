#include "kernels/peak.h"

static const pippin_peak_kernels *const LEVELS[PIPPIN_CPU_LEVEL_COUNT] = {
    [PIPPIN_CPU_SCALAR] = &pippin_peak_scalar,
#if defined(__x86_64__)
    [PIPPIN_CPU_AVX2] = &pippin_peak_avx2,
    [PIPPIN_CPU_AVXVNNI] = &pippin_peak_avxvnni,
    [PIPPIN_CPU_AVX512] = &pippin_peak_avx512,
#elif defined(__aarch64__)
    [PIPPIN_CPU_NEON] = &pippin_peak_neon,
    [PIPPIN_CPU_NEONDOT] = &pippin_peak_neondot,
#endif
};

const pippin_peak_kernels *pippin_peak_kernels_select(pippin_cpu_level level) {
    return LEVELS[level] ? LEVELS[level] : &pippin_peak_scalar;
}
