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

static inline pippin_status scripted_create(const pippin_drafter *drafter, pippin_draft_state **out,
                                            pippin_error *err) {
    (void)err;
    *out = (pippin_draft_state *)drafter;
    return PIPPIN_OK;
}

static inline void scripted_destroy(pippin_draft_state *state) { (void)state; }

/* Only one token is wrong, so a verifier that went on past a miss would show. */
static inline pippin_status scripted_propose(pippin_draft *const *drafts, size_t count, pippin_error *err) {
    (void)err;
    for (size_t i = 0; i < count; i++) {
        pippin_draft *draft = drafts[i];
        const scripted_drafter *script = (const scripted_drafter *)draft->state;
        for (bool more = true; more;) {
            size_t at = draft->length + draft->count;
            int32_t truth = at < script->length ? script->text[at] : 0;
            more = pippin_draft_add(draft, draft->count == script->right ? !truth : truth, 1);
        }
    }
    return PIPPIN_OK;
}

/* Sessions made from now on draft from the script, with a fixed `block` unless that is 0. */
static inline void scripted_attach(scripted_drafter *script, pippin_model *model, size_t block) {
    static const pippin_drafter_kind kind = {
        .create = scripted_create, .destroy = scripted_destroy, .propose = scripted_propose};
    script->drafter = (pippin_drafter){.kind = &kind, .block = block ? block : SCRIPTED_BLOCK, .fixed = block};
    model->drafter = &script->drafter;
}

#endif
