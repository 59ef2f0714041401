/* The KV cache: a state [..., heads, slots, size] with a part for each layer.
 * cache_write(input, x, layer, begin, end) stores token-major rows in it. In a state of int8, `size` is the bytes of a
 * quantised row (kernels/attention_tiles.h); MIL has no ops for that, so it is never lowered. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "kernels/attention.h"
#include "ops/composite/attention.h"
#include "ops/state.h"
#include "ops/strided.h"
#include "ops/walk.h"

enum { STATE, X, LAYER, BEGIN, END };

void pippin_build_cache_write(pippin_builder *builder, pippin_cache_layer cache, pippin_value *x, pippin_value *begin,
                              pippin_value *end) {
    pippin_build_node(builder, "cache_write",
                      PIPPIN_ARGS({"input", cache.state}, {"x", x}, {"layer", pippin_build_int(builder, cache.layer)},
                                  {"begin", begin}, {"end", end}),
                      NULL, 0);
}

pippin_status pippin_cache_locate(const pippin_op_call *call, int state, int layer, pippin_cache_layout *out) {
    PIPPIN_TRY(pippin_check_rank(call, state, 3, PIPPIN_MAX_RANK));
    const pippin_shape *shape = &call->in[state]->shape;
    int32_t index = *pippin_ints(call->in[layer]);
    if (index < 0 || (size_t)index >= pippin_shape_product(shape, 0, shape->rank - 3))
        return pippin_op_fail(call, "a cache of shape %s has no layer %d", pippin_shape_format(shape).text, index);
    *out = (pippin_cache_layout){.heads = pippin_shape_from_end(shape, 3),
                                 .slots = pippin_shape_from_end(shape, 2),
                                 .size = pippin_shape_from_end(shape, 1)};
    out->head_stride = (call->in[state]->paged ? PIPPIN_PAGE_TOKENS : out->slots) * out->size;
    out->first = (size_t)index * out->heads * out->head_stride;
    return PIPPIN_OK;
}

size_t pippin_cache_row_size(pippin_dtype dtype, size_t head_size) {
    return dtype == PIPPIN_INT8 ? pippin_key_bytes(dtype, head_size) : head_size;
}

size_t pippin_cache_bound(const pippin_cache_layout *layout, int32_t bound) {
    int64_t wrapped = bound < 0 ? bound + (int64_t)layout->slots : bound;
    return wrapped < 0 ? 0 : pippin_min((size_t)wrapped, layout->slots);
}

static pippin_status infer(pippin_op_call *call) {
    pippin_cache_layout layout;
    PIPPIN_TRY(pippin_cache_locate(call, STATE, LAYER, &layout));
    int32_t begin = *pippin_ints(call->in[BEGIN]), end = *pippin_ints(call->in[END]);
    int64_t slots = (int64_t)pippin_cache_bound(&layout, end) - (int64_t)pippin_cache_bound(&layout, begin);
    int64_t size = pippin_shape_from_end(&call->in[X]->shape, 1);
    if (pippin_shape_equal(&call->in[X]->shape, &PIPPIN_SHAPE(1, slots, (int64_t)layout.heads, size)) &&
        pippin_cache_row_size(call->in[STATE]->dtype, (size_t)size) == layout.size)
        return PIPPIN_OK;
    return pippin_op_fail(call, "rows of shape %s do not fit slots %d up to %d of a cache of shape %s",
                          pippin_shape_format(&call->in[X]->shape).text, begin, end,
                          pippin_shape_format(&call->in[STATE]->shape).text);
}

static void store_rows(const void *context, const pippin_range *range) {
    const pippin_op_call *call = context;
    pippin_cache_layout layout;
    if (pippin_cache_locate(call, STATE, LAYER, &layout) != PIPPIN_OK) return;
    size_t first_slot = pippin_cache_bound(&layout, *pippin_ints(call->in[BEGIN]));
    size_t size = call->in[X]->shape.dims[3];
    pippin_tensor state = *call->in[STATE];
    for (size_t row = range->begin; row < range->end; row++) {
        size_t slot = first_slot + row;
        if (state.paged) {
            state.data = (char *)state.paged->pages[slot / PIPPIN_PAGE_TOKENS] + state.paged->offset;
            slot %= PIPPIN_PAGE_TOKENS;
        }
        for (size_t head = 0; head < layout.heads; head++) {
            size_t at = layout.first + head * layout.head_stride + slot * layout.size;
            const float *from = pippin_floats(call->in[X]) + (row * layout.heads + head) * size;
            if (state.dtype == PIPPIN_INT8)
                pippin_key_quantize(from, size, (char *)state.data + at);
            else
                pippin_state_store(call->compute, &state, at, from, size);
        }
    }
}

pippin_status pippin_cache_write_begin(const pippin_op_call *call, size_t *out) {
    pippin_cache_layout layout;
    PIPPIN_TRY(pippin_cache_locate(call, STATE, LAYER, &layout));
    const pippin_paged_state *paged = call->in[STATE]->paged;
    size_t begin = pippin_cache_bound(&layout, *pippin_ints(call->in[BEGIN])), rows = call->in[X]->shape.dims[1];
    if (paged && rows && (begin < paged->begin || begin + rows > paged->end))
        return pippin_op_fail(call, "it writes slots %zu up to %zu for the tokens from %zu up to %zu", begin,
                              begin + rows, paged->begin, paged->end);
    *out = begin;
    return PIPPIN_OK;
}

static pippin_status run(pippin_op_call *call) {
    PIPPIN_TRY(pippin_cache_write_begin(call, &(size_t){0}));
    return pippin_parallel_rows(call, call->in[X], 2, store_rows);
}

/* Entry `index` of a vector of bounds. Exporters join it from scalars, and taking the same scalar for keys and values
 * lets attention see that they are equally long. */
static pippin_value *build_entry(pippin_builder *builder, pippin_value *vector, int index) {
    const pippin_node *joined = pippin_match(vector, "concat");
    int64_t at = 0;
    for (size_t i = 0; pippin_match_setting(joined, "interleave", 0, 0) && i < joined->arg_count; i++) {
        pippin_value *part = joined->args[i].value;
        if (strcmp(joined->args[i].name, "values") != 0) continue;
        int64_t size = pippin_shape_from_end(&part->type.shape, 1);
        if (at == index && size == 1) return part;
        if (size < 0 || size > PIPPIN_MAX_RANK) break;
        at += size;
    }
    return pippin_build_gather(builder, vector, pippin_build_int(builder, index), 0);
}

/* The cache that a part of a state is, if its last three axes are the state's own. */
static bool cache_of(const pippin_state_part *part, pippin_cache_layer *out) {
    const pippin_shape *shape = &part->shape, *whole = &part->state->type.shape;
    for (int n = 1; n <= 3; n++)
        if (pippin_shape_from_end(shape, n) != pippin_shape_from_end(whole, n)) return false;
    *out = (pippin_cache_layer){part->state, (int32_t)part->index};
    return shape->rank >= 3 && whole->rank >= 3 && pippin_shape_product(shape, 0, shape->rank - 3) == 1;
}

/* Whether a slice of `part` takes one layer's heads and sizes whole, and some of its slots. */
static bool match_slots(pippin_state_part *part, const pippin_node *slice, pippin_cache_layer *cache,
                        pippin_axis_range *slots) {
    pippin_axis_range ranges[PIPPIN_MAX_RANK];
    int rank = part->shape.rank;
    if (!pippin_match_slice(slice, &part->shape, ranges) || !pippin_narrow_state_part(part, slice, rank - 3))
        return false;
    *slots = ranges[rank - 2];
    return ranges[rank - 3].whole && ranges[rank - 1].whole && !slots->squeezed && cache_of(part, cache);
}

static pippin_value *build_bound(pippin_builder *builder, const pippin_node *slice, const char *name, int rank,
                                 bool known, int64_t bound) {
    return known ? pippin_build_int(builder, pippin_saturate_int32(bound))
                 : build_entry(builder, pippin_node_arg(slice, name), rank - 2);
}

/* The layer of which a value of fixed shape is the first slots, however it was cut out. */
static bool match_fixed_read(const pippin_value *value, pippin_state_part *part) {
    pippin_strided read = pippin_strided_of_state(value, &part->read);
    const int64_t *dims = value->type.shape.dims;
    if (!read.root || read.root->type.shape.rank < 3 || value->type.shape.rank != 4) return false;
    const pippin_shape *whole = &read.root->type.shape;
    int64_t heads = pippin_shape_from_end(whole, 3), slots = pippin_shape_from_end(whole, 2),
            size = pippin_shape_from_end(whole, 1);
    part->state = read.root;
    part->index = read.offset / (heads * slots * size);
    part->shape = PIPPIN_SHAPE(heads, slots, size);
    return dims[1] == heads && dims[2] <= slots && dims[3] == size &&
           pippin_strided_equal(read, PIPPIN_STRIDED(read.root, part->index * heads * slots * size,
                                                     {heads, slots * size}, {dims[2] * size, 1}));
}

bool pippin_match_cache_read(pippin_builder *builder, const pippin_value *value, const pippin_node *now,
                             pippin_cache_layer *cache, pippin_value **length) {
    pippin_state_part part;
    pippin_axis_range slots;
    *length = NULL;
    if (match_fixed_read(value, &part) && cache_of(&part, cache)) {
        int64_t keys = value->type.shape.dims[2];
        if (keys < part.shape.dims[1]) *length = pippin_build_int(builder, (int32_t)keys);
        return pippin_state_part_is_current(&part, now);
    }
    const pippin_node *slice = pippin_match(value, "state_slice");
    if (!slice || !pippin_match_sliced_part(slice, &part) || !match_slots(&part, slice, cache, &slots)) return false;
    if (!slots.begin_known || slots.begin || !pippin_state_part_is_current(&part, now)) return false;
    *length = build_bound(builder, slice, "end", part.shape.rank, slots.end_known, slots.end);
    return true;
}

static void fuse(pippin_builder *builder, pippin_node *node) {
    if (strcmp(node->op, "state_update") != 0) return;
    pippin_value *state = pippin_node_arg(node, "input"), *update = pippin_node_arg(node, "update");
    pippin_state_part part = {.state = state, .index = 0, .shape = state->type.shape};
    pippin_cache_layer cache;
    pippin_axis_range slots;
    if (update->type.shape.rank != 4 || !pippin_shape_is_concrete(&part.shape) ||
        !match_slots(&part, node, &cache, &slots))
        return;
    pippin_value *begin = build_bound(builder, node, "begin", part.shape.rank, slots.begin_known, slots.begin);
    pippin_value *end = build_bound(builder, node, "end", part.shape.rank, slots.end_known, slots.end);
    pippin_build_cache_write(builder, cache, pippin_build_token_major(builder, update), begin, end);
    pippin_node_remove(builder->function, node);
}

/* One of `begin` and `end` for a slice of this rank: `constants`, with `slot` as the entry before the last. */
static pippin_value *build_bounds(pippin_builder *builder, const int32_t *constants, int rank, pippin_value *slot) {
    if (!slot) return pippin_build_ints(builder, constants, rank);
    pippin_value *parts[3];
    parts[0] = pippin_build_ints(builder, constants, rank - 2);
    parts[1] = slot->type.shape.rank ? slot : pippin_build_expand_dims(builder, slot, 0);
    parts[2] = pippin_build_ints(builder, constants + rank - 1, 1);
    return pippin_build_concat(builder, parts, 3, 0);
}

/* slice_by_index, or with `update` slice_update, on one layer of the state, leaving four axes. */
static pippin_value *build_layer_slice(pippin_builder *builder, pippin_cache_layer cache, pippin_value *begin,
                                       pippin_value *end, pippin_value *update) {
    pippin_type type = cache.state->type;
    const pippin_shape whole = type.shape;
    int32_t begins[PIPPIN_MAX_RANK] = {0}, ends[PIPPIN_MAX_RANK], strides[PIPPIN_MAX_RANK], layer = cache.layer;
    bool none[PIPPIN_MAX_RANK] = {0}, open_end[PIPPIN_MAX_RANK], squeezed[PIPPIN_MAX_RANK];
    for (int axis = whole.rank - 1; axis >= 0; axis--) {
        bool leading = axis < whole.rank - 3;
        if (leading) begins[axis] = layer % (int32_t)whole.dims[axis], layer /= (int32_t)whole.dims[axis];
        ends[axis] = leading ? begins[axis] + 1 : (int32_t)whole.dims[axis];
        strides[axis] = 1;
        /* Once one bound is computed, Core ML infers the size only of an axis whose end is left open. */
        open_end[axis] = !leading && (axis != whole.rank - 2 || !end);
        squeezed[axis] = axis < whole.rank - 4;
    }
    pippin_value *content = pippin_build(builder, "read_state", type, PIPPIN_ARGS({"input", cache.state}));
    pippin_value *first = build_bounds(builder, begins, whole.rank, begin),
                 *last = build_bounds(builder, ends, whole.rank, end);
    int64_t slots = pippin_shape_from_end(&whole, 2);
    if (!update)
        type.shape = PIPPIN_SHAPE(1, pippin_shape_from_end(&whole, 3), end && slots > 1 ? PIPPIN_UNKNOWN : slots,
                                  pippin_shape_from_end(&whole, 1));
    return pippin_build(builder, update ? "slice_update" : "slice_by_index", type,
                        PIPPIN_ARGS({"x", content}, {"update", update}, {"begin", first}, {"end", last},
                                    {"stride", pippin_build_ints(builder, strides, whole.rank)},
                                    {"begin_mask", pippin_build_bools(builder, none, whole.rank)},
                                    {"end_mask", pippin_build_bools(builder, open_end, whole.rank)},
                                    {"squeeze_mask", pippin_build_bools(builder, squeezed, whole.rank)}));
}

pippin_value *pippin_build_cache_read(pippin_builder *builder, pippin_cache_layer cache, pippin_value *length) {
    return build_layer_slice(builder, cache, NULL, length, NULL);
}

static void lower(pippin_builder *builder, pippin_node *node) {
    double layer;
    if (!pippin_match_number(pippin_node_arg(node, "layer"), &layer)) return;
    pippin_cache_layer cache = {pippin_node_arg(node, "input"), (int32_t)layer};
    pippin_value *update = pippin_build_swapped(builder, pippin_node_arg(node, "x"));
    pippin_value *updated =
        build_layer_slice(builder, cache, pippin_node_arg(node, "begin"), pippin_node_arg(node, "end"), update);
    pippin_build_node(builder, "write_state", PIPPIN_ARGS({"input", cache.state}, {"data", updated}), NULL, 0);
    pippin_node_remove(builder->function, node);
}

static const pippin_op_def ops[] = {
    {.name = "cache_write",
     .params = {{"input", PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_STATE},
                {"x", PIPPIN_PARAM_FLOAT},
                {"layer", PIPPIN_ONE_SIZE},
                {"begin", PIPPIN_ONE_SIZE},
                {"end", PIPPIN_ONE_SIZE}},
     .flags = PIPPIN_OP_COMPOSITE | PIPPIN_OP_WRITES | PIPPIN_OP_PAGED,
     .infer = infer,
     .run = run,
     .fuse = fuse,
     .lower = lower},
};

const pippin_op_family pippin_ops_cache = {ops, PIPPIN_COUNT(ops)};
