/* The tokens of model.mil. Failure is sticky: the text then seems to end, and the caller checks `status` once. */
#ifndef PIPPIN_FORMATS_MIL_LEXER_H
#define PIPPIN_FORMATS_MIL_LEXER_H

#include "base/buffer.h"
#include "base/bytes.h"

enum { PIPPIN_MAX_MIL_WORD = 1024 }; /* Bytes in a name or a number. */

typedef struct {
    const char *start, *at, *end;
    pippin_status status;
    pippin_error *err;
    char word[PIPPIN_MAX_MIL_WORD + 1];
} pippin_mil_lexer;

/* Records the first failure, with its line. */
PIPPIN_PRINTF(3) void pippin_mil_fail(pippin_mil_lexer *lexer, pippin_status status, const char *format, ...);

char pippin_mil_peek(pippin_mil_lexer *lexer);           /* The next token's first byte; 0 at the end. */
char pippin_mil_peek_past_word(pippin_mil_lexer *lexer); /* The same after a word, if one comes next. */
bool pippin_mil_accept(pippin_mil_lexer *lexer, char mark);
void pippin_mil_expect(pippin_mil_lexer *lexer, const char *marks);
/* For a list with commas, whose opening mark has been read: whether another item follows. `first` starts as true. */
bool pippin_mil_next_item(pippin_mil_lexer *lexer, char closing, bool *first);
/* Passes over a bracket of any kind and all that it holds. */
void pippin_mil_skip_group(pippin_mil_lexer *lexer);

const char *pippin_mil_word(pippin_mil_lexer *lexer); /* Valid until the next word or number. */
void pippin_mil_keyword(pippin_mil_lexer *lexer, const char *keyword);
int64_t pippin_mil_integer(pippin_mil_lexer *lexer, int64_t lowest, int64_t highest);
double pippin_mil_float(pippin_mil_lexer *lexer);
void pippin_mil_quoted(pippin_mil_lexer *lexer, pippin_buffer *out); /* Appends it; `out` may be NULL. */

#endif
