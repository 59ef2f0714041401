#include "output.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"

bool server_output_open(server_output *output, const server_task_request *request) {
    size_t count = server_task_request_choices(request);
    *output = (server_output){.choices = count ? calloc(count, sizeof *output->choices) : NULL};
    output->choice_count = output->choices ? count : 0;
    return output->choice_count == count;
}

static void add_fresh(pippin_buffer *to, const pippin_text *text) {
    if (text->size > text->fresh) pippin_buffer_add(to, text->data + text->fresh, text->size - text->fresh);
}

static void add_token(server_choice *to, int32_t id, const float *logprobs, const pippin_token_value *top,
                      size_t index) {
    size_t count = to->counts.top_count;
    pippin_token_value chosen = {id, logprobs[index]};
    pippin_buffer_add(&to->logprobs, &chosen, sizeof chosen);
    if (count) pippin_buffer_add(&to->logprobs, top + index * count, count * sizeof chosen);
}

/* Scoring programs drop the last token of an echo as the one that was generated, so a stop token is listed too. */
static void add_logprobs(server_choice *to, const server_task_request *request, const server_prompt *prompt,
                         const pippin_progress *progress) {
    if (request->echo && !to->echoed && !progress->pending_tokens) {
        for (size_t i = 0; i < prompt->count; i++)
            add_token(to, prompt->ids[i], progress->prompt_logprobs, progress->prompt_top_logprobs, i);
        to->echoed = true;
    }
    if (request->no_answer) return;
    for (size_t i = progress->fresh_token; i < progress->token_count; i++)
        add_token(to, progress->tokens[i], progress->logprobs, progress->top_logprobs, i);
    if (request->echo && progress->stop_id >= 0)
        add_token(to, progress->stop_id, progress->logprobs, progress->top_logprobs, progress->token_count);
}

static void add_counts(pippin_progress *sum, const pippin_progress *now, const pippin_progress *before, bool prompt) {
    if (prompt) sum->prompt_tokens += now->prompt_tokens - before->prompt_tokens;
    if (prompt) sum->cached_tokens += now->cached_tokens - before->cached_tokens;
    sum->token_count += now->token_count - before->token_count;
    sum->reasoning_tokens += now->reasoning_tokens - before->reasoning_tokens;
    sum->drafted_tokens += now->drafted_tokens - before->drafted_tokens;
    sum->accepted_tokens += now->accepted_tokens - before->accepted_tokens;
    sum->decode_passes = pippin_max(sum->decode_passes, now->decode_passes);
    sum->prefill_seconds = fmax(sum->prefill_seconds, now->prefill_seconds);
    sum->decode_seconds = fmax(sum->decode_seconds, now->decode_seconds);
}

void server_output_add(server_output *output, const server_task_request *request, size_t index,
                       const pippin_progress *progress) {
    server_choice *choice = &output->choices[index];
    pippin_progress before = choice->counts;
    choice->counts = *progress;
    choice->done = progress->finish != PIPPIN_FINISH_NONE;
    if (request->no_answer) { /* The library has to make one token. */
        choice->counts.token_count = 0;
        if (choice->done) choice->counts.finish = PIPPIN_FINISH_LENGTH;
    } else {
        add_fresh(&choice->content, &progress->content);
        add_fresh(&choice->reasoning, &progress->reasoning);
    }
    if (request->generate.logprobs) add_logprobs(choice, request, &request->prompts[index / request->n], progress);
    for (size_t i = 0; progress->stop_string && i < request->generate.stop_count; i++)
        if (!strcmp(request->generate.stop[i], progress->stop_string)) choice->stop = request->generate.stop[i];
    add_counts(&output->counts, &choice->counts, &before, index % request->n == 0);
    if (!index) output->counts.seed = progress->seed;
    output->news |= server_choice_has_news(choice) || choice->done;
    if (progress->finish == PIPPIN_FINISH_ERROR)
        server_refusal_set(&output->refusal, 500, "internal_error", NULL, "%s", progress->error);
    else if (choice->content.failed || choice->reasoning.failed || choice->logprobs.failed)
        (void)server_refuse_nomem(&output->refusal);
}

void server_output_set_decision(server_output *output, const pippin_decider *decider, pippin_status status,
                                const char *reply, const pippin_error *err) {
    if (status == PIPPIN_ERR_ARGUMENT) {
        server_refusal_set(&output->refusal, 422, "invalid_request", NULL, "%s", err->message);
    } else if (status != PIPPIN_OK) {
        server_refusal_from(&output->refusal, status, NULL, err->message);
    } else {
        pippin_buffer_add_text(&output->content, reply);
        output->counts.prompt_tokens = pippin_decider_input_tokens(decider);
        const char *code = pippin_decider_error(decider, 0);
        if (!code) return;
        unsigned http = !strcmp(code, "invalid_question") ? 422 : !strcmp(code, "max_length_exceeded") ? 400 : 500;
        server_refusal_set(&output->problem, http, code, http == 500 ? NULL : "questions", "%s",
                           pippin_decider_problem(decider, 0));
    }
}

static pippin_buffer emptied(pippin_buffer buffer) {
    pippin_buffer_truncate(&buffer, 0);
    return buffer;
}

void server_output_move(server_output *to, server_output *from) {
    for (size_t i = 0; i < from->choice_count; i++) {
        server_choice spent = to->choices[i], *source = &from->choices[i];
        to->choices[i] = *source;
        source->content = emptied(spent.content);
        source->reasoning = emptied(spent.reasoning);
        source->logprobs = emptied(spent.logprobs);
    }
    server_choice *choices = to->choices;
    pippin_buffer content = emptied(to->content);
    *to = *from;
    to->choices = choices;
    from->content = content;
    from->news = false;
}

void server_output_free(server_output *output) {
    for (server_choice *at = output->choices; at && at < output->choices + output->choice_count; at++) {
        pippin_buffer_free(&at->content);
        pippin_buffer_free(&at->reasoning);
        pippin_buffer_free(&at->logprobs);
    }
    free(output->choices);
    pippin_buffer_free(&output->content);
}
