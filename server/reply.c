#include "reply.h"

#include <stdio.h>
#include <stdlib.h>

enum { PIECE_BYTES = 16 << 10 };

static pippin_text grown(pippin_buffer *whole, size_t sent, const pippin_buffer *piece) {
    pippin_buffer_add(whole, piece->data, piece->size);
    return (pippin_text){pippin_buffer_text(whole), whole->size, sent};
}

static pippin_status take_choice(const server_task_request *request, size_t index, const server_choice *choice,
                                 server_answer *answer, pippin_error *err) {
    answer->fresh = !answer->closed && (server_choice_has_news(choice) || choice->done);
    if (!answer->fresh) return PIPPIN_OK;
    const server_prompt *prompt = &request->prompts[index / request->n];
    if (request->echo && !answer->opened) pippin_buffer_add(&answer->content_text, prompt->text, prompt->size);
    answer->reasoning = grown(&answer->reasoning_text, answer->reasoning.size, &choice->reasoning);
    if (request->tools) {
        if (!answer->parser)
            PIPPIN_TRY(pippin_call_parser_create(request->tools, &request->choice, &answer->parser, err));
        PIPPIN_TRY(
            pippin_call_parser_push(answer->parser, choice->content.data, choice->content.size, choice->done, err));
        answer->answer = *pippin_call_parser_answer(answer->parser);
    } else {
        answer->answer.content = grown(&answer->content_text, answer->answer.content.size, &choice->content);
    }
    return answer->content_text.failed || answer->reasoning_text.failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}

static pippin_status take_output(server_reply *reply, const server_output *output, pippin_error *err) {
    if (!reply->answers) reply->answers = calloc(output->choice_count, sizeof *reply->answers);
    if (!reply->answers) return pippin_fail_nomem(err);
    for (size_t i = 0; i < output->choice_count; i++)
        PIPPIN_TRY(take_choice(reply->request, i, &output->choices[i], &reply->answers[i], err));
    return PIPPIN_OK;
}

void server_reply_begin(server_reply *reply, server_output *output) {
    pippin_buffer_truncate(&reply->outline, 0);
    pippin_buffer_truncate(&reply->lists, 0);
    reply->written = reply->list = reply->item = 0;
    pippin_error err;
    if (!output->refusal.status && take_output(reply, output, &err) != PIPPIN_OK)
        server_refusal_set(&output->refusal, 500, "internal_error", NULL, "%s", err.message);
    if (output->refusal.status) output->done = true;
    server_task_kind kind = reply->request->kind;
    (kind == SERVER_TASK_RESPONSE  ? server_write_response
     : kind == SERVER_TASK_MESSAGE ? server_write_message
                                   : server_write_completion)(reply, output);
}

static void copy_outline(server_reply *reply, size_t end, pippin_buffer *out) {
    pippin_buffer_add(out, pippin_buffer_text(&reply->outline) + reply->written, end - reply->written);
    reply->written = end;
}

void server_reply_continue(server_reply *reply, const server_output *output, pippin_buffer *out) {
    out->failed |= reply->outline.failed || reply->lists.failed;
    for (; reply->list < reply->lists.size / sizeof(server_token_list); reply->list++, reply->item = 0) {
        const server_token_list *list = (const server_token_list *)reply->lists.data + reply->list;
        const server_choice *choice = &output->choices[list->choice];
        const pippin_token_value *values = (const void *)choice->logprobs.data;
        size_t stride = choice->counts.top_count + 1, items = choice->logprobs.size / sizeof *values / stride;
        copy_outline(reply, list->offset, out);
        for (; reply->item < items; reply->item++) {
            if (out->size >= PIECE_BYTES || out->failed) return;
            if (reply->item) pippin_buffer_add_byte(out, ',');
            list->put(&(pippin_json_writer){.out = out}, reply, &reply->answers[list->choice],
                      values + reply->item * stride, stride);
        }
    }
    copy_outline(reply, reply->outline.size, out);
}

void server_reply_free(server_reply *reply) {
    for (size_t i = 0; reply->answers && i < server_task_request_choices(reply->request); i++) {
        pippin_buffer_free(&reply->answers[i].content_text);
        pippin_buffer_free(&reply->answers[i].reasoning_text);
        pippin_call_parser_destroy(reply->answers[i].parser);
    }
    free(reply->answers);
    pippin_buffer_free(&reply->outline);
    pippin_buffer_free(&reply->lists);
}

bool server_answer_part(const server_answer *answer, size_t index, server_part *out) {
    size_t text = answer->reasoning.size > 0, calls = text + (answer->answer.content.size > 0);
    if (index >= calls + answer->answer.call_count) return false;
    if (index < text) {
        *out = (server_part){SERVER_PART_REASONING, index, answer->reasoning};
    } else if (index < calls) {
        *out = (server_part){SERVER_PART_TEXT, index, answer->answer.content};
    } else {
        const pippin_tool_call *call = &answer->answer.calls[index - calls];
        *out = (server_part){SERVER_PART_CALL, index, call->arguments, call->name, !call->complete};
    }
    return true;
}

bool server_answer_awaits_results(const server_answer *answer, const server_choice *choice) {
    size_t count = answer->answer.call_count;
    return count && answer->answer.calls[count - 1].complete && choice->counts.finish == PIPPIN_FINISH_STOP;
}

void server_reply_walk(server_reply *reply, const server_output *output, server_part_writer *write) {
    server_answer *answer = reply->answers;
    for (server_part part, next; answer->fresh && server_answer_part(answer, answer->ended, &part); answer->ended++) {
        if (answer->begun == answer->ended) answer->begun++, write(reply, SERVER_PART_BEGINS, &part);
        if (part.text.fresh < part.text.size) write(reply, SERVER_PART_GROWS, &part);
        if (!output->choices->done && !server_answer_part(answer, part.index + 1, &next)) break;
        write(reply, SERVER_PART_ENDS, &part);
    }
}

pippin_json_writer server_event_begin(server_reply *reply, const char *type) {
    pippin_json_writer json = {.out = &reply->outline};
    pippin_buffer_format(json.out, "event: %s\ndata: ", type);
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "type", type);
    reply->events++;
    return json;
}

void server_event_end(pippin_json_writer *json) {
    pippin_json_end_object(json);
    pippin_buffer_add_text(json->out, "\n\n");
}

void server_put_id(pippin_json_writer *json, const char *key, const server_reply *reply, const char *prefix,
                   size_t choice, size_t part) {
    char id[96];
    snprintf(id, sizeof id, "%s_%s_%zu_%zu", prefix, reply->id, choice, part);
    pippin_json_put_string(json, key, id);
}

void server_put_json(pippin_json_writer *json, const char *key, const char *text) {
    /* An integer is written as it is spelled. */
    pippin_json_put_value(json, key, &(pippin_json){.kind = PIPPIN_JSON_INTEGER, .count = strlen(text), .text = text});
}
