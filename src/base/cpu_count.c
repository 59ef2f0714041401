#include "base/cpu_count.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "base/status.h"

/* These files report a size of 0, so they cannot be mapped. `text` is empty when there is none. */
static PIPPIN_PRINTF(3) void read_text(char *text, size_t capacity, const char *path_format, ...) {
    char path[PATH_MAX];
    va_list args;
    va_start(args, path_format);
    int length = vsnprintf(path, sizeof path, path_format, args);
    va_end(args);
    int descriptor = length > 0 && length < PATH_MAX ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, text, capacity - 1);
    text[size > 0 ? size : 0] = 0;
    if (descriptor >= 0) close(descriptor);
}

/* `mount` is the folder of a v1 hierarchy, or NULL for v2. No limit is spelled "max" or -1. */
static int within_group(const char *root, const char *mount, const char *group, int count) {
    char text[64], *rest;
    if (mount)
        read_text(text, sizeof text, "%s/sys/fs/cgroup/%s%s/cpu.cfs_quota_us", root, mount, group);
    else
        read_text(text, sizeof text, "%s/sys/fs/cgroup%s/cpu.max", root, group);
    long long quota = strtoll(text, &rest, 10);
    if (quota <= 0) return count;
    if (mount) read_text(text, sizeof text, "%s/sys/fs/cgroup/%s%s/cpu.cfs_period_us", root, mount, group);
    long long period = strtoll(mount ? text : rest, NULL, 10);
    return period > 0 && quota / period < count ? (int)(quota / period) : count;
}

static bool lists_cpu(const char *controllers) {
    for (const char *name = controllers; *name; name += *name == ',') {
        size_t length = strcspn(name, ",");
        if (length == 3 && !strncmp(name, "cpu", 3)) return true;
        name += length;
    }
    return false;
}

/* A container often sees the host's path for its group but has only that group mounted, at the top. Climbing finds it
 * as it finds the parents. */
static int within_ancestors(const char *root, const char *controllers, char *group, int count) {
    for (;;) {
        count = within_group(root, *controllers ? controllers : NULL, group, count);
        if (strchr(controllers, ',')) count = within_group(root, "cpu", group, count);
        char *slash = strrchr(group, '/');
        if (!slash) return count;
        *slash = 0;
    }
}

int pippin_cpu_count_within_quota(const char *root, int visible) {
    char lines[8192], *state = NULL;
    read_text(lines, sizeof lines, "%s/proc/self/cgroup", root);
    int count = within_group(root, NULL, "", visible);
    for (char *line = strtok_r(lines, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
        char *controllers = strchr(line, ':'); /* A line is number:controllers:group. */
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = 0;
        if (!*controllers || lists_cpu(controllers)) count = within_ancestors(root, controllers, group, count);
    }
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
