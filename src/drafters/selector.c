#include "drafters/selector.h"

#include <math.h>

static void scale(float *logits, size_t count, float factor) {
    for (size_t i = 0; factor != 1 && i < count; i++) logits[i] *= factor;
}

static void multiply_and_cap(const pippin_drafter_config *config, const pippin_vector_kernels *kernels, float *logits,
                             size_t count) {
    scale(logits, count, config->logit_cap ? config->logit_scale / config->logit_cap : config->logit_scale);
    if (!config->logit_cap) return;
    kernels->tanh(logits, logits, count);
    scale(logits, count, config->logit_cap);
}

/* Makes all but the `kept` largest minus infinity. */
static void keep_largest(const pippin_vector_kernels *kernels, float *logits, size_t count, size_t kept, float *spare) {
    memcpy(spare, logits, count * sizeof *logits);
    for (size_t i = 0; i < count; i++) logits[i] = -INFINITY;
    for (size_t best; kept-- && (best = kernels->argmax(spare, count)) != SIZE_MAX; spare[best] = -INFINITY)
        logits[best] = fmaxf(logits[best], spare[best]);
}

static pippin_status run_selector(pippin_frame *frame, const pippin_draft *draft, const float *hidden,
                                  pippin_error *err) {
    const pippin_head_state *state = (const pippin_head_state *)draft->state;
    const int32_t *previous = draft->count ? &draft->ids[draft->count - 1] : &draft->tokens[draft->length - 1];
    int64_t width = (int64_t)state->head->width, panels = (int64_t)state->list.count;
    PIPPIN_TRY(pippin_frame_set_input(frame, PIPPIN_SELECTOR_PREVIOUS, &PIPPIN_SHAPE(1, 1), previous, err));
    PIPPIN_TRY(pippin_frame_set_input(frame, PIPPIN_SELECTOR_HIDDEN, &PIPPIN_SHAPE(1, 1, width), hidden, err));
    PIPPIN_TRY(pippin_frame_set_input(frame, PIPPIN_SELECTOR_PANELS, &PIPPIN_SHAPE(panels), state->list.panels, err));
    return pippin_execute(&frame, 1, err);
}

pippin_status pippin_select_tokens(const pippin_drafter_config *config, pippin_frame *frame, const float *hidden,
                                   pippin_draft *draft, pippin_error *err) {
    const pippin_head_state *state = (const pippin_head_state *)draft->state;
    const pippin_vector_kernels *kernels = state->head->kernels;
    size_t count = pippin_shortlist_size(&state->list);
    for (bool more = true; more; hidden += state->head->width) {
        float *logits = pippin_head_logits(draft);
        multiply_and_cap(config, kernels, logits, count);
        if (config->candidates) keep_largest(kernels, logits, count, (size_t)config->candidates, state->spare);
        if (frame) PIPPIN_TRY(run_selector(frame, draft, hidden, err));
        if (config->rank) kernels->add(logits, pippin_frame_output(frame, 0)->data, logits, count);
        more =
            pippin_head_choose(draft, config->confidence ? pippin_frame_output(frame, config->rank > 0)->data : NULL);
    }
    return PIPPIN_OK;
}
