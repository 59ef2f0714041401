#include "text/jinja/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"

enum { BYTES_PER_STEP = 16 };

static char *larger_copy(jinja_context *c, const char *data, size_t size, size_t capacity) {
    char *copy = pippin_jinja_alloc(c, capacity, 1);
    return data ? memcpy(copy, data, size) : copy;
}

static void append(jinja_context *c, jinja_builder *to, const char *data, size_t size, bool with_marks) {
    if (size > PIPPIN_JINJA_MAX_TEXT - to->size)
        pippin_jinja_throw(c, PIPPIN_ERR_LIMIT, "the template makes a text of more than %d MiB",
                           PIPPIN_JINJA_MAX_TEXT >> 20);
    pippin_jinja_spend(c, 1 + size / BYTES_PER_STEP);
    if (!to->data || size > to->capacity - to->size) {
        /* The eighth saves copying a long message again for the few bytes that follow it. */
        to->capacity = pippin_max(pippin_max(to->size + size + size / 8, to->capacity * 2), 32);
        to->data = larger_copy(c, to->data, to->size, to->capacity);
        if (to->marks) to->marks = larger_copy(c, to->marks, to->size, to->capacity);
    }
    if (with_marks && !to->marks) to->marks = pippin_jinja_alloc(c, to->capacity, 1);
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

void pippin_jinja_add(jinja_context *c, jinja_builder *to, jinja_text text) {
    append(c, to, text.data, text.size, text.marks != NULL);
    if (text.marks) memcpy(to->marks + to->size - text.size, text.marks, text.size);
}

void pippin_jinja_add_marked(jinja_context *c, jinja_builder *to, const char *data, size_t size,
                             pippin_text_origin origin) {
    bool marked = origin != PIPPIN_FROM_TEMPLATE;
    append(c, to, data, size, marked);
    if (marked) memset(to->marks + to->size - size, origin, size);
}

void pippin_jinja_add_plain(jinja_context *c, jinja_builder *to, const char *text) {
    append(c, to, text, strlen(text), false);
}

void pippin_jinja_add_code(jinja_context *c, jinja_builder *to, uint32_t code, pippin_text_origin origin) {
    char bytes[4];
    pippin_jinja_add_marked(c, to, bytes, pippin_utf8_encode(code, bytes), origin);
}

void pippin_jinja_add_format(jinja_context *c, jinja_builder *to, pippin_text_origin origin, const char *format, ...) {
    char text[64];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    pippin_jinja_add_marked(c, to, text, strlen(text), origin);
}

static bool continues(char byte) { return (byte & 0xc0) == 0x80; }

uint32_t pippin_jinja_next(jinja_text text, size_t *at) {
    uint32_t code = (uint8_t)text.data[*at];
    *at += code < 0x80 ? 1 : pippin_max(pippin_utf8_decode(text.data + *at, text.size - *at, &code), 1);
    return code;
}

uint32_t pippin_jinja_previous(jinja_text text, size_t *at) {
    size_t start = *at - 1;
    while (start && continues(text.data[start])) start--;
    *at = start;
    return pippin_jinja_next(text, &start);
}

size_t pippin_jinja_count_codes(jinja_context *c, jinja_text text) {
    pippin_jinja_spend(c, text.size / BYTES_PER_STEP);
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++) count += !continues(text.data[at]);
    return count;
}

size_t pippin_jinja_offset_of(jinja_context *c, jinja_text text, size_t codes) {
    size_t at = 0;
    for (; codes && at < text.size; codes--) pippin_jinja_next(text, &at);
    pippin_jinja_spend(c, at / BYTES_PER_STEP);
    return at;
}

size_t pippin_jinja_find(jinja_context *c, jinja_text text, size_t from, jinja_text part) {
    if (!part.size) return from;
    const char *found = memmem(text.data + from, text.size - from, part.data, part.size);
    pippin_jinja_spend(c, 1 + ((found ? (size_t)(found - text.data) + part.size : text.size) - from) / BYTES_PER_STEP);
    return found ? (size_t)(found - text.data) : JINJA_NOT_FOUND;
}

size_t pippin_jinja_find_last(jinja_context *c, jinja_text text, jinja_text part) {
    for (size_t end = text.size + 1; end-- > part.size;) {
        pippin_jinja_spend(c, 1 + part.size / BYTES_PER_STEP);
        if (pippin_jinja_same(pippin_jinja_cut(text, end - part.size, end), part)) return end - part.size;
    }
    return JINJA_NOT_FOUND;
}

int pippin_jinja_word_index(const char *words, jinja_text word) {
    for (int index = 0; *words; index++) {
        size_t size = strcspn(words, " ");
        if (pippin_jinja_same((jinja_text){words, NULL, size}, word)) return index;
        words += size + (words[size] == ' ');
    }
    return -1;
}

bool pippin_jinja_is_space(uint32_t code) {
    if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32);
    return code == 0x85 || code == 0xa0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 ||
           code == 0x2029 || code == 0x202f || code == 0x205f || code == 0x3000;
}

static bool is_stripped(jinja_context *c, uint32_t code, const jinja_text *codes) {
    pippin_jinja_spend(c, 1);
    if (!codes) return pippin_jinja_is_space(code);
    char bytes[4];
    return pippin_jinja_find(c, *codes, 0, (jinja_text){bytes, NULL, pippin_utf8_encode(code, bytes)}) !=
           JINJA_NOT_FOUND;
}

jinja_text pippin_jinja_strip(jinja_context *c, jinja_text text, const jinja_text *codes, jinja_sides sides) {
    size_t begin = 0, end = text.size;
    for (size_t at = 0; sides & JINJA_LEFT && at < end && is_stripped(c, pippin_jinja_next(text, &at), codes);)
        begin = at;
    for (size_t at = end; sides & JINJA_RIGHT && at > begin && is_stripped(c, pippin_jinja_previous(text, &at), codes);)
        end = at;
    return pippin_jinja_cut(text, begin, end);
}

jinja_text pippin_jinja_replace(jinja_context *c, jinja_text text, jinja_text old, jinja_text replacement,
                                int64_t limit) {
    jinja_builder out = {0};
    size_t copied = 0;
    for (size_t from = 0; limit; limit -= limit > 0) {
        size_t found = pippin_jinja_find(c, text, from, old);
        if (found == JINJA_NOT_FOUND) break;
        pippin_jinja_add(c, &out, pippin_jinja_cut(text, copied, found));
        pippin_jinja_add(c, &out, replacement);
        copied = from = found + old.size;
        if (from == text.size && !old.size) break;
        if (!old.size) pippin_jinja_next(text, &from);
    }
    if (!out.data) return text;
    pippin_jinja_add(c, &out, pippin_jinja_cut(text, copied, text.size));
    return pippin_jinja_built(&out);
}

static bool in_ranges(const uint32_t (*ranges)[2], size_t count, uint32_t code) {
    for (size_t i = 0; i < count && ranges[i][0] <= code; i++)
        if (code <= ranges[i][1]) return true;
    return false;
}

/* utf8proc lacks Unicode's Other_Lowercase and Other_Uppercase. */
static bool is_lower(uint32_t code) {
    static const uint32_t others[][2] = {
        {0xaa, 0xaa},       {0xba, 0xba},       {0x2b0, 0x2b8},     {0x2c0, 0x2c1},    {0x2e0, 0x2e4},
        {0x345, 0x345},     {0x37a, 0x37a},     {0x1d2c, 0x1d6a},   {0x1d78, 0x1d78},  {0x1d9b, 0x1dbf},
        {0x2071, 0x2071},   {0x207f, 0x207f},   {0x2090, 0x209c},   {0x2170, 0x217f},  {0x24d0, 0x24e9},
        {0x2c7c, 0x2c7d},   {0xa69c, 0xa69d},   {0xa770, 0xa770},   {0xa7f8, 0xa7f9},  {0xab5c, 0xab5f},
        {0x10780, 0x10780}, {0x10783, 0x10785}, {0x10787, 0x107b0}, {0x107b2, 0x107ba}};
    return utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_LL || in_ranges(others, PIPPIN_COUNT(others), code);
}

static bool is_upper(uint32_t code) {
    static const uint32_t others[][2] = {
        {0x2160, 0x216f}, {0x24b6, 0x24cf}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    return utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_LU || in_ranges(others, PIPPIN_COUNT(others), code);
}

static bool is_cased(uint32_t code) {
    return is_lower(code) || is_upper(code) || utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_LT;
}

/* Unicode's Case_Ignorable: accents, and the punctuation that may stand inside a word. */
static bool is_case_ignorable(uint32_t code) {
    static const uint32_t punctuation[][2] = {{0x27, 0x27},     {0x2e, 0x2e},     {0x3a, 0x3a},     {0xb7, 0xb7},
                                              {0x387, 0x387},   {0x55f, 0x55f},   {0x5f4, 0x5f4},   {0x2018, 0x2019},
                                              {0x2024, 0x2024}, {0x2027, 0x2027}, {0xfe13, 0xfe13}, {0xfe52, 0xfe52},
                                              {0xfe55, 0xfe55}, {0xff07, 0xff07}, {0xff0e, 0xff0e}, {0xff1a, 0xff1a}};
    switch (utf8proc_category((int32_t)code)) {
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_ME:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_SK: return true;
    default: return in_ranges(punctuation, PIPPIN_COUNT(punctuation), code);
    }
}

static bool word_goes_on(jinja_text text, size_t at) {
    while (at < text.size) {
        uint32_t code = pippin_jinja_next(text, &at);
        if (!is_case_ignorable(code)) return is_cased(code);
    }
    return false;
}

/* A letter without a capital of its own, such as a sharp s or a ligature, becomes the letters that it folds to. */
static void add_capital(jinja_context *c, jinja_builder *out, uint32_t code, bool title, pippin_text_origin origin) {
    enum { SHARP_S = 0xdf };
    int32_t letters[4], own = title ? utf8proc_totitle((int32_t)code) : utf8proc_toupper((int32_t)code);
    int boundary = 0;
    utf8proc_ssize_t count = utf8proc_decompose_char((int32_t)code, letters, 4, UTF8PROC_CASEFOLD, &boundary);
    if (count < 2 || count > 4 || is_upper(code) || (title && code != SHARP_S && !is_lower((uint32_t)own))) {
        pippin_jinja_add_code(c, out, (uint32_t)own, origin);
        return;
    }
    for (int i = 0; i < count; i++)
        pippin_jinja_add_code(c, out, (uint32_t)(title && i ? letters[i] : utf8proc_toupper(letters[i])), origin);
}

jinja_text pippin_jinja_change_case(jinja_context *c, jinja_text text, jinja_case target) {
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };
    jinja_builder out = {0};
    bool in_word = false;
    for (size_t at = 0, before = ' '; at < text.size;) {
        pippin_text_origin origin = pippin_jinja_origin(text, at);
        bool capital = target == JINJA_UPPER || (target == JINJA_CAPITALIZE && !at);
        if (target == JINJA_TITLE) capital = !is_cased(before);
        if (target == JINJA_TITLE_WORDS)
            capital = pippin_jinja_is_space(before) || (before && before < 0x80 && strchr("-({[<", (int)before));
        uint32_t code = pippin_jinja_next(text, &at);
        if (capital)
            add_capital(c, &out, code, target == JINJA_CAPITALIZE || target == JINJA_TITLE, origin);
        else if (code == SIGMA && in_word && !word_goes_on(text, at))
            pippin_jinja_add_code(c, &out, FINAL_SIGMA, origin);
        else
            pippin_jinja_add_code(c, &out, (uint32_t)utf8proc_tolower((int32_t)code), origin);
        if (!capital && code == DOTTED_I) pippin_jinja_add_code(c, &out, DOT_ABOVE, origin);
        if (!is_case_ignorable(code)) in_word = is_cased(code);
        if (capital && target == JINJA_TITLE_WORDS) in_word = false; /* The filter lowers the rest by itself. */
        before = code;
    }
    return pippin_jinja_built(&out);
}

bool pippin_jinja_has_case(jinja_context *c, jinja_text text, jinja_case target) {
    pippin_jinja_spend(c, text.size);
    bool any = false;
    for (size_t at = 0; at < text.size;) {
        uint32_t code = pippin_jinja_next(text, &at);
        if (!is_cased(code)) continue;
        if (!(target == JINJA_LOWER ? is_lower(code) : is_upper(code))) return false;
        any = true;
    }
    return any;
}

jinja_text pippin_jinja_escape_html(jinja_context *c, jinja_text text) {
    static const char special[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    jinja_builder out = {0};
    for (size_t at = 0; at < text.size; at++) {
        const char *found = memchr(special, text.data[at], sizeof special - 1);
        if (found)
            pippin_jinja_add_format(c, &out, pippin_jinja_origin(text, at), "%s", entities[found - special]);
        else
            pippin_jinja_add(c, &out, pippin_jinja_cut(text, at, at + 1));
    }
    return pippin_jinja_built(&out);
}

jinja_text pippin_jinja_take_line(jinja_context *c, jinja_text *rest, bool keep_end) {
    size_t end = 0, at = 0;
    for (; at < rest->size; end = at) {
        uint32_t code = pippin_jinja_next(*rest, &at);
        if (code == '\r' && at < rest->size && rest->data[at] == '\n') at++;
        if ((code >= 10 && code <= 13) || (code >= 28 && code <= 30) || code == 0x85 || code == 0x2028 ||
            code == 0x2029)
            break;
    }
    pippin_jinja_spend(c, 1 + at / BYTES_PER_STEP);
    jinja_text line = pippin_jinja_cut(*rest, 0, keep_end ? at : end);
    *rest = pippin_jinja_cut(*rest, at, rest->size);
    return line;
}

static int digit_value(uint32_t code) {
    if (code >= '0' && code <= '9') return (int)code - '0';
    return (code | 0x20) >= 'a' && (code | 0x20) <= 'z' ? (int)(code | 0x20) - 'a' + 10 : 99;
}

/* Takes digits, and single underscores between them, off `rest`. Returns how many went to `digits`. */
static size_t take_digits(jinja_context *c, jinja_text *rest, int base, jinja_builder *digits) {
    size_t at = 0, count = 0;
    for (; at < rest->size; count++) {
        size_t next = at + (count && rest->data[at] == '_' && at + 1 < rest->size);
        uint32_t code = pippin_jinja_next(*rest, &next);
        if (code >= 0x80 && utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_ND)
            pippin_jinja_unsupported(c, "reading digits outside ASCII");
        if (digit_value(code) >= base) break;
        pippin_jinja_add_code(c, digits, code, PIPPIN_FROM_TEMPLATE);
        at = next;
    }
    *rest = pippin_jinja_cut(*rest, at, rest->size);
    return count;
}

static char take_one_of(jinja_text *rest, const char *bytes) {
    if (!rest->size || !rest->data[0] || !strchr(bytes, rest->data[0])) return 0;
    *rest = pippin_jinja_cut(*rest, 1, rest->size);
    return rest->data[-1];
}

bool pippin_jinja_parse_int(jinja_context *c, jinja_text text, int base, int64_t *out) {
    jinja_text rest = pippin_jinja_strip(c, text, NULL, JINJA_BOTH);
    int sign = take_one_of(&rest, "+-") == '-' ? -1 : 1;
    int letter = rest.size > 2 && rest.data[0] == '0' ? rest.data[1] | 0x20 : 0;
    int prefixed = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (prefixed && (!base || base == prefixed)) {
        base = prefixed;
        rest = pippin_jinja_cut(rest, 2, rest.size);
    }
    if (!base) base = 10;
    jinja_builder digits = {0};
    if (!take_digits(c, &rest, base, &digits) || rest.size) return false;
    *out = 0;
    for (size_t i = 0; i < digits.size; i++)
        if (__builtin_mul_overflow(*out, base, out) ||
            __builtin_add_overflow(*out, sign * digit_value((uint8_t)digits.data[i]), out))
            pippin_jinja_unsupported(c, "an integer beyond 64 bits");
    return true;
}

bool pippin_jinja_parse_float(jinja_context *c, jinja_text text, double *out) {
    jinja_text rest = pippin_jinja_strip(c, text, NULL, JINJA_BOTH);
    double sign = take_one_of(&rest, "+-") == '-' ? -1 : 1;
    int special = rest.size <= 8
                      ? pippin_jinja_word_index("nan inf infinity", pippin_jinja_change_case(c, rest, JINJA_LOWER))
                      : -1;
    if (special >= 0) {
        *out = special ? sign * INFINITY : NAN;
        return true;
    }
    /* Respelled without a decimal point, which strtod would take from the locale. */
    jinja_builder digits = {0}, power = {0};
    take_digits(c, &rest, 10, &digits);
    long long decimals = take_one_of(&rest, ".") ? (long long)take_digits(c, &rest, 10, &digits) : 0, exponent = 0;
    if (take_one_of(&rest, "eE")) {
        bool down = take_one_of(&rest, "+-") == '-';
        if (!take_digits(c, &rest, 10, &power)) return false;
        for (size_t i = 0; i < power.size && exponent < INT32_MAX; i++) exponent = exponent * 10 + power.data[i] - '0';
        if (down) exponent = -exponent;
    }
    if (!digits.size || rest.size) return false;
    pippin_jinja_add_format(c, &digits, PIPPIN_FROM_TEMPLATE, "e%lld", exponent - decimals);
    pippin_jinja_add_code(c, &digits, 0, PIPPIN_FROM_TEMPLATE);
    *out = sign * strtod(digits.data, NULL);
    return true;
}
