#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "support/check.h"

/* clang-format off */
#define TARGETS(X) \
    X(json) X(safetensors) X(blob) X(protobuf) X(mil) X(folder) X(tokenizer) X(jinja) X(table) X(decision) X(server) \
    X(zip) X(torch) X(tuned) X(sentence) X(op) X(graph) X(config) X(grammar) X(calls)
/* clang-format on */
#define DECLARE(name) extern const fuzz_target fuzz_##name;
#define ADDRESS(name) &fuzz_##name,
TARGETS(DECLARE)
const fuzz_target *const fuzz_targets[] = {TARGETS(ADDRESS) NULL};

pippin_error fuzz_error;
static char *scratch;

const fuzz_target *fuzz_begin(const char *name) {
    /* A graph may ask for any amount of work. This keeps honest work well below what counts as a hang. */
    setenv("PIPPIN_MAX_TENSOR_BYTES", "1000000", true);
    for (const fuzz_target *const *target = fuzz_targets; name && *target; target++)
        if (!strcmp((*target)->name, name)) return *target;
    fprintf(stderr, "There is no target named '%s'.\n", name ? name : "");
    exit(2);
}

void fuzz_fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: not true: %s (last message: %s)\n", file, line, what, fuzz_error.message);
    abort();
}

bool fuzz_ok(pippin_status status) {
    fuzz_check(status == PIPPIN_OK || fuzz_error.message[0]);
    if (status != PIPPIN_OK && getenv("PIPPIN_FUZZ_VERBOSE")) fprintf(stderr, "%s\n", fuzz_error.message);
    fuzz_error.message[0] = 0;
    return status == PIPPIN_OK;
}

void fuzz_seed_text(const char *text) { fuzz_seed(text, strlen(text)); }

void fuzz_seed_file(const char *path) {
    pippin_bytes file;
    fuzz_check(pippin_map_file(path, &file, &fuzz_error) == PIPPIN_OK);
    fuzz_seed(file.data, file.size);
    pippin_unmap_file(&file);
}

void fuzz_seed_lines(const char *path) {
    FILE *file = fopen(path, "r");
    fuzz_check(file);
    for (char line[4096]; fgets(line, sizeof line, file);) fuzz_seed_text(line);
    fclose(file);
}

void fuzz_seed_noise(size_t count, size_t size) {
    uint8_t bytes[256];
    fuzz_check(size <= sizeof bytes);
    for (uint64_t seed = 1; count--;) {
        for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)random_next(&seed);
        fuzz_seed(bytes, size);
    }
}

static void remove_scratch(void) { scratch_remove(scratch); }

const char *fuzz_write(const char *name, const void *data, size_t size) {
    if (!scratch) {
        scratch = scratch_create();
        atexit(remove_scratch);
    }
    char *path = pippin_path_join(scratch, name);
    fuzz_check(path);
    remove(path); /* Writing over a file makes some file systems flush it. */
    FILE *file = fopen(path, "wb");
    fuzz_check(file && fwrite(data, 1, size, file) == size && !fclose(file));
    free(path);
    return scratch;
}

size_t fuzz_pick(pippin_bytes *input, size_t bound) {
    uint16_t number = 0;
    uint8_t byte;
    for (int i = 0; i < 2 && (!i || bound > 256) && pippin_take(input, &byte, 1); i++) number |= byte << 8 * i;
    return number % bound;
}
