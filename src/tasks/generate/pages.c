/* A session's memory, and its dealings with a shared cache. */
#include "cache/prefixes.h"
#include "grammar/matcher.h"
#include "tasks/generate/session.h"

uint64_t pippin_session_working_bytes(const pippin_session *session) {
    size_t results = session->logprobs.capacity + session->top_logprobs.capacity +
                     session->transcript.content.capacity + session->transcript.reasoning.capacity;
    if (session->matcher) results += pippin_matcher_bytes(session->matcher);
    return pippin_sequence_bytes(session->sequence) + pippin_sampler_bytes(&session->sampler) + results +
           session->decoder->context * sizeof *session->tokens + pippin_speculator_bytes(&session->speculator);
}

size_t pippin_session_shortfall(pippin_session *session, size_t tokens) {
    const pippin_kv *kv = pippin_sequence_kv(session->sequence);
    size_t pending = session->progress.pending_tokens;
    size_t end = kv->length + (tokens == SIZE_MAX ? pending + PIPPIN_KV_PAGE_TOKENS
                               : pending          ? pippin_min(pending, tokens)
                                                  : 1 + session->speculator.most);
    return pippin_kv_shortfall(kv, kv->length, end) + pippin_speculator_shortfall(&session->speculator, end) +
           (tokens == SIZE_MAX && !kv->state ? kv->layout->state_bytes : 0);
}

size_t pippin_session_cached(const pippin_session *session, const int32_t *prompt, size_t count) {
    /* The last token is always computed, for its logits. */
    return count ? pippin_sequence_reusable(session->sequence, prompt, count - 1) : 0;
}

pippin_status pippin_session_copy_cache(pippin_session *session, const pippin_session *from, pippin_error *err) {
    if (session->model != from->model)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the sessions belong to different models");
    pippin_session_cancel(session);
    if (session == from) return PIPPIN_OK;
    PIPPIN_TRY(pippin_speculator_copy(&session->speculator, &from->speculator, err));
    pippin_sequence_fork(session->sequence, from->sequence);
    pippin_sequence_kv(session->sequence)->sharing = (pippin_sharing){0};
    return PIPPIN_OK;
}

void pippin_session_adopt(pippin_session *session) {
    pippin_progress *progress = &session->progress;
    if (session->sampler.options.recompute && !progress->token_count) return;
    pippin_page *draft = NULL;
    size_t length = pippin_session_length(session);
    if (!pippin_sequence_adopt(session->sequence, session->tokens, length, &draft)) return;
    size_t held = pippin_sequence_length(session->sequence);
    pippin_speculator_adopt(&session->speculator, session->tokens, held, &draft);
    progress->pending_tokens = length - held;
    if (!progress->token_count && held > session->reached) progress->cached_tokens += held - session->reached;
    session->reached = pippin_max(session->reached, held);
}

static void publish(pippin_session *session, pippin_kv *kv, size_t length) {
    const pippin_progress *progress = &session->progress;
    pippin_publication what = {.length = length, .ends = {progress->prompt_tokens, progress->token_count ? length : 0}};
    pippin_speculator_publish(&session->speculator, kv->sharing.cache, &what);
    pippin_cache_publish(kv, &what);
    pippin_page_pin(&what.draft, NULL);
}

/* Sharing a page that is still being written costs a copy of it. That is worth it for the last one of a prompt, but not
 * for one that holds the whole sequence. */
void pippin_session_publish(pippin_session *session) {
    pippin_kv *kv = pippin_sequence_kv(session->sequence);
    size_t length = kv->length - (session->progress.pending_tokens ? kv->length % PIPPIN_KV_PAGE_TOKENS : 0);
    if (kv->sharing.cache && kv->layout->paged && length) publish(session, kv, length);
}

void pippin_session_release(pippin_session *session) {
    pippin_kv *kv = pippin_sequence_kv(session->sequence);
    if (!kv->sharing.cache) return;
    pippin_sequence_keep(session->sequence, kv->length);
    if (kv->length && session->progress.finish != PIPPIN_FINISH_ERROR) publish(session, kv, kv->length);
    pippin_speculator_release(&session->speculator);
    pippin_sequence_rewind(session->sequence, 0);
}

void pippin_session_pause(pippin_session *session) {
    pippin_session_release(session);
    session->progress.pending_tokens = pippin_session_length(session);
}
