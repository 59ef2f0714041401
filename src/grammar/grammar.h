/* What a public grammar is. */
#ifndef PIPPIN_GRAMMAR_GRAMMAR_H
#define PIPPIN_GRAMMAR_GRAMMAR_H

#include "grammar/expr/expr.h"

struct pippin_grammar {
    pippin_exprs store;
    pippin_expr whole; /* PIPPIN_NOTHING until it is finished. */
};

#endif
