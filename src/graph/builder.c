#include "graph/builder.h"

static void *checked(pippin_builder *builder, void *memory) {
    builder->failed |= !memory;
    return builder->failed ? NULL : memory;
}

/* A copy of `items` with room for one more. */
static void *grown(pippin_builder *builder, const void *items, size_t count, size_t size) {
    return checked(builder, pippin_graph_extend(builder->graph, items, count, 1, size));
}

static pippin_value *new_value(pippin_builder *builder, pippin_type type) {
    return checked(builder, pippin_value_create(builder->graph, type));
}

void pippin_build_function(pippin_builder *builder, const char *name, int opset) {
    pippin_graph *graph = builder->graph;
    pippin_function *functions = grown(builder, graph->functions, graph->function_count, sizeof *functions);
    if (!functions) return;
    graph->functions = functions;
    builder->function = &functions[graph->function_count++];
    builder->before = NULL;
    *builder->function = (pippin_function){.name = name, .opset = opset};
}

static void add_feature(pippin_builder *builder, pippin_features *features, pippin_feature feature) {
    pippin_feature *items = grown(builder, features->items, features->count, sizeof *items);
    if (!items) return;
    feature.value->name = feature.name;
    feature.dtype = feature.value->type.dtype;
    feature.shape = feature.lower;
    feature.ranged = !pippin_shape_equal(&feature.lower, &feature.upper);
    features->items = items;
    items[features->count++] = feature;
}

pippin_value *pippin_build_input(pippin_builder *builder, const char *name, pippin_dtype dtype, pippin_shape lower,
                                 pippin_shape upper) {
    pippin_type type = {dtype, lower};
    for (int axis = 0; axis < lower.rank; axis++)
        if (lower.dims[axis] != upper.dims[axis]) type.shape.dims[axis] = PIPPIN_UNKNOWN;
    pippin_value *value = new_value(builder, type);
    if (value) add_feature(builder, &builder->function->inputs, (pippin_feature){name, value, .lower = lower, upper});
    return value;
}

pippin_value *pippin_build_state(pippin_builder *builder, const char *name, pippin_dtype dtype, pippin_shape shape) {
    pippin_value *value = new_value(builder, (pippin_type){dtype, shape, .state = true});
    if (value) add_feature(builder, &builder->function->states, (pippin_feature){name, value, .lower = shape, shape});
    return value;
}

void pippin_build_output(pippin_builder *builder, const char *name, pippin_value *value) {
    if (!checked(builder, value)) return;
    pippin_shape shape = pippin_shape_is_concrete(&value->type.shape) ? value->type.shape : (pippin_shape){0};
    add_feature(builder, &builder->function->outputs, (pippin_feature){name, value, .lower = shape, shape});
}

pippin_node *pippin_build_node(pippin_builder *builder, const char *op, pippin_args args, const pippin_type *types,
                               size_t type_count) {
    pippin_node *node = checked(builder, pippin_node_create(builder->graph, op, args.count, type_count));
    if (!node) return NULL;
    node->label = builder->label;
    node->arg_count = 0;
    for (size_t i = 0; i < args.count; i++)
        if (args.items[i].value) node->args[node->arg_count++] = args.items[i];
    for (size_t i = 0; i < type_count; i++) {
        if (!(node->outputs[i] = new_value(builder, types[i]))) return NULL;
        node->outputs[i]->producer = node;
    }
    pippin_node_insert(builder->function, node, builder->before);
    return node;
}

pippin_value *pippin_build(pippin_builder *builder, const char *op, pippin_type type, pippin_args args) {
    type.state = false;
    pippin_node *node = pippin_build_node(builder, op, args, &type, 1);
    return node ? node->outputs[0] : NULL;
}

pippin_value *pippin_build_constant(pippin_builder *builder, pippin_type type, const void *data) {
    pippin_value *value = checked(builder, (void *)data) ? new_value(builder, type) : NULL;
    if (value) value->data = data;
    return value;
}

static pippin_value *copied_constant(pippin_builder *builder, pippin_dtype dtype, pippin_shape shape,
                                     const void *data) {
    size_t size = pippin_dtype_bytes(dtype, pippin_shape_count(&shape));
    return pippin_build_constant(builder, (pippin_type){dtype, shape},
                                 pippin_arena_copy(&builder->graph->arena, data, size));
}

pippin_value *pippin_build_int(pippin_builder *builder, int32_t value) {
    return copied_constant(builder, PIPPIN_INT32, (pippin_shape){0}, &value);
}

pippin_value *pippin_build_ints(pippin_builder *builder, const int32_t *values, size_t count) {
    return copied_constant(builder, PIPPIN_INT32, PIPPIN_SHAPE((int64_t)count), values);
}

pippin_value *pippin_build_indices(pippin_builder *builder, int32_t count) {
    int32_t *indices = pippin_arena_new(&builder->graph->arena, int32_t, (size_t)count);
    for (int32_t i = 0; indices && i < count; i++) indices[i] = i;
    return pippin_build_constant(builder, (pippin_type){.dtype = PIPPIN_INT32, .shape = PIPPIN_SHAPE(count)}, indices);
}

pippin_value *pippin_build_bool(pippin_builder *builder, bool value) {
    return copied_constant(builder, PIPPIN_BOOL, (pippin_shape){0}, &value);
}

pippin_value *pippin_build_bools(pippin_builder *builder, const bool *values, size_t count) {
    return copied_constant(builder, PIPPIN_BOOL, PIPPIN_SHAPE((int64_t)count), values);
}

pippin_value *pippin_build_string(pippin_builder *builder, const char *text) {
    const char *copy = checked(builder, pippin_arena_copy(&builder->graph->arena, text, strlen(text)));
    return copied_constant(builder, PIPPIN_STRING, (pippin_shape){0}, &copy);
}

pippin_value *pippin_build_floats(pippin_builder *builder, pippin_type type, const float *values) {
    if (type.dtype != PIPPIN_FP16) return copied_constant(builder, PIPPIN_FP32, type.shape, values);
    size_t count = pippin_shape_count(&type.shape);
    uint16_t *halves = pippin_arena_new(&builder->graph->arena, uint16_t, count);
    for (size_t i = 0; halves && i < count; i++) halves[i] = pippin_float_to_fp16(values[i]);
    return pippin_build_constant(builder, type, halves);
}

pippin_value *pippin_build_float(pippin_builder *builder, pippin_dtype dtype, float value) {
    return pippin_build_floats(builder, (pippin_type){dtype}, &value);
}

pippin_value *pippin_build_converted(pippin_builder *builder, pippin_value *x, pippin_dtype dtype) {
    if (!x || !x->data || x->type.dtype == dtype) return pippin_build_cast(builder, x, dtype);
    size_t count = pippin_shape_count(&x->type.shape);
    float *floats = checked(builder, pippin_arena_new(&builder->graph->arena, float, count));
    if (!floats) return NULL;
    for (size_t i = 0; i < count; i++) floats[i] = (float)pippin_array_float(pippin_value_array(x), i);
    pippin_value *converted = pippin_build_floats(builder, (pippin_type){dtype, x->type.shape}, floats);
    if (converted) converted->name = x->name;
    return converted;
}
