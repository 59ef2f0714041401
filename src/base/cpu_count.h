/* How many threads this process can keep busy. */
#ifndef PIPPIN_BASE_CPU_COUNT_H
#define PIPPIN_BASE_CPU_COUNT_H

#include <stddef.h>

/* The processors in the affinity mask (on macOS, all but the efficiency cores), within the container's quota. At
 * least 1. */
int pippin_cpu_count(void);
/* The same, with the hyperthreads of a core counted once. They share its arithmetic, so this is the default. */
int pippin_core_count(void);

/* The physical cores that hold `count` of Linux's processors. One whose siblings are unknown is a core of its own. */
int pippin_cores_among(const char *root, const int *processors, int count);

/* Lowers `visible` to the smallest quota, rounded down, of this process's cgroups and their parents, v1 or v2.
 * `root` goes before /proc and /sys: "" but in tests. */
int pippin_cpu_count_within_quota(const char *root, int visible);

/* The processors of a Mac's performance levels, without its efficiency cores; 0 when it reports no levels.
 * `query` is sysctlbyname but in tests. */
typedef int pippin_sysctl(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
int pippin_cpu_count_mac(pippin_sysctl *query);

#endif
