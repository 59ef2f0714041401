#include "tasks/decide/decider.h"

#include <math.h>
#include <stdlib.h>

#include "model/locate.h"
#include "pippin/embed.h"
#include "pippin/fit.h"
#include "tasks/decide/answer.h"
#include "tasks/decide/backend.h"
#include "text/tokenizer.h"

/* Every prompt repeats the state, so a huge request is encoded and scored in batches of about this size. */
enum { BATCH_BYTES = 16 << 20 };

typedef struct {
    pippin_request request; /* First, so that a question leads here. */
    pippin_status status;
    pippin_error error;
    const pippin_question **failed;
    size_t failed_count;
} outcome;

struct pippin_decider {
    pippin_arena arena;
    pippin_decision_config config;
    pippin_decide_setup setup;
    const pippin_decide_backend *backend;
    void *state; /* The backend's. */

    outcome *outcomes; /* Of the last batch. */
    size_t count;
    const outcome *last; /* Whose reply was given last; NULL if that failed as a whole. */
};

bool pippin_decide_may_go_on(void *options, size_t done) {
    (void)done;
    const pippin_decide_options *given = options;
    return !given->callback || given->callback(given->context);
}

static pippin_status poll_callback(void *context, const pippin_op_call *call, double seconds) {
    (void)call, (void)seconds;
    return pippin_decide_may_go_on(context, 0) ? PIPPIN_OK : PIPPIN_ERR_CANCELLED;
}

pippin_status pippin_decide_begin_pass(const pippin_decide_setup *setup, pippin_frame *const *frames, size_t count,
                                       size_t tokens) {
    const pippin_decide_options *options = &setup->options;
    for (size_t i = 0; i < count; i++) pippin_frame_observe(frames[i], poll_callback, (void *)options);
    return !options->before_pass || options->before_pass(options->context, tokens) ? PIPPIN_OK : PIPPIN_ERR_CANCELLED;
}

size_t pippin_same_request(pippin_question *const *questions, size_t count) {
    size_t same = 0;
    while (same < count && questions[same]->request == questions[0]->request) same++;
    return same;
}

static pippin_status load(pippin_decider *decider, pippin_model *model, pippin_error *err) {
    pippin_decision_config *config = &decider->config;
    pippin_decide_setup *setup = &decider->setup;
    bool has_head = pippin_model_is_decision(model);
    decider->backend = has_head                         ? &pippin_packed_backend
                       : pippin_model_is_fitted(model)  ? &pippin_fitted_backend
                       : pippin_model_is_encoder(model) ? &pippin_likeness_backend
                                                        : &pippin_chat_backend;
    if (has_head) PIPPIN_TRY(pippin_model_decision_config(model, config, err));
    if (!config->name) {
        pippin_origin origin;
        PIPPIN_TRY(pippin_locate_origin(&decider->arena, model->info.path, &origin, err));
        config->name = origin.repository ? origin.repository : origin.name;
    }

    *setup = (pippin_decide_setup){.model = model, .config = config, .max_tokens = SIZE_MAX};
    if (config->max_tokens) setup->max_tokens = config->max_tokens;
    if (model->options.context) setup->max_tokens = pippin_min(setup->max_tokens, model->options.context);
    PIPPIN_TRY(pippin_model_chat(model, &setup->chat, err));
    return pippin_model_blame(model, decider->backend->open(setup, &decider->state, err), err);
}

pippin_status pippin_decider_create(pippin_model *model, pippin_decider **out, pippin_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return pippin_fail_nomem(err);
    pippin_status status = load(*out, model, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_decider_destroy(*out);
    *out = NULL;
    return status;
}

static void forget(pippin_decider *decider) {
    for (size_t i = 0; i < decider->count; i++) pippin_arena_free(&decider->outcomes[i].request.arena);
    free(decider->outcomes);
    decider->last = decider->outcomes = NULL;
    decider->count = 0;
}

void pippin_decider_destroy(pippin_decider *decider) {
    if (!decider) return;
    decider->backend->close(decider->state);
    forget(decider);
    pippin_arena_free(&decider->arena);
    free(decider);
}

const char *pippin_decider_name(const pippin_decider *decider) { return decider->config.name; }

const char *pippin_decider_problem(const pippin_decider *decider, size_t index) {
    return decider->last && index < decider->last->failed_count ? decider->last->failed[index]->problem : NULL;
}

const char *pippin_decider_error(const pippin_decider *decider, size_t index) {
    return decider->last && index < decider->last->failed_count ? decider->last->failed[index]->error : NULL;
}

size_t pippin_decider_input_tokens(const pippin_decider *decider) {
    return decider->last ? decider->last->request.input_tokens : 0;
}

const pippin_question *pippin_decider_question(const pippin_decider *decider, size_t index) {
    const outcome *last = decider ? decider->last : NULL;
    return last && index < last->request.count ? &last->request.questions[index] : NULL;
}

/* A state that is past the limit by itself is tokenised once, not once for each question. */
static pippin_status reject_huge_state(const pippin_decider *decider, pippin_request *request, pippin_error *err) {
    size_t limit = request->max_tokens;
    pippin_buffer text = {0}, ids = {0};
    pippin_payload_write(&text, request->state, decider->backend->style);
    pippin_encode_rules rules = {.flags = PIPPIN_ENCODE_PARSE_SPECIAL,
                                 .plain = &(pippin_text_range){0, text.size, PIPPIN_FROM_STRANGER},
                                 .plain_count = !request->parse_special,
                                 .room = limit};
    pippin_status status = pippin_buffer_status(&text, err);
    if (status == PIPPIN_OK && text.size > limit)
        status = pippin_tokenizer_append(pippin_chat_tokenizer(decider->setup.chat), text.data, text.size, rules, &ids,
                                         NULL);
    bool huge = status == PIPPIN_ERR_LIMIT || ids.size / sizeof(int32_t) > limit;
    for (size_t i = 0; huge && i < request->count; i++)
        if (!request->questions[i].error)
            pippin_question_reject(request, &request->questions[i], PIPPIN_MAX_LENGTH_EXCEEDED,
                                   "the state alone has more tokens than the limit of %zu", limit);
    pippin_buffer_free(&text);
    pippin_buffer_free(&ids);
    return status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(err) : PIPPIN_OK;
}

static pippin_status encode(pippin_decider *decider, pippin_question *question, pippin_arena *prompts,
                            pippin_error *err) {
    PIPPIN_TRY(poll_callback(&decider->setup.options, NULL, 0));
    pippin_request *request = question->request;
    pippin_error cause;
    pippin_status status = decider->backend->encode(decider->state, request, question, prompts, &cause);
    if (status == PIPPIN_ERR_LIMIT)
        pippin_question_reject(request, question, PIPPIN_MAX_LENGTH_EXCEEDED, "%s", cause.message);
    else if (status != PIPPIN_OK)
        return pippin_fail(err, status, "%s", cause.message);
    if (!question->error && question->token_count > decider->setup.max_tokens)
        pippin_question_reject(request, question, PIPPIN_MAX_LENGTH_EXCEEDED,
                               "its prompt has %zu tokens; the limit is %zu", question->token_count,
                               decider->setup.max_tokens);
    if (!question->error) request->input_tokens += question->token_count;
    return PIPPIN_OK;
}

static pippin_status score(pippin_decider *decider, pippin_question *const *questions, size_t count,
                           pippin_error *err) {
    pippin_status status = decider->backend->score(decider->state, questions, count, err);
    /* The inputs are ours, so a model that refuses them is at fault, not the request. */
    if (status == PIPPIN_ERR_ARGUMENT) status = PIPPIN_ERR_FORMAT;
    if (status != PIPPIN_OK && status != PIPPIN_ERR_CANCELLED) pippin_model_blame(decider->setup.model, status, err);
    for (size_t i = 0; status == PIPPIN_OK && i < count; i++)
        pippin_answer_settle(questions[i]->request, questions[i], &decider->config, decider->setup.options.temperature);
    return status;
}

/* Whether another request may yet succeed. */
static bool is_own_failure(pippin_status status) {
    return status == PIPPIN_ERR_ARGUMENT || status == PIPPIN_ERR_LIMIT || status == PIPPIN_ERR_NUMERIC;
}

/* After a failure that one request may have caused, each is scored alone. */
static pippin_status score_together(pippin_decider *decider, pippin_question *const *questions, size_t count,
                                    pippin_error *err) {
    pippin_status status = count ? score(decider, questions, count, err) : PIPPIN_OK;
    if (decider->count == 1 || !is_own_failure(status)) return status;
    for (size_t done = 0, own; done < count; done += own) {
        outcome *of = (outcome *)questions[done]->request;
        own = pippin_same_request(questions + done, count - done);
        if (of->status == PIPPIN_OK) of->status = score(decider, questions + done, own, &of->error);
        if (of->status != PIPPIN_OK && !is_own_failure(of->status))
            return pippin_fail(err, of->status, "%s", of->error.message);
    }
    return PIPPIN_OK;
}

static pippin_status answer_questions(pippin_decider *decider, pippin_question **questions, size_t count,
                                      pippin_error *err) {
    pippin_status status = PIPPIN_OK;
    for (size_t next = 0; status == PIPPIN_OK && next < count;) {
        pippin_arena prompts = {0};
        size_t encoded = 0; /* They move to the front, which is done with. */
        for (; status == PIPPIN_OK && next < count && prompts.total < BATCH_BYTES; next++) {
            status = encode(decider, questions[next], &prompts, err);
            if (!questions[next]->error) questions[encoded++] = questions[next];
        }
        if (status == PIPPIN_OK) status = score_together(decider, questions, encoded, err);
        pippin_arena_free(&prompts);
    }
    return status == PIPPIN_ERR_CANCELLED ? pippin_fail(err, status, "cancelled") : status;
}

/* Adds the valid questions to `open`. */
static pippin_status read_request(const pippin_decider *decider, outcome *of, const char *text, size_t size,
                                  pippin_buffer *open, pippin_error *err) {
    pippin_request *request = &of->request;
    request->parse_special = decider->setup.options.parse_special;
    request->own_questions = decider->setup.own_questions;
    request->max_tokens = decider->setup.max_tokens;
    of->status = pippin_request_parse(request, text, size, &of->error);
    if (of->status != PIPPIN_OK) return is_own_failure(of->status) ? PIPPIN_OK : pippin_fail_nomem(err);
    PIPPIN_TRY(reject_huge_state(decider, request, err));
    for (pippin_question *at = request->questions; at < request->questions + request->count; at++)
        if (!at->error) pippin_buffer_add(open, (const void *)&at, sizeof(pippin_question *));
    return pippin_buffer_status(open, err);
}

static pippin_status list_failures(outcome *of, pippin_error *err) {
    pippin_request *request = &of->request;
    of->failed = pippin_arena_new(&request->arena, const pippin_question *, request->count);
    if (!of->failed) return pippin_fail_nomem(err);
    for (size_t i = 0; i < request->count; i++) {
        const pippin_question *question = &request->questions[i];
        if (question->error && !question->problem) return pippin_fail_nomem(err);
        if (question->error) of->failed[of->failed_count++] = question;
    }
    return PIPPIN_OK;
}

static pippin_status answer_all(pippin_decider *decider, const char *const *requests, const size_t *sizes, size_t count,
                                bool are_records, const pippin_decide_options *options, pippin_error *err) {
    forget(decider);
    decider->setup.options = (pippin_decide_options)PIPPIN_DECIDE_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&decider->setup.options, sizeof decider->setup.options, options, err));
    if (!isfinite(decider->setup.options.temperature) || decider->setup.options.temperature < 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the temperature must be a finite number, and not negative");
    if (!(decider->outcomes = calloc(count + !count, sizeof *decider->outcomes))) return pippin_fail_nomem(err);
    decider->count = count;
    pippin_buffer open = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; status == PIPPIN_OK && i < count; i++) {
        decider->outcomes[i].request.is_record = are_records;
        status = read_request(decider, &decider->outcomes[i], requests[i], sizes[i], &open, err);
    }
    if (status == PIPPIN_OK)
        status = answer_questions(decider, (pippin_question **)(void *)open.data, open.size / sizeof(pippin_question *),
                                  err);
    for (size_t i = 0; status == PIPPIN_OK && i < count; i++) status = list_failures(&decider->outcomes[i], err);
    pippin_buffer_free(&open);
    if (status != PIPPIN_OK) forget(decider);
    return status;
}

static pippin_status select_outcome(pippin_decider *decider, size_t index, pippin_error *err) {
    decider->last = NULL;
    if (index >= decider->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the last batch has no request %zu", index);
    const outcome *of = &decider->outcomes[index];
    if (of->status != PIPPIN_OK) return pippin_fail(err, of->status, "%s", of->error.message);
    decider->last = of;
    return PIPPIN_OK;
}

pippin_status pippin_decider_answer_record(pippin_decider *decider, const char *text, size_t size, pippin_error *err) {
    PIPPIN_TRY(answer_all(decider, &text, &size, 1, true, NULL, err));
    return select_outcome(decider, 0, err);
}

pippin_status pippin_decide_batch(pippin_decider *decider, const char *const *requests, const size_t *sizes,
                                  size_t count, const pippin_decide_options *options, pippin_error *err) {
    return answer_all(decider, requests, sizes, count, false, options, err);
}

pippin_status pippin_decider_reply(pippin_decider *decider, size_t index, char **reply, pippin_error *err) {
    *reply = NULL;
    PIPPIN_TRY(select_outcome(decider, index, err));
    const char *name = decider->setup.options.model_name;
    pippin_buffer text = {0};
    pippin_reply_write(&text, &decider->last->request, name ? name : decider->config.name);
    return pippin_buffer_take(&text, reply, err);
}

pippin_status pippin_decide(pippin_decider *decider, const char *request, size_t size,
                            const pippin_decide_options *options, char **reply, pippin_error *err) {
    *reply = NULL;
    PIPPIN_TRY(pippin_decide_batch(decider, &request, &size, 1, options, err));
    return pippin_decider_reply(decider, 0, reply, err);
}
