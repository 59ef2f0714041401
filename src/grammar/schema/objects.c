/* Objects. A strict one, with only required properties, keeps their order. In any other the order is free, but unnamed
 * properties wait for the required ones, so that a model cannot put those off for ever. */
#include "base/bytes.h"
#include "grammar/expr/characters.h"
#include "grammar/expr/list.h"
#include "grammar/expr/regex.h"
#include "grammar/schema/compiler.h"

typedef struct {
    const char *name;
    size_t size;
    bool required;
} property;

typedef struct {
    pippin_schema_compiler *c;
    pippin_terms terms;
    pippin_buffer properties;
    const pippin_json_member *patterns[PIPPIN_SCHEMA_MAX_PATTERNS]; /* Of all terms, in order. */
    size_t pattern_count;
    bool limits_names;
    pippin_expr names; /* What "propertyNames" allows, with the quotes. */
} object;

static property *properties_of(const object *o) { return (void *)o->properties.data; }
static size_t count_of(const object *o) { return o->properties.size / sizeof(property); }

static void add_property(object *o, const char *name, size_t size, bool required) {
    if (!pippin_exprs_spend(o->c->store, 1 + count_of(o) / 8)) return;
    for (size_t i = 0; i < count_of(o); i++) {
        property *known = &properties_of(o)[i];
        if (known->size != size || memcmp(known->name, name, size) != 0) continue;
        known->required |= required;
        return;
    }
    pippin_buffer_add(&o->properties, &(property){name, size, required}, sizeof(property));
}

static void list_properties(object *o) {
    for (size_t i = 0; i < o->terms.count; i++) {
        const pippin_json *schema = o->terms.items[i].json, *required = pippin_json_get(schema, "required");
        const pippin_json *named = pippin_json_get(schema, "properties");
        for (size_t j = 0; named && j < named->count; j++)
            add_property(o, named->members[j].key, named->members[j].key_size, false);
        for (size_t j = 0; required && j < required->count; j++) {
            if (required->items[j].kind == PIPPIN_JSON_STRING)
                add_property(o, required->items[j].text, required->items[j].count, true);
            else
                pippin_schema_fail(o->c, schema, PIPPIN_ERR_FORMAT, "\"required\" must list strings");
        }
    }
    if (o->properties.failed) pippin_exprs_fail_nomem(o->c->store);
}

static void list_rules_for_names(object *o) {
    pippin_buffer names = {0};
    for (size_t i = 0; i < o->terms.count; i++) {
        const pippin_json *schema = o->terms.items[i].json, *patterns = pippin_json_get(schema, "patternProperties");
        for (size_t j = 0; patterns && j < patterns->count; j++) {
            if (o->pattern_count < PIPPIN_SCHEMA_MAX_PATTERNS)
                o->patterns[o->pattern_count++] = &patterns->members[j];
            else
                pippin_schema_fail(o->c, schema, PIPPIN_ERR_LIMIT, "an object has more than %d \"patternProperties\"",
                                   PIPPIN_SCHEMA_MAX_PATTERNS);
        }
        pippin_terms_add(o->c, &names, pippin_json_get(schema, "propertyNames"));
    }
    o->limits_names = names.size || names.failed;
    if (o->limits_names && o->c->options->quote)
        pippin_exprs_fail(o->c->store, PIPPIN_ERR_UNSUPPORTED, "\"propertyNames\" cannot be enforced on bare keys");
    if (o->limits_names) o->names = pippin_schema_inner(o->c, &names);
}

/* The value of a named property, or of any other, whose key has a bit in `matched` for each pattern that it matches. */
static pippin_expr value_of(const object *o, const property *named, uint32_t matched) {
    pippin_buffer inner = {0};
    for (size_t i = 0, pattern = 0; i < o->terms.count; i++) {
        const pippin_json *schema = o->terms.items[i].json, *patterns = pippin_json_get(schema, "patternProperties");
        const pippin_json *own =
            named ? pippin_schema_member(o->c, pippin_json_get(schema, "properties"), named->name, named->size) : NULL;
        bool covered = own;
        pippin_terms_add(o->c, &inner, own);
        for (size_t j = 0; patterns && j < patterns->count && pattern < o->pattern_count; j++) {
            if (!(matched >> pattern++ & 1)) continue;
            pippin_terms_add(o->c, &inner, &patterns->members[j].value);
            covered = true;
        }
        if (!covered) pippin_terms_add(o->c, &inner, pippin_json_get(schema, "additionalProperties"));
    }
    return pippin_schema_inner(o->c, &inner);
}

static pippin_expr named_member(const object *o, const property *named) {
    pippin_schema_compiler *c = o->c;
    uint32_t matched = 0;
    for (size_t i = 0; i < o->pattern_count; i++) {
        pippin_expr pattern = pippin_schema_pattern(c, o->patterns[i]->key, o->patterns[i]->key_size, 0);
        pattern = pippin_expr_after(c->store, pattern, named->name, named->size);
        matched |= (uint32_t)c->store->nodes[pattern].nullable << i;
    }
    pippin_expr key = pippin_schema_key(c, named->name, named->size);
    if (o->limits_names && !pippin_expr_and(c->store, key, o->names)) return PIPPIN_NOTHING;
    return PIPPIN_SEQUENCE(c->store, key, c->colon, value_of(o, named, matched));
}

/* Splits `keys` by each pattern from `next` on, and gives every part its value. */
static pippin_expr split_keys(const object *o, pippin_expr keys, char quote, size_t next, uint32_t matched) {
    pippin_exprs *store = o->c->store;
    if (!keys) return PIPPIN_NOTHING;
    if (next == o->pattern_count) {
        pippin_expr mark = pippin_expr_literal(store, &quote, quote != 0), value = value_of(o, NULL, matched);
        keys = PIPPIN_SEQUENCE(store, mark, keys, mark);
        if (o->limits_names) keys = pippin_expr_and(store, keys, o->names);
        return PIPPIN_SEQUENCE(store, keys, o->c->colon, value);
    }
    pippin_expr pattern = pippin_schema_pattern(o->c, o->patterns[next]->key, o->patterns[next]->key_size, quote);
    pippin_expr inside = split_keys(o, pippin_expr_and(store, keys, pattern), quote, next + 1, matched | 1u << next);
    return pippin_expr_or(store, inside,
                          split_keys(o, pippin_expr_except(store, keys, pattern), quote, next + 1, matched));
}

static bool is_closed(const object *o) {
    bool describes = !o->c->level;
    for (size_t i = 0; i < o->terms.count; i++) {
        const pippin_json *schema = o->terms.items[i].json;
        if (o->pattern_count || pippin_json_get(schema, "additionalProperties")) return false;
        describes |= pippin_json_get(schema, "properties") != NULL;
    }
    return describes;
}

static pippin_expr other_member(const object *o) {
    static const char bare_key[] = "[\\w$.-]+";
    pippin_exprs *store = o->c->store;
    const pippin_schema_options *options = o->c->options;
    if ((options->closed && is_closed(o)) || (!o->pattern_count && !value_of(o, NULL, 0))) return PIPPIN_NOTHING;
    pippin_expr all = PIPPIN_NOTHING;
    for (int i = 0; i <= (options->python && !options->quote); i++) {
        char quote = options->quote ? 0 : "\"'"[i];
        size_t from = store->pending.size;
        for (size_t j = 0; j < count_of(o); j++)
            pippin_expr_offer(store,
                              pippin_expr_escaped(store, properties_of(o)[j].name, properties_of(o)[j].size, quote));
        pippin_expr named = pippin_expr_choose(store, from);
        pippin_expr any = quote ? pippin_expr_star(store, pippin_expr_any_character(store, quote))
                                : pippin_expr_regex(store, bare_key, strlen(bare_key), false, 0);
        all = pippin_expr_or(store, split_keys(o, pippin_expr_except(store, any, named), quote, 0, 0), all);
    }
    return all;
}

/* Adds the members that have a value. False if a required one has none. */
static bool add_members(const object *o, bool required, pippin_buffer *members) {
    for (size_t i = 0; i < count_of(o); i++) {
        if (properties_of(o)[i].required != required) continue;
        pippin_expr member = named_member(o, &properties_of(o)[i]);
        if (member) pippin_buffer_add(members, &member, sizeof member);
        if (!member && required) return false;
    }
    return true;
}

/* Schemas that are merged have no one order. */
static bool has_one_source(const object *o) {
    size_t sources = 0;
    for (size_t i = 0; i < o->terms.count; i++)
        sources += pippin_json_get(o->terms.items[i].json, "properties") ||
                   pippin_json_get(o->terms.items[i].json, "required");
    return sources == 1;
}

static pippin_expr build(object *o, pippin_buffer *members) {
    pippin_schema_compiler *c = o->c;
    pippin_exprs *store = c->store;
    list_properties(o);
    list_rules_for_names(o);
    if (!add_members(o, true, members)) return PIPPIN_NOTHING;
    pippin_list list = {.required = (uint32_t)(members->size / sizeof(pippin_expr)), .separator = c->comma};
    add_members(o, false, members);
    if (members->failed) return pippin_exprs_fail_nomem(store);
    list.count = (uint32_t)(members->size / sizeof(pippin_expr));
    list.other = other_member(o);
    list.ordered = list.count == list.required && !list.other && has_one_source(o);
    pippin_terms_count(c, o->terms, "Properties", &list.least, &list.most);
    if (list.other && list.least > list.required + 1 && list.least <= list.most) /* A key could come twice. */
        return pippin_exprs_fail(store, PIPPIN_ERR_UNSUPPORTED,
                                 "\"minProperties\" cannot be enforced when it may take two unnamed properties");
    pippin_expr inside = pippin_expr_then(store, pippin_expr_list(store, list, (void *)members->data), c->space);
    if (!list.required && !list.least) inside = pippin_expr_optional(store, inside);
    return PIPPIN_SEQUENCE(store, pippin_expr_text(store, "{"), c->space, inside, pippin_expr_text(store, "}"));
}

pippin_expr pippin_schema_object(pippin_schema_compiler *c, pippin_terms terms) {
    object o = {.c = c, .terms = terms};
    pippin_buffer members = {0};
    pippin_expr expr = build(&o, &members);
    pippin_buffer_free(&members);
    pippin_buffer_free(&o.properties);
    return expr;
}
