#include <utf8proc.h>

#include "text/jinja/syntax.h"

typedef struct {
    jinja_context *c;
    jinja_text source;
    size_t at, counted; /* Line ends before `counted` are in c->line. */
    jinja_token *tokens;
    size_t count, capacity;
} lexer;

static void count_lines(lexer *l, size_t end) {
    for (; l->counted < end; l->counted++) l->c->line += l->source.data[l->counted] == '\n';
}

static jinja_token *emit(lexer *l, jinja_token_kind kind, size_t begin, size_t end) {
    count_lines(l, begin);
    l->tokens = pippin_jinja_grow(l->c, l->tokens, l->count, &l->capacity, sizeof *l->tokens);
    l->tokens[l->count] = (jinja_token){kind, l->c->line, pippin_jinja_cut(l->source, begin, end)};
    return &l->tokens[l->count++];
}

static char byte_at(const lexer *l, size_t at) { return at < l->source.size ? l->source.data[at] : 0; }
static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

static bool take(lexer *l, const char *word) {
    size_t size = strlen(word);
    if (size > l->source.size - l->at || memcmp(l->source.data + l->at, word, size) != 0) return false;
    l->at += size;
    return true;
}

static void skip_space(lexer *l) {
    l->at = l->source.size -
            pippin_jinja_strip(l->c, pippin_jinja_cut(l->source, l->at, l->source.size), NULL, JINJA_LEFT).size;
}

/* Emits the text from `begin` up to the tag that opens at `tag`, less what the tag strips (lstrip_blocks). */
static void emit_data(lexer *l, size_t begin, size_t tag) {
    size_t end = tag,
           blank = begin + pippin_jinja_strip(l->c, pippin_jinja_cut(l->source, begin, tag), NULL, JINJA_RIGHT).size;
    char sign = byte_at(l, tag + 2);
    if (sign == '-') {
        end = blank;
    } else if (sign != '+' && tag < l->source.size && byte_at(l, tag + 1) != '{') {
        size_t line = tag;
        while (line > blank && byte_at(l, line - 1) != '\n') line--;
        if (!line || byte_at(l, line - 1) == '\n') end = line;
    }
    if (end > begin) emit(l, JINJA_TOKEN_DATA, begin, end);
}

static void take_tag_start(lexer *l, size_t tag) {
    l->at = tag + 2;
    if (!take(l, "-")) take(l, "+");
}

/* Takes the end of a tag, with the white space that it strips (trim_blocks). */
static bool take_tag_end(lexer *l, const char *end) {
    size_t start = l->at;
    bool block = end[0] != '}', strip = take(l, "-"), keep = !strip && block && take(l, "+");
    if (!take(l, end)) {
        l->at = start;
        return false;
    }
    if (strip) skip_space(l);
    if (block && !keep) take(l, "\n");
    return true;
}

static bool take_raw_block(lexer *l) {
    size_t start = l->at;
    skip_space(l);
    bool raw = take(l, "raw");
    skip_space(l);
    if (raw && take(l, "-%}")) {
        skip_space(l);
    } else if (!raw || !take(l, "%}")) {
        l->at = start;
        return false;
    }
    for (size_t begin = l->at;;) {
        size_t tag = pippin_jinja_find(l->c, l->source, l->at, pippin_jinja_text("{%"));
        if (tag == JINJA_NOT_FOUND) pippin_jinja_malformed(l->c, "'raw' has no 'endraw'");
        take_tag_start(l, tag);
        skip_space(l);
        if (!take(l, "endraw")) continue;
        skip_space(l);
        if (!take_tag_end(l, "%}")) continue;
        emit_data(l, begin, tag);
        return true;
    }
}

static uint32_t take_code_digits(lexer *l, int base, int least, int most) {
    static const char digits[] = "0123456789abcdef";
    uint32_t code = 0;
    for (int count = 0; count < most; count++, l->at++) {
        char byte = byte_at(l, l->at);
        const char *digit = memchr(digits, byte >= 'A' && byte <= 'F' ? byte | 0x20 : byte, (size_t)base);
        if (!digit && count >= least) break;
        if (!digit) pippin_jinja_malformed(l->c, "an escape in a string is cut short");
        code = code * (uint32_t)base + (uint32_t)(digit - digits);
    }
    if (code > 0x10ffff) pippin_jinja_malformed(l->c, "an escape in a string is past U+10FFFF");
    if (code >= 0xd800 && code < 0xe000) pippin_jinja_unsupported(l->c, "a surrogate escape");
    return code;
}

/* Starts after the backslash. */
static void read_escape(lexer *l, jinja_builder *out) {
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char byte = byte_at(l, l->at);
    const char *named = memchr(names, byte, sizeof names - 1);
    if (named) {
        l->at++;
        pippin_jinja_add_code(l->c, out, (uint32_t)meanings[named - names], PIPPIN_FROM_TEMPLATE);
    } else if (byte == 'x' || byte == 'u' || byte == 'U') {
        int count = byte == 'x' ? 2 : byte == 'u' ? 4 : 8;
        l->at++;
        pippin_jinja_add_code(l->c, out, take_code_digits(l, 16, count, count), PIPPIN_FROM_TEMPLATE);
    } else if (byte >= '0' && byte <= '7') {
        pippin_jinja_add_code(l->c, out, take_code_digits(l, 8, 1, 3), PIPPIN_FROM_TEMPLATE);
    } else if (byte == 'N') {
        pippin_jinja_unsupported(l->c, "the escape \\N");
    } else if (byte & 0x80) { /* Jinja2 escapes such a character first, and the two backslashes become one. */
        pippin_jinja_add_code_escape(l->c, out, pippin_jinja_next(l->source, &l->at), PIPPIN_FROM_TEMPLATE);
    } else if (!take(l, "\n")) {
        pippin_jinja_add_plain(l->c, out, "\\");
    }
}

static jinja_value read_string(lexer *l) {
    const char quote[] = {l->source.data[l->at++], 0};
    jinja_builder out = {0};
    while (!take(l, quote)) {
        if (l->at == l->source.size) pippin_jinja_malformed(l->c, "a string has no closing quote");
        if (take(l, "\\"))
            read_escape(l, &out);
        else
            pippin_jinja_add_code(l->c, &out, pippin_jinja_next(l->source, &l->at), PIPPIN_FROM_TEMPLATE);
    }
    return pippin_jinja_string(l->c, pippin_jinja_built(&out));
}

static void skip_digits(lexer *l) {
    while (is_digit(byte_at(l, l->at)) || (byte_at(l, l->at) == '_' && is_digit(byte_at(l, l->at + 1)))) l->at++;
}

static bool take_name(lexer *l) {
    size_t start = l->at;
    for (size_t next = start; next < l->source.size; l->at = next) {
        uint32_t code = pippin_jinja_next(l->source, &next);
        utf8proc_category_t category = utf8proc_category((int32_t)code);
        if (code != '_' && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NL)) break;
    }
    return l->at > start;
}

static jinja_value read_number(lexer *l) {
    size_t start = l->at;
    int letter = byte_at(l, start + 1) | 0x20;
    bool real = false;
    if (byte_at(l, start) == '0' && (letter == 'x' || letter == 'o' || letter == 'b')) {
        take_name(l);
    } else if (byte_at(l, start - 1) == '.') { /* An index, as in pairs.0.1 */
        skip_digits(l);
    } else {
        skip_digits(l);
        real = is_digit(byte_at(l, l->at + 1)) && take(l, ".");
        if (real) skip_digits(l);
        size_t power = l->at + 1 + (byte_at(l, l->at + 1) == '+' || byte_at(l, l->at + 1) == '-');
        if ((byte_at(l, l->at) | 0x20) == 'e' && is_digit(byte_at(l, power))) {
            real = true;
            l->at = power;
            skip_digits(l);
        }
    }
    jinja_text text = pippin_jinja_cut(l->source, start, l->at);
    jinja_value value = {real ? JINJA_FLOAT : JINJA_INT};
    if (!(real ? pippin_jinja_parse_float(l->c, text, &value.real)
               : pippin_jinja_parse_int(l->c, text, 0, &value.integer)))
        pippin_jinja_malformed(l->c, "'%.*s' is not a number", JINJA_SHOW(text));
    return value;
}

static void take_symbol(lexer *l) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < PIPPIN_COUNT(pairs); i++)
        if (take(l, pairs[i])) return;
    size_t start = l->at;
    uint32_t code = pippin_jinja_next(l->source, &l->at);
    if (!code || code >= 0x80 || !strchr("+-*/%~[](){}<>=.:|,", (int)code))
        pippin_jinja_malformed(l->c, "unexpected character '%.*s'", (int)(l->at - start), l->source.data + start);
}

static void read_tag(lexer *l, const char *end) {
    for (int open_braces = 0;;) {
        skip_space(l);
        size_t start = l->at;
        count_lines(l, start);
        char byte = byte_at(l, start);
        if (start == l->source.size) pippin_jinja_malformed(l->c, "the template ends before '%s'", end);
        if (open_braces <= 0 && take_tag_end(l, end)) {
            emit(l, JINJA_TOKEN_SYMBOL, start, start)->spelling = pippin_jinja_text(end);
            return;
        }
        if (is_digit(byte) || byte == '"' || byte == '\'') {
            jinja_value value = is_digit(byte) ? read_number(l) : read_string(l);
            emit(l, JINJA_TOKEN_LITERAL, start, l->at)->value = value;
        } else if (take_name(l)) {
            emit(l, JINJA_TOKEN_NAME, start, l->at);
        } else {
            take_symbol(l);
            open_braces += (byte == '{') - (byte == '}');
            emit(l, JINJA_TOKEN_SYMBOL, start, l->at);
        }
    }
}

static size_t find_tag(const lexer *l) {
    for (size_t at = l->at; at < l->source.size; at++) {
        char next = byte_at(l, at + 1);
        if (byte_at(l, at) == '{' && (next == '{' || next == '%' || next == '#')) return at;
    }
    return l->source.size;
}

/* A copy in the arena, with \n for every line end, and without the last one. */
static jinja_text normalize(jinja_context *c, jinja_text source) {
    jinja_builder copy = {0};
    pippin_jinja_add(c, &copy, source);
    jinja_text text =
        pippin_jinja_replace(c, pippin_jinja_built(&copy), pippin_jinja_text("\r\n"), pippin_jinja_text("\n"), -1);
    text = pippin_jinja_replace(c, text, pippin_jinja_text("\r"), pippin_jinja_text("\n"), -1);
    text.size -= text.size && text.data[text.size - 1] == '\n';
    return text;
}

const jinja_token *pippin_jinja_tokenize(jinja_context *c, jinja_text source) {
    lexer l = {.c = c, .source = normalize(c, source)};
    for (;;) {
        size_t tag = find_tag(&l);
        emit_data(&l, l.at, tag);
        if (tag == l.source.size) break;
        count_lines(&l, tag);
        take_tag_start(&l, tag);
        char kind = byte_at(&l, tag + 1);
        if (kind == '#') {
            while (!take_tag_end(&l, "#}"))
                if (l.at++ == l.source.size) pippin_jinja_malformed(c, "a comment has no end");
        } else if (kind == '{' || !take_raw_block(&l)) {
            emit(&l, JINJA_TOKEN_SYMBOL, tag, tag + 2);
            read_tag(&l, kind == '{' ? "}}" : "%}");
        }
    }
    emit(&l, JINJA_TOKEN_END, l.source.size, l.source.size);
    return l.tokens;
}
