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
    const pippin_drafter_config *config;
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

static pippin_value *gated_mlp(pippin_backbone *backbone, pippin_value *x) {
    const pippin_layer *layer = backbone->layer;
    int64_t hidden = backbone->config->hidden;
    pippin_value *gate = pippin_backbone_matrix(backbone, layer->modules.gate, layer->mlp_width, hidden);
    pippin_value *up = pippin_backbone_matrix(backbone, layer->modules.up, layer->mlp_width, hidden);
    pippin_value *down = pippin_backbone_matrix(backbone, layer->modules.down, hidden, layer->mlp_width);
    return pippin_build_gated_mlp(backbone->builder, x, gate, up, down, NULL);
}

/* A causal convolution along the block. For each tap from `first` on, a row's kernel is one of `base`, [taps, groups,
 * group], plus a number for each group from its own row of `dynamic`, [1, rows, taps, groups]. */
static pippin_value *convolve(draft_build *build, pippin_value *x, pippin_value *base, pippin_value *dynamic,
                              int32_t first) {
    pippin_builder *builder = build->backbone.builder;
    int32_t rows = rows_of(x), width = build->config->model.hidden, group = build->config->convolution.group;
    pippin_value *sum = NULL, *earlier = pippin_build_reshape(builder, x, PIPPIN_SHAPE(1, rows, width / group, group));
    pippin_value *zeros =
        pippin_build_constant(builder, (pippin_type){PIPPIN_FP16, PIPPIN_SHAPE(1, 1, width / group, group)},
                              pippin_arena_new(&builder->graph->arena, uint16_t, width));
    for (int32_t tap = first; tap < first + build->config->convolution.taps; tap++) {
        pippin_value *own = pippin_build_slice(builder, dynamic, 2, tap, tap + 1);
        own = pippin_build_reshape(builder, own, PIPPIN_SHAPE(1, rows, width / group, 1));
        pippin_value *kernel =
            pippin_build_binary(builder, "add", own, pippin_build_slice(builder, base, 0, tap, tap + 1));
        pippin_value *term = pippin_build_binary(builder, "mul", earlier, kernel);
        sum = sum ? pippin_build_binary(builder, "add", sum, term) : term;
        pippin_value *parts[] = {zeros, pippin_build_slice(builder, earlier, 1, 0, rows - 1)};
        earlier = pippin_build_concat(builder, parts, PIPPIN_COUNT(parts), 1);
    }
    return pippin_build_reshape(builder, sum, PIPPIN_SHAPE(1, rows, width));
}

/* Half a layer of DFlash 2: the normed stream gives the kernels of a convolution before the mixer, and of one after. */
static pippin_value *add_convolved(draft_build *build, const char *norm, const char *module, const char *projection,
                                   pippin_mixer *mixer, pippin_value *x) {
    pippin_backbone *backbone = &build->backbone;
    int32_t taps = build->config->convolution.taps;
    int64_t width = build->config->model.hidden, group = build->config->convolution.group, both = (int64_t)2 * taps;
    pippin_value *normed = pippin_backbone_norm(backbone, norm, x);
    pippin_value *dynamic = pippin_backbone_linear(backbone, projection, normed, both * (width / group), false);
    pippin_value *base = pippin_backbone_tensor(backbone, module, "base_kernel", PIPPIN_SHAPE(2, taps, width));
    dynamic = pippin_build_reshape(backbone->builder, dynamic, PIPPIN_SHAPE(1, rows_of(x), both, width / group));
    base = pippin_build_reshape(backbone->builder, base, PIPPIN_SHAPE(both, width / group, group));
    pippin_value *change = mixer(backbone, convolve(build, normed, base, dynamic, 0));
    return pippin_build_binary(backbone->builder, "add", x, convolve(build, change, base, dynamic, taps));
}

static pippin_value *build_layer(draft_build *build, const pippin_layer *layer, pippin_value *x) {
    if (!build->config->convolution.taps) return pippin_backbone_layer(&build->backbone, layer, attend, x);
    build->backbone.layer = layer;
    x = add_convolved(build, layer->modules.mixer_norm, "attention_conv", "attention_conv.kernel_projection", attend,
                      x);
    x = add_convolved(build, layer->modules.mlp_norm, "mlp_conv", "mlp_conv.kernel_projection", gated_mlp, x);
    build->backbone.layer = NULL;
    return x;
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
        x = build_layer(build, &backbone->config->layers[pair->first_layer + i], x);
    }
    bool last = pair->first_layer + pair->layer_count == (size_t)backbone->config->layer_count;
    build->outputs[build->output_count] = last ? pippin_backbone_norm(backbone, backbone->config->modules.norm, x) : x;
}

static pippin_status build_component(const pippin_backbone *backbone, const pippin_drafter_config *config,
                                     const pippin_bundle_layout *layout, size_t index, bool alone) {
    draft_build build = {.backbone = *backbone, .config = config};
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

/* DFlash 2's are published without ".weight". */
static pippin_value *codebook(pippin_backbone *backbone, const char *module, int64_t rank) {
    bool bare = pippin_checkpoint_has(backbone->checkpoint, module);
    return pippin_backbone_tensor(backbone, module, bare ? NULL : "weight",
                                  PIPPIN_SHAPE(backbone->config->vocabulary, rank));
}

static void build_selector(pippin_backbone *backbone, const pippin_drafter_config *config) {
    static const char *const codebooks[][2] = {
        [PIPPIN_DFLASH2] = {"candidate_selector.predecessor_codebook", "candidate_selector.successor_codebook"},
        [PIPPIN_DSPARK] = {"markov_head.markov_w1", "markov_head.markov_w2"}};
    pippin_builder *builder = backbone->builder;
    pippin_build_function(builder, "selector", PIPPIN_CHECKPOINT_OPSET);
    if (builder->failed) return;
    pippin_shape one = PIPPIN_SHAPE(1, 1), row = PIPPIN_SHAPE(1, 1, config->model.hidden);
    pippin_value *previous = pippin_build_input(builder, "previous", PIPPIN_INT32, one, one), *code = NULL;
    pippin_value *hidden = pippin_build_input(builder, "row", PIPPIN_FP16, row, row);
    pippin_value *panels = pippin_build_input(builder, "panels", PIPPIN_INT32, PIPPIN_SHAPE(1),
                                              PIPPIN_SHAPE((int64_t)config->model.vocabulary + 1));
    if (config->rank) {
        code =
            pippin_build_gather(builder, codebook(backbone, codebooks[config->family][0], config->rank), previous, 0);
        if (code) code->type.dtype = PIPPIN_FP16; /* Whatever type the table is stored in. */
        if (config->family == PIPPIN_DFLASH2)
            code = pippin_build_binary(
                builder, "mul", code,
                pippin_backbone_linear(backbone, "candidate_selector.hidden_projection", hidden, config->rank, false));
        pippin_value *successors = codebook(backbone, codebooks[config->family][1], config->rank);
        pippin_build_output(builder, "bias", pippin_build_panel_linear(builder, code, successors, panels));
    }
    if (!config->confidence) return;
    if (config->confidence_sees_previous)
        hidden = pippin_build_concat(builder, (pippin_value *[]){hidden, code}, 2, -1);
    pippin_value *score = pippin_backbone_linear(backbone, "confidence_head.proj", hidden, 1, true);
    pippin_build_output(builder, "confidence", pippin_build_unary(builder, "sigmoid", score));
}

static pippin_status build_whole(pippin_backbone *backbone, const pippin_drafter_config *config,
                                 const pippin_bundle_layout *layout, pippin_whole_drafter *out) {
    size_t count = pippin_component_count(config->outline.layers);
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(build_component(backbone, config, layout, i, false));
    if (config->rank || config->confidence) build_selector(backbone, config);
    const pippin_model_config *model = &config->model;
    if (pippin_checkpoint_has(backbone->checkpoint, "lm_head.weight") && config->family == PIPPIN_DSPARK) {
        out->table = pippin_backbone_matrix(backbone, model->modules.embedding, model->vocabulary, model->hidden);
        out->head = pippin_backbone_matrix(backbone, model->modules.head, model->vocabulary, model->hidden);
    }
    PIPPIN_TRY(pippin_backbone_status(backbone));
    out->selector = pippin_graph_function(out->graph, "selector");
    return pippin_checkpoint_check_all_used(backbone->checkpoint, backbone->err);
}

/* The caller finishes the backbone's checkpoint whatever the result. */
static pippin_status begin_reading(pippin_backbone *backbone, const char *folder, bool random_weights) {
    pippin_checkpoint *checkpoint = backbone->checkpoint;
    pippin_graph *graph = backbone->builder->graph;
    PIPPIN_TRY(random_weights ? pippin_checkpoint_open_random(checkpoint, folder, graph, backbone->err)
                              : pippin_checkpoint_open(checkpoint, folder, backbone->err));
    PIPPIN_TRY(pippin_checkpoint_map(checkpoint, graph, NULL, backbone->err));
    *backbone = pippin_backbone_of(backbone->builder, checkpoint, backbone->config, backbone->quantize, backbone->err);
    backbone->prefix = "";
    return PIPPIN_OK;
}

pippin_status pippin_drafter_read(const char *folder, const pippin_drafter_config *config,
                                  const pippin_bundle_layout *layout, pippin_quantize quantize, size_t component,
                                  pippin_graph **out, pippin_error *err) {
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_backbone backbone = {.builder = &(pippin_builder){.graph = *out},
                                .checkpoint = &(pippin_checkpoint){0},
                                .config = &config->model,
                                .quantize = quantize,
                                .err = err};
    pippin_status status = begin_reading(&backbone, folder, false);
    if (status == PIPPIN_OK) status = build_component(&backbone, config, layout, component, true);
    return pippin_checkpoint_finish(backbone.checkpoint, status, out);
}

pippin_status pippin_drafter_read_whole(const char *folder, const pippin_drafter_config *config,
                                        const pippin_bundle_layout *layout, bool random_weights,
                                        pippin_quantize quantize, pippin_whole_drafter *out, pippin_error *err) {
    *out = (pippin_whole_drafter){0};
    PIPPIN_TRY(pippin_graph_create(&out->graph, err));
    pippin_backbone backbone = {.builder = &(pippin_builder){.graph = out->graph},
                                .checkpoint = &(pippin_checkpoint){0},
                                .config = &config->model,
                                .quantize = random_weights ? quantize : PIPPIN_QUANTIZE_NONE,
                                .err = err};
    pippin_status status = begin_reading(&backbone, folder, random_weights);
    if (status == PIPPIN_OK) status = build_whole(&backbone, config, layout, out);
    return pippin_checkpoint_finish(backbone.checkpoint, status, &out->graph);
}
