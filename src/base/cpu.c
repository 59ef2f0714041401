#include "base/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

enum {
    LEAF1_FMA = 1 << 12,
    LEAF1_OSXSAVE = 1 << 27,
    LEAF1_AVX = 1 << 28,
    LEAF1_F16C = 1 << 29,
    LEAF7_AVX2 = 1 << 5,
    LEAF7_ECX_VNNI = 1 << 11,
    LEAF7_1_AVXVNNI = 1 << 4,
    XCR0_YMM = 0x06,
    XCR0_ZMM = 0xe0,
    ARM_DOT_PRODUCT = 1 << 20
};
#define LEAF7_AVX512_F_DQ_BW_VL (1u << 16 | 1u << 17 | 1u << 30 | 1u << 31)

static const char *const level_names[PIPPIN_CPU_LEVEL_COUNT] = {"scalar", "avx2", "avxvnni",
                                                                "avx512", "neon", "neondot"};

static bool has_all(uint32_t value, uint32_t bits) { return (value & bits) == bits; }

unsigned pippin_cpu_levels_x86(const pippin_x86_registers *registers) {
    unsigned levels = 1u << PIPPIN_CPU_SCALAR;
    if (!has_all(registers->leaf1_ecx, LEAF1_FMA | LEAF1_OSXSAVE | LEAF1_AVX | LEAF1_F16C) ||
        !has_all(registers->leaf7_ebx, LEAF7_AVX2) || !has_all(registers->xcr0, XCR0_YMM))
        return levels;
    levels |= 1u << PIPPIN_CPU_AVX2;
    if (has_all(registers->leaf7_1_eax, LEAF7_1_AVXVNNI)) levels |= 1u << PIPPIN_CPU_AVXVNNI;
    if (has_all(registers->leaf7_ebx, LEAF7_AVX512_F_DQ_BW_VL) && has_all(registers->leaf7_ecx, LEAF7_ECX_VNNI) &&
        has_all(registers->xcr0, XCR0_ZMM))
        levels |= 1u << PIPPIN_CPU_AVX512;
    return levels;
}

unsigned pippin_cpu_levels_arm(unsigned long hwcap) {
    return 1u << PIPPIN_CPU_SCALAR | 1u << PIPPIN_CPU_NEON | (hwcap & ARM_DOT_PRODUCT ? 1u << PIPPIN_CPU_NEONDOT : 0);
}

#if defined(__APPLE__)
static bool system_flag(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return !sysctlbyname(name, &value, &size, NULL, 0) && value;
}
#endif

static unsigned detect_levels(void) {
#if defined(__x86_64__)
    pippin_x86_registers registers = {0};
    unsigned a, b, c, d, last_subleaf = 0;
    __get_cpuid(1, &a, &b, &registers.leaf1_ecx, &d);
    __get_cpuid_count(7, 0, &last_subleaf, &registers.leaf7_ebx, &registers.leaf7_ecx, &d);
    if (last_subleaf >= 1) __get_cpuid_count(7, 1, &registers.leaf7_1_eax, &b, &c, &d);
    if (registers.leaf1_ecx & LEAF1_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(registers.xcr0), "=d"(d) : "c"(0));
#if defined(__APPLE__)
    /* macOS turns the 512-bit state on at its first use. */
    if (system_flag("hw.optional.avx512f")) registers.xcr0 |= XCR0_ZMM;
#endif
    return pippin_cpu_levels_x86(&registers);
#elif defined(__aarch64__) && defined(__linux__)
    return pippin_cpu_levels_arm(getauxval(AT_HWCAP));
#elif defined(__aarch64__) && defined(__APPLE__)
    return pippin_cpu_levels_arm(system_flag("hw.optional.arm.FEAT_DotProd") ? ARM_DOT_PRODUCT : 0);
#else
    return 1u << PIPPIN_CPU_SCALAR;
#endif
}

/* Asked once: under a hypervisor each cpuid is a trap. */
static unsigned supported_levels(void) {
    static atomic_uint known;
    if (!known) known = detect_levels();
    return known;
}

bool pippin_cpu_supports(pippin_cpu_level level) {
    return level < PIPPIN_CPU_LEVEL_COUNT && supported_levels() >> level & 1;
}

const char *pippin_cpu_level_name(pippin_cpu_level level) {
    return level < PIPPIN_CPU_LEVEL_COUNT ? level_names[level] : "unknown";
}

pippin_status pippin_cpu_choose_from(unsigned levels, const char *cap, pippin_cpu_level *out, pippin_error *err) {
    *out = PIPPIN_CPU_SCALAR;
    int level = PIPPIN_CPU_LEVEL_COUNT - 1;
    while (cap && *cap && level >= 0 && strcasecmp(cap, level_names[level]) != 0) level--;
    if (level < 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "PIPPIN_CPU is \"%s\"; it must be scalar, avx2, avxvnni, avx512, neon or neondot", cap);
    /* A cap admits only its own family. */
    if (cap && *cap && level >= PIPPIN_CPU_NEON) levels &= ~0u << PIPPIN_CPU_NEON;
    while (level > PIPPIN_CPU_SCALAR && !(levels >> level & 1)) level--;
    *out = (pippin_cpu_level)level;
    return PIPPIN_OK;
}

pippin_status pippin_cpu_choose(pippin_cpu_level *out, pippin_error *err) {
    return pippin_cpu_choose_from(supported_levels(), getenv("PIPPIN_CPU"), out, err);
}
