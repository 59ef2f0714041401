/* Plain loops, which the compiler may vectorise as far as it does the other scalar kernels. */
#include "kernels/peak.h"

#include "base/bytes.h"

enum { WIDTH = 256 };

static uint32_t peak_read(const uint8_t *memory, size_t run, size_t streams) {
    uint32_t sum = 0, line[PIPPIN_PEAK_LINE / sizeof sum];
    for (size_t at = 0; at < run; at += sizeof line) {
        for (size_t stream = 0; stream < streams; stream++) {
            memcpy(line, memory + stream * run + at, sizeof line);
            for (size_t i = 0; i < PIPPIN_COUNT(line); i++) sum += line[i];
        }
    }
    return sum;
}

/* Makes the compiler assume that `memory` has changed. */
static void forget(void *memory) { __asm__ volatile("" : : "r"(memory) : "memory"); }

static uint32_t peak_int8(size_t rounds) {
    int8_t bytes[2][WIDTH];
    memset(bytes, 1, sizeof bytes);
    uint32_t total = 0;
    for (size_t round = 0; round < rounds; round++) {
        forget(bytes);
        int32_t sum = 0;
        for (size_t i = 0; i < WIDTH; i++) sum += bytes[0][i] * bytes[1][i];
        total += (uint32_t)sum;
    }
    return total;
}

static float peak_fp32(size_t rounds) {
    float halves[WIDTH], sums[WIDTH] = {0};
    for (size_t i = 0; i < WIDTH; i++) halves[i] = 0.5f;
    for (size_t round = 0; round < rounds; round++) {
        forget(halves);
        for (size_t i = 0; i < WIDTH; i++) sums[i] += halves[i] * halves[i];
    }
    float total = 0;
    for (size_t i = 0; i < WIDTH; i++) total += sums[i];
    return total;
}

const pippin_peak_kernels pippin_peak_scalar = {peak_read, peak_int8, peak_fp32, (size_t)2 * WIDTH, (size_t)2 * WIDTH};
