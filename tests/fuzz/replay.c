/* The targets without libFuzzer.
 *
 *   fuzz_replay                        runs every target on its seeds and on its folder in cases/
 *   fuzz_replay TARGET FILE...         runs one on these files
 *   fuzz_replay --list                 names the targets
 *   fuzz_replay --seeds TARGET FOLDER  writes a target's seeds */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/output.h"
#include "fuzz.h"

static const fuzz_target *target;
static const char *seed_folder;
static size_t inputs;

void fuzz_seed(const void *data, size_t size) {
    inputs++;
    if (seed_folder) {
        char path[4096];
        snprintf(path, sizeof path, "%s/seed-%zu", seed_folder, inputs);
        fuzz_check(pippin_write_file(path, data, size, &fuzz_error) == PIPPIN_OK);
        return;
    }
    uint8_t *copy = malloc(size ? size : 1); /* So that reading past its end shows. */
    fuzz_check(copy);
    if (size) memcpy(copy, data, size);
    target->run(copy, size);
    free(copy);
}

static void replay(const char *name) {
    target = fuzz_begin(name);
    inputs = 0;
    target->seed();
    fuzz_check(inputs);
    pippin_arena arena = {0};
    const char *folder = pippin_arena_format(&arena, PIPPIN_TEST_DATA "/../fuzz/cases/%s", name), **names = NULL;
    size_t count = 0;
    if (pippin_is_folder(folder))
        fuzz_check(pippin_list_folder(&arena, folder, &names, &count, &fuzz_error) == PIPPIN_OK);
    fprintf(stderr, "%s: %zu seeds passed\n", name, inputs);
    for (size_t i = 0; i < count; i++) {
        fprintf(stderr, "%s: %s\n", name, names[i]);
        fuzz_seed_file(pippin_arena_format(&arena, "%s/%s", folder, names[i]));
    }
    pippin_arena_free(&arena);
}

int main(int argc, char **argv) {
    if (argc == 1) {
        for (size_t i = 0; fuzz_targets[i]; i++) replay(fuzz_targets[i]->name);
    } else if (!strcmp(argv[1], "--list")) {
        for (size_t i = 0; fuzz_targets[i]; i++) puts(fuzz_targets[i]->name);
    } else if (argc == 4 && !strcmp(argv[1], "--seeds")) {
        seed_folder = argv[3];
        fuzz_begin(argv[2])->seed();
    } else {
        target = fuzz_begin(argv[1]);
        for (int i = 2; i < argc; i++) fuzz_seed_file(argv[i]);
    }
    return 0;
}
