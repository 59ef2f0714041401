/* From a template's source to tokens, and from those to a tree. */
#ifndef PIPPIN_TEXT_JINJA_SYNTAX_H
#define PIPPIN_TEXT_JINJA_SYNTAX_H

#include "text/jinja/value.h"

typedef enum {
    JINJA_TOKEN_END,
    JINJA_TOKEN_DATA, /* Text between tags, its white space already trimmed. */
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_LITERAL,
    JINJA_TOKEN_SYMBOL /* An operator, a bracket, or one of {{ }} {% %}. */
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    jinja_text spelling;
    jinja_value value; /* Of a LITERAL. */
} jinja_token;

/* Beside each kind: the fields that it uses. */
typedef enum {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* value */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items, each a PAIR */
    NODE_PAIR,        /* left: right, or a keyword argument or parameter, left=right */
    NODE_SPREAD,      /* *left, or with OP_POWER **left */
    NODE_ATTRIBUTE,   /* left.value */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left[items], three of them */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | value(items); without left, it filters the text of a block */
    NODE_TEST,        /* left is value(items) */
    NODE_NOT,         /* not left */
    NODE_SIGN,        /* op left */
    NODE_BINARY,      /* left op right */
    NODE_COMPARE,     /* left, then items, each an op and a right */
    NODE_CONDITIONAL, /* left if condition else right */

    NODE_BODY,       /* items; for the whole template, left lists the names that start out undefined */
    NODE_OUTPUT,     /* {{ left }} */
    NODE_IF,         /* items, each a condition (none for else) and a body */
    NODE_FOR,        /* for left in right if condition: body, else otherwise */
    NODE_SET,        /* set left = right */
    NODE_CAPTURE,    /* body through the filters in right; set to left, or else output */
    NODE_WITH,       /* with items: body */
    NODE_MACRO,      /* macro value(items): body */
    NODE_CALL_BLOCK, /* call left, with the MACRO right as its caller */
    NODE_BREAK,
    NODE_CONTINUE
} jinja_node_kind;

typedef enum {
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
    OP_OR,
    OP_AND,
    OP_ADD,
    OP_SUBTRACT,
    OP_CONCAT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER
} jinja_op;

/* A macro takes surplus arguments, or a caller, only if its body mentions the name that holds them. */
enum { JINJA_USES_VARARGS = 1, JINJA_USES_KWARGS = 2, JINJA_USES_CALLER = 4 };

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    jinja_op op;
    int line;
    unsigned uses;
    jinja_value value;
    const struct jinja_builtin *builtin; /* Of a FILTER or TEST; NULL when unknown. */
    jinja_node *left, *right, *condition, *body, *otherwise;
    jinja_node **items;
    size_t count, capacity;
};

typedef struct {
    jinja_context *c;
    const jinja_token *token;
    unsigned uses;
    bool in_loop;
} jinja_parser;

#define pippin_jinja_malformed(c, ...) pippin_jinja_throw((c), PIPPIN_ERR_FORMAT, __VA_ARGS__)

/* lexer.c. The last token is an END. */
const jinja_token *pippin_jinja_tokenize(jinja_context *c, jinja_text source);

/* parse_expression.c */
jinja_node *pippin_jinja_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left);
void pippin_jinja_add_node(jinja_parser *p, jinja_node *parent, jinja_node *item);
bool pippin_jinja_peek(const jinja_parser *p, const char *spelling); /* A name or a symbol. */
bool pippin_jinja_accept(jinja_parser *p, const char *spelling);
void pippin_jinja_require(jinja_parser *p, const char *spelling);
_Noreturn void pippin_jinja_unexpected(const jinja_parser *p, const char *wanted);
jinja_node *pippin_jinja_parse_name(jinja_parser *p);
jinja_node *pippin_jinja_parse_expression(jinja_parser *p);
jinja_node *pippin_jinja_parse_primary(jinja_parser *p);
jinja_node *pippin_jinja_parse_or(jinja_parser *p); /* An expression that leaves a following `if` alone. */
/* One element, or a tuple of them without brackets. */
jinja_node *pippin_jinja_parse_tuple(jinja_parser *p, jinja_node *(*element)(jinja_parser *));
jinja_node *pippin_jinja_parse_filter(jinja_parser *p, jinja_node *subject); /* After the bar. */

/* parse_statement.c */
jinja_node *pippin_jinja_parse_template(jinja_context *c, const jinja_token *tokens);

#endif
