/* Feeding sequences, a call of the function at a time. */
#include <assert.h>

#include "decoder/sequence.h"
#include "decoder/taps.h"

/* A call of a prefill function is computed whole, and costs about as much as this share of its rows would one by one.
 */
enum { PREFILL_WORTH = 8 };

/* A feed under way, in positions of its sequence. */
typedef struct {
    pippin_feed *feed;
    size_t begin, first_wanted, end;
    pippin_entry entry; /* Of the current call, */
    size_t count, rows; /* with its tokens and how many of them are wanted. */
} cursor;

static size_t logits_index(const pippin_decoder *decoder) {
    return (size_t)(pippin_decoder_port(decoder, PIPPIN_ROLE_LOGITS) - decoder->ports->function->outputs.items);
}

static pippin_status open_cursor(pippin_feed *feed, cursor *out, pippin_error *err) {
    pippin_sequence *sequence = feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    size_t begin = sequence->kv.length, end = begin + feed->count;
    assert(feed->wanted <= feed->count && !sequence->tentative);
    assert(!sequence->marked || feed->count <= decoder->max_tentative);
    if (feed->count > decoder->context - begin)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens do not fit the context of %zu", end, decoder->context);
    PIPPIN_TRY(pippin_decoder_check_tokens(decoder, feed->tokens, feed->count, err));
    if (feed->count) memcpy(sequence->kv.tokens + begin, feed->tokens, feed->count * sizeof *feed->tokens);
    pippin_buffer_truncate(&sequence->gathered, 0);
    feed->logits = NULL;
    *out = (cursor){.feed = feed, .begin = begin, .first_wanted = end - feed->wanted, .end = end};
    return PIPPIN_OK;
}

static void advance(pippin_sequence *sequence, size_t count) {
    if (sequence->marked)
        sequence->tentative += count;
    else
        pippin_kv_advance(&sequence->kv, count);
}

static void choose_call(cursor *at, size_t past, size_t unwanted) {
    const pippin_sequence *sequence = at->feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    const pippin_feature *batch = decoder->ports[PIPPIN_PREFILL].of[PIPPIN_ROLE_TOKENS];
    size_t most = batch ? pippin_feature_largest(batch, 1) : 0;
    at->entry = most && unwanted > most / PREFILL_WORTH && !sequence->marked ? PIPPIN_PREFILL : PIPPIN_STEP;
    if (at->entry == PIPPIN_STEP) most = decoder->padded_rows ? decoder->padded_rows : decoder->chunk;
    if (decoder->last_row) most = pippin_min(most, unwanted + 1);
    if (!sequence->marked) most = pippin_min(most, pippin_kv_room(&sequence->kv));
    at->count = pippin_min(at->entry == PIPPIN_STEP ? at->end - past : unwanted, most);
    at->rows = at->count - pippin_min(unwanted, at->count);
}

/* Readies a frame for the next chunk. The cursor's `count` is 0 when nothing is left to run. */
static pippin_status prepare_call(cursor *at, pippin_error *err) {
    pippin_sequence *sequence = at->feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    if (!at->feed->wanted && !at->feed->taps && !decoder->caches)
        advance(sequence, at->end - pippin_sequence_length(sequence));
    size_t past = pippin_sequence_length(sequence);
    choose_call(at, past, pippin_max(past, at->first_wanted) - past);
    if (!at->count) return PIPPIN_OK;
    const int32_t *rows;
    const float *hidden = at->feed->hidden ? at->feed->hidden + (past - at->begin) * decoder->tap_width : NULL;
    PIPPIN_TRY(pippin_call_prepare(sequence, at->entry, at->count, hidden, &rows, err));
    pippin_frame *frame = sequence->frames[PIPPIN_STEP];
    if (at->entry == PIPPIN_PREFILL) {
        pippin_frame_observe_like(sequence->frames[PIPPIN_PREFILL], frame);
        return PIPPIN_OK;
    }
    pippin_frame_record(frame, sequence->marked);
    int row_axis = pippin_decoder_port(decoder, PIPPIN_ROLE_LOGITS)->value->type.shape.rank - 2;
    static const int32_t only_row = 0;
    pippin_frame_want_rows(frame, logits_index(decoder), row_axis,
                           decoder->last_row ? &only_row : rows + at->count - at->rows, at->rows);
    pippin_taps_want(decoder, frame, rows, at->feed->taps ? at->count : 0);
    return PIPPIN_OK;
}

static pippin_status finish_call(cursor *at, pippin_error *err) {
    pippin_sequence *sequence = at->feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    const pippin_frame *frame = sequence->frames[PIPPIN_STEP];
    if (at->feed->taps) {
        float *taps = at->feed->taps + (sequence->kv.length - at->begin) * decoder->tap_count * decoder->tap_width;
        PIPPIN_TRY(pippin_taps_copy(decoder, frame, at->count, taps, err));
    }
    advance(sequence, at->count);
    if (!at->rows) return PIPPIN_OK;
    const pippin_tensor *logits = pippin_frame_output(frame, logits_index(decoder));
    if (pippin_count(logits) != at->rows * decoder->vocab_size)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the logits have shape %s, not %zu rows of %zu",
                           pippin_shape_format(&logits->shape).text, at->rows, decoder->vocab_size);
    at->feed->logits = logits->data;
    if (at->rows == at->feed->wanted) return PIPPIN_OK;
    pippin_buffer_add(&sequence->gathered, logits->data, pippin_count(logits) * sizeof(float));
    at->feed->logits = (const void *)sequence->gathered.data;
    if (!sequence->gathered.failed) return PIPPIN_OK;
    pippin_buffer_free(&sequence->gathered);
    return pippin_fail_nomem(err);
}

static pippin_status run_calls(cursor *cursors, size_t count, pippin_error *err) {
    for (;;) {
        pippin_frame *frames[PIPPIN_ENTRIES][PIPPIN_MAX_BATCH];
        size_t running[PIPPIN_ENTRIES] = {0};
        for (cursor *at = cursors; at < cursors + count; at++) {
            PIPPIN_TRY(prepare_call(at, err));
            if (at->count) frames[at->entry][running[at->entry]++] = at->feed->sequence->frames[at->entry];
        }
        if (!running[PIPPIN_STEP] && !running[PIPPIN_PREFILL]) return PIPPIN_OK;
        for (size_t i = 0; i < PIPPIN_ENTRIES; i++) PIPPIN_TRY(pippin_execute(frames[i], running[i], err));
        for (cursor *at = cursors; at < cursors + count; at++)
            if (at->count) PIPPIN_TRY(finish_call(at, err));
    }
}

pippin_status pippin_decoder_feed(pippin_feed *feeds, size_t count, pippin_error *err) {
    assert(count <= PIPPIN_MAX_BATCH);
    cursor cursors[PIPPIN_MAX_BATCH];
    for (size_t i = 0; i < count; i++) cursors[i].begin = feeds[i].sequence->kv.length;
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) status = open_cursor(&feeds[i], &cursors[i], err);
    if (status == PIPPIN_OK) status = run_calls(cursors, count, err);
    for (size_t i = 0; i < count && status != PIPPIN_OK; i++)
        pippin_sequence_rewind(feeds[i].sequence, cursors[i].begin);
    return status;
}
