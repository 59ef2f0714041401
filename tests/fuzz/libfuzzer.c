/* Hands libFuzzer the target that PIPPIN_FUZZ_TARGET names. */
#include <stdlib.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fuzz_seed(const void *data, size_t size) { (void)data, (void)size; /* fuzz_replay has written them. */ }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const fuzz_target *target;
    if (!target) target = fuzz_begin(getenv("PIPPIN_FUZZ_TARGET"));
    target->run(data, size);
    return 0;
}
