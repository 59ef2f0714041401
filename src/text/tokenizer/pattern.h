/* Regular expressions written for the reference's engine, Oniguruma, and run by PCRE2. */
#ifndef PIPPIN_TEXT_TOKENIZER_PATTERN_H
#define PIPPIN_TEXT_TOKENIZER_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"
#include "text/tokenizer.h"

enum { PIPPIN_MAX_PATTERN_BYTES = 1 << 15 };

typedef struct {
    pcre2_code *code;
    bool compiled; /* To machine code, which some systems forbid. */
} pippin_pattern;

/* A `literal` pattern matches its own text. Syntax that the two engines read differently is translated or refused. */
pippin_status pippin_pattern_compile(pippin_pattern *pattern, const char *text, size_t size, bool literal,
                                     pippin_error *err);
/* The "pattern" of a Split or a Replace. */
pippin_status pippin_pattern_read(pippin_pattern *pattern, const pippin_json *step, pippin_error *err);
void pippin_pattern_free(pippin_pattern *pattern);

/* What one thread needs for searching. */
typedef struct {
    pcre2_match_data *data;
    pcre2_match_context *limits;
} pippin_searcher;

/* `text_size` scales the work that one search may do. Free the searcher whatever the result. */
pippin_status pippin_searcher_init(pippin_searcher *searcher, size_t text_size, pippin_error *err);
void pippin_searcher_free(pippin_searcher *searcher);

/* Moves `match`, which starts as PIPPIN_BEFORE_MATCHES, to the next one in valid UTF-8. After the last, `match->begin`
 * is SIZE_MAX. */
#define PIPPIN_BEFORE_MATCHES ((pippin_text_range){.begin = SIZE_MAX})
pippin_status pippin_pattern_next(const pippin_pattern *pattern, pippin_searcher *searcher, const char *text,
                                  size_t size, pippin_text_range *match, pippin_error *err);

#endif
