#include "formats/bundle.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"

enum { FORMAT_VERSION = 3, IO_CONTRACT = 1 };
#define HASH_SCHEME "path+content"

static const char *const layer_types[] = {"full_attention", "sliding_attention"};
/* No published bundle has shown what its manifest is called. */
static const char *const manifest_names[] = {PIPPIN_BUNDLE_MANIFEST, "dflash-manifest.json", "manifest.json"};

pippin_component pippin_component_at(size_t layers, size_t index) {
    pippin_component part = {.kind = index < pippin_first_pair(layers) ? pippin_min(index, PIPPIN_CONTEXT_LAYER)
                                                                       : PIPPIN_LAYER_PAIR};
    if (part.kind == PIPPIN_LAYER_PAIR) {
        part.first_layer = 2 * (index - pippin_first_pair(layers));
        part.layer_count = pippin_min(layers - part.first_layer, 2);
        snprintf(part.name, sizeof part.name, "layer_pair_%zu", part.first_layer / 2);
    } else if (part.kind == PIPPIN_CONTEXT_LAYER) {
        part.first_layer = index - PIPPIN_CONTEXT_LAYER;
        part.layer_count = 1;
        snprintf(part.name, sizeof part.name, "context_layer_%zu", part.first_layer);
    } else {
        snprintf(part.name, sizeof part.name, "%sprojector", part.kind == PIPPIN_PROJECTOR ? "" : "context_");
    }
    snprintf(part.artifact, sizeof part.artifact, "dflash_%s.mlpackage", part.name);
    return part;
}

static pippin_status check_range(const char *name, int64_t value, int64_t low, int64_t high, pippin_error *err) {
    if (value >= low && value <= high) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s is %lld, but must be from %lld to %lld", name, (long long)value,
                       (long long)low, (long long)high);
}

pippin_status pippin_bundle_layout_check(const pippin_bundle_layout *layout, pippin_error *err) {
    PIPPIN_TRY(check_range("the block size", layout->block, 2, PIPPIN_BUNDLE_MAX_BLOCK, err));
    PIPPIN_TRY(check_range("context_update_block_size", layout->update, 1, PIPPIN_BUNDLE_MAX_UPDATE, err));
    PIPPIN_TRY(check_range("the sink", layout->sink, 0, PIPPIN_BUNDLE_MAX_CACHE - 1, err));
    return check_range("the window", layout->window, 1, PIPPIN_BUNDLE_MAX_CACHE - layout->sink, err);
}

pippin_status pippin_outline_read_taps(const pippin_json *list, int lowest, pippin_drafter_outline *outline,
                                       pippin_error *err) {
    if (!pippin_json_is(list, PIPPIN_JSON_ARRAY))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "target_layer_ids is %s", list ? "not a list" : "missing");
    PIPPIN_TRY(check_range("the number of target_layer_ids", (int64_t)list->count, 1, PIPPIN_BUNDLE_MAX_TAPS, err));
    outline->tap_count = list->count;
    for (size_t i = 0; i < list->count; i++) {
        int64_t layer;
        if (!pippin_json_int(&list->items[i], &layer) || layer < lowest || layer > INT16_MAX)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "item %zu of target_layer_ids is not a layer's number", i);
        outline->taps[i] = (int32_t)layer;
    }
    return PIPPIN_OK;
}

static pippin_status read_layer_type(const pippin_json *type, size_t layer, pippin_drafter_outline *outline,
                                     pippin_error *err) {
    const char *name = pippin_json_string(type);
    outline->sliding[layer] = name && !strcmp(name, layer_types[true]);
    if (name && !strcmp(name, layer_types[outline->sliding[layer]])) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the type of layer %zu is neither %s nor %s", layer, layer_types[false],
                       layer_types[true]);
}

bool pippin_holds_bundle(const char *path) {
    return pippin_folder_has(path, manifest_names[0]) || pippin_folder_has(path, manifest_names[1]) ||
           pippin_folder_has(path, pippin_component_at(1, PIPPIN_PROJECTOR).artifact);
}

static pippin_status read_int(const pippin_json *object, const char *key, int32_t *out, pippin_error *err) {
    int64_t value;
    if (!pippin_json_int(pippin_json_get(object, key), &value))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s is missing, or not an integer", key);
    PIPPIN_TRY(check_range(key, value, 0, INT32_MAX, err));
    *out = (int32_t)value;
    return PIPPIN_OK;
}

static pippin_status check_version(const pippin_json *manifest, const char *key, int32_t known, pippin_error *err) {
    int32_t version;
    PIPPIN_TRY(read_int(manifest, key, &version, err));
    if (version == known) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s is %d; only %d is supported", key, version, known);
}

static pippin_status read_layout(const pippin_json *manifest, pippin_bundle_layout *layout, pippin_error *err) {
    const pippin_json *cache = pippin_json_get(manifest, "cache");
    int32_t slots;
    PIPPIN_TRY(read_int(manifest, "block_size", &layout->block, err));
    PIPPIN_TRY(read_int(manifest, "context_update_block_size", &layout->update, err));
    PIPPIN_TRY(read_int(cache, "sink", &layout->sink, err));
    PIPPIN_TRY(read_int(cache, "window", &layout->window, err));
    PIPPIN_TRY(read_int(cache, "state_length", &slots, err));
    PIPPIN_TRY(pippin_bundle_layout_check(layout, err));
    if (slots == layout->sink + layout->window) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "state_length is %d, not the sink and the window together", slots);
}

static bool has_text(const pippin_json *value, const char *text) {
    return pippin_json_string(value) && !strcmp(value->text, text);
}

static pippin_status read_layer_types(const pippin_json *entry, const pippin_component *part,
                                      pippin_drafter_outline *outline, pippin_error *err) {
    if (part->kind == PIPPIN_CONTEXT_LAYER)
        return read_layer_type(pippin_json_get(entry, "layer_type"), part->first_layer, outline, err);
    const pippin_json *types = pippin_json_get(entry, "layer_types");
    for (size_t i = 0; i < part->layer_count; i++)
        if (!pippin_json_is(types, PIPPIN_JSON_ARRAY) || types->count != part->layer_count ||
            !has_text(&types->items[i], layer_types[outline->sliding[part->first_layer + i]]))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the layer_types of %s are not those of its context layers",
                               part->name);
    return PIPPIN_OK;
}

static pippin_status read_components(pippin_arena *arena, const char *folder, pippin_bundle *bundle,
                                     pippin_error *err) {
    const pippin_json *list = pippin_json_get(bundle->manifest, "components");
    size_t count = pippin_json_is(list, PIPPIN_JSON_ARRAY) ? list->count : 0, layers = 1;
    while (layers < PIPPIN_BUNDLE_MAX_LAYERS && pippin_component_count(layers) < count) layers++;
    if (pippin_component_count(layers) != count)
        return pippin_fail(err, PIPPIN_ERR_FORMAT,
                           "%zu components are not two projectors, up to %d context layers and their pairs", count,
                           PIPPIN_BUNDLE_MAX_LAYERS);
    bundle->outline.layers = layers;
    for (size_t i = 0; i < count; i++) {
        const pippin_json *entry = &list->items[i];
        pippin_component part = pippin_component_at(layers, i);
        const char *artifact = pippin_json_string(pippin_json_get(entry, "artifact"));
        const char *hash = pippin_json_string(pippin_json_get(entry, "sha256"));
        if (!has_text(pippin_json_get(entry, "name"), part.name))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "component %zu is not named %s", i, part.name);
        if (!artifact || !pippin_path_stays_inside(artifact))
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the artifact of %s is no path inside the bundle", part.name);
        if (!hash || strspn(hash, "0123456789abcdef") != sizeof(pippin_sha256) - 1 || hash[sizeof(pippin_sha256) - 1])
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the sha256 of %s is not 64 lower-case hex digits", part.name);
        PIPPIN_TRY(read_layer_types(entry, &part, &bundle->outline, err));
        bundle->packages[i].sha256 = hash;
        bundle->packages[i].path = pippin_arena_format(arena, "%s/%s", folder, artifact);
        if (!bundle->packages[i].path) return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

static pippin_status read_manifest(pippin_arena *arena, const char *folder, pippin_bundle *bundle, pippin_error *err) {
    const pippin_json *manifest = bundle->manifest;
    PIPPIN_TRY(check_version(manifest, "format_version", FORMAT_VERSION, err));
    if (pippin_json_get(manifest, "io_contract")) PIPPIN_TRY(check_version(manifest, "io_contract", IO_CONTRACT, err));
    PIPPIN_TRY(read_layout(manifest, &bundle->layout, err));
    PIPPIN_TRY(pippin_outline_read_taps(pippin_json_get(manifest, "target_layer_ids"), 0, &bundle->outline, err));
    if (!pippin_json_number(pippin_json_get(manifest, "rope_theta"), &bundle->rope_theta))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "rope_theta is missing, or not a number");
    bundle->own_hashes = has_text(pippin_json_get(manifest, "sha256_scheme"), HASH_SCHEME);
    return read_components(arena, folder, bundle, err);
}

pippin_status pippin_bundle_read(pippin_arena *arena, const char *folder, pippin_bundle *out, pippin_error *err) {
    const char *name = manifest_names[0];
    for (size_t i = PIPPIN_COUNT(manifest_names); i--;)
        if (pippin_folder_has(folder, manifest_names[i])) name = manifest_names[i];
    *out = (pippin_bundle){pippin_arena_format(arena, "%s/%s", folder, name)};
    if (!out->manifest_path) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_json_read_file(arena, out->manifest_path, &out->manifest, err));
    pippin_status status = read_manifest(arena, folder, out, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", out->manifest_path);
}

static void put_component(pippin_json_writer *json, const pippin_bundle_description *bundle, size_t index) {
    pippin_component part = pippin_component_at(bundle->outline->layers, index);
    const bool *sliding = bundle->outline->sliding + part.first_layer;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "name", part.name);
    if (part.kind == PIPPIN_CONTEXT_LAYER) pippin_json_put_string(json, "layer_type", layer_types[*sliding]);
    if (part.kind == PIPPIN_LAYER_PAIR) {
        pippin_json_begin_array(json, "layer_types");
        for (size_t i = 0; i < part.layer_count; i++) pippin_json_put_string(json, NULL, layer_types[sliding[i]]);
        pippin_json_end_array(json);
    }
    pippin_json_put_string(json, "artifact", part.artifact);
    pippin_json_put_string(json, "sha256", bundle->hashes[index].hex);
    pippin_json_end_object(json);
}

void pippin_bundle_write_manifest(const pippin_bundle_description *bundle, pippin_buffer *out) {
    pippin_json_writer *json = &(pippin_json_writer){.out = out, .indent = 2};
    pippin_json_begin_object(json, NULL);
    pippin_json_put_int(json, "format_version", FORMAT_VERSION);
    pippin_json_put_string(json, "source_architecture", "DFlashDraftModel");
    pippin_json_put_string(json, "target_architecture", bundle->target);
    pippin_json_put_string(json, "minimum_macos", "15.0");
    pippin_json_put_string(json, "preferred_compute_units", "cpuAndNeuralEngine");
    pippin_json_put_int(json, "block_size", bundle->layout.block);
    pippin_json_put_int(json, "context_update_block_size", bundle->layout.update);
    pippin_json_begin_object(json, "cache");
    pippin_json_put_int(json, "sink", bundle->layout.sink);
    pippin_json_put_int(json, "window", bundle->layout.window);
    pippin_json_put_int(json, "state_length", (int64_t)bundle->layout.sink + bundle->layout.window);
    pippin_json_end_object(json);
    pippin_json_begin_array(json, "target_layer_ids");
    for (size_t i = 0; i < bundle->outline->tap_count; i++) pippin_json_put_int(json, NULL, bundle->outline->taps[i]);
    pippin_json_end_array(json);
    pippin_json_put_float(json, "rope_theta", bundle->rope_theta);
    pippin_json_put_int(json, "lut_bits", bundle->lut_bits);
    pippin_json_begin_array(json, "components");
    for (size_t i = 0; i < pippin_component_count(bundle->outline->layers); i++) put_component(json, bundle, i);
    pippin_json_end_array(json);
    pippin_json_put_string(json, "sha256_scheme", HASH_SCHEME);
    pippin_json_put_int(json, "io_contract", IO_CONTRACT);
    pippin_json_put_value(json, "source_config", bundle->source_config);
    pippin_json_end_object(json);
    pippin_buffer_add_byte(out, '\n');
}
