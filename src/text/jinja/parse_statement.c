#include "text/jinja/syntax.h"

static jinja_node *parse_statement(jinja_parser *p);

/* Statements up to a tag whose name is one of `ends`, where it stops; or with NULL, up to the end of the template. */
static jinja_node *parse_statements(jinja_parser *p, const char *ends) {
    jinja_node *body = pippin_jinja_node(p, NODE_BODY, NULL);
    pippin_jinja_enter(p->c);
    while (p->token->kind != JINJA_TOKEN_END) {
        if (pippin_jinja_accept(p, "{{")) {
            pippin_jinja_add_node(
                p, body, pippin_jinja_node(p, NODE_OUTPUT, pippin_jinja_parse_tuple(p, pippin_jinja_parse_expression)));
            pippin_jinja_require(p, "}}");
        } else if (pippin_jinja_accept(p, "{%")) {
            if (ends && pippin_jinja_word_index(ends, p->token->spelling) >= 0) break;
            pippin_jinja_add_node(p, body, parse_statement(p));
            pippin_jinja_require(p, "%}");
        } else {
            jinja_node *data = pippin_jinja_node(p, NODE_CONSTANT, NULL);
            data->value = pippin_jinja_string(p->c, p->token++->spelling);
            pippin_jinja_add_node(p, body, pippin_jinja_node(p, NODE_OUTPUT, data));
        }
    }
    pippin_jinja_leave(p->c);
    return body;
}

static jinja_node *parse_body(jinja_parser *p, const char *ends) {
    pippin_jinja_accept(p, ":");
    pippin_jinja_require(p, "%}");
    return parse_statements(p, ends);
}

static jinja_node *parse_block(jinja_parser *p, const char *end) {
    jinja_node *body = parse_body(p, end);
    pippin_jinja_require(p, end);
    return body;
}

static jinja_node *parse_target_part(jinja_parser *p) {
    if (!pippin_jinja_accept(p, "(")) {
        jinja_node *name = pippin_jinja_parse_primary(p);
        if (name->kind != NODE_NAME) pippin_jinja_malformed(p->c, "only a name can be assigned to");
        if (!pippin_jinja_accept(p, ".")) return name;
        jinja_node *attribute = pippin_jinja_node(p, NODE_ATTRIBUTE, name);
        attribute->value = pippin_jinja_parse_name(p)->value;
        return attribute;
    }
    pippin_jinja_enter(p->c);
    jinja_node *inner = pippin_jinja_parse_tuple(p, parse_target_part);
    pippin_jinja_leave(p->c);
    pippin_jinja_require(p, ")");
    return inner;
}

static void parse_if(jinja_parser *p, jinja_node *node) {
    do {
        jinja_node *branch = pippin_jinja_node(p, NODE_IF, NULL);
        branch->condition = pippin_jinja_parse_tuple(p, pippin_jinja_parse_or);
        branch->body = parse_body(p, "elif else endif");
        pippin_jinja_add_node(p, node, branch);
    } while (pippin_jinja_accept(p, "elif"));
    if (pippin_jinja_accept(p, "else")) {
        jinja_node *branch = pippin_jinja_node(p, NODE_IF, NULL);
        branch->body = parse_body(p, "endif");
        pippin_jinja_add_node(p, node, branch);
    }
    pippin_jinja_require(p, "endif");
}

static void parse_for(jinja_parser *p, jinja_node *node) {
    node->left = pippin_jinja_parse_tuple(p, parse_target_part);
    pippin_jinja_require(p, "in");
    node->right = pippin_jinja_parse_tuple(p, pippin_jinja_parse_or);
    if (pippin_jinja_accept(p, "if")) node->condition = pippin_jinja_parse_expression(p);
    if (pippin_jinja_peek(p, "recursive")) pippin_jinja_unsupported(p->c, "a recursive loop");
    bool outer = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p, "else endfor");
    p->in_loop = outer;
    if (pippin_jinja_accept(p, "else")) node->otherwise = parse_body(p, "endfor");
    pippin_jinja_require(p, "endfor");
}

static void parse_set(jinja_parser *p, jinja_node *node) {
    node->left = pippin_jinja_parse_tuple(p, parse_target_part);
    if (pippin_jinja_accept(p, "=")) {
        node->right = pippin_jinja_parse_tuple(p, pippin_jinja_parse_expression);
        return;
    }
    node->kind = NODE_CAPTURE;
    while (pippin_jinja_accept(p, "|")) node->right = pippin_jinja_parse_filter(p, node->right);
    node->body = parse_block(p, "endset");
}

static void parse_filter_block(jinja_parser *p, jinja_node *node) {
    do node->right = pippin_jinja_parse_filter(p, node->right);
    while (pippin_jinja_accept(p, "|"));
    node->body = parse_block(p, "endfilter");
}

static void parse_with(jinja_parser *p, jinja_node *node) {
    while (!pippin_jinja_peek(p, "%}")) {
        if (node->count) pippin_jinja_require(p, ",");
        jinja_node *pair = pippin_jinja_node(p, NODE_PAIR, pippin_jinja_parse_tuple(p, parse_target_part));
        pippin_jinja_require(p, "=");
        pair->right = pippin_jinja_parse_expression(p);
        pippin_jinja_add_node(p, node, pair);
    }
    node->body = parse_block(p, "endwith");
}

static void parse_parameters(jinja_parser *p, jinja_node *macro) {
    pippin_jinja_require(p, "(");
    while (!pippin_jinja_accept(p, ")")) {
        if (macro->count) pippin_jinja_require(p, ",");
        jinja_node *parameter = pippin_jinja_node(p, NODE_PAIR, pippin_jinja_parse_name(p));
        if (pippin_jinja_accept(p, "=")) parameter->right = pippin_jinja_parse_expression(p);
        pippin_jinja_add_node(p, macro, parameter);
    }
}

static jinja_node *parse_callable_body(jinja_parser *p, const char *end, unsigned *uses) {
    jinja_parser inner = {.c = p->c, .token = p->token};
    jinja_node *body = parse_block(&inner, end);
    p->token = inner.token;
    p->uses |= inner.uses;
    *uses = inner.uses;
    return body;
}

static void parse_macro(jinja_parser *p, jinja_node *node) {
    node->value = pippin_jinja_parse_name(p)->value;
    parse_parameters(p, node);
    node->body = parse_callable_body(p, "endmacro", &node->uses);
}

static void parse_call_block(jinja_parser *p, jinja_node *node) {
    jinja_node *caller = node->right = pippin_jinja_node(p, NODE_MACRO, NULL);
    caller->value = pippin_jinja_string(p->c, pippin_jinja_text("caller"));
    if (pippin_jinja_peek(p, "(")) parse_parameters(p, caller);
    node->left = pippin_jinja_parse_expression(p);
    if (node->left->kind != NODE_CALL) pippin_jinja_malformed(p->c, "'call' needs a call");
    caller->body = parse_callable_body(p, "endcall", &caller->uses);
}

/* transformers uses this tag to find the assistant's tokens in training. Here it is only a scope. */
static void parse_generation(jinja_parser *p, jinja_node *node) {
    node->body = parse_callable_body(p, "endgeneration", &node->uses);
}

static void parse_loop_control(jinja_parser *p, jinja_node *node) {
    if (!p->in_loop)
        pippin_jinja_malformed(p->c, "'%s' is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
}

static jinja_node *parse_statement(jinja_parser *p) {
    static const struct {
        const char *name;
        jinja_node_kind kind;
        void (*parse)(jinja_parser *, jinja_node *);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"filter", NODE_CAPTURE, parse_filter_block},
        {"with", NODE_WITH, parse_with},
        {"macro", NODE_MACRO, parse_macro},
        {"call", NODE_CALL_BLOCK, parse_call_block},
        {"generation", NODE_WITH, parse_generation},
        {"break", NODE_BREAK, parse_loop_control},
        {"continue", NODE_CONTINUE, parse_loop_control},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(tags); i++) {
        if (!pippin_jinja_accept(p, tags[i].name)) continue;
        jinja_node *node = pippin_jinja_node(p, tags[i].kind, NULL);
        tags[i].parse(p, node);
        return node;
    }
    jinja_text name = pippin_jinja_parse_name(p)->value.string->text;
    if (pippin_jinja_word_index("block extends include import from print autoescape", name) >= 0)
        pippin_jinja_throw(p->c, PIPPIN_ERR_UNSUPPORTED, "the tag '%.*s' is not supported", JINJA_SHOW(name));
    pippin_jinja_malformed(p->c, "unexpected tag '%.*s'", JINJA_SHOW(name));
}

/* Notes the names that a statement mentions in its own scope, leaving out the scopes that it opens. */
static void note_names(jinja_context *c, const jinja_node *node, jinja_dict *seen) {
    if (!node) return;
    pippin_jinja_enter(c);
    if (node->kind == NODE_NAME || node->kind == NODE_MACRO) {
        pippin_jinja_put(c, seen, node->value, pippin_jinja_none());
    } else {
        bool scope = node->kind == NODE_FOR || node->kind == NODE_WITH || node->kind == NODE_CAPTURE;
        if (node->kind != NODE_FOR) note_names(c, node->left, seen);
        if (node->kind != NODE_CALL_BLOCK) note_names(c, node->right, seen);
        if (!scope) note_names(c, node->condition, seen);
        if (!scope) note_names(c, node->body, seen);
        for (size_t i = 0; i < node->count; i++) note_names(c, node->items[i], seen);
    }
    pippin_jinja_leave(c);
}

/* Jinja2 never looks up a variable that the top level sets before mentioning it otherwise, so a loop or macro that
 * runs before the `set` finds it undefined, whatever the caller passed. */
static jinja_node *find_hidden_names(jinja_parser *p, const jinja_node *root) {
    jinja_node *hidden = pippin_jinja_node(p, NODE_LIST, NULL);
    jinja_dict seen = {0};
    for (size_t i = 0; i < root->count; i++) {
        const jinja_node *node = root->items[i];
        p->c->line = node->line;
        if ((node->kind == NODE_SET || node->kind == NODE_CAPTURE) && node->left && node->left->kind == NODE_NAME) {
            note_names(p->c, node->right, &seen);
            if (!pippin_jinja_lookup(p->c, &seen, node->left->value)) pippin_jinja_add_node(p, hidden, node->left);
        }
        note_names(p->c, node, &seen);
    }
    return hidden;
}

jinja_node *pippin_jinja_parse_template(jinja_context *c, const jinja_token *tokens) {
    jinja_parser parser = {.c = c, .token = tokens};
    jinja_node *root = parse_statements(&parser, NULL);
    root->left = find_hidden_names(&parser, root);
    return root;
}
