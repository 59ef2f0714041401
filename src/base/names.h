/* Names that match in either case, in any script. */
#ifndef PIPPIN_BASE_NAMES_H
#define PIPPIN_BASE_NAMES_H

#include <stdbool.h>

#include "base/arena.h"

bool pippin_same_name(const char *a, const char *b);
/* The same bytes for names that match. NULL when out of memory. */
const char *pippin_fold_name(pippin_arena *arena, const char *name);

#endif
