/* JSON Schema as an expression. Every text of it is a valid instance; of the ways to write one, some are left out. */
#ifndef PIPPIN_GRAMMAR_SCHEMA_SCHEMA_H
#define PIPPIN_GRAMMAR_SCHEMA_SCHEMA_H

#include "grammar/expr/expr.h"

enum {
    PIPPIN_SCHEMA_MAX_BYTES = 4 << 20,
    PIPPIN_SCHEMA_MAX_DEPTH = 512, /* Of subschemas, through references and choices. */
    PIPPIN_SCHEMA_MAX_PATTERNS = 32,
    PIPPIN_SCHEMA_MAX_INDENT = 64
};

pippin_expr pippin_expr_schema(pippin_exprs *store, const char *text, size_t size,
                               const pippin_schema_options *options);

#endif
