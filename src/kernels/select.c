#include "kernels/kernels.h"
#include "kernels/tall_tiles.h"

#define USE_FLOATS(stem)                                                                                               \
    (kernels.vector = pippin_vector_##stem, kernels.attention = pippin_attention_tiles_##stem,                         \
     kernels.delta = pippin_delta_tiles_##stem)
#define USE_PRODUCTS(stem) (kernels.matrix = pippin_matrix_tiles_##stem, kernels.peak = &pippin_peak_##stem)
#define USE_TALL_TILES(stem) (pippin_use_tall_tiles_##stem(&kernels.matrix), kernels.peak = &pippin_peak_##stem)

/* The table starts as plain C, and each feature replaces the parts that it does better. */
pippin_kernels pippin_kernels_select(pippin_cpu_level level) {
    pippin_kernels kernels = {.level = level};
    pippin_cpu_features features = pippin_cpu_level_features(level);
    USE_FLOATS(scalar), USE_PRODUCTS(scalar);
#if defined(__x86_64__)
    if (features & PIPPIN_HAS_AVX2) USE_FLOATS(avx2), USE_PRODUCTS(avx2);
    if (features & PIPPIN_HAS_AVXVNNI) USE_PRODUCTS(avxvnni);
    if (features & PIPPIN_HAS_AVX512) USE_FLOATS(avx512), USE_PRODUCTS(avx512);
#elif defined(__aarch64__)
    if (features & PIPPIN_HAS_NEON) USE_FLOATS(neon), USE_PRODUCTS(neon);
    if (features & PIPPIN_HAS_DOTPROD) USE_PRODUCTS(neondot);
#else
    (void)features;
#endif
#if defined(PIPPIN_WITH_AMX)
    if (features & PIPPIN_HAS_AMX) USE_TALL_TILES(amx);
#endif
#if defined(PIPPIN_WITH_I8MM)
    if (features & PIPPIN_HAS_I8MM) USE_TALL_TILES(i8mm);
#endif
    return kernels;
}
