#include "tasks/generate/session.h"

#include <math.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "grammar/matcher.h"

const char *pippin_finish_name(pippin_finish finish) {
    static const char *const names[] = {"none", "stop", "length", "cancelled", "error"};
    return (size_t)finish < PIPPIN_COUNT(names) ? names[finish] : "none";
}

/* A session without a request looks like one whose request was cancelled at once. */
static void clear_request(pippin_session *session) {
    pippin_transcript_free(&session->transcript);
    pippin_session_unconstrain(session);
    pippin_buffer_free(&session->logprobs);
    pippin_buffer_free(&session->top_logprobs);
    session->progress = (pippin_progress){.finish = PIPPIN_FINISH_CANCELLED,
                                          .content = {""},
                                          .reasoning = {""},
                                          .tokens = session->tokens,
                                          .stop_id = -1};
}

static pippin_status set_up(pippin_session *session, pippin_error *err) {
    PIPPIN_TRY(pippin_model_decoder(session->model, &session->decoder, err));
    PIPPIN_TRY(pippin_model_generation_config(session->model, &session->config, err));
    PIPPIN_TRY(pippin_sequence_create(session->decoder, &session->sequence, err));
    PIPPIN_TRY(pippin_speculator_init(&session->speculator, session->model->drafter, session->decoder, err));
    session->tokens = calloc(session->decoder->context, sizeof *session->tokens);
    if (!session->tokens) return pippin_fail_nomem(err);
    session->sampler = (pippin_sampler){.kernels = &pippin_engine_compute(session->model->engine)->kernels.vector,
                                        .vocab_size = session->decoder->vocab_size,
                                        .config = session->config,
                                        .tokens = session->tokens};
    clear_request(session);
    return PIPPIN_OK;
}

pippin_status pippin_session_create(pippin_model *model, pippin_session **out, pippin_error *err) {
    *out = NULL;
    pippin_session *session = calloc(1, sizeof *session);
    if (!session) return pippin_fail_nomem(err);
    session->model = model;
    pippin_status status = set_up(session, err);
    if (status == PIPPIN_OK)
        *out = session;
    else
        pippin_session_destroy(session);
    return status;
}

void pippin_session_destroy(pippin_session *session) {
    if (!session) return;
    clear_request(session);
    pippin_sampler_free(&session->sampler);
    pippin_speculator_free(&session->speculator);
    pippin_sequence_destroy(session->sequence);
    free(session->tokens);
    free(session);
}

const pippin_progress *pippin_session_progress(const pippin_session *session) { return &session->progress; }

const char *pippin_session_notice(const pippin_session *session) { return session->config->notice; }

static uint64_t fresh_seed(void) {
    uint64_t seed;
    if (getentropy(&seed, sizeof seed)) seed = (uint64_t)(pippin_seconds() * 1e9) << 11;
    return seed >> 11; /* 53 bits survive any JSON reader. */
}

static double or_default(double value, double fallback) { return value == PIPPIN_MODEL_DEFAULT ? fallback : value; }

/* Leaves 0 where nothing limits the answer. */
static pippin_status limit_length(const pippin_generation_config *config, size_t prompt_tokens, size_t *max_tokens,
                                  pippin_error *err) {
    if (!*max_tokens) *max_tokens = (size_t)config->max_new_tokens;
    if (*max_tokens || !config->max_length) return PIPPIN_OK;
    if (prompt_tokens >= (size_t)config->max_length)
        return pippin_fail(
            err, PIPPIN_ERR_LIMIT,
            "%s: max_length is %d, but the prompt has %zu tokens; give a limit on new tokens to go past it",
            config->path, config->max_length, prompt_tokens);
    *max_tokens = (size_t)config->max_length - prompt_tokens;
    return PIPPIN_OK;
}

static void fill_defaults(const pippin_session *session, size_t prompt_tokens, pippin_generate_options *options) {
    const pippin_generation_config *config = session->config;
    options->temperature = or_default(options->temperature, config->temperature);
    options->top_k = (int32_t)or_default(options->top_k, config->top_k);
    options->top_p = or_default(options->top_p, config->top_p);
    options->min_p = or_default(options->min_p, config->min_p);
    options->repetition_penalty = or_default(options->repetition_penalty, config->repetition_penalty);
    if (!options->seeded) options->seed = fresh_seed();
    size_t room = session->decoder->context - prompt_tokens;
    options->max_tokens = options->max_tokens ? pippin_min(options->max_tokens, room) : room;
    options->logprobs |= options->top_logprobs > 0 || options->prompt_logprobs;
    options->recompute |= options->prompt_logprobs;
    options->top_logprobs = pippin_min(options->top_logprobs, session->decoder->vocab_size);
}

static pippin_status check_request(const pippin_decoder *decoder, const int32_t *prompt, size_t count,
                                   const pippin_generate_options *options, pippin_error *err) {
    if (!count) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the prompt is empty");
    if (count >= decoder->context)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt has %zu tokens, but the context holds %zu%s", count,
                           decoder->context, count == decoder->context ? ", which leaves no room for an answer" : "");
    if (options->top_logprobs > PIPPIN_MAX_TOP_LOGPROBS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "top_logprobs is %zu; the limit is %d", options->top_logprobs,
                           PIPPIN_MAX_TOP_LOGPROBS);
    if (options->no_text && options->stop_count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "stop strings need text, which no_text turns off");
    return pippin_decoder_check_tokens(decoder, prompt, count, err);
}

/* Adds the model's stop strings to the request's. The list is kept in `all`. */
static pippin_status join_stops(const pippin_generation_config *config, pippin_generate_options *options,
                                pippin_buffer *all, pippin_error *err) {
    struct pippin_stop_strings own = config->stop_strings;
    if (!own.count || options->ignore_eos) return PIPPIN_OK;
    if (options->no_text)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: stop_strings need text, which no_text turns off",
                           config->path);
    pippin_buffer_add(all, own.items, own.count * sizeof *own.items);
    for (size_t i = 0; i < options->stop_count; i++) pippin_buffer_add(all, &options->stop[i], sizeof *options->stop);
    options->stop = (const void *)all->data;
    options->stop_count += own.count;
    return pippin_buffer_status(all, err);
}

static pippin_status start_text(pippin_session *session, const pippin_generate_options *options, const int32_t *prompt,
                                size_t count, pippin_transcript *out, pippin_error *err) {
    if (options->no_text) return PIPPIN_OK;
    const pippin_chat *chat;
    PIPPIN_TRY(pippin_model_chat(session->model, &chat, err));
    return pippin_transcript_start(out, pippin_chat_tokenizer(chat), options, prompt, count, err);
}

/* Those of the prompt, if they are wanted, come first. */
static pippin_status reserve_logprobs(pippin_session *session, size_t prompt_tokens, pippin_error *err) {
    const pippin_generate_options *options = &session->sampler.options;
    if (!options->logprobs) return PIPPIN_OK;
    pippin_progress *progress = &session->progress;
    size_t scored = options->prompt_logprobs ? prompt_tokens : 0, count = scored + options->max_tokens;
    size_t top_count = progress->top_count = options->top_logprobs;
    float *logprobs = pippin_buffer_extend(&session->logprobs, count * sizeof *logprobs);
    pippin_token_value *top =
        pippin_buffer_extend(&session->top_logprobs, pippin_max(count * top_count, 1) * sizeof *top);
    if (!logprobs || !top) return pippin_fail_nomem(err);
    progress->logprobs = logprobs + scored;
    progress->top_logprobs = top + scored * top_count;
    if (!scored) return PIPPIN_OK;
    progress->prompt_logprobs = logprobs;
    progress->prompt_top_logprobs = top;
    *logprobs = NAN;
    for (size_t i = 0; i < top_count; i++) top[i] = (pippin_token_value){-1, NAN};
    return PIPPIN_OK;
}

void pippin_session_score(pippin_session *session, const float *logits, size_t position, int32_t id) {
    const pippin_progress *progress = &session->progress;
    size_t index = progress->prompt_logprobs ? position : position - progress->prompt_tokens;
    float *logprobs = (void *)session->logprobs.data;
    pippin_token_value *top = (void *)session->top_logprobs.data;
    logprobs[index] =
        pippin_sampler_logprobs(&session->sampler, logits, id, top + index * progress->top_count, progress->top_count);
}

/* The arguments may point into the last request's results, so those go only when all has been copied. */
static pippin_status start(pippin_session *session, const int32_t *prompt, size_t count,
                           const pippin_generate_options *given, pippin_transcript *transcript, pippin_error *err) {
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&options, sizeof options, given, err));
    PIPPIN_TRY(check_request(session->decoder, prompt, count, &options, err));
    PIPPIN_TRY(pippin_model_share(session->model, session->sequence, options.cache, options.client, err));
    PIPPIN_TRY(limit_length(session->config, count, &options.max_tokens, err));
    fill_defaults(session, count, &options);
    PIPPIN_TRY(pippin_sampler_start(&session->sampler, &options, prompt, count, err));
    pippin_buffer stops = {0};
    pippin_status status = join_stops(session->config, &options, &stops, err);
    if (status == PIPPIN_OK) status = start_text(session, &options, prompt, count, transcript, err);
    pippin_buffer_free(&stops);
    PIPPIN_TRY(status);
    int32_t closing = transcript->split ? transcript->tags[1] : -1;
    if (options.max_reasoning_tokens && (closing < 0 || (size_t)closing >= session->decoder->vocab_size))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a limit on reasoning needs split_reasoning and a token </think>");
    memmove(session->tokens, prompt, count * sizeof *prompt);
    clear_request(session);
    PIPPIN_TRY(reserve_logprobs(session, count, err));
    PIPPIN_TRY(pippin_session_constrain(session, options.grammar, transcript, err));

    pippin_progress *progress = &session->progress;
    session->transcript = *transcript;
    progress->finish = PIPPIN_FINISH_NONE;
    progress->tokens = session->tokens + count;
    progress->prompt_tokens = count;
    if (options.recompute) pippin_sequence_rewind(session->sequence, 0);
    session->reached = progress->cached_tokens =
        pippin_sequence_start_prompt(session->sequence, session->tokens, count);
    progress->pending_tokens = count - progress->cached_tokens;
    progress->seed = options.seed;
    pippin_speculator_restart(&session->speculator, &pippin_sequence_kv(session->sequence)->sharing, options.recompute);
    pippin_session_adopt(session);
    return PIPPIN_OK;
}

pippin_status pippin_session_start(pippin_session *session, const int32_t *prompt, size_t count,
                                   const pippin_generate_options *options, pippin_error *err) {
    pippin_transcript transcript = {0};
    pippin_session_release(session);
    pippin_status status = start(session, prompt, count, options, &transcript, err);
    if (status != PIPPIN_OK) {
        pippin_transcript_free(&transcript);
        clear_request(session);
    }
    return status;
}

void pippin_session_mark_fresh(pippin_session *session) {
    pippin_progress *progress = &session->progress;
    progress->fresh_token = progress->token_count;
    progress->content.fresh = progress->content.size;
    progress->reasoning.fresh = progress->reasoning.size;
}

static void publish(pippin_text *text, const pippin_buffer *buffer) {
    text->data = buffer->size ? buffer->data : "";
    text->size = buffer->size;
}

static void publish_text(pippin_session *session) {
    publish(&session->progress.content, &session->transcript.content);
    publish(&session->progress.reasoning, &session->transcript.reasoning);
}

static pippin_status finish(pippin_session *session, pippin_finish reason) {
    pippin_status status = pippin_transcript_finish(&session->transcript, &session->error);
    publish_text(session);
    if (session->transcript.stopped) session->progress.stop_string = session->transcript.stops.match;
    session->progress.finish = session->transcript.stopped ? PIPPIN_FINISH_STOP : reason;
    return status;
}

void pippin_session_fail(pippin_session *session) {
    publish_text(session);
    session->progress.finish = PIPPIN_FINISH_ERROR;
    session->progress.error = session->error.message;
    pippin_session_release(session);
}

void pippin_session_cancel(pippin_session *session) {
    pippin_session_mark_fresh(session);
    if (pippin_session_running(session) && finish(session, PIPPIN_FINISH_CANCELLED) != PIPPIN_OK)
        pippin_session_fail(session);
    pippin_session_release(session);
}

pippin_status pippin_session_advance(pippin_session *session, const float *logits) {
    const pippin_generate_options *options = &session->sampler.options;
    pippin_progress *progress = &session->progress;
    size_t position = pippin_session_length(session);
    int32_t id;
    PIPPIN_TRY(pippin_session_mask(session));
    PIPPIN_TRY(pippin_sampler_choose(&session->sampler, logits, position, &id, &session->error));
    bool reasons = session->transcript.split && pippin_reasoning_splitter_is_open(&session->transcript.splitter);
    /* The tag cannot follow a part of a character. */
    if (reasons && options->max_reasoning_tokens && progress->reasoning_tokens >= options->max_reasoning_tokens &&
        !session->transcript.detokenizer.held_size && !session->transcript.detokenizer.fallback.size)
        id = session->transcript.tags[1];
    if (options->logprobs) pippin_session_score(session, logits, position, id);
    if (!options->ignore_eos && pippin_stop_ids_have(&session->config->stops, id)) {
        progress->stop_id = id;
        bool early = session->matcher && !pippin_matcher_is_complete(session->matcher); /* By forced_eos_token_id. */
        return finish(session, early ? PIPPIN_FINISH_LENGTH : PIPPIN_FINISH_STOP);
    }
    if (session->matcher) PIPPIN_TRY(pippin_matcher_accept(session->matcher, id, &session->error));
    pippin_sampler_accept(&session->sampler, id);
    session->tokens[position] = id;
    progress->token_count++;
    progress->reasoning_tokens += reasons;
    PIPPIN_TRY(pippin_transcript_push(&session->transcript, id, &session->error));
    publish_text(session);
    if (session->matcher && pippin_matcher_is_finished(session->matcher)) return finish(session, PIPPIN_FINISH_STOP);
    if (session->transcript.stopped || progress->token_count == options->max_tokens)
        return finish(session, PIPPIN_FINISH_LENGTH); /* Which a stop string overrules. */
    return PIPPIN_OK;
}
