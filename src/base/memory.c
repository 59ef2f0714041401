#include "base/memory.h"

#include <unistd.h>

#include "base/bytes.h"
#include "base/cgroup.h"

static uint64_t limit_of(const char *folder, bool v1) {
    uint64_t bytes = pippin_system_number(folder, v1 ? "memory.limit_in_bytes" : "memory.max", 0);
    return bytes && bytes < (uint64_t)1 << 62 ? bytes : UINT64_MAX; /* v1 spells no limit as nearly 2^63. */
}

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

size_t pippin_container_memory(const char *root) { return pippin_cgroup_least(root, "memory", limit_of); }

size_t pippin_container_memory_left(void) {
    size_t limit = pippin_container_memory("");
    if (limit == SIZE_MAX) return limit;
    size_t resident = pippin_system_number("/proc/self", "statm", 1);
    size_t of_files = pippin_system_number("/proc/self", "statm", 2);
    return limit - pippin_min((resident - pippin_min(of_files, resident)) * page_size(), limit);
}

size_t pippin_memory_limit(void) {
    return pippin_min(pippin_container_memory(""), (size_t)sysconf(_SC_PHYS_PAGES) * page_size());
}
