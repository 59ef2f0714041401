/* Which kernels this processor, with this operating system, can run. */
#ifndef PIPPIN_BASE_CPU_H
#define PIPPIN_BASE_CPU_H

#include "base/status.h"

/* A bit for each group of instructions that some kernels need. */
typedef unsigned pippin_cpu_features;
enum {
    PIPPIN_HAS_AVX2 = 1 << 0,    /* With FMA and F16C. */
    PIPPIN_HAS_AVXVNNI = 1 << 1, /* The VEX-coded dot products, which not every AVX-512 processor has. */
    PIPPIN_HAS_AVX512 = 1 << 2,  /* F, BW, DQ, VL and VNNI. */
    PIPPIN_HAS_AMX = 1 << 3,     /* TILE and INT8. */
    PIPPIN_HAS_NEON = 1 << 4,
    PIPPIN_HAS_DOTPROD = 1 << 5,
    PIPPIN_HAS_I8MM = 1 << 6
};

/* A level is a set of features that has a name. Of those that a processor has, the last is preferred. */
typedef enum {
    PIPPIN_CPU_SCALAR,
    PIPPIN_CPU_AVX2,
    PIPPIN_CPU_AVXVNNI,
    PIPPIN_CPU_AVX512,
    PIPPIN_CPU_AMX,
    PIPPIN_CPU_NEON,
    PIPPIN_CPU_NEONDOT,
    PIPPIN_CPU_I8MM,
    PIPPIN_CPU_LEVEL_COUNT
} pippin_cpu_level;

pippin_cpu_features pippin_cpu_level_features(pippin_cpu_level level);
const char *pippin_cpu_level_name(pippin_cpu_level level); /* As PIPPIN_CPU spells it. */
/* For AMX this asks Linux for the tile registers, which the whole process then keeps. */
bool pippin_cpu_supports(pippin_cpu_level level);

/* The best supported level, capped by the environment's PIPPIN_CPU. An unknown name there is an error.
 * A challenger, which is a level that must first show its worth on the machine, is chosen only by its name. */
pippin_status pippin_cpu_choose(pippin_cpu_level *out, pippin_error *err);
/* False when this machine supports no challenger, or PIPPIN_CPU has settled the choice. */
bool pippin_cpu_challenger(pippin_cpu_level *out);

/* The decisions apart from the hardware, so that any machine can test them. */
typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax;
    uint32_t xcr0; /* The register state that the operating system saves. */
    uint32_t leaf7_edx;
} pippin_x86_registers;

pippin_cpu_features pippin_cpu_features_x86(const pippin_x86_registers *registers);
pippin_cpu_features pippin_cpu_features_arm(unsigned long hwcap, unsigned long hwcap2); /* As Linux gives them. */
/* `cap` may be NULL or empty. */
pippin_status pippin_cpu_choose_from(pippin_cpu_features features, const char *cap, pippin_cpu_level *out,
                                     pippin_error *err);

#endif
