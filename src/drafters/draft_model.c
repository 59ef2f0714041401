#include "drafters/draft_model.h"

#include <stdlib.h>

enum { RIDING_TOKENS = 8 }; /* So many that it has not seen cost little in the first step of a draft. */

typedef struct {
    const pippin_draft_model *model;
    pippin_sequence *sequence;
    float spare[];
} follower;

static pippin_status create(const pippin_drafter *drafter, pippin_draft_state **out, pippin_error *err) {
    const pippin_draft_model *model = (const pippin_draft_model *)drafter;
    follower *f = calloc(1, sizeof *f + model->shared_ids * sizeof *f->spare);
    *out = (pippin_draft_state *)f;
    if (!f) return pippin_fail_nomem(err);
    f->model = model;
    return pippin_sequence_create(model->decoder, &f->sequence, err);
}

static pippin_sequence *sequence_of(const pippin_draft_state *state) { return ((const follower *)state)->sequence; }

static void destroy(pippin_draft_state *state) {
    pippin_sequence_destroy(sequence_of(state));
    free(state);
}

static size_t held_bytes(const pippin_draft_state *state) {
    const follower *f = (const follower *)state;
    return f->model->shared_ids * sizeof *f->spare + pippin_sequence_bytes(f->sequence);
}

/* Not past its context, nor after an id that only the target's table has. */
static size_t room(const pippin_draft_state *state, const int32_t *tokens, size_t length) {
    const follower *f = (const follower *)state;
    const pippin_decoder *decoder = f->model->decoder;
    size_t seen = pippin_min(pippin_sequence_length(f->sequence), length);
    if (length > decoder->context || pippin_decoder_check_tokens(decoder, tokens + seen, length - seen, NULL)) return 0;
    return decoder->context - length + 1;
}

/* Goes back to what is right of the first `count` tokens, and returns that length. */
static size_t take_back(follower *f, const int32_t *tokens, size_t count) {
    return pippin_sequence_rewind(f->sequence, pippin_sequence_reusable(f->sequence, tokens, count));
}

static pippin_status read_up_to(follower *f, const int32_t *tokens, size_t end, pippin_error *err) {
    size_t seen = pippin_sequence_length(f->sequence);
    pippin_feed feed = {.sequence = f->sequence, .tokens = tokens + seen, .count = end - seen};
    return pippin_decoder_feed(&feed, 1, err);
}

/* It reads a long prompt slice by slice, as the target does. Whatever follows waits until a draft is wanted. */
static pippin_status keep(pippin_draft_state *state, const int32_t *tokens, size_t end, size_t horizon,
                          pippin_error *err) {
    follower *f = (follower *)state;
    take_back(f, tokens, end);
    return end < horizon && room(state, tokens, horizon + 1) ? read_up_to(f, tokens, end, err) : PIPPIN_OK;
}

static pippin_status catch_up(const pippin_draft *draft, pippin_error *err) {
    follower *f = (follower *)draft->state;
    size_t last = draft->length - 1;
    return take_back(f, draft->tokens, last) + RIDING_TOKENS < last ? read_up_to(f, draft->tokens, last, err)
                                                                    : PIPPIN_OK;
}

/* Returns whether the draft goes on, and then makes the feed that of its next step. */
static bool take_step(pippin_draft *draft, pippin_feed *feed) {
    follower *f = (follower *)draft->state;
    if (!draft->count) pippin_sequence_keep(f->sequence, draft->length); /* For a hybrid to come back to. */
    float confidence = 0;
    size_t id = pippin_likeliest(f->model->kernels, feed->logits, f->model->shared_ids, f->spare, &confidence);
    feed->tokens = draft->ids + draft->count;
    feed->count = 1;
    return id != SIZE_MAX && pippin_draft_add(draft, (int32_t)id, confidence);
}

static pippin_status propose(pippin_draft *const *drafts, size_t count, pippin_error *err) {
    pippin_draft *open[PIPPIN_MAX_BATCH];
    pippin_feed feeds[PIPPIN_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        pippin_sequence *sequence = sequence_of(drafts[i]->state);
        size_t seen = pippin_sequence_length(sequence);
        open[i] = drafts[i];
        feeds[i] = (pippin_feed){
            .sequence = sequence, .tokens = drafts[i]->tokens + seen, .count = drafts[i]->length - seen, .wanted = 1};
    }
    while (count) {
        PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
        for (size_t i = count; i--;)
            if (!take_step(open[i], &feeds[i])) open[i] = open[--count], feeds[i] = feeds[count];
    }
    return PIPPIN_OK;
}

const pippin_drafter_kind pippin_draft_model_kind = {.stepwise = true,
                                                     .create = create,
                                                     .destroy = destroy,
                                                     .bytes = held_bytes,
                                                     .sequence = sequence_of,
                                                     .keep = keep,
                                                     .room = room,
                                                     .catch_up = catch_up,
                                                     .propose = propose};
