/* Filters of strings, numbers and values as a whole. */
#include <math.h>

#include "text/jinja/eval.h"

static bool is_markup(jinja_value value) { return value.kind == JINJA_STRING && value.string->markup; }
static jinja_value like_self(jinja_context *c, const jinja_call *call, jinja_text text) {
    return pippin_jinja_markup(c, text, is_markup(call->self));
}
static jinja_value given_or(jinja_value argument, jinja_value fallback) {
    return argument.kind == JINJA_ABSENT ? fallback : argument;
}

static jinja_value fall_back(jinja_context *c, const jinja_call *call) {
    bool missing =
        call->self.kind == JINJA_UNDEFINED || (pippin_jinja_truth(call->at[1]) && !pippin_jinja_truth(call->self));
    return missing ? given_or(call->at[0], pippin_jinja_string(c, pippin_jinja_text(""))) : call->self;
}

static jinja_value to_string(jinja_context *c, const jinja_call *call) {
    return call->self.kind == JINJA_STRING ? call->self : pippin_jinja_string(c, pippin_jinja_str(c, call->self));
}

static jinja_value mark_safe(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_markup(c, pippin_jinja_str(c, call->self), true);
}

static jinja_value escape(jinja_context *c, const jinja_call *call) {
    return is_markup(call->self)
               ? call->self
               : pippin_jinja_markup(c, pippin_jinja_escape_html(c, pippin_jinja_str(c, call->self)), true);
}

static jinja_value trim(jinja_context *c, const jinja_call *call) {
    bool given = pippin_jinja_is_given(call->at[0]);
    jinja_text codes = given ? pippin_jinja_as_text(c, call->at[0]) : pippin_jinja_text("");
    return like_self(c, call,
                     pippin_jinja_strip(c, pippin_jinja_str(c, call->self), given ? &codes : NULL, JINJA_BOTH));
}

static jinja_value change_case(jinja_context *c, const jinja_call *call) {
    jinja_text text = pippin_jinja_change_case(c, pippin_jinja_str(c, call->self), (jinja_case)call->variant);
    return pippin_jinja_markup(c, text, is_markup(call->self) && call->variant != JINJA_TITLE_WORDS);
}

static jinja_value replace(jinja_context *c, const jinja_call *call) {
    jinja_text text = pippin_jinja_str(c, call->self), old = pippin_jinja_str(c, call->at[0]),
               replacement = pippin_jinja_str(c, call->at[1]);
    return pippin_jinja_string(
        c, pippin_jinja_replace(c, text, old, replacement, pippin_jinja_int_or(c, call->at[2], -1)));
}

/* An indentation is a string, or a number of spaces. */
static jinja_text indentation(jinja_context *c, jinja_value width) {
    return pippin_jinja_as_text(
        c, width.kind == JINJA_STRING
               ? width
               : pippin_jinja_operate(c, OP_MULTIPLY, pippin_jinja_string(c, pippin_jinja_text(" ")), width));
}

static jinja_value indent(jinja_context *c, const jinja_call *call) {
    jinja_text margin = indentation(c, given_or(call->at[0], pippin_jinja_int(4)));
    jinja_builder lines = {0}, out = {0};
    pippin_jinja_add(c, &lines, pippin_jinja_as_text(c, call->self));
    pippin_jinja_add_plain(c, &lines, "\n");
    jinja_text rest = pippin_jinja_built(&lines);
    if (pippin_jinja_truth(call->at[1])) pippin_jinja_add(c, &out, margin);
    pippin_jinja_add(c, &out, pippin_jinja_take_line(c, &rest, false));
    while (rest.size) {
        jinja_text line = pippin_jinja_take_line(c, &rest, false);
        pippin_jinja_add_plain(c, &out, "\n");
        if (line.size || pippin_jinja_truth(call->at[2])) pippin_jinja_add(c, &out, margin);
        pippin_jinja_add(c, &out, line);
    }
    return like_self(c, call, pippin_jinja_built(&out));
}

static jinja_value format(jinja_context *c, const jinja_call *call) {
    if (call->raw.named.count && call->raw.positional.count)
        pippin_jinja_raise(c, "'format' takes positional or named arguments, not both");
    jinja_value values = call->raw.named.count ? pippin_jinja_mapping(c, JINJA_DICT, call->raw.named)
                                               : pippin_jinja_sequence(c, JINJA_TUPLE, call->raw.positional);
    return pippin_jinja_string(c, pippin_jinja_format_percent(c, to_string(c, call), values));
}

/* transformers' own tojson: json.dumps, which neither sorts keys nor escapes HTML as Jinja's filter does. */
static jinja_value to_json(jinja_context *c, const jinja_call *call) {
    jinja_json_style style = {.ascii = pippin_jinja_truth(call->at[0]),
                              .multiline = pippin_jinja_is_given(call->at[1]),
                              .sort_keys = pippin_jinja_truth(call->at[3]),
                              .colon = pippin_jinja_text(": ")};
    style.comma = pippin_jinja_text(style.multiline ? "," : ", ");
    if (style.multiline) style.indent = indentation(c, call->at[1]);
    if (pippin_jinja_is_given(call->at[2])) {
        jinja_list separators = pippin_jinja_items(c, call->at[2]);
        if (separators.count != 2) pippin_jinja_raise(c, "'tojson' needs two separators");
        style.comma = pippin_jinja_as_text(c, separators.items[0]);
        style.colon = pippin_jinja_as_text(c, separators.items[1]);
    }
    jinja_builder out = {0};
    pippin_jinja_add_json(c, &out, call->self, &style, 0);
    return pippin_jinja_string(c, pippin_jinja_built(&out));
}

static bool read_float(jinja_context *c, jinja_value value, double *out) {
    if (value.kind == JINJA_STRING || value.kind == JINJA_BIG_INT)
        return pippin_jinja_parse_float(c, value.string->text, out);
    if (!pippin_jinja_is_number(value) && value.kind != JINJA_UNDEFINED) return false;
    *out = pippin_jinja_as_float(c, value);
    return true;
}

static jinja_value to_float(jinja_context *c, const jinja_call *call) {
    double real;
    return read_float(c, call->self, &real) ? pippin_jinja_float(real) : given_or(call->at[0], pippin_jinja_float(0));
}

static jinja_value to_int(jinja_context *c, const jinja_call *call) {
    jinja_value self = call->self;
    if (self.kind == JINJA_BIG_INT) return self;
    if (pippin_jinja_is_int(self)) return pippin_jinja_int(self.integer);
    int64_t integer, base = pippin_jinja_int_or(c, call->at[1], 10);
    bool valid_base = !base || (base >= 2 && base <= 36);
    if (self.kind == JINJA_STRING && valid_base && pippin_jinja_parse_int(c, self.string->text, (int)base, &integer))
        return pippin_jinja_int(integer);
    double real;
    if (!read_float(c, self, &real) || isnan(real)) return given_or(call->at[0], pippin_jinja_int(0));
    if (fabs(real) >= 0x1p63) pippin_jinja_unsupported(c, "an integer beyond 64 bits");
    return pippin_jinja_int((int64_t)real);
}

static jinja_value absolute(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_operate(c, OP_MULTIPLY, call->self,
                                pippin_jinja_int(signbit(pippin_jinja_as_float(c, call->self)) ? -1 : 1));
}

static jinja_value round_number(jinja_context *c, const jinja_call *call) {
    enum { COMMON, CEIL, FLOOR };
    int method = pippin_jinja_is_given(call->at[1])
                     ? pippin_jinja_word_index("common ceil floor", pippin_jinja_as_text(c, call->at[1]))
                     : COMMON;
    if (method < 0) pippin_jinja_raise(c, "the method of 'round' must be common, ceil or floor");
    int64_t decimals = pippin_jinja_int_or(c, call->at[0], 0);
    double value = pippin_jinja_as_float(c, call->self), scale = pow(10, (double)decimals);
    if (method != COMMON)
        return pippin_jinja_float((method == CEIL ? ceil(value * scale) : floor(value * scale)) / scale + 0.0);
    if (pippin_jinja_is_int(call->self) && decimals >= 0) return pippin_jinja_int(call->self.integer);
    pippin_jinja_parse_float(c, pippin_jinja_format_fixed(c, value, decimals), &value);
    return pippin_jinja_float(value);
}

const jinja_builtin pippin_jinja_value_filters[] = {
    {"default", fall_back, "default_value boolean"},
    {"d", fall_back, "default_value boolean"},
    {"string", to_string, ""},
    {"safe", mark_safe, ""},
    {"escape", escape, ""},
    {"e", escape, ""},
    {"trim", trim, "chars"},
    {"lower", change_case, "", 0, JINJA_LOWER},
    {"upper", change_case, "", 0, JINJA_UPPER},
    {"capitalize", change_case, "", 0, JINJA_CAPITALIZE},
    {"title", change_case, "", 0, JINJA_TITLE_WORDS},
    {"replace", replace, "old new count", 2},
    {"indent", indent, "width first blank"},
    {"format", format},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys"},
    {"float", to_float, "default"},
    {"int", to_int, "default base"},
    {"abs", absolute, ""},
    {"round", round_number, "precision method"},
    {NULL},
};
