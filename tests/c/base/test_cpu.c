#include "support/check.h"

#include <sched.h>
#include <stdio.h>

#include "base/cpu.h"
#include "base/cpu_count.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/output.h"

static const char *chosen(pippin_cpu_features features, const char *cap) {
    pippin_cpu_level level;
    pippin_error err;
    assert_ok(pippin_cpu_choose_from(features, cap, &level, &err), &err);
    return pippin_cpu_level_name(level);
}

static const char *chosen_x86(pippin_x86_registers registers, const char *cap) {
    return chosen(pippin_cpu_features_x86(&registers), cap);
}

static void x86_levels_need_the_processor_and_the_system(void **state) {
    (void)state;
    const pippin_x86_registers sse2 = {0x1}, avx2 = {0x7ffafbff, 0x27ab, 0, 0, 0x7};
    const pippin_x86_registers avx512 = {0x7ffafbff, 0xd19f27eb, 0x808, 0, 0xe7};
    assert_string_equal(chosen_x86(sse2, NULL), "scalar");
    assert_string_equal(chosen_x86(avx2, NULL), "avx2");
    assert_string_equal(chosen_x86(avx512, ""), "avx512");

    pippin_x86_registers changed = avx512;
    changed.xcr0 = 0x7;
    assert_string_equal(chosen_x86(changed, NULL), "avx2");
    changed.xcr0 = 0x3;
    assert_string_equal(chosen_x86(changed, NULL), "scalar");
    changed = avx512;
    changed.leaf7_ecx = 0; /* No VNNI. */
    assert_string_equal(chosen_x86(changed, NULL), "avx2");
    changed.leaf7_1_eax = 0x10;
    assert_string_equal(chosen_x86(changed, NULL), "avxvnni");
    changed.leaf1_ecx &= ~0x1000u; /* No FMA. */
    assert_string_equal(chosen_x86(changed, NULL), "scalar");

    assert_string_equal(chosen_x86(avx512, "AVX2"), "avx2");
    assert_string_equal(chosen_x86(avx512, "avxvnni"), "avx2");
    assert_string_equal(chosen_x86(avx2, "avx512"), "avx2");
    assert_string_equal(chosen_x86(avx512, "neon"), "scalar");
}

static void arm_levels_follow_the_capabilities(void **state) {
    (void)state;
    assert_string_equal(chosen(pippin_cpu_features_arm(0x887, 0), NULL), "neon");
    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0), NULL), "neondot");
    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0), "neon"), "neon");
    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0), "scalar"), "scalar");
}

static void challengers_are_chosen_only_by_name(void **state) {
    (void)state;
    const pippin_x86_registers amx = {0x7ffafbff, 0xd19f27eb, 0x808, 0x10, 0x600e7, 0x3000000};
    assert_string_equal(chosen_x86(amx, NULL), "avx512");
    assert_string_equal(chosen_x86(amx, "amx"), "amx");
    assert_string_equal(chosen_x86(amx, "avx512"), "avx512");
    assert_string_equal(chosen_x86(amx, "i8mm"), "scalar");
    pippin_x86_registers changed = amx;
    changed.xcr0 = 0xe7;
    assert_string_equal(chosen_x86(changed, "amx"), "avx512");
    changed.xcr0 = 0x60007;
    assert_string_equal(chosen_x86(changed, "amx"), "avxvnni");
    changed = amx;
    changed.leaf7_edx = 0x1000000; /* Tiles, but no products of bytes. */
    assert_string_equal(chosen_x86(changed, "amx"), "avx512");

    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0x2000), NULL), "neondot");
    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0x2000), "i8mm"), "i8mm");
    assert_string_equal(chosen(pippin_cpu_features_arm(0x10119fff, 0x200), "i8mm"), "neondot"); /* Only in SVE. */
    assert_string_equal(chosen(pippin_cpu_features_arm(0x887, 0x2000), "i8mm"), "neon");
}

static void this_machine_is_detected_and_capped(void **state) {
    (void)state;
#if defined(__x86_64__) && defined(__linux__)
    assert_int_equal(pippin_cpu_supports(PIPPIN_CPU_AVX2),
                     __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
    assert_int_equal(pippin_cpu_supports(PIPPIN_CPU_AVX512), __builtin_cpu_supports("avx512vnni") != 0);
#endif
    pippin_cpu_level level;
    pippin_error err;
    setenv("PIPPIN_CPU", "scalar", 1);
    assert_ok(pippin_cpu_choose(&level, &err), &err);
    assert_int_equal(level, PIPPIN_CPU_SCALAR);
    setenv("PIPPIN_CPU", "mmx", 1);
    assert_fails(pippin_cpu_choose(&level, &err), &err, "PIPPIN_CPU is \"mmx\"");
}

/* `files` holds names under /sys/fs/cgroup and their contents, in turn. */
static char *system_with(const char *groups, const char *const *files) {
    char *root = scratch_create();
    pippin_arena arena = {0};
    const char *path = pippin_arena_format(&arena, "%s/proc/self/cgroup", root);
    for (const char *text = groups;; files += 2) {
        char *folder = pippin_path_parent(path);
        require(pippin_make_folders(folder, NULL) == PIPPIN_OK);
        require(pippin_write_file(path, text, strlen(text), NULL) == PIPPIN_OK);
        free(folder);
        if (!*files) break;
        path = pippin_arena_format(&arena, "%s/sys/fs/cgroup/%s", root, files[0]);
        text = files[1];
    }
    pippin_arena_free(&arena);
    return root;
}

/* 16 processors are visible. */
static int threads_with(const char *groups, const char *const *files) {
    char *root = system_with(groups, files);
    int threads = pippin_cpu_count_within_quota(root, 16);
    scratch_remove(root);
    return threads;
}
#define THREADS(groups, ...) threads_with(groups, (const char *[]){__VA_ARGS__, NULL})

static void quotas_of_cgroup_v2(void **state) {
    (void)state;
    assert_int_equal(THREADS("0::/\n", "cpu.max", "200000 100000\n"), 2);
    assert_int_equal(THREADS("0::/\n", "cpu.max", "150000 100000\n"), 1);
    assert_int_equal(THREADS("0::/\n", "cpu.max", "10000 100000\n"), 1);
    assert_int_equal(THREADS("0::/\n", "cpu.max", "max 100000\n"), 16);
    assert_int_equal(THREADS("0::/\n", "cpu.max", "6400000 100000\n"), 16);
    assert_int_equal(THREADS("nonsense", "cpu.max", "5 0"), 16);
    assert_int_equal(THREADS("0::/a/b\n", "a/cpu.max", "300000 100000\n", "a/b/cpu.max", "800000 100000\n"), 3);
    assert_int_equal(THREADS("0::/a/b\n", "a/c/cpu.max", "100000 100000\n", "a/b/cpu.max", "400000 50000\n"), 8);
}

static void quotas_of_cgroup_v1(void **state) {
    (void)state;
    const char *groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/1\n";
    assert_int_equal(THREADS(groups, "cpu/cpu.cfs_quota_us", "400000\n", "cpu/cpu.cfs_period_us", "100000\n"), 4);
    assert_int_equal(THREADS(groups, "cpu/cpu.cfs_quota_us", "-1\n", "cpu/cpu.cfs_period_us", "100000\n"), 16);
    assert_int_equal(THREADS(groups, "cpu,cpuacct/docker/cpu.cfs_quota_us", "250000\n",
                             "cpu,cpuacct/docker/cpu.cfs_period_us", "50000\n"),
                     5);
    assert_int_equal(THREADS(groups, "cpuset/cpu.cfs_quota_us", "1\n", "cpuset/cpu.cfs_period_us", "1\n"), 16);
}

/* `siblings` has a list for each processor, or "-" for no file. `mask` has a bit for each that may be used. */
static int cores_with(unsigned mask, const char *const *siblings) {
    char *root = scratch_create();
    pippin_arena arena = {0};
    int processors[32], count = 0;
    for (int i = 0; siblings[i]; i++) {
        if (mask >> i & 1) processors[count++] = i;
        if (!strcmp(siblings[i], "-")) continue;
        const char *folder = pippin_arena_format(&arena, "%s/sys/devices/system/cpu/cpu%d/topology", root, i);
        const char *path = pippin_arena_format(&arena, "%s/thread_siblings_list", folder);
        require(pippin_make_folders(folder, NULL) == PIPPIN_OK);
        require(pippin_write_file(path, siblings[i], strlen(siblings[i]), NULL) == PIPPIN_OK);
    }
    int cores = pippin_cores_among(root, processors, count);
    pippin_arena_free(&arena);
    scratch_remove(root);
    return cores;
}
#define CORES(mask, ...) cores_with(mask, (const char *[]){__VA_ARGS__, NULL})

static void hyperthreads_count_once(void **state) {
    (void)state;
    assert_int_equal(CORES(0xf, "0\n", "1\n", "2\n", "3\n"), 4);
    assert_int_equal(CORES(0xf, "0,2\n", "1,3\n", "0,2\n", "1,3\n"), 2);
    assert_int_equal(CORES(0xf, "0-3\n", "0-3\n", "0-3\n", "0-3\n"), 1);
    assert_int_equal(CORES(0x3f, "0-1\n", "0-1\n", "2-3\n", "2-3\n", "4\n", "5\n"), 4); /* Two kinds of core. */

    assert_int_equal(CORES(0x5, "0,2\n", "1,3\n", "0,2\n", "1,3\n"), 1);
    assert_int_equal(CORES(0xc, "0,2\n", "1,3\n", "0,2\n", "1,3\n"), 2); /* Neither is its core's first. */
    assert_int_equal(CORES(0xe, "0-1\n", "0-1\n", "2-3\n", "2-3\n"), 2);

    assert_int_equal(CORES(0xf, "-", "-", "-", "-"), 4);
    assert_int_equal(CORES(0xf, "\n", "none", "-1\n", "99999999999999999999\n"), 4);
}

typedef struct {
    const char *name; /* NULL: the system does not say. */
    int processors;   /* 0 ends a list. */
} perflevel;
static const perflevel *chip;

static int sysctl_of_chip(const char *key, void *value, size_t *size, void *new_value, size_t new_size) {
    require(!new_value && !new_size);
    for (int i = 0; chip[i].processors; i++) {
        char count_key[64], name_key[64];
        snprintf(count_key, sizeof count_key, "hw.perflevel%d.logicalcpu", i);
        snprintf(name_key, sizeof name_key, "hw.perflevel%d.name", i);
        bool is_count = !strcmp(key, count_key);
        if (!is_count && (strcmp(key, name_key) != 0 || !chip[i].name)) continue;
        size_t needed = is_count ? sizeof(int) : strlen(chip[i].name) + 1;
        require(needed <= *size);
        memcpy(value, is_count ? (const void *)&chip[i].processors : chip[i].name, *size = needed);
        return 0;
    }
    return -1;
}

#define MAC_THREADS(...) (chip = (const perflevel[]){__VA_ARGS__, {0}}, pippin_cpu_count_mac(sysctl_of_chip))

static void a_mac_counts_all_but_its_efficiency_cores(void **state) {
    (void)state;
    assert_int_equal(MAC_THREADS({"Performance", 8}, {"Efficiency", 2}), 8);
    assert_int_equal(MAC_THREADS({"Super", 4}, {"Efficiency", 6}), 4);
    assert_int_equal(MAC_THREADS({"Super", 6}, {"Performance", 12}), 18);
    assert_int_equal(MAC_THREADS({"Super", 2}, {"Performance", 4}, {"Efficiency", 6}), 6);
    assert_int_equal(MAC_THREADS({"Standard", 16}), 16);
    assert_int_equal(MAC_THREADS({NULL, 4}, {NULL, 4}), 4);
    assert_int_equal(MAC_THREADS({0}), 0);
}

static size_t memory_with(const char *groups, const char *const *files) {
    char *root = system_with(groups, files);
    size_t bytes = pippin_container_memory(root);
    scratch_remove(root);
    return bytes;
}
#define MEMORY(groups, ...) memory_with(groups, (const char *[]){__VA_ARGS__, NULL})

static void memory_limits_of_both_versions(void **state) {
    (void)state;
    assert_int_equal(MEMORY("0::/\n", "memory.max", "8589934592\n"), 8589934592);
    assert_int_equal(MEMORY("0::/\n", "memory.max", "max\n"), SIZE_MAX);
    assert_int_equal(MEMORY("0::/a/b\n", "a/memory.max", "3000\n", "a/b/memory.max", "max\n"), 3000);
    assert_int_equal(MEMORY("0::/a/b\n", "a/c/memory.max", "1000\n", "a/b/memory.max", "4000\n"), 4000);
    const char *groups = "5:cpu:/other\n4:memory:/docker/1\n";
    assert_int_equal(MEMORY(groups, "memory/memory.limit_in_bytes", "5000\n"), 5000);
    assert_int_equal(MEMORY(groups, "memory/docker/1/memory.limit_in_bytes", "6000\n"), 6000);
    assert_int_equal(MEMORY(groups, "memory/memory.limit_in_bytes", "9223372036854771712\n"), SIZE_MAX);
    assert_int_equal(MEMORY(groups, "memory/other/memory.limit_in_bytes", "1\n"), SIZE_MAX);
}

static void affinity_counts(void **state) {
    (void)state;
#if defined(__linux__)
    cpu_set_t before, one;
    require(!sched_getaffinity(0, sizeof before, &before));
    CPU_ZERO(&one);
    for (int cpu = 0; !CPU_COUNT(&one); cpu++)
        if (CPU_ISSET(cpu, &before)) CPU_SET(cpu, &one);
    require(!sched_setaffinity(0, sizeof one, &one));
    assert_int_equal(pippin_cpu_count(), 1);
    assert_int_equal(pippin_core_count(), 1);
    require(!sched_setaffinity(0, sizeof before, &before));
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_levels_need_the_processor_and_the_system),
        cmocka_unit_test(arm_levels_follow_the_capabilities),
        cmocka_unit_test(challengers_are_chosen_only_by_name),
        cmocka_unit_test(this_machine_is_detected_and_capped),
        cmocka_unit_test(quotas_of_cgroup_v2),
        cmocka_unit_test(quotas_of_cgroup_v1),
        cmocka_unit_test(hyperthreads_count_once),
        cmocka_unit_test(a_mac_counts_all_but_its_efficiency_cores),
        cmocka_unit_test(memory_limits_of_both_versions),
        cmocka_unit_test(affinity_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
