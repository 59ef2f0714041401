/* Counts the library's allocations, and makes them fail. It relies on the linker's --wrap, which the build gives to
 * tests named test_allocations.c, and which Apple's linker lacks. */
#ifndef PIPPIN_TEST_ALLOCATIONS_H
#define PIPPIN_TEST_ALLOCATIONS_H

#include <stddef.h>

/* Calls of malloc and its kin, and of mmap, since the last reset. */
size_t allocations_made(void);
/* The allocation with this number, counted from 1, will fail. 0: none will. */
void allocations_reset(size_t failing);

#endif
