#include <utf8proc.h>

#include "text/jinja/eval.h"

/* A string of the same sort as the one that the method was called on. */
static jinja_value like_self(jinja_context *c, const jinja_call *call, jinja_text text) {
    return pippin_jinja_markup(c, text, call->self.string->markup);
}

static jinja_text plain_self(jinja_context *c, const jinja_call *call) {
    if (call->self.string->markup) pippin_jinja_unsupported(c, "this method of a string marked safe");
    return call->self.string->text;
}

static jinja_value strip(jinja_context *c, const jinja_call *call) {
    bool given = pippin_jinja_is_given(call->at[0]);
    jinja_text codes = given ? pippin_jinja_as_text(c, call->at[0]) : pippin_jinja_text("");
    return like_self(c, call,
                     pippin_jinja_strip(c, call->self.string->text, given ? &codes : NULL, (jinja_sides)call->variant));
}

static jinja_value change_case(jinja_context *c, const jinja_call *call) {
    return like_self(c, call, pippin_jinja_change_case(c, call->self.string->text, (jinja_case)call->variant));
}

static jinja_value has_case(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_bool(pippin_jinja_has_case(c, call->self.string->text, (jinja_case)call->variant));
}

enum { SPACES, LETTERS, DIGITS, LETTERS_OR_DIGITS };

static jinja_value consists_of(jinja_context *c, const jinja_call *call) {
    jinja_text text = call->self.string->text;
    for (size_t at = 0; at < text.size;) {
        pippin_jinja_spend(c, 1);
        uint32_t code = pippin_jinja_next(text, &at);
        utf8proc_category_t category = utf8proc_category((int32_t)code);
        bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        bool numeral = category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
        if (call->variant == DIGITS && category == UTF8PROC_CATEGORY_NO)
            pippin_jinja_unsupported(c, "isdigit of a superscript, fraction or enclosed number");
        const bool fits[] = {pippin_jinja_is_space(code), letter, category == UTF8PROC_CATEGORY_ND, letter || numeral};
        if (!fits[call->variant]) return pippin_jinja_bool(false);
    }
    return pippin_jinja_bool(text.size != 0);
}

/* The part between the optional start and end arguments, and its start in code points. False when there is none. */
static bool searched_part(jinja_context *c, const jinja_call *call, jinja_text *part, int64_t *start) {
    *part = call->self.string->text;
    *start = 0;
    if (!pippin_jinja_is_given(call->at[1]) && !pippin_jinja_is_given(call->at[2])) return true;
    int64_t length = (int64_t)pippin_jinja_count_codes(c, *part), from = pippin_jinja_int_or(c, call->at[1], 0),
            to = pippin_jinja_int_or(c, call->at[2], length);
    *part = pippin_jinja_slice(c, call->self, pippin_jinja_int(from), pippin_jinja_int(to), pippin_jinja_none())
                .string->text;
    *start = from >= 0 ? from : from + length > 0 ? from + length : 0;
    return *start <= length && (!*start || *start <= (to < 0 ? to + length : to));
}

static bool has_affix(jinja_context *c, jinja_text text, jinja_text affix, int side) {
    if (affix.size > text.size) return false;
    pippin_jinja_spend(c, 1 + affix.size / 64);
    size_t begin = side == JINJA_LEFT ? 0 : text.size - affix.size;
    return pippin_jinja_same(pippin_jinja_cut(text, begin, begin + affix.size), affix);
}

static jinja_value test_affix(jinja_context *c, const jinja_call *call) {
    jinja_value given = call->at[0];
    jinja_list affixes = given.kind == JINJA_TUPLE ? *given.list : (jinja_list){.items = &given, .count = 1};
    jinja_text part;
    int64_t start;
    bool exists = searched_part(c, call, &part, &start);
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(c, part, pippin_jinja_as_text(c, affixes.items[i]), call->variant) && exists)
            return pippin_jinja_bool(true);
    return pippin_jinja_bool(false);
}

static jinja_value remove_affix(jinja_context *c, const jinja_call *call) {
    jinja_text text = call->self.string->text, affix = pippin_jinja_as_text(c, call->at[0]);
    if (!has_affix(c, text, affix, call->variant)) return call->self;
    return like_self(c, call,
                     call->variant == JINJA_LEFT ? pippin_jinja_cut(text, affix.size, text.size)
                                                 : pippin_jinja_cut(text, 0, text.size - affix.size));
}

enum { MUST_FIND = 4 }; /* Joins a side in the variant. */

static size_t find_from(jinja_context *c, jinja_text text, jinja_text part, int side) {
    return side & JINJA_LEFT ? pippin_jinja_find(c, text, 0, part) : pippin_jinja_find_last(c, text, part);
}

static jinja_value find(jinja_context *c, const jinja_call *call) {
    jinja_text part, wanted = pippin_jinja_as_text(c, call->at[0]);
    int64_t start;
    size_t found = searched_part(c, call, &part, &start) ? find_from(c, part, wanted, call->variant) : JINJA_NOT_FOUND;
    if (found != JINJA_NOT_FOUND)
        return pippin_jinja_int(start + (int64_t)pippin_jinja_count_codes(c, pippin_jinja_cut(part, 0, found)));
    if (call->variant & MUST_FIND) pippin_jinja_raise(c, "'%.*s' is not in the string", JINJA_SHOW(wanted));
    return pippin_jinja_int(-1);
}

static jinja_value count_parts(jinja_context *c, const jinja_call *call) {
    jinja_text part, wanted = pippin_jinja_as_text(c, call->at[0]);
    int64_t start, count = 0;
    if (!searched_part(c, call, &part, &start)) return pippin_jinja_int(0);
    if (!wanted.size) return pippin_jinja_int((int64_t)pippin_jinja_count_codes(c, part) + 1);
    for (size_t at = pippin_jinja_find(c, part, 0, wanted); at != JINJA_NOT_FOUND;
         at = pippin_jinja_find(c, part, at + wanted.size, wanted))
        count++;
    return pippin_jinja_int(count);
}

/* The first white space from one side, as a range of bytes. */
static size_t find_space(jinja_context *c, jinja_text text, int side, size_t *size) {
    bool forward = side == JINJA_LEFT;
    for (size_t at = forward ? 0 : text.size; forward ? at < text.size : at > 0;) {
        pippin_jinja_spend(c, 1);
        size_t from = at;
        if (!pippin_jinja_is_space(forward ? pippin_jinja_next(text, &at) : pippin_jinja_previous(text, &at))) continue;
        *size = forward ? at - from : from - at;
        return pippin_min(at, from);
    }
    return JINJA_NOT_FOUND;
}

static jinja_value split(jinja_context *c, const jinja_call *call) {
    bool by_space = !pippin_jinja_is_given(call->at[0]), forward = call->variant == JINJA_LEFT;
    jinja_text rest = call->self.string->text,
               separator = by_space ? pippin_jinja_text(" ") : pippin_jinja_as_text(c, call->at[0]);
    if (!separator.size) pippin_jinja_raise(c, "cannot split at an empty separator");
    jinja_list parts = {0};
    for (int64_t limit = pippin_jinja_int_or(c, call->at[1], -1);; limit -= limit > 0) {
        if (by_space) rest = pippin_jinja_strip(c, rest, NULL, (jinja_sides)call->variant);
        if (!limit) break;
        size_t size = separator.size;
        size_t at = by_space ? find_space(c, rest, call->variant, &size) : find_from(c, rest, separator, call->variant);
        if (at == JINJA_NOT_FOUND) break;
        jinja_text before = pippin_jinja_cut(rest, 0, at), after = pippin_jinja_cut(rest, at + size, rest.size);
        pippin_jinja_push(c, &parts, like_self(c, call, forward ? before : after));
        rest = forward ? after : before;
    }
    if (rest.size || !by_space) pippin_jinja_push(c, &parts, like_self(c, call, rest));
    return pippin_jinja_slice(c, pippin_jinja_sequence(c, JINJA_LIST, parts), pippin_jinja_none(), pippin_jinja_none(),
                              pippin_jinja_int(forward ? 1 : -1));
}

static jinja_value partition(jinja_context *c, const jinja_call *call) {
    jinja_text text = call->self.string->text, separator = pippin_jinja_as_text(c, call->at[0]);
    if (!separator.size) pippin_jinja_raise(c, "cannot split at an empty separator");
    size_t begin = find_from(c, text, separator, call->variant), end = begin + separator.size;
    if (begin == JINJA_NOT_FOUND) begin = end = call->variant == JINJA_LEFT ? text.size : 0;
    const size_t cuts[] = {0, begin, end, text.size};
    jinja_list parts = {0};
    for (int i = 0; i < 3; i++)
        pippin_jinja_push(c, &parts, like_self(c, call, pippin_jinja_cut(text, cuts[i], cuts[i + 1])));
    return pippin_jinja_sequence(c, JINJA_TUPLE, parts);
}

static jinja_value split_lines(jinja_context *c, const jinja_call *call) {
    jinja_list lines = {0};
    for (jinja_text rest = call->self.string->text; rest.size;)
        pippin_jinja_push(c, &lines,
                          like_self(c, call, pippin_jinja_take_line(c, &rest, pippin_jinja_truth(call->at[0]))));
    return pippin_jinja_sequence(c, JINJA_LIST, lines);
}

static jinja_value replace(jinja_context *c, const jinja_call *call) {
    jinja_text old = pippin_jinja_as_text(c, call->at[0]), replacement = pippin_jinja_as_text(c, call->at[1]);
    return pippin_jinja_string(
        c, pippin_jinja_replace(c, plain_self(c, call), old, replacement, pippin_jinja_int_or(c, call->at[2], -1)));
}

static jinja_value join(jinja_context *c, const jinja_call *call) {
    jinja_text separator = plain_self(c, call);
    jinja_list items = pippin_jinja_items(c, call->at[0]);
    jinja_builder out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i) pippin_jinja_add(c, &out, separator);
        pippin_jinja_add(c, &out, pippin_jinja_as_text(c, items.items[i]));
    }
    return pippin_jinja_string(c, pippin_jinja_built(&out));
}

static jinja_value format(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_string(c, pippin_jinja_format_braces(c, plain_self(c, call), &call->raw));
}

static const jinja_builtin string_methods[] = {
    {"strip", strip, "chars", 0, JINJA_BOTH},
    {"lstrip", strip, "chars", 0, JINJA_LEFT},
    {"rstrip", strip, "chars", 0, JINJA_RIGHT},
    {"split", split, "sep maxsplit", 0, JINJA_LEFT},
    {"rsplit", split, "sep maxsplit", 0, JINJA_RIGHT},
    {"splitlines", split_lines, "keepends"},
    {"partition", partition, "sep", 1, JINJA_LEFT},
    {"rpartition", partition, "sep", 1, JINJA_RIGHT},
    {"startswith", test_affix, "prefix start end", 1, JINJA_LEFT},
    {"endswith", test_affix, "suffix start end", 1, JINJA_RIGHT},
    {"removeprefix", remove_affix, "prefix", 1, JINJA_LEFT},
    {"removesuffix", remove_affix, "suffix", 1, JINJA_RIGHT},
    {"find", find, "sub start end", 1, JINJA_LEFT},
    {"rfind", find, "sub start end", 1, JINJA_RIGHT},
    {"index", find, "sub start end", 1, JINJA_LEFT | MUST_FIND},
    {"rindex", find, "sub start end", 1, JINJA_RIGHT | MUST_FIND},
    {"count", count_parts, "sub start end", 1},
    {"replace", replace, "old new count", 2},
    {"join", join, "iterable", 1},
    {"format", format},
    {"lower", change_case, "", 0, JINJA_LOWER},
    {"upper", change_case, "", 0, JINJA_UPPER},
    {"capitalize", change_case, "", 0, JINJA_CAPITALIZE},
    {"title", change_case, "", 0, JINJA_TITLE},
    {"islower", has_case, "", 0, JINJA_LOWER},
    {"isupper", has_case, "", 0, JINJA_UPPER},
    {"isspace", consists_of, "", 0, SPACES},
    {"isalpha", consists_of, "", 0, LETTERS},
    {"isdigit", consists_of, "", 0, DIGITS},
    {"isalnum", consists_of, "", 0, LETTERS_OR_DIGITS},
    {NULL},
};

static jinja_value search_items(jinja_context *c, const jinja_call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list->count; i++) {
        count += pippin_jinja_equal(c, call->self.list->items[i], call->at[0]);
        if (count && call->variant == MUST_FIND) return pippin_jinja_int((int64_t)i);
    }
    if (call->variant == MUST_FIND) pippin_jinja_raise(c, "the value is not in the list");
    return pippin_jinja_int(count);
}

static jinja_value copy(jinja_context *c, const jinja_call *call) {
    if (call->self.kind == JINJA_DICT) return pippin_jinja_mapping(c, JINJA_DICT, *call->self.dict);
    return pippin_jinja_sequence(c, call->self.kind, *call->self.list);
}

static const jinja_builtin list_methods[] = {
    {"index", search_items, "value", 1, MUST_FIND},
    {"count", search_items, "value", 1},
    {"copy", copy, ""},
    {NULL},
};

static jinja_value get(jinja_context *c, const jinja_call *call) {
    const jinja_value *found = pippin_jinja_lookup(c, call->self.dict, call->at[0]);
    return found ? *found : pippin_jinja_is_given(call->at[1]) ? call->at[1] : pippin_jinja_none();
}

enum { KEYS, VALUES, ITEMS };

static jinja_value view(jinja_context *c, const jinja_call *call) {
    const jinja_dict *dict = call->self.dict;
    if (call->variant == ITEMS) return pippin_jinja_sequence(c, JINJA_VIEW, pippin_jinja_pairs(c, dict));
    jinja_list items = {0};
    for (size_t i = 0; i < dict->count; i++)
        pippin_jinja_push(c, &items, call->variant == KEYS ? dict->pairs[i].key : dict->pairs[i].value);
    return pippin_jinja_sequence(c, JINJA_VIEW, items);
}

static const jinja_builtin dict_methods[] = {
    {"get", get, "key default", 1}, {"keys", view, "", 0, KEYS}, {"values", view, "", 0, VALUES},
    {"items", view, "", 0, ITEMS},  {"copy", copy, ""},          {NULL},
};

/* Attributes that Python has and this engine lacks. Left undefined, they would print as nothing. */
static const char *missing_attributes(jinja_kind kind) {
    switch (kind) {
    case JINJA_BOOL:
    case JINJA_INT:
    case JINJA_BIG_INT:
        return "as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag numerator real to_bytes";
    case JINJA_FLOAT: return "as_integer_ratio conjugate fromhex hex imag is_integer real";
    case JINJA_RANGE: return "start step stop";
    case JINJA_MACRO: return "arguments caller catch_kwargs catch_varargs explicit_caller name";
    case JINJA_DICT:
    case JINJA_FUNCTION: return "fromkeys";
    default: return NULL;
    }
}

jinja_value pippin_jinja_method(jinja_context *c, jinja_value self, jinja_value name) {
    static const char other_string_methods[] =
        "casefold center encode expandtabs format_map isascii isdecimal isidentifier isnumeric isprintable istitle "
        "ljust maketrans rjust swapcase translate zfill";
    jinja_text word = name.string->text;
    const char *missing = missing_attributes(self.kind);
    if (missing && pippin_jinja_word_index(missing, word) >= 0)
        pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "the attribute '%.*s' is not supported", (int)word.size,
                           word.data);
    const jinja_builtin *builtin = NULL;
    if (self.kind == JINJA_STRING) {
        builtin = pippin_jinja_find_builtin(string_methods, word);
        if (!builtin && pippin_jinja_word_index(other_string_methods, word) >= 0)
            return pippin_jinja_function(c, NULL, self, name);
    } else if (self.kind == JINJA_DICT) {
        /* The sandbox makes a method that would change the dict undefined, and it hides a key of the same name. */
        if (pippin_jinja_word_index("clear pop popitem setdefault update", word) >= 0)
            return pippin_jinja_undefined(name);
        builtin = pippin_jinja_find_builtin(dict_methods, word);
    } else if (pippin_jinja_is_indexed(self)) {
        builtin = pippin_jinja_find_builtin(list_methods, word);
    }
    return builtin ? pippin_jinja_function(c, builtin, self, name) : (jinja_value){JINJA_ABSENT};
}
