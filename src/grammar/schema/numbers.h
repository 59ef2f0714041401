/* Numerals by their value. */
#ifndef PIPPIN_GRAMMAR_SCHEMA_NUMBERS_H
#define PIPPIN_GRAMMAR_SCHEMA_NUMBERS_H

#include "base/json.h"
#include "grammar/expr/expr.h"

enum { PIPPIN_MAX_FACTOR = 10000 };

/* Only a numeral without an exponent can be compared. */
pippin_expr pippin_expr_numeral(pippin_exprs *store, bool fraction, bool exponent);
/* Numerals, with their syntax, that are not whole even once they are rounded to a double. */
pippin_expr pippin_expr_fraction(pippin_exprs *store);
/* Adds the likes of 1e-06, as programs write small numbers, to an interval that holds them all. */
pippin_expr pippin_expr_with_tiny(pippin_exprs *store, pippin_expr interval);
/* These two check no syntax, so they are for intersecting with a numeral. */
pippin_expr pippin_expr_beyond(pippin_exprs *store, const pippin_json *bound, bool above, bool exclusive);
pippin_expr pippin_expr_multiple_of(pippin_exprs *store, const pippin_json *factor);
/* The usual spellings of one number. */
pippin_expr pippin_expr_number(pippin_exprs *store, const pippin_json *number);

#endif
