#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "chat/answer.h"
#include "commands/commands.h"
#include "model.h"
#include "options.h"

#define DEFAULT_MODEL "HuggingFaceTB/SmolLM2-360M-Instruct"

typedef struct {
    const char *model_name;
    pippin_cli_model_options model;
    pippin_conversation conversation;
    pippin_generate_options generate;
    const char *prompt; /* NULL when there is none. */
    size_t prompt_size;
    const char *schema, *regex;
    pippin_cli_list choices;
    bool raw, interactive;
} run_request;

/* A lone word is taken for a model, so that a mistyped path is an error and not a download of the default. */
static bool looks_like_prompt(const char *text) {
    if (!strcmp(text, "-")) return true;
    return strpbrk(text, " \t\n") && access(text, F_OK) && text[0] != '/' && text[0] != '.' &&
           !pippin_hub_is_package(text);
}

static void parse_arguments(pippin_cli *cli, run_request *run) {
    pippin_generate_options *generate = &run->generate;
    pippin_conversation_options *chat = &run->conversation.options;
    int64_t top_k = PIPPIN_MODEL_DEFAULT, seed = -1;
    pippin_cli_list stops = {0};
    run->model.drafts_by_default = true;
    const pippin_cli_option options[] = {
        {"raw", NULL, "Continue the prompt as it is, without the chat template", .flag = &run->raw},
        PIPPIN_CLI_CONVERSATION_OPTIONS(chat),
        {"truncate", NULL, "Leave out the oldest turns when the context is too short", .flag = &chat->truncate},
        {"max-new-tokens", "N", "The longest answer (default: the model's limit, or a full context)",
         .size = &generate->max_tokens, .min = 1, .max = INT32_MAX},
        {"stop", "TEXT", "End the answer before this text; may repeat", .list = &stops},
        {"json-schema", "FILE", "Answer in JSON that fits this schema; text that starts with { is the schema itself",
         .text = &run->schema},
        {"regex", "PATTERN", "Answer with text that matches this as a whole", .text = &run->regex},
        {"choice", "TEXT", "Answer with one of these texts; may repeat", .list = &run->choices},
        {"temperature", "T", "0 is greedy. This and the next four default to the model's own",
         .real = &generate->temperature, .max = 1000},
        {"top-k", "K", "Sample from the K likeliest tokens; 0 is off", .integer = &top_k, .max = INT32_MAX},
        {"top-p", "P", "Sample from the likeliest tokens that add up to P; 1 is off", .real = &generate->top_p,
         .max = 1},
        {"min-p", "P", "Drop tokens below P times the likeliest; 0 is off", .real = &generate->min_p, .max = 1},
        {"repetition-penalty", "R", "Make tokens already seen less likely; 1 is off",
         .real = &generate->repetition_penalty, .min = 0.001, .max = 1000},
        {"seed", "N", "Make sampling repeatable", .integer = &seed, .max = (double)INT64_MAX},
        PIPPIN_CLI_ENCODING_OPTION(cli, "piped text and --messages"),
        PIPPIN_CLI_DRAFT_OPTIONS(&run->model, "auto"),
        PIPPIN_CLI_TOKENIZER_OPTION(&run->model),
        PIPPIN_CLI_MODEL_OPTIONS(&run->model),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 0, 2);
    size_t next = 0;
    bool has_model = operands.count == 2 || (operands.count == 1 && !looks_like_prompt(operands.items[0]));
    run->model_name = has_model ? operands.items[next++] : DEFAULT_MODEL;
    if (next < operands.count) run->prompt = operands.items[next];

    generate->top_k = (int32_t)top_k;
    generate->seeded = seed >= 0;
    generate->seed = (uint64_t)seed;
    generate->stop = stops.items;
    generate->stop_count = stops.count;
    for (size_t i = 0; i < stops.count; i++)
        if (!*stops.items[i]) pippin_cli_wrong_usage(cli, "--stop takes some text");
    if (!!run->schema + !!run->regex + !!run->choices.count > 1)
        pippin_cli_wrong_usage(cli, "give only one of --json-schema, --regex and --choice");
    if (run->raw && (chat->system || chat->file || chat->variables || chat->truncate))
        pippin_cli_wrong_usage(cli, "--raw goes with none of --system, --messages, --template-kwargs and --truncate");
}

/* Whether standard input is a pipe or a file, other than that of --messages. It may be closed, or a device. */
static bool has_document(const char *messages) {
    struct stat input, other;
    if (fstat(STDIN_FILENO, &input) || S_ISCHR(input.st_mode)) return false;
    if (!messages) return true;
    return strcmp(messages, "-") != 0 &&
           (stat(messages, &other) || other.st_dev != input.st_dev || other.st_ino != input.st_ino);
}

/* As in Ollama, the document comes first, then a space and PROMPT. */
static pippin_status add_document(pippin_cli *cli, run_request *run) {
    const char *document;
    size_t size;
    PIPPIN_TRY((run->raw ? pippin_cli_read_exact : pippin_cli_read_text)(cli, "-", &document, &size));
    if (!size) return PIPPIN_OK;
    size_t gap = run->prompt_size && !run->raw;
    char *joined = pippin_cli_need(pippin_arena_alloc(&cli->arena, size + gap + run->prompt_size + 1, 1));
    memcpy(joined, document, size);
    memset(joined + size, ' ', gap);
    if (run->prompt) memcpy(joined + size + gap, run->prompt, run->prompt_size);
    run->prompt = joined;
    run->prompt_size += size + gap;
    return PIPPIN_OK;
}

static pippin_status read_prompt(pippin_cli *cli, run_request *run) {
    const char *messages = run->conversation.options.file;
    bool asked = run->prompt && !strcmp(run->prompt, "-"), needed = !run->prompt && !messages;
    run->interactive = needed && isatty(STDIN_FILENO);
    if (run->interactive && run->raw) pippin_cli_wrong_usage(cli, "--raw needs a PROMPT");
    if (asked) run->prompt = NULL;
    if (run->prompt) run->prompt_size = strlen(run->prompt);
    if (asked || has_document(messages)) PIPPIN_TRY(add_document(cli, run));
    if (!run->prompt && !run->interactive && (asked || needed))
        pippin_cli_wrong_usage(cli, "there is no PROMPT, and standard input is empty");
    if (run->raw) return PIPPIN_OK;
    PIPPIN_TRY(pippin_conversation_begin(cli, &run->conversation));
    if (!run->prompt) return PIPPIN_OK;
    return pippin_conversation_add(cli, &run->conversation, "user", run->prompt, run->prompt_size);
}

static pippin_status read_grammar(pippin_cli *cli, const run_request *run, pippin_grammar **out) {
    const char *text = run->schema ? run->schema : run->regex, *source = run->schema ? "--json-schema" : "--regex";
    if (!text)
        return run->choices.count ? pippin_grammar_from_choices(run->choices.items, run->choices.count, out, cli->err)
                                  : PIPPIN_OK;
    size_t size = strlen(text);
    if (run->schema && text[strspn(text, " \t\r\n")] != '{')
        PIPPIN_TRY(pippin_cli_read_text(cli, source = run->schema, &text, &size));
    pippin_status status =
        (run->schema ? pippin_grammar_from_schema : pippin_grammar_from_regex)(text, size, out, cli->err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(cli->err, status, "%s", source);
}

static pippin_status continue_text(const pippin_answerer *answerer, const char *text, size_t size) {
    int32_t *ids;
    size_t count;
    PIPPIN_TRY(pippin_tokenizer_encode_at_most(pippin_chat_tokenizer(answerer->chat), text, size,
                                               PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL,
                                               answerer->context, &ids, &count, answerer->cli->err));
    pippin_status status = pippin_answer_tokens(answerer, ids, count);
    pippin_free(ids);
    return status;
}

static void *read_tokenizer(void *model) {
    pippin_model_chat(model, &(const pippin_chat *){NULL}, NULL);
    return NULL;
}

/* The tokenizer is read while the weights load. A failure of either is met again by the call that needs it. */
static void load_together(pippin_model *model) {
    const pippin_model_info *info = pippin_model_describe(model);
    pthread_t reader;
    if (!info->tokenizer_folder || !info->context || pthread_create(&reader, NULL, read_tokenizer, model)) return;
    pippin_model_prepare(model, NULL);
    pthread_join(reader, NULL);
}

static pippin_status answer(pippin_cli *cli, run_request *run, pippin_model *model) {
    pippin_answerer answerer = {.cli = cli,
                                .context = pippin_model_describe(model)->context,
                                .options = run->generate,
                                .drafts = run->model.draft && strcmp(run->model.draft, "none") != 0};
    load_together(model);
    PIPPIN_TRY(pippin_model_chat(model, &answerer.chat, cli->err));
    PIPPIN_TRY(pippin_session_create(model, &answerer.session, cli->err));
    const char *notice = pippin_session_notice(answerer.session);
    if (notice) pippin_cli_note("%s", notice);
    pippin_status status = pippin_model_prepare(model, cli->err);
    if (status == PIPPIN_OK)
        status = run->interactive ? pippin_chat_in_terminal(answerer, &run->conversation)
                 : run->raw       ? continue_text(&answerer, run->prompt, run->prompt_size)
                                  : pippin_answer_conversation(&answerer, &run->conversation);
    pippin_session_destroy(answerer.session);
    return status;
}

pippin_status pippin_command_run(pippin_cli *cli) {
    run_request run = {.generate = PIPPIN_GENERATE_OPTIONS_INIT};
    parse_arguments(cli, &run);
    pippin_model *model = NULL;
    pippin_grammar *grammar = NULL;
    pippin_status status = read_grammar(cli, &run, &grammar);
    run.generate.grammar = grammar;
    run.generate.split_reasoning = grammar && !run.raw; /* So that standard output holds the grammar's text alone. */
    if (status == PIPPIN_OK) status = read_prompt(cli, &run);
    if (status == PIPPIN_OK) status = pippin_cli_open_text_model(cli, run.model_name, &run.model, &model);
    if (status == PIPPIN_OK) status = answer(cli, &run, model);
    pippin_cli_close_model(model);
    pippin_grammar_destroy(grammar);
    pippin_buffer_free(&run.conversation.messages);
    return status;
}
