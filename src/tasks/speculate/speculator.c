#include "tasks/speculate/speculator.h"

#include "base/clock.h"

pippin_status pippin_speculator_init(pippin_speculator *speculator, const pippin_model *model, pippin_error *err) {
    const pippin_drafter *drafter = speculator->drafter = model->drafter;
    pippin_pace_init(&speculator->pace);
    if (!drafter) return PIPPIN_OK;
    speculator->fixed = model->options.draft_block;
    size_t block = pippin_min(drafter->block, pippin_decoder_max_tentative(&model->decoder));
    speculator->most = (speculator->fixed ? pippin_min(block, model->options.draft_block) : block) - 1;
    return drafter->kind->create(drafter, model->decoder.context, &speculator->state, err);
}

void pippin_speculator_free(pippin_speculator *speculator) {
    if (speculator->state) speculator->drafter->kind->destroy(speculator->state);
}

void pippin_speculator_restart(pippin_speculator *speculator) {
    pippin_pace_restart(&speculator->pace);
    if (speculator->drafter && speculator->drafter->kind->restart)
        speculator->drafter->kind->restart(speculator->state);
}

void pippin_speculator_fork(pippin_speculator *to, const pippin_speculator *from) {
    if (to != from && to->drafter && to->drafter->kind->fork) to->drafter->kind->fork(to->state, from->state);
}

pippin_status pippin_speculator_draft(pippin_speculator *speculator, int32_t *tokens, size_t length, size_t room,
                                      size_t sessions, size_t *count, pippin_error *err) {
    *count = 0;
    size_t most = pippin_min(speculator->most, room);
    if (!most) return PIPPIN_OK;
    const pippin_drafter_kind *kind = speculator->drafter->kind;
    int grade = kind->assess(speculator->state, tokens, length);
    pippin_pace_plan plan = {most, most};
    if (!speculator->fixed) plan = pippin_pace_choose(&speculator->pace, tokens, length, grade, most, sessions);
    if (grade == PIPPIN_NO_DRAFT || !plan.drafted) return PIPPIN_OK;

    double start = pippin_seconds();
    if (kind->catch_up) PIPPIN_TRY(kind->catch_up(speculator->state, err));
    double ready = pippin_seconds();
    PIPPIN_TRY(kind->propose(speculator->state, tokens, length, tokens + length, &plan.drafted, err));
    pippin_pace_drafted(&speculator->pace, plan, grade, tokens + length, length, pippin_seconds() - ready,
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
