#include "reply.h"

#include <assert.h>
#include <math.h>

#include "base/utf8.h"

enum { PIECE_BYTES = 16 << 10 };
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
    pippin_json_put_float(json, key, fmax(value, LOWEST_LOGPROB));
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

static void put_chat_item(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values,
                          size_t count) {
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

static size_t characters_begun(const pippin_tokenizer *tokenizer, int32_t id) {
    size_t size, count = 0;
    const char *bytes = pippin_tokenizer_token_bytes(tokenizer, id, &size);
    for (size_t i = 0; i < size; i++) count += (bytes[i] & 0xC0) != 0x80;
    return pippin_tokenizer_is_special(tokenizer, id) ? 0 : count;
}

static void put_token(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values, size_t count) {
    (void)count;
    put_spelling(json, reply, values->id, false);
}

static void put_value(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values, size_t count) {
    (void)reply, (void)count;
    put_logprob(json, NULL, values->value);
}

/* The sampled token is always there: last, unless it is among the likeliest. */
static void put_top(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values, size_t count) {
    bool listed = false;
    for (size_t i = 1; i < count; i++) listed |= values[i].id == values->id;
    pippin_json_begin_object(json, NULL);
    for (size_t i = 1; i < count + !listed; i++) {
        put_spelling(json, reply, values[i % count].id, true);
        put_logprob(json, NULL, values[i % count].value);
    }
    pippin_json_end_object(json);
}

static void put_offset(pippin_json_writer *json, server_reply *reply, const pippin_token_value *values, size_t count) {
    (void)count;
    pippin_json_put_int(json, NULL, (int64_t)reply->text_offset);
    reply->text_offset += characters_begun(tokenizer_of(reply), values->id);
}

static void put_list(pippin_json_writer *json, server_reply *reply, const server_output *output, const char *key,
                     server_item_writer *put) {
    pippin_json_begin_array(json, key);
    if (output->logprobs.size) {
        assert(reply->list_count < PIPPIN_COUNT(reply->lists)); /* Only one event has tokens. */
        reply->lists[reply->list_count].offset = json->out->size;
        reply->lists[reply->list_count++].put = put;
    }
    pippin_json_end_array(json);
}

static void put_logprobs(pippin_json_writer *json, server_reply *reply, const server_output *output) {
    if (!reply->request->generate.logprobs) {
        pippin_json_put_null(json, "logprobs");
        return;
    }
    pippin_json_begin_object(json, "logprobs");
    if (is_chat(reply)) {
        put_list(json, reply, output, "content", put_chat_item);
    } else {
        put_list(json, reply, output, "tokens", put_token);
        put_list(json, reply, output, "token_logprobs", put_value);
        put_list(json, reply, output, "top_logprobs", put_top);
        put_list(json, reply, output, "text_offset", put_offset);
    }
    pippin_json_end_object(json);
}

static void put_buffer(pippin_json_writer *json, const char *key, const pippin_buffer *text) {
    pippin_json_put_text(json, key, pippin_buffer_text(text), text->size);
}

static void put_choice(pippin_json_writer *json, server_reply *reply, const server_output *output) {
    pippin_json_begin_object(json, NULL);
    pippin_json_put_int(json, "index", 0);
    if (is_chat(reply)) {
        pippin_json_begin_object(json, reply->request->stream ? "delta" : "message");
        if (!reply->opened) pippin_json_put_string(json, "role", "assistant");
        if (!reply->opened || output->content.size) put_buffer(json, "content", &output->content);
        if (output->reasoning.size) put_buffer(json, "reasoning_content", &output->reasoning);
        pippin_json_end_object(json);
    } else {
        put_buffer(json, "text", &output->content);
    }
    put_logprobs(json, reply, output);
    pippin_json_put_string(json, "finish_reason", output->done ? pippin_finish_name(output->counts.finish) : NULL);
    pippin_json_end_object(json);
    reply->opened = true;
}

static void put_usage(pippin_json_writer *json, const server_output *output) {
    pippin_json_begin_object(json, "usage");
    pippin_json_put_int(json, "prompt_tokens", (int64_t)output->counts.prompt_tokens);
    pippin_json_put_int(json, "completion_tokens", (int64_t)output->counts.token_count);
    pippin_json_put_int(json, "total_tokens", (int64_t)(output->counts.prompt_tokens + output->counts.token_count));
    pippin_json_begin_object(json, "prompt_tokens_details");
    pippin_json_put_int(json, "cached_tokens", (int64_t)output->counts.cached_tokens);
    pippin_json_end_object(json);
    pippin_json_end_object(json);

    pippin_json_put_int(json, "seed", (int64_t)output->counts.seed);
    pippin_json_begin_object(json, "timings");
    pippin_json_put_float(json, "queue_seconds", output->queue_seconds);
    pippin_json_put_float(json, "first_token_seconds", output->first_token_seconds);
    pippin_json_put_float(json, "prefill_seconds", output->counts.prefill_seconds);
    pippin_json_put_float(json, "decode_seconds", output->counts.decode_seconds);
    pippin_json_put_int(json, "decode_passes", (int64_t)output->counts.decode_passes);
    pippin_json_put_int(json, "drafted_tokens", (int64_t)output->counts.drafted_tokens);
    pippin_json_put_int(json, "accepted_tokens", (int64_t)output->counts.accepted_tokens);
    pippin_json_end_object(json);
}

enum { WITH_CHOICE = 1, WITH_USAGE = 2 };

static void write_object(server_reply *reply, const server_output *output, unsigned parts, pippin_buffer *out) {
    const char *chat_object = reply->request->stream ? "chat.completion.chunk" : "chat.completion";
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "id", reply->id);
    pippin_json_put_string(&json, "object", is_chat(reply) ? chat_object : "text_completion");
    pippin_json_put_int(&json, "created", reply->created);
    pippin_json_put_string(&json, "model", reply->request->served->name);
    pippin_json_begin_array(&json, "choices");
    if (parts & WITH_CHOICE) put_choice(&json, reply, output);
    pippin_json_end_array(&json);
    if (parts & WITH_USAGE)
        put_usage(&json, output);
    else if (reply->request->stream_usage)
        pippin_json_put_null(&json, "usage");
    pippin_json_end_object(&json);
}

static void write_event(server_reply *reply, const server_output *output, unsigned parts, pippin_buffer *out) {
    pippin_buffer_add_text(out, "data: ");
    if (output->refusal.status)
        server_refusal_write(&output->refusal, out);
    else
        write_object(reply, output, parts, out);
    pippin_buffer_add_text(out, "\n\n");
}

static void write_events(server_reply *reply, const server_output *output, pippin_buffer *out) {
    /* Some clients stop reading at the finish reason, so it never shares an event with text. */
    server_output text = *output;
    text.done = false;
    if (output->refusal.status || server_output_has_news(&text)) write_event(reply, &text, WITH_CHOICE, out);
    if (!output->done || output->refusal.status) return;
    write_event(reply, &(server_output){.done = true, .counts.finish = output->counts.finish}, WITH_CHOICE, out);
    if (reply->request->stream_usage) write_event(reply, output, WITH_USAGE, out);
    pippin_buffer_add_text(out, "data: [DONE]\n\n");
}

void server_reply_begin(server_reply *reply, const server_output *output) {
    pippin_buffer_truncate(&reply->outline, 0);
    reply->list_count = reply->written = reply->list = reply->item = 0;
    if (reply->request->stream)
        write_events(reply, output, &reply->outline);
    else
        write_object(reply, output, WITH_CHOICE | WITH_USAGE, &reply->outline);
}

static void copy_outline(server_reply *reply, size_t end, pippin_buffer *out) {
    pippin_buffer_add(out, pippin_buffer_text(&reply->outline) + reply->written, end - reply->written);
    reply->written = end;
}

void server_reply_continue(server_reply *reply, const server_output *output, pippin_buffer *out) {
    const pippin_token_value *values = (const void *)output->logprobs.data;
    size_t stride = output->counts.top_count + 1, items = output->logprobs.size / sizeof *values / stride;
    out->failed |= reply->outline.failed;
    for (; reply->list < reply->list_count; reply->list++, reply->item = 0) {
        copy_outline(reply, reply->lists[reply->list].offset, out);
        for (; reply->item < items; reply->item++) {
            if (out->size >= PIECE_BYTES || out->failed) return;
            if (reply->item) pippin_buffer_add_byte(out, ',');
            reply->lists[reply->list].put(&(pippin_json_writer){.out = out}, reply, values + reply->item * stride,
                                          stride);
        }
    }
    copy_outline(reply, reply->outline.size, out);
}

void server_reply_free(server_reply *reply) { pippin_buffer_free(&reply->outline); }
