#include "output.h"

#include <string.h>

static void add_fresh(pippin_buffer *to, const pippin_text *text) {
    if (text->size > text->fresh) pippin_buffer_add(to, text->data + text->fresh, text->size - text->fresh);
}

void server_output_add(server_output *output, const pippin_progress *progress, bool logprobs) {
    add_fresh(&output->content, &progress->content);
    add_fresh(&output->reasoning, &progress->reasoning);
    size_t top = progress->top_count;
    for (size_t i = progress->fresh_token; logprobs && i < progress->token_count; i++) {
        pippin_token_value chosen = {progress->tokens[i], progress->logprobs[i]};
        pippin_buffer_add(&output->logprobs, &chosen, sizeof chosen);
        if (top) pippin_buffer_add(&output->logprobs, progress->top_logprobs + i * top, top * sizeof chosen);
    }
    output->counts = *progress;
    if (progress->finish == PIPPIN_FINISH_ERROR)
        server_refusal_set(&output->refusal, 500, "internal_error", NULL, "%s", progress->error);
    else if (output->content.failed || output->reasoning.failed || output->logprobs.failed)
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
    pippin_buffer content = emptied(to->content), reasoning = emptied(to->reasoning), logprobs = emptied(to->logprobs);
    *to = *from;
    from->content = content;
    from->reasoning = reasoning;
    from->logprobs = logprobs;
}

void server_output_free(server_output *output) {
    pippin_buffer_free(&output->content);
    pippin_buffer_free(&output->reasoning);
    pippin_buffer_free(&output->logprobs);
}
