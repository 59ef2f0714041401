/* The control groups that limit this process, v1 or v2. There are none but on Linux. */
#ifndef PIPPIN_BASE_CGROUP_H
#define PIPPIN_BASE_CGROUP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The limit that the group in `folder` sets, or UINT64_MAX. The folder may not exist. */
typedef uint64_t pippin_cgroup_limit(const char *folder, bool v1);

/* The least limit among the process's groups for a controller, and their parents. `root` goes before /proc and /sys:
 * "" but in tests. */
uint64_t pippin_cgroup_least(const char *root, const char *controller, pippin_cgroup_limit *limit);

/* The start of a file of /proc or /sys; empty when there is none. */
void pippin_system_text(const char *folder, const char *name, char *text, size_t capacity);

/* The word at `index` in a file of /proc or /sys. 0 unless it is a positive number: no limit is spelled "max" or -1. */
uint64_t pippin_system_number(const char *folder, const char *name, int index);

#endif
