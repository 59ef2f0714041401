/* The peak loops over a level's floats.h. The level first defines CHAINS, enough independent sums to hide the latency
 * of its instructions, and `dot_nibbles`, its fastest way to add the products of a register of bytes to a sum. */
#ifndef PIPPIN_KERNELS_PEAK_TEMPLATE_H
#define PIPPIN_KERNELS_PEAK_TEMPLATE_H

#include "kernels/peak.h"

static uint32_t word_total(words x) {
    uint32_t total = 0;
    for (int lane = 0; lane < LANES; lane++) total += x[lane];
    return total;
}

static uint32_t peak_read(const uint8_t *memory, size_t run, size_t streams) {
    words sum = {0};
    for (size_t at = 0; at < run; at += PIPPIN_PEAK_LINE) {
        for (size_t stream = 0; stream < streams; stream++) {
            words line = {0};
            UNROLLED for (size_t i = 0; i < PIPPIN_PEAK_LINE / sizeof line; i++) line +=
                (words)load_floats(memory + stream * run + at + i * sizeof line);
            sum += line;
        }
    }
    return word_total(sum);
}

INLINE uint32_t peak_int8(size_t rounds) {
    ints ones = (ints){0} + 0x01010101, sums[CHAINS];
    words total = {0};
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = (ints){0};
    for (size_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = dot_nibbles(sums[i], ones, ones);
    }
    UNROLLED for (int i = 0; i < CHAINS; i++) total += (words)sums[i];
    return word_total(total);
}

static float peak_fp32(size_t rounds) {
    volatile float unknown = 0.5f;
    floats half = splat(unknown), sums[CHAINS], total = {0};
    /* Chains that started equal could be merged. */
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = splat((float)i);
    for (size_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = fused(half, half, sums[i]);
    }
    UNROLLED for (int i = 0; i < CHAINS; i++) total += sums[i];
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += total[lane];
    return sum;
}

#define PEAK_KERNELS_WITH(int8, operations) {peak_read, int8, peak_fp32, operations, (size_t)CHAINS * LANES * 2}
#define PEAK_KERNELS PEAK_KERNELS_WITH(peak_int8, (size_t)CHAINS * LANES * 8)

#endif
