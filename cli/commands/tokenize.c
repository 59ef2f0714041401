#include "base/tokenizer_file.h"
#include "chat/conversation.h"
#include "commands/commands.h"
#include "model.h"
#include "options.h"

static pippin_status print_tokens(pippin_cli *cli, const int32_t *ids, size_t count, const char *text, size_t size) {
    pippin_buffer out = {0};
    if (cli->json) {
        pippin_json_writer json = {.out = &out};
        pippin_json_begin_object(&json, NULL);
        pippin_cli_put_ids(&json, "ids", ids, count);
        pippin_json_put_text(&json, "text", text, size);
        pippin_json_end_object(&json);
    } else {
        for (size_t i = 0; i < count; i++) pippin_buffer_format(&out, "%s%d", i ? " " : "", (int)ids[i]);
    }
    return pippin_cli_print_buffer(cli, &out);
}

static pippin_status tokenize_input(pippin_cli *cli, const pippin_tokenizer *tokenizer, unsigned flags) {
    const char *input;
    int32_t *ids;
    size_t size, count;
    PIPPIN_TRY(pippin_cli_read_exact(cli, "-", &input, &size));
    pippin_status status = pippin_tokenizer_encode(tokenizer, input, size, flags, &ids, &count, cli->err);
    if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "standard input");
    char *text = NULL;
    if (cli->json) status = pippin_tokenizer_decode(tokenizer, ids, count, 0, &text, &size, cli->err);
    if (status == PIPPIN_OK) status = print_tokens(cli, ids, count, text, size);
    pippin_free(text);
    pippin_free(ids);
    return status;
}

static pippin_status tokenize_messages(pippin_cli *cli, const pippin_chat *chat, pippin_conversation *conversation) {
    pippin_prompt *prompt;
    PIPPIN_TRY(pippin_conversation_begin(cli, conversation));
    PIPPIN_TRY(pippin_conversation_encode(cli, conversation, chat, 0, 0, &prompt));
    pippin_status status = print_tokens(cli, prompt->ids, prompt->count, prompt->text, prompt->text_size);
    pippin_prompt_free(prompt);
    return status;
}

pippin_status pippin_command_tokenize(pippin_cli *cli) {
    pippin_conversation conversation = {0};
    pippin_conversation_options *messages = &conversation.options;
    bool bare = false, literal = false;
    const pippin_cli_option options[] = {
        PIPPIN_CLI_CONVERSATION_OPTIONS(messages),
        {"no-generation-prompt", NULL, "Do not open the assistant's turn", .flag = &messages->no_generation_prompt},
        {"no-add-special", NULL, "Add nothing, such as BOS, around plain input", .flag = &bare},
        {"no-parse-special", NULL, "Keep text such as <|im_end|> in plain input as text", .flag = &literal},
        PIPPIN_CLI_ENCODING_OPTION(cli, "the input"),
        {0},
    };
    const char *name = pippin_cli_parse(cli, options, 1, 1).items[0], *path = NULL;
    if (!messages->file && (messages->system || messages->variables || messages->no_generation_prompt))
        pippin_cli_wrong_usage(cli, "--system, --template-kwargs and --no-generation-prompt need --messages");
    PIPPIN_TRY(pippin_cli_locate(cli, name, PIPPIN_WANT_TOKENIZER, &path));

    pippin_model *model = NULL;
    pippin_chat *opened = NULL;
    const pippin_chat *chat = NULL;
    pippin_status status;
    if (pippin_hub_is_package(path) && !pippin_tokenizer_file_in(pippin_cli_format(cli, "%s/..", path))) {
        /* Its metadata may name one. */
        status = pippin_cli_open_text_model(cli, path, &(pippin_cli_model_options){0}, &model);
        if (status == PIPPIN_OK) status = pippin_model_chat(model, &chat, cli->err);
    } else {
        status = pippin_chat_open(path, &opened, cli->err);
        chat = opened;
    }
    unsigned flags = (bare ? 0 : PIPPIN_ENCODE_ADD_SPECIAL) | (literal ? 0 : PIPPIN_ENCODE_PARSE_SPECIAL);
    if (status == PIPPIN_OK)
        status = messages->file ? tokenize_messages(cli, chat, &conversation)
                                : tokenize_input(cli, pippin_chat_tokenizer(chat), flags);
    pippin_buffer_free(&conversation.messages);
    pippin_chat_close(opened);
    pippin_model_close(model);
    return status;
}
