/* Python's values, as far as templates see them. Only namespaces, loops and generators ever change. */
#ifndef PIPPIN_TEXT_JINJA_VALUE_H
#define PIPPIN_TEXT_JINJA_VALUE_H

#include "text/jinja/text.h"

typedef enum {
    JINJA_ABSENT, /* An argument that was not given; templates never see it. */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_BIG_INT, /* From JSON, kept as its digits: it can be printed but not computed with. */
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,      /* What a dict's items(), keys() and values() return. */
    JINJA_GENERATOR, /* What map, select and the like return: always true, without a length, and read once. */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION
} jinja_kind;

typedef struct {
    jinja_kind kind;
    union {
        int64_t integer; /* And BOOL. */
        double real;
        const struct jinja_string *string; /* And BIG_INT, and the name of an UNDEFINED. */
        struct jinja_list *list;           /* LIST to GENERATOR. */
        struct jinja_dict *dict;           /* And NAMESPACE. */
        struct jinja_loop *loop;
        const struct jinja_macro *macro;
        const struct jinja_function *function;
    };
} jinja_value;

typedef struct jinja_string {
    jinja_text text;
    jinja_builder *home; /* Set by concatenation, which appends in place while `text` is all that `home` holds. */
    bool markup;         /* Has been through `safe`: adding another string to it escapes that one for HTML. */
} jinja_string;

typedef struct jinja_list {
    jinja_value *items;
    size_t count, capacity;
} jinja_list;

typedef struct {
    jinja_value key, value;
} jinja_pair;

typedef struct jinja_dict {
    jinja_pair *pairs; /* In order of insertion. */
    size_t count, capacity;
} jinja_dict;

static inline jinja_value pippin_jinja_none(void) { return (jinja_value){.kind = JINJA_NONE}; }
static inline jinja_value pippin_jinja_bool(bool value) { return (jinja_value){JINJA_BOOL, .integer = value}; }
static inline jinja_value pippin_jinja_int(int64_t value) { return (jinja_value){JINJA_INT, .integer = value}; }
static inline jinja_value pippin_jinja_float(double value) { return (jinja_value){JINJA_FLOAT, .real = value}; }
jinja_value pippin_jinja_string(jinja_context *c, jinja_text text);
jinja_value pippin_jinja_markup(jinja_context *c, jinja_text text, bool markup);
jinja_value pippin_jinja_undefined(jinja_value name); /* `name`, if it is a string, is for messages. */
jinja_value pippin_jinja_sequence(jinja_context *c, jinja_kind kind, jinja_list items);
jinja_value pippin_jinja_mapping(jinja_context *c, jinja_kind kind, jinja_dict pairs);
jinja_value pippin_jinja_from_json(jinja_context *c, const pippin_json *json, pippin_text_origin origin);

static inline bool pippin_jinja_is_int(jinja_value value) {
    return value.kind == JINJA_BOOL || value.kind == JINJA_INT;
}
static inline bool pippin_jinja_is_number(jinja_value value) {
    return value.kind >= JINJA_BOOL && value.kind <= JINJA_BIG_INT;
}
static inline bool pippin_jinja_is_indexed(jinja_value value) {
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}
static inline bool pippin_jinja_has_items(jinja_value value) {
    return value.kind >= JINJA_LIST && value.kind <= JINJA_GENERATOR;
}
static inline bool pippin_jinja_is_given(jinja_value value) {
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}
const char *pippin_jinja_type_name(jinja_value value);

/* Raises "expected <wanted>, not <type>", or that the value is undefined. The rest raise it for a wrong type. */
_Noreturn void pippin_jinja_expected(jinja_context *c, const char *wanted, jinja_value value);
jinja_text pippin_jinja_as_text(jinja_context *c, jinja_value value);
int64_t pippin_jinja_as_int(jinja_context *c, jinja_value value);
int64_t pippin_jinja_int_or(jinja_context *c, jinja_value value,
                            int64_t fallback); /* The fallback stands for absent or none. */
double pippin_jinja_as_float(jinja_context *c, jinja_value value);

bool pippin_jinja_truth(jinja_value value);
bool pippin_jinja_equal(jinja_context *c, jinja_value a, jinja_value b);
enum { JINJA_UNORDERED = 2 };
int pippin_jinja_compare(jinja_context *c, jinja_value a, jinja_value b); /* -1, 0, 1, or JINJA_UNORDERED for NaN. */
size_t pippin_jinja_length(jinja_context *c, jinja_value value);
/* What iterating yields, to be read only. This uses a generator up. */
jinja_list pippin_jinja_items(jinja_context *c, jinja_value value);
jinja_list pippin_jinja_pairs(jinja_context *c, const jinja_dict *dict); /* As tuples. */

void pippin_jinja_push(jinja_context *c, jinja_list *list, jinja_value item);
jinja_value *pippin_jinja_lookup(jinja_context *c, const jinja_dict *dict, jinja_value key); /* NULL when absent. */
void pippin_jinja_put(jinja_context *c, jinja_dict *dict, jinja_value key, jinja_value value);
/* Stable, by key. */
void pippin_jinja_sort(jinja_context *c, jinja_pair *pairs, size_t count, bool reverse);

/* print.c: Python's str(), repr() and json.dumps(). */
jinja_text pippin_jinja_str(jinja_context *c, jinja_value value);
void pippin_jinja_add_repr(jinja_context *c, jinja_builder *out, jinja_value value);
/* \xe9, \u20ac or \U0001f600 */
void pippin_jinja_add_code_escape(jinja_context *c, jinja_builder *out, uint32_t code, pippin_text_origin origin);

typedef struct {
    bool ascii, sort_keys, multiline;
    jinja_text indent, comma, colon;
} jinja_json_style;
void pippin_jinja_add_json(jinja_context *c, jinja_builder *out, jinja_value value, const jinja_json_style *style,
                           int level);

#endif
