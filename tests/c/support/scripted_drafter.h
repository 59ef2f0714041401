/* A drafter that knows the answer, and gets a chosen number of each draft's tokens right. It is all in this header so
 * that a probe can use it too. */
#ifndef PIPPIN_TEST_SCRIPTED_DRAFTER_H
#define PIPPIN_TEST_SCRIPTED_DRAFTER_H

#include "drafters/drafter.h"
#include "model/model.h"

enum { SCRIPTED_BLOCK = 8 };

typedef struct {
    pippin_drafter drafter;
    const int32_t *text; /* The prompt and the answer. Past its end, anything is drafted. */
    size_t length;
    size_t right;
} scripted_drafter;

static inline pippin_status scripted_create(const pippin_drafter *drafter, size_t context, pippin_draft_state **out,
                                            pippin_error *err) {
    (void)context, (void)err;
    *out = (pippin_draft_state *)drafter;
    return PIPPIN_OK;
}

static inline void scripted_destroy(pippin_draft_state *state) { (void)state; }

static inline int scripted_assess(pippin_draft_state *state, const int32_t *tokens, size_t length) {
    (void)state, (void)tokens, (void)length;
    return PIPPIN_DRAFT_GRADES - 1;
}

/* Only one token is wrong, so a verifier that went on past a miss would show. */
// NOLINTBEGIN(readability-non-const-parameter): the interface fixes the type.
static inline pippin_status scripted_propose(pippin_draft_state *state, const int32_t *tokens, size_t length,
                                             int32_t *out, size_t *count, pippin_error *err) {
    (void)tokens, (void)err;
    const scripted_drafter *script = (const scripted_drafter *)state;
    for (size_t i = 0; i < *count; i++) {
        int32_t truth = length + i < script->length ? script->text[length + i] : 0;
        out[i] = i == script->right ? !truth : truth;
    }
    return PIPPIN_OK;
}
// NOLINTEND(readability-non-const-parameter)

/* Sessions made from now on draft from the script, with a fixed `block` unless that is 0. */
static inline void scripted_attach(scripted_drafter *script, pippin_model *model, size_t block) {
    static const pippin_drafter_kind kind = {
        .create = scripted_create, .destroy = scripted_destroy, .assess = scripted_assess, .propose = scripted_propose};
    script->drafter = (pippin_drafter){.kind = &kind, .block = block ? block : SCRIPTED_BLOCK, .fixed = block};
    model->drafter = &script->drafter;
}

#endif
