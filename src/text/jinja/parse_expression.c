#include "text/jinja/builtin.h"
#include "text/jinja/syntax.h"

jinja_node *pippin_jinja_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left) {
    jinja_node *node = pippin_jinja_new(p->c, jinja_node);
    *node = (jinja_node){.kind = kind, .line = p->token->line, .left = left};
    p->c->line = node->line;
    return node;
}

void pippin_jinja_add_node(jinja_parser *p, jinja_node *parent, jinja_node *item) {
    parent->items = pippin_jinja_grow(p->c, parent->items, parent->count, &parent->capacity, sizeof item);
    parent->items[parent->count++] = item;
}

static bool token_is(const jinja_token *token, const char *spelling) {
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) &&
           pippin_jinja_spells(token->spelling, spelling);
}

bool pippin_jinja_peek(const jinja_parser *p, const char *spelling) { return token_is(p->token, spelling); }

bool pippin_jinja_accept(jinja_parser *p, const char *spelling) {
    if (!pippin_jinja_peek(p, spelling)) return false;
    p->token++;
    return true;
}

void pippin_jinja_unexpected(const jinja_parser *p, const char *wanted) {
    p->c->line = p->token->line;
    if (p->token->kind == JINJA_TOKEN_END) pippin_jinja_malformed(p->c, "expected %s, but the template ends", wanted);
    pippin_jinja_malformed(p->c, "expected %s, found '%.*s'", wanted, JINJA_SHOW(p->token->spelling));
}

void pippin_jinja_require(jinja_parser *p, const char *spelling) {
    if (pippin_jinja_accept(p, spelling)) return;
    jinja_builder quoted = {0};
    pippin_jinja_add_format(p->c, &quoted, PIPPIN_FROM_TEMPLATE, "'%s'", spelling);
    pippin_jinja_add_code(p->c, &quoted, 0, PIPPIN_FROM_TEMPLATE);
    pippin_jinja_unexpected(p, quoted.data);
}

static jinja_node *constant(jinja_parser *p, jinja_value value) {
    jinja_node *node = pippin_jinja_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

jinja_node *pippin_jinja_parse_name(jinja_parser *p) {
    if (p->token->kind != JINJA_TOKEN_NAME) pippin_jinja_unexpected(p, "a name");
    jinja_node *node = pippin_jinja_node(p, NODE_NAME, NULL);
    node->value = pippin_jinja_string(p->c, p->token++->spelling);
    return node;
}

/* Elements up to `close`, which a comma may precede. */
static jinja_node *parse_items(jinja_parser *p, jinja_node *parent, jinja_node *(*element)(jinja_parser *),
                               const char *close) {
    while (!pippin_jinja_accept(p, close)) {
        pippin_jinja_add_node(p, parent, element(p));
        if (pippin_jinja_accept(p, ",")) continue;
        pippin_jinja_require(p, close);
        break;
    }
    return parent;
}

static jinja_node *parse_pair(jinja_parser *p) {
    jinja_node *pair = pippin_jinja_node(p, NODE_PAIR, pippin_jinja_parse_expression(p));
    pippin_jinja_require(p, ":");
    pair->right = pippin_jinja_parse_expression(p);
    return pair;
}

static jinja_node *parse_argument(jinja_parser *p) {
    bool keywords = pippin_jinja_accept(p, "**");
    if (keywords || pippin_jinja_accept(p, "*")) {
        jinja_node *spread = pippin_jinja_node(p, NODE_SPREAD, pippin_jinja_parse_expression(p));
        spread->op = keywords ? OP_POWER : OP_MULTIPLY;
        return spread;
    }
    if (p->token->kind != JINJA_TOKEN_NAME || !token_is(p->token + 1, "=")) return pippin_jinja_parse_expression(p);
    jinja_node *pair = pippin_jinja_node(p, NODE_PAIR, pippin_jinja_parse_name(p));
    p->token++;
    pair->right = pippin_jinja_parse_expression(p);
    return pair;
}

jinja_node *pippin_jinja_parse_tuple(jinja_parser *p, jinja_node *(*element)(jinja_parser *)) {
    jinja_node *first = element(p);
    if (!pippin_jinja_peek(p, ",")) return first;
    jinja_node *tuple = pippin_jinja_node(p, NODE_TUPLE, NULL);
    pippin_jinja_add_node(p, tuple, first);
    while (pippin_jinja_accept(p, ",") && !pippin_jinja_peek(p, ")") && !pippin_jinja_peek(p, "}}") &&
           !pippin_jinja_peek(p, "%}"))
        pippin_jinja_add_node(p, tuple, element(p));
    return tuple;
}

static bool at_string(const jinja_parser *p) { return p->token->value.kind == JINJA_STRING; }

jinja_node *pippin_jinja_parse_primary(jinja_parser *p) {
    if (at_string(p)) {
        jinja_builder joined = {0};
        while (at_string(p)) pippin_jinja_add(p->c, &joined, p->token++->value.string->text);
        return constant(p, pippin_jinja_string(p->c, pippin_jinja_built(&joined)));
    }
    if (p->token->kind == JINJA_TOKEN_LITERAL) return constant(p, p->token++->value);
    if (pippin_jinja_accept(p, "true") || pippin_jinja_accept(p, "True")) return constant(p, pippin_jinja_bool(true));
    if (pippin_jinja_accept(p, "false") || pippin_jinja_accept(p, "False"))
        return constant(p, pippin_jinja_bool(false));
    if (pippin_jinja_accept(p, "none") || pippin_jinja_accept(p, "None")) return constant(p, pippin_jinja_none());
    if (p->token->kind == JINJA_TOKEN_NAME) {
        int special = pippin_jinja_word_index("varargs kwargs caller", p->token->spelling);
        if (special >= 0) p->uses |= 1u << special;
        return pippin_jinja_parse_name(p);
    }
    if (pippin_jinja_accept(p, "["))
        return parse_items(p, pippin_jinja_node(p, NODE_LIST, NULL), pippin_jinja_parse_expression, "]");
    if (pippin_jinja_accept(p, "{")) return parse_items(p, pippin_jinja_node(p, NODE_DICT, NULL), parse_pair, "}");
    if (!pippin_jinja_accept(p, "(")) pippin_jinja_unexpected(p, "an expression");
    jinja_node *inner = pippin_jinja_peek(p, ")") ? pippin_jinja_node(p, NODE_TUPLE, NULL)
                                                  : pippin_jinja_parse_tuple(p, pippin_jinja_parse_expression);
    pippin_jinja_require(p, ")");
    return inner;
}

static jinja_node *parse_bound(jinja_parser *p) {
    return pippin_jinja_peek(p, ":") || pippin_jinja_peek(p, "]") ? constant(p, pippin_jinja_none())
                                                                  : pippin_jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *subject) {
    jinja_node *node = pippin_jinja_node(p, NODE_ITEM, subject);
    jinja_node *first =
        pippin_jinja_peek(p, ":") ? parse_bound(p) : pippin_jinja_parse_tuple(p, pippin_jinja_parse_expression);
    if (pippin_jinja_accept(p, ":")) {
        node->kind = NODE_SLICE;
        pippin_jinja_add_node(p, node, first);
        pippin_jinja_add_node(p, node, parse_bound(p));
        pippin_jinja_accept(p, ":");
        pippin_jinja_add_node(p, node, parse_bound(p));
    } else {
        node->right = first;
    }
    pippin_jinja_require(p, "]");
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p, jinja_node *node) {
    for (;;) {
        if (pippin_jinja_accept(p, "(")) {
            node = parse_items(p, pippin_jinja_node(p, NODE_CALL, node), parse_argument, ")");
        } else if (pippin_jinja_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (!pippin_jinja_accept(p, ".")) {
            return node;
        } else if (p->token->value.kind == JINJA_INT) {
            node = pippin_jinja_node(p, NODE_ITEM, node);
            node->right = pippin_jinja_parse_primary(p);
        } else {
            node = pippin_jinja_node(p, NODE_ATTRIBUTE, node);
            node->value = pippin_jinja_parse_name(p)->value;
        }
    }
}

jinja_node *pippin_jinja_parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node *filter = pippin_jinja_node(p, NODE_FILTER, subject);
    filter->value = pippin_jinja_parse_name(p)->value;
    filter->builtin = pippin_jinja_find_filter(filter->value.string->text);
    return pippin_jinja_accept(p, "(") ? parse_items(p, filter, parse_argument, ")") : filter;
}

static bool at_test_argument(const jinja_parser *p) {
    if (p->token->kind == JINJA_TOKEN_NAME) return pippin_jinja_word_index("else or and", p->token->spelling) < 0;
    return p->token->kind == JINJA_TOKEN_LITERAL || pippin_jinja_peek(p, "[") || pippin_jinja_peek(p, "{");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    bool negated = pippin_jinja_accept(p, "not");
    jinja_node *test = pippin_jinja_node(p, NODE_TEST, subject);
    test->value = pippin_jinja_parse_name(p)->value;
    test->builtin = pippin_jinja_find_test(test->value.string->text);
    if (pippin_jinja_accept(p, "("))
        parse_items(p, test, parse_argument, ")");
    else if (at_test_argument(p))
        pippin_jinja_add_node(p, test, parse_postfix(p, pippin_jinja_parse_primary(p)));
    return negated ? pippin_jinja_node(p, NODE_NOT, test) : test;
}

static jinja_node *parse_signed(jinja_parser *p) {
    pippin_jinja_enter(p->c);
    jinja_node *node;
    bool negative = pippin_jinja_accept(p, "-");
    if (negative || pippin_jinja_accept(p, "+")) {
        node = pippin_jinja_node(p, NODE_SIGN, parse_signed(p));
        node->op = negative ? OP_SUBTRACT : OP_ADD;
    } else {
        node = parse_postfix(p, pippin_jinja_parse_primary(p));
    }
    pippin_jinja_leave(p->c);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    for (jinja_node *node = parse_signed(p);;) {
        if (pippin_jinja_accept(p, "|"))
            node = pippin_jinja_parse_filter(p, node);
        else if (pippin_jinja_accept(p, "is"))
            node = parse_test(p, node);
        else if (pippin_jinja_accept(p, "("))
            node = parse_items(p, pippin_jinja_node(p, NODE_CALL, node), parse_argument, ")");
        else
            return node;
    }
}

/* From the loosest to the tightest. Unlike Python's, Jinja's ** groups to the left like the rest. */
enum { LEVEL_OR, LEVEL_AND, LEVEL_COMPARE, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER, LEVEL_NONE = -1 };

static const struct {
    const char *spelling;
    int level;
} operators[] = {
    [OP_EQUAL] = {"==", LEVEL_COMPARE},  [OP_UNEQUAL] = {"!=", LEVEL_COMPARE},
    [OP_LESS] = {"<", LEVEL_COMPARE},    [OP_AT_MOST] = {"<=", LEVEL_COMPARE},
    [OP_GREATER] = {">", LEVEL_COMPARE}, [OP_AT_LEAST] = {">=", LEVEL_COMPARE},
    [OP_IN] = {"in", LEVEL_COMPARE},     [OP_NOT_IN] = {"not", LEVEL_COMPARE},
    [OP_OR] = {"or", LEVEL_OR},          [OP_AND] = {"and", LEVEL_AND},
    [OP_ADD] = {"+", LEVEL_SUM},         [OP_SUBTRACT] = {"-", LEVEL_SUM},
    [OP_CONCAT] = {"~", LEVEL_CONCAT},   [OP_MULTIPLY] = {"*", LEVEL_PRODUCT},
    [OP_DIVIDE] = {"/", LEVEL_PRODUCT},  [OP_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
    [OP_MODULO] = {"%", LEVEL_PRODUCT},  [OP_POWER] = {"**", LEVEL_POWER},
};

static int peek_operator(const jinja_parser *p, jinja_op *op) {
    for (size_t i = 0; i < PIPPIN_COUNT(operators); i++) {
        *op = (jinja_op)i;
        if (pippin_jinja_peek(p, operators[i].spelling)) return operators[i].level;
    }
    return LEVEL_NONE;
}

/* An expression whose operators are of the level `loosest` or tighter. */
static jinja_node *parse_operators(jinja_parser *p, int loosest) {
    pippin_jinja_enter(p->c);
    jinja_node *node = loosest <= LEVEL_COMPARE && pippin_jinja_accept(p, "not")
                           ? pippin_jinja_node(p, NODE_NOT, parse_operators(p, LEVEL_COMPARE))
                           : parse_filtered(p);
    jinja_node *chain = NULL;
    jinja_op op;
    for (int level = peek_operator(p, &op); level >= loosest; level = peek_operator(p, &op)) {
        jinja_node *step = pippin_jinja_node(p, NODE_BINARY, NULL);
        p->token++;
        if (op == OP_NOT_IN) pippin_jinja_require(p, "in");
        step->op = op;
        step->right = parse_operators(p, level + 1);
        if (level != LEVEL_COMPARE) {
            step->left = node;
            node = step;
            continue;
        }
        if (!chain) node = chain = pippin_jinja_node(p, NODE_COMPARE, node);
        pippin_jinja_add_node(p, chain, step);
    }
    pippin_jinja_leave(p->c);
    return node;
}

jinja_node *pippin_jinja_parse_or(jinja_parser *p) { return parse_operators(p, LEVEL_OR); }

jinja_node *pippin_jinja_parse_expression(jinja_parser *p) {
    pippin_jinja_enter(p->c);
    jinja_node *node = pippin_jinja_parse_or(p);
    while (pippin_jinja_accept(p, "if")) {
        node = pippin_jinja_node(p, NODE_CONDITIONAL, node);
        node->condition = pippin_jinja_parse_or(p);
        if (pippin_jinja_accept(p, "else")) node->right = pippin_jinja_parse_expression(p);
    }
    pippin_jinja_leave(p->c);
    return node;
}
