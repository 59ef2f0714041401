/* One pass of the model for many sessions. */
#include "base/clock.h"
#include "tasks/generate/session.h"

enum { SCORED_ROWS = 64 }; /* Of a prompt, in one step. Each is as long as the vocabulary. */

typedef struct {
    pippin_session *sessions[PIPPIN_MAX_BATCH];
    pippin_feed feeds[PIPPIN_MAX_BATCH];
    size_t count;
    pippin_status status; /* The step's first failure. */
    pippin_error *err;
} batch;

static pippin_status check_sessions(pippin_session *const *sessions, size_t count, pippin_error *err) {
    size_t good = 0;
    while (good < count && !sessions[good]->listed && sessions[good]->model == sessions[0]->model)
        sessions[good++]->listed = true;
    for (size_t i = 0; i < good; i++) sessions[i]->listed = false;
    if (good == count) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a step takes different sessions of one model");
}

static void fail(batch *work, pippin_session *session, pippin_status status) {
    const pippin_node *overflow = pippin_frame_overflow(pippin_sequence_frame(session->sequence));
    if (overflow && status == PIPPIN_ERR_NUMERIC)
        pippin_error_set(&session->error, "%s, after %s %s overflowed fp16", session->error.message, overflow->op,
                         pippin_node_label(overflow));
    pippin_model_blame(session->model, status, &session->error);
    /* The cache may hold the NaN. */
    if (status == PIPPIN_ERR_NUMERIC) pippin_sequence_rewind(session->sequence, 0);
    pippin_session_fail(session);
    if (work->status == PIPPIN_OK) work->status = pippin_fail(work->err, status, "%s", session->error.message);
}

/* Chooses a token from each row in turn, as plain decoding would, for as long as the choice is the draft that the next
 * row was fed. The random draws go by position, so this holds when sampling too. `*used` counts the rows. */
static pippin_status choose_tokens(pippin_session *session, const pippin_feed *feed, size_t *used) {
    for (*used = 0; *used < feed->wanted && pippin_session_running(session);) {
        size_t row = (*used)++, position = pippin_session_length(session);
        int32_t draft = *used < feed->wanted ? session->tokens[position] : -1;
        PIPPIN_TRY(pippin_session_advance(session, feed->logits + row * session->decoder->vocab_size));
        if (pippin_session_length(session) == position || session->tokens[position] != draft) break;
        session->progress.accepted_tokens++;
    }
    return PIPPIN_OK;
}

static bool scores_prompt(const pippin_session *session) {
    return session->progress.prompt_logprobs && !session->progress.token_count;
}

/* Leaves the feed as it would be without scoring: with the row of the prompt's last token, or with none. */
static void score_prompt(pippin_session *session, pippin_feed *feed) {
    size_t position = (size_t)(feed->tokens - session->tokens) + 1;
    for (; feed->wanted && position < session->progress.prompt_tokens; position++, feed->wanted--) {
        pippin_session_score(session, feed->logits, position, session->tokens[position]);
        feed->logits += session->decoder->vocab_size;
    }
}

/* Adds the time of taking tokens back to `*seconds`, since it is a cost of drafting. */
static pippin_status take_results(pippin_session *session, pippin_feed *feed, double *seconds) {
    if (scores_prompt(session)) score_prompt(session, feed);
    size_t used;
    pippin_status status = choose_tokens(session, feed, &used);
    double start = pippin_seconds();
    if (feed->wanted > 1) PIPPIN_TRY(pippin_sequence_commit(session->sequence, used, &session->error));
    *seconds += pippin_seconds() - start;
    PIPPIN_TRY(status);
    return pippin_speculator_keep(&session->speculator, session->tokens, pippin_sequence_length(session->sequence),
                                  pippin_session_length(session) - 1, &session->error);
}

/* Repeats a feed of a pass that failed. Recurrent layers may have gone back past its start. */
static pippin_status feed_alone(pippin_session *session, pippin_feed *feed) {
    size_t kept = pippin_sequence_length(session->sequence), start = (size_t)(feed->tokens - session->tokens);
    pippin_feed lost = {.sequence = session->sequence, .tokens = session->tokens + kept, .count = start - kept};
    if (lost.count) PIPPIN_TRY(pippin_decoder_feed(&lost, 1, &session->error));
    if (feed->wanted > 1 && !scores_prompt(session)) pippin_sequence_mark(session->sequence);
    return pippin_decoder_feed(feed, 1, &session->error);
}

static void run(batch *work) {
    double start = pippin_seconds();
    pippin_error error;
    pippin_status fed = pippin_decoder_feed(work->feeds, work->count, &error);
    double pass_seconds = pippin_seconds() - start;
    size_t rows = 0;
    bool all_decoding = true;
    for (size_t i = 0; i < work->count; i++) {
        rows += work->feeds[i].count;
        all_decoding &= !work->sessions[i]->progress.pending_tokens;
    }
    for (size_t i = 0; i < work->count; i++) {
        pippin_session *session = work->sessions[i];
        pippin_feed *feed = &work->feeds[i];
        pippin_progress *progress = &session->progress;
        if (fed != PIPPIN_OK) session->error = error;
        /* A failed pass does not say whose fault it was, so each session then tries alone. */
        pippin_status status = fed != PIPPIN_OK && work->count > 1 ? feed_alone(session, feed) : fed;
        if (status != PIPPIN_OK) {
            fail(work, session, status);
            continue;
        }
        status = take_results(session, feed, &pass_seconds);
        if (status != PIPPIN_OK) fail(work, session, status);
        if (progress->pending_tokens) {
            progress->pending_tokens -= feed->count;
            session->reached = pippin_max(session->reached, pippin_sequence_length(session->sequence));
            if (pippin_session_running(session)) pippin_session_publish(session);
            progress->prefill_seconds += pippin_seconds() - start;
        } else {
            progress->decode_passes++;
            progress->decode_seconds += pippin_seconds() - start;
        }
        if (!pippin_session_running(session)) pippin_session_release(session);
    }
    for (size_t i = 0; fed == PIPPIN_OK && all_decoding && i < work->count; i++)
        if (work->sessions[i]->speculator.drafter)
            pippin_controller_passed(&work->sessions[i]->speculator.controller, rows, pass_seconds);
    work->count = 0;
}

/* Runs the drafter for the sessions in `work`, and empties that. */
static void draft(batch *work, size_t decoding) {
    pippin_speculator *speculators[PIPPIN_MAX_BATCH];
    for (size_t i = 0; i < work->count; i++) speculators[i] = &work->sessions[i]->speculator;
    pippin_error error;
    double start = pippin_seconds();
    pippin_status status = pippin_speculators_draft(speculators, work->count, decoding, &error);
    double seconds = pippin_seconds() - start;
    for (size_t i = 0; i < work->count; i++) {
        pippin_session *session = work->sessions[i];
        session->progress.draft_seconds += seconds;
        session->progress.decode_seconds += seconds;
        if (status == PIPPIN_OK) continue;
        session->error = error;
        fail(work, session, status);
    }
    work->count = 0;
}

/* Puts drafts after the one token that a decoding session feeds, or returns true if its drafter is to do that. Each
 * could yield a token, so the limit on the output, which lies within the context, also keeps them inside the cache. */
static bool plan_drafts(pippin_session *session, size_t decoding) {
    pippin_progress *progress = &session->progress;
    size_t length = pippin_session_length(session);
    pippin_speculator *speculator = &session->speculator;
    speculator->count = 0;
    if (!(speculator->drafter || session->matcher) || !pippin_session_running(session) || progress->pending_tokens ||
        pippin_sequence_length(session->sequence) + 1 != length)
        return false;
    size_t room = session->sampler.options.max_tokens - progress->token_count - 1;
    double start = pippin_seconds();
    speculator->count = pippin_session_force(session, room);
    bool waits = !speculator->count && pippin_speculator_plan(speculator, session->tokens, length, room, decoding);
    double seconds = pippin_seconds() - start;
    progress->draft_seconds += seconds;
    progress->decode_seconds += seconds;
    return waits;
}

static size_t count_decoding(pippin_session *const *sessions, size_t count) {
    size_t decoding = 0;
    for (size_t i = 0; i < count; i++)
        decoding += pippin_session_running(sessions[i]) && !sessions[i]->progress.pending_tokens;
    return pippin_min(decoding, PIPPIN_MAX_BATCH);
}

pippin_status pippin_sessions_step(pippin_session *const *sessions, size_t count, size_t slice, pippin_error *err) {
    PIPPIN_TRY(check_sessions(sessions, count, err));
    batch work = {.err = err};
    size_t budget = slice ? slice : PIPPIN_DECODER_CHUNK, decoding = count_decoding(sessions, count);
    for (size_t i = 0; i < count; i++) {
        pippin_session_mark_fresh(sessions[i]);
        if (plan_drafts(sessions[i], decoding)) work.sessions[work.count++] = sessions[i];
        if (work.count == PIPPIN_MAX_BATCH || (work.count && i + 1 == count)) draft(&work, decoding);
    }
    for (size_t i = 0; i < count; i++) {
        pippin_session *session = sessions[i];
        if (!pippin_session_running(session)) continue;
        if (session->progress.pending_tokens && budget) pippin_session_adopt(session);
        size_t done = pippin_sequence_length(session->sequence), left = pippin_session_length(session) - done;
        pippin_feed feed = {
            .sequence = session->sequence, .tokens = session->tokens + done, .count = left, .wanted = 1};
        if (session->progress.pending_tokens) {
            feed.count = pippin_min(left, budget);
            if (session->decoder->tap_count) feed.count = pippin_min(feed.count, PIPPIN_DECODER_CHUNK);
            feed.wanted = feed.count == left;
            if (scores_prompt(session)) feed.wanted = feed.count = pippin_min(feed.count, SCORED_ROWS);
            budget -= feed.count;
        } else if (session->speculator.count) {
            session->progress.drafted_tokens += session->speculator.count;
            feed.wanted = feed.count += session->speculator.count;
            pippin_sequence_mark(session->sequence);
        }
        if (!feed.count) continue;
        feed.taps = pippin_speculator_taps(&session->speculator, done);
        work.sessions[work.count] = session;
        work.feeds[work.count++] = feed;
        if (work.count == PIPPIN_MAX_BATCH) run(&work);
    }
    if (work.count) run(&work);
    return work.status;
}

pippin_status pippin_generate(pippin_session *session, const int32_t *prompt, size_t count,
                              const pippin_generate_options *options, pippin_progress_callback *callback, void *context,
                              pippin_error *err) {
    PIPPIN_TRY(pippin_session_start(session, prompt, count, options, err));
    while (pippin_session_running(session)) {
        PIPPIN_TRY(pippin_sessions_step(&session, 1, 0, err));
        if (callback && !callback(context, &session->progress) && pippin_session_running(session)) {
            pippin_session_cancel(session);
            return pippin_fail(err, PIPPIN_ERR_CANCELLED, "cancelled");
        }
    }
    return PIPPIN_OK;
}
