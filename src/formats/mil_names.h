/* Identifiers that MIL accepts, each used once. */
#ifndef PIPPIN_FORMATS_MIL_NAMES_H
#define PIPPIN_FORMATS_MIL_NAMES_H

#include "base/arena.h"
#include "base/map.h"

/* Letters, digits and underscores, with no digit in front, and no keyword or type's name. */
bool pippin_mil_name_is_legal(const char *name);

/* A zeroed scope is empty. */
typedef struct {
    pippin_arena arena;
    pippin_map used;
} pippin_mil_scope;

/* "<stem>_<role>", or the stem alone for a NULL role, changed only as far as needed to be legal and new in the scope.
 * NULL when out of memory. */
const char *pippin_mil_scope_add(pippin_mil_scope *scope, const char *stem, const char *role);
void pippin_mil_scope_free(pippin_mil_scope *scope);

#endif
