#include "text/jinja/eval.h"

/* A loop's condition is applied as late as Jinja2 applies it, since the body may change what it reads. */
typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *condition_scope;
    jinja_list source, accepted;
    size_t examined, index;
} jinja_loop;

#define CONSTANT_NAME(word) {.text = {word, NULL, sizeof(word) - 1}}
static const jinja_string loop_name = CONSTANT_NAME("loop"), caller_name = CONSTANT_NAME("caller"),
                          varargs_name = CONSTANT_NAME("varargs"), kwargs_name = CONSTANT_NAME("kwargs");

static jinja_value named(const jinja_string *name) { return (jinja_value){JINJA_STRING, .string = name}; }

jinja_scope *pippin_jinja_scope(jinja_context *c, const jinja_scope *parent) {
    jinja_scope *scope = pippin_jinja_new(c, jinja_scope);
    scope->parent = parent;
    return scope;
}

static void assign(jinja_context *c, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    if (target->kind == NODE_NAME) {
        pippin_jinja_put(c, &scope->variables, target->value, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        jinja_value object = pippin_jinja_evaluate(c, scope, target->left);
        if (object.kind != JINJA_NAMESPACE) pippin_jinja_expected(c, "a namespace", object);
        pippin_jinja_put(c, object.dict, target->value, value);
    } else {
        jinja_list items = pippin_jinja_items(c, value);
        if (items.count != target->count)
            pippin_jinja_raise(c, "cannot unpack %zu values into %zu", items.count, target->count);
        for (size_t i = 0; i < items.count; i++) assign(c, scope, target->items[i], items.items[i]);
    }
}

/* Whether the loop has an item number `index`. */
static bool reach(jinja_context *c, jinja_loop *loop, size_t index) {
    while (index >= loop->accepted.count && loop->examined < loop->source.count) {
        jinja_value item = loop->source.items[loop->examined++];
        assign(c, loop->condition_scope, loop->node->left, item);
        if (pippin_jinja_truth(pippin_jinja_evaluate(c, loop->condition_scope, loop->node->condition)))
            pippin_jinja_push(c, &loop->accepted, item);
    }
    return index < loop->accepted.count;
}

static jinja_value cycle(jinja_context *c, const jinja_call *call) {
    if (!call->raw.positional.count) pippin_jinja_raise(c, "'cycle' needs items");
    return call->raw.positional.items[call->self.loop->index % call->raw.positional.count];
}

jinja_value pippin_jinja_loop_attribute(jinja_context *c, jinja_value object, jinja_value name) {
    static const jinja_builtin cycle_method = {.name = "cycle", .run = cycle};
    enum { INDEX0, INDEX, FIRST, LAST, PREVIOUS, NEXT, DEPTH0, DEPTH, CYCLE, CHANGED, LENGTH, REVINDEX0, REVINDEX };
    int which = pippin_jinja_word_index(
        "index0 index first last previtem nextitem depth0 depth cycle changed length revindex0 revindex",
        name.string->text);
    jinja_loop *loop = object.loop;
    size_t index = loop->index;
    if (which >= LENGTH) reach(c, loop, SIZE_MAX);
    switch (which) {
    case INDEX0:
    case INDEX: return pippin_jinja_int((int64_t)index + (which == INDEX));
    case FIRST: return pippin_jinja_bool(!index);
    case LAST: return pippin_jinja_bool(!reach(c, loop, index + 1));
    case PREVIOUS: return index ? loop->accepted.items[index - 1] : pippin_jinja_undefined(name);
    case NEXT: return reach(c, loop, index + 1) ? loop->accepted.items[index + 1] : pippin_jinja_undefined(name);
    case DEPTH0:
    case DEPTH: return pippin_jinja_int(which == DEPTH);
    case CYCLE:
    case CHANGED: return pippin_jinja_function(c, which == CYCLE ? &cycle_method : NULL, object, name);
    case LENGTH: return pippin_jinja_int((int64_t)loop->accepted.count);
    case REVINDEX0:
    case REVINDEX: return pippin_jinja_int((int64_t)(loop->accepted.count - index) - (which == REVINDEX0));
    default: return pippin_jinja_undefined(name);
    }
}

static jinja_flow run_loop(jinja_context *c, const jinja_scope *outer, const jinja_node *node, jinja_builder *out) {
    jinja_loop *loop = pippin_jinja_new(c, jinja_loop);
    loop->node = node;
    *(node->condition ? &loop->source : &loop->accepted) =
        pippin_jinja_items(c, pippin_jinja_evaluate(c, outer, node->right));
    if (node->condition) loop->condition_scope = pippin_jinja_scope(c, outer);
    jinja_scope *scope = pippin_jinja_scope(c, outer);
    bool completed_any = false; /* Jinja2 runs the else block unless a pass got to the end of the body. */
    for (size_t index = 0; reach(c, loop, index); index++) {
        pippin_jinja_spend(c, 2); /* For the two names that each turn binds. */
        loop->index = index;
        scope->variables.count = 0;
        pippin_jinja_put(c, &scope->variables, named(&loop_name), (jinja_value){JINJA_LOOP, .loop = loop});
        assign(c, scope, node->left, loop->accepted.items[index]);
        jinja_flow flow = pippin_jinja_execute(c, scope, node->body, out);
        if (flow == JINJA_BREAK) break;
        completed_any |= flow == JINJA_GO_ON;
    }
    return node->otherwise && !completed_any
               ? pippin_jinja_execute(c, pippin_jinja_scope(c, outer), node->otherwise, out)
               : JINJA_GO_ON;
}

static jinja_value make_macro(jinja_context *c, const jinja_scope *scope, const jinja_node *node) {
    jinja_macro *macro = pippin_jinja_new(c, jinja_macro);
    *macro = (jinja_macro){node, scope};
    return (jinja_value){JINJA_MACRO, .macro = macro};
}

static jinja_value take_named(jinja_context *c, jinja_dict *arguments, jinja_value name) {
    for (size_t i = 0; i < arguments->count; i++) {
        jinja_pair pair = arguments->pairs[i];
        if (!pippin_jinja_equal(c, pair.key, name)) continue;
        memmove(arguments->pairs + i, arguments->pairs + i + 1, (--arguments->count - i) * sizeof pair);
        return pair.value;
    }
    return (jinja_value){JINJA_ABSENT};
}

static void bind_surplus(jinja_context *c, const jinja_node *macro, jinja_arguments arguments, jinja_dict *variables) {
    jinja_text name = macro->value.string->text;
    jinja_list rest = {0};
    for (size_t i = macro->count; i < arguments.positional.count; i++)
        pippin_jinja_push(c, &rest, arguments.positional.items[i]);
    if (macro->uses & JINJA_USES_CALLER && !pippin_jinja_lookup(c, variables, named(&caller_name))) {
        jinja_value caller = take_named(c, &arguments.named, named(&caller_name));
        pippin_jinja_put(c, variables, named(&caller_name),
                         pippin_jinja_is_given(caller) ? caller : pippin_jinja_undefined(named(&caller_name)));
    }
    if (macro->uses & JINJA_USES_VARARGS && !pippin_jinja_lookup(c, variables, named(&varargs_name)))
        pippin_jinja_put(c, variables, named(&varargs_name), pippin_jinja_sequence(c, JINJA_TUPLE, rest));
    else if (rest.count)
        pippin_jinja_raise(c, "the macro '%.*s' takes at most %zu arguments", JINJA_SHOW(name), macro->count);
    if (macro->uses & JINJA_USES_KWARGS && !pippin_jinja_lookup(c, variables, named(&kwargs_name)))
        pippin_jinja_put(c, variables, named(&kwargs_name), pippin_jinja_mapping(c, JINJA_DICT, arguments.named));
    else if (arguments.named.count)
        pippin_jinja_raise(c, "the macro '%.*s' got an unexpected keyword argument", JINJA_SHOW(name));
}

jinja_value pippin_jinja_call_macro(jinja_context *c, const jinja_macro *macro, jinja_arguments arguments) {
    const jinja_node *node = macro->node;
    jinja_scope *scope = pippin_jinja_scope(c, macro->closure);
    jinja_list defaulted = {0}; /* Evaluated last, as they may read any other parameter. */
    for (size_t i = 0; i < node->count; i++) {
        jinja_value name = node->items[i]->left->value;
        jinja_value value =
            i < arguments.positional.count ? arguments.positional.items[i] : take_named(c, &arguments.named, name);
        pippin_jinja_put(c, &scope->variables, name, value.kind == JINJA_ABSENT ? pippin_jinja_undefined(name) : value);
        if (value.kind == JINJA_ABSENT && node->items[i]->right)
            pippin_jinja_push(c, &defaulted, pippin_jinja_int((int64_t)i));
    }
    bind_surplus(c, node, arguments, &scope->variables);
    for (size_t i = 0; i < defaulted.count; i++) {
        const jinja_node *parameter = node->items[defaulted.items[i].integer];
        assign(c, scope, parameter->left, pippin_jinja_evaluate(c, scope, parameter->right));
    }
    jinja_builder out = {0};
    pippin_jinja_execute(c, scope, node->body, &out);
    return pippin_jinja_string(c, pippin_jinja_built(&out));
}

static jinja_flow capture(jinja_context *c, jinja_scope *outer, const jinja_node *node, jinja_builder *out) {
    jinja_scope *scope = pippin_jinja_scope(c, outer);
    jinja_builder text = {0};
    jinja_flow flow = pippin_jinja_execute(c, scope, node->body, &text);
    if (flow != JINJA_GO_ON) return flow;
    jinja_value value =
        pippin_jinja_apply_filters(c, scope, node->right, pippin_jinja_string(c, pippin_jinja_built(&text)));
    if (node->left)
        assign(c, outer, node->left, value);
    else
        pippin_jinja_add(c, out, pippin_jinja_as_text(c, value));
    return flow;
}

static jinja_flow run_with(jinja_context *c, const jinja_scope *outer, const jinja_node *node, jinja_builder *out) {
    jinja_scope *scope = pippin_jinja_scope(c, outer);
    for (size_t i = 0; i < node->count; i++)
        assign(c, scope, node->items[i]->left, pippin_jinja_evaluate(c, outer, node->items[i]->right));
    return pippin_jinja_execute(c, scope, node->body, out);
}

static jinja_flow run_if(jinja_context *c, jinja_scope *scope, const jinja_node *node, jinja_builder *out) {
    for (size_t i = 0; i < node->count; i++) {
        const jinja_node *branch = node->items[i];
        if (!branch->condition || pippin_jinja_truth(pippin_jinja_evaluate(c, scope, branch->condition)))
            return pippin_jinja_execute(c, scope, branch->body, out);
    }
    return JINJA_GO_ON;
}

static jinja_flow run_statement(jinja_context *c, jinja_scope *scope, const jinja_node *node, jinja_builder *out) {
    switch (node->kind) {
    case NODE_IF: return run_if(c, scope, node, out);
    case NODE_FOR: return run_loop(c, scope, node, out);
    case NODE_CAPTURE: return capture(c, scope, node, out);
    case NODE_WITH: return run_with(c, scope, node, out);
    case NODE_BREAK: return JINJA_BREAK;
    case NODE_CONTINUE: return JINJA_CONTINUE;
    case NODE_SET: assign(c, scope, node->left, pippin_jinja_evaluate(c, scope, node->right)); break;
    case NODE_MACRO: pippin_jinja_put(c, &scope->variables, node->value, make_macro(c, scope, node)); break;
    case NODE_CALL_BLOCK:
        pippin_jinja_add(
            c, out,
            pippin_jinja_str(c, pippin_jinja_evaluate_call(c, scope, node->left, make_macro(c, scope, node->right))));
        break;
    default: pippin_jinja_add(c, out, pippin_jinja_str(c, pippin_jinja_evaluate(c, scope, node->left)));
    }
    return JINJA_GO_ON;
}

jinja_flow pippin_jinja_execute(jinja_context *c, jinja_scope *scope, const jinja_node *node, jinja_builder *out) {
    jinja_flow flow = JINJA_GO_ON;
    pippin_jinja_enter(c);
    pippin_jinja_spend(c, node->count);
    for (size_t i = 0; i < node->count && flow == JINJA_GO_ON; i++) flow = run_statement(c, scope, node->items[i], out);
    pippin_jinja_leave(c);
    return flow;
}
