/* Which kernels this processor, with this operating system, can run. */
#ifndef PIPPIN_BASE_CPU_H
#define PIPPIN_BASE_CPU_H

#include "base/status.h"

/* Within a family, later is better. */
typedef enum {
    PIPPIN_CPU_SCALAR,
    PIPPIN_CPU_AVX2,    /* With FMA and F16C. */
    PIPPIN_CPU_AVXVNNI, /* AVX2 and the VEX-coded dot products, which not every AVX-512 processor has. */
    PIPPIN_CPU_AVX512,  /* F, BW, DQ, VL and VNNI. */
    PIPPIN_CPU_NEON,
    PIPPIN_CPU_NEONDOT,
    PIPPIN_CPU_LEVEL_COUNT
} pippin_cpu_level;

bool pippin_cpu_supports(pippin_cpu_level level);
const char *pippin_cpu_level_name(pippin_cpu_level level); /* As PIPPIN_CPU spells it. */

/* The best supported level, capped by the environment's PIPPIN_CPU. An unknown name there is an error. */
pippin_status pippin_cpu_choose(pippin_cpu_level *out, pippin_error *err);

/* The decisions apart from the hardware, so that any machine can test them. A set of levels has bit `1 << level`. */
typedef struct {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax;
    uint32_t xcr0; /* The register state that the operating system saves. */
} pippin_x86_registers;

unsigned pippin_cpu_levels_x86(const pippin_x86_registers *registers);
unsigned pippin_cpu_levels_arm(unsigned long hwcap); /* Linux's AT_HWCAP. */
/* `cap` may be NULL or empty. */
pippin_status pippin_cpu_choose_from(unsigned levels, const char *cap, pippin_cpu_level *out, pippin_error *err);

#endif
