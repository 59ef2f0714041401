#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/jinja/builtin.h"

enum { MAX_DECIMALS = 60 };

jinja_text pippin_jinja_format_fixed(jinja_context *c, double value, int64_t decimals) {
    if (decimals < 0 || decimals > MAX_DECIMALS) pippin_jinja_unsupported(c, "a precision below 0 or above 60");
    if (!isfinite(value)) return pippin_jinja_str(c, pippin_jinja_float(value));
    char text[400];
    int size = snprintf(text, sizeof text, "%.*f", (int)decimals, value);
    jinja_builder out = {0};
    pippin_jinja_spend(c, 100);
    pippin_jinja_add_marked(c, &out, text, strspn(text, "-0123456789"), PIPPIN_FROM_TEMPLATE);
    /* Not the locale's point. */
    if (decimals) pippin_jinja_add_format(c, &out, PIPPIN_FROM_TEMPLATE, ".%s", text + size - decimals);
    return pippin_jinja_built(&out);
}

/* -1 when there are no digits. */
static int64_t take_number(jinja_text format, size_t *at) {
    int64_t number = -1;
    for (; *at < format.size && format.data[*at] >= '0' && format.data[*at] <= '9' && number < INT32_MAX; ++*at)
        number = (number < 0 ? 0 : number * 10) + format.data[*at] - '0';
    return number;
}

static bool take(jinja_text format, size_t *at, char byte) {
    if (*at == format.size || format.data[*at] != byte) return false;
    ++*at;
    return true;
}

static jinja_text convert(jinja_context *c, uint32_t conversion, int64_t precision, jinja_value value) {
    jinja_builder out = {0};
    if (conversion == 'f')
        return pippin_jinja_format_fixed(c, pippin_jinja_as_float(c, value), precision < 0 ? 6 : precision);
    if (precision >= 0) pippin_jinja_unsupported(c, "a precision in a format other than %f");
    if (conversion == 's') return pippin_jinja_str(c, value);
    if (conversion == 'r')
        pippin_jinja_add_repr(c, &out, value);
    else if ((conversion == 'd' || conversion == 'i') && value.kind != JINJA_FLOAT)
        pippin_jinja_add_format(c, &out, PIPPIN_FROM_TEMPLATE, "%" PRId64, pippin_jinja_as_int(c, value));
    else
        pippin_jinja_unsupported(c, "a format other than %s, %r, %f, or %d of an integer");
    return pippin_jinja_built(&out);
}

/* Starts after the percent sign and the key. */
static void add_conversion(jinja_context *c, jinja_builder *out, jinja_text format, size_t *at, jinja_value value) {
    bool left = take(format, at, '-'), zeros = take(format, at, '0');
    int64_t width = take_number(format, at), precision = take(format, at, '.') ? take_number(format, at) : -1;
    if (*at == format.size) pippin_jinja_raise(c, "a format is cut short");
    uint32_t conversion = pippin_jinja_next(format, at);
    jinja_text text = convert(c, conversion, precision, value);
    int64_t padding = width - (int64_t)pippin_jinja_count_codes(c, text);
    zeros = zeros && !left && conversion != 's' && conversion != 'r';
    size_t before = left ? text.size : zeros && text.data[0] == '-';
    pippin_jinja_add(c, out, pippin_jinja_cut(text, 0, before));
    for (; padding > 0; padding--) pippin_jinja_add_plain(c, out, zeros ? "0" : " ");
    pippin_jinja_add(c, out, pippin_jinja_cut(text, before, text.size));
}

static jinja_value take_named_field(jinja_context *c, jinja_text format, size_t *at, const char *close,
                                    const jinja_dict *values) {
    size_t end = pippin_jinja_find(c, format, *at, pippin_jinja_text(close));
    if (end == JINJA_NOT_FOUND) pippin_jinja_raise(c, "a format is cut short");
    jinja_text name = pippin_jinja_cut(format, *at, end);
    const jinja_value *found = pippin_jinja_lookup(c, values, pippin_jinja_string(c, name));
    if (!found)
        pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "the format field '%.*s' is not supported: it names no argument",
                           JINJA_SHOW(name));
    *at = end + 1;
    return *found;
}

jinja_text pippin_jinja_format_percent(jinja_context *c, jinja_value string, jinja_value values) {
    if (string.string->markup) pippin_jinja_unsupported(c, "formatting with a string marked safe");
    jinja_text format = string.string->text;
    jinja_list positional = values.kind == JINJA_TUPLE ? *values.list : (jinja_list){.items = &values, .count = 1};
    jinja_builder out = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.size;) {
        if (!take(format, &at, '%')) {
            pippin_jinja_add(c, &out, pippin_jinja_cut(format, at, at + 1));
            at++;
        } else if (take(format, &at, '%')) {
            pippin_jinja_add(c, &out, pippin_jinja_cut(format, at - 1, at));
        } else if (take(format, &at, '(')) {
            if (values.kind != JINJA_DICT) pippin_jinja_expected(c, "a dict", values);
            add_conversion(c, &out, format, &at, take_named_field(c, format, &at, ")", values.dict));
        } else {
            if (used == positional.count) pippin_jinja_raise(c, "too few arguments for a format");
            add_conversion(c, &out, format, &at, positional.items[used++]);
        }
    }
    bool subscriptable = values.kind == JINJA_DICT || values.kind == JINJA_LIST || values.kind == JINJA_UNDEFINED;
    if (used < positional.count && !subscriptable) pippin_jinja_raise(c, "too many arguments for a format");
    return pippin_jinja_built(&out);
}

jinja_text pippin_jinja_format_braces(jinja_context *c, jinja_text format, const jinja_arguments *arguments) {
    jinja_builder out = {0};
    for (size_t at = 0, automatic = 0; at < format.size;) {
        size_t start = at;
        char byte = format.data[at++];
        if ((byte != '{' && byte != '}') || take(format, &at, byte)) {
            pippin_jinja_add(c, &out, pippin_jinja_cut(format, start, start + 1));
            continue;
        }
        if (byte == '}') pippin_jinja_raise(c, "a format has a single '}'");
        int64_t number = take_number(format, &at);
        if (take(format, &at, '}')) {
            size_t index = number < 0 ? automatic++ : (size_t)number;
            if (index >= arguments->positional.count) pippin_jinja_raise(c, "too few arguments for a format");
            pippin_jinja_add(c, &out, pippin_jinja_str(c, arguments->positional.items[index]));
        } else {
            at = start + 1;
            pippin_jinja_add(c, &out, pippin_jinja_str(c, take_named_field(c, format, &at, "}", &arguments->named)));
        }
    }
    return pippin_jinja_built(&out);
}
