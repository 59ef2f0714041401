/* Regular expressions in the syntax of ECMA-262, which JSON Schema uses. */
#ifndef PIPPIN_GRAMMAR_EXPR_REGEX_H
#define PIPPIN_GRAMMAR_EXPR_REGEX_H

#include "grammar/expr/expr.h"

enum { PIPPIN_REGEX_MAX_BYTES = 1 << 16, PIPPIN_REGEX_MAX_DEPTH = 64, PIPPIN_REGEX_MAX_COUNT = 1000000 };

/* The texts that match as a whole or, with `anywhere`, in any part. They are spelled for `quote` (characters.h). */
pippin_expr pippin_expr_regex(pippin_exprs *store, const char *pattern, size_t size, bool anywhere, char quote);

#endif
