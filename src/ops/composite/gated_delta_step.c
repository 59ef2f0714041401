#include "ops/composite/gated_delta_step.h"

#include <math.h>

#include "graph/match.h"
#include "kernels/delta.h"

/* The axes of [heads, keys, values] that an operand has. It is broadcast along the others. */
enum { H = 1, K = 2, V = 4, ALL = H | K | V };

static pippin_value *spread(pippin_strided x, const pippin_shape *shape, unsigned axes) {
    struct pippin_loop loops[3];
    int64_t size = 1;
    for (int axis = 2; axis >= 0; axis--) {
        bool has = axes & 1u << axis;
        loops[axis] = (struct pippin_loop){.size = shape->dims[axis], .stride = has ? size : 0};
        if (has) size *= shape->dims[axis];
    }
    bool matches = x.root && pippin_strided_equal(x, pippin_strided_make(x.root, 0, loops, 3)) &&
                   (int64_t)pippin_shape_count(&x.root->type.shape) == size;
    return matches ? x.root : NULL;
}

/* The factor that has those axes and that an `op` made. `other` gets the other. */
static pippin_value *factor(const pippin_value *product, const pippin_shape *shape, unsigned axes, const char *op,
                            pippin_strided *other) {
    pippin_strided sides[2];
    *other = (pippin_strided){0};
    if (!pippin_match_operands(product, "mul", sides)) return NULL;
    for (int i = 0; i < 2; i++) {
        *other = sides[!i];
        if (pippin_match(spread(sides[i], shape, axes), op)) return sides[i].root;
    }
    return NULL;
}

static pippin_value *operand_of(const pippin_value *value, const char *op) {
    return pippin_match_reshaped(pippin_match_unary(value, op));
}

/* The terms of a sum, and their shape as [before, summed, after]. */
static pippin_value *terms_of(const pippin_value *sum, pippin_shape *shape) {
    pippin_value *x = pippin_match_unary(sum, "reduce_sum");
    int axis;
    if (!pippin_strided_of(x).root || !pippin_match_axis(sum->producer, "axes", x->type.shape.rank, &axis)) return NULL;
    const pippin_shape *own = &x->type.shape;
    *shape = PIPPIN_SHAPE((int64_t)pippin_shape_product(own, 0, axis), own->dims[axis],
                          (int64_t)pippin_shape_product(own, axis + 1, own->rank));
    return pippin_match_reshaped(x);
}

static pippin_value *terms_shaped(const pippin_value *sum, pippin_shape wanted) {
    pippin_shape shape;
    pippin_value *terms = terms_of(sum, &shape);
    return terms && pippin_shape_equal(&shape, &wanted) ? terms : NULL;
}

static bool same_in_fp16(double a, double b) {
    return pippin_round_to_fp16((float)a) == pippin_round_to_fp16((float)b);
}

/* The x of x / sqrt(sum(x^2) + 1e-6), over each head. */
static pippin_strided before_norm(const pippin_value *value, const pippin_delta_step *step) {
    pippin_shape shape = PIPPIN_SHAPE(step->value_heads, step->key_size, 1);
    pippin_strided x;
    const pippin_value *root = factor(value, &shape, H, "rsqrt", &x);
    const pippin_value *guard = root ? pippin_node_arg(root->producer, "epsilon") : NULL;
    double epsilon = 0, added = 1e-12;
    const pippin_value *sum = pippin_match_with_number(operand_of(root, "rsqrt"), "add", &epsilon);
    const pippin_value *squared = pippin_match_square(terms_shaped(pippin_match_reshaped(sum), shape));
    bool matches = squared && (!guard || pippin_match_number(guard, &added)) && same_in_fp16(epsilon + added, 1e-6) &&
                   pippin_strided_equal(pippin_strided_of(squared), x);
    return matches ? x : (pippin_strided){0};
}

/* silu(sum(window * taps)), where the window has moved on by one input. */
static bool match_convolution(const pippin_value *mixed, pippin_delta_step *out) {
    pippin_shape shape = PIPPIN_SHAPE(out->channels, PIPPIN_DELTA_TAPS, 1);
    pippin_strided sides[2];
    pippin_value *parts[2];
    if (!pippin_match_operands(terms_shaped(operand_of(mixed, "silu"), shape), "mul", sides)) return false;
    int moved = pippin_match(sides[1].root, "concat") != NULL;
    out->new_window = sides[moved];
    out->taps = spread(sides[!moved], &shape, ALL);
    pippin_value *joined = out->new_window.root;
    if (!out->taps || !pippin_match_halves(pippin_match(joined, "concat"), parts) ||
        pippin_shape_from_end(&parts[0]->type.shape, 1) != PIPPIN_DELTA_TAPS ||
        pippin_shape_from_end(&parts[1]->type.shape, 1) != 1)
        return false;
    out->window = pippin_match_reshaped(parts[0]);
    out->x = parts[1];
    return pippin_strided_equal(
        out->new_window, PIPPIN_STRIDED(joined, 1, {out->channels, PIPPIN_DELTA_TAPS + 1}, {PIPPIN_DELTA_TAPS, 1}));
}

/* The convolution gives queries, keys and values, in that order. A key head may serve several value heads. */
static bool match_sources(const pippin_value *query, const pippin_value *key, pippin_strided values,
                          pippin_delta_step *out) {
    int64_t size = out->key_size, heads = out->value_heads;
    out->channels = (int64_t)pippin_shape_count(&values.root->type.shape);
    out->key_heads = values.offset / 2 / size;
    int64_t keys = out->key_heads * size;
    if (!keys || heads % out->key_heads || out->channels != 2 * keys + heads * out->value_size) return false;
    pippin_strided queries =
        PIPPIN_STRIDED(values.root, 0, {out->key_heads, size}, {heads / out->key_heads, 0}, {size, 1});
    pippin_strided shifted = queries;
    shifted.offset = keys;
    double scale;
    const pippin_value *unit = pippin_match_reshaped(pippin_match_with_number(query, "mul", &scale));
    return unit && same_in_fp16(scale, 1 / sqrt((double)size)) &&
           pippin_strided_equal(before_norm(unit, out), queries) &&
           pippin_strided_equal(before_norm(key, out), shifted) &&
           pippin_strided_equal(values, PIPPIN_STRIDED(values.root, 2 * keys, {heads * out->value_size, 1})) &&
           match_convolution(values.root, out);
}

/* decayed = state * exp(rates * softplus(a)); added = key * (value - sum(decayed * key)) * sigmoid(b). */
static bool match_update(const pippin_value *decayed, const pippin_value *added, const pippin_value *query,
                         pippin_delta_step *out) {
    pippin_shape shape = PIPPIN_SHAPE(out->value_heads, out->key_size, out->value_size);
    pippin_shape rows = PIPPIN_SHAPE(out->value_heads, 1, out->value_size),
                 heads = PIPPIN_SHAPE(out->value_heads, 1, 1);
    pippin_strided other, sides[2];
    const pippin_value *decay = factor(decayed, &shape, H, "exp", &other);
    out->state = spread(other, &shape, ALL);
    out->a = operand_of(factor(operand_of(decay, "exp"), &heads, H, "softplus", &other), "softplus");
    out->rates = spread(other, &heads, H);
    const pippin_value *key = factor(added, &shape, H | K, "mul", &other), *change = spread(other, &shape, H | V);
    out->b = operand_of(factor(change, &rows, H, "sigmoid", &other), "sigmoid");
    if (!out->state || !out->a || !out->rates || !key || !out->b ||
        !pippin_match_operands(spread(other, &rows, ALL), "sub", sides))
        return false;
    const pippin_value *recalled = terms_shaped(spread(sides[1], &rows, ALL), shape);
    return factor(recalled, &shape, H | K, "mul", &other) == key && spread(other, &shape, ALL) == decayed &&
           match_sources(query, key, sides[0], out);
}

bool pippin_match_delta_step(const pippin_value *value, pippin_delta_step *out) {
    pippin_strided sides[2], other;
    if (!pippin_match_operands(value, "mul", sides) || !pippin_strided_is_whole(sides[0]) ||
        !pippin_strided_is_whole(sides[1]))
        return false;
    int gated = pippin_match(sides[1].root, "silu") != NULL;
    const pippin_node *norm = pippin_match(sides[!gated].root, "rms_norm");
    pippin_shape shape;
    const pippin_value *terms = terms_of(pippin_match_reshaped(pippin_node_arg(norm, "x")), &shape);
    if (!terms || pippin_shape_from_end(&norm->outputs[0]->type.shape, 1) != shape.dims[2]) return false;
    *out = (pippin_delta_step){.value_heads = shape.dims[0],
                               .key_size = shape.dims[1],
                               .value_size = shape.dims[2],
                               .gate = operand_of(sides[gated].root, "silu"),
                               .gain = pippin_node_arg(norm, "gain"),
                               .epsilon = pippin_node_arg(norm, "epsilon"),
                               .new_state = factor(terms, &shape, ALL, "add", &other)};
    if (!out->gate || !pippin_match_operands(out->new_state, "add", sides)) return false;
    const pippin_value *query = spread(other, &shape, H | K);
    const pippin_value *x = spread(sides[0], &shape, ALL), *y = spread(sides[1], &shape, ALL);
    return match_update(x, y, query, out) || match_update(y, x, query, out);
}
