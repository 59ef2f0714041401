/* What the targets share. A target takes any bytes, and ends the process only when it has found a fault. */
#ifndef PIPPIN_FUZZ_H
#define PIPPIN_FUZZ_H

#include "base/json.h"
#include "graph/graph.h"
#include "pippin.h"

typedef struct {
    const char *name;
    void (*run)(const uint8_t *data, size_t size);
    void (*seed)(void); /* Calls fuzz_seed with each input to start from. */
} fuzz_target;

extern const fuzz_target *const fuzz_targets[];  /* Ends in NULL. */
const fuzz_target *fuzz_begin(const char *name); /* Readies the process; exits when there is no such target. */

#define fuzz_check(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *what, const char *file, int line);
/* Whether a call succeeded. One that did not must have left a message in `fuzz_error`. */
bool fuzz_ok(pippin_status status);
extern pippin_error fuzz_error;

void fuzz_seed(const void *data, size_t size); /* Defined beside `main`. */
void fuzz_seed_text(const char *text);
void fuzz_seed_file(const char *path);
void fuzz_seed_lines(const char *path);
void fuzz_seed_noise(size_t count, size_t size); /* The same on every machine. */

/* Writes a file in a folder that lasts as long as the process, and returns that folder. */
const char *fuzz_write(const char *name, const void *data, size_t size);

/* Takes a number below `bound` from the input, or 0 once that is used up. */
size_t fuzz_pick(pippin_bytes *input, size_t bound);
#define fuzz_pick_from(input, array) ((array)[fuzz_pick((input), PIPPIN_COUNT(array))])

#define FUZZ_TINY PIPPIN_TEST_DATA "/tiny.mlpackage"
#define FUZZ_MODEL_FOLDER "/Data/com.apple.CoreML"
#define FUZZ_RELEASE PIPPIN_TEST_DATA "/released/model"

#endif
