/* Attention as exporters spell it, and as we spell it for them. */
#include <math.h>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/composite/attention.h"
#include "ops/composite/heads.h"
#include "ops/strided.h"

enum { MAX_LAYOUT_DEPTH = 4 }; /* A norm and a rotation lie between a projection and its attention. */

static const int32_t swap_middle[] = {0, 2, 1, 3}, swap_last[] = {0, 1, 3, 2};

static pippin_value *match_permuted(const pippin_value *value, const int32_t wanted[4]) {
    int32_t perm[PIPPIN_MAX_RANK];
    pippin_value *x = pippin_match_transpose(value, perm);
    return x && x->type.shape.rank == 4 && !memcmp(perm, wanted, 4 * sizeof *perm) ? x : NULL;
}

pippin_value *pippin_build_swapped(pippin_builder *builder, pippin_value *x) {
    while (x && x->type.shape.rank < 4) x = pippin_build_expand_dims(builder, x, 0);
    return pippin_build_transpose(builder, x, swap_middle);
}

static pippin_value *token_major(pippin_builder *builder, pippin_value *x, int depth) {
    pippin_value *original = match_permuted(x, swap_middle);
    if (original) return original;
    const pippin_node *rope = pippin_match(x, "rope"), *norm = pippin_match(x, "rms_norm");
    if ((!rope && !norm) || depth == MAX_LAYOUT_DEPTH) return pippin_build_swapped(builder, x);
    pippin_value *inner = token_major(builder, pippin_node_arg(x->producer, "x"), depth + 1);
    if (norm)
        return pippin_build(builder, "rms_norm", pippin_type_of(inner),
                            PIPPIN_ARGS({"x", inner}, {"gain", pippin_node_arg(norm, "gain")},
                                        {"epsilon", pippin_node_arg(norm, "epsilon")}));
    pippin_rotation rotation;
    rotation.cos = pippin_build_swapped(builder, pippin_node_arg(rope, "cos"));
    rotation.sin = pippin_build_swapped(builder, pippin_node_arg(rope, "sin"));
    return pippin_build_rope(builder, inner, rotation);
}

pippin_value *pippin_build_token_major(pippin_builder *builder, pippin_value *x) { return token_major(builder, x, 0); }

/* Keys or values with each head once, however it was copied for its group, if their shape is fixed. */
static pippin_value *without_copies(pippin_builder *builder, pippin_value *value) {
    pippin_shape shape = value->type.shape;
    pippin_strided all = pippin_strided_of(value), heads = pippin_strided_axis(all, &shape, 1);
    if (!heads.count || heads.loops[heads.count - 1].stride) return value;
    int64_t group = heads.loops[heads.count - 1].size;
    shape.dims[1] /= group;
    pippin_shape grouped = PIPPIN_SHAPE(shape.dims[0], shape.dims[1], group, shape.dims[2], shape.dims[3]);
    pippin_value *once = pippin_build_strided(builder, pippin_strided_range(all, &grouped, 2, 0, 1), shape);
    return once ? once : value;
}

/* The operand of one or two transposes that together swap the first two axes. */
static pippin_value *match_first_swapped(const pippin_value *value) {
    int32_t outer[PIPPIN_MAX_RANK], inner[PIPPIN_MAX_RANK];
    pippin_value *x = pippin_match_transpose(value, outer), *earlier = pippin_match_transpose(x, inner);
    bool by_one = x, by_two = earlier;
    for (int32_t axis = 0; x && axis < x->type.shape.rank; axis++) {
        int32_t wanted = axis < 2 ? 1 - axis : axis;
        by_one &= outer[axis] == wanted;
        by_two = by_two && inner[outer[axis]] == wanted;
    }
    return by_one ? x : by_two ? earlier : NULL;
}

/* repeat_interleave over a flexible number of keys: the heads go first, are tiled, and are sorted into groups. */
static pippin_value *before_interleaving(pippin_value *value) {
    const pippin_value *joined = match_first_swapped(value);
    const pippin_value *split = match_first_swapped(pippin_match_unary(joined, "reshape"));
    const pippin_node *tile = pippin_match(pippin_match_unary(split, "reshape"), "tile");
    pippin_value *x = match_first_swapped(pippin_node_arg(tile, "x"));
    pippin_known_ints reps;
    if (!x || !pippin_match_ints(pippin_node_arg(tile, "reps"), &reps) || reps.count != 4) return value;
    for (int axis = 0; axis < 4; axis++)
        if (!reps.known[axis] || (axis && reps.items[axis] != 1)) return value;
    int64_t group = reps.items[0], heads = x->type.shape.dims[1], size = x->type.shape.dims[3];
    bool matches = group > 0 && heads > 0 && heads <= INT32_MAX && size > 0 &&
                   pippin_shape_equal(&x->type.shape, &PIPPIN_SHAPE(1, heads, PIPPIN_UNKNOWN, size)) &&
                   pippin_shape_equal(&split->type.shape, &PIPPIN_SHAPE(group, heads, 1, PIPPIN_UNKNOWN, size)) &&
                   pippin_shape_equal(&joined->type.shape, &PIPPIN_SHAPE(group * heads, 1, PIPPIN_UNKNOWN, size));
    return matches ? x : value;
}

/* Undoes the copying of each key head for its group of query heads. */
static pippin_value *ungrouped(pippin_value *value) {
    const pippin_node *tile = pippin_match(pippin_match_unary(value, "reshape"), "tile");
    const pippin_node *expand = pippin_match(pippin_node_arg(tile, "x"), "expand_dims");
    pippin_value *x = pippin_node_arg(expand, "x");
    pippin_known_ints reps;
    if (!x || x->type.shape.rank != 4 || !pippin_match_ints(pippin_node_arg(tile, "reps"), &reps) || reps.count != 5)
        return value;
    if (!pippin_match_setting(expand, "axes", 0, 2) && !pippin_match_setting(expand, "axes", 0, -3)) return value;
    /* Exporters get the count for a flexible axis by dividing its size by itself. Were it not 1, the mask would be
     * refused. */
    for (int axis = 0; axis < 5; axis++) {
        bool flexible = axis != 2 && x->type.shape.dims[axis - (axis > 2)] == PIPPIN_UNKNOWN;
        if (reps.known[axis] ? axis != 2 && reps.items[axis] != 1 : !flexible) return value;
    }
    pippin_shape grouped = x->type.shape;
    if (grouped.dims[1] < 1 || grouped.dims[1] > INT32_MAX || grouped.dims[3] < 1) return value;
    grouped.dims[1] *= reps.items[2];
    const pippin_shape *found = &value->type.shape;
    return pippin_shape_compatible(&grouped, found) && found->dims[1] > 0 && found->dims[3] > 0 ? x : value;
}

typedef struct {
    pippin_value *query, *key, *value, *mask; /* Head-major. */
    double scale;
    bool keys_are_columns, folded;
} operands;

/* Takes factors that are plain numbers off a value. */
static pippin_value *unscaled(pippin_value *value, double *scale) {
    for (int depth = 0; depth < MAX_LAYOUT_DEPTH; depth++) {
        double number;
        const pippin_node *division = pippin_match(value, "real_div");
        pippin_value *inner = pippin_match_with_number(value, "mul", &number);
        if (!inner && pippin_match_number(pippin_node_arg(division, "y"), &number)) {
            inner = pippin_node_arg(division, "x");
            number = 1 / number;
        }
        if (!inner) break;
        value = inner;
        *scale *= number;
    }
    return value;
}

static bool match_scores(pippin_value *scores, operands *out) {
    out->scale = 1;
    const pippin_node *product = pippin_match(unscaled(scores, &out->scale), "matmul");
    if (!pippin_match_setting(product, "transpose_x", 0, 0)) return false;
    pippin_value *key = unscaled(pippin_node_arg(product, "y"), &out->scale);
    out->keys_are_columns = pippin_match_setting(product, "transpose_y", 0, 0);
    if (!out->keys_are_columns && !pippin_match_setting(product, "transpose_y", 0, 1)) return false;
    pippin_value *rows = out->keys_are_columns ? match_permuted(key, swap_last) : NULL;
    if (rows) key = rows, out->keys_are_columns = false;
    out->key = unscaled(key, &out->scale);
    out->query = unscaled(pippin_node_arg(product, "x"), &out->scale);
    return out->key->type.shape.rank == 4;
}

/* Some exporters drop the batch axis of 1 for the second product. */
static pippin_value *before_unbatching(pippin_value *value) {
    const pippin_shape *shape = &value->type.shape;
    pippin_value *x = pippin_match_reshaped(value);
    bool matches = shape->rank == 3 && pippin_shape_is_concrete(shape) &&
                   pippin_shape_equal(&x->type.shape, &PIPPIN_SHAPE(1, shape->dims[0], shape->dims[1], shape->dims[2]));
    return matches ? x : value;
}

static bool match_spelled_out(const pippin_node *product, operands *out) {
    const pippin_node *softmax = pippin_match(before_unbatching(pippin_node_arg(product, "x")), "softmax");
    if (!softmax || !pippin_match_setting(product, "transpose_x", 0, 0) ||
        !pippin_match_setting(product, "transpose_y", 0, 0))
        return false;
    if (pippin_node_arg(softmax, "axis") && !pippin_match_last_axis(softmax, "axis", 4)) return false;
    out->value = pippin_node_arg(product, "y");
    const pippin_node *sum = pippin_match(pippin_node_arg(softmax, "x"), "add");
    if (!sum) return match_scores(pippin_node_arg(softmax, "x"), out);
    pippin_value *x = pippin_node_arg(sum, "x"), *y = pippin_node_arg(sum, "y");
    out->mask = match_scores(x, out) ? y : match_scores(y, out) ? x : NULL;
    return out->mask != NULL;
}

/* Key heads are not copied: both products fold each group of query heads into the rows of one. */
static bool match_folded(const pippin_node *product, operands *out) {
    const pippin_value *folded = pippin_node_arg(product, "x");
    const pippin_node *softmax = pippin_match(pippin_match_unary(folded, "reshape"), "softmax");
    const pippin_node *sum = pippin_match(pippin_node_arg(softmax, "x"), "add");
    pippin_value *scores = pippin_match_unary(pippin_node_arg(sum, "x"), "reshape");
    if (!scores || !match_scores(scores, out) || !pippin_match_last_axis(softmax, "axis", 4) ||
        !pippin_match_setting(product, "transpose_x", 0, 0) || !pippin_match_setting(product, "transpose_y", 0, 0))
        return false;
    pippin_value *query = pippin_match_unary(out->query, "reshape");
    if (!query || query->type.shape.rank != 4 || !pippin_shape_is_concrete(&query->type.shape)) return false;
    const int64_t *sizes = query->type.shape.dims;
    int64_t heads = out->key->type.shape.dims[1], keys = pippin_shape_from_end(&folded->type.shape, 1);
    if (heads < 1 || sizes[1] % heads || !pippin_shape_is_concrete(&product->outputs[0]->type.shape)) return false;
    int64_t rows = sizes[1] / heads * sizes[2];
    pippin_shape by_group = PIPPIN_SHAPE(1, heads, rows, keys), by_head = PIPPIN_SHAPE(1, sizes[1], sizes[2], keys);
    bool matches = pippin_shape_equal(&out->query->type.shape, &PIPPIN_SHAPE(1, heads, rows, sizes[3])) &&
                   pippin_shape_equal(&scores->type.shape, &by_group) &&
                   pippin_shape_equal(&pippin_node_arg(sum, "x")->type.shape, &by_head) &&
                   pippin_shape_equal(&sum->outputs[0]->type.shape, &by_head) &&
                   pippin_shape_equal(&folded->type.shape, &by_group);
    out->query = unscaled(query, &out->scale);
    out->value = pippin_node_arg(product, "y");
    out->mask = pippin_node_arg(sum, "y");
    return out->folded = matches;
}

static bool match_single_op(const pippin_node *node, operands *out) {
    out->query = pippin_node_arg(node, "query");
    out->scale = 1 / sqrt((double)pippin_shape_from_end(&out->query->type.shape, 1));
    out->query = unscaled(out->query, &out->scale);
    out->key = pippin_node_arg(node, "key");
    out->value = pippin_node_arg(node, "value");
    out->mask = pippin_node_arg(node, "attn_mask");
    return true;
}

/* Whether the kernel covers these shapes, none of which may rely on broadcasting but the mask's. */
static bool shapes_suit(const operands *o) {
    const pippin_shape *query = &o->query->type.shape, *key = &o->key->type.shape, *value = &o->value->type.shape;
    if (query->rank != 4 || key->rank != 4 || !pippin_shape_compatible(key, value) || !isfinite(o->scale)) return false;
    if (query->dims[0] != key->dims[0] || key->dims[0] != value->dims[0] || query->dims[1] < 1 || key->dims[1] < 1 ||
        query->dims[1] % key->dims[1] || value->dims[1] < 1 || query->dims[3] < 1 || value->dims[3] != query->dims[3])
        return false;
    if (!o->mask) return pippin_dtype_is_float(o->query->type.dtype);
    const pippin_shape *mask = &o->mask->type.shape;
    return mask->rank >= 1 && mask->rank <= 4 && pippin_shape_from_end(mask, 3) == 1 &&
           (pippin_shape_from_end(mask, 1) != 1 || key->dims[2] == 1) && !pippin_dtype_is_int(o->mask->type.dtype);
}

static pippin_value *additive(pippin_builder *builder, pippin_value *mask) {
    if (!mask || mask->type.dtype != PIPPIN_BOOL) return mask;
    return pippin_build(builder, "select", (pippin_type){PIPPIN_FP32, mask->type.shape},
                        PIPPIN_ARGS({"cond", mask}, {"a", pippin_build_float(builder, PIPPIN_FP32, 0)},
                                    {"b", pippin_build_float(builder, PIPPIN_FP32, -INFINITY)}));
}

static bool same_length(const pippin_value *a, const pippin_value *b) {
    double x, y;
    return a == b || (pippin_match_number(a, &x) && pippin_match_number(b, &y) && x == y);
}

/* The result is token-major. */
static pippin_value *build_fused(pippin_builder *builder, const pippin_node *now, const operands *o) {
    pippin_value *query = pippin_build_token_major(builder, o->query), *mask = additive(builder, o->mask);
    pippin_value *length, *value_length;
    pippin_cache_layer keys, values;
    if (pippin_match_cache_read(builder, o->key, now, &keys, &length) &&
        pippin_match_cache_read(builder, o->value, now, &values, &value_length) && same_length(length, value_length))
        return pippin_build_cached_attention(builder, query, keys, values, length, mask, (float)o->scale);
    pippin_value *key = pippin_build_token_major(builder, o->key), *value = pippin_build_token_major(builder, o->value);
    return pippin_build_attention(builder, query, key, value, mask, (float)o->scale);
}

/* The keys or values of heads that attend one by one, head-major, if groups of them read evenly spaced parts of one
 * value. */
static pippin_value *build_shared(pippin_builder *builder, const pippin_heads *heads, const char *name) {
    const pippin_value *head = pippin_node_arg(heads->items[0]->producer, name);
    pippin_strided first = pippin_strided_of(head);
    int64_t group = heads->count, spacing = 0;
    for (int64_t i = 1; i < heads->count; i++) {
        pippin_strided own = pippin_strided_of(pippin_node_arg(heads->items[i]->producer, name));
        if (!spacing && own.offset > first.offset) group = i, spacing = own.offset - first.offset;
        own.offset -= i / group * spacing;
        if (!pippin_strided_equal(own, first)) return NULL;
    }
    if (heads->count % group) return NULL;
    pippin_strided all = PIPPIN_STRIDED(first.root, first.offset, {heads->count / group, spacing});
    return pippin_build_strided(builder, pippin_strided_nest(all, first),
                                PIPPIN_SHAPE(1, heads->count / group, head->type.shape.dims[1], heads->size));
}

static pippin_value *fuse_heads(pippin_builder *builder, const pippin_node *concat) {
    pippin_heads heads;
    if (!pippin_match_heads(concat, "attention", &heads)) return NULL;
    pippin_heads queries = heads;
    operands o = {.mask = pippin_node_arg(heads.items[0]->producer, "mask")};
    for (int64_t i = 0; i < heads.count; i++) {
        const pippin_node *head = heads.items[i]->producer;
        double scale;
        if (pippin_node_arg(head, "mask") != o.mask || !pippin_match_number(pippin_node_arg(head, "scale"), &scale))
            return NULL;
        queries.items[i] = unscaled(pippin_match_reshaped(pippin_node_arg(head, "query")), &scale);
        if (i && scale != o.scale) return NULL;
        o.scale = scale;
    }
    o.key = build_shared(builder, &heads, "key");
    o.value = build_shared(builder, &heads, "value");
    if (o.key && o.value) o.query = pippin_build_swapped(builder, pippin_build_joined_heads(builder, &queries));
    if (!o.query || !shapes_suit(&o)) return NULL;
    return pippin_build_reshape(builder, build_fused(builder, concat, &o), concat->outputs[0]->type.shape);
}

void pippin_attention_fuse(pippin_builder *builder, pippin_node *node) {
    if (!strcmp(node->op, "concat")) pippin_replace(node->outputs[0], fuse_heads(builder, node));
    operands o = {0};
    bool found = !strcmp(node->op, "matmul")
                     ? match_spelled_out(node, &o) || match_folded(node, &o)
                     : !strcmp(node->op, "scaled_dot_product_attention") && match_single_op(node, &o);
    if (!found) return;
    if (o.keys_are_columns) o.key = pippin_build_transpose(builder, o.key, swap_last);
    if (o.value->type.shape.rank == 3) o.value = pippin_build_expand_dims(builder, o.value, 0);
    if (builder->failed || !shapes_suit(&o)) return;
    operands grouped = o;
    grouped.key = without_copies(builder, before_interleaving(ungrouped(o.key)));
    grouped.value = without_copies(builder, before_interleaving(ungrouped(o.value)));
    pippin_value *result =
        pippin_build_swapped(builder, build_fused(builder, node, shapes_suit(&grouped) ? &grouped : &o));
    const pippin_shape *shape = &node->outputs[0]->type.shape;
    if (o.folded || (shape->rank == 3 && pippin_shape_is_concrete(shape)))
        result = pippin_build_reshape(builder, result, *shape);
    pippin_replace(node->outputs[0], result);
}

/* MIL's attention has no grouped heads, so each key head is copied for its group. */
static pippin_value *build_grouped(pippin_builder *builder, pippin_value *x, int64_t heads) {
    if (!x || x->type.shape.dims[1] == heads) return x;
    pippin_shape shape = x->type.shape;
    int32_t group = (int32_t)(heads / shape.dims[1]);
    pippin_value *expanded = pippin_build_expand_dims(builder, x, 2);
    pippin_type type = pippin_type_of(expanded);
    type.shape.dims[2] = group;
    shape.dims[1] = heads;
    pippin_value *tiled = pippin_build(builder, "tile", type,
                                       PIPPIN_ARGS({"x", expanded}, {"reps", PIPPIN_INTS(builder, 1, 1, group, 1, 1)}));
    return pippin_build_reshape(builder, tiled, shape);
}

pippin_value *pippin_build_attended(pippin_builder *builder, const pippin_node *node, const char *name,
                                    const char *layer_name) {
    pippin_value *x = pippin_node_arg(node, name);
    double layer;
    if (!pippin_match_number(pippin_node_arg(node, layer_name), &layer)) return pippin_build_swapped(builder, x);
    return pippin_build_cache_read(builder, (pippin_cache_layer){x, (int32_t)layer}, pippin_node_arg(node, "length"));
}

void pippin_attention_lower(pippin_builder *builder, pippin_node *node) {
    pippin_value *query = pippin_node_arg(node, "query");
    int64_t heads = query->type.shape.dims[2];
    double scale;
    if (!pippin_match_number(pippin_node_arg(node, "scale"), &scale)) return;
    double extra = scale * sqrt((double)query->type.shape.dims[3]); /* MIL's own scale is fixed. */
    pippin_dtype dtype = query->type.dtype;
    query = pippin_build_swapped(builder, query);
    if (fabs(extra - 1) > 1e-6)
        query = pippin_build_binary(builder, "mul", query, pippin_build_float(builder, dtype, (float)extra));
    pippin_value *key = build_grouped(builder, pippin_build_attended(builder, node, "key", "key_layer"), heads);
    pippin_value *value = build_grouped(builder, pippin_build_attended(builder, node, "value", "value_layer"), heads);
    pippin_value *mask = pippin_node_arg(node, "mask");
    const pippin_node *scan = pippin_match(pippin_node_arg(node, "scanned"), "scan_mask");
    pippin_value *positions = pippin_node_arg(scan, "positions");
    if (positions) mask = pippin_build_causal_mask(builder, mask, positions, pippin_node_arg(scan, "window"));
    pippin_value *result =
        pippin_build(builder, "scaled_dot_product_attention", pippin_type_of(query),
                     PIPPIN_ARGS({"query", query}, {"key", key}, {"value", value}, {"attn_mask", mask}));
    pippin_replace(node->outputs[0], pippin_build_swapped(builder, result));
}
