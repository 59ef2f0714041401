/* Partial evaluation of short integer vectors, for pippin_match_ints. */
#include "graph/match.h"

enum { MAX_VISITS = 128 }; /* Shared subexpressions are visited once per use, so the work needs a bound. */

static bool evaluate(const pippin_value *value, pippin_known_ints *out, int *visits);

/* An operand, broadcast to `count` entries. */
static bool operand(const pippin_node *node, const char *name, int count, pippin_known_ints *out, int *visits) {
    if (!evaluate(pippin_node_arg(node, name), out, visits)) return false;
    for (int i = 1; out->count == 1 && i < count; i++) out->items[i] = out->items[0], out->known[i] = out->known[0];
    return out->count == 1 || out->count == count;
}

static void evaluate_concat(const pippin_node *node, pippin_known_ints *out, int *visits) {
    pippin_known_ints joined = {0}, part;
    if (!pippin_match_setting(node, "interleave", 0, 0)) return;
    for (size_t i = 0; i < node->arg_count; i++) {
        if (strcmp(node->args[i].name, "values") != 0) continue;
        if (!evaluate(node->args[i].value, &part, visits) || joined.count + part.count > out->count) return;
        for (int j = 0; j < part.count; j++, joined.count++)
            joined.items[joined.count] = part.items[j], joined.known[joined.count] = part.known[j];
    }
    if (joined.count == out->count) *out = joined;
}

static void evaluate_gather(const pippin_node *node, pippin_known_ints *out, int *visits) {
    pippin_known_ints x, indices;
    if (!evaluate(pippin_node_arg(node, "x"), &x, visits) || !operand(node, "indices", out->count, &indices, visits))
        return;
    for (int i = 0; i < out->count; i++) {
        int64_t at = indices.items[i];
        if (indices.known[i] && at >= 0 && at < x.count) out->items[i] = x.items[at], out->known[i] = x.known[at];
    }
}

static void evaluate_select(const pippin_node *node, pippin_known_ints *out, int *visits) {
    pippin_known_ints cond, a, b;
    if (!operand(node, "cond", out->count, &cond, visits) || !operand(node, "a", out->count, &a, visits) ||
        !operand(node, "b", out->count, &b, visits))
        return;
    for (int i = 0; i < out->count; i++) {
        const pippin_known_ints *chosen = cond.items[i] ? &a : &b;
        if (cond.known[i]) out->items[i] = chosen->items[i], out->known[i] = chosen->known[i];
    }
}

static void evaluate_binary(const pippin_node *node, pippin_known_ints *out, int *visits) {
    pippin_known_ints x, y;
    if (!operand(node, "x", out->count, &x, visits) || !operand(node, "y", out->count, &y, visits)) return;
    bool equal = !strcmp(node->op, "equal");
    for (int i = 0; i < out->count; i++) {
        out->known[i] = x.known[i] && y.known[i] && (equal || (y.items[i] > 0 && x.items[i] % y.items[i] == 0));
        if (out->known[i]) out->items[i] = equal ? x.items[i] == y.items[i] : x.items[i] / y.items[i];
    }
}

/* Casts and changes of rank pass on the entries that any integer type of MIL's sizes can hold. */
static void evaluate_copy(const pippin_node *node, pippin_known_ints *out, int *visits) {
    pippin_known_ints x;
    pippin_dtype dtype = node->outputs[0]->type.dtype;
    if (!operand(node, "x", out->count, &x, visits) || pippin_dtype_bits(dtype) < 16) return;
    for (int i = 0; i < out->count; i++) {
        out->items[i] = x.items[i];
        out->known[i] = x.known[i] && (dtype == PIPPIN_INT32 || (x.items[i] >= 0 && x.items[i] <= INT16_MAX));
    }
}

static void evaluate_shape(const pippin_node *node, pippin_known_ints *out) {
    pippin_shape shape = pippin_node_arg(node, "x")->type.shape;
    for (int i = 0; shape.rank == out->count && i < out->count; i++)
        out->items[i] = shape.dims[i], out->known[i] = shape.dims[i] != PIPPIN_UNKNOWN;
}

static bool evaluate(const pippin_value *value, pippin_known_ints *out, int *visits) {
    if (!value || value->type.shape.rank > 1) return false;
    if (!pippin_dtype_is_int(value->type.dtype) && value->type.dtype != PIPPIN_BOOL) return false;
    int64_t count = pippin_shape_from_end(&value->type.shape, 1);
    if (count < 0 || count > PIPPIN_MAX_RANK) return false;
    *out = (pippin_known_ints){.count = (int)count};
    for (int i = 0; value->data && i < count; i++)
        out->items[i] = pippin_saturate_int32(pippin_array_int(pippin_value_array(value), i)), out->known[i] = true;
    const pippin_node *node = value->producer;
    if (!node || ++*visits > MAX_VISITS) return true;
    const char *op = node->op;
    if (!strcmp(op, "shape")) evaluate_shape(node, out);
    if (!strcmp(op, "concat")) evaluate_concat(node, out, visits);
    if (!strcmp(op, "gather")) evaluate_gather(node, out, visits);
    if (!strcmp(op, "select")) evaluate_select(node, out, visits);
    if (!strcmp(op, "equal") || !strcmp(op, "real_div") || !strcmp(op, "floor_div")) evaluate_binary(node, out, visits);
    if (!strcmp(op, "cast") || !strcmp(op, "expand_dims") || !strcmp(op, "squeeze")) evaluate_copy(node, out, visits);
    return true;
}

bool pippin_match_ints(const pippin_value *value, pippin_known_ints *out) {
    int visits = 0;
    return evaluate(value, out, &visits);
}
