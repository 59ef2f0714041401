#include "support/check.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"

void check_ok(pippin_status status, const pippin_error *err, const char *file, int line) {
    if (status == PIPPIN_OK) return;
    print_error("failed: %s\n", err->message);
    _fail(file, line);
}

void check_fails(pippin_status status, const pippin_error *err, const char *text, const char *file, int line) {
    if (status != PIPPIN_OK && strstr(err->message, text)) return;
    print_error("expected a failure with \"%s\", got: %s\n", text, status == PIPPIN_OK ? "success" : err->message);
    _fail(file, line);
}

uint32_t random_next(uint64_t *seed) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*seed >> 32);
}

float random_unit(uint64_t *seed) { return (float)(random_next(seed) >> 8) / (1 << 23) - 1; }

char *scratch_create(void) {
    const char *parent = getenv("TMPDIR");
    char *folder = pippin_path_join(parent ? parent : "/tmp", "pippin-test-XXXXXX");
    require(folder && mkdtemp(folder));
    return folder;
}

void scratch_remove(char *folder) {
    pippin_remove_tree(folder);
    free(folder);
}
