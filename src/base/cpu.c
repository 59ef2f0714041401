#include "base/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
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
    LEAF7_EDX_AMX_TILE_INT8 = 1 << 24 | 1 << 25,
    LEAF7_1_AVXVNNI = 1 << 4,
    XCR0_YMM = 0x06,
    XCR0_ZMM = 0xe0,
    XCR0_TILES = 1 << 17 | 1 << 18,
    ARM_DOT_PRODUCT = 1 << 20,
    ARM2_I8MM = 1 << 13
};
#define LEAF7_AVX512_F_DQ_BW_VL (1u << 16 | 1u << 17 | 1u << 30 | 1u << 31)

static const struct {
    const char *name;
    pippin_cpu_features needs;
    pippin_cpu_features admits; /* As a cap, besides what it needs. */
    bool challenger;
} levels[PIPPIN_CPU_LEVEL_COUNT] = {
    [PIPPIN_CPU_SCALAR] = {"scalar"},
    [PIPPIN_CPU_AVX2] = {"avx2", PIPPIN_HAS_AVX2},
    [PIPPIN_CPU_AVXVNNI] = {"avxvnni", PIPPIN_HAS_AVX2 | PIPPIN_HAS_AVXVNNI},
    [PIPPIN_CPU_AVX512] = {"avx512", PIPPIN_HAS_AVX2 | PIPPIN_HAS_AVX512, PIPPIN_HAS_AVXVNNI},
    [PIPPIN_CPU_AMX] = {"amx", PIPPIN_HAS_AVX2 | PIPPIN_HAS_AVX512 | PIPPIN_HAS_AMX, PIPPIN_HAS_AVXVNNI, true},
    [PIPPIN_CPU_NEON] = {"neon", PIPPIN_HAS_NEON},
    [PIPPIN_CPU_NEONDOT] = {"neondot", PIPPIN_HAS_NEON | PIPPIN_HAS_DOTPROD},
    [PIPPIN_CPU_I8MM] = {"i8mm", PIPPIN_HAS_NEON | PIPPIN_HAS_DOTPROD | PIPPIN_HAS_I8MM, 0, true},
};

static bool has_all(uint32_t value, uint32_t bits) { return (value & bits) == bits; }

pippin_cpu_features pippin_cpu_features_x86(const pippin_x86_registers *registers) {
    pippin_cpu_features features = 0;
    if (has_all(registers->leaf1_ecx, LEAF1_FMA | LEAF1_OSXSAVE | LEAF1_AVX | LEAF1_F16C) &&
        has_all(registers->leaf7_ebx, LEAF7_AVX2) && has_all(registers->xcr0, XCR0_YMM))
        features |= PIPPIN_HAS_AVX2;
    if (has_all(registers->leaf7_1_eax, LEAF7_1_AVXVNNI)) features |= PIPPIN_HAS_AVXVNNI;
    if (has_all(registers->leaf7_ebx, LEAF7_AVX512_F_DQ_BW_VL) && has_all(registers->leaf7_ecx, LEAF7_ECX_VNNI) &&
        has_all(registers->xcr0, XCR0_ZMM))
        features |= PIPPIN_HAS_AVX512;
    if (has_all(registers->leaf7_edx, LEAF7_EDX_AMX_TILE_INT8) && has_all(registers->xcr0, XCR0_TILES))
        features |= PIPPIN_HAS_AMX;
    return features;
}

pippin_cpu_features pippin_cpu_features_arm(unsigned long hwcap, unsigned long hwcap2) {
    return PIPPIN_HAS_NEON | (hwcap & ARM_DOT_PRODUCT ? PIPPIN_HAS_DOTPROD : 0) |
           (hwcap2 & ARM2_I8MM ? PIPPIN_HAS_I8MM : 0);
}

#if defined(__APPLE__)
static bool system_flag(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return !sysctlbyname(name, &value, &size, NULL, 0) && value;
}
#endif

static pippin_cpu_features detect_features(void) {
#if defined(__x86_64__)
    pippin_x86_registers registers = {0};
    unsigned a, b, c, d, last_subleaf = 0;
    __get_cpuid(1, &a, &b, &registers.leaf1_ecx, &d);
    __get_cpuid_count(7, 0, &last_subleaf, &registers.leaf7_ebx, &registers.leaf7_ecx, &registers.leaf7_edx);
    if (last_subleaf >= 1) __get_cpuid_count(7, 1, &registers.leaf7_1_eax, &b, &c, &d);
    if (registers.leaf1_ecx & LEAF1_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(registers.xcr0), "=d"(d) : "c"(0));
#if defined(__APPLE__)
    /* macOS turns the 512-bit state on at its first use. */
    if (system_flag("hw.optional.avx512f")) registers.xcr0 |= XCR0_ZMM;
#endif
    return pippin_cpu_features_x86(&registers);
#elif defined(__aarch64__) && defined(__linux__)
    return pippin_cpu_features_arm(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
#elif defined(__aarch64__) && defined(__APPLE__)
    return pippin_cpu_features_arm(system_flag("hw.optional.arm.FEAT_DotProd") ? ARM_DOT_PRODUCT : 0,
                                   system_flag("hw.optional.arm.FEAT_I8MM") ? ARM2_I8MM : 0);
#else
    return 0;
#endif
}

/* Those that this build has kernels for. Asked once: under a hypervisor each cpuid is a trap. */
static pippin_cpu_features present_features(void) {
    static atomic_int known = -1;
    if (known < 0) known = (int)detect_features();
    pippin_cpu_features features = (pippin_cpu_features)known;
#if !defined(PIPPIN_WITH_AMX)
    features &= ~PIPPIN_HAS_AMX;
#endif
#if !defined(PIPPIN_WITH_I8MM)
    features &= ~PIPPIN_HAS_I8MM;
#endif
    return features;
}

/* Without leave, the first tile instruction raises SIGILL. Linux refuses if a signal stack is too small for tiles. */
static bool request_tiles(void) {
#if defined(__x86_64__) && defined(__linux__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; /* ARCH_REQ_XCOMP_PERM, which older headers lack. */
    return !syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA);
#else
    return false;
#endif
}

pippin_cpu_features pippin_cpu_level_features(pippin_cpu_level level) { return levels[level].needs; }

const char *pippin_cpu_level_name(pippin_cpu_level level) {
    return level < PIPPIN_CPU_LEVEL_COUNT ? levels[level].name : "unknown";
}

bool pippin_cpu_supports(pippin_cpu_level level) {
    return level < PIPPIN_CPU_LEVEL_COUNT && has_all(present_features(), levels[level].needs) &&
           (!(levels[level].needs & PIPPIN_HAS_AMX) || request_tiles());
}

pippin_status pippin_cpu_choose_from(pippin_cpu_features features, const char *cap, pippin_cpu_level *out,
                                     pippin_error *err) {
    *out = PIPPIN_CPU_SCALAR;
    pippin_cpu_level named = PIPPIN_CPU_SCALAR;
    if (cap && *cap) {
        while (named < PIPPIN_CPU_LEVEL_COUNT && strcasecmp(cap, levels[named].name) != 0) named++;
        if (named == PIPPIN_CPU_LEVEL_COUNT)
            return pippin_fail(
                err, PIPPIN_ERR_ARGUMENT,
                "PIPPIN_CPU is \"%s\"; it must be scalar, avx2, avxvnni, avx512, amx, neon, neondot or i8mm", cap);
        features &= levels[named].needs | levels[named].admits;
    }
    for (pippin_cpu_level level = 0; level < PIPPIN_CPU_LEVEL_COUNT; level++)
        if (has_all(features, levels[level].needs) && (!levels[level].challenger || level == named)) *out = level;
    return PIPPIN_OK;
}

pippin_status pippin_cpu_choose(pippin_cpu_level *out, pippin_error *err) {
    const char *cap = getenv("PIPPIN_CPU");
    PIPPIN_TRY(pippin_cpu_choose_from(present_features(), cap, out, err));
    if (pippin_cpu_supports(*out)) return PIPPIN_OK;
    return pippin_cpu_choose_from(present_features() & ~PIPPIN_HAS_AMX, cap, out, err); /* Linux has refused. */
}

bool pippin_cpu_challenger(pippin_cpu_level *out) {
    const char *cap = getenv("PIPPIN_CPU");
    if (cap && *cap) return false;
    for (*out = 0; *out < PIPPIN_CPU_LEVEL_COUNT; ++*out)
        if (levels[*out].challenger && pippin_cpu_supports(*out)) return true;
    return false;
}
