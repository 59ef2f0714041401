#include "drafters/dflash.h"

#include "base/file.h"
#include "decoder/taps.h"
#include "runtime/engine.h"

static pippin_status read_components(pippin_components *components, const pippin_model_options *options,
                                     pippin_error *err) {
    const char *path = options->draft;
    if (!pippin_is_folder(path))
        return pippin_fail(err, PIPPIN_ERR_IO, "%s: is neither \"lookup\" nor a drafter's folder", path);
    if (!pippin_holds_bundle(path))
        return pippin_components_from_checkpoint(components, path, options->draft_block, options->quantize, err);
    pippin_bundle bundle;
    PIPPIN_TRY(pippin_bundle_read(&components->arena, path, &bundle, err));
    if (options->draft_block > (size_t)bundle.layout.block)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%s: a draft block of %zu was asked for, but it was built for %d",
                           path, options->draft_block, bundle.layout.block);
    return pippin_components_from_bundle(components, &bundle, PIPPIN_ALL_COMPONENTS, err);
}

static pippin_status check_size(const char *what, int32_t expected, size_t found, pippin_error *err) {
    if ((size_t)expected == found) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "was made for a model whose %s is %d, not %zu", what, expected, found);
}

static pippin_status check_fit(const pippin_drafter_config *config, const pippin_stream_sizes *target,
                               pippin_error *err) {
    PIPPIN_TRY(check_size("hidden size", config->model.hidden, target->width, err));
    PIPPIN_TRY(check_size("vocabulary", config->model.vocabulary, target->vocab_size, err));
    if (config->target_layers) PIPPIN_TRY(check_size("number of layers", config->target_layers, target->layers, err));
    for (size_t i = 0; i < config->outline.tap_count; i++)
        if ((size_t)config->outline.taps[i] >= target->layers)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "target_layer_ids has %d, but the model has only %zu layers",
                               config->outline.taps[i], target->layers);
    return PIPPIN_OK;
}

pippin_status pippin_dflash_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err) {
    pippin_dflash *dflash = pippin_arena_new(target->arena, pippin_dflash, 1);
    if (!dflash) return pippin_fail_nomem(err);
    dflash->drafter.kind = &pippin_dflash_kind;
    *out = &dflash->drafter;
    const pippin_model_options *options = target->options;
    const pippin_drafter_config *config = &dflash->components.config;
    PIPPIN_TRY(read_components(&dflash->components, options, err));
    dflash->drafter.block = options->draft_block ? options->draft_block : (size_t)dflash->components.layout.block;
    dflash->drafter.fixed = options->draft_block;

    pippin_stream_sizes sizes;
    pippin_status status = pippin_taps_measure(target->function, &sizes, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", target->path);
    status = check_fit(config, &sizes, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", options->draft);
    dflash->vocab_size = sizes.vocab_size;
    dflash->frequencies = pippin_arena_new(target->arena, float, config->model.layers->head_size / 2);
    if (!dflash->frequencies) return pippin_fail_nomem(err);
    pippin_rope_frequencies(&config->model.rope, 0, dflash->frequencies);
    return pippin_taps_add(target->graph, target->function, config->outline.taps, config->outline.tap_count, err);
}

pippin_status pippin_dflash_prepare(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err) {
    pippin_dflash *dflash = (pippin_dflash *)drafter;
    pippin_engine *engine = target->engine;
    dflash->compute = pippin_engine_compute(engine);
    target->decoder->tap_count = dflash->components.config.outline.tap_count;
    target->decoder->tap_width = (size_t)dflash->components.config.model.hidden;

    /* The store has both already, and gives the same matrices again. */
    pippin_matrix_source table, head;
    PIPPIN_TRY(pippin_taps_find_ends(target->function, &table, &head, err));
    PIPPIN_TRY(pippin_matrix_store_add(engine->matrices, &table, "the embedding table", false, &dflash->table, err));
    PIPPIN_TRY(pippin_matrix_store_add(engine->matrices, &head, "the head", true, &dflash->head, err));
    for (size_t i = 0; i < dflash->components.count; i++) {
        const pippin_draft_part *part = &dflash->components.parts[i];
        pippin_status status =
            pippin_program_compile(engine, part->graph, part->function, target->passes, &dflash->programs[i], err);
        if (status == PIPPIN_OK) status = pippin_program_load(dflash->programs[i], err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "the drafter's %s", part->component.name);
    }
    return PIPPIN_OK;
}

void pippin_dflash_unprepare(pippin_drafter *drafter) {
    pippin_dflash *dflash = (pippin_dflash *)drafter;
    for (size_t i = 0; i < dflash->components.count; i++) pippin_program_destroy(dflash->programs[i]);
}

void pippin_dflash_close(pippin_drafter *drafter) { pippin_components_free(&((pippin_dflash *)drafter)->components); }
