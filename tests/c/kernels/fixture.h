/* What the vector and attention tests share: a run per level, and buffers that end at an unreadable page. */
#ifndef PIPPIN_TEST_KERNELS_FIXTURE_H
#define PIPPIN_TEST_KERNELS_FIXTURE_H

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "support/check.h"

static pippin_cpu_level level;

static struct {
    char *start;
    size_t size;
} fenced_blocks[512];
static size_t fenced_count;

/* Filled with bytes that read as NaN in every float type. Lives until `release_fenced`. */
static inline void *fenced(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = pippin_round_up(size, page);
    char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED && fenced_count < PIPPIN_COUNT(fenced_blocks));
    require(mprotect(start + usable, page, PROT_NONE) == 0);
    fenced_blocks[fenced_count].start = start;
    fenced_blocks[fenced_count++].size = usable + page;
    return memset(start + usable - size, 0xff, size);
}

static inline void release_fenced_after(size_t kept) {
    while (fenced_count > kept) {
        fenced_count--;
        munmap(fenced_blocks[fenced_count].start, fenced_blocks[fenced_count].size);
    }
}

static inline void release_fenced(void) { release_fenced_after(0); }

static inline float *fenced_random(size_t count, float range, uint64_t *seed) {
    float *values = fenced(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = range * random_unit(seed);
    return values;
}

/* Calls `run` for each level of this CPU that has floating-point kernels of its own, and adds up the failures. */
static inline int run_at_each_level(int (*run)(void)) {
    static const pippin_cpu_level levels[] = {PIPPIN_CPU_SCALAR, PIPPIN_CPU_AVX2, PIPPIN_CPU_AVX512, PIPPIN_CPU_NEON};
    int failures = 0;
    for (size_t i = 0; i < PIPPIN_COUNT(levels); i++) {
        level = levels[i];
        if (!pippin_cpu_supports(level)) continue;
        printf("level %s\n", pippin_cpu_level_name(level));
        failures += run();
        release_fenced();
    }
    return failures;
}

#endif
