/* The values that satisfy terms without choices: listed ones, scalars and arrays. */
#include <math.h>

#include "base/bytes.h"
#include "grammar/expr/characters.h"
#include "grammar/expr/regex.h"
#include "grammar/schema/compiler.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/numbers.h"

static pippin_expr pattern_once(pippin_schema_compiler *c, const char *pattern, size_t size, bool anywhere,
                                char quote) {
    const uintptr_t key[] = {(uintptr_t)pattern, (uintptr_t)quote};
    const pippin_expr *known = pippin_map_get(&c->patterns, key, sizeof key);
    if (known) return *known;
    pippin_expr expr = pippin_expr_regex(c->store, pattern, size, anywhere, quote);
    const void *kept = pippin_schema_copy(c, key, sizeof key);
    if (kept && (known = pippin_schema_copy(c, &expr, sizeof expr)))
        pippin_schema_remember(c, &c->patterns, kept, sizeof key, known);
    return expr;
}

pippin_expr pippin_schema_pattern(pippin_schema_compiler *c, const char *pattern, size_t size, char quote) {
    return pattern_once(c, pattern, size, true, quote);
}

/* The quotation marks that a string may have here. A string without escapes has 0. */
static size_t list_quotes(const pippin_schema_compiler *c, char quotes[2]) {
    bool raw = c->options->quote || (c->options->raw_end && !c->level);
    quotes[0] = raw ? 0 : '"';
    quotes[1] = '\'';
    return !raw && c->options->python ? 2 : 1;
}

static pippin_expr enclose(pippin_schema_compiler *c, pippin_expr content, char quote) {
    pippin_exprs *store = c->store;
    if (!quote && c->options->raw_end && !c->level)
        return pippin_expr_avoiding(store, content, pippin_expr_text(store, c->options->raw_end));
    if (!quote) content = pippin_expr_avoiding(store, content, pippin_expr_text(store, c->options->quote));
    pippin_expr mark = quote ? pippin_expr_range(store, quote, quote) : pippin_expr_mark(store, c->options->quote);
    return PIPPIN_SEQUENCE(store, mark, content, mark);
}

static pippin_expr one_string(pippin_schema_compiler *c, const char *text, size_t size) {
    char quotes[2];
    pippin_expr expr = PIPPIN_NOTHING;
    for (size_t i = list_quotes(c, quotes); i--;)
        expr =
            pippin_expr_or(c->store, enclose(c, pippin_expr_escaped(c->store, text, size, quotes[i]), quotes[i]), expr);
    return expr;
}

pippin_expr pippin_schema_key(pippin_schema_compiler *c, const char *key, size_t size) {
    if (c->options->quote) return pippin_expr_literal(c->store, key, size);
    c->level++;
    pippin_expr expr = one_string(c, key, size);
    c->level--;
    return expr;
}

static pippin_expr word(pippin_schema_compiler *c, const char *json, const char *python) {
    return pippin_expr_or(c->store, pippin_expr_text(c->store, json),
                          c->options->python ? pippin_expr_text(c->store, python) : PIPPIN_NOTHING);
}

static pippin_expr one_value(pippin_schema_compiler *c, const pippin_json *value) {
    pippin_exprs *store = c->store;
    switch (value->kind) {
    case PIPPIN_JSON_NULL: return word(c, "null", "None");
    case PIPPIN_JSON_BOOL: return value->boolean ? word(c, "true", "True") : word(c, "false", "False");
    case PIPPIN_JSON_STRING: return one_string(c, value->text, value->count);
    case PIPPIN_JSON_INTEGER:
    case PIPPIN_JSON_FLOAT: return pippin_expr_number(store, value);
    default: break;
    }
    bool keyed = value->kind == PIPPIN_JSON_OBJECT;
    pippin_expr expr = pippin_expr_then(store, c->space, pippin_expr_text(store, keyed ? "}" : "]"));
    c->level++;
    for (size_t i = value->count; expr && i--;) {
        expr = pippin_expr_then(store, one_value(c, keyed ? &value->members[i].value : &value->items[i]), expr);
        if (keyed)
            expr = PIPPIN_SEQUENCE(store, pippin_schema_key(c, value->members[i].key, value->members[i].key_size),
                                   c->colon, expr);
        expr = pippin_expr_then(store, i ? c->comma : c->space, expr);
    }
    c->level--;
    return pippin_expr_then(store, pippin_expr_text(store, keyed ? "{" : "["), expr);
}

static unsigned type_of(const pippin_json *value) {
    static const unsigned types[] = {PIPPIN_TYPE_NULL,   PIPPIN_TYPE_BOOLEAN, PIPPIN_TYPE_INTEGER, PIPPIN_TYPE_FRACTION,
                                     PIPPIN_TYPE_STRING, PIPPIN_TYPE_ARRAY,   PIPPIN_TYPE_OBJECT};
    bool whole = value->kind == PIPPIN_JSON_FLOAT && value->real == floor(value->real);
    return whole ? PIPPIN_TYPE_INTEGER : types[value->kind];
}

static bool equal(pippin_schema_compiler *c, const pippin_json *a, const pippin_json *b) {
    double x, y;
    if (!pippin_exprs_spend(c->store, 1)) return false;
    if (a->kind != b->kind || a->kind == PIPPIN_JSON_FLOAT)
        return pippin_json_number(a, &x) && pippin_json_number(b, &y) && x == y;
    if (a->kind <= PIPPIN_JSON_BOOL) return a->kind == PIPPIN_JSON_NULL || a->boolean == b->boolean;
    if (a->count != b->count) return false;
    if (a->kind <= PIPPIN_JSON_STRING) return !memcmp(a->text, b->text, a->count);
    for (size_t i = 0; i < a->count; i++) {
        bool keyed = a->kind == PIPPIN_JSON_OBJECT;
        const pippin_json *other =
            keyed ? pippin_schema_member(c, b, a->members[i].key, a->members[i].key_size) : &b->items[i];
        if (!other || !equal(c, keyed ? &a->members[i].value : &a->items[i], other)) return false;
    }
    return true;
}

static bool is_among(pippin_schema_compiler *c, const pippin_json *value, const pippin_json *list) {
    for (size_t i = 0; i < list->count; i++)
        if (equal(c, value, &list->items[i])) return true;
    return false;
}

/* Whether every "enum" and "const" allows it, but for the list that it comes from. */
static bool is_listed(pippin_schema_compiler *c, pippin_terms terms, const pippin_json *value, const pippin_json *own) {
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *schema = terms.items[i].json, *list = pippin_json_get(schema, "enum");
        const pippin_json *only = pippin_json_get(schema, "const"),
                          *left_out = pippin_json_get(schema, PIPPIN_KEY_NOT_ENUM);
        if ((list && list != own && !is_among(c, value, list)) || (only && !equal(c, value, only)) ||
            (left_out && is_among(c, value, left_out)))
            return false;
    }
    return true;
}

/* Any character in any of its spellings. Where a string must match something, each has only one. */
static pippin_expr loose_character(pippin_schema_compiler *c) {
    static const char escapes[] = "\\\\(/|u([0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}|"
                                  "[dD][89abAB][0-9a-fA-F]{2}\\\\u[dD][c-fC-F][0-9a-fA-F]{2}))";
    if (c->loose_character) return c->loose_character;
    pippin_exprs *store = c->store;
    c->loose_character = pippin_expr_or(store, pippin_expr_regex(store, escapes, strlen(escapes), false, 0),
                                        pippin_expr_any_character(store, '"'));
    pippin_expr_set_plain(store, c->loose_character);
    return c->loose_character;
}

/* `*content` is PIPPIN_UNBOUNDED while nothing is demanded. */
static void demand(pippin_schema_compiler *c, pippin_expr *content, pippin_expr expr) {
    *content = *content == PIPPIN_UNBOUNDED ? expr : pippin_expr_and(c->store, *content, expr);
}

static pippin_expr string_content(pippin_schema_compiler *c, pippin_terms terms, char quote) {
    pippin_exprs *store = c->store;
    pippin_expr content = PIPPIN_UNBOUNDED, banned = PIPPIN_NOTHING;
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *schema = terms.items[i].json, *value;
        if ((value = pippin_json_get(schema, "pattern")))
            demand(c, &content, pippin_schema_pattern(c, value->text, value->count, quote));
        const char *format = pippin_json_string(pippin_json_get(schema, "format"));
        const char *pattern = format ? pippin_format_pattern(format) : NULL;
        if (pattern && !*pattern)
            return pippin_schema_fail(c, schema, PIPPIN_ERR_UNSUPPORTED, "the \"format\" %s cannot be enforced",
                                      format);
        if (pattern) demand(c, &content, pattern_once(c, pattern, strlen(pattern), false, quote));
        if ((value = pippin_json_get(schema, PIPPIN_KEY_NOT_PATTERN)))
            banned = pippin_expr_or(store, pippin_schema_pattern(c, value->text, value->count, quote), banned);
        value = pippin_json_get(schema, PIPPIN_KEY_NOT_ENUM);
        for (size_t j = 0; value && j < value->count; j++)
            if (value->items[j].kind == PIPPIN_JSON_STRING)
                banned = pippin_expr_or(
                    store, pippin_expr_escaped(store, value->items[j].text, value->items[j].count, quote), banned);
    }
    uint32_t least, most;
    pippin_terms_count(c, terms, "Length", &least, &most);
    bool free = content == PIPPIN_UNBOUNDED;
    if (free || least || most != PIPPIN_UNBOUNDED) {
        bool loose = free && !banned && quote == '"' && !c->options->python;
        pippin_expr character = loose ? loose_character(c) : pippin_expr_any_character(store, quote);
        demand(c, &content, pippin_expr_repeat(store, character, least, most));
    }
    return pippin_expr_except(store, content, banned);
}

static pippin_expr numbers(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    static const char *const bounds[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
    pippin_exprs *store = c->store;
    bool fraction = types & PIPPIN_TYPE_FRACTION, gapless = fraction;
    pippin_expr plain = pippin_expr_numeral(store, fraction, false), expr = plain;
    if (!(types & PIPPIN_TYPE_INTEGER)) expr = pippin_expr_fraction(store);
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *schema = terms.items[i].json, *value;
        for (size_t j = 0; j < PIPPIN_COUNT(bounds); j++) {
            if (!(value = pippin_json_get(schema, bounds[j])) || value->kind == PIPPIN_JSON_BOOL) continue;
            bool above = j % 2 == 0, exclusive = j >= 2 || pippin_bound_is_exclusive(schema, above);
            expr = pippin_expr_and(store, expr, pippin_expr_beyond(store, value, above, exclusive));
        }
        if ((value = pippin_json_get(schema, "multipleOf")))
            expr = pippin_expr_and(store, expr, pippin_expr_multiple_of(store, value));
        gapless &= !value;
        value = pippin_json_get(schema, PIPPIN_KEY_NOT_ENUM);
        gapless &= !value;
        for (size_t j = 0; value && j < value->count; j++)
            if (type_of(&value->items[j]) & PIPPIN_TYPE_NUMBER)
                expr = pippin_expr_and(store, expr,
                                       pippin_expr_or(store, pippin_expr_beyond(store, &value->items[j], true, true),
                                                      pippin_expr_beyond(store, &value->items[j], false, true)));
    }
    if (expr == plain) return pippin_expr_numeral(store, fraction, true);
    return gapless ? pippin_expr_with_tiny(store, expr) : expr;
}

/* The schemas of a term's first items, in either spelling, and that of the others. */
static const pippin_json *first_items(const pippin_json *schema, const pippin_json **others) {
    const pippin_json *items = pippin_json_get(schema, "items");
    bool listed = pippin_json_is(items, PIPPIN_JSON_ARRAY);
    *others = listed ? pippin_json_get(schema, "additionalItems") : items;
    return listed ? items : pippin_json_get(schema, "prefixItems");
}

static pippin_expr item_at(pippin_schema_compiler *c, pippin_terms terms, size_t index) {
    pippin_buffer inner = {0};
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *others, *first = first_items(terms.items[i].json, &others);
        pippin_terms_add(c, &inner, first && index < first->count ? &first->items[index] : others);
    }
    return pippin_schema_inner(c, &inner);
}

static pippin_expr arrays(pippin_schema_compiler *c, pippin_terms terms) {
    pippin_exprs *store = c->store;
    uint32_t least, most, apart = 1; /* Items that are built one by one. The first has no comma. */
    pippin_terms_count(c, terms, "Items", &least, &most);
    if (least > most) return PIPPIN_NOTHING;
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *others, *first = first_items(terms.items[i].json, &others);
        if (first && first->count > apart) apart = (uint32_t)first->count;
    }
    apart = (uint32_t)pippin_min(apart, most);
    pippin_expr end = pippin_expr_then(store, c->space, pippin_expr_text(store, "]")), expr = end;
    if (most > apart) {
        pippin_expr item = pippin_expr_then(store, c->comma, item_at(c, terms, apart));
        item = pippin_expr_repeat(store, item, least > apart ? least - apart : 0,
                                  most == PIPPIN_UNBOUNDED ? most : most - apart);
        expr = pippin_expr_then(store, item, end);
    }
    while (apart--) {
        expr = PIPPIN_SEQUENCE(store, apart ? c->comma : c->space, item_at(c, terms, apart), expr);
        if (apart >= least) expr = pippin_expr_or(store, expr, end);
    }
    return pippin_expr_then(store, pippin_expr_text(store, "["), expr);
}

/* Refuses what cannot be enforced for these types, and returns those of them that a keyword restricts. */
static unsigned check_keywords(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    unsigned restricted = 0;
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *schema = terms.items[i].json;
        for (size_t j = 0; terms.items[i].kind == PIPPIN_TERM_KEYWORDS && j < schema->count; j++) {
            const pippin_json_member *member = &schema->members[j];
            const pippin_keyword *keyword = pippin_keyword_of(c, schema, member);
            if (!keyword || !(keyword->types & types)) continue;
            if (keyword->role == PIPPIN_KEYWORD_LOCAL && strcmp(member->key, PIPPIN_KEY_NOT_ENUM) != 0)
                restricted |= keyword->types;
            if (keyword->role == PIPPIN_KEYWORD_REFUSED && strcmp(member->key, PIPPIN_KEY_REFUSED) != 0)
                return pippin_schema_fail(c, schema, PIPPIN_ERR_UNSUPPORTED, "\"%s\" cannot be enforced", member->key);
        }
    }
    return restricted & types;
}

static pippin_expr of_types(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    static const pippin_json words[] = {
        {PIPPIN_JSON_NULL}, {PIPPIN_JSON_BOOL}, {.kind = PIPPIN_JSON_BOOL, .boolean = true}};
    pippin_exprs *store = c->store;
    size_t from = store->pending.size;
    for (size_t i = 0; i < PIPPIN_COUNT(words); i++)
        if (types & type_of(&words[i]) && is_listed(c, terms, &words[i], NULL))
            pippin_expr_offer(store, one_value(c, &words[i]));
    if (types & PIPPIN_TYPE_NUMBER) pippin_expr_offer(store, numbers(c, terms, types));
    char quotes[2];
    for (size_t i = types & PIPPIN_TYPE_STRING ? list_quotes(c, quotes) : 0; i--;)
        pippin_expr_offer(store, enclose(c, string_content(c, terms, quotes[i]), quotes[i]));
    if (types & PIPPIN_TYPE_ARRAY) pippin_expr_offer(store, arrays(c, terms));
    if (types & PIPPIN_TYPE_OBJECT) pippin_expr_offer(store, pippin_schema_object(c, terms));
    return pippin_expr_choose(store, from);
}

static bool holds_object(const pippin_json *value) {
    for (size_t i = 0; value->kind == PIPPIN_JSON_ARRAY && i < value->count; i++)
        if (holds_object(&value->items[i])) return true;
    return value->kind == PIPPIN_JSON_OBJECT;
}

/* The values of an "enum" or a "const" that satisfy all else. */
static pippin_expr of_list(pippin_schema_compiler *c, pippin_terms terms, unsigned types, const pippin_json *list) {
    pippin_exprs *store = c->store;
    unsigned present = 0;
    for (size_t i = 0; i < list->count; i++)
        if (is_listed(c, terms, &list->items[i], list)) present |= type_of(&list->items[i]) & types;
    unsigned restricted = check_keywords(c, terms, present);
    pippin_expr allowed =
        of_types(c, terms, restricted & PIPPIN_TYPE_NUMBER ? restricted | PIPPIN_TYPE_NUMBER : restricted);
    size_t from = store->pending.size;
    for (const pippin_json *value = list->items; value < list->items + list->count; value++) {
        if (!(type_of(value) & types) || !is_listed(c, terms, value, list)) continue;
        pippin_expr expr = one_value(c, value);
        if (!(type_of(value) & restricted) || pippin_expr_and(store, expr, allowed))
            pippin_expr_offer(store, expr);
        else if (holds_object(value)) /* Its order of keys alone may be at fault. */
            pippin_exprs_fail(store, PIPPIN_ERR_UNSUPPORTED,
                              "an object in \"enum\" or \"const\" must fit the keywords beside it, in their order");
    }
    return pippin_expr_choose(store, from);
}

static pippin_expr refuse_opposite(pippin_schema_compiler *c, const char *keyword) {
    return pippin_exprs_fail(
        c->store, PIPPIN_ERR_UNSUPPORTED,
        "\"%s\" cannot be enforced under \"not\" or \"if\", or where branches of \"oneOf\" overlap", keyword);
}

static pippin_expr of_terms(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *only = pippin_json_get(terms.items[i].json, "const");
        const pippin_json *list = pippin_json_get(terms.items[i].json, "enum");
        if (only) return of_list(c, terms, types, &(pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = 1, .items = only});
        if (list) return list->count ? of_list(c, terms, types, list) : PIPPIN_NOTHING;
    }
    check_keywords(c, terms, types);
    for (size_t i = 0; i < terms.count; i++) {
        const pippin_json *list = pippin_json_get(terms.items[i].json, PIPPIN_KEY_NOT_ENUM);
        for (size_t j = 0; list && j < list->count; j++)
            if (type_of(&list->items[j]) & types & (PIPPIN_TYPE_ARRAY | PIPPIN_TYPE_OBJECT))
                return refuse_opposite(c, "enum");
    }
    return of_types(c, terms, types);
}

pippin_expr pippin_schema_values(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    pippin_expr expr = of_terms(c, terms, types);
    for (size_t i = 0; expr && i < terms.count; i++) {
        const pippin_json *keyword = pippin_json_get(terms.items[i].json, PIPPIN_KEY_REFUSED);
        if (keyword) return refuse_opposite(c, keyword->text);
    }
    return expr;
}
