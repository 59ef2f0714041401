/* What the files of the schema compiler share.
 *
 * The unit of work is a list of terms that one value must all satisfy. "$ref" and "allOf" add terms, and a choice is
 * tried branch by branch beside the other terms. When no choice is left, each type is built from the keywords of all
 * terms together. A list that comes up again inside itself becomes a rule. */
#ifndef PIPPIN_GRAMMAR_SCHEMA_COMPILER_H
#define PIPPIN_GRAMMAR_SCHEMA_COMPILER_H

#include "base/json.h"
#include "base/map.h"
#include "grammar/schema/schema.h"

enum {
    PIPPIN_TYPE_NULL = 1,
    PIPPIN_TYPE_BOOLEAN = 2,
    PIPPIN_TYPE_INTEGER = 4,
    PIPPIN_TYPE_FRACTION = 8, /* The other numbers. */
    PIPPIN_TYPE_NUMBER = PIPPIN_TYPE_INTEGER | PIPPIN_TYPE_FRACTION,
    PIPPIN_TYPE_STRING = 16,
    PIPPIN_TYPE_ARRAY = 32,
    PIPPIN_TYPE_OBJECT = 64,
    PIPPIN_TYPE_ANY = 127
};

/* Keywords of rewritten schemas. They are not UTF-8, so no user's schema has them. */
#define PIPPIN_KEY_TYPES "\xff type"       /* Its `count` holds the types. */
#define PIPPIN_KEY_NOT_ENUM "\xff enum"    /* Values that are left out. */
#define PIPPIN_KEY_NOT_PATTERN "\xff text" /* A pattern that must not match. */
#define PIPPIN_KEY_REFUSED "\xff no"       /* The name of a keyword that has no opposite. */

typedef struct {
    enum { PIPPIN_TERM_TYPES, PIPPIN_TERM_KEYWORDS, PIPPIN_TERM_ANY_OF, PIPPIN_TERM_ONE_OF } kind;
    unsigned types;
    const pippin_json *json; /* A schema, for its own keywords, or a choice's list. */
} pippin_term;

typedef struct {
    const pippin_term *items;
    size_t count;
} pippin_terms;

typedef struct {
    pippin_exprs *store;
    const pippin_schema_options *options;
    const pippin_json *root;
    pippin_arena arena;
    bool old_draft; /* Before 2019, a "$ref" hides the keywords beside it. */
    bool indexed;
    pippin_map resources, bases; /* Schemas by their URIs, and the base URI of each that has a "$ref". */
    pippin_map compiled, rewritten, patterns;
    struct pippin_compiled *newest;
    int level, depth; /* Of values inside values, and of calls. */
    pippin_expr space, comma, colon, loose_character;
} pippin_schema_compiler;

/* schema.c. `terms` is a buffer of pippin_term; `schema` may be NULL. */
void pippin_terms_add(pippin_schema_compiler *c, pippin_buffer *terms, const pippin_json *schema);
/* The values inside the present one that satisfy the terms, which are freed. */
pippin_expr pippin_schema_inner(pippin_schema_compiler *c, pippin_buffer *terms);
/* Names the place of `schema`, if it is part of the user's. */
PIPPIN_PRINTF(4)
pippin_expr pippin_schema_fail(pippin_schema_compiler *c, const pippin_json *schema, pippin_status status,
                               const char *format, ...);
/* These fail the store when memory runs out. */
void *pippin_schema_copy(pippin_schema_compiler *c, const void *data, size_t size);
void pippin_schema_remember(pippin_schema_compiler *c, pippin_map *map, const void *key, size_t size,
                            const void *value);

/* pippin_json_get for a key that may hold NULs. */
const pippin_json *pippin_schema_member(pippin_schema_compiler *c, const pippin_json *object, const char *key,
                                        size_t size);

/* keywords.c */
typedef struct {
    const char *name;
    unsigned kinds; /* Of its value, a bit for each pippin_json_kind. */
    unsigned types; /* Of the values that it bears on. */
    enum {
        PIPPIN_KEYWORD_LOCAL,
        PIPPIN_KEYWORD_TYPE,
        PIPPIN_KEYWORD_VALUES,
        PIPPIN_KEYWORD_REF,
        PIPPIN_KEYWORD_ALL_OF,
        PIPPIN_KEYWORD_ANY_OF,
        PIPPIN_KEYWORD_ONE_OF,
        PIPPIN_KEYWORD_REWRITTEN,
        PIPPIN_KEYWORD_REFUSED
    } role;
} pippin_keyword;

/* NULL for a member that demands nothing, and for one whose value is of the wrong kind, which fails. */
const pippin_keyword *pippin_keyword_of(pippin_schema_compiler *c, const pippin_json *schema,
                                        const pippin_json_member *member);
unsigned pippin_types_named(pippin_schema_compiler *c, const pippin_json *schema, const pippin_json *names);
/* The tightest of the terms' bounds on a count, where `noun` is "Length", "Items" or "Properties". */
void pippin_terms_count(pippin_schema_compiler *c, pippin_terms terms, const char *noun, uint32_t *least,
                        uint32_t *most);
/* Whether a "minimum" or "maximum" is made exclusive in the way of draft 4. */
bool pippin_bound_is_exclusive(const pippin_json *schema, bool above);

/* references.c */
const pippin_json *pippin_schema_resolve(pippin_schema_compiler *c, const pippin_json *schema);
/* Appends the JSON pointer of an object; false when it is not under `from`. */
bool pippin_schema_locate(const pippin_json *from, const pippin_json *object, pippin_buffer *pointer);

/* rewrite.c: schemas that say the same without "not", "if" or a dependency. NULL after a failure. */
const pippin_json *pippin_schema_negate(pippin_schema_compiler *c, const pippin_json *schema);
const pippin_json *pippin_schema_rewrite(pippin_schema_compiler *c, const pippin_json *schema,
                                         const pippin_json_member *member);

/* values.c and objects.c. The terms hold no choice. */
pippin_expr pippin_schema_values(pippin_schema_compiler *c, pippin_terms terms, unsigned types);
pippin_expr pippin_schema_object(pippin_schema_compiler *c, pippin_terms terms);
pippin_expr pippin_schema_key(pippin_schema_compiler *c, const char *key, size_t size);
pippin_expr pippin_schema_pattern(pippin_schema_compiler *c, const char *pattern, size_t size, char quote);

#endif
