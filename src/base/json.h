/* JSON, read as Python reads it and written as Python writes it, since prompts depend on the spelling. */
#ifndef PIPPIN_BASE_JSON_H
#define PIPPIN_BASE_JSON_H

#include "base/arena.h"
#include "base/buffer.h"

enum { PIPPIN_JSON_MAX_DEPTH = 128 };

typedef enum {
    PIPPIN_JSON_NULL,
    PIPPIN_JSON_BOOL,
    PIPPIN_JSON_INTEGER, /* A literal without a point or exponent, of any length. */
    PIPPIN_JSON_FLOAT,
    PIPPIN_JSON_STRING,
    PIPPIN_JSON_ARRAY,
    PIPPIN_JSON_OBJECT
} pippin_json_kind;

typedef struct pippin_json pippin_json;
typedef struct pippin_json_member pippin_json_member;

struct pippin_json {
    pippin_json_kind kind;
    size_t count; /* Bytes of `text`, or items, or members. */
    union {
        bool boolean;
        double real;              /* FLOAT; infinite when the literal overflows. */
        const char *text;         /* STRING (valid UTF-8, may hold NULs) or an INTEGER's digits; ends in NUL. */
        const pippin_json *items; /* ARRAY */
        const pippin_json_member *members; /* OBJECT, in order. A repeated key has its first place and last value. */
    };
};

struct pippin_json_member {
    const char *key;
    size_t key_size;
    pippin_json value;
};

/* The result lives in `arena`. A byte-order mark is skipped. Messages give the line and column. */
pippin_status pippin_json_parse(pippin_arena *arena, const char *text, size_t size, const pippin_json **out,
                                pippin_error *err);
/* For data that is passed on: a repeated key is refused, and every number is an INTEGER that holds its spelling. */
pippin_status pippin_json_parse_verbatim(pippin_arena *arena, const char *text, size_t size, const pippin_json **out,
                                         pippin_error *err);
/* Also takes Python's NaN and Infinity, which configs hold. Messages start with the path. */
pippin_status pippin_json_read_file(pippin_arena *arena, const char *path, const pippin_json **out, pippin_error *err);

/* These accept NULL, so look-ups chain. */
const pippin_json *pippin_json_get(const pippin_json *object, const char *key); /* NULL when absent. */
static inline bool pippin_json_is(const pippin_json *value, pippin_json_kind kind) {
    return value && value->kind == kind;
}
static inline bool pippin_json_is_set(const pippin_json *value) { return value && value->kind != PIPPIN_JSON_NULL; }
const char *pippin_json_string(const pippin_json *value); /* NULL unless a string. */
/* False, with `out` unchanged, when the value has another type or does not fit. */
bool pippin_json_bool(const pippin_json *value, bool *out);
bool pippin_json_int(const pippin_json *value, int64_t *out);
bool pippin_json_number(const pippin_json *value, double *out);

/* Writes values in order and places the commas. `key` names a member, and is NULL inside an array or at the top.
 * Start from `{.out = &buffer}` for compact text. Running out of memory shows in the buffer. */
typedef struct {
    pippin_buffer *out;
    int indent;      /* Spaces per level; 0 keeps one line. */
    bool spaced;     /* ", " and ": " on one line, as Python's default. */
    bool sort_keys;  /* In pippin_json_put_value. */
    bool non_finite; /* Set once such a number has been written, as null. */
    int depth;
    bool has_items, after_key;
} pippin_json_writer;

void pippin_json_begin_object(pippin_json_writer *writer, const char *key);
void pippin_json_end_object(pippin_json_writer *writer);
void pippin_json_begin_array(pippin_json_writer *writer, const char *key);
void pippin_json_end_array(pippin_json_writer *writer);
/* A key that may hold NULs; the next value is then put with a NULL key. */
void pippin_json_put_key(pippin_json_writer *writer, const char *key, size_t size);
void pippin_json_put_null(pippin_json_writer *writer, const char *key);
void pippin_json_put_bool(pippin_json_writer *writer, const char *key, bool value);
void pippin_json_put_int(pippin_json_writer *writer, const char *key, int64_t value);
void pippin_json_put_float(pippin_json_writer *writer, const char *key, double value);
void pippin_json_put_string(pippin_json_writer *writer, const char *key, const char *text); /* NULL gives null. */
/* Invalid UTF-8 becomes U+FFFD. */
void pippin_json_put_text(pippin_json_writer *writer, const char *key, const char *text, size_t size);
void pippin_json_put_value(pippin_json_writer *writer, const char *key, const pippin_json *value);

/* Python's repr of a float, in any locale. */
void pippin_format_float(pippin_buffer *out, double value);

#endif
