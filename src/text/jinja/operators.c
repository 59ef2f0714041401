#include <math.h>

#include "text/jinja/eval.h"

static bool contains(jinja_context *c, jinja_value container, jinja_value item) {
    if (container.kind == JINJA_STRING)
        return pippin_jinja_find(c, container.string->text, 0, pippin_jinja_as_text(c, item)) != JINJA_NOT_FOUND;
    if (container.kind == JINJA_DICT) return pippin_jinja_lookup(c, container.dict, item) != NULL;
    jinja_list items = pippin_jinja_items(c, container);
    for (size_t i = 0; i < items.count; i++) {
        if (!pippin_jinja_equal(c, items.items[i], item)) continue;
        if (container.kind == JINJA_GENERATOR) *container.list = (jinja_list){items.items + i + 1, items.count - i - 1};
        return true;
    }
    return false;
}

/* Appending in place keeps a template that gathers its output in a variable linear in time and memory. */
static jinja_value concatenate(jinja_context *c, jinja_value a, jinja_text tail, bool markup) {
    jinja_text head = pippin_jinja_str(c, a);
    jinja_builder *home = a.kind == JINJA_STRING ? a.string->home : NULL;
    if (!home || home->size != head.size) {
        home = pippin_jinja_new(c, jinja_builder);
        pippin_jinja_add(c, home, head);
    }
    pippin_jinja_add(c, home, tail);
    jinja_string *string = pippin_jinja_new(c, jinja_string);
    *string = (jinja_string){.text = pippin_jinja_built(home), .home = home, .markup = markup};
    return (jinja_value){JINJA_STRING, .string = string};
}

static jinja_value add_strings(jinja_context *c, jinja_value a, jinja_value b) {
    jinja_text tail = pippin_jinja_as_text(c, b);
    if (a.string->markup && !b.string->markup) tail = pippin_jinja_escape_html(c, tail);
    if (!a.string->markup && b.string->markup)
        a = pippin_jinja_markup(c, pippin_jinja_escape_html(c, a.string->text), true);
    return concatenate(c, a, tail, a.string->markup);
}

static bool is_repeatable(jinja_value value) {
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static void push_all(jinja_context *c, jinja_list *to, const jinja_list *from) {
    for (size_t i = 0; i < from->count; i++) pippin_jinja_push(c, to, from->items[i]);
}

static jinja_value add_sequences(jinja_context *c, jinja_value a, jinja_value b) {
    if (a.kind != b.kind) pippin_jinja_expected(c, pippin_jinja_type_name(a), b);
    size_t count = a.list->count + b.list->count;
    jinja_list items = {.items = pippin_jinja_alloc(c, count, sizeof a), .count = 0, .capacity = count};
    push_all(c, &items, a.list);
    push_all(c, &items, b.list);
    return pippin_jinja_sequence(c, a.kind, items);
}

static jinja_value repeat(jinja_context *c, jinja_value value, int64_t times) {
    if (!pippin_jinja_truth(value)) return value;
    if (value.kind == JINJA_STRING) {
        jinja_builder out = {0};
        for (; times > 0; times--) pippin_jinja_add(c, &out, value.string->text);
        return pippin_jinja_markup(c, pippin_jinja_built(&out), value.string->markup);
    }
    jinja_list items = {0};
    for (; times > 0; times--) push_all(c, &items, value.list);
    return pippin_jinja_sequence(c, value.kind, items);
}

/* False when the result does not fit. */
static bool integer_arithmetic(jinja_op op, int64_t a, int64_t b, int64_t *out) {
    if (op == OP_ADD) return !__builtin_add_overflow(a, b, out);
    if (op == OP_SUBTRACT) return !__builtin_sub_overflow(a, b, out);
    if (op == OP_MULTIPLY) return !__builtin_mul_overflow(a, b, out);
    if (op == OP_POWER) {
        for (*out = 1; b; b /= 2)
            if ((b % 2 && __builtin_mul_overflow(*out, a, out)) || (b > 1 && __builtin_mul_overflow(a, a, &a)))
                return false;
        return true;
    }
    if (!b || (a == INT64_MIN && b == -1)) return false;
    bool down = a % b && (a < 0) != (b < 0); /* Python rounds down, C toward zero. */
    *out = op == OP_MODULO ? a % b + (down ? b : 0) : a / b - down;
    return true;
}

static double float_arithmetic(jinja_context *c, jinja_op op, double a, double b) {
    if (op == OP_ADD) return a + b;
    if (op == OP_SUBTRACT) return a - b;
    if (op == OP_MULTIPLY) return a * b;
    if (op == OP_DIVIDE) return a / b;
    if (op == OP_POWER) {
        double power = pow(a, b);
        if (!isfinite(power)) pippin_jinja_raise(c, "a power is not a finite real number");
        return power;
    }
    double rest = fmod(a, b), quotient = round((a - rest) / b);
    bool down = rest != 0 && (rest < 0) != (b < 0);
    if (op == OP_MODULO) return rest == 0 ? copysign(0, b) : down ? rest + b : rest;
    return quotient - down == 0 ? copysign(0, a / b) : quotient - down;
}

static jinja_value arithmetic(jinja_context *c, jinja_op op, jinja_value a, jinja_value b) {
    double x = pippin_jinja_as_float(c, a), y = pippin_jinja_as_float(c, b);
    if (y == 0 && (op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO))
        pippin_jinja_raise(c, "division by zero");
    if (!pippin_jinja_is_int(a) || !pippin_jinja_is_int(b) || op == OP_DIVIDE || (op == OP_POWER && y < 0))
        return pippin_jinja_float(float_arithmetic(c, op, x, y));
    int64_t result;
    if (!integer_arithmetic(op, a.integer, b.integer, &result))
        pippin_jinja_unsupported(c, "an integer beyond 64 bits");
    return pippin_jinja_int(result);
}

jinja_value pippin_jinja_operate(jinja_context *c, jinja_op op, jinja_value a, jinja_value b) {
    switch (op) {
    case OP_EQUAL: return pippin_jinja_bool(pippin_jinja_equal(c, a, b));
    case OP_UNEQUAL: return pippin_jinja_bool(!pippin_jinja_equal(c, a, b));
    case OP_LESS: return pippin_jinja_bool(pippin_jinja_compare(c, a, b) < 0);
    case OP_AT_MOST: return pippin_jinja_bool(pippin_jinja_compare(c, a, b) <= 0);
    case OP_GREATER: return pippin_jinja_bool(pippin_jinja_compare(c, b, a) < 0);
    case OP_AT_LEAST: return pippin_jinja_bool(pippin_jinja_compare(c, b, a) <= 0);
    case OP_IN: return pippin_jinja_bool(contains(c, b, a));
    case OP_NOT_IN: return pippin_jinja_bool(!contains(c, b, a));
    case OP_CONCAT: return concatenate(c, a, pippin_jinja_str(c, b), false);
    case OP_ADD:
        if (a.kind == JINJA_STRING) return add_strings(c, a, b);
        if (is_repeatable(a)) return add_sequences(c, a, b);
        break;
    case OP_MULTIPLY:
        if (is_repeatable(a)) return repeat(c, a, pippin_jinja_as_int(c, b));
        if (is_repeatable(b)) return repeat(c, b, pippin_jinja_as_int(c, a));
        break;
    case OP_MODULO:
        if (a.kind == JINJA_STRING) return pippin_jinja_string(c, pippin_jinja_format_percent(c, a, b));
        break;
    default: break;
    }
    return arithmetic(c, op, a, b);
}

static jinja_value find_attribute(jinja_context *c, jinja_value object, jinja_value name) {
    if (object.kind == JINJA_LOOP) return pippin_jinja_loop_attribute(c, object, name);
    if (object.kind != JINJA_NAMESPACE) return pippin_jinja_method(c, object, name);
    const jinja_value *found = pippin_jinja_lookup(c, object.dict, name);
    bool hidden = name.string->text.size && name.string->text.data[0] == '_'; /* By the sandbox. */
    return found && !hidden ? *found : pippin_jinja_undefined(name);
}

static jinja_value find_item(jinja_context *c, jinja_value object, jinja_value key) {
    jinja_value absent = {JINJA_ABSENT};
    if (object.kind == JINJA_DICT) {
        const jinja_value *found =
            key.kind == JINJA_LIST || key.kind == JINJA_DICT ? NULL : pippin_jinja_lookup(c, object.dict, key);
        return found ? *found : absent;
    }
    if (!pippin_jinja_is_int(key) || (object.kind != JINJA_STRING && !pippin_jinja_is_indexed(object))) return absent;
    int64_t length = (int64_t)pippin_jinja_length(c, object),
            index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) return absent;
    return object.kind == JINJA_STRING ? pippin_jinja_slice(c, object, pippin_jinja_int(index),
                                                            pippin_jinja_int(index + 1), pippin_jinja_none())
                                       : object.list->items[index];
}

jinja_value pippin_jinja_get_attribute(jinja_context *c, jinja_value object, jinja_value name) {
    if (object.kind == JINJA_UNDEFINED) pippin_jinja_expected(c, "an object", object);
    jinja_value found = find_attribute(c, object, name);
    if (found.kind == JINJA_ABSENT) found = find_item(c, object, name);
    return found.kind == JINJA_ABSENT ? pippin_jinja_undefined(name) : found;
}

jinja_value pippin_jinja_get_item(jinja_context *c, jinja_value object, jinja_value key) {
    if (object.kind == JINJA_UNDEFINED) pippin_jinja_expected(c, "an object", object);
    jinja_value found = find_item(c, object, key);
    if (found.kind == JINJA_ABSENT && key.kind == JINJA_STRING) found = find_attribute(c, object, key);
    return found.kind == JINJA_ABSENT ? pippin_jinja_undefined(key) : found;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

static int64_t slice_bound(jinja_context *c, jinja_value bound, int64_t fallback, int64_t length, bool backward) {
    int64_t index = pippin_jinja_int_or(c, bound, fallback);
    return clamp(index < 0 ? index + length : index, -backward, length - backward);
}

jinja_value pippin_jinja_slice(jinja_context *c, jinja_value object, jinja_value start, jinja_value stop,
                               jinja_value step) {
    if (object.kind != JINJA_STRING && !pippin_jinja_is_indexed(object))
        pippin_jinja_expected(c, "a string or list to slice", object);
    int64_t length = (int64_t)pippin_jinja_length(c, object),
            stride = clamp(pippin_jinja_int_or(c, step, 1), -INT32_MAX, INT32_MAX);
    if (!stride) pippin_jinja_raise(c, "a slice's step cannot be zero");
    bool backward = stride < 0;
    int64_t from = slice_bound(c, start, backward ? INT64_MAX : 0, length, backward);
    int64_t to = slice_bound(c, stop, backward ? INT64_MIN : INT64_MAX, length, backward);
    if (stride == 1) {
        size_t count = to > from ? (size_t)(to - from) : 0;
        if (object.kind != JINJA_STRING)
            return pippin_jinja_sequence(c, object.kind, (jinja_list){count ? object.list->items + from : NULL, count});
        jinja_text text = object.string->text;
        text = pippin_jinja_cut(text, pippin_jinja_offset_of(c, text, (size_t)from), text.size);
        return pippin_jinja_markup(c, pippin_jinja_cut(text, 0, pippin_jinja_offset_of(c, text, count)),
                                   object.string->markup);
    }
    jinja_list all = pippin_jinja_items(c, object), picked = {0};
    for (int64_t at = from; (backward ? at > to : at < to) && (size_t)at < all.count; at += stride)
        pippin_jinja_push(c, &picked, all.items[at]);
    if (object.kind != JINJA_STRING) return pippin_jinja_sequence(c, object.kind, picked);
    jinja_builder out = {0};
    for (size_t i = 0; i < picked.count; i++) pippin_jinja_add(c, &out, picked.items[i].string->text);
    return pippin_jinja_markup(c, pippin_jinja_built(&out), object.string->markup);
}
