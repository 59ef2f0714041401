/* How many threads this process can keep busy. */
#ifndef PIPPIN_BASE_CPU_COUNT_H
#define PIPPIN_BASE_CPU_COUNT_H

#include <stddef.h>

/* The processors in the affinity mask (on macOS, all but the efficiency cores), within the container's quota. At
 * least 1. */
int pippin_cpu_count(void);

/* Lowers `visible` to the smallest quota, rounded down, of this process's cgroups and their parents, v1 or v2.
 * `root` goes before /proc and /sys: "" but in tests. */
int pippin_cpu_count_within_quota(const char *root, int visible);

/* The processors of a Mac's performance levels, without its efficiency cores; 0 when it reports no levels.
 * `query` is sysctlbyname but in tests. */
typedef int pippin_sysctl(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
int pippin_cpu_count_mac(pippin_sysctl *query);

#endif
