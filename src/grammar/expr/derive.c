/* Derivatives, and the search that keeps intersections and differences free of dead ends. */
#include "grammar/expr/list.h"

enum { MAX_DEPTH = 1024 };

static pippin_expr combine(pippin_exprs *store, pippin_expr_kind kind, pippin_expr a, pippin_expr b) {
    bool both = kind == PIPPIN_EXPR_AND;
    if (!a || a == b) return both ? a : PIPPIN_NOTHING;
    if (!b) return both ? PIPPIN_NOTHING : a;
    if (a == PIPPIN_EMPTY) return store->nodes[b].nullable == both ? PIPPIN_EMPTY : PIPPIN_NOTHING;
    return pippin_expr_intern(store, kind, a, b, 0);
}

static bool is_searched(const pippin_expr_node *node) { return node->kind > PIPPIN_EXPR_LIVE; }

static bool is_known_live(const pippin_expr_node *node) {
    return !is_searched(node) || node->nullable || node->room || node->life == PIPPIN_LIVE;
}

typedef struct {
    pippin_expr expr;
    uint32_t parent;
} visit;

/* Queues the derivatives of the expression at `index`. True once one of them is known to have a text. */
static bool expand(pippin_exprs *store, pippin_buffer *queue, uint32_t index, uint32_t search) {
    pippin_expr expr = ((visit *)(void *)queue->data)[index].expr;
    pippin_byte_set left = store->nodes[expr].first;
    for (int byte; (byte = pippin_byte_set_take(&left)) >= 0;) {
        pippin_byte_set alike = left;
        pippin_expr next = pippin_expr_derive(store, expr, (unsigned)byte, &alike);
        for (int i = 0; i < 4; i++) left.words[i] &= ~alike.words[i];
        pippin_expr_node *node = &store->nodes[next];
        if (!next || node->life == PIPPIN_DEAD || node->visit == search) continue;
        if (is_known_live(node)) return true;
        node->visit = search;
        pippin_buffer_add(queue, &(visit){next, index}, sizeof(visit));
    }
    return false;
}

/* Breadth first, since a bound on the length makes the deep paths long. What it learns stays in the nodes. */
static bool has_text(pippin_exprs *store, pippin_expr expr) {
    if (is_known_live(&store->nodes[expr])) return true;
    if (store->nodes[expr].life == PIPPIN_DEAD) return false;
    pippin_buffer queue = {0};
    pippin_buffer_add(&queue, &(visit){expr, UINT32_MAX}, sizeof(visit));
    uint32_t search = store->nodes[expr].visit = ++store->searches, at = 0;
    while (at < queue.size / sizeof(visit) && !expand(store, &queue, at, search)) at++;
    if (queue.failed) pippin_exprs_fail_nomem(store);
    const visit *visits = (void *)queue.data;
    bool found = at < queue.size / sizeof(visit);
    if (found)
        for (; at != UINT32_MAX; at = visits[at].parent) store->nodes[visits[at].expr].life = PIPPIN_LIVE;
    else
        while (at--) store->nodes[visits[at].expr].life = PIPPIN_DEAD;
    pippin_buffer_free(&queue);
    return found;
}

static pippin_expr keep_live(pippin_exprs *store, pippin_expr expr) {
    if (!expr || !is_searched(&store->nodes[expr])) return expr;
    return has_text(store, expr) ? pippin_expr_intern(store, PIPPIN_EXPR_LIVE, expr, 0, 0) : PIPPIN_NOTHING;
}

/* An operand needs no search of its own. */
static pippin_expr bare(const pippin_exprs *store, pippin_expr expr) {
    return expr && store->nodes[expr].kind == PIPPIN_EXPR_LIVE ? store->nodes[expr].a : expr;
}

pippin_expr pippin_expr_and(pippin_exprs *store, pippin_expr a, pippin_expr b) {
    return keep_live(store, combine(store, PIPPIN_EXPR_AND, bare(store, a), bare(store, b)));
}

pippin_expr pippin_expr_except(pippin_exprs *store, pippin_expr a, pippin_expr b) {
    return keep_live(store, combine(store, PIPPIN_EXPR_EXCEPT, bare(store, a), bare(store, b)));
}

static bool goes_on(const pippin_exprs *store, pippin_expr expr, pippin_expr_kind kind, unsigned byte) {
    return store->nodes[expr].kind == kind && pippin_byte_set_has(&store->nodes[expr].first, byte);
}

/* Nested sequences are turned to the right, which makes the second operand a stack of what is still to come. So a step
 * costs the same at any depth of the text. */
static pippin_expr derive_sequence(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike) {
    size_t from = store->pending.size;
    while (goes_on(store, expr, PIPPIN_EXPR_THEN, byte)) {
        pippin_expr head = store->nodes[expr].a, rest = store->nodes[expr].b;
        for (; store->nodes[head].kind == PIPPIN_EXPR_THEN; head = store->nodes[head].a)
            rest = pippin_expr_then(store, store->nodes[head].b, rest);
        pippin_expr next = pippin_expr_then(store, pippin_expr_derive(store, head, byte, alike), rest);
        expr = store->nodes[head].nullable && pippin_exprs_spend(store, 1) ? rest : PIPPIN_NOTHING;
        if (!expr && store->pending.size == from) return next;
        pippin_expr_offer(store, next);
    }
    pippin_expr_offer(store, pippin_expr_derive(store, expr, byte, alike));
    return pippin_expr_choose(store, from);
}

static pippin_expr derive_choice(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike) {
    size_t from = store->pending.size;
    for (; goes_on(store, expr, PIPPIN_EXPR_OR, byte); expr = store->nodes[expr].b, store->work++)
        pippin_expr_offer(store, pippin_expr_derive(store, store->nodes[expr].a, byte, alike));
    pippin_expr_offer(store, pippin_expr_derive(store, expr, byte, alike));
    return pippin_expr_choose(store, from);
}

static pippin_expr derive_multiple(pippin_exprs *store, uint32_t factor, uint32_t remainder, uint32_t place,
                                   unsigned byte) {
    if (byte == '.') {
        place |= 1;
    } else if (place == 1) {
        if (byte != '0') return PIPPIN_NOTHING;
    } else if (byte != '-') {
        remainder = (uint32_t)(((uint64_t)remainder * 10 + (byte - '0')) % factor);
        if (place & 1) place -= 2;
    }
    return pippin_expr_intern(store, PIPPIN_EXPR_MULTIPLE, factor, remainder, place);
}

static pippin_expr derive_anew(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike) {
    pippin_expr_kind kind = store->nodes[expr].kind;
    uint32_t a = store->nodes[expr].a, b = store->nodes[expr].b, c = store->nodes[expr].c;
    switch (kind) {
    case PIPPIN_EXPR_LEAF: return PIPPIN_EMPTY;
    case PIPPIN_EXPR_THEN: return derive_sequence(store, expr, byte, alike);
    case PIPPIN_EXPR_OR: return derive_choice(store, expr, byte, alike);
    case PIPPIN_EXPR_REPEAT:
        expr = pippin_expr_derive(store, a, byte, alike);
        return pippin_expr_then(store, expr, pippin_expr_repeat(store, a, b - (b > 0), c - (c != PIPPIN_UNBOUNDED)));
    case PIPPIN_EXPR_RULE:
        if (a) return pippin_expr_derive(store, a, byte, alike);
        return pippin_exprs_fail(store, PIPPIN_ERR_UNSUPPORTED,
                                 "\"enum\", \"const\" and \"propertyNames\" cannot be enforced across a recursion");
    case PIPPIN_EXPR_BEFORE_ITEM:
    case PIPPIN_EXPR_AFTER_ITEM: return pippin_list_derive(store, expr, byte, alike);
    case PIPPIN_EXPR_LIVE: return keep_live(store, pippin_expr_derive(store, a, byte, alike));
    case PIPPIN_EXPR_MULTIPLE:
        *alike = (pippin_byte_set){0};
        pippin_byte_set_add(alike, byte);
        return derive_multiple(store, a, b, c, byte);
    default:
        a = pippin_expr_derive(store, a, byte, alike);
        return a ? combine(store, kind, a, pippin_expr_derive(store, b, byte, alike)) : PIPPIN_NOTHING;
    }
}

pippin_expr pippin_expr_derive(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike) {
    pippin_expr_node *node = &store->nodes[expr];
    if (!pippin_byte_set_has(&node->first, byte)) {
        for (int i = 0; i < 4; i++) alike->words[i] &= ~node->first.words[i];
        return PIPPIN_NOTHING;
    }
    if (!pippin_byte_set_has(&node->alike, byte)) {
        if (store->depth == MAX_DEPTH)
            pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "the grammar is too complex: it nests more than %d deep",
                              MAX_DEPTH);
        if (!pippin_exprs_spend(store, 1)) return PIPPIN_NOTHING;
        pippin_byte_set own = node->first;
        store->depth++;
        pippin_expr derived = derive_anew(store, expr, byte, &own);
        store->depth--;
        node = &store->nodes[expr];
        node->derived = derived;
        node->alike = own;
    }
    for (int i = 0; i < 4; i++) alike->words[i] &= node->alike.words[i];
    return node->derived;
}

pippin_expr pippin_expr_after(pippin_exprs *store, pippin_expr expr, const char *bytes, size_t size) {
    pippin_byte_set ignored = {0};
    for (size_t i = 0; expr && i < size; i++) expr = pippin_expr_derive(store, expr, (uint8_t)bytes[i], &ignored);
    return expr;
}
