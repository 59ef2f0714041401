#include "grammar/expr/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/bytes.h"
#include "base/utf8.h"
#include "grammar/expr/characters.h"

/* A part of a pattern, split by the anchors that its matches have passed. */
enum { AT_START = 1, AT_END = 2, WAYS = 4 };
typedef struct {
    pippin_expr ways[WAYS];
} piece;

typedef struct {
    pippin_exprs *store;
    const char *start, *at, *end;
    char quote;
    int depth;
    pippin_buffer spans; /* Of the class that is being read. */
} parser;

enum { NO_CODE = PIPPIN_LAST_CODE + 1 };

static void complain(parser *p, pippin_status status, const char *what) {
    size_t size = (size_t)(p->end - p->start), shown = pippin_utf8_valid_prefix(p->start, pippin_min(size, 80));
    pippin_exprs_fail(p->store, status, "the pattern %.*s%s has %s, near byte %zu", (int)shown, p->start,
                      shown < size ? "..." : "", what, (size_t)(p->at - p->start));
    p->at = p->end;
}

static bool sees(const parser *p, const char *text) {
    return strlen(text) <= (size_t)(p->end - p->at) && !memcmp(p->at, text, strlen(text));
}

static bool takes(parser *p, const char *text) {
    if (!sees(p, text)) return false;
    p->at += strlen(text);
    return true;
}

static uint32_t take_code(parser *p) {
    uint32_t code = NO_CODE;
    if (p->at == p->end)
        complain(p, PIPPIN_ERR_FORMAT, "an unfinished class or escape");
    else
        p->at += pippin_utf8_decode(p->at, (size_t)(p->end - p->at), &code);
    return code;
}

static void add_span(parser *p, uint32_t first, uint32_t last) {
    if (first <= last && last != NO_CODE)
        pippin_buffer_add(&p->spans, &(pippin_code_span){first, last}, sizeof(pippin_code_span));
}

static int compare_spans(const void *a, const void *b) {
    return (int)((const pippin_code_span *)a)->first - (int)((const pippin_code_span *)b)->first;
}

/* Orders and joins the spans after the first `from` bytes, and perhaps swaps them for all other characters. */
static void settle(parser *p, size_t from, bool invert) {
    if (!pippin_buffer_reserve(&p->spans, sizeof(pippin_code_span))) return;
    pippin_code_span *spans = (void *)(p->spans.data + from);
    size_t count = (p->spans.size - from) / sizeof *spans;
    qsort(spans, count, sizeof *spans, compare_spans);
    p->spans.size = from; /* What is written never overtakes what is read. */
    uint32_t next = 0;
    for (size_t i = 0; i < count;) {
        pippin_code_span span = spans[i++];
        for (; i < count && spans[i].first <= span.last + 1; i++)
            if (spans[i].last > span.last) span.last = spans[i].last;
        if (!invert || span.first > next) {
            spans[(p->spans.size - from) / sizeof *spans] = invert ? (pippin_code_span){next, span.first - 1} : span;
            p->spans.size += sizeof *spans;
        }
        next = span.last + 1;
    }
    if (invert) add_span(p, next, PIPPIN_LAST_CODE);
}

/* A general category, such as L or Lu. */
static void add_category(parser *p) {
    bool braced = takes(p, "{");
    const char *name = p->at;
    size_t length = 0, before = p->spans.size;
    while (p->at < p->end && isalpha((uint8_t)*p->at)) p->at++, length++;
    if (braced && length && length <= 2 && takes(p, "}") && pippin_exprs_spend(p->store, NO_CODE / 4))
        for (uint32_t code = 0, first = 0; code <= NO_CODE; code++) {
            const char *category = code < NO_CODE ? utf8proc_category_string((int32_t)code) : "  ";
            if (category[0] == name[0] && (length == 1 || category[1] == name[1])) continue;
            if (first < code) add_span(p, first, code - 1);
            first = code + 1;
        }
    if (p->spans.size == before) complain(p, PIPPIN_ERR_UNSUPPORTED, "a \\p that names no general category");
}

static void add_named_class(parser *p, char letter) {
    static const pippin_code_span spaces[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
                                              {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
                                              {0x3000, 0x3000}, {0xfeff, 0xfeff}};
    static const pippin_code_span word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    size_t from = p->spans.size;
    switch (letter | 0x20) {
    case 'd': add_span(p, '0', '9'); break;
    case 's': pippin_buffer_add(&p->spans, spaces, sizeof spaces); break;
    case 'w': pippin_buffer_add(&p->spans, word, sizeof word); break;
    default: add_category(p);
    }
    settle(p, from, letter < 'a');
}

static uint32_t take_hex(parser *p, size_t least, size_t most) {
    char digits[8] = {0};
    size_t count = 0;
    while (count < most && p->at < p->end && isxdigit((uint8_t)*p->at)) digits[count++] = *p->at++;
    uint32_t code = (uint32_t)strtoul(digits, NULL, 16);
    if (count >= least && code <= PIPPIN_LAST_CODE && (least == most || takes(p, "}"))) return code;
    complain(p, PIPPIN_ERR_FORMAT, "a bad character code");
    return NO_CODE;
}

static uint32_t take_unicode(parser *p) {
    if (takes(p, "{")) return take_hex(p, 1, 6);
    uint32_t code = take_hex(p, 4, 4);
    const char *after = p->at;
    if (code >> 10 != 0xd800 >> 10 || !takes(p, "\\u")) return code;
    uint32_t low = take_hex(p, 4, 4);
    if (low >> 10 == 0xdc00 >> 10) return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    if (low != NO_CODE) p->at = after;
    return code;
}

/* One character, perhaps escaped. A class such as \d is added to the spans instead, and gives NO_CODE. */
static uint32_t take_member(parser *p, bool in_class) {
    static const char letters[] = "tnvfr";
    if (!takes(p, "\\")) return take_code(p);
    uint32_t code = take_code(p);
    if (code >= 0x80 || !isalnum((int)code)) return code;
    const char *control = strchr(letters, (int)code);
    if (control) return (uint32_t)('\t' + (control - letters));
    if (code == 'x') return take_hex(p, 2, 2);
    if (code == 'u') return take_unicode(p);
    if (code == 'b' && in_class) return '\b';
    if (code == '0' && (p->at == p->end || !isdigit((uint8_t)*p->at))) return 0;
    if (code == 'c' && p->at < p->end && isalpha((uint8_t)*p->at)) return (uint32_t)*p->at++ % 32;
    if (strchr("dDsSwWpP", (int)code))
        add_named_class(p, (char)code);
    else
        complain(p, PIPPIN_ERR_UNSUPPORTED,
                 (code | 0x20) == 'b'                ? "a word boundary, which cannot be enforced"
                 : code == 'k' || isdigit((int)code) ? "a back-reference, which cannot be enforced"
                                                     : "an unknown escape");
    return NO_CODE;
}

static void read_class(parser *p) {
    while (p->store->status == PIPPIN_OK && !takes(p, "]")) {
        if (sees(p, "[:")) complain(p, PIPPIN_ERR_UNSUPPORTED, "a POSIX class");
        uint32_t first = take_member(p, true), last = first;
        if (first != NO_CODE && !sees(p, "-]") && takes(p, "-") && (last = take_member(p, true)) == NO_CODE) {
            add_span(p, '-', '-');
            last = first;
        }
        if (first > last) complain(p, PIPPIN_ERR_FORMAT, "a range that runs backward");
        add_span(p, first, last);
    }
}

static pippin_expr read_character(parser *p) {
    static const pippin_code_span line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    pippin_buffer_truncate(&p->spans, 0);
    bool invert = takes(p, ".");
    if (invert) {
        pippin_buffer_add(&p->spans, line_ends, sizeof line_ends);
    } else if (takes(p, "[")) {
        invert = takes(p, "^");
        read_class(p);
    } else {
        uint32_t code = take_member(p, false);
        add_span(p, code, code);
    }
    settle(p, 0, invert);
    if (p->spans.failed) return pippin_exprs_fail_nomem(p->store);
    return pippin_expr_characters(p->store, (void *)p->spans.data, p->spans.size / sizeof(pippin_code_span), p->quote);
}

static pippin_expr only_empty(const parser *p, pippin_expr expr) {
    return expr && p->store->nodes[expr].nullable ? PIPPIN_EMPTY : PIPPIN_NOTHING;
}

/* Nothing may come before a start or after an end. */
static piece join(parser *p, piece a, piece b) {
    piece both = {0};
    for (int i = 0; i < WAYS; i++)
        for (int j = 0; j < WAYS; j++) {
            pippin_expr way = pippin_expr_then(p->store, j & AT_START ? only_empty(p, a.ways[i]) : a.ways[i],
                                               i & AT_END ? only_empty(p, b.ways[j]) : b.ways[j]);
            both.ways[i | j] = pippin_expr_or(p->store, way, both.ways[i | j]);
        }
    return both;
}

static piece either(parser *p, piece a, piece b) {
    for (int i = 0; i < WAYS; i++) a.ways[i] = pippin_expr_or(p->store, b.ways[i], a.ways[i]);
    return a;
}

static piece repeat(parser *p, piece item, uint32_t least, uint32_t most) {
    bool anchored = item.ways[AT_START] || item.ways[AT_END] || item.ways[AT_START | AT_END];
    if (!anchored || !most) return (piece){{pippin_expr_repeat(p->store, item.ways[0], least, most)}};
    if (least > 2) complain(p, PIPPIN_ERR_UNSUPPORTED, "an anchor that is repeated more than twice");
    piece all = {{least ? PIPPIN_NOTHING : PIPPIN_EMPTY}};
    if (least < 2) all = either(p, all, item);
    if (most == 1) return all;
    piece middle = {{pippin_expr_repeat(p->store, item.ways[0], 0, most == PIPPIN_UNBOUNDED ? most : most - 2)}};
    return either(p, all, join(p, item, join(p, middle, item)));
}

static bool take_count(parser *p, uint32_t *count) {
    const char *start = p->at;
    uint32_t value = 0;
    for (; p->at < p->end && isdigit((uint8_t)*p->at); p->at++)
        if (value <= PIPPIN_REGEX_MAX_COUNT) value = value * 10 + (uint32_t)(*p->at - '0');
    if (p->at > start) *count = value;
    return p->at > start;
}

/* A brace that starts no count is a character. */
static bool take_quantifier(parser *p, uint32_t *least, uint32_t *most) {
    const char *start = p->at;
    *least = sees(p, "+");
    *most = sees(p, "?") ? 1 : PIPPIN_UNBOUNDED;
    if (takes(p, "*") || takes(p, "+") || takes(p, "?")) return true;
    if (!takes(p, "{")) return false;
    bool has_least = take_count(p, least), has_most = false;
    if (takes(p, ","))
        has_most = take_count(p, most);
    else
        *most = *least;
    if (!(has_least || has_most) || !takes(p, "}")) {
        p->at = start;
        return false;
    }
    if (!has_least) complain(p, PIPPIN_ERR_UNSUPPORTED, "a count without a minimum, which dialects read differently");
    if (*least > *most) complain(p, PIPPIN_ERR_FORMAT, "a count that runs backward");
    if ((has_most ? *most : *least) > PIPPIN_REGEX_MAX_COUNT) complain(p, PIPPIN_ERR_LIMIT, "a count above a million");
    return true;
}

static piece read_alternatives(parser *p);

static piece read_group(parser *p) {
    if (++p->depth > PIPPIN_REGEX_MAX_DEPTH) complain(p, PIPPIN_ERR_LIMIT, "groups more than 64 deep");
    piece inside = read_alternatives(p);
    p->depth--;
    if (!takes(p, ")")) complain(p, PIPPIN_ERR_FORMAT, "a group that is not closed");
    return inside;
}

static piece read_atom(parser *p) {
    uint32_t least, most;
    if (takes(p, "^") || takes(p, "\\A")) return (piece){.ways[AT_START] = PIPPIN_EMPTY};
    if (takes(p, "$") || takes(p, "\\Z") || takes(p, "\\z")) return (piece){.ways[AT_END] = PIPPIN_EMPTY};
    if (take_quantifier(p, &least, &most)) complain(p, PIPPIN_ERR_FORMAT, "nothing to repeat");
    if (!takes(p, "(")) return (piece){{read_character(p)}};
    if (sees(p, "?=") || sees(p, "?!") || sees(p, "?<=") || sees(p, "?<!")) {
        complain(p, PIPPIN_ERR_UNSUPPORTED, "a look-around, which can be enforced only straight after a leading ^");
    } else if (takes(p, "?<") || takes(p, "?P<")) {
        const char *close = memchr(p->at, '>', (size_t)(p->end - p->at));
        p->at = close ? close + 1 : p->end;
    } else if (!takes(p, "?:") && sees(p, "?")) {
        complain(p, PIPPIN_ERR_UNSUPPORTED, "flags or an unknown kind of group");
    }
    return read_group(p);
}

static piece read_sequence(parser *p) {
    piece all = {{PIPPIN_EMPTY}};
    while (p->at < p->end && !sees(p, "|") && !sees(p, ")") && pippin_exprs_spend(p->store, 1)) {
        piece item = read_atom(p);
        uint32_t least, most;
        if (take_quantifier(p, &least, &most)) {
            item = repeat(p, item, least, most);
            takes(p, "?"); /* Laziness changes no set of texts. */
        }
        all = join(p, all, item);
    }
    return all;
}

static piece read_alternatives(parser *p) {
    piece all = read_sequence(p);
    while (takes(p, "|")) all = either(p, all, read_sequence(p));
    return all;
}

/* `before` and `after` stand where a match has passed no anchor. */
static pippin_expr surround(parser *p, piece inside, pippin_expr before, pippin_expr after) {
    pippin_expr all = PIPPIN_NOTHING;
    for (int i = 0; i < WAYS; i++) {
        pippin_expr way = PIPPIN_SEQUENCE(p->store, i & AT_START ? PIPPIN_EMPTY : before, inside.ways[i],
                                          i & AT_END ? PIPPIN_EMPTY : after);
        all = pippin_expr_or(p->store, way, all);
    }
    return all;
}

/* A look-ahead at the very start is a condition on the whole text. */
static pippin_expr read_conditions(parser *p, pippin_expr any, pippin_expr after) {
    bool wanted = takes(p, "(?=");
    if (!wanted && !takes(p, "(?!")) return surround(p, read_sequence(p), PIPPIN_EMPTY, after);
    pippin_expr condition = surround(p, read_group(p), PIPPIN_EMPTY, any);
    p->depth++;
    pippin_expr rest = read_conditions(p, any, after);
    p->depth--;
    return (wanted ? pippin_expr_and : pippin_expr_except)(p->store, rest, condition);
}

pippin_expr pippin_expr_regex(pippin_exprs *store, const char *pattern, size_t size, bool anywhere, char quote) {
    if (size > PIPPIN_REGEX_MAX_BYTES)
        return pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "a pattern has %zu bytes; the limit is %d", size,
                                 PIPPIN_REGEX_MAX_BYTES);
    if (pippin_utf8_valid_prefix(pattern, size) != size)
        return pippin_exprs_fail(store, PIPPIN_ERR_FORMAT, "a pattern is not valid UTF-8");
    parser p = {.store = store, .start = pattern, .at = pattern, .end = pattern + size, .quote = quote};
    pippin_expr any = pippin_expr_star(store, pippin_expr_any_character(store, quote));
    pippin_expr around = anywhere ? any : PIPPIN_EMPTY;
    pippin_expr all = takes(&p, "^") || !anywhere ? read_conditions(&p, any, around)
                                                  : surround(&p, read_sequence(&p), around, around);
    if (takes(&p, "|")) all = pippin_expr_or(store, all, surround(&p, read_alternatives(&p), around, around));
    if (p.at < p.end) complain(&p, PIPPIN_ERR_FORMAT, "a ) that closes nothing");
    pippin_buffer_free(&p.spans);
    return store->status == PIPPIN_OK ? all : PIPPIN_NOTHING;
}
