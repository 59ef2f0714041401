/* One pass of the model for many sessions. */
#include "base/clock.h"
#include "tasks/generate/session.h"

typedef struct {
    pippin_session *sessions[PIPPIN_DECODER_MAX_BATCH];
    pippin_feed feeds[PIPPIN_DECODER_MAX_BATCH];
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

static void run(batch *work) {
    double start = pippin_seconds();
    pippin_error error;
    pippin_status fed = pippin_decoder_feed(work->feeds, work->count, &error);
    for (size_t i = 0; i < work->count; i++) {
        pippin_session *session = work->sessions[i];
        const pippin_feed *feed = &work->feeds[i];
        pippin_progress *progress = &session->progress;
        if (fed != PIPPIN_OK) {
            session->error = error;
            fail(work, session, fed);
            continue;
        }
        pippin_status status = feed->wanted ? pippin_session_advance(session, feed->logits) : PIPPIN_OK;
        if (status != PIPPIN_OK) fail(work, session, status);
        if (progress->pending_tokens) {
            progress->pending_tokens -= feed->count;
            progress->prefill_seconds += pippin_seconds() - start;
        } else {
            progress->decode_passes++;
            progress->decode_seconds += pippin_seconds() - start;
        }
    }
    work->count = 0;
}

pippin_status pippin_sessions_step(pippin_session *const *sessions, size_t count, size_t slice, pippin_error *err) {
    PIPPIN_TRY(check_sessions(sessions, count, err));
    batch work = {.err = err};
    size_t budget = slice ? slice : PIPPIN_DECODER_CHUNK;
    for (size_t i = 0; i < count; i++) {
        pippin_session *session = sessions[i];
        pippin_session_mark_fresh(session);
        if (!pippin_session_running(session)) continue;
        size_t done = pippin_sequence_length(session->sequence), left = pippin_session_length(session) - done;
        size_t taken = left;
        if (session->progress.pending_tokens) {
            taken = pippin_min(left, budget);
            budget -= taken;
        }
        if (!taken) continue;
        work.sessions[work.count] = session;
        work.feeds[work.count++] = (pippin_feed){session->sequence, session->tokens + done, taken, taken == left};
        if (work.count == PIPPIN_DECODER_MAX_BATCH) run(&work);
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
