/* Filters, tests, methods and global functions: tables of C functions with Python's way of passing arguments. */
#ifndef PIPPIN_TEXT_JINJA_BUILTIN_H
#define PIPPIN_TEXT_JINJA_BUILTIN_H

#include "text/jinja/value.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_list positional;
    jinja_dict named;
} jinja_arguments;

typedef struct {
    jinja_value self; /* What is filtered, tested, or has the method. */
    int variant;
    jinja_value at[JINJA_MAX_PARAMETERS]; /* By parameter; ABSENT where none was given. */
    jinja_arguments raw;
} jinja_call;

typedef struct jinja_builtin {
    const char *name; /* NULL ends a table. */
    jinja_value (*run)(jinja_context *c, const jinja_call *call);
    const char *parameters; /* Names between spaces; NULL takes any arguments, in `raw`. */
    int required;
    int variant; /* Tells apart the entries that share a function. */
} jinja_builtin;

typedef struct jinja_function {
    const jinja_builtin *builtin; /* NULL for one that Python has and pippin lacks. */
    jinja_value self, name;
} jinja_function;

extern const jinja_builtin pippin_jinja_value_filters[], pippin_jinja_sequence_filters[], pippin_jinja_tests[];

/* These return NULL for an unknown name. */
const jinja_builtin *pippin_jinja_find_builtin(const jinja_builtin *table, jinja_text name);
const jinja_builtin *pippin_jinja_find_filter(jinja_text name);
const jinja_builtin *pippin_jinja_find_test(jinja_text name);

jinja_value pippin_jinja_function(jinja_context *c, const jinja_builtin *builtin, jinja_value self, jinja_value name);
/* `role` is "filter", "test" or "function", for the message when the builtin is NULL. */
jinja_value pippin_jinja_invoke(jinja_context *c, const char *role, jinja_function function, jinja_arguments arguments);

/* methods.c: the attribute that Python would find on a string, list or dict, or ABSENT. */
jinja_value pippin_jinja_method(jinja_context *c, jinja_value self, jinja_value name);
/* globals.c: ABSENT for an unknown name. */
jinja_value pippin_jinja_global(jinja_context *c, jinja_value name);

/* format.c: `format % values` and format.format(...). */
jinja_text pippin_jinja_format_percent(jinja_context *c, jinja_value format, jinja_value values);
jinja_text pippin_jinja_format_braces(jinja_context *c, jinja_text format, const jinja_arguments *arguments);
jinja_text pippin_jinja_format_fixed(jinja_context *c, double value, int64_t decimals);

#endif
