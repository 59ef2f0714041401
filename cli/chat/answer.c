#include "chat/answer.h"

#include <stdio.h>

/* Tokens of a prompt between looks at Ctrl-C. */
enum { INTERRUPTIBLE_SLICE = 128 };

static pippin_status stream(pippin_cli *cli, const pippin_progress *answer) {
    const pippin_text *text = &answer->content, *reasoning = &answer->reasoning;
    fwrite(reasoning->data + reasoning->fresh, 1, reasoning->size - reasoning->fresh, stderr);
    if (reasoning->size && text->size && !text->fresh) fputc('\n', stderr);
    if (text->fresh < text->size) fwrite(text->data + text->fresh, 1, text->size - text->fresh, stdout);
    return fflush(stdout) ? pippin_cli_fail_errno(cli, "standard output") : PIPPIN_OK;
}

static pippin_status print_json(const pippin_answerer *answerer, const int32_t *prompt, const pippin_progress *answer) {
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_text(&json, "text", answer->content.data, answer->content.size);
    if (answer->reasoning.size)
        pippin_json_put_text(&json, "reasoning", answer->reasoning.data, answer->reasoning.size);
    pippin_cli_put_ids(&json, "prompt_tokens", prompt, answer->prompt_tokens);
    pippin_cli_put_ids(&json, "tokens", answer->tokens, answer->token_count);
    pippin_json_put_string(&json, "finish_reason", pippin_finish_name(answer->finish));
    pippin_json_put_int(&json, "cached_tokens", (int64_t)answer->cached_tokens);
    pippin_json_put_float(&json, "prefill_seconds", answer->prefill_seconds);
    pippin_json_put_float(&json, "decode_seconds", answer->decode_seconds);
    if (answerer->drafts) {
        pippin_json_put_int(&json, "target_passes", (int64_t)answer->decode_passes);
        pippin_json_put_int(&json, "drafted_tokens", (int64_t)answer->drafted_tokens);
        pippin_json_put_int(&json, "accepted_tokens", (int64_t)answer->accepted_tokens);
        pippin_json_put_float(&json, "draft_seconds", answer->draft_seconds);
    }
    pippin_json_end_object(&json);
    return pippin_cli_print_buffer(answerer->cli, &text);
}

static void print_speed(const pippin_answerer *answerer, const pippin_progress *answer) {
    size_t computed = answer->prompt_tokens - answer->cached_tokens - answer->pending_tokens;
    fprintf(stderr, "[prompt: %zu tokens", answer->prompt_tokens);
    if (answer->cached_tokens) fprintf(stderr, ", %zu cached", answer->cached_tokens);
    if (answer->prefill_seconds > 0) fprintf(stderr, ", %.1f/s", (double)computed / answer->prefill_seconds);
    fprintf(stderr, "; answer: %zu tokens", answer->token_count);
    size_t chosen = answer->token_count + (answer->stop_id >= 0); /* The first came with the prompt. */
    if (chosen > 1 && answer->decode_seconds > 0)
        fprintf(stderr, ", %.1f/s", (double)(chosen - 1) / answer->decode_seconds);
    if (answerer->drafts && answer->decode_passes)
        fprintf(stderr, "; %zu of %zu drafts accepted, %.2f tokens a pass", answer->accepted_tokens,
                answer->drafted_tokens, (double)(chosen - 1) / (double)answer->decode_passes);
    if (answer->finish == PIPPIN_FINISH_CANCELLED) fputs("; interrupted", stderr);
    if (answer->finish == PIPPIN_FINISH_LENGTH)
        fputs(answer->token_count == answerer->options.max_tokens ? "; cut at --max-new-tokens"
              : answer->prompt_tokens + answer->token_count < answerer->context
                  ? "; cut at the model's own limit, which --max-new-tokens replaces"
                  : "; the context is full",
              stderr);
    fputs("]\n", stderr);
}

pippin_status pippin_answer_tokens(const pippin_answerer *answerer, const int32_t *prompt, size_t count) {
    pippin_cli *cli = answerer->cli;
    PIPPIN_TRY(pippin_session_start(answerer->session, prompt, count, &answerer->options, cli->err));
    const pippin_progress *answer = pippin_session_progress(answerer->session);
    pippin_status status = PIPPIN_OK;
    while (status == PIPPIN_OK && answer->finish == PIPPIN_FINISH_NONE) {
        if (answerer->interrupted && *answerer->interrupted)
            pippin_session_cancel(answerer->session);
        else
            status =
                pippin_sessions_step(&answerer->session, 1, answerer->interrupted ? INTERRUPTIBLE_SLICE : 0, cli->err);
        if (status == PIPPIN_OK && !cli->json) status = stream(cli, answer);
    }
    if (!cli->json && (status == PIPPIN_OK || answer->content.size)) putchar('\n');
    fflush(stdout);
    PIPPIN_TRY(status);
    if (cli->json) PIPPIN_TRY(print_json(answerer, prompt, answer));
    print_speed(answerer, answer);
    return PIPPIN_OK;
}

pippin_status pippin_answer_conversation(const pippin_answerer *answerer, const pippin_conversation *conversation) {
    pippin_prompt *prompt;
    PIPPIN_TRY(pippin_conversation_encode(answerer->cli, conversation, answerer->chat, answerer->context,
                                          answerer->options.max_tokens, &prompt));
    pippin_status status = pippin_answer_tokens(answerer, prompt->ids, prompt->count);
    pippin_prompt_free(prompt);
    return status;
}
