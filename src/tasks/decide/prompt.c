/* The head, each option and the tail are tokenised apart, as in training: the joined text would give other ids. */
#include "tasks/decide/prompt.h"

#include <string.h>

typedef struct {
    const pippin_tokenizer *tokenizer;
    pippin_buffer text, ids;
} encoder;

static pippin_status end_segment(encoder *work, pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(&work->text, err));
    PIPPIN_TRY(pippin_tokenizer_append(work->tokenizer, work->text.data, work->text.size, PIPPIN_ENCODE_PARSE_SPECIAL,
                                       NULL, 0, &work->ids, err));
    pippin_buffer_truncate(&work->text, 0);
    return PIPPIN_OK;
}

static void write_option(pippin_buffer *text, const pippin_option *option) {
    pippin_json_writer json = {.out = text, .sort_keys = true};
    pippin_buffer_add_text(text, "\n<option>\n");
    pippin_json_begin_object(&json, NULL);
    if (option->description)
        pippin_json_put_value(&json, "description", option->description);
    else
        pippin_json_put_string(&json, "description", strcmp(option->key, "true") != 0 ? "No" : "Yes");
    pippin_json_put_text(&json, "key", option->key, option->key_size);
    pippin_json_end_object(&json);
    pippin_buffer_add_text(text, "\n</option>");
}

static pippin_status encode(encoder *work, const pippin_json *state, const pippin_question *question,
                            int32_t *candidates, pippin_error *err) {
    pippin_buffer *text = &work->text;
    pippin_buffer_add_text(text, "Context:\n");
    pippin_payload_write(text, state, PIPPIN_PAYLOAD_CANONICAL);
    pippin_buffer_format(text, "\n\nTask type: %s\nQuestion:\n", pippin_question_type_names[question->type]);
    pippin_payload_write(text, question->instructions, PIPPIN_PAYLOAD_CANONICAL);
    pippin_buffer_add_text(text, "\nOptions:");
    PIPPIN_TRY(end_segment(work, err));
    for (size_t i = 0; i < question->option_count; i++) {
        size_t before = work->ids.size;
        write_option(text, &question->options[i]);
        PIPPIN_TRY(end_segment(work, err));
        if (work->ids.size == before)
            return pippin_fail(err, PIPPIN_ERR_FORMAT, "the tokenizer has no tokens for an option");
        candidates[i] = (int32_t)(work->ids.size / sizeof(int32_t)) - 1;
    }
    pippin_buffer_add_text(text,
                           "\n\nSelect the single option best supported by the context and instructions.\nDecision:");
    return end_segment(work, err);
}

pippin_status pippin_decision_prompt(const pippin_tokenizer *tokenizer, const pippin_json *state,
                                     pippin_question *question, pippin_arena *arena, pippin_error *err) {
    int32_t *candidates = pippin_arena_new(arena, int32_t, question->option_count);
    if (!candidates) return pippin_fail_nomem(err);
    encoder work = {tokenizer};
    pippin_status status = encode(&work, state, question, candidates, err);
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
