/* cmocka, and the assertions that every C test needs. */
#ifndef PIPPIN_TEST_CHECK_H
#define PIPPIN_TEST_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/status.h"

/* A failed assertion jumps out of the test, which cmocka does not declare and the analyser needs to know. */
#define require(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fail_msg("%s", #condition);                                                                                \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

#define assert_ok(call, err) check_ok((call), (err), __FILE__, __LINE__)
/* The call fails, and its message holds `text`. */
#define assert_fails(call, err, text) check_fails((call), (err), (text), __FILE__, __LINE__)

void check_ok(pippin_status status, const pippin_error *err, const char *file, int line);
void check_fails(pippin_status status, const pippin_error *err, const char *text, const char *file, int line);

/* Seeded numbers, the same on every machine. */
uint32_t random_next(uint64_t *seed);
float random_unit(uint64_t *seed); /* In [-1, 1). */

/* A new folder, removed with its content by `scratch_remove`. */
char *scratch_create(void);
void scratch_remove(char *folder);

#endif
