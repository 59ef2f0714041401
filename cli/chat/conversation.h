/* The messages so far, and the prompt that they make. */
#ifndef PIPPIN_CLI_CONVERSATION_H
#define PIPPIN_CLI_CONVERSATION_H

#include "cli.h"

typedef struct {
    const char *system, *file, *variables;
    bool parse_special, no_generation_prompt, truncate;
} pippin_conversation_options;

/* Rows for a command's table of options; `to` points at a pippin_conversation_options. */
// clang-format off
#define PIPPIN_CLI_CONVERSATION_OPTIONS(to) \
    {"system", "TEXT", "The system message", .text = &(to)->system}, \
    {"messages", "FILE", "A JSON list of {role, content}; - is standard input", .text = &(to)->file}, \
    {"template-kwargs", "JSON", "Template variables, such as {\"enable_thinking\": false}", .text = &(to)->variables}, \
    {"parse-special", NULL, "Let text such as <|im_end|> in a message be a control token", .flag = &(to)->parse_special}
// clang-format on

typedef struct {
    pippin_conversation_options options;
    pippin_buffer messages; /* JSON objects between commas. Truncating it to an earlier size forgets later ones. */
} pippin_conversation;

/* Checks the options, and adds the system message and those of the file. */
pippin_status pippin_conversation_begin(pippin_cli *cli, pippin_conversation *conversation);
pippin_status pippin_conversation_add(pippin_cli *cli, pippin_conversation *conversation, const char *role,
                                      const char *text, size_t size);
/* With the option `truncate`, old turns are left out to make room in `context` for an answer of `answer_tokens`
 * (0: of unknown length). */
pippin_status pippin_conversation_encode(pippin_cli *cli, const pippin_conversation *conversation,
                                         const pippin_chat *chat, size_t context, size_t answer_tokens,
                                         pippin_prompt **out);

#endif
