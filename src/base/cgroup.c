#include "base/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These files report a size of 0, so they cannot be mapped. */
void pippin_system_text(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    int descriptor = length > 0 && length < PATH_MAX ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, text, capacity - 1);
    text[size > 0 ? size : 0] = 0;
    if (descriptor >= 0) close(descriptor);
}

uint64_t pippin_system_number(const char *folder, const char *name, int index) {
    char text[128], *next = text;
    pippin_system_text(folder, name, text, sizeof text);
    long long number = 0;
    for (int i = 0; i <= index; i++) number = strtoll(next, &next, 10);
    return number > 0 ? (uint64_t)number : 0;
}

static bool lists(const char *controllers, const char *wanted) {
    for (const char *name = controllers; *name; name += *name == ',') {
        size_t length = strcspn(name, ",");
        if (length == strlen(wanted) && !strncmp(name, wanted, length)) return true;
        name += length;
    }
    return false;
}

/* `mount` is the folder of a v1 hierarchy, or "" for v2. A container often sees the host's path for its group but has
 * only that group mounted, at the top. Climbing finds it as it finds the parents. */
static uint64_t climb(const char *root, const char *mount, const char *group, pippin_cgroup_limit *limit,
                      uint64_t least) {
    for (int length = (int)strlen(group);; length--) {
        char folder[PATH_MAX];
        if ((!group[length] || group[length] == '/') &&
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%.*s", root, mount, length, group) < PATH_MAX) {
            uint64_t found = limit(folder, *mount);
            if (found < least) least = found;
        }
        if (!length) return least;
    }
}

uint64_t pippin_cgroup_least(const char *root, const char *controller, pippin_cgroup_limit *limit) {
    char lines[8192], *state = NULL;
    pippin_system_text(root, "proc/self/cgroup", lines, sizeof lines);
    uint64_t least = climb(root, "", "", limit, UINT64_MAX);
    for (char *line = strtok_r(lines, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
        char *controllers = strchr(line, ':'); /* A line is number:controllers:group. */
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = 0;
        if (*controllers && !lists(controllers, controller)) continue;
        least = climb(root, controllers, group, limit, least);
        if (strchr(controllers, ',')) least = climb(root, controller, group, limit, least);
    }
    return least;
}
