/* A request's grammar. Drafts are verified row by row, each row under its own mask, so the matcher never goes back. */
#include <stdlib.h>

#include "grammar/matcher.h"
#include "tasks/generate/session.h"

/* The answer's text must be the very bytes that the matcher has seen. */
static void align_text(pippin_matcher *matcher, pippin_transcript *transcript) {
    pippin_detokenizer *detokenizer = &transcript->detokenizer;
    transcript->keeps_special = detokenizer->had_token = true;
    if (transcript->split)
        pippin_matcher_allow_reasoning(matcher, pippin_reasoning_splitter_is_open(&transcript->splitter));
    char byte;
    if (!detokenizer->inside_text && pippin_tokenizer_stripped(detokenizer->tokenizer, &byte) == 1 && byte == ' ')
        pippin_matcher_drop_space(matcher);
    else
        detokenizer->inside_text = true;
}

pippin_status pippin_session_constrain(pippin_session *session, const pippin_grammar *grammar,
                                       pippin_transcript *transcript, pippin_error *err) {
    if (!grammar) return PIPPIN_OK;
    const pippin_chat *chat;
    PIPPIN_TRY(pippin_model_chat(session->model, &chat, err));
    const pippin_tokenizer *tokenizer = pippin_chat_tokenizer(chat);
    PIPPIN_TRY(pippin_matcher_create(grammar, tokenizer, &session->matcher, err));
    size_t ids = pippin_max(session->decoder->vocab_size, (size_t)pippin_tokenizer_vocab_size(tokenizer));
    session->sampler.allowed = calloc(pippin_divide_up(ids, 32), sizeof *session->sampler.allowed);
    if (!session->sampler.allowed) return pippin_fail_nomem(err);
    if (transcript->detokenizer.tokenizer) align_text(session->matcher, transcript);
    return PIPPIN_OK;
}

void pippin_session_unconstrain(pippin_session *session) {
    pippin_matcher_destroy(session->matcher);
    free(session->sampler.allowed);
    session->matcher = NULL;
    session->sampler.allowed = NULL;
}

pippin_status pippin_session_mask(pippin_session *session) {
    if (!session->matcher) return PIPPIN_OK;
    uint32_t *allowed = session->sampler.allowed;
    PIPPIN_TRY(pippin_matcher_mask(session->matcher, allowed, &session->error));
    const pippin_stop_ids *stops = &session->config->stops;
    uint32_t complete = pippin_matcher_is_complete(session->matcher);
    for (size_t i = 0; !session->sampler.options.ignore_eos && i < stops->count; i++) {
        size_t id = (size_t)stops->ids[i];
        if (id < session->decoder->vocab_size)
            allowed[id / 32] = (allowed[id / 32] & ~(1u << id % 32)) | complete << id % 32;
    }
    return PIPPIN_OK;
}

size_t pippin_session_force(pippin_session *session, size_t most) {
    if (!session->matcher || !session->decoder->max_tentative) return 0;
    int32_t *drafts = session->tokens + pippin_session_length(session);
    size_t count =
        pippin_matcher_forced(session->matcher, drafts, pippin_min(most, session->decoder->max_tentative - 1));
    for (size_t i = 0; i < count; i++)
        if ((size_t)drafts[i] >= session->decoder->vocab_size) return i;
    return count;
}
