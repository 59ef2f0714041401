#include "checkpoint/drafter.h"

#include <math.h>

#include "checkpoint/backbone.h"

static void add_port(pippin_draft_ports *ports, const char *name, pippin_shape shape) {
    ports->items[ports->count++] = (struct pippin_draft_port){name, shape};
}

void pippin_drafter_ports(const pippin_drafter_config *config, const pippin_bundle_layout *layout,
                          const pippin_component *component, pippin_draft_ports *inputs, pippin_draft_ports *outputs) {
    static const char *const names[][5] = {{"key_cache_0", "value_cache_0", "mask_0", "key_0", "value_0"},
                                           {"key_cache_1", "value_cache_1", "mask_1", "key_1", "value_1"}};
    bool pair = component->kind == PIPPIN_LAYER_PAIR;
    int64_t rows = pair || component->kind == PIPPIN_PROJECTOR ? layout->block : layout->update;
    int64_t width = config->model.hidden, heads = config->model.layers->kv_heads,
            size = config->model.layers->head_size;
    int64_t slots = (int64_t)layout->sink + layout->window;
    pippin_shape stream = PIPPIN_SHAPE(1, rows, width), fresh = PIPPIN_SHAPE(1, heads, rows, size);
    inputs->count = outputs->count = 0;
    if (!component->layer_count) {
        add_port(inputs, "target_hidden", PIPPIN_SHAPE(1, rows, (int64_t)config->outline.tap_count * width));
        add_port(outputs, "context", stream);
        return;
    }
    add_port(inputs, "context", stream);
    add_port(inputs, "cos", PIPPIN_SHAPE(pair ? 2 * rows : rows, size));
    add_port(inputs, "sin", PIPPIN_SHAPE(pair ? 2 * rows : rows, size));
    if (!pair) {
        add_port(outputs, "key", fresh);
        add_port(outputs, "value", fresh);
        return;
    }
    add_port(inputs, "hidden", stream);
    for (size_t i = 0; i < pippin_min(component->layer_count, PIPPIN_COUNT(names)); i++) {
        add_port(inputs, names[i][0], PIPPIN_SHAPE(1, heads, slots, size));
        add_port(inputs, names[i][1], PIPPIN_SHAPE(1, heads, slots, size));
        add_port(inputs, names[i][2], PIPPIN_SHAPE(1, 1, rows, slots + 2 * rows));
        add_port(outputs, names[i][3], fresh);
        add_port(outputs, names[i][4], fresh);
    }
    add_port(outputs, "hidden_out", stream);
}

/* A component while it is built. */
typedef struct {
    pippin_backbone backbone; /* First, so that the mixer can find the rest. */
    pippin_value *inputs[PIPPIN_MAX_PORTS], *outputs[PIPPIN_MAX_PORTS];
    size_t output_count;
    pippin_value *const *layer_inputs;
    pippin_rotation block_rotation;
} draft_build;

static const int32_t swap_heads_and_tokens[] = {0, 2, 1, 3};

static int32_t rows_of(const pippin_value *x) { return (int32_t)pippin_type_of(x).shape.dims[1]; }

static pippin_value *as_heads(pippin_backbone *backbone, pippin_value *x, int64_t rows, int64_t heads) {
    return pippin_build_reshape(backbone->builder, x,
                                PIPPIN_SHAPE(1, rows, heads, backbone->config->layers->head_size));
}

static pippin_value *project(pippin_backbone *backbone, const char *module, pippin_value *x, int64_t heads) {
    const pippin_layer *layer = backbone->layer;
    pippin_value *flat = pippin_backbone_linear(backbone, module, x, heads * layer->head_size, layer->qkv_bias);
    return as_heads(backbone, flat, rows_of(x), heads);
}

/* Head-major, as the cache is. */
static void build_keys_and_values(pippin_backbone *backbone, pippin_value *x, pippin_value *out[2]) {
    pippin_builder *builder = backbone->builder;
    const pippin_layer *layer = backbone->layer;
    pippin_value *key = project(backbone, layer->modules.key, x, layer->kv_heads);
    pippin_value *value = project(backbone, layer->modules.value, x, layer->kv_heads);
    key = pippin_build_rope(builder, pippin_backbone_norm(backbone, layer->modules.key_norm, key),
                            backbone->full.rotation);
    out[PIPPIN_PORT_KEYS] = pippin_build_transpose(builder, key, swap_heads_and_tokens);
    out[PIPPIN_PORT_VALUES] = pippin_build_transpose(builder, value, swap_heads_and_tokens);
}

/* The block attends to the cache, the new rows of context and itself. The last two share one pass over k and v. */
static pippin_value *attend(pippin_backbone *backbone, pippin_value *x) {
    draft_build *build = (draft_build *)backbone;
    const pippin_layer *layer = backbone->layer;
    pippin_builder *builder = backbone->builder;
    int32_t rows = rows_of(x);
    pippin_value *query = project(backbone, layer->modules.query, x, layer->heads);
    query = pippin_backbone_norm(backbone, layer->modules.query_norm, query);
    query = pippin_build_rope(builder, query, build->block_rotation);

    pippin_value *both[] = {build->inputs[PIPPIN_PORT_CONTEXT], x}, *fresh[2], *seen[2];
    build_keys_and_values(backbone, pippin_build_concat(builder, both, PIPPIN_COUNT(both), 1), fresh);
    for (size_t i = 0; i < PIPPIN_COUNT(fresh); i++) {
        pippin_value *parts[] = {build->layer_inputs[i], fresh[i]};
        pippin_value *joined = pippin_build_concat(builder, parts, PIPPIN_COUNT(parts), 2);
        seen[i] = pippin_build_transpose(builder, joined, swap_heads_and_tokens);
        build->outputs[build->output_count++] = pippin_build_slice(builder, fresh[i], 2, 0, rows);
    }
    pippin_value *mixed =
        pippin_build_attention(builder, query, seen[PIPPIN_PORT_KEYS], seen[PIPPIN_PORT_VALUES],
                               build->layer_inputs[PIPPIN_PORT_MASK], (float)(1 / sqrt(layer->head_size)));
    mixed = pippin_build_reshape(builder, mixed, PIPPIN_SHAPE(1, rows, (int64_t)layer->heads * layer->head_size));
    return pippin_backbone_linear(backbone, layer->modules.output, mixed, backbone->config->hidden, layer->output_bias);
}

static void set_rotation(draft_build *build, int64_t rows) {
    build->backbone.full.rotation.cos = as_heads(&build->backbone, build->inputs[PIPPIN_PORT_COS], rows, 1);
    build->backbone.full.rotation.sin = as_heads(&build->backbone, build->inputs[PIPPIN_PORT_SIN], rows, 1);
}

static void build_projector(draft_build *build) {
    pippin_backbone *backbone = &build->backbone;
    pippin_value *mixed =
        pippin_backbone_linear(backbone, "fc", build->inputs[PIPPIN_PORT_TAPS], backbone->config->hidden, false);
    build->outputs[0] = pippin_backbone_norm(backbone, "hidden_norm", mixed);
}

static void build_context_layer(draft_build *build, size_t layer) {
    set_rotation(build, rows_of(build->inputs[PIPPIN_PORT_CONTEXT]));
    build->backbone.layer = &build->backbone.config->layers[layer];
    build_keys_and_values(&build->backbone, build->inputs[PIPPIN_PORT_CONTEXT], build->outputs);
}

static void build_pair(draft_build *build, const pippin_component *pair) {
    pippin_backbone *backbone = &build->backbone;
    pippin_value *x = build->inputs[PIPPIN_PORT_HIDDEN];
    int32_t rows = rows_of(x);
    set_rotation(build, (int64_t)2 * rows);
    build->block_rotation.cos = pippin_build_slice(backbone->builder, backbone->full.rotation.cos, 1, rows, 2 * rows);
    build->block_rotation.sin = pippin_build_slice(backbone->builder, backbone->full.rotation.sin, 1, rows, 2 * rows);
    for (size_t i = 0; i < pair->layer_count; i++) {
        build->layer_inputs = build->inputs + PIPPIN_PORT_LAYERS + i * PIPPIN_PORTS_A_LAYER;
        x = pippin_backbone_layer(backbone, &backbone->config->layers[pair->first_layer + i], attend, x);
    }
    bool last = pair->first_layer + pair->layer_count == (size_t)backbone->config->layer_count;
    build->outputs[build->output_count] = last ? pippin_backbone_norm(backbone, backbone->config->modules.norm, x) : x;
}

static pippin_status build_component(const pippin_backbone *backbone, const pippin_drafter_config *config,
                                     const pippin_bundle_layout *layout, size_t index, bool alone) {
    draft_build build = {.backbone = *backbone};
    pippin_builder *builder = backbone->builder;
    pippin_component component = pippin_component_at(config->outline.layers, index);
    const char *name = alone ? "main" : pippin_arena_format(&builder->graph->arena, "%s", component.name);
    builder->failed |= !name;
    builder->label = "inputs";
    pippin_build_function(builder, name, PIPPIN_CHECKPOINT_OPSET);
    PIPPIN_TRY(pippin_builder_status(builder, backbone->err));
    pippin_draft_ports inputs, outputs;
    pippin_drafter_ports(config, layout, &component, &inputs, &outputs);
    for (size_t i = 0; i < inputs.count; i++) {
        const struct pippin_draft_port *port = &inputs.items[i];
        if (!pippin_shape_is_concrete(&port->shape))
            return pippin_fail(backbone->err, PIPPIN_ERR_LIMIT, "%s: %s would have the shape %s, which is too large",
                               backbone->checkpoint->folder, port->name, pippin_shape_format(&port->shape).text);
        build.inputs[i] = pippin_build_input(builder, port->name, PIPPIN_FP16, port->shape, port->shape);
    }
    if (component.kind == PIPPIN_LAYER_PAIR)
        build_pair(&build, &component);
    else if (component.kind == PIPPIN_CONTEXT_LAYER)
        build_context_layer(&build, component.first_layer);
    else
        build_projector(&build);
    for (size_t i = 0; i < outputs.count; i++) pippin_build_output(builder, outputs.items[i].name, build.outputs[i]);
    return pippin_backbone_status(&build.backbone);
}

static pippin_status build_components(const pippin_backbone *backbone, const pippin_drafter_config *config,
                                      const pippin_bundle_layout *layout, size_t component) {
    if (component != PIPPIN_ALL_COMPONENTS) return build_component(backbone, config, layout, component, true);
    for (size_t i = 0; i < pippin_component_count(config->outline.layers); i++)
        PIPPIN_TRY(build_component(backbone, config, layout, i, false));
    return pippin_checkpoint_check_all_used(backbone->checkpoint, backbone->err);
}

pippin_status pippin_drafter_read(const char *folder, const pippin_drafter_config *config,
                                  const pippin_bundle_layout *layout, pippin_quantize quantize, size_t component,
                                  pippin_graph **out, pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_checkpoint checkpoint;
    pippin_status status = pippin_checkpoint_open(&checkpoint, folder, err);
    if (status == PIPPIN_OK) status = pippin_checkpoint_map(&checkpoint, *out, NULL, err);
    pippin_backbone backbone =
        pippin_backbone_of(&(pippin_builder){.graph = *out}, &checkpoint, &config->model, quantize, err);
    backbone.prefix = "";
    if (status == PIPPIN_OK) status = build_components(&backbone, config, layout, component);
    return pippin_checkpoint_finish(&checkpoint, status, out);
}
