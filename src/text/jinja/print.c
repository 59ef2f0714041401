#include <inttypes.h>
#include <math.h>
#include <utf8proc.h>

#include "text/jinja/value.h"

static void add_float(jinja_context *c, jinja_builder *out, double value) {
    pippin_buffer_truncate(&c->scratch, 0);
    pippin_format_float(&c->scratch, value);
    if (c->scratch.failed) pippin_jinja_throw(c, PIPPIN_ERR_NOMEM, "out of memory");
    pippin_jinja_spend(c, 100);
    pippin_jinja_add_plain(c, out, pippin_buffer_text(&c->scratch));
}

static bool is_printable(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

void pippin_jinja_add_code_escape(jinja_context *c, jinja_builder *out, uint32_t code, pippin_text_origin origin) {
    pippin_jinja_add_format(c, out, origin,
                            code < 0x100     ? "\\x%02x"
                            : code < 0x10000 ? "\\u%04x"
                                             : "\\U%08x",
                            (unsigned)code);
}

static void add_string_repr(jinja_context *c, jinja_builder *out, jinja_text text) {
    uint32_t quote = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? '"' : '\'';
    pippin_jinja_add_code(c, out, quote, PIPPIN_FROM_TEMPLATE);
    for (size_t at = 0; at < text.size;) {
        pippin_text_origin origin = pippin_jinja_origin(text, at);
        uint32_t code = pippin_jinja_next(text, &at);
        if (code == quote || code == '\\')
            pippin_jinja_add_format(c, out, origin, "\\%c", (int)code);
        else if (code == '\n' || code == '\r' || code == '\t')
            pippin_jinja_add_format(c, out, origin, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        else if (is_printable(code))
            pippin_jinja_add_code(c, out, code, origin);
        else
            pippin_jinja_add_code_escape(c, out, code, origin);
    }
    pippin_jinja_add_code(c, out, quote, PIPPIN_FROM_TEMPLATE);
}

static void add_items_repr(jinja_context *c, jinja_builder *out, const jinja_list *list, const char *open,
                           const char *close) {
    pippin_jinja_add_plain(c, out, open);
    for (size_t i = 0; i < list->count; i++) {
        if (i) pippin_jinja_add_plain(c, out, ", ");
        pippin_jinja_add_repr(c, out, list->items[i]);
    }
    pippin_jinja_add_plain(c, out, close);
}

static void add_pairs_repr(jinja_context *c, jinja_builder *out, const jinja_dict *dict, const char *open,
                           const char *close) {
    pippin_jinja_add_plain(c, out, open);
    for (size_t i = 0; i < dict->count; i++) {
        if (i) pippin_jinja_add_plain(c, out, ", ");
        pippin_jinja_add_repr(c, out, dict->pairs[i].key);
        pippin_jinja_add_plain(c, out, ": ");
        pippin_jinja_add_repr(c, out, dict->pairs[i].value);
    }
    pippin_jinja_add_plain(c, out, close);
}

void pippin_jinja_add_repr(jinja_context *c, jinja_builder *out, jinja_value value) {
    pippin_jinja_enter(c);
    switch (value.kind) {
    case JINJA_UNDEFINED: pippin_jinja_add_plain(c, out, "Undefined"); break;
    case JINJA_NONE: pippin_jinja_add_plain(c, out, "None"); break;
    case JINJA_BOOL: pippin_jinja_add_plain(c, out, value.integer ? "True" : "False"); break;
    case JINJA_INT: pippin_jinja_add_format(c, out, PIPPIN_FROM_TEMPLATE, "%" PRId64, value.integer); break;
    case JINJA_FLOAT: add_float(c, out, value.real); break;
    case JINJA_BIG_INT: pippin_jinja_add(c, out, value.string->text); break;
    case JINJA_STRING:
        if (value.string->markup) pippin_jinja_add_plain(c, out, "Markup(");
        add_string_repr(c, out, value.string->text);
        if (value.string->markup) pippin_jinja_add_plain(c, out, ")");
        break;
    case JINJA_LIST: add_items_repr(c, out, value.list, "[", "]"); break;
    case JINJA_TUPLE: add_items_repr(c, out, value.list, "(", value.list->count == 1 ? ",)" : ")"); break;
    case JINJA_DICT: add_pairs_repr(c, out, value.dict, "{", "}"); break;
    case JINJA_NAMESPACE: add_pairs_repr(c, out, value.dict, "<Namespace {", "}>"); break;
    default:
        pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "printing %s is not supported", pippin_jinja_type_name(value));
    }
    pippin_jinja_leave(c);
}

jinja_text pippin_jinja_str(jinja_context *c, jinja_value value) {
    if (value.kind == JINJA_STRING) return value.string->text;
    jinja_builder out = {0};
    if (value.kind > JINJA_UNDEFINED) pippin_jinja_add_repr(c, &out, value);
    return pippin_jinja_built(&out);
}

static void add_json_string(jinja_context *c, jinja_builder *out, jinja_text text, bool ascii) {
    static const char escaped[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt";
    pippin_jinja_add_plain(c, out, "\"");
    size_t run = 0;
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        unsigned code = pippin_jinja_next(text, &end);
        if (code >= 0x20 && code != '"' && code != '\\' && (code < 0x7f || !ascii)) continue;
        pippin_jinja_add(c, out, pippin_jinja_cut(text, run, at));
        run = end;
        const char *named = memchr(escaped, text.data[at], sizeof escaped - 1);
        pippin_text_origin origin = pippin_jinja_origin(text, at);
        if (named)
            pippin_jinja_add_format(c, out, origin, "\\%c", names[named - escaped]);
        else if (code < 0x10000)
            pippin_jinja_add_format(c, out, origin, "\\u%04x", code);
        else
            pippin_jinja_add_format(c, out, origin, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
                                    0xdc00 + (code & 0x3ff));
    }
    pippin_jinja_add(c, out, pippin_jinja_cut(text, run, text.size));
    pippin_jinja_add_plain(c, out, "\"");
}

static void break_json_line(jinja_context *c, jinja_builder *out, const jinja_json_style *style, int level) {
    if (!style->multiline) return;
    pippin_jinja_add_plain(c, out, "\n");
    for (int i = 0; i < level; i++) pippin_jinja_add(c, out, style->indent);
}

static void add_json_key(jinja_context *c, jinja_builder *out, jinja_value key, const jinja_json_style *style) {
    bool bare = key.kind != JINJA_STRING;
    if (bare && key.kind != JINJA_NONE && !pippin_jinja_is_number(key))
        pippin_jinja_expected(c, "a key that JSON can hold", key);
    if (bare) pippin_jinja_add_plain(c, out, "\"");
    pippin_jinja_add_json(c, out, key, style, 0);
    if (bare) pippin_jinja_add_plain(c, out, "\"");
    pippin_jinja_add(c, out, style->colon);
}

static void add_json_container(jinja_context *c, jinja_builder *out, jinja_value value, const jinja_json_style *style,
                               int level) {
    bool keyed = value.kind == JINJA_DICT;
    size_t count = pippin_jinja_length(c, value);
    jinja_pair *pairs = keyed ? value.dict->pairs : NULL;
    if (pairs && style->sort_keys) {
        pairs = memcpy(pippin_jinja_alloc(c, count, sizeof *pairs), pairs, count * sizeof *pairs);
        pippin_jinja_sort(c, pairs, count, false);
    }
    pippin_jinja_add_plain(c, out, keyed ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i) pippin_jinja_add(c, out, style->comma);
        break_json_line(c, out, style, level + 1);
        if (pairs) add_json_key(c, out, pairs[i].key, style);
        pippin_jinja_add_json(c, out, pairs ? pairs[i].value : value.list->items[i], style, level + 1);
    }
    if (count) break_json_line(c, out, style, level);
    pippin_jinja_add_plain(c, out, keyed ? "}" : "]");
}

void pippin_jinja_add_json(jinja_context *c, jinja_builder *out, jinja_value value, const jinja_json_style *style,
                           int level) {
    pippin_jinja_enter(c);
    switch (value.kind) {
    case JINJA_NONE: pippin_jinja_add_plain(c, out, "null"); break;
    case JINJA_BOOL: pippin_jinja_add_plain(c, out, value.integer ? "true" : "false"); break;
    case JINJA_INT:
    case JINJA_BIG_INT: pippin_jinja_add_repr(c, out, value); break;
    case JINJA_FLOAT:
        if (isfinite(value.real))
            add_float(c, out, value.real);
        else
            pippin_jinja_add_plain(c, out, isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity");
        break;
    case JINJA_STRING: add_json_string(c, out, value.string->text, style->ascii); break;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_DICT: add_json_container(c, out, value, style, level); break;
    default: pippin_jinja_expected(c, "something that JSON can hold", value);
    }
    pippin_jinja_leave(c);
}
