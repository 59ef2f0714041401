/* Steps become dispatches in order, and are fused as they come. Norms and RoPE wait until their reader is known: a
 * product takes an RMS norm along, and heads go through norm, RoPE and the cache write together. An add or an
 * activation rides on the product before it, and rounding on whatever wrote the product's input. */
#include "backends/vulkan/rules.h"

#include <assert.h>

#include "graph/match.h"
#include "ops/linear.h"

enum { MAX_HEAD_SIZE = 512 };

typedef pippin_vk_binding binding;
typedef pippin_vk_planner planner;

#define refuse(p, why) pippin_fail((p)->err, PIPPIN_ERR_UNSUPPORTED, "Vulkan %s", why)

static pippin_slot_id root_of(const planner *p, const char *name) {
    pippin_slot_id slot = pippin_vk_operand_slot(p->step, name);
    return slot == PIPPIN_NO_SLOT ? slot : p->program->slots[slot].root;
}

static binding *binding_of(const planner *p, const char *name) { return &p->bindings[root_of(p, name)]; }

/* A known last dimension, or else 0. */
static size_t last_size(const pippin_value *value) {
    int64_t size = pippin_shape_from_end(&value->type.shape, 1);
    return size > 0 ? (size_t)size : 0;
}

static size_t last_size_of(const planner *p, const char *name) {
    return last_size(pippin_node_arg(p->step->node, name));
}

static const pippin_tensor *constant_of(const planner *p, const char *name) {
    pippin_slot_id slot = pippin_vk_operand_slot(p->step, name);
    return slot != PIPPIN_NO_SLOT && p->program->tensors[slot].data ? &p->program->tensors[slot] : NULL;
}

/* ---- Values. */

static pippin_vk_value *add_value(planner *p, pippin_vk_value value) {
    pippin_vk_value *added = pippin_arena_copy(p->arena, &value, sizeof value);
    p->failed |= !added;
    if (!added) return &p->spare;
    added->next = p->plan->values;
    return p->plan->values = added;
}

/* Of the last dispatch. */
static pippin_vk_value *add_result(planner *p, pippin_vk_row_kind kind, size_t width, size_t step, bool can_round) {
    size_t at = p->plan->dispatch_count - 1;
    return add_value(
        p,
        (pippin_vk_value){.kind = kind, .width = width, .step = step, .can_round = can_round, .first = at, .last = at});
}

static pippin_vk_dispatch *add_dispatch(planner *p, pippin_vk_shader shader, uint32_t function, pippin_vk_part part) {
    pippin_vk_dispatch *added = &p->plan->dispatches[p->plan->dispatch_count++];
    *added = (pippin_vk_dispatch){.shader = shader, .function = function, .count = 1, .parts = {part}};
    return added;
}

static pippin_vk_value *add_map(planner *p, uint32_t function, pippin_vk_part part, pippin_vk_row_kind kind,
                                size_t width) {
    pippin_vk_dispatch *map = add_dispatch(p, PIPPIN_VK_MAP, function, part);
    return map->parts->out = add_result(p, kind, width, part.step, true);
}

static pippin_vk_part *add_grouping(planner *p, pippin_vk_part part) {
    pippin_vk_dispatch *last = &p->plan->dispatches[p->plan->dispatch_count - 1];
    part.x->has_floats = true;
    if (last->shader != PIPPIN_VK_GROUPS || last->count == PIPPIN_VK_PARTS ||
        part.x->first + 1 == p->plan->dispatch_count)
        return add_dispatch(p, PIPPIN_VK_GROUPS, 0, part)->parts;
    last->parts[last->count] = part;
    return &last->parts[last->count++];
}

pippin_vk_value *pippin_vk_computed(planner *p, binding *b) {
    if (b->value) return b->value;
    const pippin_vk_part *w = &b->waiting;
    pippin_vk_part *part = add_grouping(p, *w);
    size_t width = w->norm == PIPPIN_VK_SUM ? w->x->width / w->size : w->x->width;
    b->value = part->out = add_result(p, w->x->kind, width, w->step, false);
    b->value->has_floats = true;
    return b->value;
}

/* Its kind and width, without dispatching it. */
static pippin_vk_value outline(const binding *b) {
    if (b->value) return *b->value;
    assert(b->waiting.x);
    pippin_vk_value value = *b->waiting.x;
    if (b->waiting.norm == PIPPIN_VK_SUM) value.width /= b->waiting.size;
    return value;
}

/* An operand as floats, from wherever it is, for rows of that kind and width. NULL if it was left out. */
static pippin_vk_value *floats_of(planner *p, const char *name, pippin_vk_row_kind kind, size_t width) {
    pippin_slot_id root = root_of(p, name);
    if (root == PIPPIN_NO_SLOT) return NULL;
    binding *b = &p->bindings[root];
    if (pippin_vk_is_on_device(b)) {
        pippin_vk_computed(p, b)->has_floats = true;
        return b->value;
    }
    const pippin_tensor *tensor = &p->program->tensors[root];
    bool constant = tensor->data && pippin_count(tensor) <= width;
    if (!b->sent || (constant ? b->sent->origin != PIPPIN_VK_CONSTANT : b->sent->kind != kind))
        b->sent = add_value(p, (pippin_vk_value){.origin = constant ? PIPPIN_VK_CONSTANT : PIPPIN_VK_FROM_HOST,
                                                 .slot = root,
                                                 .kind = kind,
                                                 .width = constant ? pippin_count(tensor) : width});
    return b->sent;
}

static void bind(planner *p, size_t result, pippin_vk_value *value) {
    p->bindings[p->step->out + result].value = value;
}

static pippin_vk_table *table_of(planner *p, const char *a, const char *b, const char *c) {
    pippin_vk_table key = {
        .def = p->step->def, .slots = {root_of(p, a), root_of(p, b), root_of(p, c)}, .next = p->tables};
    for (pippin_vk_table *table = p->tables; table; table = table->next)
        if (table->def == key.def && !memcmp(table->slots, key.slots, sizeof key.slots)) return table;
    pippin_vk_table *added = pippin_arena_copy(p->arena, &key, sizeof key);
    p->failed |= !added;
    return added ? p->tables = added : NULL;
}

/* The first tensor with rows of a kind says how many there are. */
static void measure(planner *p, pippin_vk_row_kind kind, pippin_slot_id slot, size_t width) {
    if (p->plan->measures[kind].slot != PIPPIN_NO_SLOT) return;
    p->plan->measures[kind].slot = slot;
    p->plan->measures[kind].width = width;
}

/* ---- Products. */

/* `x` rounded, which its writer does if it can. */
static pippin_vk_value *rounded(planner *p, pippin_vk_value *x, const pippin_vk_value *gain, uint32_t format) {
    uint32_t planes = format == PIPPIN_VK_WIDE ? 2 : 1;
    if (x->planes ? x->planes != planes || x->gain != gain : !x->can_round) {
        x->has_floats = true;
        x = add_map(p, PIPPIN_VK_COPY, (pippin_vk_part){.step = p->at, .x = x}, x->kind, x->width);
    }
    x->planes = planes, x->gain = gain;
    return x;
}

/* The part of a product that says what it reads, which is yet to be rounded. */
static pippin_status read_rows(planner *p, size_t columns, pippin_vk_part *out) {
    binding *b = binding_of(p, "x");
    const pippin_vk_part *w = &b->waiting;
    if (w->x && w->norm == PIPPIN_VK_RMS_NORM && !w->turned && w->size == w->x->width) {
        *out = (pippin_vk_part){.x = w->x, .gain = w->gain, .norm = w->norm, .epsilon = w->epsilon};
    } else {
        *out = (pippin_vk_part){.x = pippin_vk_is_on_device(b) ? pippin_vk_computed(p, b)
                                                               : floats_of(p, "x", PIPPIN_VK_TOKENS, columns)};
        if (!pippin_vk_is_on_device(b)) measure(p, PIPPIN_VK_TOKENS, root_of(p, "x"), columns);
    }
    out->step = p->at;
    bool whole = out->x->width == columns && out->x->origin != PIPPIN_VK_CONSTANT;
    return whole ? PIPPIN_OK : refuse(p, "multiplies whole rows only");
}

static pippin_vk_value *add_product(planner *p, pippin_vk_part part, const pippin_matrix *matrix, uint32_t function) {
    part.x = rounded(p, part.x, part.gain, pippin_vk_format_of(matrix));
    part.matrix = matrix;
    pippin_vk_dispatch *product = add_dispatch(p, PIPPIN_VK_PRODUCT, function, part);
    return product->parts->out = add_result(p, part.x->kind, pippin_matrix_describe(matrix)->rows, p->at, true);
}

static const pippin_matrix *matrix_of(const planner *p, const char *name) {
    pippin_slot_id slot = pippin_vk_operand_slot(p->step, name);
    return slot == PIPPIN_NO_SLOT ? NULL : p->program->tensors[slot].matrix;
}

static pippin_status plan_linear(planner *p, uint32_t function) {
    if (!p->step->batched) return refuse(p, "multiplies by constant weights only");
    pippin_vk_part part;
    PIPPIN_TRY(read_rows(p, pippin_matrix_describe(matrix_of(p, "weight"))->columns, &part));
    for (size_t i = 0; i < p->step->out_count; i++) {
        const pippin_matrix *matrix = matrix_of(p, pippin_linear_weight_names[i]);
        size_t width = pippin_matrix_describe(matrix)->rows;
        part.bias = floats_of(p, pippin_linear_bias_names[i], part.x->kind, width);
        pippin_vk_dispatch *last = &p->plan->dispatches[p->plan->dispatch_count - (i > 0)];
        if (!i || pippin_vk_format_of(last->parts->matrix) != pippin_vk_format_of(matrix)) {
            bind(p, i, add_product(p, part, matrix, function));
            continue;
        }
        bind(p, i, add_result(p, part.x->kind, width, p->at, true));
        last->parts[last->count++] = (pippin_vk_part){
            .step = p->at, .out = p->bindings[p->step->out + i].value, .bias = part.bias, .matrix = matrix};
    }
    return PIPPIN_OK;
}

static pippin_status read_gelu(planner *p, uint32_t *function) {
    const char *mode = pippin_string_or(constant_of(p, "mode"), "EXACT");
    *function = strcmp(mode, "EXACT") ? PIPPIN_VK_GELU_TANH : PIPPIN_VK_GELU;
    return strcmp(mode, "SIGMOID_APPROXIMATION") ? PIPPIN_OK : refuse(p, "has no kernel for that mode");
}

static pippin_status plan_mlp(planner *p, uint32_t function) {
    if (root_of(p, "mode") != PIPPIN_NO_SLOT) PIPPIN_TRY(read_gelu(p, &function));
    const pippin_matrix *gate = matrix_of(p, "gate"), *up = matrix_of(p, "up"), *down = matrix_of(p, "down");
    if (!p->step->batched) return refuse(p, "multiplies by constant weights only");
    pippin_vk_part part;
    PIPPIN_TRY(read_rows(p, pippin_matrix_describe(gate)->columns, &part));
    part.bias = floats_of(p, "gate_bias", part.x->kind, pippin_matrix_describe(gate)->rows);
    pippin_vk_value *hidden = add_product(p, part, gate, function);
    if (up && pippin_vk_format_of(gate) == pippin_vk_format_of(up)) {
        pippin_vk_dispatch *last = &p->plan->dispatches[hidden->first];
        last->gated = true;
        last->parts[1] = (pippin_vk_part){.step = p->at, .matrix = up};
    } else if (up) {
        pippin_vk_part both = {.step = p->at, .x = hidden, .y = add_product(p, part, up, PIPPIN_VK_COPY)};
        both.x->has_floats = both.y->has_floats = true;
        hidden = add_map(p, PIPPIN_VK_MUL, both, hidden->kind, hidden->width);
    }
    part = (pippin_vk_part){.step = p->at, .x = hidden};
    part.bias = floats_of(p, "down_bias", hidden->kind, pippin_matrix_describe(down)->rows);
    bind(p, 0, add_product(p, part, down, PIPPIN_VK_COPY));
    return PIPPIN_OK;
}

/* The product that wrote an operand, if this step alone reads it and can still ride on it. */
static pippin_vk_dispatch *product_behind(const planner *p, const char *name) {
    const binding *b = binding_of(p, name);
    pippin_vk_dispatch *product = b->value ? &p->plan->dispatches[b->value->first] : NULL;
    bool open = product && product->shader == PIPPIN_VK_PRODUCT && product->count == 1 && !product->parts->y;
    return open && b->readers == 1 ? product : NULL;
}

static void ride_on(planner *p, pippin_vk_dispatch *product) {
    product->parts->step = product->parts->out->step = p->at;
    bind(p, 0, product->parts->out);
}

/* ---- Functions of elements. */

static pippin_status plan_unary(planner *p, uint32_t function) {
    if (function == PIPPIN_VK_GELU) PIPPIN_TRY(read_gelu(p, &function));
    pippin_vk_dispatch *product = product_behind(p, "x");
    if (product && product->function == PIPPIN_VK_COPY) {
        product->function = function;
        ride_on(p, product);
        return PIPPIN_OK;
    }
    pippin_vk_value *x = floats_of(p, "x", PIPPIN_VK_TOKENS, 0);
    bind(p, 0, add_map(p, function, (pippin_vk_part){.step = p->at, .x = x}, x->kind, x->width));
    return PIPPIN_OK;
}

static bool add_residual(planner *p, const char *name, const char *other) {
    pippin_vk_dispatch *product = product_behind(p, name);
    if (!product) return false;
    const pippin_vk_value *sum = product->parts->out;
    const binding *b = binding_of(p, other);
    bool ready = b->value ? b->value->first < sum->first && b->value->kind == sum->kind && b->value->width == sum->width
                          : !pippin_vk_is_on_device(b) && !constant_of(p, other);
    if (!ready || last_size_of(p, name) != sum->width || last_size_of(p, other) != sum->width) return false;
    product->parts->y = floats_of(p, other, sum->kind, sum->width);
    ride_on(p, product);
    return true;
}

/* The result has the rows of the operand that is on the device, and its own last dimension. */
static pippin_status plan_binary(planner *p, uint32_t function) {
    if (function == PIPPIN_VK_ADD && (add_residual(p, "x", "y") || add_residual(p, "y", "x"))) return PIPPIN_OK;
    const char *own = pippin_vk_is_on_device(binding_of(p, "x")) ? "x" : "y";
    pippin_vk_value rows = outline(binding_of(p, own));
    size_t before = last_size_of(p, own), after = last_size(p->step->node->outputs[0]);
    if (before != after && (!before || !after || rows.width % before)) return refuse(p, "cannot tell its rows");
    size_t width = before == after ? rows.width : rows.width / before * after;
    pippin_vk_part part = {.step = p->at, .x = floats_of(p, "x", rows.kind, width)};
    part.y = floats_of(p, "y", rows.kind, width);
    if (part.x->origin != PIPPIN_VK_CONSTANT && part.y->origin != PIPPIN_VK_CONSTANT && part.x->kind != part.y->kind)
        return refuse(p, "cannot tell its rows");
    part.size = after;
    bind(p, 0, add_map(p, function, part, rows.kind, width));
    return PIPPIN_OK;
}

static pippin_status plan_slice(planner *p, uint32_t function) {
    pippin_vk_value *x = floats_of(p, "x", PIPPIN_VK_TOKENS, 0);
    size_t size = last_size_of(p, "x");
    for (size_t i = 0; i < p->step->out_count; i++) {
        const pippin_value *result = p->step->node->outputs[i];
        int64_t begin = pippin_int_or(constant_of(p, "begin"), 0), end;
        bool columns = p->step->def->flags & PIPPIN_OP_COMPOSITE || pippin_match_columns(result, &begin, &end);
        if (!columns || !size || x->width % size || !last_size(result))
            return refuse(p, "slices only the last axis, at fixed bounds");
        pippin_vk_part part = {.step = p->at, .x = x, .size = last_size(result), .offset = (size_t)begin};
        bind(p, i, add_map(p, function, part, x->kind, x->width / size * part.size));
    }
    return PIPPIN_OK;
}

static pippin_status plan_gather(planner *p, uint32_t function) {
    if (!pippin_vk_is_on_device(binding_of(p, "x")) || outline(binding_of(p, "x")).kind != PIPPIN_VK_TOKENS ||
        !pippin_match_setting(p->step->node, "batch_dims", 0, 0))
        return refuse(p, "gathers whole rows only");
    pippin_vk_part part = {.step = p->at, .x = floats_of(p, "x", PIPPIN_VK_TOKENS, 0)};
    part.table = table_of(p, "x", "indices", "axis");
    measure(p, PIPPIN_VK_GATHERED, p->step->out, part.x->width);
    bind(p, 0, add_map(p, function, part, PIPPIN_VK_GATHERED, part.x->width));
    return PIPPIN_OK;
}

/* ---- Groups of a row. */

static pippin_status plan_norm(planner *p, uint32_t norm) {
    const pippin_node *node = p->step->node;
    const char *gain = norm == PIPPIN_VK_RMS_NORM ? "gain" : "gamma", *fixed[] = {gain, "beta", "epsilon"};
    for (size_t i = 0; i < PIPPIN_COUNT(fixed); i++)
        if (root_of(p, fixed[i]) != PIPPIN_NO_SLOT && !constant_of(p, fixed[i]))
            return refuse(p, "takes constant gains only");
    pippin_vk_value *x = pippin_vk_computed(p, binding_of(p, "x"));
    size_t size = last_size_of(p, "x");
    if (!size || x->width % size ||
        (norm != PIPPIN_VK_RMS_NORM &&
         !pippin_match_last_axis(node, "axes", pippin_node_arg(node, "x")->type.shape.rank)))
        return refuse(p, "takes only the last axis");
    p->bindings[p->step->out].waiting = (pippin_vk_part){.step = p->at,
                                                         .x = x,
                                                         .gain = floats_of(p, gain, x->kind, size),
                                                         .bias = floats_of(p, "beta", x->kind, size),
                                                         .norm = norm,
                                                         .epsilon = pippin_float_or(constant_of(p, "epsilon"), 1e-5f),
                                                         .size = size};
    return PIPPIN_OK;
}

/* The part that the operand `x` waits in, if more can be added to it; or else a new one. */
static pippin_status continue_heads(planner *p, bool may_be_turned, pippin_vk_part *out) {
    binding *b = binding_of(p, "x");
    size_t size = last_size_of(p, "x");
    if (!pippin_vk_is_on_device(b) || !size || outline(b).width % size)
        return refuse(p, "takes only the heads of a product");
    bool open = !b->value && b->waiting.size == size && b->waiting.norm != PIPPIN_VK_SUM;
    *out = open && (may_be_turned || !b->waiting.turned)
               ? b->waiting
               : (pippin_vk_part){.x = pippin_vk_computed(p, b), .size = size};
    out->step = p->at;
    return PIPPIN_OK;
}

static pippin_status plan_rope(planner *p, uint32_t function) {
    (void)function;
    pippin_vk_part *part = &p->bindings[p->step->out].waiting;
    PIPPIN_TRY(continue_heads(p, false, part));
    const pippin_shape *angles = &pippin_node_arg(p->step->node, "cos")->type.shape;
    if (pippin_vk_is_on_device(binding_of(p, "cos")) || pippin_vk_is_on_device(binding_of(p, "sin")) ||
        (part->size != part->x->width && pippin_shape_from_end(angles, 2) != 1))
        return refuse(p, "turns all heads of a token by the same angles");
    part->turned = last_size_of(p, "cos");
    part->y = floats_of(p, "cos", part->x->kind, 0);
    part->z = floats_of(p, "sin", part->x->kind, 0);
    return PIPPIN_OK;
}

static pippin_status check_cache(planner *p, const char *name, size_t head_size) {
    if (pippin_node_arg(p->step->node, name)->type.dtype == PIPPIN_INT8) return refuse(p, "has no int8 KV cache");
    if (!head_size || head_size % 2 || head_size > MAX_HEAD_SIZE)
        return refuse(p, "takes heads of an even size up to 512");
    return PIPPIN_OK;
}

static pippin_status plan_cache_write(planner *p, uint32_t function) {
    (void)function;
    pippin_vk_part part;
    PIPPIN_TRY(continue_heads(p, true, &part));
    PIPPIN_TRY(check_cache(p, "input", part.size));
    part.table = table_of(p, "begin", "end", "");
    add_grouping(p, part);
    return PIPPIN_OK;
}

static pippin_status plan_attention(planner *p, uint32_t cached) {
    pippin_vk_part part = {.step = p->at, .size = last_size_of(p, "query")};
    PIPPIN_TRY(check_cache(p, "key", part.size));
    const char *names[] = {"query", "key", "value"};
    pippin_vk_value **operands[] = {&part.x, &part.y, &part.z};
    for (size_t i = 0; i < (cached ? 1 : 3); i++) {
        if (!pippin_vk_is_on_device(binding_of(p, names[i]))) return refuse(p, "takes only the heads of a product");
        *operands[i] = floats_of(p, names[i], PIPPIN_VK_TOKENS, 0);
        if ((*operands[i])->kind != PIPPIN_VK_TOKENS) return refuse(p, "attends among tokens only");
    }
    part.table = table_of(p, "scanned", "mask", "length");
    pippin_vk_dispatch *attention = add_dispatch(p, PIPPIN_VK_ATTENTION, 0, part);
    bind(p, 0,
         attention->parts->out = add_result(p, part.x->kind, part.x->width, p->at, part.size % PIPPIN_VK_BLOCK == 0));
    return PIPPIN_OK;
}

/* ---- The table. */

static const struct {
    const char *op;
    pippin_status (*plan)(planner *p, uint32_t variant);
    uint32_t variant;
} rules[] = {{"linear", plan_linear, PIPPIN_VK_COPY},     {"linear_group", plan_linear, PIPPIN_VK_COPY},
             {"gated_mlp", plan_mlp, PIPPIN_VK_SILU},     {"mlp", plan_mlp},
             {"rms_norm", plan_norm, PIPPIN_VK_RMS_NORM}, {"layer_norm", plan_norm, PIPPIN_VK_LAYER_NORM},
             {"reduce_sum", plan_norm, PIPPIN_VK_SUM},    {"rope", plan_rope},
             {"cache_write", plan_cache_write},           {"attention", plan_attention, false},
             {"cached_attention", plan_attention, true},  {"add", plan_binary, PIPPIN_VK_ADD},
             {"sub", plan_binary, PIPPIN_VK_SUB},         {"mul", plan_binary, PIPPIN_VK_MUL},
             {"real_div", plan_binary, PIPPIN_VK_DIV},    {"maximum", plan_binary, PIPPIN_VK_MAX},
             {"minimum", plan_binary, PIPPIN_VK_MIN},     {"join_columns", plan_binary, PIPPIN_VK_JOIN},
             {"cast", plan_unary, PIPPIN_VK_COPY},        {"silu", plan_unary, PIPPIN_VK_SILU},
             {"gelu", plan_unary, PIPPIN_VK_GELU},        {"sigmoid", plan_unary, PIPPIN_VK_SIGMOID},
             {"tanh", plan_unary, PIPPIN_VK_TANH},        {"relu", plan_unary, PIPPIN_VK_RELU},
             {"columns", plan_slice, PIPPIN_VK_COPY},     {"slice_by_index", plan_slice, PIPPIN_VK_COPY},
             {"split", plan_slice, PIPPIN_VK_COPY},       {"gather", plan_gather, PIPPIN_VK_COPY}};

pippin_status pippin_vk_plan_body(planner *p) {
    const pippin_step *step = p->step;
    if (step->def->flags & PIPPIN_OP_VIEW) return PIPPIN_OK;
    size_t rule = 0;
    while (rule < PIPPIN_COUNT(rules) && strcmp(rules[rule].op, step->def->name) != 0) rule++;
    if (rule == PIPPIN_COUNT(rules) || step->out_count > PIPPIN_VK_PARTS ||
        (step->out_count && !pippin_is_float(&p->program->tensors[step->out])))
        return refuse(p, "has no kernel for it");
    PIPPIN_TRY(rules[rule].plan(p, rules[rule].variant));
    pippin_vk_value result = outline(step->out_count ? &p->bindings[step->out] : binding_of(p, "x"));
    p->plan->steps[p->at].kind = result.kind, p->plan->steps[p->at].width = result.width;
    return PIPPIN_OK;
}
