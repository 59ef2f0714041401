/* How many threads this process can keep busy. */
#ifndef PIPPIN_BASE_CPU_COUNT_H
#define PIPPIN_BASE_CPU_COUNT_H

/* The processors in the affinity mask (on macOS, the performance cores), within the container's quota. At least 1. */
int pippin_cpu_count(void);

/* Lowers `visible` to the smallest quota, rounded down, of this process's cgroups and their parents, v1 or v2.
 * `root` goes before /proc and /sys: "" but in tests. */
int pippin_cpu_count_within_quota(const char *root, int visible);

#endif
