#include "grammar/expr/characters.h"

#include <stdio.h>
#include <string.h>

#include "text/tokenizer/trie.h"

typedef struct {
    pippin_exprs *store;
    const pippin_code_span *spans;
    size_t count;
} code_set;

/* The first span that does not end before `code`, or NULL. */
static const pippin_code_span *span_from(const code_set *set, uint32_t code) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->spans[middle].last < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set->count ? &set->spans[low] : NULL;
}

static bool holds(const code_set *set, uint32_t first, uint32_t last) {
    const pippin_code_span *span = span_from(set, first);
    return span && span->first <= first && span->last >= last;
}

static pippin_expr continuation(const code_set *set, uint32_t base, unsigned bytes);

/* A byte from `first` to `last`, which with `zero` taken off picks a block of codes after `base`, and `tail` more. */
static pippin_expr branch(const code_set *set, uint32_t base, unsigned zero, unsigned first, unsigned last,
                          unsigned tail) {
    pippin_exprs *store = set->store;
    pippin_expr all = PIPPIN_NOTHING, rest = PIPPIN_NOTHING;
    pippin_byte_set run = {0};
    for (unsigned byte = first; byte <= last + 1; byte++) {
        pippin_expr next = byte <= last ? continuation(set, base + ((byte - zero) << 6 * tail), tail) : PIPPIN_NOTHING;
        if (next != rest) {
            if (rest) all = pippin_expr_or(store, pippin_expr_then(store, pippin_expr_bytes(store, run), rest), all);
            run = (pippin_byte_set){0};
            rest = next;
        }
        pippin_byte_set_add(&run, byte & 0xff);
    }
    return all;
}

/* The last `bytes` of the set's characters in the block that starts at `base`. */
static pippin_expr continuation(const code_set *set, uint32_t base, unsigned bytes) {
    uint32_t last = base + (1u << 6 * bytes) - 1;
    const pippin_code_span *span = span_from(set, base);
    if (!span || span->first > last) return PIPPIN_NOTHING;
    if (span->first > base || span->last < last) return branch(set, base, 0x80, 0x80, 0xbf, bytes - 1);
    pippin_byte_set any = {{0, 0, UINT64_MAX, 0}};
    return bytes ? pippin_expr_repeat(set->store, pippin_expr_bytes(set->store, any), bytes, bytes) : PIPPIN_EMPTY;
}

static void offer_multibyte(const code_set *set) {
    /* After these lead bytes, UTF-8 leaves out overlong forms, surrogates and codes past the last. */
    static const struct {
        uint8_t lead, first, last, tail;
        uint32_t base;
    } narrow[] = {{0xe0, 0xa0, 0xbf, 1, 0},
                  {0xed, 0x80, 0x9f, 1, 0xd000},
                  {0xf0, 0x90, 0xbf, 2, 0},
                  {0xf4, 0x80, 0x8f, 2, 0x100000}};
    pippin_exprs *store = set->store;
    pippin_expr_offer(store, branch(set, 0, 0xc0, 0xc2, 0xdf, 1));
    pippin_expr_offer(store, branch(set, 0, 0xe0, 0xe1, 0xec, 2));
    pippin_expr_offer(store, branch(set, 0, 0xe0, 0xee, 0xef, 2));
    pippin_expr_offer(store, branch(set, 0, 0xf0, 0xf1, 0xf3, 3));
    for (size_t i = 0; i < PIPPIN_COUNT(narrow); i++) {
        pippin_expr rest = branch(set, narrow[i].base, 0x80, narrow[i].first, narrow[i].last, narrow[i].tail);
        pippin_expr_offer(store,
                          pippin_expr_then(store, pippin_expr_range(store, narrow[i].lead, narrow[i].lead), rest));
    }
}

static bool needs_escape(unsigned byte, char quote) {
    return quote && (byte < ' ' || byte == '\\' || byte == (unsigned)quote);
}

/* What follows the backslash. */
static pippin_expr escape(pippin_exprs *store, unsigned byte) {
    static const char controls[] = "\b\f\n\r\t", letters[] = "bfnrt";
    const char *known = byte ? strchr(controls, (int)byte) : NULL;
    char text[8] = {known ? letters[known - controls] : (char)byte};
    if (byte < ' ' && !known) snprintf(text, sizeof text, "u%04x", byte);
    return pippin_expr_text(store, text);
}

static bool holds_plain(const code_set *set) {
    for (size_t i = 0; i < PIPPIN_PLAIN_SPANS; i++)
        if (!holds(set, pippin_plain_spans[i][0], pippin_plain_spans[i][1])) return false;
    return true;
}

pippin_expr pippin_expr_characters(pippin_exprs *store, const pippin_code_span *spans, size_t count, char quote) {
    code_set set = {store, spans, count};
    pippin_byte_set ascii = {0};
    size_t from = store->pending.size;
    for (size_t i = 0; i < count; i++)
        for (unsigned code = spans[i].first; code <= spans[i].last && code < 0x80; code++) {
            if (needs_escape(code, quote))
                pippin_expr_offer(store, escape(store, code));
            else
                pippin_byte_set_add(&ascii, code);
        }
    pippin_expr escapes = pippin_expr_choose(store, from);
    if (escapes) pippin_expr_offer(store, pippin_expr_then(store, pippin_expr_text(store, "\\"), escapes));
    pippin_expr_offer(store, pippin_expr_bytes(store, ascii));
    if (span_from(&set, 0x80)) offer_multibyte(&set);
    pippin_expr expr = pippin_expr_choose(store, from);
    if (quote != '\'' && holds_plain(&set)) pippin_expr_set_plain(store, expr);
    return expr;
}

pippin_expr pippin_expr_any_character(pippin_exprs *store, char quote) {
    pippin_expr *known = &store->any_character[quote == '"' ? 1 : quote ? 2 : 0];
    if (!*known) *known = pippin_expr_characters(store, &(pippin_code_span){0, PIPPIN_LAST_CODE}, 1, quote);
    return *known;
}

pippin_expr pippin_expr_escaped(pippin_exprs *store, const char *text, size_t size, char quote) {
    pippin_expr expr = PIPPIN_EMPTY;
    while (expr && size--) {
        uint8_t byte = (uint8_t)text[size];
        if (needs_escape(byte, quote))
            expr = PIPPIN_SEQUENCE(store, pippin_expr_text(store, "\\"), escape(store, byte), expr);
        else
            expr = pippin_expr_then(store, pippin_expr_range(store, byte, byte), expr);
    }
    return expr;
}

pippin_expr pippin_expr_control(pippin_exprs *store, const char *text) {
    pippin_expr fence = pippin_expr_range(store, PIPPIN_CONTROL_FENCE, PIPPIN_CONTROL_FENCE);
    return PIPPIN_SEQUENCE(store, fence, pippin_expr_text(store, text), fence);
}

pippin_expr pippin_expr_mark(pippin_exprs *store, const char *text) {
    return pippin_expr_or(store, pippin_expr_control(store, text), pippin_expr_text(store, text));
}

pippin_expr pippin_expr_avoiding(pippin_exprs *store, pippin_expr expr, pippin_expr banned) {
    pippin_expr any = pippin_expr_star(store, pippin_expr_range(store, 0, 0xff));
    return pippin_expr_except(store, expr, PIPPIN_SEQUENCE(store, any, banned, any));
}
