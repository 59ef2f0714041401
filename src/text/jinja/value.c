#include "text/jinja/value.h"

jinja_value pippin_jinja_markup(jinja_context *c, jinja_text text, bool markup) {
    jinja_string *string = pippin_jinja_new(c, jinja_string);
    *string = (jinja_string){.text = text, .markup = markup};
    return (jinja_value){JINJA_STRING, .string = string};
}

jinja_value pippin_jinja_string(jinja_context *c, jinja_text text) { return pippin_jinja_markup(c, text, false); }

jinja_value pippin_jinja_undefined(jinja_value name) {
    static const jinja_string unnamed = {.text = {"", NULL, 0}};
    return (jinja_value){JINJA_UNDEFINED, .string = name.kind == JINJA_STRING ? name.string : &unnamed};
}

jinja_value pippin_jinja_sequence(jinja_context *c, jinja_kind kind, jinja_list items) {
    jinja_value value = {kind, .list = pippin_jinja_new(c, jinja_list)};
    *value.list = items;
    return value;
}

jinja_value pippin_jinja_mapping(jinja_context *c, jinja_kind kind, jinja_dict pairs) {
    jinja_value value = {kind, .dict = pippin_jinja_new(c, jinja_dict)};
    *value.dict = pairs;
    return value;
}

static jinja_value input_string(jinja_context *c, const char *data, size_t size, pippin_text_origin origin) {
    const char *marks = origin == PIPPIN_FROM_TEMPLATE ? NULL : memset(pippin_jinja_alloc(c, size, 1), origin, size);
    return pippin_jinja_string(c, (jinja_text){data, marks, size});
}

/* Templates build control tokens from these, as in '<|' + message.role + '|>', and a bare word cannot hold one. */
static bool is_label(const pippin_json_member *member) {
    const char *word = pippin_json_string(&member->value);
    return word && (!strcmp(member->key, "role") || !strcmp(member->key, "type")) &&
           strspn(word, "abcdefghijklmnopqrstuvwxyz_") == member->value.count;
}

jinja_value pippin_jinja_from_json(jinja_context *c, const pippin_json *json, pippin_text_origin origin) {
    int64_t integer;
    jinja_value value = pippin_jinja_none();
    pippin_jinja_enter(c);
    pippin_json_kind kind = json ? json->kind : PIPPIN_JSON_NULL;
    switch (kind) {
    case PIPPIN_JSON_NULL: break;
    case PIPPIN_JSON_BOOL: value = pippin_jinja_bool(json->boolean); break;
    case PIPPIN_JSON_FLOAT: value = pippin_jinja_float(json->real); break;
    case PIPPIN_JSON_STRING: value = input_string(c, json->text, json->count, origin); break;
    case PIPPIN_JSON_INTEGER:
        value = pippin_json_int(json, &integer)
                    ? pippin_jinja_int(integer)
                    : (jinja_value){JINJA_BIG_INT,
                                    .string = input_string(c, json->text, json->count, PIPPIN_FROM_TEMPLATE).string};
        break;
    case PIPPIN_JSON_ARRAY:
        value = pippin_jinja_sequence(c, JINJA_LIST, (jinja_list){0});
        for (size_t i = 0; i < json->count; i++)
            pippin_jinja_push(c, value.list, pippin_jinja_from_json(c, &json->items[i], origin));
        break;
    case PIPPIN_JSON_OBJECT:
        value = pippin_jinja_mapping(
            c, JINJA_DICT,
            (jinja_dict){pippin_jinja_alloc(c, json->count, sizeof(jinja_pair)), json->count, json->count});
        for (size_t i = 0; i < json->count; i++) {
            const pippin_json_member *member = &json->members[i];
            value.dict->pairs[i].key = input_string(c, member->key, member->key_size, origin);
            value.dict->pairs[i].value =
                pippin_jinja_from_json(c, &member->value, is_label(member) ? PIPPIN_FROM_TEMPLATE : origin);
        }
        break;
    }
    pippin_jinja_leave(c);
    return value;
}

const char *pippin_jinja_type_name(jinja_value value) {
    static const char *const names[] = {"nothing", "undefined",        "none",        "a boolean", "an integer",
                                        "a float", "an integer",       "a string",    "a list",    "a tuple",
                                        "a range", "a view of a dict", "a generator", "a dict",    "a namespace",
                                        "a loop",  "a macro",          "a function"};
    _Static_assert(PIPPIN_COUNT(names) == JINJA_FUNCTION + 1, "a name for each kind");
    return names[value.kind];
}

void pippin_jinja_expected(jinja_context *c, const char *wanted, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED && value.string->text.size)
        pippin_jinja_raise(c, "'%.*s' is undefined", JINJA_SHOW(value.string->text));
    pippin_jinja_raise(c, "expected %s, not %s", wanted, pippin_jinja_type_name(value));
}

jinja_text pippin_jinja_as_text(jinja_context *c, jinja_value value) {
    if (value.kind != JINJA_STRING) pippin_jinja_expected(c, "a string", value);
    return value.string->text;
}

int64_t pippin_jinja_as_int(jinja_context *c, jinja_value value) {
    if (value.kind == JINJA_BIG_INT) pippin_jinja_unsupported(c, "computing with an integer beyond 64 bits");
    if (!pippin_jinja_is_int(value)) pippin_jinja_expected(c, "an integer", value);
    return value.integer;
}

int64_t pippin_jinja_int_or(jinja_context *c, jinja_value value, int64_t fallback) {
    return pippin_jinja_is_given(value) ? pippin_jinja_as_int(c, value) : fallback;
}

double pippin_jinja_as_float(jinja_context *c, jinja_value value) {
    if (!pippin_jinja_is_number(value)) pippin_jinja_expected(c, "a number", value);
    return value.kind == JINJA_FLOAT ? value.real : (double)pippin_jinja_as_int(c, value);
}

bool pippin_jinja_truth(jinja_value value) {
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE: return false;
    case JINJA_BOOL:
    case JINJA_INT: return value.integer != 0;
    case JINJA_FLOAT: return value.real != 0;
    case JINJA_STRING: return value.string->text.size != 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW: return value.list->count != 0;
    case JINJA_DICT: return value.dict->count != 0;
    default: return true;
    }
}

static int compare_numbers(jinja_context *c, jinja_value a, jinja_value b) {
    if (pippin_jinja_is_int(a) && pippin_jinja_is_int(b)) return (a.integer > b.integer) - (a.integer < b.integer);
    double x = pippin_jinja_as_float(c, a), y = pippin_jinja_as_float(c, b);
    return x == y ? 0 : x < y ? -1 : x > y ? 1 : JINJA_UNORDERED;
}

static bool equal_containers(jinja_context *c, jinja_value a, jinja_value b) {
    bool equal = pippin_jinja_length(c, a) == pippin_jinja_length(c, b);
    pippin_jinja_enter(c);
    for (size_t i = 0; equal && i < pippin_jinja_length(c, a); i++) {
        const jinja_value *other =
            a.kind == JINJA_DICT ? pippin_jinja_lookup(c, b.dict, a.dict->pairs[i].key) : &b.list->items[i];
        equal =
            other && pippin_jinja_equal(c, a.kind == JINJA_DICT ? a.dict->pairs[i].value : a.list->items[i], *other);
    }
    pippin_jinja_leave(c);
    return equal;
}

bool pippin_jinja_equal(jinja_context *c, jinja_value a, jinja_value b) {
    pippin_jinja_spend(c, 1);
    if (pippin_jinja_is_number(a) && pippin_jinja_is_number(b) && a.kind != JINJA_BIG_INT && b.kind != JINJA_BIG_INT)
        return !compare_numbers(c, a, b);
    if (a.kind != b.kind) return false;
    if (a.kind <= JINJA_NONE) return true;
    if (a.kind == JINJA_STRING || a.kind == JINJA_BIG_INT) {
        if (a.string->text.size == b.string->text.size) pippin_jinja_spend(c, a.string->text.size / 64);
        return pippin_jinja_same(a.string->text, b.string->text);
    }
    if (a.kind == JINJA_VIEW) pippin_jinja_unsupported(c, "comparing views of dicts");
    return a.list == b.list || ((pippin_jinja_is_indexed(a) || a.kind == JINJA_DICT) && equal_containers(c, a, b));
}

int pippin_jinja_compare(jinja_context *c, jinja_value a, jinja_value b) {
    pippin_jinja_spend(c, 1);
    if (pippin_jinja_is_number(a)) return compare_numbers(c, a, b);
    if (a.kind == JINJA_STRING) {
        jinja_text x = a.string->text, y = pippin_jinja_as_text(c, b);
        pippin_jinja_spend(c, pippin_min(x.size, y.size) / 64);
        int order = memcmp(x.data, y.data, pippin_min(x.size, y.size));
        return order ? (order > 0) - (order < 0) : (x.size > y.size) - (x.size < y.size);
    }
    if (a.kind != JINJA_LIST && a.kind != JINJA_TUPLE) pippin_jinja_expected(c, "something that has an order", a);
    if (a.kind != b.kind) pippin_jinja_expected(c, pippin_jinja_type_name(a), b);
    size_t at = 0, shared = pippin_min(a.list->count, b.list->count);
    while (at < shared && pippin_jinja_equal(c, a.list->items[at], b.list->items[at])) at++;
    if (at == shared) return (a.list->count > shared) - (b.list->count > shared);
    pippin_jinja_enter(c);
    int order = pippin_jinja_compare(c, a.list->items[at], b.list->items[at]);
    pippin_jinja_leave(c);
    return order;
}

size_t pippin_jinja_length(jinja_context *c, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) return 0;
    if (value.kind == JINJA_STRING) return pippin_jinja_count_codes(c, value.string->text);
    if (value.kind == JINJA_DICT) return value.dict->count;
    if (!pippin_jinja_is_indexed(value) && value.kind != JINJA_VIEW)
        pippin_jinja_expected(c, "something that has a length", value);
    return value.list->count;
}

jinja_list pippin_jinja_items(jinja_context *c, jinja_value value) {
    jinja_list items = {0};
    if (pippin_jinja_has_items(value)) {
        items = *value.list;
        if (value.kind == JINJA_GENERATOR) value.list->count = 0;
    } else if (value.kind == JINJA_DICT) {
        for (size_t i = 0; i < value.dict->count; i++) pippin_jinja_push(c, &items, value.dict->pairs[i].key);
    } else if (value.kind == JINJA_STRING) {
        for (size_t at = 0, end = 0; at < value.string->text.size; at = end) {
            pippin_jinja_next(value.string->text, &end);
            pippin_jinja_push(c, &items, pippin_jinja_string(c, pippin_jinja_cut(value.string->text, at, end)));
        }
    } else if (value.kind != JINJA_UNDEFINED) {
        pippin_jinja_expected(c, "something to iterate over", value);
    }
    return items;
}

jinja_list pippin_jinja_pairs(jinja_context *c, const jinja_dict *dict) {
    jinja_list tuples = {0};
    for (size_t i = 0; i < dict->count; i++) {
        jinja_list tuple = {0};
        pippin_jinja_push(c, &tuple, dict->pairs[i].key);
        pippin_jinja_push(c, &tuple, dict->pairs[i].value);
        pippin_jinja_push(c, &tuples, pippin_jinja_sequence(c, JINJA_TUPLE, tuple));
    }
    return tuples;
}

void pippin_jinja_push(jinja_context *c, jinja_list *list, jinja_value item) {
    pippin_jinja_spend(c, 1);
    list->items = pippin_jinja_grow(c, list->items, list->count, &list->capacity, sizeof item);
    list->items[list->count++] = item;
}

jinja_value *pippin_jinja_lookup(jinja_context *c, const jinja_dict *dict, jinja_value key) {
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT) pippin_jinja_expected(c, "a key", key);
    pippin_jinja_spend(c, dict->count / 8);
    for (size_t i = 0; i < dict->count; i++) {
        jinja_value other = dict->pairs[i].key;
        if (key.kind == JINJA_STRING && other.kind == JINJA_STRING && key.string->text.size != other.string->text.size)
            continue;
        if (pippin_jinja_equal(c, key, other)) return &dict->pairs[i].value;
    }
    return NULL;
}

void pippin_jinja_put(jinja_context *c, jinja_dict *dict, jinja_value key, jinja_value value) {
    jinja_value *slot = pippin_jinja_lookup(c, dict, key);
    if (slot) {
        *slot = value;
        return;
    }
    dict->pairs = pippin_jinja_grow(c, dict->pairs, dict->count, &dict->capacity, sizeof(jinja_pair));
    dict->pairs[dict->count++] = (jinja_pair){key, value};
}

void pippin_jinja_sort(jinja_context *c, jinja_pair *pairs, size_t count, bool reverse) {
    jinja_pair *merged = pippin_jinja_alloc(c, count, sizeof *merged);
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = pippin_min(start + width, count), end = pippin_min(middle + width, count);
            for (size_t to = start, left = start, right = middle; to < end; to++) {
                bool from_right =
                    left == middle ||
                    (right < end && pippin_jinja_compare(c, pairs[right].key, pairs[left].key) == (reverse ? 1 : -1));
                merged[to] = pairs[from_right ? right++ : left++];
            }
        }
        memcpy(pairs, merged, count * sizeof *pairs);
    }
}
