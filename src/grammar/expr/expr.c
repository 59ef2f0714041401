/* The store of expressions, and the constructors that need no search. */
#include "grammar/expr/expr.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { FIRST_CAPACITY = 1024 };

pippin_expr pippin_exprs_fail(pippin_exprs *store, pippin_status status, const char *format, ...) {
    if (store->status != PIPPIN_OK) return PIPPIN_NOTHING;
    char message[sizeof store->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    store->status = pippin_fail(&store->error, status, "%s", message);
    return PIPPIN_NOTHING;
}

pippin_expr pippin_exprs_fail_nomem(pippin_exprs *store) {
    return pippin_exprs_fail(store, PIPPIN_ERR_NOMEM, "out of memory");
}

pippin_status pippin_exprs_status(const pippin_exprs *store, pippin_error *err) {
    return store->status == PIPPIN_OK ? PIPPIN_OK : pippin_fail(err, store->status, "%s", store->error.message);
}

/* The slot of the node that equals `key`, or the free one for it. */
static uint32_t *find(const pippin_exprs *store, const pippin_expr_node *key) {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    bool leaf = key->kind == PIPPIN_EXPR_LEAF;
    uint64_t hash = (((uint64_t)key->a << 32 | key->b) * odd + ((uint64_t)key->c << 8 | key->kind)) * odd;
    for (int i = 0; leaf && i < 4; i++) hash = (hash ^ hash >> 29 ^ key->first.words[i]) * odd;
    for (size_t at = hash >> 40;; at++) {
        uint32_t *slot = &store->slots[at & (2 * store->capacity - 1)];
        const pippin_expr_node *node = &store->nodes[*slot];
        if (!*slot || (node->kind == key->kind && node->a == key->a && node->b == key->b && node->c == key->c &&
                       (!leaf || !memcmp(&node->first, &key->first, sizeof key->first))))
            return slot;
    }
}

static bool reserve(pippin_exprs *store, uint32_t capacity) {
    pippin_expr_node *nodes = realloc(store->nodes, capacity * sizeof *nodes);
    if (nodes) store->nodes = nodes;
    uint32_t *slots = nodes ? calloc(2 * (size_t)capacity, sizeof *slots) : NULL;
    if (!slots) return pippin_exprs_fail_nomem(store);
    free(store->slots);
    store->slots = slots;
    store->capacity = capacity;
    for (uint32_t id = PIPPIN_EMPTY + 1; id < store->count; id++) *find(store, &nodes[id]) = id;
    return true;
}

void pippin_exprs_init(pippin_exprs *store) {
    *store = (pippin_exprs){.max_count = PIPPIN_GRAMMAR_MAX_NODES};
    if (!reserve(store, FIRST_CAPACITY)) return;
    store->nodes[store->count++] = (pippin_expr_node){.finite = true};
    store->nodes[store->count++] = (pippin_expr_node){.finite = true, .nullable = true};
}

void pippin_exprs_copy(pippin_exprs *store, const pippin_exprs *from) {
    *store = (pippin_exprs){.max_count = 2 * PIPPIN_GRAMMAR_MAX_NODES, .searches = from->searches};
    if (!reserve(store, from->capacity)) return;
    store->count = from->count;
    pippin_buffer_add(&store->lists, from->lists.data, from->lists.size);
    if (store->lists.failed) pippin_exprs_fail_nomem(store);
    memcpy(store->nodes, from->nodes, from->count * sizeof *from->nodes);
    memcpy(store->slots, from->slots, 2 * (size_t)from->capacity * sizeof *from->slots);
}

void pippin_exprs_free(pippin_exprs *store) {
    free(store->nodes);
    free(store->slots);
    pippin_buffer_free(&store->pending);
    pippin_buffer_free(&store->lists);
}

static int count_operands(const pippin_expr_node *node) {
    switch (node->kind) {
    case PIPPIN_EXPR_LEAF:
    case PIPPIN_EXPR_MULTIPLE: return 0;
    case PIPPIN_EXPR_THEN:
    case PIPPIN_EXPR_OR:
    case PIPPIN_EXPR_AND:
    case PIPPIN_EXPR_EXCEPT: return 2;
    default: return 1;
    }
}

/* Past the grammar's own nodes there are no rules, so operands come before their users. One sweep down marks what is
 * needed, and one sweep up moves it; meanwhile the slots hold the new numbers. */
void pippin_exprs_collect(pippin_exprs *store, uint32_t base, pippin_expr *root) {
    pippin_expr_node *nodes = store->nodes;
    uint32_t *moved = memset(store->slots, 0, store->count * sizeof *moved), count = 0;
    moved[*root] = true;
    for (uint32_t id = store->count; id-- > base;) {
        if (moved[id] && count_operands(&nodes[id]) > 0) moved[nodes[id].a] = true;
        if (moved[id] && count_operands(&nodes[id]) > 1) moved[nodes[id].b] = true;
    }
    for (uint32_t id = 0; id < store->count; id++) {
        if (id >= base && !moved[id]) continue;
        pippin_expr_node *node = &nodes[moved[id] = count++];
        if (id >= base) {
            *node = nodes[id];
            if (count_operands(node) > 0) node->a = moved[node->a];
            if (count_operands(node) > 1) node->b = moved[node->b];
        }
        node->alike = (pippin_byte_set){0};
    }
    *root = moved[*root];
    store->count = count;
    memset(store->any_character, 0, sizeof store->any_character);
    reserve(store, store->capacity);
}

static uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

static void describe_multiple(pippin_expr_node *node) {
    uint64_t remainder = node->b;
    for (uint32_t left = node->c / 2; left && remainder; left--) remainder = remainder * 10 % node->a;
    node->nullable = !remainder;
    for (const char *byte = "-.0123456789"; *byte; byte++) pippin_byte_set_add(&node->first, (unsigned)*byte);
}

/* Works out what is known of a node from its operands. */
static void describe(const pippin_expr_node *nodes, pippin_expr_node *node) {
    if (node->kind == PIPPIN_EXPR_LEAF || node->kind == PIPPIN_EXPR_BEFORE_ITEM || node->kind == PIPPIN_EXPR_AFTER_ITEM)
        return;
    if (node->kind == PIPPIN_EXPR_MULTIPLE) {
        describe_multiple(node);
        return;
    }
    const pippin_expr_node *a = &nodes[node->a], *b = node->kind == PIPPIN_EXPR_REPEAT ? a : &nodes[node->b];
    node->first = a->first;
    node->nullable = a->nullable;
    node->finite = a->finite && b->finite;
    node->room = a->room;
    switch (node->kind) {
    case PIPPIN_EXPR_THEN:
        node->nullable &= b->nullable;
        if (a->nullable) pippin_byte_set_unite(&node->first, &b->first);
        if (a->nullable || a->plain) node->room = larger(a->room, b->room);
        break;
    case PIPPIN_EXPR_OR:
        node->nullable |= b->nullable;
        node->plain = a->plain || b->plain;
        node->room = larger(a->room, b->room);
        pippin_byte_set_unite(&node->first, &b->first);
        break;
    case PIPPIN_EXPR_REPEAT:
        node->nullable = !node->b;
        node->finite &= node->c != PIPPIN_UNBOUNDED;
        if (a->plain) node->room = larger(a->room, node->c);
        break;
    case PIPPIN_EXPR_AND:
        node->nullable &= b->nullable;
        node->room = 0;
        for (int i = 0; i < 4; i++) node->first.words[i] &= b->first.words[i];
        break;
    case PIPPIN_EXPR_EXCEPT:
        node->nullable &= !b->nullable;
        if (!b->finite || a->room != PIPPIN_UNBOUNDED) node->room = 0;
        break;
    case PIPPIN_EXPR_RULE:
        node->finite = false;
        memset(&node->first, 0xff, sizeof node->first);
        break;
    default: break;
    }
}

static pippin_expr intern(pippin_exprs *store, const pippin_expr_node *key) {
    if (!pippin_exprs_spend(store, 1)) return PIPPIN_NOTHING;
    uint32_t *slot = find(store, key);
    if (*slot) return *slot;
    if (store->count == store->max_count)
        return pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "the grammar is too complex: it takes more than %u nodes",
                                 store->max_count);
    if (store->count == store->capacity) {
        if (!reserve(store, 2 * store->capacity)) return PIPPIN_NOTHING;
        slot = find(store, key);
    }
    store->nodes[store->count] = *key;
    describe(store->nodes, &store->nodes[store->count]);
    return *slot = store->count++;
}

pippin_expr pippin_expr_intern(pippin_exprs *store, pippin_expr_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    return intern(store, &(pippin_expr_node){.kind = (uint8_t)kind, .a = a, .b = b, .c = c});
}

pippin_expr pippin_expr_bytes(pippin_exprs *store, pippin_byte_set set) {
    if (!(set.words[0] | set.words[1] | set.words[2] | set.words[3])) return PIPPIN_NOTHING;
    return intern(store, &(pippin_expr_node){.finite = true, .first = set});
}

pippin_expr pippin_expr_range(pippin_exprs *store, int first, int last) {
    pippin_byte_set set = {0};
    for (int byte = first; byte <= last; byte++) pippin_byte_set_add(&set, (unsigned)byte);
    return pippin_expr_bytes(store, set);
}

pippin_expr pippin_expr_literal(pippin_exprs *store, const char *text, size_t size) {
    pippin_expr expr = PIPPIN_EMPTY;
    while (expr && size--)
        expr = pippin_expr_then(store, pippin_expr_range(store, (uint8_t)text[size], (uint8_t)text[size]), expr);
    return expr;
}

pippin_expr pippin_expr_text(pippin_exprs *store, const char *text) {
    return pippin_expr_literal(store, text, strlen(text));
}

pippin_expr pippin_expr_then(pippin_exprs *store, pippin_expr a, pippin_expr b) {
    if (!a || !b) return PIPPIN_NOTHING;
    return a == PIPPIN_EMPTY ? b : b == PIPPIN_EMPTY ? a : pippin_expr_intern(store, PIPPIN_EXPR_THEN, a, b, 0);
}

pippin_expr pippin_expr_sequence(pippin_exprs *store, const pippin_expr *items, size_t count) {
    pippin_expr expr = PIPPIN_EMPTY;
    while (count--) expr = pippin_expr_then(store, items[count], expr);
    return expr;
}

void pippin_expr_offer(pippin_exprs *store, pippin_expr alternative) {
    if (alternative) pippin_buffer_add(&store->pending, &alternative, sizeof alternative);
}

static int compare(const void *a, const void *b) {
    return (*(const pippin_expr *)a > *(const pippin_expr *)b) - (*(const pippin_expr *)a < *(const pippin_expr *)b);
}

static pippin_expr *pending_from(const pippin_exprs *store, size_t from) {
    return (void *)(store->pending.data + from);
}

pippin_expr pippin_expr_choose(pippin_exprs *store, size_t from) {
    if (store->pending.failed) return pippin_exprs_fail_nomem(store);
    size_t count = (store->pending.size - from) / sizeof(pippin_expr);
    if (!count) return PIPPIN_NOTHING;
    /* An OR gives its place to its first alternative, and the others go to the end. */
    for (size_t i = 0; count > 1 && i < count && pippin_exprs_spend(store, 1); i++) {
        const pippin_expr_node *node = &store->nodes[pending_from(store, from)[i]];
        if (node->kind != PIPPIN_EXPR_OR) continue;
        pending_from(store, from)[i] = node->a;
        pippin_expr_offer(store, node->b);
        if (store->pending.failed) return pippin_exprs_fail_nomem(store);
        count++;
    }
    pippin_expr *items = pending_from(store, from);
    if (count > 1) qsort(items, count, sizeof *items, compare);
    pippin_expr expr = items[0];
    for (size_t i = 1; i < count; i++)
        if (items[i] != items[i - 1]) expr = pippin_expr_intern(store, PIPPIN_EXPR_OR, items[i], expr, 0);
    pippin_buffer_truncate(&store->pending, from);
    return expr;
}

pippin_expr pippin_expr_or(pippin_exprs *store, pippin_expr a, pippin_expr b) {
    if (!a || !b) return a | b;
    /* A list that is built from its end costs one step for each alternative. */
    if (store->nodes[a].kind != PIPPIN_EXPR_OR && a > (store->nodes[b].kind == PIPPIN_EXPR_OR ? store->nodes[b].a : b))
        return pippin_expr_intern(store, PIPPIN_EXPR_OR, a, b, 0);
    size_t from = store->pending.size;
    pippin_expr_offer(store, a);
    pippin_expr_offer(store, b);
    return pippin_expr_choose(store, from);
}

pippin_expr pippin_expr_repeat(pippin_exprs *store, pippin_expr a, uint32_t least, uint32_t most) {
    if (least > most) return PIPPIN_NOTHING;
    if (!a) return least ? PIPPIN_NOTHING : PIPPIN_EMPTY;
    if (!most || a == PIPPIN_EMPTY) return PIPPIN_EMPTY;
    if (store->nodes[a].nullable) least = 0;
    return least == 1 && most == 1 ? a : pippin_expr_intern(store, PIPPIN_EXPR_REPEAT, a, least, most);
}

/* Its own number keeps it apart from all others. */
pippin_expr pippin_expr_rule(pippin_exprs *store) {
    return pippin_expr_intern(store, PIPPIN_EXPR_RULE, PIPPIN_NOTHING, 0, store->count);
}

void pippin_expr_define(pippin_exprs *store, pippin_expr rule, pippin_expr body) {
    store->nodes[rule].a = body;
    store->nodes[rule].first = store->nodes[body].first;
}

/* `c` is twice the decimals that are left, and odd after the point. */
pippin_expr pippin_expr_multiple(pippin_exprs *store, uint32_t factor, uint32_t decimals) {
    return pippin_expr_intern(store, PIPPIN_EXPR_MULTIPLE, factor, 0, 2 * decimals);
}
