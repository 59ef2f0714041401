#include "passes/stores.h"

#include "graph/match.h"
#include "ops/op.h"

static bool is_position(const pippin_stores *stores, const pippin_value *value) {
    value = pippin_match_reshaped(value);
    return value && (value == stores->positions[0] || value == stores->positions[1]);
}

static bool counts_up(const pippin_value *value, int64_t count) {
    if (!value->data || !pippin_dtype_is_int(value->type.dtype) ||
        (int64_t)pippin_shape_count(&value->type.shape) != count)
        return false;
    for (int64_t i = 0; i < count; i++)
        if (pippin_array_int(pippin_value_array(value), (size_t)i) != i) return false;
    return true;
}

/* 1 at the position and 0 elsewhere. */
static bool marks_position(const pippin_stores *stores, const pippin_value *mask) {
    const pippin_node *equal = pippin_match(pippin_match_reshaped(pippin_match_unary(mask, "cast")), "equal");
    return equal && is_position(stores, pippin_node_arg(equal, "y")) &&
           counts_up(pippin_node_arg(equal, "x"), (int64_t)pippin_shape_count(&mask->type.shape));
}

/* Whether `kept` is the region times (1 - mask), and `mask` is spread as given. */
static bool keeps_the_rest(const pippin_value *kept, pippin_strided mask, pippin_strided region) {
    pippin_strided sides[2];
    if (!pippin_match_operands(kept, "mul", sides)) return false;
    int inverse = pippin_match(sides[1].root, "sub") != NULL;
    const pippin_node *difference = pippin_match(sides[inverse].root, "sub"), *read;
    if (!pippin_match_setting(difference, "x", 0, 1) ||
        pippin_match_reshaped(pippin_node_arg(difference, "y")) != mask.root)
        return false;
    mask.root = sides[inverse].root;
    const pippin_value *old = pippin_node_arg(kept->producer, inverse ? "x" : "y");
    return pippin_strided_equal(sides[inverse], mask) &&
           pippin_strided_equal(pippin_strided_of_state(old, &read), region);
}

static bool match_blend(const pippin_stores *stores, pippin_strided kept, pippin_strided added, pippin_store *out) {
    pippin_strided sides[2];
    if (!pippin_strided_is_whole(kept) || !pippin_strided_is_whole(added) ||
        !pippin_match_operands(added.root, "mul", sides))
        return false;
    int marked = marks_position(stores, sides[1].root);
    pippin_strided mask = sides[marked], row = sides[!marked];
    if (!marks_position(stores, mask.root) || !mask.count) return false;
    const struct pippin_loop *last = &mask.loops[mask.count - 1];
    out->slots = (int64_t)pippin_shape_count(&mask.root->type.shape);
    out->inner = last->stride ? 1 : last->size;
    int64_t outer = pippin_strided_size(mask) / out->slots / out->inner;
    pippin_shape shape = PIPPIN_SHAPE(outer, out->slots, out->inner);
    out->row = pippin_strided_range(row, &shape, 1, 0, 1);
    return pippin_strided_equal(mask, PIPPIN_STRIDED(mask.root, 0, {outer, 0}, {out->slots, 1}, {out->inner, 0})) &&
           pippin_strided_equal(pippin_strided_axis(row, &shape, 1), PIPPIN_STRIDED(row.root, 0, {out->slots, 0})) &&
           keeps_the_rest(kept.root, mask, out->region);
}

/* The region of one layer of a cache [..., heads, slots, size]. */
static pippin_strided layer_of(pippin_value *state, const pippin_value *layer) {
    const pippin_shape *shape = &state->type.shape;
    int64_t all = pippin_strided_size(pippin_strided_of(state));
    double index;
    if (!all || shape->rank < 3 || !pippin_match_number(layer, &index)) return (pippin_strided){0};
    int64_t size = (int64_t)pippin_shape_product(shape, shape->rank - 3, shape->rank);
    return pippin_strided_range(pippin_strided_of(state), &PIPPIN_SHAPE(all / size, size), 0, (int64_t)index,
                                (int64_t)index + 1);
}

/* What a write puts in place of a whole region. */
static pippin_value *match_replacement(const pippin_node *write, pippin_strided *region) {
    pippin_value *state = pippin_node_arg(write, "input"), *update = pippin_node_arg(write, "update");
    const pippin_shape *shape = &state->type.shape;
    if (strcmp(write->op, "cache_write") != 0) {
        *region = update ? pippin_strided_slice(pippin_strided_of(state), shape, write) : pippin_strided_of(state);
        return pippin_match_reshaped(update ? update : pippin_node_arg(write, "data"));
    }
    *region = layer_of(state, pippin_node_arg(write, "layer"));
    if (!region->root) return NULL;
    int64_t heads = pippin_shape_from_end(shape, 3), slots = pippin_shape_from_end(shape, 2),
            size = pippin_shape_from_end(shape, 1);
    pippin_strided x = pippin_strided_of(pippin_node_arg(write, "x")); /* Token-major. */
    bool matches = pippin_match_setting(write, "begin", -1, 0) &&
                   pippin_match_setting(write, "end", -1, (double)slots) &&
                   pippin_strided_equal(x, PIPPIN_STRIDED(x.root, 0, {slots, size}, {heads, slots * size}, {size, 1}));
    return matches ? x.root : NULL;
}

/* region = region * (1 - mask) + row * mask */
static bool match_masked(const pippin_stores *stores, const pippin_node *write, pippin_store *out) {
    out->blended = match_replacement(write, &out->region);
    pippin_strided sides[2];
    return pippin_strided_is_run(out->region) && pippin_match_operands(out->blended, "add", sides) &&
           (match_blend(stores, sides[0], sides[1], out) || match_blend(stores, sides[1], sides[0], out));
}

static bool match_sliced(const pippin_stores *stores, const pippin_node *write, pippin_store *out) {
    pippin_value *state = pippin_node_arg(write, "input");
    double step;
    out->region = layer_of(state, pippin_node_arg(write, "layer"));
    out->row = pippin_strided_of(pippin_node_arg(write, "x"));
    out->slots = pippin_shape_from_end(&state->type.shape, 2);
    out->inner = pippin_shape_from_end(&state->type.shape, 1);
    const pippin_value *end = pippin_match_reshaped(pippin_node_arg(write, "end"));
    return out->region.root && is_position(stores, pippin_node_arg(write, "begin")) &&
           is_position(stores, pippin_match_with_number(end, "add", &step)) && step == 1;
}

static bool overlap(pippin_strided a, pippin_strided b) {
    return a.root == b.root && a.offset < b.offset + pippin_strided_size(b) &&
           b.offset < a.offset + pippin_strided_size(a);
}

const pippin_node *pippin_stores_find(pippin_stores *stores, const pippin_function *function) {
    for (const pippin_node *node = function->first; node; node = node->next) {
        if (!(pippin_op_find(node->op)->flags & PIPPIN_OP_WRITES)) continue;
        pippin_store store = {.write = node};
        bool found = match_sliced(stores, node, &store) || match_masked(stores, node, &store);
        if (!found || stores->count == PIPPIN_MAX_STORES) return node;
        for (size_t i = 0; i < stores->count; i++)
            if (overlap(stores->items[i].region, store.region)) return node;
        stores->items[stores->count++] = store;
    }
    return NULL;
}

void pippin_stores_pass(pippin_stores *stores, const pippin_node *write) {
    for (size_t i = 0; i < stores->count; i++) stores->items[i].passed |= stores->items[i].write == write;
}

static pippin_store *read_in_place(const pippin_stores *stores, pippin_value *state, const pippin_value *layer,
                                   const pippin_value *length, int64_t slots, pippin_shape *token) {
    const pippin_shape *shape = &state->type.shape;
    int64_t held = pippin_shape_from_end(shape, 2);
    double seen = (double)held;
    if ((length && !pippin_match_number(length, &seen)) || seen != (double)slots || held < slots) return NULL;
    *token = PIPPIN_SHAPE(pippin_shape_from_end(shape, 3), pippin_shape_from_end(shape, 1));
    pippin_strided region = layer_of(state, layer);
    for (pippin_store *store = stores->items; store < stores->items + stores->count; store++)
        if (store->passed && pippin_strided_equal(store->region, region) && store->slots == held &&
            store->inner == token->dims[1])
            return store;
    return NULL;
}

pippin_store *pippin_stores_read_by(const pippin_stores *stores, const pippin_node *attention, const char *operand,
                                    int64_t slots, pippin_shape *token) {
    pippin_value *value = pippin_node_arg(attention, operand);
    const pippin_value *layer = pippin_node_arg(attention, strcmp(operand, "key") ? "value_layer" : "key_layer");
    if (layer) return read_in_place(stores, value, layer, pippin_node_arg(attention, "length"), slots, token);
    pippin_strided read = pippin_strided_of(value);
    const pippin_shape *shape = &value->type.shape;
    if (!read.root || shape->rank != 4 || shape->dims[0] != 1 || shape->dims[1] != slots) return NULL;
    *token = PIPPIN_SHAPE(shape->dims[2], shape->dims[3]);
    for (pippin_store *store = stores->items; store < stores->items + stores->count; store++) {
        int64_t inner = store->inner, outer = pippin_strided_size(store->row) / inner;
        if (store->slots == slots && pippin_strided_equal(read, PIPPIN_STRIDED(store->blended, 0, {slots, inner},
                                                                               {outer, slots * inner}, {inner, 1})))
            return store;
    }
    return NULL;
}
