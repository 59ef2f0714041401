#include "tasks/decide/decider.h"

#include <math.h>
#include <stdlib.h>

#include "model/locate.h"
#include "tasks/decide/answer.h"
#include "tasks/decide/backend.h"
#include "text/tokenizer.h"

/* Every prompt repeats the state, so a huge request is encoded and scored in batches of about this size. */
enum { BATCH_BYTES = 16 << 20 };

struct pippin_decider {
    pippin_arena arena;
    pippin_decision_config config;
    pippin_decide_setup setup;
    const pippin_decide_backend *backend;
    void *state; /* The backend's. */

    /* Of the last request. */
    pippin_request request;
    bool answered;
    const pippin_question **failed;
    size_t failed_count;
};

static pippin_status poll_callback(void *context, const pippin_op_call *call, double seconds) {
    (void)call, (void)seconds;
    const pippin_decide_options *options = context;
    return !options->callback || options->callback(options->context) ? PIPPIN_OK : PIPPIN_ERR_CANCELLED;
}

pippin_status pippin_decide_begin_pass(const pippin_decide_setup *setup, pippin_frame *frame, size_t tokens) {
    const pippin_decide_options *options = &setup->options;
    pippin_frame_observe(frame, poll_callback, (void *)options);
    return !options->before_pass || options->before_pass(options->context, tokens) ? PIPPIN_OK : PIPPIN_ERR_CANCELLED;
}

static pippin_status load(pippin_decider *decider, pippin_model *model, pippin_error *err) {
    pippin_decision_config *config = &decider->config;
    pippin_decide_setup *setup = &decider->setup;
    bool has_head = pippin_model_is_decision(model);
    decider->backend = has_head ? &pippin_packed_backend : &pippin_label_backend;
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

void pippin_decider_destroy(pippin_decider *decider) {
    if (!decider) return;
    decider->backend->close(decider->state);
    pippin_arena_free(&decider->request.arena);
    pippin_arena_free(&decider->arena);
    free(decider);
}

const char *pippin_decider_name(const pippin_decider *decider) { return decider->config.name; }

const char *pippin_decider_problem(const pippin_decider *decider, size_t index) {
    return index < decider->failed_count ? decider->failed[index]->problem : NULL;
}

const char *pippin_decider_error(const pippin_decider *decider, size_t index) {
    return index < decider->failed_count ? decider->failed[index]->error : NULL;
}

size_t pippin_decider_input_tokens(const pippin_decider *decider) { return decider->request.input_tokens; }

const pippin_question *pippin_decider_question(const pippin_decider *decider, size_t index) {
    return decider && decider->answered && index < decider->request.count ? &decider->request.questions[index] : NULL;
}

/* A state that is past the limit by itself is tokenised once, not once for each question. */
static pippin_status reject_huge_state(pippin_decider *decider, pippin_error *err) {
    pippin_request *request = &decider->request;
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
    pippin_error cause;
    pippin_status status = decider->backend->encode(decider->state, &decider->request, question, prompts, &cause);
    if (status == PIPPIN_ERR_LIMIT)
        pippin_question_reject(&decider->request, question, PIPPIN_MAX_LENGTH_EXCEEDED, "%s", cause.message);
    else if (status != PIPPIN_OK)
        return pippin_fail(err, status, "%s", cause.message);
    if (!question->error && question->token_count > decider->setup.max_tokens)
        pippin_question_reject(&decider->request, question, PIPPIN_MAX_LENGTH_EXCEEDED,
                               "its prompt has %zu tokens; the limit is %zu", question->token_count,
                               decider->setup.max_tokens);
    if (!question->error) decider->request.input_tokens += question->token_count;
    return PIPPIN_OK;
}

/* Answers questions from `*next` on, and moves that. `batch` has room for all. */
static pippin_status answer_batch(pippin_decider *decider, size_t *next, pippin_question **batch, pippin_arena *prompts,
                                  pippin_error *err) {
    pippin_request *request = &decider->request;
    size_t count = 0;
    while (*next < request->count && prompts->total < BATCH_BYTES) {
        pippin_question *question = &request->questions[(*next)++];
        if (!question->error) PIPPIN_TRY(encode(decider, question, prompts, err));
        if (!question->error) batch[count++] = question;
    }
    if (!count) return PIPPIN_OK;
    pippin_status status = decider->backend->score(decider->state, batch, count, err);
    /* The inputs are ours, so a model that refuses them is at fault, not the request. */
    if (status == PIPPIN_ERR_ARGUMENT) status = PIPPIN_ERR_FORMAT;
    if (status != PIPPIN_OK && status != PIPPIN_ERR_CANCELLED) pippin_model_blame(decider->setup.model, status, err);
    for (size_t i = 0; status == PIPPIN_OK && i < count; i++)
        pippin_answer_settle(request, batch[i], &decider->config, decider->setup.options.temperature);
    return status;
}

static pippin_status answer_all(pippin_decider *decider, pippin_error *err) {
    pippin_request *request = &decider->request;
    pippin_question **batch = pippin_arena_new(&request->arena, pippin_question *, request->count);
    decider->failed = pippin_arena_new(&request->arena, const pippin_question *, request->count);
    if (!batch || !decider->failed) return pippin_fail_nomem(err);
    PIPPIN_TRY(reject_huge_state(decider, err));
    for (size_t next = 0; next < request->count;) {
        pippin_arena prompts = {0};
        pippin_status status = answer_batch(decider, &next, batch, &prompts, err);
        pippin_arena_free(&prompts);
        if (status == PIPPIN_ERR_CANCELLED) return pippin_fail(err, status, "cancelled");
        PIPPIN_TRY(status);
    }
    size_t count = 0;
    for (const pippin_question *at = request->questions; at < request->questions + request->count; at++) {
        if (at->error && !at->problem) return pippin_fail_nomem(err);
        if (at->error) decider->failed[count++] = at;
    }
    decider->failed_count = count;
    decider->answered = true;
    return PIPPIN_OK;
}

pippin_status pippin_decider_answer(pippin_decider *decider, const char *text, size_t size,
                                    const pippin_decide_options *options, pippin_error *err) {
    pippin_arena_free(&decider->request.arena);
    decider->request = (pippin_request){0};
    decider->failed_count = 0;
    decider->answered = false;
    decider->setup.options = (pippin_decide_options)PIPPIN_DECIDE_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&decider->setup.options, sizeof decider->setup.options, options, err));
    if (!isfinite(decider->setup.options.temperature) || decider->setup.options.temperature < 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the temperature must be a finite number, and not negative");
    PIPPIN_TRY(pippin_request_parse(&decider->request, text, size, err));
    decider->request.parse_special = decider->setup.options.parse_special;
    decider->request.max_tokens = decider->setup.max_tokens;
    return answer_all(decider, err);
}

pippin_status pippin_decide(pippin_decider *decider, const char *request, size_t size,
                            const pippin_decide_options *options, char **reply, pippin_error *err) {
    *reply = NULL;
    PIPPIN_TRY(pippin_decider_answer(decider, request, size, options, err));
    pippin_buffer text = {0};
    pippin_reply_write(&text, &decider->request,
                       decider->setup.options.model_name ? decider->setup.options.model_name : decider->config.name);
    return pippin_buffer_take(&text, reply, err);
}
