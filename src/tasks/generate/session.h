/* A session and its request. session.c starts and ends requests, step.c runs the model for them, and pages.c
 * shares what they computed. */
#ifndef PIPPIN_TASKS_GENERATE_SESSION_H
#define PIPPIN_TASKS_GENERATE_SESSION_H

#include "drafters/speculator.h"
#include "model/model.h"
#include "sampling/sampler.h"
#include "tasks/generate/transcript.h"

struct pippin_session {
    pippin_model *model;
    const pippin_decoder *decoder;
    const pippin_generation_config *config;
    pippin_sequence *sequence; /* While a request runs, it holds a proper prefix of `tokens`. */
    int32_t *tokens;           /* The prompt, then the output; during a step, drafts follow. Room for the context. */
    pippin_sampler sampler;    /* Has the request's options, with the defaults filled in. */
    pippin_speculator speculator;
    pippin_transcript transcript;
    pippin_matcher *matcher; /* NULL without a grammar. */
    pippin_buffer logprobs, top_logprobs;
    pippin_progress progress;
    pippin_error error;
    size_t reached; /* The most of its prompt that it has held. After a pause, that is not found in the cache anew. */
    bool listed;    /* While a step looks for a session that was given twice. */
};

static inline bool pippin_session_running(const pippin_session *session) {
    return session->progress.finish == PIPPIN_FINISH_NONE;
}
static inline size_t pippin_session_length(const pippin_session *session) {
    return session->progress.prompt_tokens + session->progress.token_count;
}

/* These do nothing without a shared cache. In its prompt, a session skips ahead to what the cache holds, and publishes
 * what it has computed. At its end it leaves all to the cache. A pause does that too, and makes all its tokens pending.
 */
void pippin_session_adopt(pippin_session *session);
void pippin_session_publish(pippin_session *session);
void pippin_session_release(pippin_session *session);
void pippin_session_pause(pippin_session *session);
/* The bytes of the pages that it lacks for a step of at most `tokens`; for SIZE_MAX, for its prompt and one page more.
 */
size_t pippin_session_shortfall(pippin_session *session, size_t tokens);

/* constraint.c. These do nothing without a grammar. The first is given the request's transcript before any token. */
pippin_status pippin_session_constrain(pippin_session *session, const pippin_grammar *grammar,
                                       pippin_transcript *transcript, pippin_error *err);
void pippin_session_unconstrain(pippin_session *session);
/* Tells the sampler which tokens may come next. */
pippin_status pippin_session_mask(pippin_session *session);
/* Writes at most `most` drafts after the session's tokens, for text that the grammar forces, and returns how many. */
size_t pippin_session_force(pippin_session *session, size_t most);

/* From here on, what is added counts as fresh. */
void pippin_session_mark_fresh(pippin_session *session);
/* Notes the log-probabilities for the token at a position, given the logits before it. */
void pippin_session_score(pippin_session *session, const float *logits, size_t position, int32_t id);
/* Chooses the next token from its logits and appends it, which may finish the request. The message of a failure is in
 * the session's `error`. */
pippin_status pippin_session_advance(pippin_session *session, const float *logits);
/* Ends the request with the message in `error`. */
void pippin_session_fail(pippin_session *session);

#endif
