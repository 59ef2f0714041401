/* Filters of lists, dicts and whatever else can be iterated over. */
#include "text/jinja/eval.h"

/* Follows a path such as "function.name" or "pairs.0". An absent path gives the item itself. */
static jinja_value follow(jinja_context *c, jinja_value item, jinja_value path, jinja_value fallback) {
    if (!pippin_jinja_is_given(path)) return item;
    for (size_t at = 0, end = 0; end != JINJA_NOT_FOUND; at = end + 1) {
        jinja_value key = path;
        end = JINJA_NOT_FOUND;
        if (path.kind == JINJA_STRING) {
            jinja_text text = path.string->text;
            end = pippin_jinja_find(c, text, at, pippin_jinja_text("."));
            jinja_text part = pippin_jinja_cut(text, at, pippin_min(end, text.size));
            int64_t index;
            bool numbered =
                part.size && part.data[0] >= '0' && part.data[0] <= '9' && pippin_jinja_parse_int(c, part, 10, &index);
            key = numbered ? pippin_jinja_int(index) : part.size == text.size ? path : pippin_jinja_string(c, part);
        }
        item = pippin_jinja_get_item(c, item, key);
        if (item.kind == JINJA_UNDEFINED && pippin_jinja_is_given(fallback)) item = fallback;
    }
    return item;
}

static jinja_value sort_key(jinja_context *c, jinja_value item, jinja_value path, jinja_value case_sensitive) {
    jinja_value key = follow(c, item, path, pippin_jinja_none());
    if (key.kind != JINJA_STRING || pippin_jinja_truth(case_sensitive)) return key;
    return pippin_jinja_string(c, pippin_jinja_change_case(c, key.string->text, JINJA_LOWER));
}

static jinja_value length(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_int((int64_t)pippin_jinja_length(c, call->self));
}
static jinja_value to_list(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_sequence(c, JINJA_LIST, pippin_jinja_items(c, call->self));
}

static jinja_value first(jinja_context *c, const jinja_call *call) {
    jinja_list items = pippin_jinja_items(c, call->self);
    if (!items.count) return pippin_jinja_undefined(pippin_jinja_none());
    if (call->self.kind == JINJA_GENERATOR) *call->self.list = (jinja_list){items.items + 1, items.count - 1};
    return items.items[0];
}

static jinja_value last(jinja_context *c, const jinja_call *call) {
    if (call->self.kind == JINJA_GENERATOR) pippin_jinja_expected(c, "a list", call->self);
    jinja_list items = pippin_jinja_items(c, call->self);
    return items.count ? items.items[items.count - 1] : pippin_jinja_undefined(pippin_jinja_none());
}

static jinja_value reverse(jinja_context *c, const jinja_call *call) {
    jinja_kind kind = call->self.kind;
    jinja_value reversed = pippin_jinja_slice(c, kind == JINJA_STRING ? call->self : to_list(c, call),
                                              pippin_jinja_none(), pippin_jinja_none(), pippin_jinja_int(-1));
    if (kind != JINJA_STRING && kind != JINJA_GENERATOR) reversed.kind = JINJA_GENERATOR;
    return reversed;
}

static jinja_value join(jinja_context *c, const jinja_call *call) {
    jinja_text separator = pippin_jinja_str(c, call->at[0]);
    jinja_list items = pippin_jinja_items(c, call->self);
    jinja_builder out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i) pippin_jinja_add(c, &out, separator);
        pippin_jinja_add(c, &out, pippin_jinja_str(c, follow(c, items.items[i], call->at[1], pippin_jinja_none())));
    }
    return pippin_jinja_string(c, pippin_jinja_built(&out));
}

static jinja_value sum(jinja_context *c, const jinja_call *call) {
    jinja_value total = call->at[1].kind == JINJA_ABSENT ? pippin_jinja_int(0) : call->at[1];
    jinja_list items = pippin_jinja_items(c, call->self);
    for (size_t i = 0; i < items.count; i++)
        total = pippin_jinja_operate(c, OP_ADD, total, follow(c, items.items[i], call->at[0], pippin_jinja_none()));
    return total;
}

static jinja_value extreme(jinja_context *c, const jinja_call *call) {
    jinja_list items = pippin_jinja_items(c, call->self);
    jinja_pair best = {.value = pippin_jinja_undefined(pippin_jinja_none())};
    for (size_t i = 0; i < items.count; i++) {
        jinja_value key = sort_key(c, items.items[i], call->at[1], call->at[0]);
        if (!i || pippin_jinja_compare(c, key, best.key) == call->variant) best = (jinja_pair){key, items.items[i]};
    }
    return best.value;
}

static jinja_value unique(jinja_context *c, const jinja_call *call) {
    jinja_list items = pippin_jinja_items(c, call->self), kept = {0};
    jinja_dict seen = {0};
    for (size_t i = 0; i < items.count; i++) {
        pippin_jinja_put(c, &seen, sort_key(c, items.items[i], call->at[1], call->at[0]), pippin_jinja_none());
        if (seen.count > kept.count) pippin_jinja_push(c, &kept, items.items[i]);
    }
    return pippin_jinja_sequence(c, JINJA_GENERATOR, kept);
}

/* The keys for paths separated by commas. Being lists, equal keys need no order. */
static jinja_value sort_keys(jinja_context *c, jinja_value item, jinja_value paths, jinja_value case_sensitive) {
    jinja_list keys = {0};
    while (paths.kind == JINJA_STRING) {
        jinja_text text = paths.string->text;
        size_t comma = pippin_jinja_find(c, text, 0, pippin_jinja_text(","));
        if (comma == JINJA_NOT_FOUND) break;
        pippin_jinja_push(c, &keys,
                          sort_key(c, item, pippin_jinja_string(c, pippin_jinja_cut(text, 0, comma)), case_sensitive));
        paths = pippin_jinja_string(c, pippin_jinja_cut(text, comma + 1, text.size));
    }
    pippin_jinja_push(c, &keys, sort_key(c, item, paths, case_sensitive));
    return pippin_jinja_sequence(c, JINJA_LIST, keys);
}

static jinja_value sorted(jinja_context *c, jinja_list items, jinja_value paths, jinja_value case_sensitive,
                          jinja_value descending) {
    jinja_pair *pairs = pippin_jinja_alloc(c, items.count, sizeof *pairs);
    for (size_t i = 0; i < items.count; i++)
        pairs[i] = (jinja_pair){sort_keys(c, items.items[i], paths, case_sensitive), items.items[i]};
    pippin_jinja_sort(c, pairs, items.count, pippin_jinja_truth(descending));
    jinja_list result = {0};
    for (size_t i = 0; i < items.count; i++) pippin_jinja_push(c, &result, pairs[i].value);
    return pippin_jinja_sequence(c, JINJA_LIST, result);
}

static jinja_value sort(jinja_context *c, const jinja_call *call) {
    return sorted(c, pippin_jinja_items(c, call->self), call->at[2], call->at[1], call->at[0]);
}

static jinja_list pairs_of(jinja_context *c, jinja_value dict) {
    if (dict.kind != JINJA_DICT) pippin_jinja_expected(c, "a dict", dict);
    return pippin_jinja_pairs(c, dict.dict);
}

static jinja_value sort_dict(jinja_context *c, const jinja_call *call) {
    int by = pippin_jinja_is_given(call->at[1])
                 ? pippin_jinja_word_index("key value", pippin_jinja_as_text(c, call->at[1]))
                 : 0;
    if (by < 0) pippin_jinja_raise(c, "'dictsort' sorts by key or by value");
    return sorted(c, pairs_of(c, call->self), pippin_jinja_int(by), call->at[0], call->at[2]);
}

static jinja_value dict_items(jinja_context *c, const jinja_call *call) {
    return pippin_jinja_sequence(c, JINJA_GENERATOR,
                                 call->self.kind == JINJA_UNDEFINED ? (jinja_list){0} : pairs_of(c, call->self));
}

/* Applies the filter or test that the argument number `index` names, with the arguments after it. */
static jinja_value apply_named(jinja_context *c, const jinja_call *call, size_t index, bool test, jinja_value item) {
    jinja_list given = call->raw.positional;
    if (index >= given.count) pippin_jinja_raise(c, "the name of a filter is missing");
    jinja_text name = pippin_jinja_as_text(c, given.items[index]);
    jinja_function function = {.builtin = test ? pippin_jinja_find_test(name) : pippin_jinja_find_filter(name),
                               .self = item,
                               .name = given.items[index]};
    return pippin_jinja_invoke(c, test ? "test" : "filter", function,
                               (jinja_arguments){{given.items + index + 1, given.count - index - 1}, call->raw.named});
}

static jinja_value named_argument(jinja_context *c, const jinja_call *call, const char *name) {
    const jinja_value *found =
        pippin_jinja_lookup(c, &call->raw.named, pippin_jinja_string(c, pippin_jinja_text(name)));
    return found ? *found : pippin_jinja_none();
}

/* map and select take anything false, such as none, for an empty list. */
static jinja_list items_if_any(jinja_context *c, jinja_value value) {
    return pippin_jinja_truth(value) ? pippin_jinja_items(c, value) : (jinja_list){0};
}

static jinja_value map(jinja_context *c, const jinja_call *call) {
    jinja_value path = named_argument(c, call, "attribute"), fallback = named_argument(c, call, "default");
    bool by_path = !call->raw.positional.count && pippin_jinja_is_given(path);
    jinja_list items = items_if_any(c, call->self), results = {0};
    for (size_t i = 0; i < items.count; i++)
        pippin_jinja_push(c, &results,
                          by_path ? follow(c, items.items[i], path, fallback)
                                  : apply_named(c, call, 0, false, items.items[i]));
    return pippin_jinja_sequence(c, JINJA_GENERATOR, results);
}

enum { SELECT = 0, REJECT = 1, BY_ATTRIBUTE = 2 };

static jinja_value select_items(jinja_context *c, const jinja_call *call) {
    jinja_list items = items_if_any(c, call->self), given = call->raw.positional, kept = {0};
    size_t paths = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (given.count < paths) pippin_jinja_raise(c, "the name of an attribute is missing");
    for (size_t i = 0; i < items.count; i++) {
        pippin_jinja_spend(c, 1);
        jinja_value verdict = paths ? follow(c, items.items[i], given.items[0], pippin_jinja_none()) : items.items[i];
        if (given.count > paths) verdict = apply_named(c, call, paths, true, verdict);
        if (pippin_jinja_truth(verdict) != (call->variant & REJECT)) pippin_jinja_push(c, &kept, items.items[i]);
    }
    return pippin_jinja_sequence(c, JINJA_GENERATOR, kept);
}

const jinja_builtin pippin_jinja_sequence_filters[] = {
    {"length", length, ""},
    {"count", length, ""},
    {"list", to_list, ""},
    {"first", first, ""},
    {"last", last, ""},
    {"reverse", reverse, ""},
    {"join", join, "d attribute"},
    {"sum", sum, "attribute start"},
    {"min", extreme, "case_sensitive attribute", 0, -1},
    {"max", extreme, "case_sensitive attribute", 0, 1},
    {"unique", unique, "case_sensitive attribute"},
    {"sort", sort, "reverse case_sensitive attribute"},
    {"dictsort", sort_dict, "case_sensitive by reverse"},
    {"items", dict_items, ""},
    {"map", map},
    {"select", select_items, NULL, 0, SELECT},
    {"reject", select_items, NULL, 0, REJECT},
    {"selectattr", select_items, NULL, 0, SELECT | BY_ATTRIBUTE},
    {"rejectattr", select_items, NULL, 0, REJECT | BY_ATTRIBUTE},
    {NULL},
};
