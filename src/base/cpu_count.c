#include "base/cpu_count.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "base/cgroup.h"

static uint64_t quota_of(const char *folder, bool v1) {
    uint64_t quota = pippin_system_number(folder, v1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    uint64_t period = pippin_system_number(folder, v1 ? "cpu.cfs_period_us" : "cpu.max", v1 ? 0 : 1);
    return quota && period ? quota / period : UINT64_MAX;
}

int pippin_cpu_count_within_quota(const char *root, int visible) {
    uint64_t quota = pippin_cgroup_least(root, "cpu", quota_of);
    int count = quota < (uint64_t)visible ? (int)quota : visible;
    return count > 1 ? count : 1;
}

/* Level 0 is the fastest. The next is "Efficiency" on most chips, but "Performance" below the M5 Pro's "Super". */
int pippin_cpu_count_mac(pippin_sysctl *query) {
    for (int level = 0, total = 0;; level++) {
        char key[64], name[64] = "";
        int count = 0;
        snprintf(key, sizeof key, "hw.perflevel%d.logicalcpu", level);
        if (query(key, &count, &(size_t){sizeof count}, NULL, 0)) return total;
        snprintf(key, sizeof key, "hw.perflevel%d.name", level);
        /* A system too old to name its levels runs only on chips whose second level is the efficiency cores. */
        bool named = !query(key, name, &(size_t){sizeof name - 1}, NULL, 0);
        if (!level || (named && strcmp(name, "Efficiency") != 0)) total += count;
    }
}

static int visible_processors(void) {
#if defined(__linux__)
    cpu_set_t masks[8]; /* The kernel refuses a mask shorter than its own. */
    if (!sched_getaffinity(0, sizeof masks, masks)) return CPU_COUNT_S(sizeof masks, masks);
#elif defined(__APPLE__)
    int fast = pippin_cpu_count_mac(sysctlbyname);
    if (fast > 0) return fast;
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int pippin_cpu_count(void) { return pippin_cpu_count_within_quota("", visible_processors()); }
