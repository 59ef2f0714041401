/* Renders the chat template of each request in a JSON file, and prints an array of results.
 * A request has "folder", "messages", and optionally "variables", "add_generation_prompt" and "now" (Unix time, UTC).
 * A result has "text" and "ranges", or "status" and "error". */
#include <stdio.h>

#include "text/chat.h"
#include "text/tokenizer.h"

static pippin_status render(const pippin_json *request, pippin_buffer *text, pippin_buffer *ranges, pippin_error *err) {
    pippin_chat_input input = {pippin_json_get(request, "messages"), pippin_json_get(request, "variables")};
    pippin_json_bool(pippin_json_get(request, "add_generation_prompt"), &input.add_generation_prompt);
    int64_t seconds;
    struct tm now;
    if (pippin_json_int(pippin_json_get(request, "now"), &seconds)) input.now = gmtime_r(&(time_t){seconds}, &now);
    pippin_chat_template *chat;
    PIPPIN_TRY(pippin_chat_template_open(pippin_json_string(pippin_json_get(request, "folder")), &chat, err));
    pippin_status status = pippin_chat_template_render(chat, &input, text, ranges, err);
    pippin_chat_template_close(chat);
    return status;
}

static void put_result(pippin_json_writer *writer, const pippin_json *request) {
    pippin_buffer text = {0}, ranges = {0};
    pippin_error err;
    pippin_status status = render(request, &text, &ranges, &err);
    pippin_json_begin_object(writer, NULL);
    if (status == PIPPIN_OK) {
        pippin_json_put_text(writer, "text", pippin_buffer_text(&text), text.size);
        pippin_json_begin_array(writer, "ranges");
        const pippin_text_range *range = (const pippin_text_range *)ranges.data;
        for (size_t i = 0; i < ranges.size / sizeof *range; i++) {
            pippin_json_begin_array(writer, NULL);
            pippin_json_put_int(writer, NULL, (int64_t)range[i].begin);
            pippin_json_put_int(writer, NULL, (int64_t)range[i].end);
            pippin_json_end_array(writer);
        }
        pippin_json_end_array(writer);
    } else {
        pippin_json_put_int(writer, "status", status);
        pippin_json_put_string(writer, "error", err.message);
    }
    pippin_json_end_object(writer);
    pippin_buffer_free(&text);
    pippin_buffer_free(&ranges);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pippin_arena arena = {0};
    pippin_buffer out = {0};
    pippin_error err;
    const pippin_json *requests;
    pippin_status status = pippin_json_read_file(&arena, argv[1], &requests, &err);
    if (status == PIPPIN_OK) {
        pippin_json_writer writer = {.out = &out};
        pippin_json_begin_array(&writer, NULL);
        for (size_t i = 0; i < requests->count; i++) put_result(&writer, &requests->items[i]);
        pippin_json_end_array(&writer);
        puts(pippin_buffer_text(&out));
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    pippin_buffer_free(&out);
    pippin_arena_free(&arena);
    return status != PIPPIN_OK;
}
