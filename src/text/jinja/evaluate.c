#include "text/jinja/eval.h"

static jinja_value read_variable(jinja_context *c, const jinja_scope *scope, jinja_value name) {
    for (; scope; scope = scope->parent) {
        const jinja_value *found = pippin_jinja_lookup(c, &scope->variables, name);
        if (found) return *found;
    }
    jinja_value global = pippin_jinja_global(c, name);
    return global.kind == JINJA_ABSENT ? pippin_jinja_undefined(name) : global;
}

static void spread_arguments(jinja_context *c, jinja_value value, bool keywords, jinja_arguments *to) {
    if (keywords && value.kind != JINJA_DICT) pippin_jinja_expected(c, "a dict", value);
    jinja_list items = pippin_jinja_items(c, value);
    for (size_t i = 0; i < items.count; i++) {
        if (keywords)
            pippin_jinja_put(c, &to->named, items.items[i], value.dict->pairs[i].value);
        else
            pippin_jinja_push(c, &to->positional, items.items[i]);
    }
}

static jinja_arguments evaluate_arguments(jinja_context *c, const jinja_scope *scope, const jinja_node *node) {
    jinja_arguments arguments = {0};
    for (size_t i = 0; i < node->count; i++) {
        const jinja_node *item = node->items[i];
        if (item->kind == NODE_PAIR)
            pippin_jinja_put(c, &arguments.named, item->left->value, pippin_jinja_evaluate(c, scope, item->right));
        else if (item->kind == NODE_SPREAD)
            spread_arguments(c, pippin_jinja_evaluate(c, scope, item->left), item->op == OP_POWER, &arguments);
        else
            pippin_jinja_push(c, &arguments.positional, pippin_jinja_evaluate(c, scope, item));
    }
    return arguments;
}

jinja_value pippin_jinja_evaluate_call(jinja_context *c, const jinja_scope *scope, const jinja_node *node,
                                       jinja_value caller) {
    jinja_value callee = pippin_jinja_evaluate(c, scope, node->left);
    jinja_arguments arguments = evaluate_arguments(c, scope, node);
    if (caller.kind == JINJA_MACRO) pippin_jinja_put(c, &arguments.named, caller.macro->node->value, caller);
    c->line = node->line;
    if (callee.kind == JINJA_MACRO) return pippin_jinja_call_macro(c, callee.macro, arguments);
    if (callee.kind != JINJA_FUNCTION) pippin_jinja_expected(c, "something to call", callee);
    return pippin_jinja_invoke(c, "function", *callee.function, arguments);
}

static jinja_value apply_builtin(jinja_context *c, const jinja_scope *scope, const jinja_node *node,
                                 jinja_value subject) {
    return pippin_jinja_invoke(c, node->kind == NODE_TEST ? "test" : "filter",
                               (jinja_function){.builtin = node->builtin, .self = subject, .name = node->value},
                               evaluate_arguments(c, scope, node));
}

jinja_value pippin_jinja_apply_filters(jinja_context *c, const jinja_scope *scope, const jinja_node *node,
                                       jinja_value input) {
    if (!node) return input;
    pippin_jinja_enter(c);
    jinja_value result = apply_builtin(c, scope, node, pippin_jinja_apply_filters(c, scope, node->left, input));
    pippin_jinja_leave(c);
    return result;
}

static jinja_value evaluate_dict(jinja_context *c, const jinja_scope *scope, const jinja_node *node) {
    jinja_dict dict = {0};
    for (size_t i = 0; i < node->count; i++) {
        jinja_value key = pippin_jinja_evaluate(c, scope, node->items[i]->left);
        pippin_jinja_put(c, &dict, key, pippin_jinja_evaluate(c, scope, node->items[i]->right));
    }
    return pippin_jinja_mapping(c, JINJA_DICT, dict);
}

static bool compare_chain(jinja_context *c, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    for (size_t i = 0; i < node->count; i++) {
        jinja_value right = pippin_jinja_evaluate(c, scope, node->items[i]->right);
        if (!pippin_jinja_truth(pippin_jinja_operate(c, node->items[i]->op, left, right))) return false;
        left = right;
    }
    return true;
}

/* The kinds that start by evaluating their `left`. */
static jinja_value evaluate_on(jinja_context *c, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    switch (node->kind) {
    case NODE_ATTRIBUTE: return pippin_jinja_get_attribute(c, left, node->value);
    case NODE_ITEM: return pippin_jinja_get_item(c, left, pippin_jinja_evaluate(c, scope, node->right));
    case NODE_SLICE: {
        jinja_value start = pippin_jinja_evaluate(c, scope, node->items[0]),
                    stop = pippin_jinja_evaluate(c, scope, node->items[1]);
        return pippin_jinja_slice(c, left, start, stop, pippin_jinja_evaluate(c, scope, node->items[2]));
    }
    case NODE_FILTER:
    case NODE_TEST: return apply_builtin(c, scope, node, left);
    case NODE_NOT: return pippin_jinja_bool(!pippin_jinja_truth(left));
    case NODE_SIGN:
        if (!pippin_jinja_is_number(left)) pippin_jinja_expected(c, "a number", left);
        return pippin_jinja_operate(c, OP_MULTIPLY, left, pippin_jinja_int(node->op == OP_ADD ? 1 : -1));
    case NODE_COMPARE: return pippin_jinja_bool(compare_chain(c, scope, node, left));
    default:
        if (node->op != OP_AND && node->op != OP_OR)
            return pippin_jinja_operate(c, node->op, left, pippin_jinja_evaluate(c, scope, node->right));
        return pippin_jinja_truth(left) == (node->op == OP_OR) ? left : pippin_jinja_evaluate(c, scope, node->right);
    }
}

jinja_value pippin_jinja_evaluate(jinja_context *c, const jinja_scope *scope, const jinja_node *node) {
    c->line = node->line;
    pippin_jinja_enter(c);
    jinja_value result;
    switch (node->kind) {
    case NODE_CONSTANT: result = node->value; break;
    case NODE_NAME: result = read_variable(c, scope, node->value); break;
    case NODE_LIST:
    case NODE_TUPLE:
        result = pippin_jinja_sequence(c, node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE,
                                       evaluate_arguments(c, scope, node).positional);
        break;
    case NODE_DICT: result = evaluate_dict(c, scope, node); break;
    case NODE_CALL: result = pippin_jinja_evaluate_call(c, scope, node, (jinja_value){JINJA_ABSENT}); break;
    case NODE_CONDITIONAL: {
        const jinja_node *chosen =
            pippin_jinja_truth(pippin_jinja_evaluate(c, scope, node->condition)) ? node->left : node->right;
        result = chosen ? pippin_jinja_evaluate(c, scope, chosen) : pippin_jinja_undefined(pippin_jinja_none());
        break;
    }
    default: result = evaluate_on(c, scope, node, pippin_jinja_evaluate(c, scope, node->left));
    }
    pippin_jinja_leave(c);
    return result;
}
