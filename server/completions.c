/* OpenAI's chat completions, and the replies of its plain ones. */
#include "conversation.h"
#include "reply.h"

static bool is_one_of(const char *key, const char *const *names) {
    while (*names && strcmp(*names, key) != 0) names++;
    return *names;
}

/* Other members, such as `name` and `reasoning_content`, are the template's business. */
static bool put_other_members(const pippin_json *message, server_conversation *to) {
    static const char *const known[] = {"role", "content", "tool_calls", "tool_call_id", NULL};
    /* The last two ask other servers to go on with the message. */
    static const char *const refused[] = {"function_call", "audio", "prefix", "partial", NULL};
    for (const pippin_json_member *at = message->members; at < message->members + message->count; at++) {
        bool empty = !pippin_json_is_set(&at->value) || (at->value.kind == PIPPIN_JSON_ARRAY && !at->value.count);
        if (empty || is_one_of(at->key, known)) continue;
        if (is_one_of(at->key, refused) && (at->value.kind != PIPPIN_JSON_BOOL || at->value.boolean))
            return server_unsupported(to, ".%s is not supported", at->key);
        pippin_json_put_value(&to->messages, at->key, &at->value);
    }
    return true;
}

static bool read_calls(const pippin_json *calls, server_conversation *to) {
    if (!pippin_json_is_set(calls)) return true;
    if (calls->kind != PIPPIN_JSON_ARRAY || (calls->count && strcmp(to->role, "assistant") != 0))
        return server_invalid(to, ".tool_calls must be a list, in an assistant's message");
    for (const pippin_json *call = calls->items; call < calls->items + calls->count; call++) {
        const pippin_json *function = pippin_json_get(call, "function");
        if (!server_conversation_add_call(to, pippin_json_get(call, "id"), pippin_json_get(function, "name"),
                                          pippin_json_get(function, "arguments")))
            return false;
    }
    return true;
}

static bool read_message(const pippin_json *message, server_conversation *to) {
    const pippin_json *role = pippin_json_get(message, "role"), *content = pippin_json_get(message, "content");
    if (server_role(role))
        server_conversation_open(to, server_role(role), false);
    else if (!server_is_word(role, "tool"))
        return server_invalid(to, ".role must be system, developer, user, assistant or tool");
    else if (!server_conversation_open_result(to, pippin_json_get(message, "tool_call_id")))
        return false;
    bool silent = !pippin_json_is_set(content) && server_is_word(role, "assistant");
    return (silent || server_conversation_add_text(to, content)) && put_other_members(message, to) &&
           read_calls(pippin_json_get(message, "tool_calls"), to);
}

static bool read_tool(const pippin_json *tool, server_conversation *to) {
    const pippin_json *function = pippin_json_get(tool, "function");
    if (pippin_json_is(function, PIPPIN_JSON_OBJECT)) return server_conversation_add_tool(to, function, "parameters");
    return server_unsupported(to, " must be {\"type\": \"function\", \"function\": {\"name\": ...}}");
}

bool server_read_chat(const pippin_json *root, server_conversation *to) {
    return server_conversation_read_list(root, "tools", read_tool, to) &&
           server_conversation_read_list(root, "messages", read_message, to);
}

/* ---- Replies. */

static bool is_chat(const server_reply *reply) { return reply->request->kind == SERVER_TASK_CHAT; }

/* A stream names a call once. */
static void put_calls(pippin_json_writer *json, const server_reply *reply, size_t choice) {
    server_answer *answer = &reply->answers[choice];
    bool listed = false;
    for (size_t i = 0; i < answer->answer.call_count; i++) {
        const pippin_tool_call *call = &answer->answer.calls[i];
        bool begins = i == answer->begun;
        if (!begins && call->arguments.fresh == call->arguments.size) continue;
        if (!listed) pippin_json_begin_array(json, "tool_calls");
        listed = true;
        answer->begun += begins;
        pippin_json_begin_object(json, NULL);
        if (reply->request->stream) pippin_json_put_int(json, "index", (int64_t)i);
        if (begins) server_put_id(json, "id", reply, "call", choice, i);
        if (begins) pippin_json_put_string(json, "type", "function");
        pippin_json_begin_object(json, "function");
        if (begins) pippin_json_put_string(json, "name", call->name);
        server_put_fresh(json, "arguments", call->arguments);
        pippin_json_end_object(json);
        pippin_json_end_object(json);
    }
    if (listed) pippin_json_end_array(json);
}

static void put_message(pippin_json_writer *json, const server_reply *reply, size_t choice) {
    const server_answer *answer = &reply->answers[choice];
    pippin_text content = answer->answer.content;
    if (!answer->opened) pippin_json_put_string(json, "role", "assistant");
    if (!answer->opened && !content.size && answer->answer.call_count)
        pippin_json_put_null(json, "content");
    else if (!answer->opened || content.fresh < content.size)
        server_put_fresh(json, "content", content);
    if (answer->reasoning.fresh < answer->reasoning.size)
        server_put_fresh(json, "reasoning_content", answer->reasoning);
    put_calls(json, reply, choice);
}

enum { WITH_NEWS = 1, WITH_FINISH = 2, WITH_USAGE = 4 };

static void put_choice(pippin_json_writer *json, server_reply *reply, const server_output *output, size_t index,
                       unsigned parts) {
    server_answer *answer = &reply->answers[index];
    const server_choice *choice = &output->choices[index];
    pippin_json_begin_object(json, NULL);
    pippin_json_put_int(json, "index", (int64_t)index);
    if (is_chat(reply)) {
        pippin_json_begin_object(json, reply->request->stream ? "delta" : "message");
        if (parts & WITH_NEWS) put_message(json, reply, index);
        pippin_json_end_object(json);
    } else {
        server_put_fresh(json, "text", parts & WITH_NEWS ? answer->answer.content : (pippin_text){""});
    }
    server_put_logprobs(json, reply, index, parts & WITH_NEWS);
    const char *finish =
        server_answer_awaits_results(answer, choice) ? "tool_calls" : pippin_finish_name(choice->counts.finish);
    pippin_json_put_string(json, "finish_reason", parts & WITH_FINISH ? finish : NULL);
    pippin_json_end_object(json);
    answer->opened = true;
    answer->closed = parts & WITH_FINISH;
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

/* With the choices from `first` up to `end`. */
static void write_object(server_reply *reply, const server_output *output, size_t first, size_t end, unsigned parts) {
    bool stream = reply->request->stream;
    pippin_json_writer json = {.out = &reply->outline};
    if (stream) pippin_buffer_add_text(json.out, "data: ");
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "id", reply->id);
    pippin_json_put_string(&json, "object",
                           !is_chat(reply) ? "text_completion"
                           : stream        ? "chat.completion.chunk"
                                           : "chat.completion");
    pippin_json_put_int(&json, "created", reply->created);
    pippin_json_put_string(&json, "model", reply->request->served->name);
    pippin_json_begin_array(&json, "choices");
    for (size_t i = first; i < end; i++) put_choice(&json, reply, output, i, parts);
    pippin_json_end_array(&json);
    if (parts & WITH_USAGE)
        put_usage(&json, output);
    else if (reply->request->stream_usage)
        pippin_json_put_null(&json, "usage");
    pippin_json_end_object(&json);
    if (stream) pippin_buffer_add_text(json.out, "\n\n");
}

static bool has_unsent(const server_answer *answer) {
    const pippin_answer *all = &answer->answer;
    bool unsent = !answer->opened || answer->reasoning.fresh < answer->reasoning.size ||
                  all->content.fresh < all->content.size || answer->begun < all->call_count;
    for (size_t i = 0; i < all->call_count; i++) unsent |= all->calls[i].arguments.fresh < all->calls[i].arguments.size;
    return unsent;
}

void server_write_completion(server_reply *reply, const server_output *output) {
    if (output->refusal.status) {
        pippin_buffer_add_text(&reply->outline, "data: ");
        server_refusal_write(&output->refusal, &reply->outline);
        pippin_buffer_add_text(&reply->outline, "\n\n");
        return;
    }
    if (!reply->request->stream) {
        write_object(reply, output, 0, output->choice_count, WITH_NEWS | WITH_FINISH | WITH_USAGE);
        return;
    }
    /* Some clients stop reading at the finish reason, so it never shares an event with text. */
    for (size_t i = 0; i < output->choice_count; i++) {
        if (!reply->answers[i].fresh) continue;
        if (has_unsent(&reply->answers[i]) || output->choices[i].logprobs.size)
            write_object(reply, output, i, i + 1, WITH_NEWS);
        if (output->choices[i].done) write_object(reply, output, i, i + 1, WITH_FINISH);
    }
    if (!output->done) return;
    if (reply->request->stream_usage) write_object(reply, output, 0, 0, WITH_USAGE);
    pippin_buffer_add_text(&reply->outline, "data: [DONE]\n\n");
}
