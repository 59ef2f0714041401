/* Jinja templates, as transformers configures Jinja2 for chat. docs/reference/templates.md lists what is supported. */
#ifndef PIPPIN_TEXT_JINJA_H
#define PIPPIN_TEXT_JINJA_H

#include <time.h>

#include "base/json.h"
#include "base/text_range.h"

enum {
    PIPPIN_JINJA_MAX_SOURCE = 1 << 20,   /* Bytes of a template. */
    PIPPIN_JINJA_MAX_DEPTH = 512,        /* Statements, expressions, calls and values within one another. */
    PIPPIN_JINJA_MAX_STEPS = 100000000,  /* Operations of one rendering; long strings and lists count as many. */
    PIPPIN_JINJA_MAX_MEMORY = 512 << 20, /* Bytes of one rendering. */
    PIPPIN_JINJA_MAX_TEXT = 32 << 20,    /* Bytes of the output, or of any other string. */
    PIPPIN_JINJA_MAX_RANGE = 100000      /* Items of range(), as in Jinja2's sandbox. */
};

typedef struct jinja_node pippin_jinja_template; /* Immutable, so threads may share one. */

typedef struct {
    const char *name;
    const pippin_json *value;
    pippin_text_origin origin; /* Of its strings, which are followed into the output. */
    pippin_text_origin (*item_origin)(const pippin_json *item); /* NULL, or the same for each item of an array. */
    /* With that: NULL, or for each item NULL or the origin of each byte of its string "content". */
    const char *const *content_origins;
} pippin_jinja_variable;

typedef struct {
    const pippin_jinja_variable *variables; /* The last of a name wins. */
    size_t variable_count;
    const struct tm *now; /* NULL means the local time. */
} pippin_jinja_input;

/* `source` is valid UTF-8. The template lives in `arena`. Messages give the line. Unless `literals` is NULL, the
 * template's own text and strings are appended to it, each followed by a NUL. */
pippin_status pippin_jinja_compile(pippin_arena *arena, const char *source, size_t size,
                                   const pippin_jinja_template **out, pippin_buffer *literals, pippin_error *err);

/* Appends the output to `text` and, unless `ranges` is NULL, a pippin_text_range for each run of bytes of `text` that
 * has one origin other than the template. Both keep their former content on failure. */
pippin_status pippin_jinja_render(const pippin_jinja_template *program, const pippin_jinja_input *input,
                                  pippin_buffer *text, pippin_buffer *ranges, pippin_error *err);

#endif
