#include "text/tokenizer/pattern.h"

#include "base/bytes.h"
#include "text/tokenizer/unicode.h"

enum { BASE_STEPS = 10000000, STEPS_PER_BYTE = 64, MAX_BACKTRACK_KIB = 256 << 10 };

typedef struct {
    const char *at, *end; /* A NUL follows the end. */
    pippin_buffer out;
    int class_depth;
    bool old_unicode;
} translation;

static bool is_one_of(char byte, const char *set) { return byte && strchr(set, byte); }
static bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

static void copy(translation *t, size_t size) {
    size = pippin_min(size, (size_t)(t->end - t->at));
    pippin_buffer_add(&t->out, t->at, size);
    t->at += size;
}

/* Adds a general category, such as "L" or "Nd", to the open class. */
static void add_category(translation *t, const char *name) {
    /* Listed letters go into a bitmap, which is tried before the ranges. */
    if (!strcmp(name, "L") || !strcmp(name, "Ll")) pippin_buffer_add_text(&t->out, "a-z");
    if (!strcmp(name, "L") || !strcmp(name, "Lu")) pippin_buffer_add_text(&t->out, "A-Z");
    for (size_t i = 0; t->old_unicode && i < pippin_unicode_recent_count; i++) {
        const pippin_code_range *range = &pippin_unicode_recent[i];
        if (!strncmp(range->category, name, strlen(name)))
            pippin_buffer_format(&t->out, "\\x{%x}-\\x{%x}", range->first, range->last);
    }
    pippin_buffer_format(&t->out, "\\p{%s}", name);
}

static void open_class(translation *t, bool negated) {
    if (!t->class_depth) pippin_buffer_add_text(&t->out, negated ? "[^" : "[");
}

static void close_class(translation *t) {
    if (!t->class_depth) pippin_buffer_add_byte(&t->out, ']');
}

/* Each translate_* consumes one construct, or returns false for one that it cannot express. */
static bool translate_property(translation *t) {
    bool negated = t->at[1] == 'P';
    if (t->at[2] != '{') return false;
    const char *name = t->at + 3;
    if (*name == '^') negated = !negated, name++;
    size_t size = strcspn(name, "}");
    if (name[size] != '}' || !size) return false;
    if (size > 2 || (negated && t->class_depth)) {
        /* Without the prefix, PCRE2 takes in the characters that scripts share. */
        pippin_buffer_format(&t->out, "\\%c{%s%.*s}", negated ? 'P' : 'p', size > 2 ? "sc:" : "", (int)size, name);
    } else {
        char category[3] = {0};
        open_class(t, negated);
        add_category(t, memcpy(category, name, size));
        close_class(t);
    }
    t->at = name + size + 1;
    return true;
}

static void add_word_characters(translation *t) {
    static const char *const categories[] = {"L", "M", "Nd", "Nl", "Pc"};
    pippin_buffer_add_text(&t->out,
                           "\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}");
    /* Oniguruma counts Latin-1's superscripts and fractions, but not inside a class. */
    if (!t->class_depth) pippin_buffer_add_text(&t->out, "\\xb2\\xb3\\xb9\\xbc-\\xbe");
    for (size_t i = 0; i < PIPPIN_COUNT(categories); i++) add_category(t, categories[i]);
}

static bool translate_shorthand(translation *t) {
    char letter = t->at[1];
    bool negated = letter < 'a';
    if (negated && t->class_depth) {
        if (letter != 'S') return false;
        pippin_buffer_add_text(&t->out, "\\x{180e}\\S");
    } else {
        open_class(t, negated);
        if (is_one_of(letter, "sS")) pippin_buffer_add_text(&t->out, "\\t-\\r\\x85\\p{Z}");
        if (is_one_of(letter, "hH")) pippin_buffer_add_text(&t->out, "0-9a-fA-F");
        if (is_one_of(letter, "dD")) add_category(t, "Nd");
        if (is_one_of(letter, "wW")) add_word_characters(t);
        close_class(t);
    }
    t->at += 2;
    return true;
}

static bool translate_escape(translation *t) {
    char letter = t->at[1];
    if (is_one_of(letter, "pP")) return translate_property(t);
    if (is_one_of(letter, "sSdDwWhH")) return translate_shorthand(t);
    if (letter == 'u' && strspn(t->at + 2, "0123456789abcdefABCDEF") >= 4) {
        pippin_buffer_format(&t->out, "\\x{%.4s}", t->at + 2);
        t->at += 6;
    } else if (letter == 'v') {
        pippin_buffer_add_text(&t->out, "\\x0b");
        t->at += 2;
    } else if (letter == 'x' && t->at[2] == '{') {
        copy(t, strcspn(t->at, "}") + 1);
    } else if (letter == 'x' ? is_one_of(t->at[2], "01234567") : !is_letter(letter) || is_one_of(letter, "tnrfaeAzZ")) {
        copy(t, 2);
    } else {
        return false;
    }
    return true;
}

/* A class inside a class adds its members, so its brackets are dropped. */
static bool translate_in_class(translation *t) {
    if (*t->at == '[') {
        if (is_one_of(t->at[1], "^:]-") || t->at[-1] == '-') return false;
        t->class_depth++, t->at++;
    } else if (*t->at == ']') {
        if (t->class_depth > 1 && (t->at[-1] == '-' || t->at[1] == '-')) return false;
        t->class_depth--, t->at++;
        close_class(t);
    } else if (!strncmp(t->at, "&&", 2)) {
        return false;
    } else {
        if (*t->at == '^') pippin_buffer_add_byte(&t->out, '\\');
        copy(t, 1);
    }
    return true;
}

static bool translate_interval(translation *t) {
    size_t size = strspn(t->at + 1, "0123456789,");
    bool is_interval = t->at[size + 1] == '}' && size > (t->at[1] == ',');
    if (!is_interval) {
        pippin_buffer_add_byte(&t->out, '\\');
        copy(t, 1);
        return true;
    }
    /* Oniguruma reads these as a second repetition, PCRE2 as possessive or lazy. */
    char after = t->at[size + 2];
    if (after == '+' || (after == '?' && !memchr(t->at, ',', size + 1))) return false;
    copy(t, 1);
    if (*t->at == ',') pippin_buffer_add_byte(&t->out, '0');
    copy(t, size + 1);
    return true;
}

/* Of the options only `i` means the same to both; without a colon, only at the start. */
static bool group_is_portable(const translation *t) {
    if (t->at[1] != '?') return t->at[1] != '*';
    return is_one_of(t->at[2], ":=!<>") || !strncmp(t->at, "(?i:", 4) || !strncmp(t->at, "(?-i:", 5) ||
           (!t->out.size && !strncmp(t->at, "(?i)", 4));
}

static bool translate_next(translation *t) {
    if (*t->at == '\\') return translate_escape(t);
    if (t->class_depth) return translate_in_class(t);
    if (*t->at == '{') return translate_interval(t);
    if (*t->at == '(' && !group_is_portable(t)) return false;
    size_t size = 1;
    if (*t->at == '[') {
        size += t->at[size] == '^';
        size += t->at[size] == ']';
        t->class_depth = 1;
    }
    copy(t, size);
    return true;
}

static pippin_status fail_pcre2(int code, pippin_status status, const char *what, pippin_error *err) {
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED) return pippin_fail_nomem(err);
    PCRE2_UCHAR message[160] = {0};
    pcre2_get_error_message(code, message, sizeof message);
    return pippin_fail(err, status, "the pattern %s: %s", what, (const char *)message);
}

static pippin_status compile(pippin_pattern *pattern, const char *text, size_t size, uint32_t options,
                             pippin_error *err) {
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context) return pippin_fail_nomem(err);
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int code;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)text, size, PCRE2_UTF | options, &code, &offset, context);
    pcre2_compile_context_free(context);
    if (!pattern->code) return fail_pcre2(code, PIPPIN_ERR_UNSUPPORTED, "does not compile", err);
    pattern->compiled = !pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    return PIPPIN_OK;
}

pippin_status pippin_pattern_compile(pippin_pattern *pattern, const char *text, size_t size, bool literal,
                                     pippin_error *err) {
    if (size > PIPPIN_MAX_PATTERN_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a pattern has %zu bytes; the limit is %d", size,
                           PIPPIN_MAX_PATTERN_BYTES);
    if (literal) return compile(pattern, text, size, PCRE2_LITERAL, err);
    char version[32] = {0};
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version);
    translation t = {text, text + size, .old_unicode = strtol(version, NULL, 10) < PIPPIN_PATTERN_UNICODE_VERSION};
    while (t.at < t.end && translate_next(&t)) continue;
    pippin_status status = pippin_buffer_status(&t.out, err);
    if (status == PIPPIN_OK && t.at < t.end)
        status = pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the pattern has unsupported syntax at byte %td: %.*s",
                             t.at - text, (int)pippin_min(strcspn(t.at, "\r\n"), 16), t.at);
    if (status == PIPPIN_OK)
        status = compile(pattern, pippin_buffer_text(&t.out), t.out.size, PCRE2_UCP | PCRE2_MULTILINE, err);
    pippin_buffer_free(&t.out);
    return status;
}

pippin_status pippin_pattern_read(pippin_pattern *pattern, const pippin_json *step, pippin_error *err) {
    const pippin_json *choice = pippin_json_get(step, "pattern"), *literal = pippin_json_get(choice, "String");
    const pippin_json *text = literal ? literal : pippin_json_get(choice, "Regex");
    if (!pippin_json_is(text, PIPPIN_JSON_STRING))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a Split or Replace has no pattern");
    return pippin_pattern_compile(pattern, text->text, text->count, literal != NULL, err);
}

void pippin_pattern_free(pippin_pattern *pattern) { pcre2_code_free(pattern->code); }

pippin_status pippin_searcher_init(pippin_searcher *searcher, size_t text_size, pippin_error *err) {
    *searcher = (pippin_searcher){pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL)};
    if (!searcher->data || !searcher->limits) return pippin_fail_nomem(err);
    pcre2_set_match_limit(searcher->limits, (uint32_t)pippin_min(BASE_STEPS + STEPS_PER_BYTE * text_size, INT32_MAX));
    pcre2_set_heap_limit(searcher->limits, MAX_BACKTRACK_KIB);
    return PIPPIN_OK;
}

void pippin_searcher_free(pippin_searcher *searcher) {
    pcre2_match_data_free(searcher->data);
    pcre2_match_context_free(searcher->limits);
}

static pippin_status find(const pippin_pattern *pattern, pippin_searcher *searcher, const char *text, size_t size,
                          size_t from, pippin_text_range *match, pippin_error *err) {
    PCRE2_SPTR subject = (PCRE2_SPTR)text;
    /* Machine code backtracks in 32 KiB of the stack; the interpreter, on the heap, takes over when that is full. */
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (pattern->compiled)
        result = pcre2_jit_match(pattern->code, subject, size, from, 0, searcher->data, searcher->limits);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(pattern->code, subject, size, from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, searcher->data,
                             searcher->limits);
    *match = (pippin_text_range){.begin = SIZE_MAX, .end = SIZE_MAX};
    if (result == PCRE2_ERROR_NOMATCH) return PIPPIN_OK;
    if (result < 0) return fail_pcre2(result, PIPPIN_ERR_LIMIT, "needs too much work on this text", err);
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(searcher->data);
    *match = (pippin_text_range){.begin = offsets[0], .end = offsets[1]};
    return PIPPIN_OK;
}

pippin_status pippin_pattern_next(const pippin_pattern *pattern, pippin_searcher *searcher, const char *text,
                                  size_t size, pippin_text_range *match, pippin_error *err) {
    bool first = match->begin == SIZE_MAX;
    size_t from = match->end;
    PIPPIN_TRY(find(pattern, searcher, text, size, from, match, err));
    if (first || match->end != from) return PIPPIN_OK;
    /* An empty match where the last one ended does not count. */
    if (from < size) return find(pattern, searcher, text, size, from + pippin_character_size(text[from]), match, err);
    match->begin = SIZE_MAX;
    return PIPPIN_OK;
}
