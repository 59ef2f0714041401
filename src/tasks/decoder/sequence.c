/* Sequences, and feeding them through any adapter. */
#include <stdlib.h>

#include "base/pages.h"
#include "tasks/decoder/adapter.h"
#include "tasks/decoder/taps.h"

/* A template may end a prompt with tokens that the next turn's history lacks, such as an opened reasoning block. */
enum { PROMPT_TAIL = 32 };

pippin_status pippin_sequence_create(const pippin_decoder *decoder, pippin_sequence **out, pippin_error *err) {
    *out = NULL;
    pippin_sequence *sequence = calloc(1, sizeof *sequence);
    if (!sequence) return pippin_fail_nomem(err);
    sequence->decoder = decoder;
    sequence->tokens = calloc(decoder->context, sizeof *sequence->tokens);
    sequence->rows = calloc(decoder->chunk, sizeof *sequence->rows);
    sequence->inputs = pippin_pages_alloc(decoder->adapter->input_bytes(decoder), false);
    pippin_status status = sequence->tokens && sequence->rows && sequence->inputs
                               ? pippin_states_create(decoder->graph, &sequence->states, err)
                               : pippin_fail_nomem(err);
    if (status == PIPPIN_OK) status = pippin_frame_create(decoder->program, &sequence->frame, err);
    if (status == PIPPIN_OK && decoder->capabilities & PIPPIN_DECODER_RECURS)
        status = pippin_recurrent_create(decoder->function, &sequence->recurrent, err);
    if (status != PIPPIN_OK) {
        pippin_sequence_destroy(sequence);
        return status;
    }
    pippin_frame_set_states(sequence->frame, sequence->states);
    if (decoder->adapter->padded_rows) sequence->padded_rows = decoder->adapter->padded_rows(decoder);
    *out = sequence;
    return PIPPIN_OK;
}

void pippin_sequence_destroy(pippin_sequence *sequence) {
    if (!sequence) return;
    pippin_frame_destroy(sequence->frame);
    pippin_frame_destroy(sequence->prefill_frame);
    pippin_states_destroy(sequence->states);
    pippin_recurrent_destroy(sequence->recurrent);
    pippin_pages_free(sequence->inputs, sequence->decoder->adapter->input_bytes(sequence->decoder));
    pippin_buffer_free(&sequence->gathered);
    free(sequence->rows);
    free(sequence->tokens);
    free(sequence);
}

size_t pippin_sequence_length(const pippin_sequence *sequence) { return sequence->length; }

pippin_frame *pippin_sequence_frame(pippin_sequence *sequence) { return sequence->frame; }

static size_t reachable(const pippin_sequence *sequence, size_t length) {
    if (length >= sequence->length) return sequence->length;
    if (sequence->recurrent) return pippin_recurrent_reachable(sequence->recurrent, length);
    return sequence->decoder->capabilities & PIPPIN_DECODER_REWINDS ? length : 0;
}

static size_t common_tokens(const pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t common = 0;
    while (common < count && common < sequence->length && tokens[common] == sequence->tokens[common]) common++;
    return common;
}

size_t pippin_sequence_reusable(const pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    if (!(sequence->decoder->capabilities & PIPPIN_DECODER_CACHES)) return 0;
    return reachable(sequence, common_tokens(sequence, tokens, count));
}

size_t pippin_sequence_rewind(pippin_sequence *sequence, size_t length) {
    sequence->tentative = false;
    if (!sequence->recurrent) return sequence->length = reachable(sequence, length);
    return sequence->length = pippin_recurrent_rewind(sequence->recurrent, length);
}

void pippin_sequence_disown(pippin_sequence *sequence, size_t length) {
    if (length < sequence->length) sequence->tokens[length] = -1;
}

void pippin_sequence_keep(pippin_sequence *sequence, size_t length) {
    if (sequence->recurrent) pippin_recurrent_keep(sequence->recurrent, length);
}

size_t pippin_sequence_start_prompt(pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t most = count ? count - 1 : 0, shared = common_tokens(sequence, tokens, most);
    size_t reused = pippin_sequence_rewind(sequence, pippin_sequence_reusable(sequence, tokens, most));
    /* Stopping for a copy costs a pass over the weights, which a few tokens do not repay. */
    size_t worth = reused + PROMPT_TAIL, near_end = count > worth + PROMPT_TAIL ? count - PROMPT_TAIL : reused;
    /* Where two prompts parted, as after a system message, a third is likely to. */
    if (shared > worth && shared < near_end) pippin_sequence_keep(sequence, shared);
    pippin_sequence_keep(sequence, near_end);
    return reused;
}

size_t pippin_decoder_max_tentative(const pippin_decoder *decoder) {
    size_t most = pippin_min(decoder->chunk, PIPPIN_DECODER_MAX_TENTATIVE);
    if (decoder->capabilities & PIPPIN_DECODER_REWINDS) return most;
    if (!(decoder->capabilities & PIPPIN_DECODER_RECURS) || !pippin_recurrent_replays(decoder->function)) return 0;
    size_t padded = decoder->adapter->padded_rows(decoder);
    return padded ? pippin_min(most, padded) : most;
}

void pippin_sequence_mark(pippin_sequence *sequence) {
    sequence->mark = sequence->length;
    sequence->tentative = true;
}

void pippin_sequence_commit(pippin_sequence *sequence, size_t count) {
    if (!sequence->tentative) return;
    sequence->tentative = false;
    size_t fed = sequence->length - sequence->mark;
    count = pippin_min(count, fed);
    if (!sequence->recurrent) {
        pippin_sequence_rewind(sequence, sequence->mark + count);
    } else if (count) {
        if (count < fed) pippin_frame_replay(sequence->frame, count);
        pippin_recurrent_advance(sequence->recurrent, count);
    }
    sequence->length = sequence->mark + count;
}

void pippin_sequence_fork(pippin_sequence *to, const pippin_sequence *from) {
    if (to == from) return;
    memcpy(to->tokens, from->tokens, from->length * sizeof *to->tokens);
    to->length = from->length;
    to->tentative = false;
    if (from->recurrent) pippin_recurrent_fork(to->recurrent, from->recurrent);
    if (from->decoder->adapter->copy_states) from->decoder->adapter->copy_states(to, from);
}

pippin_status pippin_decoder_check_tokens(const pippin_decoder *decoder, const int32_t *tokens, size_t count,
                                          pippin_error *err) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= decoder->vocab_size)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "token id %d is outside the model's vocabulary of %zu",
                               tokens[i], decoder->vocab_size);
    return PIPPIN_OK;
}

static size_t logits_index(const pippin_decoder *decoder) {
    return (size_t)(decoder->logits - decoder->function->outputs.items);
}

/* A feed under way, in positions of its sequence. */
typedef struct {
    pippin_feed *feed;
    size_t begin, first_wanted, end;
    size_t count, rows; /* The tokens of the current call, and how many of them are wanted. */
} cursor;

static pippin_status open_cursor(pippin_feed *feed, cursor *out, pippin_error *err) {
    pippin_sequence *sequence = feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    if (feed->wanted > feed->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%zu rows wanted of %zu tokens", feed->wanted, feed->count);
    if (feed->count > decoder->context - sequence->length)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens do not fit the context of %zu",
                           sequence->length + feed->count, decoder->context);
    if (sequence->tentative && sequence->recurrent &&
        (sequence->length != sequence->mark || feed->count > pippin_decoder_max_tentative(decoder)))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a mark takes one feed, of at most %zu tokens",
                           pippin_decoder_max_tentative(decoder));
    PIPPIN_TRY(pippin_decoder_check_tokens(decoder, feed->tokens, feed->count, err));
    if (feed->count) memcpy(sequence->tokens + sequence->length, feed->tokens, feed->count * sizeof *feed->tokens);
    pippin_buffer_truncate(&sequence->gathered, 0);
    feed->logits = NULL;
    size_t end = sequence->length + feed->count;
    *out = (cursor){feed, sequence->length, end - feed->wanted, end};
    return PIPPIN_OK;
}

static size_t call_limit(const pippin_sequence *sequence) {
    size_t rows = sequence->padded_rows ? sequence->padded_rows : sequence->decoder->chunk;
    if (!sequence->recurrent || sequence->tentative) return rows;
    return pippin_min(rows, pippin_recurrent_room(sequence->recurrent));
}

/* Readies the frame for the next chunk. The cursor's `count` is 0 when nothing is left to run. */
static pippin_status prepare_call(cursor *at, pippin_error *err) {
    pippin_sequence *sequence = at->feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    if (!at->feed->wanted && !at->feed->taps && !(decoder->capabilities & PIPPIN_DECODER_CACHES))
        sequence->length = at->end;
    if (decoder->adapter->fill_cache && sequence->length < at->first_wanted)
        PIPPIN_TRY(decoder->adapter->fill_cache(sequence, at->first_wanted, err));
    size_t past = sequence->length, first_row = 0;
    at->count = pippin_min(at->end - past, call_limit(sequence));
    if (!at->count) return PIPPIN_OK;
    pippin_frame_record(sequence->frame, sequence->tentative);
    PIPPIN_TRY(decoder->adapter->prepare(sequence, at->count, &first_row, err));
    for (size_t i = 0; i < at->count; i++) sequence->rows[i] = (int32_t)(first_row + i);
    size_t unwanted = pippin_min(pippin_max(past, at->first_wanted) - past, at->count);
    at->rows = at->count - unwanted;
    pippin_frame_want_rows(sequence->frame, logits_index(decoder), decoder->row_axis, sequence->rows + unwanted,
                           at->rows);
    pippin_taps_want(decoder, decoder->function, sequence->frame, sequence->rows, at->feed->taps ? at->count : 0);
    return PIPPIN_OK;
}

static pippin_status finish_call(cursor *at, pippin_error *err) {
    pippin_sequence *sequence = at->feed->sequence;
    const pippin_decoder *decoder = sequence->decoder;
    if (at->count && at->feed->taps) {
        float *taps = at->feed->taps + (sequence->length - at->begin) * decoder->tap_count * decoder->tap_width;
        PIPPIN_TRY(pippin_taps_copy(decoder, decoder->function, sequence->frame, at->count, taps, err));
    }
    sequence->length += at->count;
    if (at->count && sequence->recurrent && !sequence->tentative)
        pippin_recurrent_advance(sequence->recurrent, at->count);
    if (!at->count || !at->rows) return PIPPIN_OK;
    const pippin_tensor *logits = pippin_frame_output(sequence->frame, logits_index(decoder));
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
        pippin_frame *frames[PIPPIN_DECODER_MAX_BATCH];
        size_t running = 0;
        for (size_t i = 0; i < count; i++) {
            PIPPIN_TRY(prepare_call(&cursors[i], err));
            if (cursors[i].count) frames[running++] = cursors[i].feed->sequence->frame;
        }
        if (!running) return PIPPIN_OK;
        PIPPIN_TRY(pippin_execute(frames, running, err));
        for (size_t i = 0; i < count; i++) PIPPIN_TRY(finish_call(&cursors[i], err));
    }
}

pippin_status pippin_decoder_feed(pippin_feed *feeds, size_t count, pippin_error *err) {
    if (count > PIPPIN_DECODER_MAX_BATCH)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu sequences in one feed; the limit is %d", count,
                           PIPPIN_DECODER_MAX_BATCH);
    cursor cursors[PIPPIN_DECODER_MAX_BATCH];
    for (size_t i = 0; i < count; i++) cursors[i].begin = feeds[i].sequence->length;
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) status = open_cursor(&feeds[i], &cursors[i], err);
    if (status == PIPPIN_OK) status = run_calls(cursors, count, err);
    for (size_t i = 0; i < count && status != PIPPIN_OK; i++)
        pippin_sequence_rewind(feeds[i].sequence, cursors[i].begin);
    return status;
}
