#include "grammar/expr/list.h"

#include <stdlib.h>

static const pippin_list *list_at(const pippin_exprs *store, uint32_t offset) {
    return (const void *)(store->lists.data + offset);
}

/* `other` has the index after the last item's. */
static pippin_expr item_of(const pippin_list *list, uint32_t index) {
    return index < list->count ? ((const pippin_expr *)(const void *)(list + 1))[index] : list->other;
}

static pippin_expr before_item(pippin_exprs *store, pippin_expr previous, uint32_t offset) {
    pippin_expr expr = pippin_expr_intern(store, PIPPIN_EXPR_BEFORE_ITEM, previous, 0, offset);
    const pippin_list *list = list_at(store, offset);
    for (uint32_t index = 0; expr && index <= list->count; index++)
        pippin_byte_set_unite(&store->nodes[expr].first, &store->nodes[item_of(list, index)].first);
    return expr;
}

pippin_expr pippin_expr_list(pippin_exprs *store, pippin_list list, const pippin_expr *items) {
    if (!list.least) list.least = 1;
    if (list.most < list.least || list.most < list.required || (!list.other && list.count < list.least))
        return PIPPIN_NOTHING;
    uint32_t offset = (uint32_t)store->lists.size;
    pippin_buffer_add(&store->lists, &list, sizeof list);
    pippin_buffer_add(&store->lists, items, list.count * sizeof *items);
    return store->lists.failed ? pippin_exprs_fail_nomem(store) : before_item(store, PIPPIN_NOTHING, offset);
}

typedef struct {
    uint32_t all, own, required; /* Items so far: with `other`, without it, and those that must come. */
} tally;

static bool may_take(const pippin_list *list, tally seen, uint32_t index) {
    if (index < list->required) return !list->ordered || index == seen.required;
    if (index == list->count && seen.required < list->required) return false;
    return seen.all + (list->required - seen.required) < list->most;
}

static pippin_expr after_item(pippin_exprs *store, pippin_expr previous, uint32_t index, uint32_t offset, tally seen) {
    const pippin_list *list = list_at(store, offset);
    /* Where one more of `other` changes nothing, the state comes round again, and with it the mask. */
    if (previous && index == list->count && store->nodes[previous].b == index && list->most == PIPPIN_UNBOUNDED &&
        seen.all >= list->least)
        return previous;
    seen = (tally){seen.all + 1, seen.own + (index < list->count), seen.required + (index < list->required)};
    if (seen.all == list->most || (seen.own == list->count && !list->other)) return PIPPIN_EMPTY;
    pippin_expr expr = pippin_expr_intern(store, PIPPIN_EXPR_AFTER_ITEM, previous, index, offset);
    if (!expr) return PIPPIN_NOTHING;
    store->nodes[expr].nullable = seen.required == list->required && seen.all >= list->least;
    store->nodes[expr].first = store->nodes[list->separator].first;
    return expr;
}

pippin_expr pippin_list_derive(pippin_exprs *store, pippin_expr expr, unsigned byte, pippin_byte_set *alike) {
    uint32_t previous = store->nodes[expr].a, offset = store->nodes[expr].c;
    const pippin_list *list = list_at(store, offset);
    if (store->nodes[expr].kind == PIPPIN_EXPR_AFTER_ITEM) {
        pippin_expr rest = pippin_expr_derive(store, list->separator, byte, alike);
        return pippin_expr_then(store, rest, before_item(store, expr, offset));
    }
    bool *taken = calloc(list->count + 1, sizeof *taken);
    if (!taken) return pippin_exprs_fail_nomem(store);
    tally seen = {0};
    for (pippin_expr at = previous; at; at = store->nodes[at].a) {
        uint32_t index = store->nodes[at].b;
        taken[index] = index < list->count;
        seen = (tally){seen.all + 1, seen.own + taken[index], seen.required + (index < list->required)};
    }
    size_t from = store->pending.size;
    for (uint32_t index = 0; index <= list->count; index++) {
        if (taken[index] || !may_take(list, seen, index)) continue;
        pippin_expr rest = pippin_expr_derive(store, item_of(list, index), byte, alike);
        if (rest)
            pippin_expr_offer(store, pippin_expr_then(store, rest, after_item(store, previous, index, offset, seen)));
    }
    free(taken);
    return pippin_expr_choose(store, from);
}
