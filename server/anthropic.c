/* Anthropic's Messages API. */
#include "conversation.h"
#include "reply.h"

static bool read_result(const pippin_json *block, server_conversation *to) {
    const pippin_json *content = pippin_json_get(block, "content");
    bool failed = false;
    pippin_json_bool(pippin_json_get(block, "is_error"), &failed);
    if (!server_conversation_open_result(to, pippin_json_get(block, "tool_use_id"))) return false;
    if (failed) pippin_buffer_add_text(&to->content, "Error: "); /* Templates have no other way to say so. */
    return !pippin_json_is_set(content) || server_conversation_add_text(to, content);
}

static bool read_block(const pippin_json *block, const char *role, server_conversation *to) {
    const pippin_json *type = pippin_json_get(block, "type");
    bool own = !strcmp(role, "assistant");
    if (!own && server_is_word(type, "tool_result")) return read_result(block, to);
    if (own && server_is_word(type, "tool_use"))
        return server_conversation_add_call(to, pippin_json_get(block, "id"), pippin_json_get(block, "name"),
                                            pippin_json_get(block, "input"));
    if (own && server_is_word(type, "thinking")) {
        server_conversation_add_reasoning(to, pippin_json_get(block, "thinking"));
        return true;
    }
    server_conversation_open(to, role, true);
    return server_conversation_add_text(to, block);
}

static bool read_message(const pippin_json *message, server_conversation *to) {
    const char *role = server_role(pippin_json_get(message, "role"));
    const pippin_json *content = pippin_json_get(message, "content");
    if (!role) return server_invalid(to, ".role must be user, assistant or system");
    if (!pippin_json_is(content, PIPPIN_JSON_ARRAY)) return read_block(content, role, to);
    if (!content->count) server_conversation_open(to, role, true);
    for (size_t i = 0; i < content->count; i++)
        if (!read_block(&content->items[i], role, to)) return false;
    return true;
}

static bool read_tool(const pippin_json *tool, server_conversation *to) {
    const pippin_json *type = pippin_json_get(tool, "type");
    if (pippin_json_is_set(type) && !server_is_word(type, "custom"))
        return server_unsupported(to, ".type must be custom, or absent");
    if (pippin_json_is_set(pippin_json_get(tool, "input_schema")))
        return server_conversation_add_tool(to, tool, "input_schema");
    return server_invalid(to, " needs an input_schema");
}

bool server_read_message(const pippin_json *root, server_conversation *to) {
    const pippin_json *system = pippin_json_get(root, "system");
    to->field = "system";
    if (pippin_json_is_set(system)) {
        server_conversation_open(to, "system", false);
        if (!server_conversation_add_text(to, system)) return false;
    }
    if (!server_conversation_read_list(root, "tools", read_tool, to) ||
        !server_conversation_read_list(root, "messages", read_message, to))
        return false;
    /* A last message of the assistant's is the beginning of the answer. */
    to->request->continues = to->role && !strcmp(to->role, "assistant");
    return !to->request->continues || !to->calls.depth || server_invalid(to, " end in calls that have no results");
}

/* ---- Replies. */

static const struct {
    const char *block, *delta, *member;
} NAMES[] = {[SERVER_PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
             [SERVER_PART_TEXT] = {"text", "text_delta", "text"},
             [SERVER_PART_CALL] = {"tool_use", "input_json_delta", "partial_json"}};

static void put_block(pippin_json_writer *json, const char *key, const server_reply *reply, const server_part *part,
                      bool whole) {
    pippin_json_begin_object(json, key);
    pippin_json_put_string(json, "type", NAMES[part->kind].block);
    if (part->kind == SERVER_PART_CALL) {
        server_put_id(json, "id", reply, "toolu", 0, part->index);
        pippin_json_put_string(json, "name", part->name);
        server_put_json(json, "input", whole && !part->cut_off ? part->text.data : "{}");
    } else {
        pippin_json_put_text(json, NAMES[part->kind].member, part->text.data, whole ? part->text.size : 0);
    }
    if (part->kind == SERVER_PART_REASONING) pippin_json_put_string(json, "signature", "");
    pippin_json_end_object(json);
}

/* Here the input does not include what was cached. */
static void put_usage(pippin_json_writer *json, const pippin_progress *counts) {
    pippin_json_begin_object(json, "usage");
    pippin_json_put_int(json, "input_tokens", (int64_t)(counts->prompt_tokens - counts->cached_tokens));
    pippin_json_put_int(json, "cache_creation_input_tokens", 0);
    pippin_json_put_int(json, "cache_read_input_tokens", (int64_t)counts->cached_tokens);
    pippin_json_put_int(json, "output_tokens", (int64_t)counts->token_count);
    pippin_json_end_object(json);
}

static void put_stop(pippin_json_writer *json, const server_reply *reply, const server_choice *choice, bool whole) {
    bool awaits = server_answer_awaits_results(reply->answers, choice);
    const char *reason = awaits                                          ? "tool_use"
                         : choice->stop                                  ? "stop_sequence"
                         : choice->counts.finish == PIPPIN_FINISH_LENGTH ? "max_tokens"
                                                                         : "end_turn";
    pippin_json_put_string(json, "stop_reason", whole ? reason : NULL);
    pippin_json_put_string(json, "stop_sequence", whole && !awaits ? choice->stop : NULL);
}

static void put_message(pippin_json_writer *json, const char *key, const server_reply *reply,
                        const server_output *output, bool whole) {
    pippin_json_begin_object(json, key);
    pippin_json_put_string(json, "id", reply->id);
    pippin_json_put_string(json, "type", "message");
    pippin_json_put_string(json, "role", "assistant");
    pippin_json_put_string(json, "model", reply->request->served->name);
    pippin_json_begin_array(json, "content");
    server_part part;
    for (size_t i = 0; whole && server_answer_part(reply->answers, i, &part); i++)
        put_block(json, NULL, reply, &part, true);
    pippin_json_end_array(json);
    put_stop(json, reply, output->choices, whole);
    put_usage(json, &output->counts);
    pippin_json_end_object(json);
}

static void write_part(server_reply *reply, server_part_event event, const server_part *part) {
    static const char *const types[] = {"content_block_start", "content_block_delta", "content_block_stop"};
    pippin_json_writer json = server_event_begin(reply, types[event]);
    pippin_json_put_int(&json, "index", (int64_t)part->index);
    if (event == SERVER_PART_BEGINS) put_block(&json, "content_block", reply, part, false);
    if (event == SERVER_PART_GROWS) {
        pippin_json_begin_object(&json, "delta");
        pippin_json_put_string(&json, "type", NAMES[part->kind].delta);
        server_put_fresh(&json, NAMES[part->kind].member, part->text);
        pippin_json_end_object(&json);
    }
    server_event_end(&json);
}

static void write_events(server_reply *reply, const server_output *output) {
    pippin_json_writer json;
    if (!reply->events) {
        json = server_event_begin(reply, "message_start");
        put_message(&json, "message", reply, output, false);
        server_event_end(&json);
    }
    server_reply_walk(reply, output, write_part);
    if (!output->done) return;
    json = server_event_begin(reply, "message_delta");
    pippin_json_begin_object(&json, "delta");
    put_stop(&json, reply, output->choices, true);
    pippin_json_end_object(&json);
    put_usage(&json, &output->counts);
    server_event_end(&json);
    json = server_event_begin(reply, "message_stop");
    server_event_end(&json);
}

void server_write_message(server_reply *reply, const server_output *output) {
    if (output->refusal.status) {
        pippin_buffer_add_text(&reply->outline, "event: error\ndata: ");
        server_refusal_write_anthropic(&output->refusal, &reply->outline);
        pippin_buffer_add_text(&reply->outline, "\n\n");
    } else if (reply->request->stream) {
        write_events(reply, output);
    } else {
        put_message(&(pippin_json_writer){.out = &reply->outline}, NULL, reply, output, true);
    }
}
