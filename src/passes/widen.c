/* A copy of the function is fused, and then translated in order. A value is fixed, or has a row for each token, or is
 * neither, like a mask or a whole cache. Only attention and the delta rule may read the last kind, since they alone
 * carry anything from one token to the next. */
#include "passes/widen.h"

#include "graph/match.h"
#include "graph/rewrite.h"
#include "kernels/delta.h"
#include "ops/composite/gated_delta.h"
#include "ops/composite/gated_delta_step.h"
#include "passes/passes.h"
#include "passes/stores.h"

typedef struct {
    bool varies;
    pippin_value *rows;          /* [1, tokens, ...]; NULL if it is fixed, or has no rows. */
    const pippin_node *obstacle; /* Where its lack of rows began. */
} meaning;

typedef struct {
    pippin_builder builder;
    pippin_function *narrow;
    const pippin_function *original;
    const pippin_narrow_ports *ports;
    meaning *meanings; /* By the id of a value of `narrow`. */
    pippin_stores stores;
    pippin_value *narrow_mask, *mask, *begin, *end;
    int64_t slots;
} widener;

static pippin_value *input_of(const widener *w, const pippin_feature *port) {
    return port ? w->narrow->inputs.items[port - w->original->inputs.items].value : NULL;
}

static pippin_value *output_of(const widener *w, const pippin_feature *port) {
    return port ? w->narrow->outputs.items[port - w->original->outputs.items].value : NULL;
}

static bool is_fixed(const widener *w, const pippin_value *value) { return !w->meanings[value->id].varies; }

static pippin_value *rows_at(widener *w, pippin_strided x, pippin_shape shape) {
    return x.root ? pippin_build_strided_rows(&w->builder, w->meanings[x.root->id].rows, x, shape) : NULL;
}

static pippin_value *rows_of(widener *w, const pippin_value *value, pippin_shape shape) {
    return rows_at(w, pippin_strided_of(value), shape);
}

static pippin_value *fixed_as(widener *w, pippin_value *value, pippin_shape shape) {
    if (!is_fixed(w, value) || !pippin_shape_is_concrete(&value->type.shape) ||
        pippin_shape_count(&value->type.shape) != pippin_shape_count(&shape))
        return NULL;
    return pippin_shape_equal(&value->type.shape, &shape) ? value : pippin_build_reshape(&w->builder, value, shape);
}

static pippin_type with_tokens(pippin_dtype dtype, const pippin_shape *shape) {
    pippin_type type = {.dtype = dtype, .shape = {.rank = shape->rank + 2, .dims = {1, PIPPIN_UNKNOWN}}};
    memcpy(type.shape.dims + 2, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
    return type;
}

/* The sizes of `shape` on those axes where `result` has more than one element, and on its last `inner`. Leaving out the
 * others gives every spelling of a vector one shape, so that the layouts between the ops cancel. */
static pippin_shape essential(const pippin_shape *shape, const pippin_shape *result, int inner) {
    pippin_shape out = {0};
    for (int n = result->rank; n > 0; n--)
        if (n <= inner || pippin_shape_from_end(result, n) != 1) out.dims[out.rank++] = pippin_shape_from_end(shape, n);
    return out.rank ? out : PIPPIN_SHAPE(1);
}

/* Elementwise ops, norms, rotations and products with weights. */
static void widen_row_wise(widener *w, const pippin_node *node, const pippin_op_def *def) {
    const pippin_shape *result = &node->outputs[0]->type.shape;
    pippin_arg args[PIPPIN_MAX_PARAMS];
    if (node->output_count != 1 || def->demand) return;
    for (size_t i = 0; i < node->arg_count; i++) {
        pippin_value *value = (args[i] = node->args[i]).value;
        pippin_shape shape = essential(&value->type.shape, result, def->inner_axes);
        if (!(def->params[pippin_op_param(def, args[i].name)].flags & PIPPIN_PARAM_ROWS) &&
            strcmp(node->op, "select") != 0)
            args[i].value = is_fixed(w, value) ? value : NULL;
        else if (!is_fixed(w, value))
            args[i].value = rows_of(w, value, shape);
        else if (value->type.shape.rank)
            args[i].value = fixed_as(w, value, shape);
        if (!args[i].value) return;
    }
    pippin_shape shape = essential(result, result, def->inner_axes);
    pippin_type type = with_tokens(node->outputs[0]->type.dtype, &shape);
    w->meanings[node->outputs[0]->id].rows =
        pippin_build(&w->builder, node->op, type, (pippin_args){args, node->arg_count});
}

static bool is_one(const pippin_value *value) { return pippin_strided_size(pippin_strided_of(value)) == 1; }

/* One row of a table: an embedding, or the angles of a position. */
static pippin_value *widen_gather(widener *w, const pippin_node *node) {
    pippin_value *table = pippin_node_arg(node, "x"), *index = pippin_node_arg(node, "indices");
    const pippin_shape *shape = &table->type.shape;
    int axis = 0;
    if (!is_fixed(w, table) || !is_one(index) || !pippin_match_setting(node, "batch_dims", 0, 0) || !shape->rank ||
        shape->rank >= PIPPIN_MAX_RANK || !pippin_shape_is_concrete(shape) ||
        (pippin_node_arg(node, "axis") && !pippin_match_axis(node, "axis", shape->rank, &axis)) ||
        pippin_shape_product(shape, 0, axis) != 1)
        return NULL;
    return pippin_build_gather(&w->builder, table, rows_of(w, index, (pippin_shape){0}), axis);
}

static void widen_rotation(widener *w, const pippin_node *node) {
    pippin_arg args[PIPPIN_MAX_PARAMS];
    for (size_t i = 0; i < node->arg_count; i++) {
        pippin_value *value = (args[i] = node->args[i]).value;
        if (!strcmp(args[i].name, "positions"))
            args[i].value = rows_of(w, value, (pippin_shape){0});
        else if (!is_fixed(w, value))
            return;
        if (!args[i].value) return;
    }
    pippin_type type = node->outputs[0]->type;
    type.shape.dims[1] = PIPPIN_UNKNOWN;
    const pippin_node *rotation =
        pippin_build_node(&w->builder, node->op, (pippin_args){args, node->arg_count}, (pippin_type[]){type, type}, 2);
    for (size_t i = 0; rotation && i < 2; i++) w->meanings[node->outputs[i]->id].rows = rotation->outputs[i];
}

static pippin_value *widen_concat(widener *w, const pippin_node *node) {
    pippin_value *parts[256];
    int axis;
    size_t count = pippin_match_parts(node, parts, PIPPIN_COUNT(parts), &axis);
    if (!count) return NULL;
    int64_t outer = (int64_t)pippin_shape_product(&node->outputs[0]->type.shape, 0, axis);
    for (size_t i = 0; i < count; i++) {
        int64_t width = pippin_strided_size(pippin_strided_of(parts[i])) / outer;
        parts[i] = rows_of(w, parts[i], outer == 1 ? PIPPIN_SHAPE(width) : PIPPIN_SHAPE(outer, width));
    }
    for (size_t step = 1; step < count; step *= 2) /* As a tree, so that little is copied twice. */
        for (size_t i = 0; i + step < count; i += 2 * step)
            parts[i] = pippin_build_joined_columns(&w->builder, parts[i], parts[i + step]);
    return parts[0];
}

/* A cache of its own for each store, written when attention first reads it. */
static pippin_value *cache_for(widener *w, const pippin_node *attention, const char *operand) {
    pippin_builder *builder = &w->builder;
    pippin_shape token;
    pippin_store *store = pippin_stores_read_by(&w->stores, attention, operand, w->slots, &token);
    if (!store) return NULL;
    pippin_shape shape = PIPPIN_SHAPE(1, token.dims[0], w->slots, token.dims[1]);
    if (store->cache) return pippin_shape_equal(&store->cache->type.shape, &shape) ? store->cache : NULL;
    pippin_value *rows = rows_at(w, store->row, token);
    if (!rows) return NULL;
    const char *name =
        pippin_arena_format(&builder->graph->arena, PIPPIN_WIDE_CACHE "%zu", builder->function->states.count);
    builder->failed |= !name;
    store->cache = pippin_build_state(builder, name, store->region.root->type.dtype, shape);
    pippin_build_cache_write(builder, (pippin_cache_layer){.state = store->cache}, rows, w->begin, w->end);
    return store->cache;
}

static pippin_value *widen_attention(widener *w, const pippin_node *node) {
    const pippin_value *query = pippin_node_arg(node, "query");
    const pippin_shape *shape = &query->type.shape;
    double scale;
    if (pippin_match_reshaped(pippin_node_arg(node, "mask")) != w->narrow_mask || shape->rank != 4 ||
        pippin_node_arg(pippin_match(pippin_node_arg(node, "scanned"), "scan_mask"), "positions") ||
        !pippin_match_number(pippin_node_arg(node, "scale"), &scale))
        return NULL;
    pippin_value *rows = rows_of(w, query, PIPPIN_SHAPE(shape->dims[2], shape->dims[3]));
    pippin_cache_layer keys = {.state = cache_for(w, node, "key")}, values = {.state = cache_for(w, node, "value")};
    if (!rows || !keys.state || !values.state) return NULL;
    return pippin_build_cached_attention(&w->builder, rows, keys, values, w->end, w->mask, (float)scale);
}

static bool is_fed_back(const widener *w, const pippin_value *input, pippin_strided output) {
    for (size_t i = 0; i < w->narrow->inputs.count; i++)
        if (w->narrow->inputs.items[i].value == input)
            return pippin_strided_equal(pippin_strided_of(output_of(w, w->ports->recurrents[i])), output);
    return false;
}

static pippin_value *build_recurrent_input(pippin_builder *builder, pippin_shape shape) {
    const char *name = pippin_arena_format(&builder->graph->arena, "state%zu", builder->function->inputs.count);
    builder->failed |= !name;
    return pippin_build_input(builder, name, PIPPIN_FP32, shape, shape);
}

static void build_recurrent_output(pippin_builder *builder, const pippin_value *input, pippin_value *value) {
    const char *name = pippin_arena_format(&builder->graph->arena, PIPPIN_WIDE_RECURRENT "%s", input->name);
    builder->failed |= !name;
    pippin_build_output(builder, name, value);
}

static pippin_value *build_filled(pippin_builder *builder, int64_t count, float value) {
    return pippin_build(builder, "fill", (pippin_type){.dtype = PIPPIN_FP32, .shape = PIPPIN_SHAPE(count)},
                        PIPPIN_ARGS({"shape", PIPPIN_INTS(builder, (int32_t)count)},
                                    {"value", pippin_build_float(builder, PIPPIN_FP32, value)}));
}

static pippin_value *widen_delta_step(widener *w, const pippin_delta_step *step) {
    pippin_builder *builder = &w->builder;
    int64_t heads = step->value_heads, size = step->value_size;
    if (!is_fed_back(w, step->window, step->new_window) ||
        !is_fed_back(w, step->state, pippin_strided_of(step->new_state)) || !is_fixed(w, step->epsilon) ||
        heads > PIPPIN_DELTA_MAX_HEADS || size > PIPPIN_DELTA_MAX_SIZE || step->key_size > PIPPIN_DELTA_MAX_SIZE)
        return NULL;
    pippin_delta_operands in = {.epsilon = step->epsilon, .key_heads = (int32_t)step->key_heads};
    in.x = rows_of(w, step->x, PIPPIN_SHAPE(step->channels));
    in.a = rows_of(w, step->a, PIPPIN_SHAPE(heads));
    in.b = rows_of(w, step->b, PIPPIN_SHAPE(heads));
    in.gate = rows_of(w, step->gate, PIPPIN_SHAPE(heads * size));
    in.taps = pippin_build_transpose(builder, fixed_as(w, step->taps, PIPPIN_SHAPE(step->channels, PIPPIN_DELTA_TAPS)),
                                     (int32_t[]){1, 0});
    in.rates = fixed_as(w, step->rates, PIPPIN_SHAPE(heads));
    in.biases = build_filled(builder, heads, 0);
    in.gain = step->gain ? fixed_as(w, step->gain, PIPPIN_SHAPE(size)) : build_filled(builder, size, 1);
    if (!in.x || !in.a || !in.b || !in.gate || !in.taps || !in.rates || !in.gain) return NULL;
    in.history = build_recurrent_input(builder, PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, step->channels));
    in.state = build_recurrent_input(builder, PIPPIN_SHAPE(1, heads, step->key_size, size));
    const pippin_node *delta = pippin_build_gated_delta(builder, &in);
    if (!delta) return NULL;
    build_recurrent_output(builder, in.history, delta->outputs[1]);
    build_recurrent_output(builder, in.state, delta->outputs[2]);
    return delta->outputs[0];
}

static void widen_node(widener *w, pippin_node *node) {
    const pippin_op_def *def = pippin_op_find(node->op);
    bool varies = def->flags & (PIPPIN_OP_VOLATILE | PIPPIN_OP_WRITES);
    for (size_t i = 0; i < node->arg_count; i++) varies |= !is_fixed(w, node->args[i].value);
    if (!varies) {
        pippin_node_remove(w->narrow, node);
        pippin_node_insert(w->builder.function, node, NULL);
        return;
    }
    for (size_t i = 0; i < node->output_count; i++) w->meanings[node->outputs[i]->id].varies = true;
    if (def->flags & PIPPIN_OP_WRITES) pippin_stores_pass(&w->stores, node);
    const pippin_value *result = node->output_count ? node->outputs[0] : NULL;
    /* Whoever reads a mere rearrangement goes to its root. */
    if (!result || pippin_strided_of(result).root != result || result->type.shape.rank > PIPPIN_MAX_RANK - 2) return;
    w->builder.label = pippin_node_label(node);
    pippin_value **rows = &w->meanings[result->id].rows;
    pippin_delta_step step;
    if (pippin_match_delta_step(result, &step))
        *rows = widen_delta_step(w, &step);
    else if (!strcmp(node->op, "attention") || !strcmp(node->op, "cached_attention"))
        *rows = widen_attention(w, node);
    else if (!strcmp(node->op, "gather"))
        *rows = widen_gather(w, node);
    else if (!strcmp(node->op, "concat"))
        *rows = widen_concat(w, node);
    else if (node->arg_count > PIPPIN_MAX_PARAMS)
        return;
    else if (!strcmp(node->op, "rotation"))
        widen_rotation(w, node);
    else if (def->params->flags & PIPPIN_PARAM_ROWS || !strcmp(node->op, "select"))
        widen_row_wise(w, node, def);
}

static const pippin_node *obstacle_of(const widener *w, const pippin_value *value) {
    const pippin_value *root = pippin_strided_of(value).root;
    return w->meanings[(root ? root : value)->id].obstacle;
}

static void note_obstacle(widener *w, const pippin_node *node) {
    const pippin_value *query = pippin_node_arg(node, "query"); /* Attention's other operands never have rows. */
    const pippin_node *obstacle = query ? obstacle_of(w, query) : NULL;
    for (size_t i = 0; i < node->arg_count && !query && !obstacle; i++) obstacle = obstacle_of(w, node->args[i].value);
    for (size_t i = 0; i < node->output_count; i++) {
        meaning *own = &w->meanings[node->outputs[i]->id];
        if (own->varies && !own->rows) own->obstacle = obstacle ? obstacle : node;
    }
}

static void build_inputs(widener *w) {
    pippin_builder *builder = &w->builder;
    const pippin_narrow_ports *ports = w->ports;
    pippin_shape one = PIPPIN_SHAPE(1, 1), most = PIPPIN_SHAPE(1, w->slots);
    for (size_t i = 0; i < w->narrow->inputs.count; i++)
        w->meanings[w->narrow->inputs.items[i].value->id].varies = true;
    for (size_t i = 0; i < w->narrow->states.count; i++)
        w->meanings[w->narrow->states.items[i].value->id].varies = true;
    w->meanings[input_of(w, ports->token)->id].rows =
        pippin_build_input(builder, PIPPIN_WIDE_TOKENS, PIPPIN_INT32, one, most);
    pippin_value *positions = pippin_build_input(builder, PIPPIN_WIDE_POSITIONS, PIPPIN_INT32, one, most);
    for (size_t i = 0; i < PIPPIN_COUNT(ports->positions); i++)
        if (ports->positions[i]) w->meanings[input_of(w, ports->positions[i])->id].rows = positions;
    w->mask = pippin_build_input(builder, PIPPIN_WIDE_MASK, ports->mask->dtype, PIPPIN_SHAPE(1, 1, 1, 1),
                                 PIPPIN_SHAPE(1, 1, w->slots, w->slots));
    w->end = pippin_build_size(builder, w->mask, -1);
    w->begin = pippin_build_binary(builder, "sub", w->end, pippin_build_size(builder, positions, -1));
}

static pippin_status translate(widener *w, pippin_arena *scratch, pippin_widened *out, pippin_error *err) {
    pippin_graph *graph = w->builder.graph;
    w->meanings = pippin_arena_new(scratch, meaning, graph->value_count);
    w->stores.items = pippin_arena_new(scratch, pippin_store, PIPPIN_MAX_STORES);
    pippin_function *wide = w->builder.function = pippin_arena_new(&graph->arena, pippin_function, 1);
    if (!w->meanings || !w->stores.items || !wide) return pippin_fail_nomem(err);
    *wide = (pippin_function){.name = w->narrow->name, .opset = w->narrow->opset};
    w->narrow_mask = input_of(w, w->ports->mask);
    for (size_t i = 0; i < PIPPIN_COUNT(w->ports->positions); i++)
        w->stores.positions[i] = input_of(w, w->ports->positions[i]);
    if ((out->obstacle = pippin_stores_find(&w->stores, w->narrow))) return PIPPIN_OK;
    build_inputs(w);
    for (pippin_node *node = w->narrow->first, *next; node && !w->builder.failed; node = next) {
        next = node->next;
        widen_node(w, node);
        note_obstacle(w, node);
    }
    const pippin_value *logits = output_of(w, w->ports->logits);
    pippin_value *rows = rows_of(w, logits, PIPPIN_SHAPE(pippin_shape_from_end(&logits->type.shape, 1)));
    if (rows) pippin_build_output(&w->builder, PIPPIN_WIDE_LOGITS, rows);
    PIPPIN_TRY(pippin_builder_status(&w->builder, err));
    *out = (pippin_widened){.function = rows ? wide : NULL, .obstacle = obstacle_of(w, logits)};
    return PIPPIN_OK;
}

pippin_status pippin_widen(pippin_graph *graph, const pippin_function *function, const pippin_narrow_ports *ports,
                           pippin_widened *out, pippin_error *err) {
    *out = (pippin_widened){0};
    const pippin_shape *mask = &ports->mask->value->type.shape;
    widener w = {.builder = {.graph = graph}, .original = function, .ports = ports};
    w.slots = pippin_shape_from_end(mask, 1);
    bool suits = is_one(ports->token->value) && w.slots > 1 &&
                 pippin_strided_size(pippin_strided_of(ports->mask->value)) == w.slots;
    for (size_t i = 0; i < PIPPIN_COUNT(ports->positions); i++)
        suits &= !ports->positions[i] || is_one(ports->positions[i]->value);
    if (suits) PIPPIN_TRY(pippin_fused_copy(graph, function, &w.narrow, err));
    if (!w.narrow) return PIPPIN_OK;
    pippin_arena scratch = {0};
    pippin_status status = translate(&w, &scratch, out, err);
    pippin_arena_free(&scratch);
    return status;
}
