#include "drafters/dflash.h"

#include "checkpoint/checkpoint.h"

pippin_status pippin_find_dflash(const char *path, bool *found, pippin_error *err) {
    pippin_checkpoint checkpoint;
    pippin_status status = pippin_checkpoint_open(&checkpoint, path, NULL);
    *found = status == PIPPIN_OK && pippin_is_drafter_config(checkpoint.config);
    pippin_checkpoint_close(&checkpoint);
    return status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(err) : PIPPIN_OK;
}

static pippin_status read_components(pippin_components *components, const pippin_draft_target *target,
                                     pippin_error *err) {
    const pippin_model_options *options = target->options;
    const char *path = options->draft;
    if (!pippin_holds_bundle(path))
        return pippin_components_from_checkpoint(components, path, options->draft_block, target->random_weights,
                                                 target->compression.wide, err);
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
        if (config->outline.taps[i] >= (int64_t)target->layers)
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
    PIPPIN_TRY(read_components(&dflash->components, target, err));
    dflash->drafter = pippin_drafter_of(&pippin_dflash_kind, options, (size_t)dflash->components.layout.block);
    dflash->fp16_math = options->math == PIPPIN_MATH_FP16;

    pippin_stream_sizes sizes;
    pippin_status status = pippin_taps_measure(target->function, &sizes, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", target->path);
    status = check_fit(config, &sizes, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "%s", options->draft);
    dflash->frequencies = pippin_arena_new(target->arena, float, config->model.layers->head_size / 2);
    if (!dflash->frequencies) return pippin_fail_nomem(err);
    pippin_rope_frequencies(&config->model.rope, 0, dflash->frequencies);
    return pippin_taps_add(target->decoder, target->graph, target->function, config->outline.taps,
                           config->outline.tap_count, err);
}

/* Of its own matrices. */
static pippin_status compile(pippin_dflash *dflash, const pippin_draft_target *target, pippin_error *err) {
    for (size_t i = 0; i < dflash->components.count; i++) {
        const pippin_draft_part *part = &dflash->components.parts[i];
        pippin_status status = pippin_program_compile(target->engine, part->graph, part->function, target->passes,
                                                      &dflash->programs[i], err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "the drafter's %s", part->component.name);
    }
    const pippin_whole_drafter *whole = &dflash->components.whole;
    if (whole->selector)
        PIPPIN_TRY(pippin_program_compile(target->engine, whole->graph, whole->selector, PIPPIN_PASSES_NONE,
                                          &dflash->selector, err));
    pippin_model_ends ends = {.table = whole->table, .slices = {whole->head}, .slice_count = 1};
    return whole->head ? pippin_draft_head_compile(&dflash->head, target, whole->graph, &ends, err) : PIPPIN_OK;
}

pippin_status pippin_dflash_prepare(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err) {
    pippin_dflash *dflash = (pippin_dflash *)drafter;
    if (!dflash->components.whole.head) {
        pippin_model_ends ends;
        PIPPIN_TRY(pippin_taps_find_ends(target->function, &ends, err));
        PIPPIN_TRY(pippin_draft_head_compile(&dflash->head, target, target->graph, &ends, err));
    }
    pippin_engine_compress(target->engine, target->compression);
    pippin_status status = compile(dflash, target, err);
    pippin_engine_compress(target->engine, (pippin_compression){0});
    PIPPIN_TRY(status);
    for (size_t i = 0; i < dflash->components.count; i++) PIPPIN_TRY(pippin_program_load(dflash->programs[i], err));
    if (dflash->selector) PIPPIN_TRY(pippin_program_load(dflash->selector, err));
    return pippin_draft_head_load(&dflash->head, err);
}

void pippin_dflash_unprepare(pippin_drafter *drafter) {
    pippin_dflash *dflash = (pippin_dflash *)drafter;
    for (size_t i = 0; i < dflash->components.count; i++) pippin_program_destroy(dflash->programs[i]);
    pippin_program_destroy(dflash->selector);
    pippin_draft_head_destroy(&dflash->head);
}

void pippin_dflash_close(pippin_drafter *drafter) { pippin_components_free(&((pippin_dflash *)drafter)->components); }
