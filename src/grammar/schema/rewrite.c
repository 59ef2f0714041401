/* Negation, conditions and dependencies, said again with "anyOf" and the keywords that can be enforced. Each step
 * pushes a "not" down by one level only, so recursive schemas have finite rewrites. */
#include <string.h>

#include "grammar/schema/compiler.h"
#include "grammar/schema/formats.h"

#define MEMBER(key, value) {key, sizeof(key) - 1, value}
#define SCHEMA(c, ...)                                                                                                 \
    container(c, PIPPIN_JSON_OBJECT, (pippin_json_member[]){__VA_ARGS__}, sizeof((pippin_json_member[]){__VA_ARGS__}))
#define LIST(c, ...) container(c, PIPPIN_JSON_ARRAY, (pippin_json[]){__VA_ARGS__}, sizeof((pippin_json[]){__VA_ARGS__}))
#define TYPES(types) MEMBER(PIPPIN_KEY_TYPES, ((pippin_json){.count = (types)}))

static const pippin_json never = {.kind = PIPPIN_JSON_BOOL}, always = {.kind = PIPPIN_JSON_BOOL, .boolean = true};

static pippin_json container(pippin_schema_compiler *c, pippin_json_kind kind, const void *parts, size_t size) {
    size_t count = size / (kind == PIPPIN_JSON_ARRAY ? sizeof(pippin_json) : sizeof(pippin_json_member));
    const pippin_json *copy = pippin_exprs_spend(c->store, size / 8) ? pippin_schema_copy(c, parts, size) : NULL;
    return copy ? (pippin_json){.kind = kind, .count = count, .items = copy} : never;
}

static pippin_json string(const char *text, size_t size) {
    return (pippin_json){.kind = PIPPIN_JSON_STRING, .count = size, .text = text};
}

static pippin_json opposite(pippin_schema_compiler *c, pippin_json schema) { return SCHEMA(c, MEMBER("not", schema)); }

static pippin_json both(pippin_schema_compiler *c, pippin_json a, pippin_json b) {
    return SCHEMA(c, MEMBER("allOf", LIST(c, a, b)));
}

static pippin_json either(pippin_schema_compiler *c, pippin_json a, pippin_json b) {
    return SCHEMA(c, MEMBER("anyOf", LIST(c, a, b)));
}

static pippin_json with_property(pippin_schema_compiler *c, unsigned types, pippin_json key, pippin_json schema) {
    return SCHEMA(c, TYPES(types), MEMBER("properties", SCHEMA(c, {key.text, key.count, schema})));
}

static void add(pippin_buffer *list, pippin_json schema) { pippin_buffer_add(list, &schema, sizeof schema); }

/* Frees the list. */
static pippin_json gather(pippin_schema_compiler *c, const char *keyword, pippin_buffer *list) {
    if (list->failed) pippin_exprs_fail_nomem(c->store);
    pippin_json items = container(c, PIPPIN_JSON_ARRAY, list->data, list->size);
    pippin_buffer_free(list);
    return SCHEMA(c, {keyword, strlen(keyword), items});
}

/* Adds the way to pass a bound, if there is one. False for any other keyword. */
static bool break_bound(pippin_schema_compiler *c, const pippin_json *schema, const pippin_keyword *keyword,
                        pippin_json bound, pippin_buffer *ways) {
    static const char *const pairs[][2] = {{"minimum", "exclusiveMaximum"},
                                           {"exclusiveMinimum", "maximum"},
                                           {"minLength", "maxLength"},
                                           {"minItems", "maxItems"},
                                           {"minProperties", "maxProperties"}};
    for (size_t i = 0; i < 2 * PIPPIN_COUNT(pairs); i++) {
        size_t pair = i / 2, upper = i % 2;
        if (strcmp(keyword->name, pairs[pair][upper]) != 0) continue;
        double value;
        if (!pippin_json_number(&bound, &value)) return true;
        if (pair >= 2) {
            bound = (pippin_json){.kind = PIPPIN_JSON_FLOAT, .real = upper ? value + 1 : value - 1};
            if (bound.real < 0) return true;
        } else if (pair == upper && pippin_bound_is_exclusive(schema, !upper)) {
            pair = !pair;
        }
        const char *name = pairs[pair][!upper];
        add(ways, SCHEMA(c, TYPES(keyword->types), {name, strlen(name), bound}));
        return true;
    }
    return false;
}

static bool demands_nothing(const pippin_keyword *keyword, const pippin_json *value) {
    if (!strcmp(keyword->name, "format")) return !pippin_format_pattern(value->text);
    return value->kind == PIPPIN_JSON_BOOL ? value->boolean && keyword->role == PIPPIN_KEYWORD_LOCAL
                                           : value->kind == PIPPIN_JSON_OBJECT && !value->count;
}

/* Adds the ways in which a value can break one keyword of a schema. */
static void break_keyword(pippin_schema_compiler *c, const pippin_json *schema, const pippin_json_member *member,
                          const pippin_keyword *keyword, pippin_buffer *ways) {
    const char *name = keyword->name;
    pippin_json value = member->value;
    if (keyword->role == PIPPIN_KEYWORD_TYPE) {
        add(ways, SCHEMA(c, TYPES(PIPPIN_TYPE_ANY & ~pippin_types_named(c, schema, &value))));
    } else if (keyword->role == PIPPIN_KEYWORD_VALUES) {
        add(ways, SCHEMA(c, MEMBER(PIPPIN_KEY_NOT_ENUM, strcmp(name, "const") ? value : LIST(c, value))));
    } else if (!strcmp(name, "not")) {
        add(ways, value);
    } else if (keyword->role == PIPPIN_KEYWORD_REF || keyword->role == PIPPIN_KEYWORD_REWRITTEN) {
        const pippin_json *same =
            *name == '$' ? pippin_schema_resolve(c, schema) : pippin_schema_rewrite(c, schema, member);
        if (same) add(ways, opposite(c, *same));
    } else if (keyword->role == PIPPIN_KEYWORD_ALL_OF) {
        for (size_t i = 0; i < value.count; i++) add(ways, opposite(c, value.items[i]));
    } else if (keyword->role == PIPPIN_KEYWORD_ANY_OF) {
        pippin_buffer all = {0};
        for (size_t i = 0; i < value.count; i++) add(&all, opposite(c, value.items[i]));
        add(ways, gather(c, "allOf", &all));
    } else if (!strcmp(name, "required")) {
        for (size_t i = 0; i < value.count; i++)
            if (value.items[i].kind == PIPPIN_JSON_STRING)
                add(ways, with_property(c, PIPPIN_TYPE_OBJECT, value.items[i], never));
    } else if (!strcmp(name, "properties")) {
        for (size_t i = 0; i < value.count; i++) {
            pippin_json key = string(value.members[i].key, value.members[i].key_size);
            add(ways, both(c, with_property(c, PIPPIN_TYPE_OBJECT, key, opposite(c, value.members[i].value)),
                           SCHEMA(c, MEMBER("required", LIST(c, key)))));
        }
    } else if (!strcmp(name, "pattern")) {
        add(ways, SCHEMA(c, TYPES(PIPPIN_TYPE_STRING), MEMBER(PIPPIN_KEY_NOT_PATTERN, value)));
    } else if (!break_bound(c, schema, keyword, value, ways) && !demands_nothing(keyword, &value)) {
        add(ways, SCHEMA(c, TYPES(keyword->types), MEMBER(PIPPIN_KEY_REFUSED, string(name, strlen(name)))));
    }
}

/* Rewrites are kept by the address of what they came from. */
static const pippin_json *keep(pippin_schema_compiler *c, const void *source, pippin_json schema) {
    const void **key = pippin_schema_copy(c, &source, sizeof source);
    const pippin_json *kept = pippin_schema_copy(c, &schema, sizeof schema);
    if (key && kept) pippin_schema_remember(c, &c->rewritten, key, sizeof source, kept);
    return c->store->status == PIPPIN_OK ? kept : NULL;
}

const pippin_json *pippin_schema_negate(pippin_schema_compiler *c, const pippin_json *schema) {
    if (schema->kind == PIPPIN_JSON_BOOL) return schema->boolean ? &never : &always;
    if (schema->kind != PIPPIN_JSON_OBJECT) return schema; /* Its reader refuses it. */
    if (!schema->count) return &never;
    const void *source = schema->members;
    const pippin_json *known = pippin_map_get(&c->rewritten, &source, sizeof source);
    if (known) return known;
    pippin_buffer ways = {0};
    bool hidden = c->old_draft && pippin_json_get(schema, "$ref");
    for (const pippin_json_member *member = schema->members; member < schema->members + schema->count; member++) {
        const pippin_keyword *keyword = pippin_keyword_of(c, schema, member);
        if (keyword && (!hidden || keyword->role == PIPPIN_KEYWORD_REF))
            break_keyword(c, schema, member, keyword, &ways);
    }
    return keep(c, source, gather(c, "anyOf", &ways));
}

static pippin_json rewrite_condition(pippin_schema_compiler *c, const pippin_json *schema, pippin_json condition) {
    const pippin_json *then = pippin_json_get(schema, "then"), *otherwise = pippin_json_get(schema, "else");
    if (!then && !otherwise) return always;
    return either(c, both(c, condition, then ? *then : always),
                  both(c, opposite(c, condition), otherwise ? *otherwise : always));
}

static pippin_json rewrite_dependencies(pippin_schema_compiler *c, const pippin_json *dependencies) {
    pippin_buffer all = {0};
    for (size_t i = 0; i < dependencies->count; i++) {
        const pippin_json_member *member = &dependencies->members[i];
        pippin_json key = string(member->key, member->key_size), demand = member->value;
        if (demand.kind == PIPPIN_JSON_ARRAY) demand = SCHEMA(c, MEMBER("required", demand));
        add(&all, either(c, with_property(c, PIPPIN_TYPE_ANY, key, never),
                         both(c, SCHEMA(c, TYPES(PIPPIN_TYPE_OBJECT), MEMBER("required", LIST(c, key))), demand)));
    }
    return gather(c, "allOf", &all);
}

const pippin_json *pippin_schema_rewrite(pippin_schema_compiler *c, const pippin_json *schema,
                                         const pippin_json_member *member) {
    if (!strcmp(member->key, "not")) return pippin_schema_negate(c, &member->value);
    const void *source = &member->value;
    const pippin_json *known = pippin_map_get(&c->rewritten, &source, sizeof source);
    if (known) return known;
    return keep(c, source,
                strcmp(member->key, "if") ? rewrite_dependencies(c, &member->value)
                                          : rewrite_condition(c, schema, member->value));
}
