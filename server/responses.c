/* OpenAI's Responses API, without stored state. */
#include "conversation.h"
#include "reply.h"

static bool read_reasoning(const pippin_json *item, server_conversation *to) {
    const pippin_json *content = pippin_json_get(item, "content");
    for (size_t i = 0; pippin_json_is(content, PIPPIN_JSON_ARRAY) && i < content->count; i++)
        server_conversation_add_reasoning(to, pippin_json_get(&content->items[i], "text"));
    return true;
}

static bool read_item(const pippin_json *item, server_conversation *to) {
    const pippin_json *type = pippin_json_get(item, "type"), *id = pippin_json_get(item, "call_id");
    if (server_is_word(type, "reasoning")) return read_reasoning(item, to);
    if (server_is_word(type, "function_call"))
        return server_conversation_add_call(to, id, pippin_json_get(item, "name"), pippin_json_get(item, "arguments"));
    if (server_is_word(type, "function_call_output"))
        return server_conversation_open_result(to, id) &&
               server_conversation_add_text(to, pippin_json_get(item, "output"));
    if (pippin_json_string(type) && !server_is_word(type, "message"))
        return server_unsupported(to, " is of type %.40s, which is not supported", type->text);
    const char *role = server_role(pippin_json_get(item, "role"));
    if (!role) return server_invalid(to, ".role must be system, developer, user or assistant");
    server_conversation_open(to, role, strcmp(role, "user") != 0); /* An answer is several items. */
    return server_conversation_add_text(to, pippin_json_get(item, "content"));
}

static bool read_tool(const pippin_json *tool, server_conversation *to) {
    if (server_is_word(pippin_json_get(tool, "type"), "function"))
        return server_conversation_add_tool(to, tool, "parameters");
    return server_unsupported(to, ".type must be function");
}

static bool keep_settings(const pippin_json *root, server_conversation *to) {
    static const char *const settings[][2] = {{"instructions", "null"},
                                              {"max_output_tokens", "null"},
                                              {"metadata", "{}"},
                                              {"reasoning", "null"},
                                              {"temperature", "null"},
                                              {"top_p", "null"},
                                              {"tools", "[]"},
                                              {"tool_choice", "\"auto\""},
                                              {"parallel_tool_calls", "true"},
                                              {"text", "{\"format\":{\"type\":\"text\"}}"}};
    server_task_request *request = to->request;
    server_setting *kept = pippin_arena_new(&request->arena, server_setting, PIPPIN_COUNT(settings) + 1);
    if (!kept) return server_refuse_nomem(to->refusal);
    for (size_t i = 0; i < PIPPIN_COUNT(settings); i++) {
        const pippin_json *value = pippin_json_get(root, settings[i][0]);
        kept[i].name = settings[i][0];
        kept[i].json = pippin_json_is_set(value) ? server_task_request_keep(request, value) : settings[i][1];
        if (!kept[i].json) return server_refuse_nomem(to->refusal);
        request->body_size += strlen(kept[i].json);
    }
    request->settings = kept;
    return true;
}

bool server_read_response(const pippin_json *root, server_conversation *to) {
    const pippin_json *instructions = pippin_json_get(root, "instructions"), *input = pippin_json_get(root, "input");
    if (!keep_settings(root, to) || !server_conversation_read_list(root, "tools", read_tool, to)) return false;
    to->field = "instructions";
    if (pippin_json_is_set(instructions)) {
        server_conversation_open(to, "system", false);
        if (!server_conversation_add_text(to, instructions)) return false;
    }
    if (!pippin_json_string(input)) return server_conversation_read_list(root, "input", read_item, to);
    server_conversation_open(to, "user", false);
    return server_conversation_add_text(to, input);
}

/* ---- Replies. */

static const struct {
    const char *item, *id, *content;
    const char *delta, *done, *whole; /* The events of its text, and the member that holds all of it. */
} NAMES[] = {
    [SERVER_PART_REASONING] = {"reasoning", "rs", "reasoning_text", "response.reasoning_text.delta",
                               "response.reasoning_text.done", "text"},
    [SERVER_PART_TEXT] = {"message", "msg", "output_text", "response.output_text.delta", "response.output_text.done",
                          "text"},
    [SERVER_PART_CALL] = {"function_call", "fc", NULL, "response.function_call_arguments.delta",
                          "response.function_call_arguments.done", "arguments"},
};

static void put_text(pippin_json_writer *json, const server_part *part, bool whole) {
    pippin_json_put_text(json, NAMES[part->kind].whole, part->text.data, whole ? part->text.size : 0);
}

static void put_content(pippin_json_writer *json, const char *key, const server_part *part, bool whole) {
    pippin_json_begin_object(json, key);
    pippin_json_put_string(json, "type", NAMES[part->kind].content);
    put_text(json, part, whole);
    if (part->kind == SERVER_PART_TEXT) server_put_json(json, "annotations", "[]");
    pippin_json_end_object(json);
}

static void put_item(pippin_json_writer *json, const char *key, const server_reply *reply, const server_part *part,
                     bool whole) {
    pippin_json_begin_object(json, key);
    pippin_json_put_string(json, "type", NAMES[part->kind].item);
    server_put_id(json, "id", reply, NAMES[part->kind].id, 0, part->index);
    pippin_json_put_string(json, "status", !whole ? "in_progress" : part->cut_off ? "incomplete" : "completed");
    if (part->kind == SERVER_PART_TEXT) pippin_json_put_string(json, "role", "assistant");
    if (part->kind == SERVER_PART_REASONING) server_put_json(json, "summary", "[]");
    if (part->kind == SERVER_PART_CALL) {
        server_put_id(json, "call_id", reply, "call", 0, part->index);
        pippin_json_put_string(json, "name", part->name);
        put_text(json, part, whole);
    } else {
        pippin_json_begin_array(json, "content");
        if (whole) put_content(json, NULL, part, true);
        pippin_json_end_array(json);
    }
    pippin_json_end_object(json);
}

static void put_usage(pippin_json_writer *json, const pippin_progress *counts) {
    pippin_json_begin_object(json, "usage");
    pippin_json_put_int(json, "input_tokens", (int64_t)counts->prompt_tokens);
    pippin_json_begin_object(json, "input_tokens_details");
    pippin_json_put_int(json, "cached_tokens", (int64_t)counts->cached_tokens);
    pippin_json_put_int(json, "cache_write_tokens", 0);
    pippin_json_end_object(json);
    pippin_json_put_int(json, "output_tokens", (int64_t)counts->token_count);
    pippin_json_begin_object(json, "output_tokens_details");
    pippin_json_put_int(json, "reasoning_tokens", (int64_t)counts->reasoning_tokens);
    pippin_json_end_object(json);
    pippin_json_put_int(json, "total_tokens", (int64_t)(counts->prompt_tokens + counts->token_count));
    pippin_json_end_object(json);
}

static bool is_cut_off(const server_output *output) { return output->choices->counts.finish == PIPPIN_FINISH_LENGTH; }

/* `output` is NULL while it is in progress. */
static void put_response(pippin_json_writer *json, const char *key, const server_reply *reply,
                         const server_output *output) {
    bool cut_off = output && is_cut_off(output);
    pippin_json_begin_object(json, key);
    pippin_json_put_string(json, "id", reply->id);
    pippin_json_put_string(json, "object", "response");
    pippin_json_put_int(json, "created_at", reply->created);
    pippin_json_put_string(json, "model", reply->request->served->name);
    pippin_json_put_string(json, "status", !output ? "in_progress" : cut_off ? "incomplete" : "completed");
    pippin_json_put_null(json, "error");
    server_put_json(json, "incomplete_details", cut_off ? "{\"reason\":\"max_output_tokens\"}" : "null");
    pippin_json_begin_array(json, "output");
    server_part part;
    for (size_t i = 0; output && server_answer_part(reply->answers, i, &part); i++)
        put_item(json, NULL, reply, &part, true);
    pippin_json_end_array(json);
    for (const server_setting *at = reply->request->settings; at->name; at++) server_put_json(json, at->name, at->json);
    pippin_json_put_bool(json, "store", false);
    if (output) put_usage(json, &output->counts);
    pippin_json_end_object(json);
}

static pippin_json_writer begin_event(server_reply *reply, const char *type) {
    pippin_json_writer json = server_event_begin(reply, type);
    pippin_json_put_int(&json, "sequence_number", (int64_t)reply->events - 1);
    return json;
}

static void write_state(server_reply *reply, const char *type, const server_output *output) {
    pippin_json_writer json = begin_event(reply, type);
    put_response(&json, "response", reply, output);
    server_event_end(&json);
}

static void write_item(server_reply *reply, const server_part *part, bool whole) {
    pippin_json_writer json = begin_event(reply, whole ? "response.output_item.done" : "response.output_item.added");
    pippin_json_put_int(&json, "output_index", (int64_t)part->index);
    put_item(&json, "item", reply, part, whole);
    server_event_end(&json);
}

static pippin_json_writer begin_inner_event(server_reply *reply, const char *type, const server_part *part) {
    pippin_json_writer json = begin_event(reply, type);
    server_put_id(&json, "item_id", reply, NAMES[part->kind].id, 0, part->index);
    pippin_json_put_int(&json, "output_index", (int64_t)part->index);
    if (part->kind != SERVER_PART_CALL) pippin_json_put_int(&json, "content_index", 0);
    return json;
}

static void write_content(server_reply *reply, const server_part *part, bool whole) {
    if (part->kind == SERVER_PART_CALL) return;
    const char *type = whole ? "response.content_part.done" : "response.content_part.added";
    pippin_json_writer json = begin_inner_event(reply, type, part);
    put_content(&json, "part", part, whole);
    server_event_end(&json);
}

static void write_part(server_reply *reply, server_part_event event, const server_part *part) {
    if (event == SERVER_PART_BEGINS) {
        write_item(reply, part, false);
        write_content(reply, part, false);
        return;
    }
    bool ends = event == SERVER_PART_ENDS;
    pippin_json_writer json = begin_inner_event(reply, ends ? NAMES[part->kind].done : NAMES[part->kind].delta, part);
    if (ends)
        put_text(&json, part, true);
    else
        server_put_fresh(&json, "delta", part->text);
    if (part->kind == SERVER_PART_TEXT) server_put_json(&json, "logprobs", "[]");
    server_event_end(&json);
    if (!ends) return;
    write_content(reply, part, true);
    write_item(reply, part, true);
}

/* OpenAI's clients raise an error only for the member `error`. */
static void write_failure(server_reply *reply, const server_refusal *refusal) {
    pippin_json_writer json = begin_event(reply, "error");
    pippin_json_put_string(&json, "code", refusal->code);
    pippin_json_put_string(&json, "message", refusal->error.message);
    server_refusal_put(&json, refusal);
    server_event_end(&json);
}

void server_write_response(server_reply *reply, const server_output *output) {
    if (output->refusal.status) {
        write_failure(reply, &output->refusal);
    } else if (!reply->request->stream) {
        put_response(&(pippin_json_writer){.out = &reply->outline}, NULL, reply, output);
    } else {
        if (!reply->events) {
            write_state(reply, "response.created", NULL);
            write_state(reply, "response.in_progress", NULL);
        }
        server_reply_walk(reply, output, write_part);
        if (output->done) write_state(reply, is_cut_off(output) ? "response.incomplete" : "response.completed", output);
    }
}
