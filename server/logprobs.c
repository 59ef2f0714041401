/* The lists of a choice's log-probabilities. */
#include <math.h>

#include "base/utf8.h"
#include "reply.h"

static const double LOWEST_LOGPROB = -9999; /* OpenAI's stand-in for minus infinity, which JSON lacks. */

static bool is_chat(const server_reply *reply) { return reply->request->kind == SERVER_TASK_CHAT; }

static const pippin_tokenizer *tokenizer_of(const server_reply *reply) {
    return pippin_chat_tokenizer(reply->request->served->chat);
}

/* A part of a character is spelled as OpenAI does, so that different tokens never look the same. */
static void put_spelling(pippin_json_writer *json, const server_reply *reply, int32_t id, bool as_key) {
    size_t size;
    const char *bytes = pippin_tokenizer_token_bytes(tokenizer_of(reply), id, &size);
    pippin_buffer text = {0};
    if (!bytes) {
        pippin_buffer_format(&text, "token_id:%d", id);
    } else if (pippin_utf8_valid_prefix(bytes, size) == size) {
        pippin_buffer_add(&text, bytes, size);
    } else {
        pippin_buffer_add_text(&text, "bytes:");
        for (size_t i = 0; i < size; i++) pippin_buffer_format(&text, "\\x%02x", (unsigned char)bytes[i]);
    }
    if (as_key)
        pippin_json_put_key(json, pippin_buffer_text(&text), text.size);
    else
        pippin_json_put_text(json, is_chat(reply) ? "token" : NULL, pippin_buffer_text(&text), text.size);
    json->out->failed |= text.failed;
    pippin_buffer_free(&text);
}

static void put_logprob(pippin_json_writer *json, const char *key, float value) {
    pippin_json_put_float(json, key, value < LOWEST_LOGPROB ? LOWEST_LOGPROB : value); /* A NaN gives null. */
}

static void put_chat_token(pippin_json_writer *json, const server_reply *reply, pippin_token_value token) {
    put_spelling(json, reply, token.id, false);
    put_logprob(json, "logprob", token.value);
    size_t size;
    const char *bytes = pippin_tokenizer_token_bytes(tokenizer_of(reply), token.id, &size);
    pippin_json_begin_array(json, "bytes");
    for (size_t i = 0; i < size; i++) pippin_json_put_int(json, NULL, (unsigned char)bytes[i]);
    pippin_json_end_array(json);
}

static void put_chat_item(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                          const pippin_token_value *values, size_t count) {
    (void)answer;
    pippin_json_begin_object(json, NULL);
    put_chat_token(json, reply, values[0]);
    pippin_json_begin_array(json, "top_logprobs");
    for (size_t i = 1; i < count; i++) {
        pippin_json_begin_object(json, NULL);
        put_chat_token(json, reply, values[i]);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    pippin_json_end_object(json);
}

static void put_token(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                      const pippin_token_value *values, size_t count) {
    (void)answer, (void)count;
    put_spelling(json, reply, values->id, false);
}

static void put_value(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                      const pippin_token_value *values, size_t count) {
    (void)reply, (void)answer, (void)count;
    put_logprob(json, NULL, values->value);
}

/* The sampled token is always there: last, unless it is among the likeliest. */
static void put_top(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                    const pippin_token_value *values, size_t count) {
    (void)answer;
    if (isnan(values->value)) {
        pippin_json_put_null(json, NULL);
        return;
    }
    bool listed = false;
    for (size_t i = 1; i < count; i++) listed |= values[i].id == values->id;
    pippin_json_begin_object(json, NULL);
    for (size_t i = 1; i < count + !listed; i++) {
        put_spelling(json, reply, values[i % count].id, true);
        put_logprob(json, NULL, values[i % count].value);
    }
    pippin_json_end_object(json);
}

static void put_offset(pippin_json_writer *json, const server_reply *reply, server_answer *answer,
                       const pippin_token_value *values, size_t count) {
    (void)count;
    pippin_json_put_int(json, NULL, (int64_t)answer->characters);
    size_t size;
    const char *bytes = pippin_tokenizer_token_bytes(tokenizer_of(reply), values->id, &size);
    pippin_text text = answer->answer.content;
    bool shown = size && answer->offset + size <= text.size && !memcmp(text.data + answer->offset, bytes, size);
    /* Only an echoed prompt may show special tokens, or lack the space that encoding put before it. */
    if (!shown && pippin_tokenizer_is_special(tokenizer_of(reply), values->id)) size = 0;
    if (!shown && size && reply->request->echo && !answer->offset && *bytes == ' ') bytes++, size--;
    answer->offset += size;
    for (size_t i = 0; i < size; i++) answer->characters += (bytes[i] & 0xC0) != 0x80;
}

static void put_list(pippin_json_writer *json, server_reply *reply, size_t choice, const char *key,
                     server_item_writer *put) {
    pippin_json_begin_array(json, key);
    if (put)
        pippin_buffer_add(&reply->lists, &(server_token_list){json->out->size, choice, put}, sizeof(server_token_list));
    pippin_json_end_array(json);
}

void server_put_logprobs(pippin_json_writer *json, server_reply *reply, size_t choice, bool listed) {
    if (!reply->request->generate.logprobs) {
        pippin_json_put_null(json, "logprobs");
        return;
    }
    pippin_json_begin_object(json, "logprobs");
    if (is_chat(reply)) {
        put_list(json, reply, choice, "content", listed ? put_chat_item : NULL);
    } else {
        put_list(json, reply, choice, "tokens", listed ? put_token : NULL);
        put_list(json, reply, choice, "token_logprobs", listed ? put_value : NULL);
        put_list(json, reply, choice, "top_logprobs", listed ? put_top : NULL);
        put_list(json, reply, choice, "text_offset", listed ? put_offset : NULL);
    }
    pippin_json_end_object(json);
}
