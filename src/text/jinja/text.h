/* Python's strings, over valid UTF-8. Each byte carries a mark that gives its origin. Every operation copies marks with
 * the bytes and none reads them, so marking cannot change what is rendered. */
#ifndef PIPPIN_TEXT_JINJA_TEXT_H
#define PIPPIN_TEXT_JINJA_TEXT_H

#include "text/jinja/context.h"

typedef struct {
    const char *data;  /* Never NULL; need not end in NUL. */
    const char *marks; /* A pippin_text_origin for each byte, or NULL if the template wrote all. */
    size_t size;
} jinja_text;

/* A zeroed builder is empty. Text taken from it stays valid as it grows. */
typedef struct {
    char *data, *marks;
    size_t size, capacity;
} jinja_builder;

typedef enum { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH = 3 } jinja_sides;
typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZE,
    JINJA_TITLE,      /* The method: a word starts after anything that has no case. */
    JINJA_TITLE_WORDS /* The filter: a word starts after a space, a hyphen or an opening bracket. */
} jinja_case;

#define JINJA_NOT_FOUND SIZE_MAX
/* The arguments for "%.*s". */
#define JINJA_SHOW(text) (int)pippin_min((text).size, 900), (text).data

static inline jinja_text pippin_jinja_text(const char *text) { return (jinja_text){text, NULL, strlen(text)}; }
static inline jinja_text pippin_jinja_cut(jinja_text text, size_t begin, size_t end) {
    return (jinja_text){text.data + begin, text.marks ? text.marks + begin : NULL, end - begin};
}
static inline bool pippin_jinja_same(jinja_text a, jinja_text b) {
    return a.size == b.size && !memcmp(a.data, b.data, a.size);
}
static inline bool pippin_jinja_spells(jinja_text text, const char *word) {
    return pippin_jinja_same(text, pippin_jinja_text(word));
}
static inline pippin_text_origin pippin_jinja_origin(jinja_text text, size_t at) {
    return text.marks ? (pippin_text_origin)text.marks[at] : PIPPIN_FROM_TEMPLATE;
}
static inline jinja_text pippin_jinja_built(const jinja_builder *from) {
    return (jinja_text){from->data ? from->data : "", from->marks, from->size};
}

void pippin_jinja_add(jinja_context *c, jinja_builder *to, jinja_text text);
void pippin_jinja_add_plain(jinja_context *c, jinja_builder *to, const char *text);
void pippin_jinja_add_marked(jinja_context *c, jinja_builder *to, const char *data, size_t size,
                             pippin_text_origin origin);
void pippin_jinja_add_code(jinja_context *c, jinja_builder *to, uint32_t code, pippin_text_origin origin);
/* For numbers and escapes, of at most 63 bytes. */
PIPPIN_PRINTF(4)
void pippin_jinja_add_format(jinja_context *c, jinja_builder *to, pippin_text_origin origin, const char *format, ...);

uint32_t pippin_jinja_next(jinja_text text, size_t *at);     /* The code point at `*at`, which moves past it. */
uint32_t pippin_jinja_previous(jinja_text text, size_t *at); /* The one before `*at`, which moves to its start. */
size_t pippin_jinja_count_codes(jinja_context *c, jinja_text text);
size_t pippin_jinja_offset_of(jinja_context *c, jinja_text text, size_t codes); /* In bytes, at most the size. */
size_t pippin_jinja_find(jinja_context *c, jinja_text text, size_t from, jinja_text part);
size_t pippin_jinja_find_last(jinja_context *c, jinja_text text, jinja_text part);
/* The index of `word` among the space-separated `words`, or -1. */
int pippin_jinja_word_index(const char *words, jinja_text word);

bool pippin_jinja_is_space(uint32_t code);
jinja_text pippin_jinja_strip(jinja_context *c, jinja_text text, const jinja_text *codes,
                              jinja_sides sides); /* NULL strips white space. */
jinja_text pippin_jinja_replace(jinja_context *c, jinja_text text, jinja_text old, jinja_text replacement,
                                int64_t limit); /* A negative limit is none. */
jinja_text pippin_jinja_change_case(jinja_context *c, jinja_text text, jinja_case target);
bool pippin_jinja_has_case(jinja_context *c, jinja_text text, jinja_case target); /* islower and isupper. */
jinja_text pippin_jinja_escape_html(jinja_context *c, jinja_text text);
/* Takes the first line off `rest`, as splitlines would. */
jinja_text pippin_jinja_take_line(jinja_context *c, jinja_text *rest, bool keep_end);

/* Python's int() and float(). False for other text. */
bool pippin_jinja_parse_int(jinja_context *c, jinja_text text, int base, int64_t *out);
bool pippin_jinja_parse_float(jinja_context *c, jinja_text text, double *out);

#endif
