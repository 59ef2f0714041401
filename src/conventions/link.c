#include "conventions/link.h"

#include "base/file.h"
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/compressed.h"

enum { MASK_RANK = 4, MAX_SIZE = 1 << 22 };

/* A linked function so far. */
typedef struct {
    pippin_linker *linker;
    pippin_builder builder;
    pippin_head head;
    int64_t rows, columns; /* The mask's largest. */
    pippin_value *given[PIPPIN_GIVEN_COUNT];
} chain;

static const pippin_input_wire *wire_of(const pippin_convention *convention, const char *name) {
    for (const pippin_input_wire *wire = convention->wires; wire->name; wire++)
        if (!strcmp(wire->name, name)) return wire;
    return NULL;
}

static const pippin_feature *taker_of(const chain *c, const pippin_function *part, pippin_given given) {
    for (size_t i = 0; i < part->inputs.count; i++) {
        const pippin_input_wire *wire = wire_of(c->linker->convention, part->inputs.items[i].name);
        if (wire && wire->given == given) return &part->inputs.items[i];
    }
    return NULL;
}

static pippin_status refuse_input(const chain *c, const pippin_feature *input) {
    const pippin_type *type = &input->value->type;
    return pippin_fail(
        c->linker->err, PIPPIN_ERR_UNSUPPORTED, "its input %s is %s %s, unlike that of the convention %s", input->name,
        pippin_dtype_name(type->dtype), pippin_shape_format(&type->shape).text, c->linker->convention->name);
}

/* The mask says how many rows a call has. */
static pippin_status declare_inputs(chain *c, const pippin_feature *mask) {
    const pippin_port *ports = c->linker->convention->ports;
    pippin_builder *builder = &c->builder;
    int64_t least = pippin_shape_from_end(&mask->lower, 2);
    c->rows = pippin_shape_from_end(&mask->upper, 2);
    c->columns = pippin_shape_from_end(&mask->upper, 1);
    if (mask->value->type.shape.rank != MASK_RANK || least < 1 || c->rows < least || c->columns < c->rows ||
        c->columns > MAX_SIZE)
        return refuse_input(c, mask);
    c->given[PIPPIN_GIVEN_TOKENS] = pippin_build_input(builder, ports[PIPPIN_ROLE_TOKENS].name, PIPPIN_INT32,
                                                       PIPPIN_SHAPE(1, least), PIPPIN_SHAPE(1, c->rows));
    c->given[PIPPIN_GIVEN_POSITIONS] = pippin_build_input(builder, ports[PIPPIN_ROLE_POSITIONS].name, PIPPIN_INT32,
                                                          PIPPIN_SHAPE(least), PIPPIN_SHAPE(c->rows));
    c->given[PIPPIN_GIVEN_MASK] =
        pippin_build_input(builder, ports[PIPPIN_ROLE_CAUSAL_MASK].name, mask->dtype, mask->lower, mask->upper);
    if (ports[PIPPIN_ROLE_FIRST_SLOT].name)
        c->given[PIPPIN_GIVEN_FIRST_SLOT] = pippin_build_input(builder, ports[PIPPIN_ROLE_FIRST_SLOT].name,
                                                               PIPPIN_INT32, PIPPIN_SHAPE(1), PIPPIN_SHAPE(1));
    return pippin_builder_status(builder, c->linker->err);
}

/* The elements that an input has for each token; 0 when that is not known. */
static int64_t row_width(const chain *c, const pippin_feature *input) {
    const pippin_shape *shape = &input->value->type.shape;
    int64_t width = c->rows == 1 && pippin_shape_is_concrete(shape) ? (int64_t)pippin_shape_count(shape)
                                                                    : pippin_shape_from_end(shape, 1);
    return width > 0 && width <= MAX_SIZE && shape->rank ? width : 0;
}

static pippin_value *shaped_like(chain *c, pippin_value *x, const pippin_feature *input) {
    const pippin_shape *shape = &input->value->type.shape;
    return x && pippin_shape_equal(&x->type.shape, shape) ? x : pippin_build_reshape(&c->builder, x, *shape);
}

/* The rows at `indices` of a file of raw fp16, which has `rows` of them. */
static pippin_status look_up(chain *c, const char *name, int64_t rows, int64_t width, pippin_value *indices,
                             pippin_value **out) {
    pippin_linker *linker = c->linker;
    const char *path = pippin_arena_join(&linker->graph->arena, linker->folder, name);
    if (!path) return pippin_fail_nomem(linker->err);
    pippin_bytes file;
    PIPPIN_TRY(pippin_graph_map_file(linker->graph, path, &file, linker->err));
    pippin_type type = {.dtype = PIPPIN_FP16, .shape = PIPPIN_SHAPE(rows, width)};
    size_t row_bytes = pippin_dtype_bytes(type.dtype, (size_t)width);
    if (file.size != (size_t)rows * row_bytes)
        return pippin_fail(linker->err, PIPPIN_ERR_FORMAT, "%s: has %zu bytes, but fp16 %s takes %zu", path, file.size,
                           pippin_shape_format(&type.shape).text, (size_t)rows * row_bytes);
    pippin_value *table = pippin_build_constant(&c->builder, type, file.data);
    if (table) table->mapped = true, table->name = name;
    *out = pippin_build_gather(&c->builder, table, indices, 0);
    return PIPPIN_OK;
}

static void take_nodes(chain *c, pippin_function *part, bool only_weights) {
    for (pippin_node *node = part->first, *next; node; node = next) {
        next = node->next;
        if (only_weights && !pippin_node_is_constexpr(node)) continue;
        pippin_node_remove(part, node);
        pippin_node_insert(c->builder.function, node, NULL);
    }
}

/* The head's matrix, where it is whole and in this part, ready to be read before the part's other nodes. */
static pippin_value *hoist_head_matrix(chain *c, pippin_function *part) {
    pippin_value *logits = c->head.slices[0];
    while (pippin_match(logits, "cast")) logits = pippin_node_arg(logits->producer, "x");
    const pippin_node *product = pippin_match(logits, "linear"), *node = part->first;
    while (node && node != product) node = node->next;
    pippin_value *matrix = c->head.count == 1 ? pippin_node_arg(node, "weight") : NULL;
    if (!matrix || !pippin_matrix_source_of(matrix, &(pippin_matrix_source){0})) return NULL;
    take_nodes(c, part, true);
    return matrix;
}

static pippin_status embed(chain *c, pippin_function *part, int64_t width, pippin_value **out) {
    const pippin_linker *linker = c->linker;
    const char *file = linker->convention->embedding_file;
    pippin_value *ids = c->given[PIPPIN_GIVEN_TOKENS];
    if (file && pippin_folder_has(linker->folder, file)) return look_up(c, file, c->head.vocabulary, width, ids, out);
    return linker->source->embed(linker->source, linker->folder, &c->builder, ids,
                                 PIPPIN_SHAPE(c->head.vocabulary, width), hoist_head_matrix(c, part), out, linker->err);
}

static pippin_status rotate(chain *c, const pippin_feature *input, int64_t width) {
    const pippin_linker *linker = c->linker;
    const char *const *files = linker->convention->rotation_files;
    pippin_value *positions = c->given[PIPPIN_GIVEN_POSITIONS];
    pippin_rotation rotation;
    if (*files) {
        PIPPIN_TRY(look_up(c, files[0], c->columns, width, positions, &rotation.cos));
        PIPPIN_TRY(look_up(c, files[1], c->columns, width, positions, &rotation.sin));
    } else {
        PIPPIN_TRY(linker->source->rotate(linker->source, linker->folder, &c->builder,
                                          pippin_build_expand_dims(&c->builder, positions, 0), (int32_t)width,
                                          (int32_t)c->columns, &rotation, linker->err));
    }
    c->given[PIPPIN_GIVEN_COS] = shaped_like(c, rotation.cos, input);
    c->given[PIPPIN_GIVEN_SIN] = shaped_like(c, rotation.sin, input);
    return PIPPIN_OK;
}

static pippin_value *one_hot_slot(chain *c) {
    pippin_builder *builder = &c->builder;
    pippin_value *all = pippin_build_indices(builder, (int32_t)c->columns);
    return pippin_build_cast(builder, pippin_build_binary(builder, "equal", all, c->given[PIPPIN_GIVEN_FIRST_SLOT]),
                             PIPPIN_FP16);
}

/* Builds what is given, in the shape of the first input that takes it. */
static pippin_status supply(chain *c, pippin_function *part, const pippin_feature *input, pippin_given given) {
    int64_t width = row_width(c, input);
    if (!width || (given == PIPPIN_GIVEN_WRITE_MASK && (c->rows != 1 || width != c->columns)))
        return refuse_input(c, input);
    pippin_value *value = NULL;
    if (given == PIPPIN_GIVEN_COS || given == PIPPIN_GIVEN_SIN) return rotate(c, input, width);
    if (given == PIPPIN_GIVEN_HIDDEN) {
        if (!c->head.count) return refuse_input(c, input);
        PIPPIN_TRY(embed(c, part, width, &value));
    } else if (given == PIPPIN_GIVEN_WRITE_MASK) {
        value = one_hot_slot(c);
    } else {
        value = pippin_build_constant(&c->builder, (pippin_type){.dtype = PIPPIN_FP16, .shape = PIPPIN_SHAPE(width)},
                                      pippin_arena_new(&c->builder.graph->arena, uint16_t, (size_t)width));
    }
    c->given[given] = shaped_like(c, value, input);
    return PIPPIN_OK;
}

static pippin_status feed_input(chain *c, pippin_function *part, const pippin_feature *input, pippin_given given) {
    pippin_error *err = c->linker->err;
    if (!c->given[given]) PIPPIN_TRY(supply(c, part, input, given));
    PIPPIN_TRY(pippin_builder_status(&c->builder, err));
    pippin_value *value = c->given[given];
    const pippin_type *from = &value->type, *to = &input->value->type;
    if (!pippin_shape_compatible(&from->shape, &to->shape) ||
        pippin_dtype_is_float(from->dtype) != pippin_dtype_is_float(to->dtype))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "it takes %s of %s %s, but is given %s %s", input->name,
                           pippin_dtype_name(to->dtype), pippin_shape_format(&to->shape).text,
                           pippin_dtype_name(from->dtype), pippin_shape_format(&from->shape).text);
    /* An embedding's shape may be flexible, and patterns need to see that it is not so here. */
    if (pippin_shape_is_concrete(&to->shape)) value = shaped_like(c, value, input);
    input->value->replacement = pippin_build_cast(&c->builder, value, to->dtype);
    return pippin_builder_status(&c->builder, err);
}

/* Features of one name get the same value. */
static pippin_status share(pippin_features *linked, const pippin_feature *feature, const char *name,
                           pippin_error *err) {
    if (!name) return pippin_fail_nomem(err);
    const pippin_feature *known = pippin_features_find(linked, name);
    if (!known) {
        linked->items[linked->count] = *feature;
        linked->items[linked->count++].name = name;
        return PIPPIN_OK;
    }
    const pippin_type *before = &known->value->type, *here = &feature->value->type;
    if (before->dtype != here->dtype || !pippin_shape_equal(&before->shape, &here->shape))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is %s %s here, but %s %s in an earlier part", name,
                           pippin_dtype_name(here->dtype), pippin_shape_format(&here->shape).text,
                           pippin_dtype_name(before->dtype), pippin_shape_format(&before->shape).text);
    feature->value->replacement = known->value;
    return PIPPIN_OK;
}

/* The output that an app feeds back into an input: new_X for X, or X_out for X_in. */
static const pippin_feature *fed_back(const pippin_function *part, const char *input) {
    size_t prefix = strlen(PIPPIN_RECURRENT_PREFIX);
    size_t stem = pippin_ends_with(input, "_in") ? strlen(input) - strlen("_in") : 0;
    for (size_t i = 0; i < part->outputs.count; i++) {
        const char *name = part->outputs.items[i].name;
        if ((!strncmp(name, PIPPIN_RECURRENT_PREFIX, prefix) && !strcmp(name + prefix, input)) ||
            (stem && !strncmp(name, input, stem) && !strcmp(name + stem, "_out")))
            return &part->outputs.items[i];
    }
    return NULL;
}

/* What a part keeps between calls is its own, whatever the other parts call theirs. */
static const char *own_name(const chain *c, const pippin_part *part, const char *name) {
    if (!part->name || c->linker->convention->shares_states) return name;
    return pippin_arena_format(&c->linker->graph->arena, "%s.%s", part->name, name);
}

static pippin_status append_input(chain *c, const pippin_part *part, const pippin_feature *input) {
    pippin_function *linked = c->builder.function;
    pippin_error *err = c->linker->err;
    const pippin_input_wire *wire = wire_of(c->linker->convention, input->name);
    if (wire) return feed_input(c, part->function, input, wire->given);
    const pippin_feature *back = fed_back(part->function, input->name);
    const char *name = back ? own_name(c, part, input->name) : input->name;
    PIPPIN_TRY(share(&linked->inputs, input, name, err));
    if (!back) return PIPPIN_OK;
    pippin_feature *output = &linked->outputs.items[linked->outputs.count++];
    *output = *back;
    output->name = pippin_arena_format(&c->linker->graph->arena, PIPPIN_RECURRENT_PREFIX "%s", name);
    return output->name ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status require(const chain *c, const pippin_function *part, pippin_given given) {
    if (taker_of(c, part, given)) return PIPPIN_OK;
    const pippin_input_wire *wire = c->linker->convention->wires;
    while (wire[1].name && wire->given != given) wire++;
    return pippin_fail(c->linker->err, PIPPIN_ERR_UNSUPPORTED, "it has no input %s", wire->name);
}

/* An embedding may take several numbers of tokens. Widening has to see that here it gets one. */
static void fix_at_one_token(pippin_function *embedding) {
    for (pippin_node *node = embedding->first; node; node = node->next)
        for (size_t i = 0; i < node->output_count; i++) {
            pippin_shape *shape = &node->outputs[i]->type.shape;
            if (shape->rank > 1 && shape->dims[1] == PIPPIN_UNKNOWN) shape->dims[1] = 1;
        }
}

static pippin_status append_part(chain *c, const pippin_part *part) {
    pippin_function *linked = c->builder.function, *function = part->function;
    pippin_error *err = c->linker->err;
    if (!function->outputs.count) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it has no output");
    if (linked->opset && linked->opset != function->opset)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "its opset is iOS %d's, but an earlier part's is iOS %d's",
                           function->opset, linked->opset);
    linked->opset = function->opset;
    for (size_t i = 0; i < function->inputs.count; i++) PIPPIN_TRY(append_input(c, part, &function->inputs.items[i]));
    for (const pippin_feature *state = function->states.items; state < function->states.items + function->states.count;
         state++)
        PIPPIN_TRY(share(&linked->states, state, own_name(c, part, state->name), err));
    if (c->rows == 1 && function->inputs.count == 1 && taker_of(c, function, PIPPIN_GIVEN_TOKENS))
        fix_at_one_token(function);
    take_nodes(c, function, false);
    const char *name = c->linker->convention->hidden_output;
    const pippin_feature *result = name ? pippin_features_find(&function->outputs, name) : NULL;
    c->given[PIPPIN_GIVEN_HIDDEN] = (result ? result : function->outputs.items)->value;
    return PIPPIN_OK;
}

static pippin_status blame(const chain *c, const pippin_part *part, pippin_status status) {
    return status == PIPPIN_OK ? status : pippin_error_prefix(c->linker->err, status, "%s", part->path);
}

static pippin_status begin(chain *c, const pippin_part *parts, size_t count, bool has_head) {
    pippin_graph *graph = c->linker->graph;
    pippin_error *err = c->linker->err;
    const pippin_part *masked = parts, *last = &parts[count - 1];
    size_t features = 0;
    for (const pippin_part *part = parts; part <= last; part++) {
        features += part->function->inputs.count + part->function->states.count;
        if (features > PIPPIN_MAX_LINKED_FEATURES)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: the parts have more than %d inputs and states",
                               c->linker->folder, PIPPIN_MAX_LINKED_FEATURES);
        if (part > parts) PIPPIN_TRY(blame(c, part, require(c, part->function, PIPPIN_GIVEN_HIDDEN)));
    }
    while (masked < last && !taker_of(c, masked->function, PIPPIN_GIVEN_MASK)) masked++;
    PIPPIN_TRY(blame(c, masked, require(c, masked->function, PIPPIN_GIVEN_MASK)));
    PIPPIN_TRY(blame(c, masked, declare_inputs(c, taker_of(c, masked->function, PIPPIN_GIVEN_MASK))));
    if (has_head) PIPPIN_TRY(blame(c, last, pippin_head_find(&graph->arena, last->function, &c->head, err)));
    pippin_function *linked = c->builder.function;
    pippin_features *lists[] = {&linked->inputs, &linked->states, &linked->outputs};
    for (size_t i = 0; i < PIPPIN_COUNT(lists); i++) {
        lists[i]->items =
            pippin_graph_extend(graph, lists[i]->items, lists[i]->count, features, sizeof(pippin_feature));
        if (!lists[i]->items) return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

static pippin_value *logits_of(chain *c) {
    pippin_value *joined = pippin_head_join(&c->builder, &c->head);
    int64_t wanted = c->linker->vocabulary;
    bool padded = wanted > 0 && wanted < c->head.vocabulary;
    return padded ? pippin_build_slice(&c->builder, joined, -1, 0, (int32_t)wanted) : joined;
}

static void keep_node(pippin_builder *builder, pippin_node *node, void *context) {
    (void)builder, (void)node, (void)context;
}

pippin_status pippin_link(pippin_linker *linker, const pippin_part *parts, size_t count, const char *name,
                          bool has_head, pippin_function *out) {
    *out = (pippin_function){.name = name};
    chain c = {.linker = linker, .builder = {.graph = linker->graph, .function = out}};
    PIPPIN_TRY(begin(&c, parts, count, has_head));
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(blame(&c, &parts[i], append_part(&c, &parts[i])));
    if (has_head) pippin_build_output(&c.builder, PIPPIN_LOGITS, logits_of(&c));
    PIPPIN_TRY(pippin_builder_status(&c.builder, linker->err));
    return pippin_rewrite(linker->graph, out, keep_node, NULL, linker->err); /* Follows the replacements. */
}

pippin_status pippin_link_model(pippin_linker *linker, const pippin_part *parts, size_t count) {
    pippin_graph *graph = linker->graph;
    if (!(graph->functions = pippin_arena_new(&graph->arena, pippin_function, 1)))
        return pippin_fail_nomem(linker->err);
    graph->function_count = 1;
    graph->default_function = 0;
    return pippin_link(linker, parts, count, linker->convention->name, true, graph->functions);
}

bool pippin_caches_span_mask(const pippin_ports *ports) {
    int64_t slots = pippin_shape_from_end(&ports->of[PIPPIN_ROLE_CAUSAL_MASK]->upper, 1);
    for (size_t i = 0; i < ports->function->states.count; i++) {
        const pippin_shape *shape = &ports->function->states.items[i].shape;
        if (pippin_shape_from_end(shape, pippin_state_slot_axis(ports->convention, shape)) < slots) return false;
    }
    return true;
}
