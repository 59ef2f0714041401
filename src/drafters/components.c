#include "drafters/components.h"

#include <string.h>

#include "base/file.h"
#include "conventions/packages.h"

enum { LARGEST_DEFAULT_BLOCK = 8 }; /* Every row is computed, and on a CPU further ones cost more than they yield. */

static bool bind_ports(const pippin_draft_ports *ports, const pippin_features *features, size_t *places) {
    for (size_t i = 0; i < ports->count; i++) {
        const pippin_feature *feature = pippin_features_find(features, ports->items[i].name);
        if (!feature || !pippin_dtype_is_float(feature->value->type.dtype) ||
            !pippin_shape_equal(&feature->value->type.shape, &ports->items[i].shape))
            return false;
        places[i] = (size_t)(feature - features->items);
    }
    return true;
}

static void list_features(pippin_buffer *out, const char *title, const pippin_features *features) {
    for (size_t i = 0; i < features->count; i++)
        pippin_buffer_format(out, "%s%s %s", i ? ", " : title, features->items[i].name,
                             pippin_shape_format(&features->items[i].value->type.shape).text);
}

static void list_ports(pippin_buffer *out, const char *title, const pippin_draft_ports *ports) {
    for (size_t i = 0; i < ports->count; i++)
        pippin_buffer_format(out, "%s%s %s", i ? ", " : title, ports->items[i].name,
                             pippin_shape_format(&ports->items[i].shape).text);
}

static pippin_status refuse(const pippin_draft_part *part, const char *path, const char *reason, pippin_error *err) {
    pippin_buffer lists = {0};
    list_features(&lists, "; found inputs ", &part->function->inputs);
    list_features(&lists, "; states ", &part->function->states);
    list_features(&lists, "; outputs ", &part->function->outputs);
    list_ports(&lists, "; expected inputs ", &part->inputs);
    list_ports(&lists, "; outputs ", &part->outputs);
    pippin_error_set(err, "%s: cannot be bound%s%s", path, reason, pippin_buffer_text(&lists));
    pippin_buffer_free(&lists);
    return PIPPIN_ERR_UNSUPPORTED;
}

static pippin_status bind_part(pippin_components *components, size_t index, const char *path, pippin_error *err) {
    pippin_draft_part *part = &components->parts[index];
    const pippin_function *function = part->function;
    part->component = pippin_component_at(components->config.outline.layers, index);
    pippin_drafter_ports(&components->config, &components->layout, &part->component, &part->inputs, &part->outputs);
    if (function->inputs.count == part->inputs.count && !function->states.count &&
        bind_ports(&part->inputs, &function->inputs, part->input_at) &&
        bind_ports(&part->outputs, &function->outputs, part->output_at))
        return PIPPIN_OK;
    return refuse(part, path, "", err);
}

static pippin_status make_parts(pippin_components *components, size_t layers, pippin_error *err) {
    components->parts = pippin_arena_new(&components->arena, pippin_draft_part, pippin_component_count(layers));
    if (!components->parts) return pippin_fail_nomem(err);
    components->count = pippin_component_count(layers);
    return PIPPIN_OK;
}

static pippin_status read_config_file(pippin_components *components, const char *path, pippin_error *err) {
    PIPPIN_TRY(pippin_json_read_file(&components->arena, path, &components->config_json, err));
    return pippin_drafter_config_read(&components->arena, components->config_json, path, &components->config, err);
}

pippin_status pippin_components_from_checkpoint(pippin_components *components, const char *folder, size_t block,
                                                bool random_weights, pippin_quantize quantize, pippin_error *err) {
    const char *path = pippin_arena_format(&components->arena, "%s/config.json", folder);
    if (!path) return pippin_fail_nomem(err);
    PIPPIN_TRY(read_config_file(components, path, err));
    const pippin_drafter_config *config = &components->config;
    components->layout = PIPPIN_BUNDLE_LAYOUT_INIT;
    components->layout.block =
        (int32_t)(block ? pippin_max(block, 2) : pippin_min(config->block, LARGEST_DEFAULT_BLOCK));
    PIPPIN_TRY(make_parts(components, config->outline.layers, err));
    PIPPIN_TRY(pippin_drafter_read_whole(folder, config, &components->layout, random_weights, quantize,
                                         &components->whole, err));
    components->parts->graph = components->whole.graph;
    for (size_t i = 0; i < components->count; i++) {
        components->parts[i].graph = components->parts->graph;
        components->parts[i].function = &components->parts->graph->functions[i];
        PIPPIN_TRY(bind_part(components, i, folder, err));
    }
    return PIPPIN_OK;
}

/* The format leaves the mask token and the sliding window to the host. We add the config to the manifest; another
 * exporter's bundle may have it beside that. */
static pippin_status read_bundle_config(pippin_components *components, const pippin_bundle *bundle, size_t shown,
                                        pippin_error *err) {
    const pippin_json *json = components->config_json = pippin_json_get(bundle->manifest, "source_config");
    if (json)
        return pippin_drafter_config_read(&components->arena, json, bundle->manifest_path, &components->config, err);
    const char *folder = pippin_arena_parent(&components->arena, bundle->manifest_path);
    const char *path = folder ? pippin_arena_format(&components->arena, "%s/config.json", folder) : NULL;
    if (!path) return pippin_fail_nomem(err);
    if (pippin_is_file(path)) return read_config_file(components, path, err);
    return refuse(&components->parts[shown], bundle->packages[shown].path,
                  " without the drafter's config.json beside the manifest, for the mask token", err);
}

/* Exporters differ on the default of head_dim, so a package shows which one was meant. */
static void adopt_head_size(pippin_components *components, const pippin_function *function) {
    const pippin_feature *angles = pippin_features_find(&function->inputs, "cos");
    if (!angles || pippin_json_is_set(pippin_json_get(components->config_json, "head_dim"))) return;
    const pippin_shape *shape = &angles->value->type.shape;
    int64_t size = shape->rank == 2 ? shape->dims[1] : 0;
    if (size <= 0 || size > PIPPIN_MAX_HEAD_SIZE || size % 2) return;
    pippin_model_config *model = &components->config.model;
    for (int32_t i = 0; i < model->layer_count; i++) model->layers[i].head_size = model->rope.size = (int32_t)size;
}

static const char *first_difference(const pippin_drafter_config *config, const pippin_bundle *bundle) {
    const pippin_drafter_outline *a = &config->outline, *b = &bundle->outline;
    /* The host makes the masks, so the packages suit derived layer types whatever the manifest took them for. */
    bool other_types = config->lists_layer_types && memcmp(a->sliding, b->sliding, sizeof a->sliding) != 0;
    if (a->layers != b->layers || other_types) return "the layers";
    if (a->tap_count != b->tap_count || memcmp(a->taps, b->taps, sizeof a->taps) != 0) return "target_layer_ids";
    return config->model.rope.theta != bundle->rope_theta ? "rope_theta" : NULL;
}

pippin_status pippin_components_from_bundle(pippin_components *components, const pippin_bundle *bundle, size_t only,
                                            pippin_error *err) {
    components->layout = bundle->layout;
    PIPPIN_TRY(make_parts(components, bundle->outline.layers, err));
    size_t begin = only == PIPPIN_ALL_COMPONENTS ? 0 : only,
           end = only == PIPPIN_ALL_COMPONENTS ? components->count : only + 1;
    for (size_t i = begin; i < end; i++) {
        pippin_draft_part *part = &components->parts[i];
        PIPPIN_TRY(pippin_packages_read(bundle->packages[i].path, NULL, &part->graph, err));
        part->function = pippin_graph_function(part->graph, NULL);
    }
    PIPPIN_TRY(read_bundle_config(components, bundle, begin, err));
    PIPPIN_TRY(pippin_drafter_check_bundled(&components->config, bundle->manifest_path, err));
    for (size_t i = begin; i < end; i++) adopt_head_size(components, components->parts[i].function);
    const char *difference = first_difference(&components->config, bundle);
    if (difference)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: disagrees with the drafter's config on %s",
                           bundle->manifest_path, difference);
    for (size_t i = begin; i < end; i++) PIPPIN_TRY(bind_part(components, i, bundle->packages[i].path, err));
    return PIPPIN_OK;
}

void pippin_components_free(pippin_components *components) {
    for (size_t i = components->count; i--;)
        if (!i || components->parts[i].graph != components->parts->graph)
            pippin_graph_destroy(components->parts[i].graph);
    pippin_arena_free(&components->arena);
}
