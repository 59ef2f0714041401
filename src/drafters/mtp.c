/* Row p of the layer's sequence is made from the target's hidden state at p and the token at p + 1. Those states wait
 * as pending rows until a draft takes them along, or until there are enough for a pass of their own. */
#include "drafters/mtp.h"

#include <stdlib.h>

#include "base/pages.h"
#include "drafters/head.h"
#include "graph/rewrite.h"

enum { MAX_PENDING = 8 };

typedef struct {
    pippin_drafter drafter;
    pippin_function *function;
    pippin_program *program;
    pippin_decoder decoder;
    pippin_draft_head head;
} mtp;

typedef struct {
    pippin_head_state head;
    pippin_sequence *sequence;
    size_t width;
    float *pending; /* The target's hidden states, for the positions from `first` up to `end`. */
    size_t first, end;
    float *zeros;   /* Stand for the states of a prefix that the target took from a cache, and this one did not. */
    float *outputs; /* Of a draft's last step. */
    float *input;   /* Of its next. */
} mtp_state;

static pippin_status prepare(pippin_drafter *drafter, const pippin_draft_target *target, pippin_error *err) {
    mtp *self = (mtp *)drafter;
    pippin_model_ends ends;
    PIPPIN_TRY(pippin_taps_find_ends(target->function, &ends, err));
    PIPPIN_TRY(pippin_draft_head_compile(&self->head, target, target->graph, &ends, err));
    if (self->head.width != self->decoder.tap_width || self->head.vocab_size != self->decoder.vocab_size)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "function " PIPPIN_MTP_FUNCTION " has other sizes than the model");
    pippin_engine_compress(target->engine, target->compression);
    pippin_status status =
        pippin_program_compile(target->engine, target->graph, self->function, target->passes, &self->program, err);
    pippin_engine_compress(target->engine, (pippin_compression){0});
    PIPPIN_TRY(status);
    PIPPIN_TRY(pippin_decoder_set_programs(&self->decoder, self->program, NULL, target->arena, err));
    PIPPIN_TRY(pippin_draft_head_load(&self->head, err));
    return pippin_program_load(self->program, err);
}

static void unprepare(pippin_drafter *drafter) {
    pippin_program_destroy(((mtp *)drafter)->program);
    pippin_draft_head_destroy(&((mtp *)drafter)->head);
}

enum { PENDING_ROWS = MAX_PENDING + PIPPIN_DECODER_CHUNK, USED_ROWS = PENDING_ROWS + MAX_PENDING + 1 };

static size_t rows_bytes(const mtp_state *m, size_t rows) { return rows * m->width * sizeof(float); }

static pippin_status create(const pippin_drafter *drafter, pippin_draft_state **out, pippin_error *err) {
    const mtp *self = (const mtp *)drafter;
    mtp_state *m = calloc(1, sizeof *m);
    *out = (pippin_draft_state *)m;
    if (!m) return pippin_fail_nomem(err);
    m->width = self->head.width;
    PIPPIN_TRY(pippin_head_state_init(&m->head, &self->head, drafter->block - 1, err));
    if (!(m->pending = pippin_pages_alloc(rows_bytes(m, USED_ROWS + PIPPIN_DECODER_CHUNK), false)))
        return pippin_fail_nomem(err);
    m->outputs = m->pending + PENDING_ROWS * m->width;
    m->input = m->outputs + MAX_PENDING * m->width;
    m->zeros = m->input + m->width;
    return pippin_sequence_create(&self->decoder, &m->sequence, err);
}

static void destroy(pippin_draft_state *state) {
    mtp_state *m = (mtp_state *)state;
    pippin_sequence_destroy(m->sequence);
    pippin_pages_free(m->pending, rows_bytes(m, USED_ROWS + PIPPIN_DECODER_CHUNK));
    pippin_head_state_free(&m->head);
    free(m);
}

static size_t held_bytes(const pippin_draft_state *state) {
    const mtp_state *m = (const mtp_state *)state;
    return rows_bytes(m, USED_ROWS) + pippin_head_state_bytes(&m->head) + pippin_sequence_bytes(m->sequence);
}

static pippin_sequence *sequence_of(const pippin_draft_state *state) { return ((const mtp_state *)state)->sequence; }

static size_t save(const pippin_draft_state *state, void *saved) {
    const mtp_state *m = (const mtp_state *)state;
    size_t bounds[] = {m->first, m->end}, bytes = rows_bytes(m, m->end - m->first);
    if (saved) memcpy((char *)memcpy(saved, bounds, sizeof bounds) + sizeof bounds, m->pending, bytes);
    return sizeof bounds + bytes;
}

static void restore(pippin_draft_state *state, const void *saved) {
    mtp_state *m = (mtp_state *)state;
    const size_t *bounds = saved;
    m->first = saved ? bounds[0] : 0;
    m->end = saved ? bounds[1] : 0;
    if (saved) memcpy(m->pending, bounds + 2, rows_bytes(m, m->end - m->first));
}

static float *taps(pippin_draft_state *state, size_t position) {
    mtp_state *m = (mtp_state *)state;
    pippin_sequence_rewind(m->sequence, position);
    if (position < m->first || position > m->end) m->first = position;
    m->end = position;
    return m->pending + (m->end - m->first) * m->width;
}

/* The next rows up to `end`, as far as one feed can take them. */
static pippin_feed next_rows(mtp_state *m, const int32_t *tokens, size_t end) {
    size_t done = pippin_sequence_length(m->sequence);
    bool missing = done < m->first;
    return (pippin_feed){.sequence = m->sequence,
                         .tokens = tokens + done + 1,
                         .count = missing ? pippin_min(m->first - done, PIPPIN_DECODER_CHUNK) : end - done,
                         .hidden = missing ? m->zeros : m->pending + (done - m->first) * m->width};
}

/* The last row stays pending, since a draft starts from its result. After a failure the others are gone all the same,
 * so that the next feed has its room. */
static pippin_status keep(pippin_draft_state *state, const int32_t *tokens, size_t end, size_t horizon,
                          pippin_error *err) {
    (void)horizon;
    mtp_state *m = (mtp_state *)state;
    m->end = end;
    size_t last = end - 1;
    size_t done = pippin_sequence_rewind(m->sequence, pippin_sequence_reusable(m->sequence, tokens + 1, last));
    pippin_status status = PIPPIN_OK;
    if (done < m->first || end - done > MAX_PENDING) {
        while (status == PIPPIN_OK && pippin_sequence_length(m->sequence) < last) {
            pippin_feed feed = next_rows(m, tokens, last);
            status = pippin_decoder_feed(&feed, 1, err);
        }
        done = last;
    }
    memmove(m->pending, m->pending + (done - m->first) * m->width, rows_bytes(m, end - done));
    m->first = done;
    return status;
}

/* A feed's last output gives a token, and goes in again with that. */
static pippin_status take_steps(pippin_draft **open, pippin_feed *feeds, size_t count, pippin_error *err) {
    while (count) {
        const float *hidden[PIPPIN_MAX_BATCH];
        PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
        for (size_t i = 0; i < count; i++) {
            mtp_state *m = (mtp_state *)open[i]->state;
            hidden[i] = memcpy(m->input, m->outputs + (feeds[i].count - 1) * m->width, rows_bytes(m, 1));
            feeds[i].hidden = m->input;
            feeds[i].tokens = open[i]->ids + open[i]->count;
            feeds[i].count = 1;
        }
        PIPPIN_TRY(pippin_heads_project(open, hidden, count, false, err));
        for (size_t i = count; i--;)
            if (!pippin_head_choose(open[i], NULL)) open[i] = open[--count], feeds[i] = feeds[count];
    }
    return PIPPIN_OK;
}

static pippin_status propose(pippin_draft *const *drafts, size_t count, pippin_error *err) {
    pippin_draft *open[PIPPIN_MAX_BATCH];
    pippin_feed feeds[PIPPIN_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        mtp_state *m = (mtp_state *)drafts[i]->state;
        open[i] = drafts[i];
        feeds[i] = next_rows(m, drafts[i]->tokens, m->end);
        feeds[i].taps = m->outputs;
    }
    pippin_status status = take_steps(open, feeds, count, err);
    /* The rows that were made from its own outputs go, right or not: the target's states will replace them. */
    for (size_t i = 0; i < count; i++) pippin_sequence_rewind(sequence_of(drafts[i]->state), drafts[i]->length - 1);
    return status;
}

static const pippin_drafter_kind mtp_kind = {.stepwise = true,
                                             .lag = 1,
                                             .prepare = prepare,
                                             .unprepare = unprepare,
                                             .create = create,
                                             .destroy = destroy,
                                             .bytes = held_bytes,
                                             .restart = pippin_head_restart,
                                             .sequence = sequence_of,
                                             .save = save,
                                             .restore = restore,
                                             .taps = taps,
                                             .keep = keep,
                                             .propose = propose};

bool pippin_has_mtp(const pippin_draft_target *target) {
    return target->decoder->tap_count && pippin_graph_function(target->graph, PIPPIN_MTP_FUNCTION);
}

pippin_status pippin_mtp_open(const pippin_draft_target *target, pippin_drafter **out, pippin_error *err) {
    mtp *self = pippin_arena_new(target->arena, mtp, 1);
    if (!self) return pippin_fail_nomem(err);
    self->drafter = pippin_drafter_of(&mtp_kind, target->options, PIPPIN_STEPWISE_BLOCK);
    *out = &self->drafter;
    const pippin_function *stored = pippin_graph_function(target->graph, PIPPIN_MTP_FUNCTION);
    for (const pippin_node *node = stored->first; node; node = node->next)
        if (node->block_count) return pippin_ports_refuse(stored, err);
    if (!(self->function = pippin_function_copy(target->graph, stored))) return pippin_fail_nomem(err);
    pippin_decoder *decoder = &self->decoder;
    decoder->graph = target->graph;
    decoder->context = target->decoder->context;
    if (!pippin_decoder_bind_as(decoder, pippin_convention_of_mtp(), self->function) ||
        decoder->capacity < decoder->context || decoder->tap_width != target->decoder->tap_width)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "function " PIPPIN_MTP_FUNCTION " is not the model's MTP head");
    /* The shortlist takes the place of its own logits, which would need a second copy of the head. */
    pippin_features *outputs = &self->function->outputs;
    pippin_features_find(outputs, PIPPIN_LOGITS)->value = outputs->items[outputs->count - 1].value;
    return PIPPIN_OK;
}
