/* Lists whose items come in more than one order, as an object's members do. Spelled out, their expression would grow
 * exponentially, so its nodes are made as a text needs them. */
#ifndef PIPPIN_GRAMMAR_EXPR_LIST_H
#define PIPPIN_GRAMMAR_EXPR_LIST_H

#include "grammar/expr/expr.h"

/* No item is PIPPIN_NOTHING or nullable. */
typedef struct {
    uint32_t count, required; /* Each item comes at most once, and the first `required` must. */
    bool ordered;             /* Those keep their order. */
    pippin_expr other;        /* May come any number of times after them, or is PIPPIN_NOTHING. */
    pippin_expr separator;
    uint32_t least, most; /* Of all items together. */
} pippin_list;

/* The lists of one item or more. */
pippin_expr pippin_expr_list(pippin_exprs *store, pippin_list list, const pippin_expr *items);

/* For derive.c. */
pippin_expr pippin_list_derive(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike);

#endif
