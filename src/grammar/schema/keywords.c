/* The keywords that demand something. The standard makes all others annotations. */
#include <math.h>
#include <string.h>

#include "grammar/schema/compiler.h"

enum {
    BOOL = 1 << PIPPIN_JSON_BOOL,
    NUMBER = 1 << PIPPIN_JSON_INTEGER | 1 << PIPPIN_JSON_FLOAT,
    STRING = 1 << PIPPIN_JSON_STRING,
    ARRAY = 1 << PIPPIN_JSON_ARRAY,
    OBJECT = 1 << PIPPIN_JSON_OBJECT,
    SCHEMA = BOOL | OBJECT,
    ANY = 0xff
};

static const pippin_keyword keywords[] = {
    {"type", STRING | ARRAY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_TYPE},
    {"enum", ARRAY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_VALUES},
    {"const", ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_VALUES},
    {"$ref", STRING, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REF},
    {"allOf", ARRAY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_ALL_OF},
    {"anyOf", ARRAY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_ANY_OF},
    {"oneOf", ARRAY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_ONE_OF},

    {"properties", OBJECT, PIPPIN_TYPE_OBJECT},
    {"required", ARRAY, PIPPIN_TYPE_OBJECT},
    {"additionalProperties", SCHEMA, PIPPIN_TYPE_OBJECT},
    {"patternProperties", OBJECT, PIPPIN_TYPE_OBJECT},
    {"propertyNames", SCHEMA, PIPPIN_TYPE_OBJECT},
    {"minProperties", NUMBER, PIPPIN_TYPE_OBJECT},
    {"maxProperties", NUMBER, PIPPIN_TYPE_OBJECT},
    {"items", SCHEMA | ARRAY, PIPPIN_TYPE_ARRAY},
    {"prefixItems", ARRAY, PIPPIN_TYPE_ARRAY},
    {"additionalItems", SCHEMA, PIPPIN_TYPE_ARRAY},
    {"minItems", NUMBER, PIPPIN_TYPE_ARRAY},
    {"maxItems", NUMBER, PIPPIN_TYPE_ARRAY},
    {"minLength", NUMBER, PIPPIN_TYPE_STRING},
    {"maxLength", NUMBER, PIPPIN_TYPE_STRING},
    {"pattern", STRING, PIPPIN_TYPE_STRING},
    {"format", STRING, PIPPIN_TYPE_STRING},
    {"minimum", NUMBER, PIPPIN_TYPE_NUMBER},
    {"maximum", NUMBER, PIPPIN_TYPE_NUMBER},
    {"exclusiveMinimum", NUMBER | BOOL, PIPPIN_TYPE_NUMBER},
    {"exclusiveMaximum", NUMBER | BOOL, PIPPIN_TYPE_NUMBER},
    {"multipleOf", NUMBER, PIPPIN_TYPE_NUMBER},

    {"not", SCHEMA, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REWRITTEN},
    {"if", SCHEMA, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REWRITTEN},
    {"dependencies", OBJECT, PIPPIN_TYPE_OBJECT, PIPPIN_KEYWORD_REWRITTEN},
    {"dependentRequired", OBJECT, PIPPIN_TYPE_OBJECT, PIPPIN_KEYWORD_REWRITTEN},
    {"dependentSchemas", OBJECT, PIPPIN_TYPE_OBJECT, PIPPIN_KEYWORD_REWRITTEN},
    {PIPPIN_KEY_TYPES, ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_TYPE},
    {PIPPIN_KEY_NOT_ENUM, ANY, PIPPIN_TYPE_ANY},
    {PIPPIN_KEY_NOT_PATTERN, ANY, PIPPIN_TYPE_STRING},
    {PIPPIN_KEY_REFUSED, ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REFUSED},

    {"uniqueItems", BOOL, PIPPIN_TYPE_ARRAY, PIPPIN_KEYWORD_REFUSED},
    {"contains", ANY, PIPPIN_TYPE_ARRAY, PIPPIN_KEYWORD_REFUSED},
    {"unevaluatedItems", ANY, PIPPIN_TYPE_ARRAY, PIPPIN_KEYWORD_REFUSED},
    {"unevaluatedProperties", ANY, PIPPIN_TYPE_OBJECT, PIPPIN_KEYWORD_REFUSED},
    {"$dynamicRef", ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REFUSED},
    {"$recursiveRef", ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REFUSED},
    {"extends", ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REFUSED}, /* These three are from draft 3. */
    {"disallow", ANY, PIPPIN_TYPE_ANY, PIPPIN_KEYWORD_REFUSED},
    {"divisibleBy", ANY, PIPPIN_TYPE_NUMBER, PIPPIN_KEYWORD_REFUSED},
};

const pippin_keyword *pippin_keyword_of(pippin_schema_compiler *c, const pippin_json *schema,
                                        const pippin_json_member *member) {
    pippin_exprs_spend(c->store, 4);
    for (const pippin_keyword *keyword = keywords; keyword < keywords + PIPPIN_COUNT(keywords); keyword++) {
        if (*keyword->name != *member->key || strlen(keyword->name) != member->key_size ||
            strcmp(keyword->name, member->key) != 0)
            continue;
        if (keyword->kinds >> member->value.kind & 1)
            return keyword->kinds == BOOL && !member->value.boolean ? NULL : keyword;
        unsigned kinds = keyword->kinds;
        pippin_schema_fail(c, schema, PIPPIN_ERR_FORMAT, "\"%s\" must be %s", keyword->name,
                           kinds & NUMBER   ? "a number"
                           : kinds & STRING ? "a string"
                           : kinds & OBJECT ? "an object"
                           : kinds & ARRAY  ? "an array"
                                            : "true or false");
    }
    return NULL;
}

unsigned pippin_types_named(pippin_schema_compiler *c, const pippin_json *schema, const pippin_json *names) {
    static const char *const known[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    if (names->kind == PIPPIN_JSON_NULL) return (unsigned)names->count;
    bool listed = names->kind == PIPPIN_JSON_ARRAY;
    unsigned types = 0;
    for (size_t i = 0; i < (listed ? names->count : 1) && pippin_exprs_spend(c->store, 1); i++) {
        const char *name = pippin_json_string(listed ? &names->items[i] : names);
        size_t at = 0;
        while (at < PIPPIN_COUNT(known) && (!name || strcmp(name, known[at]) != 0)) at++;
        if (at == PIPPIN_COUNT(known))
            return pippin_schema_fail(c, schema, PIPPIN_ERR_FORMAT,
                                      "\"type\" must be null, boolean, integer, number, string, array or object, "
                                      "as a string%s%s",
                                      name ? ", and not " : "", name ? name : "");
        types |= 1u << at;
    }
    return types & PIPPIN_TYPE_FRACTION ? types | PIPPIN_TYPE_NUMBER : types;
}

void pippin_terms_count(pippin_schema_compiler *c, pippin_terms terms, const char *noun, uint32_t *least,
                        uint32_t *most) {
    *least = 0;
    *most = PIPPIN_UNBOUNDED;
    for (int lower = 0; lower < 2; lower++) {
        char name[16];
        stpcpy(stpcpy(name, lower ? "min" : "max"), noun);
        for (size_t i = 0; i < terms.count; i++) {
            double value;
            if (!pippin_json_number(pippin_json_get(terms.items[i].json, name), &value)) continue;
            if (value < 0 || value != floor(value))
                pippin_schema_fail(c, terms.items[i].json, PIPPIN_ERR_FORMAT, "\"%s\" must be a whole number from 0",
                                   name);
            else if (lower && value > *least)
                *least = (uint32_t)fmin(value, INT32_MAX);
            else if (!lower && value < *most && value < INT32_MAX) /* No context holds more. */
                *most = (uint32_t)value;
        }
    }
}

bool pippin_bound_is_exclusive(const pippin_json *schema, bool above) {
    bool exclusive = false;
    pippin_json_bool(pippin_json_get(schema, above ? "exclusiveMinimum" : "exclusiveMaximum"), &exclusive);
    return exclusive;
}
