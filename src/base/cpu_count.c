#include "base/cpu_count.h"

#include <assert.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "base/cgroup.h"

enum { MAX_PROCESSORS = 8192 }; /* Linux's own limit. It refuses an affinity mask shorter than its own. */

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

/* A list such as "3,67" or "6-7" begins with its lowest number, which serves as the core's name. */
static long first_sibling(const char *root, int processor) {
    char name[96], text[32], *end;
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", processor);
    pippin_system_text(root, name, text, sizeof text);
    long first = strtol(text, &end, 10);
    return end == text || first < 0 || first > processor ? processor : first;
}

int pippin_cores_among(const char *root, const int *processors, int count) {
    bool seen[MAX_PROCESSORS] = {0};
    int cores = 0;
    for (int i = 0; i < count; i++) {
        assert(processors[i] >= 0 && processors[i] < MAX_PROCESSORS);
        long core = first_sibling(root, processors[i]);
        cores += !seen[core];
        seen[core] = true;
    }
    return cores;
}

static int count_visible(bool as_cores) {
    int count = (int)sysconf(_SC_NPROCESSORS_ONLN);
#if defined(__linux__)
    cpu_set_t masks[MAX_PROCESSORS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof masks, masks)) return count;
    if (!as_cores) return CPU_COUNT_S(sizeof masks, masks);
    int processors[MAX_PROCESSORS];
    count = 0;
    for (int i = 0; i < MAX_PROCESSORS; i++)
        if (CPU_ISSET_S(i, sizeof masks, masks)) processors[count++] = i;
    count = pippin_cores_among("", processors, count);
#elif defined(__APPLE__)
    /* A Mac has efficiency cores or hyperthreads, never both. */
    int fast = pippin_cpu_count_mac(sysctlbyname), cores = 0;
    if (fast > 0) count = fast;
    if (as_cores && !sysctlbyname("hw.physicalcpu", &cores, &(size_t){sizeof cores}, NULL, 0) && cores < count)
        count = cores;
#else
    (void)as_cores;
#endif
    return count;
}

int pippin_cpu_count(void) { return pippin_cpu_count_within_quota("", count_visible(false)); }
int pippin_core_count(void) { return pippin_cpu_count_within_quota("", count_visible(true)); }
