#include "model/question.h"

#include "base/json.h"

enum { FIXED_TIME = 1735732800 }; /* 1 January 2025, for templates that print the date. */

pippin_status pippin_question_encode(const pippin_chat *chat, const pippin_decoder *decoder, const char *question,
                                     pippin_prompt **out, pippin_error *err) {
    *out = NULL;
    pippin_buffer messages = {0};
    pippin_json_writer json = {.out = &messages};
    pippin_json_begin_array(&json, NULL);
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "role", "user");
    pippin_json_put_string(&json, "content", question);
    pippin_json_end_object(&json);
    pippin_json_end_array(&json);
    pippin_chat_options options = {.size = sizeof options, .time = FIXED_TIME};
    pippin_status status = pippin_buffer_status(&messages, err);
    if (status == PIPPIN_OK) status = pippin_chat_encode(chat, messages.data, messages.size, &options, out, err);
    pippin_buffer_free(&messages);
    PIPPIN_TRY(status);
    status = (*out)->count ? pippin_decoder_check_tokens(decoder, (*out)->ids, (*out)->count, err)
                           : pippin_fail(err, PIPPIN_ERR_FORMAT, "the chat template gives an empty prompt");
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_prompt_free(*out);
    *out = NULL;
    return status;
}
