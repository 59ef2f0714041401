#include "drafters/speculator.h"

#include "base/clock.h"
#include "cache/prefixes.h"

pippin_status pippin_speculator_init(pippin_speculator *speculator, const pippin_drafter *drafter,
                                     const pippin_decoder *decoder, pippin_error *err) {
    speculator->drafter = drafter;
    pippin_controller_init(&speculator->controller);
    if (!drafter) return PIPPIN_OK;
    speculator->fixed = drafter->fixed;
    speculator->most = pippin_min(drafter->block, decoder->max_tentative) - 1;
    return drafter->kind->create(drafter, decoder->context, &speculator->state, err);
}

void pippin_speculator_free(pippin_speculator *speculator) {
    if (speculator->state) speculator->drafter->kind->destroy(speculator->state);
}

void pippin_speculator_restart(pippin_speculator *speculator) {
    pippin_controller_restart(&speculator->controller);
    if (speculator->drafter && speculator->drafter->kind->restart)
        speculator->drafter->kind->restart(speculator->state);
}

size_t pippin_speculator_bytes(const pippin_speculator *speculator) {
    const pippin_drafter *drafter = speculator->drafter;
    return drafter && drafter->kind->bytes ? drafter->kind->bytes(speculator->state) : 0;
}

pippin_status pippin_speculator_save(const pippin_speculator *speculator, pippin_cache *cache, pippin_page **out,
                                     pippin_error *err) {
    *out = NULL;
    const pippin_drafter *drafter = speculator->drafter;
    if (!drafter || !drafter->kind->save) return PIPPIN_OK;
    size_t bytes = drafter->kind->save(speculator->state, NULL);
    PIPPIN_TRY(pippin_page_create(&pippin_host_pages, bytes, true, pippin_cache_account(cache), out, err));
    drafter->kind->save(speculator->state, (*out)->data);
    return PIPPIN_OK;
}

void pippin_speculator_restore(pippin_speculator *speculator, pippin_page **saved) {
    const pippin_drafter *drafter = speculator->drafter;
    if (drafter && drafter->kind->restore) drafter->kind->restore(speculator->state, *saved ? (*saved)->data : NULL);
    pippin_page_pin(saved, NULL);
}

pippin_status pippin_speculator_draft(pippin_speculator *speculator, int32_t *tokens, size_t length, size_t room,
                                      size_t sessions, size_t *count, pippin_error *err) {
    *count = 0;
    size_t most = pippin_min(speculator->most, room);
    if (!most) return PIPPIN_OK;
    const pippin_drafter_kind *kind = speculator->drafter->kind;
    int grade = kind->assess(speculator->state, tokens, length);
    pippin_draft_plan plan = {most, most};
    if (!speculator->fixed)
        plan = pippin_controller_choose(&speculator->controller, tokens, length, grade, most, sessions);
    if (grade == PIPPIN_NO_DRAFT || !plan.drafted) return PIPPIN_OK;

    double start = pippin_seconds();
    if (kind->catch_up) PIPPIN_TRY(kind->catch_up(speculator->state, err));
    double ready = pippin_seconds();
    PIPPIN_TRY(kind->propose(speculator->state, tokens, length, tokens + length, &plan.drafted, err));
    pippin_controller_drafted(&speculator->controller, plan, grade, tokens + length, length, pippin_seconds() - ready,
                              ready - start);
    *count = pippin_min(plan.verified, plan.drafted);
    return PIPPIN_OK;
}

float *pippin_speculator_taps(pippin_speculator *speculator, size_t position) {
    const pippin_drafter *drafter = speculator->drafter;
    return drafter && drafter->kind->taps ? drafter->kind->taps(speculator->state, position) : NULL;
}

pippin_status pippin_speculator_keep(pippin_speculator *speculator, size_t count, size_t horizon, pippin_error *err) {
    const pippin_drafter *drafter = speculator->drafter;
    return drafter && drafter->kind->keep ? drafter->kind->keep(speculator->state, count, horizon, err) : PIPPIN_OK;
}
