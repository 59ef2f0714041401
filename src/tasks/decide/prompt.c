/* The head, each option and the tail are tokenised apart, as in training: the joined text would give other ids. */
#include "tasks/decide/prompt.h"

#include <string.h>

typedef struct {
    const pippin_tokenizer *tokenizer;
    const pippin_request *request;
    pippin_buffer text, ids;
    pippin_text_range plain[2]; /* A segment quotes the request at most twice. */
    size_t plain_count;
} encoder;

/* The text from `begin` on is the request's. */
static void end_quote(encoder *work, size_t begin) {
    work->plain[work->plain_count++] = (pippin_text_range){begin, work->text.size, PIPPIN_FROM_STRANGER};
}

static void write_payload(encoder *work, const pippin_json *payload) {
    size_t begin = work->text.size;
    pippin_payload_write(&work->text, payload, PIPPIN_PAYLOAD_CANONICAL);
    end_quote(work, begin);
}

static pippin_status end_segment(encoder *work, pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(&work->text, err));
    pippin_encode_rules rules = {.flags = PIPPIN_ENCODE_PARSE_SPECIAL,
                                 .plain = work->plain,
                                 .plain_count = work->request->parse_special ? 0 : work->plain_count,
                                 .room = work->request->max_tokens};
    PIPPIN_TRY(pippin_tokenizer_append(work->tokenizer, work->text.data, work->text.size, rules, &work->ids, err));
    pippin_buffer_truncate(&work->text, 0);
    work->plain_count = 0;
    return PIPPIN_OK;
}

static void write_option(encoder *work, const pippin_option *option) {
    pippin_json_writer json = {.out = &work->text, .sort_keys = true};
    pippin_buffer_add_text(&work->text, "\n<option>\n");
    size_t begin = work->text.size;
    pippin_json_begin_object(&json, NULL);
    if (option->description)
        pippin_json_put_value(&json, "description", option->description);
    else
        pippin_json_put_string(&json, "description", strcmp(option->key, "true") != 0 ? "No" : "Yes");
    pippin_json_put_text(&json, "key", option->key, option->key_size);
    pippin_json_end_object(&json);
    end_quote(work, begin);
    pippin_buffer_add_text(&work->text, "\n</option>");
}

static pippin_status encode(encoder *work, const pippin_question *question, int32_t *candidates, pippin_error *err) {
    pippin_buffer *text = &work->text;
    pippin_buffer_add_text(text, "Context:\n");
    write_payload(work, work->request->state);
    pippin_buffer_format(text, "\n\nTask type: %s\nQuestion:\n", pippin_question_type_names[question->type]);
    write_payload(work, question->instructions);
    pippin_buffer_add_text(text, "\nOptions:");
    PIPPIN_TRY(end_segment(work, err));
    for (size_t i = 0; i < question->option_count; i++) {
        size_t before = work->ids.size;
        write_option(work, &question->options[i]);
        PIPPIN_TRY(end_segment(work, err));
        if (work->ids.size == before)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the tokenizer has no tokens for an option");
        candidates[i] = (int32_t)(work->ids.size / sizeof(int32_t)) - 1;
    }
    pippin_buffer_add_text(text,
                           "\n\nSelect the single option best supported by the context and instructions.\nDecision:");
    return end_segment(work, err);
}

pippin_status pippin_decision_prompt(const pippin_tokenizer *tokenizer, const pippin_request *request,
                                     pippin_question *question, pippin_arena *arena, pippin_error *err) {
    int32_t *candidates = pippin_arena_new(arena, int32_t, question->option_count);
    if (!candidates) return pippin_fail_nomem(err);
    encoder work = {.tokenizer = tokenizer, .request = request};
    pippin_status status = encode(&work, question, candidates, err);
    if (status == PIPPIN_OK) {
        question->candidates = candidates;
        question->token_count = work.ids.size / sizeof(int32_t);
        question->tokens = pippin_arena_copy(arena, work.ids.data, work.ids.size);
        if (!question->tokens) status = pippin_fail_nomem(err);
    }
    pippin_buffer_free(&work.text);
    pippin_buffer_free(&work.ids);
    return status;
}
