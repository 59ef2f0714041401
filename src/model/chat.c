/* Messages to token ids. */
#include "pippin/chat.h"

#include <stdlib.h>

#include "base/file.h"
#include "model/locate.h"
#include "text/chat.h"
#include "text/tokenizer.h"
#include "text/tool_probe.h"

struct pippin_chat {
    pippin_tokenizer *tokenizer;
    pippin_chat_template *template;
    pippin_status template_status; /* Kept for whoever first needs the template. */
    pippin_error template_error;
};

static pippin_status load(pippin_chat *chat, const char *path, const char *folder, pippin_error *err) {
    PIPPIN_TRY(pippin_tokenizer_open(pippin_is_file(path) ? path : folder, &chat->tokenizer, err));
    chat->template_status = pippin_chat_template_open(folder, &chat->template, &chat->template_error);
    if (chat->template) {
        const pippin_buffer *literals = pippin_chat_template_literals(chat->template);
        pippin_tokenizer_add_marks(chat->tokenizer, literals->data, literals->size);
    }
    return chat->template_status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(err) : PIPPIN_OK;
}

pippin_status pippin_chat_open(const char *path, pippin_chat **out, pippin_error *err) {
    *out = NULL;
    pippin_arena arena = {0};
    pippin_chat *chat = calloc(1, sizeof *chat);
    const char *folder = pippin_locate_companions(&arena, path);
    pippin_status status = chat && folder ? load(chat, path, folder, err) : pippin_fail_nomem(err);
    pippin_arena_free(&arena);
    if (status == PIPPIN_OK)
        *out = chat;
    else
        pippin_chat_close(chat);
    return status;
}

void pippin_chat_close(pippin_chat *chat) {
    if (!chat) return;
    pippin_chat_template_close(chat->template);
    pippin_tokenizer_close(chat->tokenizer);
    free(chat);
}

const pippin_tokenizer *pippin_chat_tokenizer(const pippin_chat *chat) { return chat->tokenizer; }

typedef struct {
    const pippin_chat *chat;
    pippin_chat_options options;
    pippin_arena arena;
    pippin_chat_input input;
    struct tm time;
    pippin_buffer text, ranges, ids;
    size_t dropped;
} encoder;

static size_t id_count(const encoder *work) { return work->ids.size / sizeof(int32_t); }

static pippin_status parse(pippin_arena *arena, const char *what, const char *text, size_t size,
                           const pippin_json **out, pippin_error *err) {
    pippin_status status = pippin_json_parse(arena, text, size, out, err);
    if (status == PIPPIN_OK || status == PIPPIN_ERR_NOMEM) return status;
    return pippin_error_prefix(err, PIPPIN_ERR_ARGUMENT, "%s", what);
}

static pippin_status parse_variables(pippin_arena *arena, const char *text, const pippin_json **out,
                                     pippin_error *err) {
    *out = NULL;
    if (!text) return PIPPIN_OK;
    PIPPIN_TRY(parse(arena, "the template's variables", text, strlen(text), out, err));
    if ((*out)->kind == PIPPIN_JSON_OBJECT) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the template's variables must be a JSON object");
}

static const char *role_of(const pippin_json *message) { return pippin_json_string(pippin_json_get(message, "role")); }

static pippin_status read_input(encoder *work, const char *text, size_t size, pippin_error *err) {
    pippin_chat_input *input = &work->input;
    PIPPIN_TRY(parse(&work->arena, "the messages", text, size, &input->messages, err));
    if (input->messages->kind != PIPPIN_JSON_ARRAY || !input->messages->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the messages must be a JSON array with at least one message");
    for (size_t i = 0; i < input->messages->count; i++)
        if (!role_of(&input->messages->items[i]))
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "message %zu is not an object with a \"role\"", i + 1);

    PIPPIN_TRY(parse_variables(&work->arena, work->options.variables, &input->variables, err));
    input->tools = work->options.tools;
    input->continue_final_message = work->options.continue_final_message;
    input->add_generation_prompt = !work->options.no_generation_prompt && !input->continue_final_message;
    time_t seconds = (time_t)work->options.time;
    if (seconds && !(input->now = gmtime_r(&seconds, &work->time)))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the template's time is out of range");
    return PIPPIN_OK;
}

/* PIPPIN_ERR_LIMIT when the prompt does not fit. */
static pippin_status render(encoder *work, const pippin_json *messages, pippin_error *err) {
    pippin_buffer_truncate(&work->text, 0);
    pippin_buffer_truncate(&work->ranges, 0);
    pippin_buffer_truncate(&work->ids, 0);
    pippin_chat_input input = work->input;
    input.messages = messages;
    PIPPIN_TRY(pippin_chat_template_render(work->chat->template, &input, &work->text,
                                           work->options.parse_special ? NULL : &work->ranges, err));
    pippin_encode_rules rules = {.flags = PIPPIN_ENCODE_PARSE_SPECIAL,
                                 .plain = (const void *)work->ranges.data,
                                 .plain_count = work->ranges.size / sizeof(pippin_text_range),
                                 .room = work->options.max_tokens};
    PIPPIN_TRY(pippin_tokenizer_append(work->chat->tokenizer, pippin_buffer_text(&work->text), work->text.size, rules,
                                       &work->ids, err));
    if (!rules.room || id_count(work) <= rules.room) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt has %zu tokens%s, but there is room for %zu", id_count(work),
                       work->dropped ? " even without its older turns" : "", rules.room);
}

/* Renders the first `head` messages and those from `resume` on. `items` has room for all. */
static pippin_status render_without(encoder *work, pippin_json *items, size_t head, size_t resume, pippin_error *err) {
    const pippin_json *all = work->input.messages;
    memcpy(items, all->items, head * sizeof *items);
    memcpy(items + head, all->items + resume, (all->count - resume) * sizeof *items);
    work->dropped = resume - head;
    return render(work, &(pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = all->count - work->dropped, .items = items},
                  err);
}

/* A turn starts at a user's message, so answers and tool results leave with their question. `err` says why
 * the whole does not fit. */
static pippin_status drop_oldest_turns(encoder *work, pippin_error *err) {
    const pippin_json *all = work->input.messages;
    size_t *starts = pippin_arena_new(&work->arena, size_t, all->count);
    pippin_json *items = pippin_arena_new(&work->arena, pippin_json, all->count);
    if (!starts || !items) return pippin_fail_nomem(err);
    size_t head = 0, turns = 0;
    for (size_t i = 0; i < all->count; i++) {
        const char *role = role_of(&all->items[i]);
        if (i == head && (!strcmp(role, "system") || !strcmp(role, "developer"))) head++;
        if (i > head && !strcmp(role, "user")) starts[turns++] = i;
    }
    if (!turns) return PIPPIN_ERR_LIMIT;

    size_t low = 0, high = turns - 1; /* Bisects for the earliest start that fits, or else the last. */
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        pippin_status status = render_without(work, items, head, starts[middle], err);
        if (status != PIPPIN_OK && status != PIPPIN_ERR_LIMIT) return status;
        if (status == PIPPIN_OK)
            high = middle;
        else
            low = middle + 1;
    }
    return render_without(work, items, head, starts[low], err);
}

static pippin_status encode(encoder *work, const char *messages, size_t size, pippin_prompt **out, pippin_error *err) {
    PIPPIN_TRY(read_input(work, messages, size, err));
    pippin_error cause; /* The caller's is written only on failure. */
    pippin_status status = render(work, work->input.messages, &cause);
    if (status == PIPPIN_ERR_LIMIT && work->options.truncate && work->options.max_tokens)
        status = drop_oldest_turns(work, &cause);
    if (status != PIPPIN_OK) return pippin_fail(err, status, "%s", cause.message);

    pippin_prompt *prompt = malloc(sizeof *prompt + work->ids.size + work->text.size + 1);
    if (!prompt) return pippin_fail_nomem(err);
    int32_t *ids = memcpy(prompt + 1, pippin_buffer_text(&work->ids), work->ids.size);
    char *text = memcpy(ids + id_count(work), pippin_buffer_text(&work->text), work->text.size + 1);
    *prompt = (pippin_prompt){.text = text,
                              .text_size = work->text.size,
                              .ids = ids,
                              .count = id_count(work),
                              .dropped_messages = work->dropped};
    *out = prompt;
    return PIPPIN_OK;
}

pippin_status pippin_chat_encode(const pippin_chat *chat, const char *messages, size_t size,
                                 const pippin_chat_options *options, pippin_prompt **out, pippin_error *err) {
    *out = NULL;
    encoder work = {.chat = chat, .options = PIPPIN_CHAT_OPTIONS_INIT};
    PIPPIN_TRY(pippin_options_merge(&work.options, sizeof work.options, options, err));
    if (!chat->template) return pippin_fail(err, chat->template_status, "%s", chat->template_error.message);
    pippin_status status = encode(&work, messages, size, out, err);
    pippin_buffer_free(&work.text);
    pippin_buffer_free(&work.ranges);
    pippin_buffer_free(&work.ids);
    pippin_arena_free(&work.arena);
    return status;
}

void pippin_prompt_free(pippin_prompt *prompt) { free(prompt); }

static pippin_status read_tools(pippin_tools *tools, const pippin_chat *chat, const char *text, size_t size,
                                const char *given, pippin_error *err) {
    const pippin_json *list, *variables;
    tools->tokenizer = chat->tokenizer;
    PIPPIN_TRY(parse(&tools->arena, "the tools", text, size, &list, err));
    PIPPIN_TRY(pippin_tools_read(tools, list, err));
    PIPPIN_TRY(parse_variables(&tools->arena, given, &variables, err));
    return pippin_tools_probe(tools, chat->template, variables, err);
}

pippin_status pippin_tools_create(const pippin_chat *chat, const char *list, size_t size, const char *variables,
                                  pippin_tools **out, pippin_error *err) {
    *out = NULL;
    if (!chat->template) return pippin_fail(err, chat->template_status, "%s", chat->template_error.message);
    pippin_tools *tools = calloc(1, sizeof *tools);
    pippin_status status = tools ? read_tools(tools, chat, list, size, variables, err) : pippin_fail_nomem(err);
    if (status == PIPPIN_OK)
        *out = tools;
    else
        pippin_tools_destroy(tools);
    return status;
}
