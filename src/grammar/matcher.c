/* Masks. The trie of tokens is walked with a table of transitions between expressions, which is filled as it is needed.
 */
#include "grammar/matcher.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "grammar/expr/characters.h"
#include "grammar/grammar.h"
#include "text/tokenizer/trie.h"

enum {
    UNKNOWN = 0,
    DEAD = 1,
    FIRST_STATE = 2,
    KEPT_STATES = 1024,   /* Past this, the table starts again before the next mask. */
    KEPT_NODES = 1 << 16, /* When so many have been added, those of places gone by are dropped. */
    KEPT_MASKS = 8,
    FORCED_BYTES = 256,
    LONGEST_DRAFT_TOKEN = 24
};

typedef struct {
    uint16_t next[256];
} row;

struct pippin_matcher {
    pippin_exprs store;
    pippin_expr place;      /* What may still come. */
    uint32_t base, settled; /* The nodes of the grammar, and those after the last collection. */
    const pippin_tokenizer *tokenizer;
    const pippin_token_trie *trie;
    pippin_buffer rows, exprs; /* For each state. */
    uint16_t *path;            /* The states along a walk. */
    uint32_t *masks;           /* Each has a spare word, for the nodes without a token. */
    struct {
        pippin_expr place;
        uint64_t used;
    } kept[KEPT_MASKS];
    uint64_t clock;
    pippin_buffer spelling;
};

static void clear_states(pippin_matcher *m) {
    const pippin_expr *exprs = (void *)m->exprs.data;
    for (size_t i = FIRST_STATE; i < m->exprs.size / sizeof *exprs; i++) m->store.nodes[exprs[i]].state = UNKNOWN;
    pippin_buffer_truncate(&m->rows, FIRST_STATE * sizeof(row));
    pippin_buffer_truncate(&m->exprs, FIRST_STATE * sizeof *exprs);
}

pippin_status pippin_matcher_create(const pippin_grammar *grammar, const pippin_tokenizer *tokenizer,
                                    pippin_matcher **out, pippin_error *err) {
    *out = NULL;
    if (!grammar->whole) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the grammar is not finished");
    const pippin_token_trie *trie;
    PIPPIN_TRY(pippin_tokenizer_trie(tokenizer, &trie, err));
    pippin_matcher *m = calloc(1, sizeof *m);
    if (!m) return pippin_fail_nomem(err);
    *m = (pippin_matcher){.place = grammar->whole, .tokenizer = tokenizer, .trie = trie};
    pippin_exprs_copy(&m->store, &grammar->store);
    m->base = m->settled = m->store.count;
    m->path = calloc(trie->depth + 1, sizeof *m->path);
    m->masks = malloc(KEPT_MASKS * (trie->words + 1) * sizeof *m->masks);
    if (m->store.status != PIPPIN_OK || !m->path || !m->masks ||
        !pippin_buffer_extend(&m->rows, FIRST_STATE * sizeof(row)) ||
        !pippin_buffer_extend(&m->exprs, FIRST_STATE * sizeof(pippin_expr))) {
        pippin_matcher_destroy(m);
        return pippin_fail_nomem(err);
    }
    *out = m;
    return PIPPIN_OK;
}

void pippin_matcher_destroy(pippin_matcher *m) {
    if (!m) return;
    pippin_exprs_free(&m->store);
    pippin_buffer_free(&m->rows);
    pippin_buffer_free(&m->exprs);
    pippin_buffer_free(&m->spelling);
    free(m->path);
    free(m->masks);
    free(m);
}

size_t pippin_matcher_bytes(const pippin_matcher *m) {
    return m->store.capacity * (sizeof *m->store.nodes + 2 * sizeof *m->store.slots) + m->rows.capacity +
           KEPT_MASKS * m->trie->words * sizeof *m->masks;
}

static uint16_t state_of(pippin_matcher *m, pippin_expr expr) {
    if (!expr) return DEAD;
    if (m->store.nodes[expr].state) return m->store.nodes[expr].state;
    size_t state = m->exprs.size / sizeof expr;
    row *fresh = state <= UINT16_MAX ? pippin_buffer_extend(&m->rows, sizeof *fresh) : NULL;
    if (fresh) pippin_buffer_add(&m->exprs, &expr, sizeof expr);
    if (m->rows.failed || m->exprs.failed) pippin_exprs_fail_nomem(&m->store);
    if (!fresh || m->exprs.failed) {
        pippin_exprs_fail(&m->store, PIPPIN_ERR_LIMIT, "the grammar is too complex: a mask takes more than %d states",
                          UINT16_MAX);
        return DEAD;
    }
    for (size_t byte = 0; byte < 256; byte++) fresh->next[byte] = DEAD;
    pippin_byte_set first = m->store.nodes[expr].first;
    for (int byte; (byte = pippin_byte_set_take(&first)) >= 0;) fresh->next[byte] = UNKNOWN;
    return m->store.nodes[expr].state = (uint16_t)state;
}

/* Fills in the transition, and those of all bytes that act alike. */
static uint16_t learn(pippin_matcher *m, uint16_t state, uint8_t byte) {
    pippin_expr expr = ((const pippin_expr *)(void *)m->exprs.data)[state];
    pippin_byte_set alike = m->store.nodes[expr].first;
    uint16_t next = state_of(m, pippin_expr_derive(&m->store, expr, byte, &alike));
    row *rows = (void *)m->rows.data;
    for (int other; (other = pippin_byte_set_take(&alike)) >= 0;) rows[state].next[other] = next;
    return next;
}

/* Sets the bits of the tokens in one group of the trie, but for plain ones of at most `known` characters. */
static void walk(pippin_matcher *m, size_t group, unsigned known, uint32_t *mask) {
    const pippin_trie_node *nodes = m->trie->nodes;
    const row *rows = (void *)m->rows.data;
    uint16_t *path = m->path;
    for (uint32_t at = m->trie->starts[group], end = m->trie->starts[group + 1]; at < end;) {
        pippin_trie_node node = nodes[at];
        uint16_t next = node.longest <= known ? DEAD : rows[path[node.depth]].next[node.byte];
        if (next == UNKNOWN) {
            next = learn(m, path[node.depth], node.byte);
            rows = (void *)m->rows.data;
        }
        if (next == DEAD) {
            at = node.end;
            continue;
        }
        mask[node.token / 32] |= 1u << node.token % 32;
        path[node.depth + 1] = next;
        at++;
    }
}

static void compute_mask(pippin_matcher *m, uint32_t *mask) {
    const pippin_token_trie *trie = m->trie;
    if (m->exprs.size > KEPT_STATES * sizeof(pippin_expr)) clear_states(m);
    unsigned known = (unsigned)pippin_min(m->store.nodes[m->place].room, PIPPIN_PLAIN_LONGEST);
    memcpy(mask, trie->plain_masks + known * trie->words, trie->words * sizeof *mask);
    mask[trie->words] = 0;
    if ((m->path[0] = state_of(m, m->place)) == DEAD) return;
    pippin_byte_set first = m->store.nodes[m->place].first;
    for (int byte; (byte = pippin_byte_set_take(&first)) >= 0;) {
        walk(m, (size_t)byte, known, mask);
        if (known < PIPPIN_PLAIN_LONGEST) walk(m, 256 + (size_t)byte, known, mask);
    }
}

pippin_status pippin_matcher_mask(pippin_matcher *m, uint32_t *allowed, pippin_error *err) {
    PIPPIN_TRY(pippin_exprs_status(&m->store, err));
    size_t at = 0, oldest = 0;
    for (; at < KEPT_MASKS && m->kept[at].place != m->place; at++)
        if (m->kept[at].used < m->kept[oldest].used) oldest = at;
    bool missing = at == KEPT_MASKS;
    if (missing) at = oldest;
    uint32_t *mask = m->masks + at * (m->trie->words + 1);
    m->store.work = 0;
    if (missing) compute_mask(m, mask);
    m->kept[at].place = m->place;
    m->kept[at].used = ++m->clock;
    memcpy(allowed, mask, m->trie->words * sizeof *mask);
    return pippin_exprs_status(&m->store, err);
}

pippin_status pippin_matcher_accept(pippin_matcher *m, int32_t id, pippin_error *err) {
    pippin_buffer_truncate(&m->spelling, 0);
    pippin_token_spell(m->tokenizer, id, &m->spelling);
    PIPPIN_TRY(pippin_buffer_status(&m->spelling, err));
    m->store.work = 0;
    pippin_expr next = pippin_expr_after(&m->store, m->place, m->spelling.data, m->spelling.size);
    PIPPIN_TRY(pippin_exprs_status(&m->store, err));
    if (!next || !m->spelling.size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the grammar allows no token %d here", id);
    m->place = next;
    if (m->store.count - m->settled < KEPT_NODES) return PIPPIN_OK;
    clear_states(m);
    memset(m->kept, 0, sizeof m->kept);
    pippin_exprs_collect(&m->store, m->base, &m->place);
    m->settled = m->store.count;
    return pippin_exprs_status(&m->store, err);
}

bool pippin_matcher_is_complete(const pippin_matcher *m) { return m->store.nodes[m->place].nullable; }

bool pippin_matcher_is_finished(pippin_matcher *m) {
    if (!pippin_matcher_is_complete(m)) return false;
    pippin_byte_set first = m->store.nodes[m->place].first;
    for (int byte; (byte = pippin_byte_set_take(&first)) >= 0;)
        if (pippin_expr_after(&m->store, m->place, &(char){(char)byte}, 1)) return false;
    return true;
}

void pippin_matcher_drop_space(pippin_matcher *m) {
    pippin_exprs *store = &m->store;
    pippin_expr space = pippin_expr_text(store, " ");
    pippin_expr spaced = pippin_expr_then(store, space, pippin_expr_star(store, pippin_expr_range(store, 0, 0xff)));
    m->place =
        pippin_expr_or(store, pippin_expr_then(store, space, m->place), pippin_expr_except(store, m->place, spaced));
}

static bool has_token(const pippin_matcher *m, const char *text) {
    return pippin_tokenizer_token_id(m->tokenizer, text, strlen(text)) >= 0;
}

void pippin_matcher_allow_reasoning(pippin_matcher *m, bool open) {
    if (!open && !has_token(m, "<think>")) return;
    pippin_exprs *store = &m->store;
    pippin_expr text = pippin_expr_star(store, pippin_expr_any_character(store, 0));
    pippin_expr end = (has_token(m, "</think>") ? pippin_expr_control : pippin_expr_text)(store, "</think>");
    if (!has_token(m, "</think>")) text = pippin_expr_avoiding(store, text, end);
    pippin_expr lines = pippin_expr_repeat(store, pippin_expr_text(store, "\n"), 0, 2);
    pippin_expr rest = PIPPIN_SEQUENCE(store, text, end, lines, m->place);
    m->place =
        open ? rest
             : pippin_expr_or(store, pippin_expr_then(store, pippin_expr_control(store, "<think>"), rest), m->place);
}

static size_t forced_bytes(pippin_matcher *m, char *bytes) {
    size_t size = 0;
    for (pippin_expr expr = m->place; size < FORCED_BYTES && !m->store.nodes[expr].nullable; size++) {
        pippin_byte_set first = m->store.nodes[expr].first;
        int byte = pippin_byte_set_take(&first);
        if (byte < 0 || byte == PIPPIN_CONTROL_FENCE || pippin_byte_set_take(&first) >= 0) break;
        bytes[size] = (char)byte;
        expr = pippin_expr_after(&m->store, expr, bytes + size, 1);
    }
    return size;
}

/* The longest token each time is nearly always the tokenizer's own cut. A last lone byte, such as a closing quote,
 * usually joins what follows, so it is left out. */
size_t pippin_matcher_forced(pippin_matcher *m, int32_t *tokens, size_t room) {
    char bytes[FORCED_BYTES];
    size_t size = forced_bytes(m, bytes), count = 0;
    for (size_t at = 0, length; at + 1 < size && count < room; at += length, count++) {
        length = pippin_min(size - at, LONGEST_DRAFT_TOKEN);
        while (length && (tokens[count] = pippin_tokenizer_token_id(m->tokenizer, bytes + at, length)) < 0) length--;
        if (!length) break;
    }
    return count;
}
