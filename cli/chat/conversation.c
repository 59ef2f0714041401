#include "chat/conversation.h"

#include "base/bytes.h"
#include "base/utf8.h"

static pippin_json_writer next_message(pippin_conversation *conversation) {
    if (conversation->messages.size) pippin_buffer_add_byte(&conversation->messages, ',');
    return (pippin_json_writer){.out = &conversation->messages};
}

pippin_status pippin_conversation_add(pippin_cli *cli, pippin_conversation *conversation, const char *role,
                                      const char *text, size_t size) {
    size_t valid = pippin_utf8_valid_prefix(text, size);
    if (valid < size)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "the %s message is not valid UTF-8 at byte %zu", role, valid);
    pippin_json_writer json = next_message(conversation);
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "role", role);
    pippin_json_put_text(&json, "content", text, size);
    pippin_json_end_object(&json);
    return pippin_buffer_status(&conversation->messages, cli->err);
}

static pippin_status add_file(pippin_cli *cli, pippin_conversation *conversation, const char *path) {
    const char *text;
    size_t size;
    const pippin_json *list;
    PIPPIN_TRY(pippin_cli_read_text(cli, path, &text, &size));
    pippin_status status = pippin_json_parse(&cli->arena, text, size, &list, cli->err);
    if (status == PIPPIN_OK && !pippin_json_is(list, PIPPIN_JSON_ARRAY))
        status = pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "expected a list of {\"role\": ..., \"content\": ...}");
    if (status != PIPPIN_OK)
        return pippin_error_prefix(cli->err, status, "%s", strcmp(path, "-") != 0 ? path : "standard input");
    for (size_t i = 0; i < list->count; i++) {
        const char *role = pippin_json_string(pippin_json_get(&list->items[i], "role"));
        if (!i && conversation->options.system && role && !strcmp(role, "system")) continue; /* --system wins. */
        pippin_json_writer json = next_message(conversation);
        pippin_json_put_value(&json, NULL, &list->items[i]);
    }
    return pippin_buffer_status(&conversation->messages, cli->err);
}

pippin_status pippin_conversation_begin(pippin_cli *cli, pippin_conversation *conversation) {
    const pippin_conversation_options *options = &conversation->options;
    const pippin_json *variables;
    if (options->variables && (pippin_json_parse(&cli->arena, options->variables, strlen(options->variables),
                                                 &variables, NULL) != PIPPIN_OK ||
                               !pippin_json_is(variables, PIPPIN_JSON_OBJECT)))
        pippin_cli_wrong_usage(cli, "--template-kwargs takes a JSON object, not '%s'", options->variables);
    if (options->system)
        PIPPIN_TRY(pippin_conversation_add(cli, conversation, "system", options->system, strlen(options->system)));
    return options->file ? add_file(cli, conversation, options->file) : PIPPIN_OK;
}

pippin_status pippin_conversation_encode(pippin_cli *cli, const pippin_conversation *conversation,
                                         const pippin_chat *chat, size_t context, size_t answer_tokens,
                                         pippin_prompt **out) {
    pippin_chat_options options = PIPPIN_CHAT_OPTIONS_INIT;
    options.variables = conversation->options.variables;
    options.parse_special = conversation->options.parse_special;
    options.no_generation_prompt = conversation->options.no_generation_prompt;
    options.truncate = conversation->options.truncate;
    options.max_tokens = context;
    if (options.truncate) options.max_tokens -= answer_tokens ? pippin_min(answer_tokens, context / 2) : context / 4;

    pippin_buffer list = {0};
    pippin_buffer_format(&list, "[%s]", pippin_buffer_text(&conversation->messages));
    pippin_status status = pippin_buffer_status(&list, cli->err);
    if (status == PIPPIN_OK) status = pippin_chat_encode(chat, list.data, list.size, &options, out, cli->err);
    if (status == PIPPIN_ERR_LIMIT && options.truncate) { /* A short answer is better than none. */
        options.max_tokens = context - 1;
        status = pippin_chat_encode(chat, list.data, list.size, &options, out, cli->err);
    }
    pippin_buffer_free(&list);
    if (status == PIPPIN_OK && (*out)->dropped_messages)
        pippin_cli_note("left out the %zu oldest messages to fit the context of %zu tokens", (*out)->dropped_messages,
                        context);
    return status;
}
