/* From a DFlash checkpoint to a bundle. */
#include "base/file.h"
#include "drafters/dflash.h"
#include "tasks/convert/conversion.h"

static bool accepts(const char *source) {
    bool found;
    return pippin_find_dflash(source, &found, NULL) == PIPPIN_OK && found;
}

static int32_t or_default(size_t value, int32_t fallback) {
    return value ? (int32_t)pippin_min(value, INT32_MAX) : fallback;
}

static pippin_status choose_layout(const pippin_convert_options *options, pippin_bundle_layout *layout,
                                   pippin_error *err) {
    if (options->stateless || options->int8_table || options->max_context_length || options->max_query_length ||
        options->calibrate_self || options->calibration_file || options->functions)
        return pippin_fail(
            err, PIPPIN_ERR_ARGUMENT,
            "a drafter takes no context or query length, functions, calibration, table or statelessness");
    if (options->max_kl != 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "a drafter changes no token, so it takes no limit on the KL divergence");
    *layout = PIPPIN_BUNDLE_LAYOUT_INIT;
    layout->block = or_default(options->block_size, layout->block);
    layout->sink = options->no_sink ? 0 : or_default(options->sink, layout->sink);
    layout->window = or_default(options->window, layout->window);
    return pippin_bundle_layout_check(layout, err);
}

static pippin_status choose_weights(const pippin_convert_options *options, pippin_quantize *quantize,
                                    unsigned *lut_bits, pippin_error *err) {
    if (options->lut_bits && options->lut_bits != 4 && options->lut_bits != 6 && options->lut_bits != 8)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a palette has 4, 6 or 8 bits, not %zu", options->lut_bits);
    if (options->lut_bits && options->quantize)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "palette bits and a quantisation exclude each other");
    *quantize = options->quantize ? options->quantize : PIPPIN_QUANTIZE_FP16;
    for (pippin_quantize format = PIPPIN_QUANTIZE_LUT4; format <= PIPPIN_QUANTIZE_LUT8; format++)
        if (options->lut_bits == pippin_palette_bits(format)) *quantize = format;
    *lut_bits = pippin_has_block_scales(*quantize) ? 0 : pippin_palette_bits(*quantize);
    return PIPPIN_OK;
}

static pippin_status write_component(pippin_conversion *conversion, pippin_graph *graph, const char *folder,
                                     const pippin_component *component, pippin_sha256 *hash) {
    const char *path = pippin_arena_format(&conversion->arena, "%s/%s", folder, component->artifact);
    if (!path) return pippin_fail_nomem(conversion->err);
    pippin_json_begin_object(&conversion->report, NULL);
    pippin_json_put_string(&conversion->report, "name", component->name);
    PIPPIN_TRY(pippin_conversion_write_package(conversion, graph, component->artifact));
    pippin_json_end_object(&conversion->report);
    return pippin_package_hash(path, hash, conversion->err);
}

static pippin_status write_manifest(pippin_conversion *conversion, const pippin_bundle_description *bundle) {
    const char *name = pippin_arena_format(&conversion->arena, "%s/%s", conversion->name, PIPPIN_BUNDLE_MANIFEST);
    if (!name || !bundle->target) return pippin_fail_nomem(conversion->err);
    pippin_buffer text = {0};
    pippin_bundle_write_manifest(bundle, &text);
    return pippin_release_add_text(&conversion->release, name, &text, conversion->err);
}

/* `source` holds all components at once, which has shown that every tensor is there and is used. */
static pippin_status write_bundle(pippin_conversion *conversion, const pippin_components *source) {
    pippin_error *err = conversion->err;
    const pippin_drafter_config *config = &source->config;
    pippin_sha256 hashes[PIPPIN_BUNDLE_MAX_COMPONENTS];
    pippin_bundle_description bundle = {
        .target = pippin_arena_format(&conversion->arena, "the target of %s", conversion->source_name),
        .outline = &config->outline,
        .rope_theta = config->model.rope.theta,
        .hashes = hashes,
        .source_config = source->config_json};
    pippin_quantize quantize;
    PIPPIN_TRY(choose_layout(&conversion->options, &bundle.layout, err));
    PIPPIN_TRY(choose_weights(&conversion->options, &quantize, &bundle.lut_bits, err));

    const char *folder = conversion->release.path;
    PIPPIN_TRY(pippin_release_check(&conversion->release, err));
    pippin_json_put_string(&conversion->report, "bundle", conversion->name);
    pippin_json_begin_array(&conversion->report, "components");
    for (size_t i = 0; i < source->count; i++) {
        pippin_graph *graph;
        PIPPIN_TRY(pippin_drafter_read(conversion->source, config, &bundle.layout, quantize, i, &graph, err));
        pippin_status status = write_component(conversion, graph, folder, &source->parts[i].component, &hashes[i]);
        pippin_graph_destroy(graph);
        PIPPIN_TRY(status);
    }
    pippin_json_end_array(&conversion->report);
    return write_manifest(conversion, &bundle);
}

static pippin_status convert(pippin_conversion *conversion) {
    if (pippin_ends_with(conversion->name, ".mlpackage"))
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "%s: a drafter becomes a folder of packages, whose name does not end in .mlpackage",
                           conversion->name);
    pippin_components source = {0};
    pippin_status status =
        pippin_components_from_checkpoint(&source, conversion->source, 0, false, PIPPIN_QUANTIZE_NONE, conversion->err);
    if (status == PIPPIN_OK) status = pippin_drafter_check_bundled(&source.config, conversion->source, conversion->err);
    if (status == PIPPIN_OK) status = write_bundle(conversion, &source);
    pippin_components_free(&source);
    return status;
}

const pippin_source_kind pippin_drafter_source = {
    .name = "drafter", .accepts = accepts, .bundle = true, .convert = convert};
