#include "formats/mil_lexer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"

void pippin_mil_fail(pippin_mil_lexer *lexer, pippin_status status, const char *format, ...) {
    if (lexer->status != PIPPIN_OK) return;
    char message[sizeof lexer->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    size_t line = 1;
    for (const char *at = lexer->start; at < lexer->at; at++) line += *at == '\n';
    lexer->status = pippin_fail(lexer->err, status, "line %zu: %s", line, message);
    lexer->at = lexer->end;
}

static bool is_one_of(char byte, const char *set) { return byte && strchr(set, byte); }

static bool is_word_byte(char byte) {
    return (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || is_one_of(byte, "_@.+-");
}

char pippin_mil_peek(pippin_mil_lexer *lexer) {
    while (lexer->at < lexer->end && is_one_of(*lexer->at, " \n\t\r")) lexer->at++;
    if (lexer->at == lexer->end) return 0;
    return *lexer->at;
}

char pippin_mil_peek_past_word(pippin_mil_lexer *lexer) {
    pippin_mil_peek(lexer);
    const char *before = lexer->at;
    while (lexer->at < lexer->end && is_word_byte(*lexer->at)) lexer->at++;
    char next = pippin_mil_peek(lexer);
    lexer->at = before;
    return next;
}

static void fail_expected(pippin_mil_lexer *lexer, const char *wanted) {
    char found = pippin_mil_peek(lexer);
    if (lexer->at == lexer->end)
        pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "the text is cut off where %s should follow", wanted);
    else if (found > ' ' && found <= '~')
        pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "expected %s, found '%c'", wanted, found);
    else
        pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "expected %s, found the byte 0x%02x", wanted, (uint8_t)found);
}

bool pippin_mil_accept(pippin_mil_lexer *lexer, char mark) {
    if (pippin_mil_peek(lexer) != mark) return false;
    lexer->at++;
    return true;
}

void pippin_mil_expect(pippin_mil_lexer *lexer, const char *marks) {
    for (; *marks; marks++)
        if (!pippin_mil_accept(lexer, *marks)) fail_expected(lexer, (char[]){'\'', *marks, '\'', 0});
}

bool pippin_mil_next_item(pippin_mil_lexer *lexer, char closing, bool *first) {
    if (pippin_mil_accept(lexer, closing)) return false;
    if (!*first && !pippin_mil_accept(lexer, ',')) pippin_mil_expect(lexer, (char[]){closing, 0});
    *first = false;
    return lexer->status == PIPPIN_OK;
}

void pippin_mil_skip_group(pippin_mil_lexer *lexer) {
    if (!is_one_of(pippin_mil_peek(lexer), "([{<")) fail_expected(lexer, "a bracket");
    size_t depth = 0;
    do {
        char next = pippin_mil_peek(lexer);
        if (!next) {
            fail_expected(lexer, "a closing bracket");
            return;
        }
        depth = depth + is_one_of(next, "([{<") - is_one_of(next, ")]}>");
        if (next == '"')
            pippin_mil_quoted(lexer, NULL);
        else
            lexer->at++;
    } while (depth);
}

const char *pippin_mil_word(pippin_mil_lexer *lexer) {
    if (!is_word_byte(pippin_mil_peek(lexer))) fail_expected(lexer, "a name or a number");
    size_t size = 0;
    while (lexer->at < lexer->end && is_word_byte(*lexer->at)) {
        if (size < PIPPIN_MAX_MIL_WORD)
            lexer->word[size++] = *lexer->at++;
        else
            pippin_mil_fail(lexer, PIPPIN_ERR_LIMIT, "a name or number has more than %d bytes", PIPPIN_MAX_MIL_WORD);
    }
    lexer->word[size] = 0;
    return lexer->word;
}

void pippin_mil_keyword(pippin_mil_lexer *lexer, const char *keyword) {
    if (strcmp(pippin_mil_word(lexer), keyword) != 0)
        pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "expected %s, found %.64s", keyword, lexer->word);
}

int64_t pippin_mil_integer(pippin_mil_lexer *lexer, int64_t lowest, int64_t highest) {
    char *rest;
    const char *word = pippin_mil_word(lexer);
    errno = 0;
    long long value = strtoll(word, &rest, 10);
    if (!errno && !*rest && value >= lowest && value <= highest) return value;
    pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "%.64s is not an integer from %" PRId64 " to %" PRId64, word, lowest,
                    highest);
    return 0;
}

/* strtod takes its point from the locale, so the digits after the point move into the exponent. */
double pippin_mil_float(pippin_mil_lexer *lexer) {
    const char *word = pippin_mil_word(lexer), *point = strchr(word, '.');
    char respelled[PIPPIN_MAX_MIL_WORD + 32], *rest = "";
    if (point) {
        bool hexadecimal = strpbrk(word, "xX");
        size_t digits = strcspn(point + 1, hexadecimal ? "pP" : "eE");
        const char *mark = point + 1 + digits;
        int64_t exponent = *mark ? pippin_saturate_int32(strtoll(mark + 1, &rest, 10)) : 0;
        snprintf(respelled, sizeof respelled, "%.*s%.*s%c%" PRId64, (int)(point - word), word, (int)digits, point + 1,
                 hexadecimal ? 'p' : 'e', exponent - (int64_t)digits * (hexadecimal ? 4 : 1));
    }
    double value = *rest ? 0 : strtod(point ? respelled : word, &rest);
    if (*rest || point != strrchr(word, '.')) pippin_mil_fail(lexer, PIPPIN_ERR_FORMAT, "%.64s is not a number", word);
    return value;
}

void pippin_mil_quoted(pippin_mil_lexer *lexer, pippin_buffer *out) {
    static const char escapes[] = "ntr", meanings[] = "\n\t\r";
    pippin_mil_expect(lexer, "\"");
    while (lexer->at < lexer->end && *lexer->at != '"') {
        char byte = *lexer->at++;
        if (byte == '\\' && lexer->at < lexer->end) {
            byte = *lexer->at++;
            if (is_one_of(byte, escapes)) byte = meanings[strchr(escapes, byte) - escapes];
        }
        if (out) pippin_buffer_add_byte(out, byte);
    }
    pippin_mil_expect(lexer, "\"");
}
