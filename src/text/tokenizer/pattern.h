/* Regular expressions written for the reference's engine, Oniguruma, and run by PCRE2. */
#ifndef PIPPIN_TEXT_TOKENIZER_PATTERN_H
#define PIPPIN_TEXT_TOKENIZER_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/tokenizer.h"

enum { PIPPIN_MAX_PATTERN_BYTES = 1 << 15 };

typedef struct {
    pcre2_code *code;
    bool compiled; /* To machine code, which some systems forbid. */
} pippin_pattern;

/* A `literal` pattern matches its own text. Syntax that the two engines read differently is translated or refused. */
pippin_status pippin_pattern_compile(pippin_pattern *pattern, const char *text, size_t size, bool literal,
                                     pippin_error *err);
void pippin_pattern_free(pippin_pattern *pattern);

/* What one thread needs for searching. */
typedef struct {
    pcre2_match_data *data;
    pcre2_match_context *limits;
} pippin_searcher;

/* `text_size` scales the work that one search may do. Free the searcher whatever the result. */
pippin_status pippin_searcher_init(pippin_searcher *searcher, size_t text_size, pippin_error *err);
void pippin_searcher_free(pippin_searcher *searcher);

/* The first match at or after `from` in valid UTF-8. Without one, `match->begin` is SIZE_MAX. */
pippin_status pippin_pattern_find(const pippin_pattern *pattern, pippin_searcher *searcher, const char *text,
                                  size_t size, size_t from, pippin_text_range *match, pippin_error *err);

#endif
