#include "cmocka.h"

#include <stdlib.h>

void _fail(const char *file, int line) {
    fprintf(stderr, "\n%s:%d: failed\n", file, line);
    exit(1);
}

int cmocka_run(const struct CMUnitTest *tests, size_t count, cmocka_fixture *setup, cmocka_fixture *teardown) {
    void *state = NULL;
    if (setup && setup(&state)) return 1;
    for (size_t i = 0; i < count; i++) {
        puts(tests[i].name);
        fflush(stdout);
        tests[i].test(&state);
    }
    return teardown ? teardown(&state) : 0;
}
