/* gated_delta in MIL ops: the chunked form, all in fp32. docs/internals/hybrids.md derives it.
 *
 * passes/regions.c finds these ops again by comparing them with a fresh lowering. So they spell out every parameter,
 * and depend on nothing but the pippin_delta_form. Changing them makes older packages run as plain ops. */
#include <math.h>

#include "graph/match.h"
#include "graph/rewrite.h"
#include "kernels/delta.h"
#include "ops/composite/gated_delta.h"

enum { CHUNK = 64 };

/* Operands are built in statements of their own wherever two of them add nodes, since C leaves the order of arguments
 * open and the order of the nodes must not depend on the compiler. */
#define ADD(x, y) pippin_build_binary(b, "add", x, y)
#define SUB(x, y) pippin_build_binary(b, "sub", x, y)
#define MUL(x, y) pippin_build_binary(b, "mul", x, y)
#define EXP(x) pippin_build_unary(b, "exp", x)
#define NUMBER(x) pippin_build_float(b, PIPPIN_FP32, x)
#define RESHAPE(x, ...) pippin_build_reshape(b, x, PIPPIN_SHAPE(__VA_ARGS__))

static const int32_t swap_last[] = {0, 1, 3, 2};

static int64_t size_of(const pippin_value *x, int axis) { return pippin_type_of(x).shape.dims[axis]; }

static pippin_value *part(pippin_builder *b, pippin_value *x, int axis, int64_t begin, int64_t end) {
    return end - begin == size_of(x, axis) ? x : pippin_build_slice(b, x, axis, (int32_t)begin, (int32_t)end);
}

static pippin_value *joined(pippin_builder *b, pippin_value *first, pippin_value *second, int axis) {
    return pippin_build_concat(b, (pippin_value *[]){first, second}, 2, axis);
}

static pippin_value *zeros(pippin_builder *b, pippin_shape shape) {
    int32_t sizes[PIPPIN_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) sizes[axis] = (int32_t)shape.dims[axis];
    return pippin_build(b, "fill", (pippin_type){PIPPIN_FP32, shape},
                        PIPPIN_ARGS({"shape", pippin_build_ints(b, sizes, shape.rank)}, {"value", NUMBER(0)}));
}

static pippin_value *chosen(pippin_builder *b, pippin_value *condition, pippin_value *yes, pippin_value *no) {
    if (b->failed) return NULL;
    pippin_type type = no->type;
    pippin_shape_broadcast(&type.shape, &yes->type.shape, &type.shape);
    pippin_shape_broadcast(&type.shape, &condition->type.shape, &type.shape);
    return pippin_build(b, "select", type, PIPPIN_ARGS({"cond", condition}, {"a", yes}, {"b", no}));
}

typedef enum { PLAIN, TURN_FIRST, TURN_SECOND } turn;

/* Of two batches of matrices, both of rank 4; the first has the batch's shape. */
static pippin_value *product(pippin_builder *b, pippin_value *x, pippin_value *y, turn how) {
    pippin_type type = pippin_type_of(x);
    type.shape.dims[2] = size_of(x, how == TURN_FIRST ? 3 : 2);
    type.shape.dims[3] = size_of(y, how == TURN_SECOND ? 2 : 3);
    return pippin_build(b, "matmul", type,
                        PIPPIN_ARGS({"x", x}, {"y", y}, {"transpose_x", pippin_build_bool(b, how == TURN_FIRST)},
                                    {"transpose_y", pippin_build_bool(b, how == TURN_SECOND)}));
}

static pippin_value *reduced(pippin_builder *b, const char *op, pippin_value *x) {
    pippin_type type = pippin_type_of(x);
    if (x) type.shape.dims[type.shape.rank - 1] = 1;
    return pippin_build(b, op, type,
                        PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(b, -1)}, {"keep_dims", pippin_build_bool(b, true)}));
}

/* x / sqrt(reduction(x^2) + epsilon), over the last axis. */
static pippin_value *normalised(pippin_builder *b, pippin_value *x, const char *reduction, pippin_value *epsilon) {
    pippin_value *root = pippin_build_unary(b, "sqrt", ADD(reduced(b, reduction, MUL(x, x)), epsilon));
    return pippin_build_binary(b, "real_div", x, root);
}

/* The Neural Engine's own softplus gives 0 for large arguments. */
static pippin_value *softplus(pippin_builder *b, pippin_value *x) {
    pippin_value *sum = ADD(EXP(MUL(pippin_build_unary(b, "abs", x), NUMBER(-1))), NUMBER(1));
    pippin_value *log = pippin_build(b, "log", pippin_type_of(x), PIPPIN_ARGS({"x", sum}, {"epsilon", NUMBER(1e-45f)}));
    return ADD(pippin_build_binary(b, "maximum", x, NUMBER(0)), log);
}

/* 0, 1, ... count - 1, each divided by `group`. */
static pippin_value *indices(pippin_builder *b, int64_t count, int64_t group) {
    int32_t *items = pippin_arena_new(&b->graph->arena, int32_t, count);
    for (int64_t i = 0; items && i < count; i++) items[i] = (int32_t)(i / group);
    return pippin_build_constant(b, (pippin_type){PIPPIN_INT32, PIPPIN_SHAPE(count)}, items);
}

/* The prefix, or all the branches. */
typedef struct {
    const pippin_node *node;
    const pippin_delta_form *form;
    int64_t begin, rows, chunks, size;
    pippin_value *history, *state; /* Before it: [1, 3, channels] and [heads, 1, key size, value size]. */
    pippin_value *valid, *starts;  /* [1, rows, 1], 0 or 1; either may be NULL. */
} span;

static pippin_value *own_rows(pippin_builder *b, const span *s, const char *operand) {
    pippin_value *rows = part(b, pippin_node_arg(s->node, operand), 1, s->begin, s->begin + s->rows);
    return pippin_build_cast(b, rows, PIPPIN_FP32);
}

/* Each tap reads the rows of the one before, moved down by one, with the history entering wherever a run starts. */
static pippin_value *convolved(pippin_builder *b, const span *s, pippin_value *x) {
    pippin_value *taps = pippin_node_arg(s->node, "taps");
    pippin_value *starts = s->starts ? pippin_build_cast(b, s->starts, PIPPIN_BOOL) : NULL;
    pippin_value *sum = MUL(x, part(b, taps, 0, PIPPIN_DELTA_HISTORY, PIPPIN_DELTA_TAPS));
    for (int tap = PIPPIN_DELTA_HISTORY; tap-- > 0;) {
        pippin_value *entering = part(b, s->history, 1, tap, tap + 1);
        x = s->rows == 1 ? entering : joined(b, entering, part(b, x, 1, 0, s->rows - 1), 1);
        if (starts) x = chosen(b, starts, entering, x);
        sum = ADD(sum, MUL(x, part(b, taps, 0, tap, tap + 1)));
    }
    return pippin_build_unary(b, "silu", sum);
}

/* From [1, rows, heads * width] to [heads, chunks, size, width]. Rows of zeros leave the state alone. */
static pippin_value *in_chunks(pippin_builder *b, const span *s, pippin_value *x, int64_t heads) {
    int64_t missing = s->chunks * s->size - s->rows, columns = size_of(x, 2);
    if (missing) x = joined(b, x, zeros(b, PIPPIN_SHAPE(1, missing, columns)), 1);
    return pippin_build_transpose(b, RESHAPE(x, s->chunks, s->size, heads, columns / heads), (int32_t[]){2, 0, 1, 3});
}

/* Queries or keys, of length 1, with a copy for each value head. */
static pippin_value *unit_heads(pippin_builder *b, const span *s, pippin_value *x) {
    int64_t heads = s->form->value_heads, group = heads / s->form->key_heads;
    x = normalised(b, in_chunks(b, s, x, s->form->key_heads), "reduce_sum", NUMBER(1e-6f));
    return group == 1 ? x : pippin_build_gather(b, x, indices(b, heads, group), 0);
}

/* [1, 1, size, size]: below the diagonal, the highest bit in which row and column differ; 0 on it, and -1 above. */
static pippin_value *pair_levels(pippin_builder *b, int64_t size) {
    float *levels = pippin_arena_new(&b->graph->arena, float, size *size);
    for (int64_t i = 0; levels && i < size; i++)
        for (int64_t j = 0; j < size; j++)
            levels[i * size + j] = j > i ? -1 : j == i ? 0 : (float)(1u << (31 - __builtin_clz((unsigned)(i ^ j))));
    return pippin_build_constant(b, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(1, 1, size, size)}, levels);
}

static pippin_value *where(pippin_builder *b, const char *comparison, pippin_value *x, pippin_value *y) {
    return pippin_build_cast(b, pippin_build_binary(b, comparison, x, y), PIPPIN_FP32);
}

/* The inverse of I plus what lies below the diagonal, by forward substitution in blocks that double. Every intermediate
 * is a part of the answer, whereas the powers that a series needs grow to 1e16 and cancel. */
static pippin_value *inverted(pippin_builder *b, pippin_value *coupling, pippin_value *levels) {
    pippin_value *inverse = where(b, "equal", levels, NUMBER(0));
    for (int64_t block = 1; block < size_of(levels, 3); block *= 2) {
        pippin_value *corner = MUL(coupling, where(b, "equal", levels, NUMBER((float)block)));
        inverse = SUB(inverse, block == 1 ? corner : product(b, product(b, inverse, corner, PLAIN), inverse, PLAIN));
    }
    return inverse;
}

/* What the chunks need, each [heads, chunks, ...] and independent of the state. With S the state before a chunk:
 *   deltas = values - keys S;  out = queries S + scores deltas;  S after = kept S + late_keys' deltas */
typedef struct {
    pippin_value *values, *keys, *queries, *scores, *kept, *late_keys;
    pippin_value *continues; /* With branches, [1, chunks, size, 1]: the row's branch started before its chunk. */
} chunk_terms;

/* [1, chunks or 1, size, size]: 1 where a row follows from another of its chunk, or is that row. */
static pippin_value *ancestry(pippin_builder *b, const span *s, pippin_value *levels, pippin_value **continues) {
    pippin_value *earlier = where(b, "greater_equal", levels, NUMBER(0));
    if (!s->starts) return earlier;
    pippin_value *starts = in_chunks(b, s, s->starts, 1), *no = pippin_build_bool(b, false);
    pippin_value *branch =
        pippin_build(b, "cumsum", pippin_type_of(starts),
                     PIPPIN_ARGS({"x", starts}, {"axis", pippin_build_int(b, 2)}, {"exclusive", no}, {"reverse", no}));
    *continues = pippin_build_binary(b, "equal", branch, NUMBER(0));
    return MUL(where(b, "equal", branch, pippin_build_transpose(b, branch, swap_last)), earlier);
}

static pippin_value *without_padding(pippin_builder *b, const span *s, pippin_value *x) {
    return s->valid ? MUL(x, s->valid) : x;
}

static chunk_terms find_terms(pippin_builder *b, const span *s, pippin_value *x) {
    int64_t heads = s->form->value_heads, all_keys = (int64_t)s->form->key_heads * s->form->key_size;
    pippin_value *y = without_padding(b, s, convolved(b, s, x));
    pippin_value *q = MUL(unit_heads(b, s, part(b, y, 2, 0, all_keys)), NUMBER(1 / sqrtf((float)s->form->key_size)));
    pippin_value *k = unit_heads(b, s, part(b, y, 2, all_keys, 2 * all_keys));
    pippin_value *v = in_chunks(b, s, part(b, y, 2, 2 * all_keys, size_of(y, 2)), heads);
    pippin_value *strength = in_chunks(b, s, pippin_build_unary(b, "sigmoid", own_rows(b, s, "b")), heads);
    pippin_value *steps = softplus(b, ADD(own_rows(b, s, "a"), pippin_node_arg(s->node, "biases")));
    pippin_value *logs = in_chunks(b, s, without_padding(b, s, MUL(steps, pippin_node_arg(s->node, "rates"))), heads);

    chunk_terms t = {0};
    pippin_value *levels = pair_levels(b, s->size), *follows = ancestry(b, s, levels, &t.continues);
    pippin_value *totals = reduced(b, "reduce_sum", MUL(pippin_build_transpose(b, logs, swap_last), follows));
    /* Masked before exp as well: the other differences are positive, and infinity times 0 is NaN. */
    pippin_value *decays = MUL(EXP(MUL(SUB(totals, pippin_build_transpose(b, totals, swap_last)), follows)), follows);
    pippin_value *remaining = EXP(totals), *strong_keys = MUL(k, strength);
    t.values = MUL(v, strength);
    t.keys = MUL(strong_keys, remaining);
    if (s->size > 1) {
        pippin_value *inverse = inverted(b, MUL(product(b, strong_keys, k, TURN_SECOND), decays), levels);
        t.values = product(b, inverse, t.values, PLAIN);
        t.keys = product(b, inverse, t.keys, PLAIN);
    }
    t.queries = MUL(q, remaining);
    t.scores = MUL(product(b, q, k, TURN_SECOND), decays);
    t.kept = part(b, remaining, 2, s->size - 1, s->size);
    t.late_keys = MUL(k, pippin_build_transpose(b, part(b, decays, 2, s->size - 1, s->size), swap_last));
    return t;
}

/* Rows times the state that each comes from: the one before the chunk, or the prefix's for a branch that starts in it.
 */
static pippin_value *recalled(pippin_builder *b, const span *s, pippin_value *rows, pippin_value *state,
                              pippin_value *continues) {
    pippin_value *carried = product(b, rows, state, PLAIN);
    return continues ? chosen(b, continues, carried, product(b, rows, s->state, PLAIN)) : carried;
}

/* Returns [rows, heads, value size], and leaves the state after the last row in `*state`. */
static pippin_value *scan(pippin_builder *b, const span *s, pippin_value *x, pippin_value **state) {
    chunk_terms t = find_terms(b, s, x);
    pippin_value *outs[PIPPIN_DELTA_MAX_LOWERED_ROWS / CHUNK];
    *state = s->state;
    for (int64_t i = 0; i < s->chunks; i++) {
        pippin_value *continues = i && t.continues ? part(b, t.continues, 1, i, i + 1) : NULL;
        pippin_value *known = recalled(b, s, part(b, t.keys, 1, i, i + 1), *state, continues);
        pippin_value *deltas = SUB(part(b, t.values, 1, i, i + 1), known);
        pippin_value *old = recalled(b, s, part(b, t.queries, 1, i, i + 1), *state, continues);
        outs[i] = ADD(old, product(b, part(b, t.scores, 1, i, i + 1), deltas, PLAIN));
        if (continues) *state = chosen(b, part(b, continues, 2, s->size - 1, s->size), *state, s->state);
        pippin_value *kept = MUL(*state, part(b, t.kept, 1, i, i + 1));
        *state = ADD(kept, product(b, part(b, t.late_keys, 1, i, i + 1), deltas, TURN_FIRST));
    }
    pippin_value *all = s->chunks == 1 ? outs[0] : pippin_build_concat(b, outs, (size_t)s->chunks, 1);
    all = pippin_build_transpose(b, all, (int32_t[]){1, 2, 0, 3});
    return part(b, RESHAPE(all, s->chunks * s->size, s->form->value_heads, s->form->value_size), 0, 0, s->rows);
}

static span open_span(const pippin_node *node, const pippin_delta_form *form, int64_t begin, int64_t end) {
    int64_t rows = end - begin, size = rows < CHUNK ? rows : CHUNK;
    return (span){node, form, begin, rows, (rows + size - 1) / size, size};
}

static pippin_value *lower_prefix(pippin_builder *b, const pippin_node *node, const pippin_delta_form *form,
                                  pippin_value **history, pippin_value **state) {
    span s = open_span(node, form, 0, form->prefix);
    pippin_value *x = own_rows(b, &s, "x"), *length = pippin_build_int(b, form->prefix);
    pippin_shape by_head = PIPPIN_SHAPE(form->value_heads, 1, form->key_size, form->value_size);
    s.state = form->has_state ? pippin_build_reshape(b, pippin_node_arg(node, "state"), by_head) : zeros(b, by_head);
    s.history = form->has_state ? pippin_node_arg(node, "history")
                                : zeros(b, PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, size_of(x, 2)));
    if (form->has_length) {
        length = pippin_build_binary(b, "minimum", pippin_node_arg(node, "length"), length);
        length = pippin_build_binary(b, "maximum", length, pippin_build_int(b, 0));
        s.valid = RESHAPE(where(b, "less", indices(b, s.rows, 1), length), 1, s.rows, 1);
    }
    pippin_value *last_rows = ADD(indices(b, PIPPIN_DELTA_HISTORY, 1), length);
    *history = pippin_build_gather(b, joined(b, s.history, x, 1), last_rows, 1);
    return scan(b, &s, x, state);
}

static pippin_value *lower_branches(pippin_builder *b, const pippin_node *node, const pippin_delta_form *form,
                                    pippin_value *history, pippin_value *state) {
    span s = open_span(node, form, form->prefix, form->rows);
    s.history = history;
    s.state = state;
    s.starts = RESHAPE(where(b, "not_equal", own_rows(b, &s, "starts"), NUMBER(0)), 1, s.rows, 1);
    return scan(b, &s, own_rows(b, &s, "x"), &state);
}

static bool form_of(const pippin_node *node, pippin_delta_form *out) {
    const pippin_value *x = pippin_node_arg(node, "x"), *prefix = pippin_node_arg(node, "prefix");
    const pippin_shape *state = &node->outputs[2]->type.shape;
    double rows = (double)size_of(x, 1), prefix_rows = rows, key_heads;
    if (!pippin_match_number(pippin_node_arg(node, "key_heads"), &key_heads) ||
        (prefix && !pippin_match_number(prefix, &prefix_rows)))
        return false;
    *out = (pippin_delta_form){.rows = (int32_t)size_of(x, 1),
                               .prefix = (int32_t)prefix_rows,
                               .key_heads = (int32_t)key_heads,
                               .key_size = (int32_t)state->dims[2],
                               .value_heads = (int32_t)state->dims[1],
                               .value_size = (int32_t)state->dims[3],
                               .has_length = pippin_node_arg(node, "length") != NULL,
                               .has_state = pippin_node_arg(node, "state") != NULL};
    return prefix_rows >= 1 && prefix_rows <= rows && rows <= PIPPIN_DELTA_MAX_LOWERED_ROWS && key_heads >= 1 &&
           out->value_heads >= out->key_heads && out->has_state == (pippin_node_arg(node, "history") != NULL) &&
           (!prefix || pippin_node_arg(node, "starts"));
}

void pippin_gated_delta_lower(pippin_builder *b, pippin_node *node) {
    pippin_delta_form form;
    if (!form_of(node, &form)) return;
    pippin_value *history, *state, *mixed = lower_prefix(b, node, &form, &history, &state);
    if (form.prefix < form.rows) mixed = joined(b, mixed, lower_branches(b, node, &form, history, state), 0);
    pippin_replace(node->outputs[1], history);
    pippin_replace(node->outputs[2], pippin_build_reshape(b, state, node->outputs[2]->type.shape));

    mixed = MUL(normalised(b, mixed, "reduce_mean", pippin_node_arg(node, "epsilon")), pippin_node_arg(node, "gain"));
    mixed = pippin_build_reshape(b, mixed, node->outputs[0]->type.shape);
    pippin_value *gate = pippin_build_cast(b, pippin_node_arg(node, "gate"), PIPPIN_FP32);
    mixed = MUL(mixed, pippin_build_unary(b, "silu", gate));
    pippin_replace(node->outputs[0], pippin_build_cast(b, mixed, node->outputs[0]->type.dtype));
    pippin_delta_form_note(b, &form);
}
