/* Sets of byte strings as shared expressions, matched by Brzozowski derivatives: what may follow a byte is another
 * expression. Equal expressions have one number, so that number is a matcher's whole state.
 *
 * Every expression but PIPPIN_NOTHING has a text. So a byte whose derivative is not that never leads to a dead end. */
#ifndef PIPPIN_GRAMMAR_EXPR_EXPR_H
#define PIPPIN_GRAMMAR_EXPR_EXPR_H

#include "base/buffer.h"
#include "pippin/grammar.h"

typedef pippin_phrase pippin_expr;
enum { PIPPIN_NOTHING = 0, PIPPIN_EMPTY = 1 }; /* No text at all, and the empty text. */

/* Of one compilation, and of one mask or token. A matcher may add as many nodes again. */
enum { PIPPIN_GRAMMAR_MAX_NODES = 1 << 19, PIPPIN_GRAMMAR_MAX_WORK = 1 << 23 };

typedef struct {
    uint64_t words[4];
} pippin_byte_set;

static inline bool pippin_byte_set_has(const pippin_byte_set *set, unsigned byte) {
    return set->words[byte / 64] >> byte % 64 & 1;
}
static inline void pippin_byte_set_add(pippin_byte_set *set, unsigned byte) {
    set->words[byte / 64] |= (uint64_t)1 << byte % 64;
}
static inline void pippin_byte_set_unite(pippin_byte_set *set, const pippin_byte_set *other) {
    for (int i = 0; i < 4; i++) set->words[i] |= other->words[i];
}
/* Removes and returns the lowest, or -1. */
static inline int pippin_byte_set_take(pippin_byte_set *set) {
    for (int i = 0; i < 4; i++) {
        if (!set->words[i]) continue;
        int bit = __builtin_ctzll(set->words[i]);
        set->words[i] &= set->words[i] - 1;
        return i * 64 + bit;
    }
    return -1;
}

typedef enum {
    PIPPIN_EXPR_LEAF,        /* One byte of `first`; also the two constants. */
    PIPPIN_EXPR_THEN,        /* a, then b. */
    PIPPIN_EXPR_OR,          /* a or b. Only b may be an OR itself, and the alternatives' numbers fall. */
    PIPPIN_EXPR_REPEAT,      /* From b to c times a. */
    PIPPIN_EXPR_RULE,        /* Stands for a, which may hold it. */
    PIPPIN_EXPR_BEFORE_ITEM, /* The rest of the list c (list.h), after a or from its start. */
    PIPPIN_EXPR_AFTER_ITEM,  /* The same from the end of its item b, which came after a. */
    PIPPIN_EXPR_LIVE,        /* Stands for a, which is one of the kinds below, and cuts off its dead ends. */
    PIPPIN_EXPR_AND,         /* a and b. */
    PIPPIN_EXPR_EXCEPT,      /* a but not b. */
    PIPPIN_EXPR_MULTIPLE,    /* A decimal multiple of a, with the remainder b so far; see pippin_expr_multiple. */
} pippin_expr_kind;

typedef struct {
    uint8_t kind;
    bool nullable; /* It holds the empty text. */
    bool finite;
    bool plain; /* It holds each plain character, as text/tokenizer/trie.h defines them. */
    enum __attribute__((packed)) { PIPPIN_UNTRIED, PIPPIN_LIVE, PIPPIN_DEAD } life;
    uint16_t state; /* For a matcher: its row of transitions, or 0. */
    uint32_t a, b, c;
    uint32_t room;         /* Any text of up to so many plain characters can start it. */
    uint32_t visit;        /* The last search that came by. */
    pippin_expr derived;   /* The last derivative taken, */
    pippin_byte_set alike; /* and the bytes that give it. */
    pippin_byte_set first; /* No text starts with another byte. */
} pippin_expr_node;

/* The first failure is kept, and from then on every result is PIPPIN_NOTHING. */
typedef struct {
    pippin_expr_node *nodes;
    uint32_t count, capacity, max_count;
    uint32_t *slots;              /* Open addressing, twice the capacity. */
    pippin_buffer pending;        /* A stack of alternatives. */
    pippin_buffer lists;          /* Each pippin_list, followed by its items. */
    pippin_expr any_character[3]; /* Kept by characters.c, for each kind of quote. */
    uint32_t depth, searches;
    size_t work;
    pippin_status status;
    pippin_error error;
} pippin_exprs;

/* The caller frees the store whatever its status. */
void pippin_exprs_init(pippin_exprs *store);
void pippin_exprs_copy(pippin_exprs *store, const pippin_exprs *from);
void pippin_exprs_free(pippin_exprs *store);
/* Drops the nodes from `base` on that `*root` does not need. The others of those get new numbers. */
void pippin_exprs_collect(pippin_exprs *store, uint32_t base, pippin_expr *root);
PIPPIN_PRINTF(3) pippin_expr pippin_exprs_fail(pippin_exprs *store, pippin_status status, const char *format, ...);
pippin_expr pippin_exprs_fail_nomem(pippin_exprs *store);
pippin_status pippin_exprs_status(const pippin_exprs *store, pippin_error *err);
/* Counts steps against the limit. False after any failure. */
static inline bool pippin_exprs_spend(pippin_exprs *store, size_t steps) {
    if ((store->work += steps) > PIPPIN_GRAMMAR_MAX_WORK)
        pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "the grammar is too complex: it takes more than %d steps",
                          PIPPIN_GRAMMAR_MAX_WORK);
    return store->status == PIPPIN_OK;
}

pippin_expr pippin_expr_bytes(pippin_exprs *store, pippin_byte_set set);
pippin_expr pippin_expr_range(pippin_exprs *store, int first, int last);
pippin_expr pippin_expr_literal(pippin_exprs *store, const char *text, size_t size);
pippin_expr pippin_expr_text(pippin_exprs *store, const char *text);
pippin_expr pippin_expr_then(pippin_exprs *store, pippin_expr a, pippin_expr b);
pippin_expr pippin_expr_sequence(pippin_exprs *store, const pippin_expr *items, size_t count);
#define PIPPIN_SEQUENCE(store, ...)                                                                                    \
    pippin_expr_sequence((store), (pippin_expr[]){__VA_ARGS__},                                                        \
                         sizeof((pippin_expr[]){__VA_ARGS__}) / sizeof(pippin_expr))
pippin_expr pippin_expr_or(pippin_exprs *store, pippin_expr a, pippin_expr b);
/* For many alternatives: note `pending.size`, offer each, and then choose from that size on. */
void pippin_expr_offer(pippin_exprs *store, pippin_expr alternative);
pippin_expr pippin_expr_choose(pippin_exprs *store, size_t from);
pippin_expr pippin_expr_repeat(pippin_exprs *store, pippin_expr a, uint32_t least, uint32_t most);
static inline pippin_expr pippin_expr_star(pippin_exprs *store, pippin_expr a) {
    return pippin_expr_repeat(store, a, 0, PIPPIN_UNBOUNDED);
}
static inline pippin_expr pippin_expr_optional(pippin_exprs *store, pippin_expr a) {
    return pippin_expr_or(store, a, PIPPIN_EMPTY);
}
/* Notes that a class holds each plain character. */
static inline void pippin_expr_set_plain(pippin_exprs *store, pippin_expr expr) {
    store->nodes[expr].room = store->nodes[expr].plain = expr != PIPPIN_NOTHING;
}
/* A name for an expression that is still being built. That must not be nullable, or start with the rule. */
pippin_expr pippin_expr_rule(pippin_exprs *store);
void pippin_expr_define(pippin_exprs *store, pippin_expr rule, pippin_expr body);
/* Numerals whose value times 10^`decimals` is a multiple of `factor`. It checks no syntax, so it is only for the second
 * operand of the next two. */
pippin_expr pippin_expr_multiple(pippin_exprs *store, uint32_t factor, uint32_t decimals);
pippin_expr pippin_expr_and(pippin_exprs *store, pippin_expr a, pippin_expr b);
pippin_expr pippin_expr_except(pippin_exprs *store, pippin_expr a, pippin_expr b);

/* What may follow `byte`. Removes from `alike` every byte that may give another result. */
pippin_expr pippin_expr_derive(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike);
pippin_expr pippin_expr_after(pippin_exprs *store, pippin_expr expr, const char *bytes, size_t size);

/* For derive.c and list.c: the one node with these fields. */
pippin_expr pippin_expr_intern(pippin_exprs *store, pippin_expr_kind kind, uint32_t a, uint32_t b, uint32_t c);

#endif
