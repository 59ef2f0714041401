/* What may follow `is`. */
#include "text/jinja/eval.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(BIG_INT) | KIND(FLOAT),
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)
};

static jinja_value has_kind(jinja_context *c, const jinja_call *call) {
    (void)c;
    return pippin_jinja_bool(call->variant >> call->self.kind & 1);
}

static jinja_value is_boolean(jinja_context *c, const jinja_call *call) {
    (void)c;
    return pippin_jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value is_escaped(jinja_context *c, const jinja_call *call) {
    (void)c;
    return pippin_jinja_bool(call->self.kind == JINJA_STRING && call->self.string->markup);
}

static jinja_value compares(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_operate(c, (jinja_op)call->variant, call->self, call->at[0]);
}

static jinja_value has_remainder(jinja_context *c, const jinja_call *call) {
    jinja_value divisor = call->at[0].kind == JINJA_ABSENT ? pippin_jinja_int(2) : call->at[0];
    return pippin_jinja_operate(c, OP_EQUAL, pippin_jinja_operate(c, OP_MODULO, call->self, divisor),
                                pippin_jinja_int(call->variant));
}

static jinja_value is_in_case(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_bool(pippin_jinja_has_case(c, pippin_jinja_str(c, call->self), (jinja_case)call->variant));
}

static jinja_value is_same_object(jinja_context *c, const jinja_call *call) {
    jinja_value a = call->self, b = call->at[0];
    if (a.kind != b.kind || a.kind == JINJA_UNDEFINED) return pippin_jinja_bool(false);
    if (a.kind <= JINJA_BOOL) return pippin_jinja_bool(pippin_jinja_equal(c, a, b));
    if (a.kind <= JINJA_STRING) pippin_jinja_unsupported(c, "'sameas' between numbers or strings");
    return pippin_jinja_bool(a.list == b.list);
}

const jinja_builtin pippin_jinja_tests[] = {
    {"defined", has_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", 0, KIND(UNDEFINED)},
    {"none", has_kind, "", 0, KIND(NONE)},
    {"boolean", has_kind, "", 0, KIND(BOOL)},
    {"integer", has_kind, "", 0, KIND(INT) | KIND(BIG_INT)},
    {"float", has_kind, "", 0, KIND(FLOAT)},
    {"number", has_kind, "", 0, NUMBERS},
    {"string", has_kind, "", 0, KIND(STRING)},
    {"mapping", has_kind, "", 0, KIND(DICT)},
    {"sequence", has_kind, "", 0, SEQUENCES},
    {"iterable", has_kind, "", 0, ITERABLES},
    {"callable", has_kind, "", 0, CALLABLES},
    {"true", is_boolean, "", 0, true},
    {"false", is_boolean, "", 0, false},
    {"escaped", is_escaped, ""},
    {"sameas", is_same_object, "other", 1},
    {"lower", is_in_case, "", 0, JINJA_LOWER},
    {"upper", is_in_case, "", 0, JINJA_UPPER},
    {"even", has_remainder, "", 0, 0},
    {"odd", has_remainder, "", 0, 1},
    {"divisibleby", has_remainder, "num", 1, 0},
    {"in", compares, "seq", 1, OP_IN},
    {"==", compares, "other", 1, OP_EQUAL},
    {"eq", compares, "other", 1, OP_EQUAL},
    {"equalto", compares, "other", 1, OP_EQUAL},
    {"!=", compares, "other", 1, OP_UNEQUAL},
    {"ne", compares, "other", 1, OP_UNEQUAL},
    {"<", compares, "other", 1, OP_LESS},
    {"lt", compares, "other", 1, OP_LESS},
    {"lessthan", compares, "other", 1, OP_LESS},
    {"<=", compares, "other", 1, OP_AT_MOST},
    {"le", compares, "other", 1, OP_AT_MOST},
    {">", compares, "other", 1, OP_GREATER},
    {"gt", compares, "other", 1, OP_GREATER},
    {"greaterthan", compares, "other", 1, OP_GREATER},
    {">=", compares, "other", 1, OP_AT_LEAST},
    {"ge", compares, "other", 1, OP_AT_LEAST},
    {NULL},
};
