/* A sequence's tokens: going back, skipping ahead, forking. */
#include "decoder/sequence.h"

#include <assert.h>
#include <stdlib.h>

#include "cache/prefixes.h"

/* A template may end a prompt with tokens that the next turn's history lacks, such as an opened reasoning block. */
enum { PROMPT_TAIL = 32 };

pippin_status pippin_sequence_create(const pippin_decoder *decoder, pippin_sequence **out, pippin_error *err) {
    assert(decoder->programs[PIPPIN_STEP]);
    *out = NULL;
    pippin_sequence *sequence = calloc(1, sizeof *sequence);
    if (!sequence) return pippin_fail_nomem(err);
    sequence->decoder = decoder;
    pippin_status status = pippin_kv_init(&sequence->kv, &decoder->layout, err);
    if (status == PIPPIN_OK) status = pippin_call_inputs_init(sequence, err);
    for (size_t i = 0; status == PIPPIN_OK && i < PIPPIN_ENTRIES && decoder->programs[i]; i++)
        status = pippin_frame_create(decoder->programs[i], &sequence->frames[i], err);
    if (status == PIPPIN_OK)
        *out = sequence;
    else
        pippin_sequence_destroy(sequence);
    return status;
}

void pippin_sequence_destroy(pippin_sequence *sequence) {
    if (!sequence) return;
    for (size_t i = 0; i < PIPPIN_ENTRIES; i++) pippin_frame_destroy(sequence->frames[i]);
    pippin_call_inputs_free(sequence);
    pippin_kv_free(&sequence->kv);
    pippin_buffer_free(&sequence->gathered);
    free(sequence);
}

const pippin_decoder *pippin_sequence_decoder(const pippin_sequence *sequence) { return sequence->decoder; }

size_t pippin_sequence_length(const pippin_sequence *sequence) { return sequence->kv.length + sequence->tentative; }

size_t pippin_sequence_bytes(const pippin_sequence *sequence) {
    size_t bytes = sequence->decoder->context * sizeof *sequence->kv.tokens + sequence->gathered.capacity;
    for (size_t i = 0; i < PIPPIN_ENTRIES && sequence->frames[i]; i++) bytes += pippin_frame_bytes(sequence->frames[i]);
    return bytes + pippin_call_inputs_bytes(sequence);
}

pippin_frame *pippin_sequence_frame(pippin_sequence *sequence) { return sequence->frames[PIPPIN_STEP]; }

pippin_kv *pippin_sequence_kv(pippin_sequence *sequence) { return &sequence->kv; }

static size_t common_tokens(const pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t common = 0, most = sequence->decoder->caches ? pippin_min(count, sequence->kv.length) : 0;
    while (common < most && tokens[common] == sequence->kv.tokens[common]) common++;
    return common;
}

size_t pippin_sequence_reusable(const pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    return pippin_kv_reachable(&sequence->kv, common_tokens(sequence, tokens, count));
}

size_t pippin_sequence_rewind(pippin_sequence *sequence, size_t length) {
    sequence->marked = false;
    sequence->tentative = 0;
    return pippin_kv_truncate(&sequence->kv, length);
}

void pippin_sequence_keep(pippin_sequence *sequence, size_t length) { pippin_kv_keep(&sequence->kv, length); }

/* For a prompt of `count` tokens, of which an earlier one had the first `shared`. */
static void plan_snapshots(pippin_kv *kv, size_t shared, size_t count) {
    /* Stopping for a snapshot costs a pass over the weights, which a few tokens do not repay. */
    size_t worth = kv->length + PROMPT_TAIL, near_end = count > worth + PROMPT_TAIL ? count - PROMPT_TAIL : kv->length;
    /* Where two prompts parted, as after a system message, a third is likely to. */
    if (shared > worth && shared < near_end) pippin_kv_keep(kv, shared);
    pippin_kv_keep(kv, near_end);
}

size_t pippin_sequence_start_prompt(pippin_sequence *sequence, const int32_t *tokens, size_t count) {
    size_t shared = common_tokens(sequence, tokens, count ? count - 1 : 0);
    size_t reused = pippin_sequence_rewind(sequence, shared);
    plan_snapshots(&sequence->kv, shared, count);
    return reused;
}

bool pippin_sequence_adopt(pippin_sequence *sequence, const int32_t *tokens, size_t count, pippin_page **draft) {
    assert(!sequence->marked && count > sequence->kv.length);
    pippin_kv *kv = &sequence->kv;
    size_t before = kv->length, shared = kv->sharing.cache ? pippin_cache_adopt(kv, tokens, count, draft) : 0;
    if (shared > before) plan_snapshots(kv, shared, count);
    return kv->length > before;
}

void pippin_sequence_fork(pippin_sequence *to, const pippin_sequence *from) {
    if (to == from) return;
    pippin_sequence_rewind(to, 0);
    pippin_kv_fork(&to->kv, &from->kv);
}

void pippin_sequence_mark(pippin_sequence *sequence) {
    assert(!sequence->marked);
    sequence->marked = true;
}

pippin_status pippin_sequence_commit(pippin_sequence *sequence, size_t count, pippin_error *err) {
    size_t fed = sequence->tentative;
    sequence->marked = false;
    sequence->tentative = 0;
    if (sequence->decoder->recurs && count && count < fed)
        PIPPIN_TRY(pippin_frame_replay(sequence->frames[PIPPIN_STEP], count, err));
    pippin_kv_advance(&sequence->kv, pippin_min(count, fed));
    return PIPPIN_OK;
}
