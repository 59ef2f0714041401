/* Attention over fresh keys and values, or over the KV cache in place. */
#include "ops/composite/attention.h"

#include "ops/operands.h"

enum { QUERY, KEY, VALUE, MASK, SCANNED, SCALE, KEY_LAYER, VALUE_LAYER, LENGTH };

pippin_value *pippin_build_attention(pippin_builder *builder, pippin_value *query, pippin_value *key,
                                     pippin_value *value, pippin_value *mask, float scale) {
    return pippin_build(builder, "attention", pippin_type_of(query),
                        PIPPIN_ARGS({"query", query}, {"key", key}, {"value", value}, {"mask", mask},
                                    {"scanned", pippin_build_mask_scan(builder, mask, NULL, NULL)},
                                    {"scale", pippin_build_float(builder, PIPPIN_FP32, scale)}));
}

pippin_value *pippin_build_cached_attention(pippin_builder *builder, pippin_value *query, pippin_cache_layer keys,
                                            pippin_cache_layer values, pippin_value *length, pippin_value *mask,
                                            float scale) {
    return pippin_build(builder, "cached_attention", pippin_type_of(query),
                        PIPPIN_ARGS({"query", query}, {"key", keys.state}, {"value", values.state}, {"mask", mask},
                                    {"scanned", pippin_build_mask_scan(builder, mask, NULL, NULL)},
                                    {"scale", pippin_build_float(builder, PIPPIN_FP32, scale)},
                                    {"key_layer", pippin_build_int(builder, keys.layer)},
                                    {"value_layer", pippin_build_int(builder, values.layer)}, {"length", length}));
}

static pippin_status describe_fresh_keys(const pippin_op_call *call, size_t item, pippin_attention *a) {
    const pippin_tensor *key = call->in[KEY], *query = call->in[QUERY];
    PIPPIN_TRY(pippin_check_rank(call, KEY, 4, 4));
    PIPPIN_TRY(pippin_check_shape(call, VALUE, &key->shape));
    if (key->shape.dims[0] != query->shape.dims[0] || key->shape.dims[3] != query->shape.dims[3])
        return pippin_op_fail(call, "keys of shape %s do not suit queries of shape %s",
                              pippin_shape_format(&key->shape).text, pippin_shape_format(&query->shape).text);
    a->keys = key->shape.dims[1];
    a->kv_heads = key->shape.dims[2];
    a->key = a->value = (pippin_key_rows){{PIPPIN_FP32}, a->head_size, a->kv_heads * a->head_size};
    if (!a->query) return PIPPIN_OK;
    a->key.array.data = pippin_floats(key) + item * a->keys * a->key.key_stride;
    a->value.array.data = pippin_floats(call->in[VALUE]) + item * a->keys * a->key.key_stride;
    return PIPPIN_OK;
}

static pippin_key_rows cached_rows(const pippin_tensor *state, const pippin_cache_layout *layout) {
    size_t first = pippin_dtype_bytes(state->dtype, layout->first);
    return (pippin_key_rows){.array = {.dtype = state->dtype, .data = state->data ? (char *)state->data + first : NULL},
                             .head_stride = layout->head_stride,
                             .key_stride = layout->size,
                             .pages = state->paged ? state->paged->pages : NULL,
                             .offset = state->paged ? state->paged->offset + first : 0};
}

static pippin_status describe_cached_keys(const pippin_op_call *call, pippin_attention *a) {
    pippin_cache_layout keys, values;
    PIPPIN_TRY(pippin_cache_locate(call, KEY, KEY_LAYER, &keys));
    PIPPIN_TRY(pippin_cache_locate(call, VALUE, VALUE_LAYER, &values));
    if (call->in[QUERY]->shape.dims[0] != 1 || keys.size != pippin_cache_row_size(call->in[KEY]->dtype, a->head_size) ||
        values.size != keys.size || values.heads != keys.heads || values.slots != keys.slots ||
        call->in[KEY]->dtype != call->in[VALUE]->dtype)
        return pippin_op_fail(call, "the caches do not suit queries of shape %s",
                              pippin_shape_format(&call->in[QUERY]->shape).text);
    a->keys = call->in[LENGTH] ? pippin_cache_bound(&keys, *pippin_ints(call->in[LENGTH])) : keys.slots;
    a->kv_heads = keys.heads;
    a->key = cached_rows(call->in[KEY], &keys);
    a->value = cached_rows(call->in[VALUE], &values);
    return PIPPIN_OK;
}

static pippin_status describe_mask(const pippin_op_call *call, size_t item, pippin_attention *a) {
    const pippin_tensor *mask = call->in[MASK], *scanned = call->in[SCANNED];
    if (!mask) return PIPPIN_OK;
    size_t items = pippin_shape_from_end(&mask->shape, 4), rows = pippin_shape_from_end(&mask->shape, 2);
    size_t scanned_rows =
        scanned && items == 1 ? (size_t)pippin_shape_from_end(&scanned->shape, 2) : rows; /* More, if it is causal. */
    if ((size_t)pippin_shape_from_end(&mask->shape, 1) != a->keys || (rows != 1 && rows != a->rows) ||
        pippin_shape_from_end(&mask->shape, 3) != 1 ||
        (items != 1 && items != (size_t)call->in[QUERY]->shape.dims[0]) || !scanned ||
        (scanned_rows != 1 && scanned_rows != a->rows) ||
        pippin_count(scanned) * 4 != items * scanned_rows * pippin_mask_row_size(a->keys))
        return pippin_op_fail(call, "a mask of shape %s does not suit %zu queries and %zu keys",
                              pippin_shape_format(&mask->shape).text, a->rows, a->keys);
    size_t first = items == 1 ? 0 : item * rows;
    a->one_mask_row = rows == 1;
    a->one_scanned_row = scanned_rows == 1;
    if (!a->query) return PIPPIN_OK;
    a->mask = pippin_floats(mask) + first * a->keys;
    a->scanned = (char *)scanned->data + first * pippin_mask_row_size(a->keys);
    return PIPPIN_OK;
}

/* One item of the batch for the kernel; the pointers are only set when `running`. */
static pippin_status describe(const pippin_op_call *call, size_t item, bool running, pippin_attention *a) {
    PIPPIN_TRY(pippin_check_rank(call, QUERY, 4, 4));
    const int64_t *sizes = call->in[QUERY]->shape.dims;
    *a = (pippin_attention){.rows = sizes[1], .heads = sizes[2], .head_size = sizes[3], .wanted = call->wanted};
    if (running) {
        a->scale = *pippin_floats(call->in[SCALE]);
        a->query = pippin_floats(call->in[QUERY]) + item * a->rows * a->heads * a->head_size;
        a->out = pippin_floats(call->out) + item * a->rows * a->heads * a->head_size;
    }
    PIPPIN_TRY(call->in[KEY_LAYER] ? describe_cached_keys(call, a) : describe_fresh_keys(call, item, a));
    if (!a->keys || !a->head_size || !a->heads || !a->kv_heads || a->heads % a->kv_heads)
        return pippin_op_fail(call, "%zu heads cannot attend to %zu keys of %zu heads", a->heads, a->keys, a->kv_heads);
    return describe_mask(call, item, a);
}

pippin_status pippin_attention_measure(const pippin_op_call *call, pippin_attention *out) {
    return describe(call, 0, false, out);
}

static pippin_status infer(pippin_op_call *call) {
    pippin_attention a;
    PIPPIN_TRY(pippin_attention_measure(call, &a));
    /* Sized for a full cache, so that decoding never needs more. What is not reached is not resident. */
    if (call->in[KEY_LAYER] && a.rows == 1) a.keys = pippin_shape_from_end(&call->in[KEY]->shape, 2);
    call->scratch_size = pippin_attention_scratch(call->compute, &a);
    return pippin_infer_like_first(call);
}

static pippin_status run_calls(pippin_op_call *const *calls, size_t count) {
    pippin_attention items[PIPPIN_MAX_ATTENTION_CALLS];
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t *sizes = calls[i]->out->shape.dims;
        for (size_t item = 0; item < (size_t)sizes[0] && sizes[1]; item++) {
            PIPPIN_TRY(describe(calls[i], item, true, &items[listed++]));
            if (listed < PIPPIN_COUNT(items)) continue;
            pippin_attend(calls[0]->compute, items, listed, calls[0]->scratch);
            listed = 0;
        }
    }
    if (listed) pippin_attend(calls[0]->compute, items, listed, calls[0]->scratch);
    return PIPPIN_OK;
}

static pippin_status run(pippin_op_call *call) { return run_calls(&call, 1); }

/* Fresh keys and values are needed only where a wanted row sees them, which is what makes padding free. */
static void demand_keys(const pippin_op_call *call, pippin_demand *demand) {
    if (!call->wanted || !call->in[MASK] || call->in[KEY_LAYER]) return;
    size_t keys = call->in[KEY]->shape.dims[1], rows = call->in[QUERY]->shape.dims[1];
    size_t stride = pippin_shape_from_end(&call->in[MASK]->shape, 2) == 1 ? 0 : pippin_mask_row_size(keys);
    uint8_t *flags[] = {demand->rows(demand, KEY, keys), demand->rows(demand, VALUE, keys)};
    for (size_t word = 0; word * 32 < keys; word++) {
        uint32_t seen = 0;
        for (size_t row = 0; row < rows && seen != UINT32_MAX; row++) {
            const pippin_mask_row *scanned = (const pippin_mask_row *)((char *)call->in[SCANNED]->data + row * stride);
            if (call->wanted[row]) seen |= scanned->visible[word];
        }
        for (; seen; seen &= seen - 1)
            for (size_t i = 0; i < PIPPIN_COUNT(flags); i++)
                if (flags[i]) flags[i][word * 32 + __builtin_ctz(seen)] = 1;
    }
}

enum {
    FLOATS = PIPPIN_PARAM_FLOAT,
    CACHE = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_STATE,
    BITS = PIPPIN_PARAM_INT | PIPPIN_PARAM_OPTIONAL
};

#define ATTENTION_FUNCTIONS                                                                                            \
    .infer = infer, .run = run, .run_calls = run_calls, .inner_axes = 2, .demand = demand_keys,                        \
    .lower = pippin_attention_lower

static const pippin_op_def ops[] = {
    {.name = "attention",
     .params = {{"query", FLOATS | PIPPIN_PARAM_ROWS},
                {"key", FLOATS},
                {"value", FLOATS},
                {"mask", FLOATS | PIPPIN_PARAM_OPTIONAL},
                {"scanned", BITS | PIPPIN_PARAM_SELECTS},
                {"scale", FLOATS | PIPPIN_PARAM_SCALAR}},
     .flags = PIPPIN_OP_COMPOSITE,
     ATTENTION_FUNCTIONS,
     .fuse = pippin_attention_fuse},
    {.name = "cached_attention",
     .params = {{"query", FLOATS | PIPPIN_PARAM_ROWS},
                {"key", CACHE},
                {"value", CACHE},
                {"mask", FLOATS | PIPPIN_PARAM_OPTIONAL},
                {"scanned", BITS},
                {"scale", FLOATS | PIPPIN_PARAM_SCALAR},
                {"key_layer", PIPPIN_ONE_SIZE},
                {"value_layer", PIPPIN_ONE_SIZE},
                {"length", PIPPIN_ONE_SIZE | PIPPIN_PARAM_OPTIONAL}},
     .flags = PIPPIN_OP_COMPOSITE | PIPPIN_OP_VOLATILE | PIPPIN_OP_PAGED,
     ATTENTION_FUNCTIONS},
};

const pippin_op_family pippin_ops_attention = {ops, PIPPIN_COUNT(ops)};
