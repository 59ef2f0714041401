/* Characters as bytes: in UTF-8, and inside a quoted string with escapes.
 *
 * `quote` is the string's quotation mark, or 0 for text without escapes. Each character has one spelling, so two
 * expressions share a spelling exactly when they share a string. */
#ifndef PIPPIN_GRAMMAR_EXPR_CHARACTERS_H
#define PIPPIN_GRAMMAR_EXPR_CHARACTERS_H

#include "grammar/expr/expr.h"

enum { PIPPIN_LAST_CODE = 0x10ffff };

typedef struct {
    uint32_t first, last;
} pippin_code_span;

/* One character of the spans, which are in order and do not touch. */
pippin_expr pippin_expr_characters(pippin_exprs *store, const pippin_code_span *spans, size_t count, char quote);
pippin_expr pippin_expr_any_character(pippin_exprs *store, char quote);
/* `text` is valid UTF-8. */
pippin_expr pippin_expr_escaped(pippin_exprs *store, const char *text, size_t size, char quote);

/* The control token that is spelled `text`, and that or its letters. */
pippin_expr pippin_expr_control(pippin_exprs *store, const char *text);
pippin_expr pippin_expr_mark(pippin_exprs *store, const char *text);
/* The texts of `expr` that hold no text of `banned`. */
pippin_expr pippin_expr_avoiding(pippin_exprs *store, pippin_expr expr, pippin_expr banned);

#endif
