/* Running the tree. */
#ifndef PIPPIN_TEXT_JINJA_EVAL_H
#define PIPPIN_TEXT_JINJA_EVAL_H

#include "text/jinja/builtin.h"
#include "text/jinja/syntax.h"

/* In the arena, since a macro or loop object may outlive the statement that made it. */
typedef struct jinja_scope {
    const struct jinja_scope *parent;
    jinja_dict variables;
} jinja_scope;

typedef struct jinja_macro {
    const jinja_node *node;
    const jinja_scope *closure;
} jinja_macro;

/* operators.c */
jinja_value pippin_jinja_operate(jinja_context *c, jinja_op op, jinja_value a, jinja_value b);
jinja_value pippin_jinja_get_attribute(jinja_context *c, jinja_value object,
                                       jinja_value name); /* a.b prefers a method to a key, */
jinja_value pippin_jinja_get_item(jinja_context *c, jinja_value object,
                                  jinja_value key); /* and a['b'] a key to a method. */
jinja_value pippin_jinja_slice(jinja_context *c, jinja_value object, jinja_value start, jinja_value stop,
                               jinja_value step);

/* evaluate.c */
jinja_value pippin_jinja_evaluate(jinja_context *c, const jinja_scope *scope, const jinja_node *node);
/* A chain of filters, applied to `input` where the innermost has no subject of its own. */
jinja_value pippin_jinja_apply_filters(jinja_context *c, const jinja_scope *scope, const jinja_node *node,
                                       jinja_value input);
/* `caller` is ABSENT but for a call block. */
jinja_value pippin_jinja_evaluate_call(jinja_context *c, const jinja_scope *scope, const jinja_node *node,
                                       jinja_value caller);

/* execute.c */
typedef enum { JINJA_GO_ON, JINJA_BREAK, JINJA_CONTINUE } jinja_flow;
jinja_scope *pippin_jinja_scope(jinja_context *c, const jinja_scope *parent);
jinja_flow pippin_jinja_execute(jinja_context *c, jinja_scope *scope, const jinja_node *node, jinja_builder *out);
jinja_value pippin_jinja_call_macro(jinja_context *c, const jinja_macro *macro, jinja_arguments arguments);
jinja_value pippin_jinja_loop_attribute(jinja_context *c, jinja_value loop, jinja_value name);

#endif
