/* How much memory this process may have. */
#ifndef PIPPIN_BASE_MEMORY_H
#define PIPPIN_BASE_MEMORY_H

#include <stddef.h>

/* The smallest limit of its cgroups and their parents, v1 or v2, or SIZE_MAX. Past it the kernel kills the process, and
 * no allocation fails first. `root` goes before /proc and /sys: "" but in tests. */
size_t pippin_container_memory(const char *root);
/* What the process leaves of that now. Its pages of files do not count, since the kernel can drop them. */
size_t pippin_container_memory_left(void);
/* The container's limit, or the machine's memory if less. */
size_t pippin_memory_limit(void);

#endif
