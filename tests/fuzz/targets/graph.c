/* Load, optimise and run. Changed bytes seldom leave a package readable, so the input is a list of edits to a stored
 * one, made after reading. Its patterns then almost match, and its declared types are almost true. */
#include "formats/package.h"
#include "graphs.h"

enum { EDIT_BYTES = 16, MAX_EDITS = 8, MAX_NODES = 4096, PACKAGE_SLOTS = 8 };

#define STORED(name) PIPPIN_TEST_DATA "/../fuzz/packages/" name ".mlpackage"
/* The stored cases depend on this order. */
static const char *const packages[PACKAGE_SLOTS] = {STORED("traced-int4"),
                                                    STORED("traced-lut4"),
                                                    STORED("traced-int8"),
                                                    STORED("converted-int4"),
                                                    STORED("converted-stateless"),
                                                    STORED("converted-hybrid"),
                                                    FUZZ_TINY,
                                                    FUZZ_TINY};

typedef struct {
    pippin_bytes input;
    pippin_builder builder;
    pippin_node *node;
    pippin_arg *arg;
} edit;

static void change_shape(edit *e, pippin_shape *shape, bool may_be_unknown) {
    size_t how = fuzz_pick(&e->input, 8), axis = fuzz_pick(&e->input, (size_t)shape->rank + !shape->rank);
    int64_t *size = &shape->dims[axis];
    if (how == 0 || !shape->rank) {
        *shape = fuzz_pick_shape(&e->input);
    } else if (how == 1) {
        memmove(size, size + 1, (size_t)(--shape->rank - (int)axis) * sizeof *size);
    } else if (how == 2 && shape->rank < PIPPIN_MAX_RANK) {
        memmove(size + 1, size, (size_t)(shape->rank++ - (int)axis) * sizeof *size);
        *size = 1;
    } else if (how == 3 && may_be_unknown) {
        *size = PIPPIN_UNKNOWN;
    } else {
        *size = how == 4 && *size > 0 ? *size - 1 : how == 5 ? 0 : fuzz_pick_size(&e->input);
    }
}

/* Readers refuse a declared shape whose known sizes are too large. */
static bool may_be_declared(pippin_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == PIPPIN_UNKNOWN) shape.dims[axis] = 1;
    return pippin_shape_is_concrete(&shape);
}

static void declare_shape(edit *e) {
    if (!e->node->output_count) return;
    pippin_shape shape = e->node->outputs[0]->type.shape;
    change_shape(e, &shape, true);
    if (may_be_declared(shape)) e->node->outputs[0]->type.shape = shape;
}

static void declare_dtype(edit *e) {
    if (e->node->output_count) e->node->outputs[0]->type.dtype = fuzz_pick_dtype(&e->input, PIPPIN_PARAM_ANY);
}

/* Lets another edit's effect flow on, where a declared size would have stopped it. */
static void forget_sizes(edit *e) {
    size_t left = 1 + fuzz_pick(&e->input, 256);
    for (pippin_node *node = e->node; node && left--; node = node->next)
        for (size_t i = 0; i < node->output_count && strncmp(node->op, "constexpr_", strlen("constexpr_")) != 0; i++)
            for (int axis = 0; axis < node->outputs[i]->type.shape.rank; axis++)
                node->outputs[i]->type.shape.dims[axis] = PIPPIN_UNKNOWN;
}

static void change_element(edit *e) {
    const pippin_value *old = e->arg->value;
    size_t count = old->data ? pippin_shape_count(&old->type.shape) : 0;
    if (!count) return;
    void *data = pippin_arena_copy(&e->builder.graph->arena, old->data, pippin_dtype_bytes(old->type.dtype, count));
    size_t index = fuzz_pick(&e->input, count);
    fuzz_set_element(old->type.dtype, data, index, fuzz_pick_integer(&e->input));
    e->arg->value = pippin_build_constant(&e->builder, old->type, data);
}

static void make_constant(edit *e) {
    pippin_type type = {e->arg->value->type.dtype, e->arg->value->type.shape};
    if (fuzz_pick(&e->input, 4))
        change_shape(e, &type.shape, false);
    else
        type.dtype = fuzz_pick_dtype(&e->input, PIPPIN_PARAM_ANY);
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (type.shape.dims[axis] == PIPPIN_UNKNOWN) type.shape.dims[axis] = 1;
    pippin_value *constant = fuzz_pick_constant(&e->input, &e->builder, type);
    if (constant) e->arg->value = constant;
}

static void read_earlier_value(edit *e) {
    const pippin_node *node = e->node;
    for (size_t left = fuzz_pick(&e->input, 24); left-- && node->previous;) node = node->previous;
    if (node != e->node && node->output_count && fuzz_pick(&e->input, 2))
        e->arg->value = node->outputs[0];
    else if (node->arg_count)
        e->arg->value = node->args[fuzz_pick(&e->input, node->arg_count)].value;
}

static void skip_producer(edit *e) {
    const pippin_node *producer = e->arg->value->producer;
    if (producer && producer->arg_count)
        e->arg->value = producer->args[fuzz_pick(&e->input, producer->arg_count)].value;
}

static void drop_argument(edit *e) {
    memmove(e->arg, e->arg + 1, (size_t)(e->node->args + --e->node->arg_count - e->arg) * sizeof *e->arg);
}

static void add_argument(edit *e) {
    const pippin_op_def *def = pippin_op_find(e->node->op);
    size_t params = 0;
    while (def && params < PIPPIN_MAX_PARAMS && def->params[params].name) params++;
    if (!params) return;
    const pippin_param *param = &def->params[fuzz_pick(&e->input, params)];
    pippin_type type = {fuzz_pick_dtype(&e->input, param->flags)};
    if (!(param->flags & PIPPIN_PARAM_SCALAR)) type.shape = PIPPIN_SHAPE(fuzz_pick_size(&e->input));
    pippin_value *value = fuzz_pick_constant(&e->input, &e->builder, type);
    if (!value || pippin_node_arg(e->node, param->name)) return;
    pippin_arg *args = pippin_arena_new(&e->builder.graph->arena, pippin_arg, e->node->arg_count + 1);
    memcpy(args, e->node->args, e->node->arg_count * sizeof *args);
    args[e->node->arg_count++] = (pippin_arg){param->name, value};
    e->node->args = args;
}

static void output_early(edit *e) {
    pippin_features *outputs = &e->builder.function->outputs;
    if (!e->node->output_count || !outputs->count) return;
    outputs->items[0] = (pippin_feature){"early", e->node->outputs[0], e->node->outputs[0]->type.dtype};
}

static void resize_feature(edit *e) {
    pippin_function *function = e->builder.function;
    pippin_features *features = fuzz_pick(&e->input, 2) ? &function->inputs : &function->states;
    if (!features->count) return;
    pippin_feature *feature = &features->items[fuzz_pick(&e->input, features->count)];
    pippin_shape shape = feature->shape;
    change_shape(e, &shape, false);
    if (!pippin_shape_is_concrete(&shape)) return;
    feature->shape = feature->lower = feature->upper = feature->value->type.shape = shape;
    feature->choice_count = 0;
}

static void apply(pippin_bytes input, pippin_graph *graph, pippin_function *function) {
    static void (*const edits[])(edit *) = {declare_shape, declare_shape,  declare_shape,      declare_dtype,
                                            forget_sizes,  change_element, change_element,     change_element,
                                            make_constant, make_constant,  read_earlier_value, skip_producer,
                                            drop_argument, add_argument,   output_early,       resize_feature};
    edit e = {input, {graph, function}, function->first};
    size_t count = 0;
    for (const pippin_node *node = function->first; node; node = node->next) count++;
    if (!count) return;
    for (size_t left = fuzz_pick(&e.input, MAX_NODES) % count; left--;) e.node = e.node->next;
    if (!e.node->arg_count) return;
    e.arg = &e.node->args[fuzz_pick(&e.input, e.node->arg_count)];
    fuzz_pick_from(&e.input, edits)(&e);
}

static void *copy_array(pippin_graph *graph, const void *items, size_t count, size_t size) {
    void *copy = pippin_arena_copy(&graph->arena, items, count * size);
    fuzz_check(copy);
    return copy;
}

static pippin_value *twin_of(pippin_value *twins, const pippin_value *value) {
    if (!twins[value->id].type.dtype) twins[value->id] = *value;
    return &twins[value->id];
}

/* Reading takes longer than all the rest, so each package is read once. The copy holds one of its functions, which has
 * no blocks, and shares its names and constants. */
static pippin_graph *copy_function(const pippin_graph *source, const pippin_function *original) {
    pippin_graph *graph;
    fuzz_check(fuzz_ok(pippin_graph_create(&graph, &fuzz_error)));
    graph->metadata = source->metadata;
    graph->metadata_count = source->metadata_count;
    graph->value_count = source->value_count;
    graph->function_count = 1;
    pippin_function *function = graph->functions = copy_array(graph, original, 1, sizeof *original);
    pippin_value *twins = pippin_arena_new(&graph->arena, pippin_value, graph->value_count);
    fuzz_check(twins);
    function->first = function->last = NULL;
    for (const pippin_node *old = original->first; old; old = old->next) {
        pippin_node *node = pippin_node_create(graph, old->op, old->arg_count, old->output_count);
        fuzz_check(node && !old->block_count);
        for (size_t i = 0; i < old->arg_count; i++)
            node->args[i] = (pippin_arg){old->args[i].name, twin_of(twins, old->args[i].value)};
        for (size_t i = 0; i < old->output_count; i++)
            (node->outputs[i] = twin_of(twins, old->outputs[i]))->producer = node;
        pippin_node_insert(function, node, NULL);
    }
    pippin_features *lists[] = {&function->inputs, &function->states, &function->outputs};
    for (size_t list = 0; list < PIPPIN_COUNT(lists); list++) {
        pippin_feature *items = lists[list]->items =
            copy_array(graph, lists[list]->items, lists[list]->count, sizeof *items);
        for (size_t i = 0; i < lists[list]->count; i++) items[i].value = twin_of(twins, items[i].value);
    }
    return graph;
}

static void run(const uint8_t *data, size_t size) {
    pippin_bytes input = {data, size}, bytes;
    static pippin_graph *sources[PACKAGE_SLOTS];
    size_t slot = fuzz_pick(&input, PACKAGE_SLOTS);
    if (!sources[slot])
        fuzz_check(pippin_package_read_with(pippin_package_read_into, packages[slot], &sources[slot], &fuzz_error) ==
                   PIPPIN_OK);
    const pippin_graph *source = sources[slot];
    pippin_graph *graph = copy_function(source, &source->functions[fuzz_pick(&input, source->function_count)]);
    pippin_function *function = graph->functions;
    uint8_t choices = (uint8_t)fuzz_pick(&input, 256);
    int edits = 0;
    for (; edits < MAX_EDITS && pippin_take_bytes(&input, EDIT_BYTES, &bytes); edits++) apply(bytes, graph, function);
    fuzz_check(fuzz_run_function(graph, function, choices) || edits);
    pippin_graph_destroy(graph);
}

static void seed(void) {
    for (int package = 0; package < PACKAGE_SLOTS; package++)
        for (uint8_t choices = 0; choices < 12; choices += 3) fuzz_seed((uint8_t[]){(uint8_t)package, 0, choices}, 3);
    fuzz_seed_noise(64, 3 + EDIT_BYTES);
    fuzz_seed_noise(32, 3 + 3 * EDIT_BYTES);
}

const fuzz_target fuzz_graph = {"graph", run, seed};
