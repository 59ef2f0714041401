/* Tool calls, in the format that a model was trained on. Include <pippin.h>, not this file.
 *
 * Give the tools to pippin_chat_encode, generate under their grammar, and read the calls from the answer's `content`
 * with a parser. */
#ifndef PIPPIN_TOOLS_H
#define PIPPIN_TOOLS_H

#include "pippin/chat.h"
#include "pippin/generate.h"
#include "pippin/grammar.h"

enum { PIPPIN_MAX_TOOLS = 1024 /* On offer; also the calls of one message. */, PIPPIN_MAX_TOOL_NAME = 128 };

/* `list` is `size` bytes of JSON, as for OpenAI: [{"type": "function", "function": {"name": ..., "description": ...,
 * "parameters": ...}}, ...]. An empty list serves a conversation that has only past calls. `variables` is as in
 * pippin_chat_options. PIPPIN_ERR_UNSUPPORTED when the template has a format that pippin does not know. `chat` outlives
 * the result. */
PIPPIN_API pippin_status pippin_tools_create(const pippin_chat *chat, const char *list, size_t size,
                                             const char *variables, pippin_tools **out, pippin_error *err);
PIPPIN_API void pippin_tools_destroy(pippin_tools *tools);

typedef struct {
    size_t size;
    bool required;            /* The answer is nothing but calls. */
    bool single;              /* At most one call. */
    const char *const *names; /* Unless NULL, only these `name_count` tools may be called. */
    size_t name_count;
    const char
        *schema; /* Unless NULL, an answer without calls fits this JSON Schema, and one with calls has no text. */
} pippin_tool_choice;
#define PIPPIN_TOOL_CHOICE_INIT {sizeof(pippin_tool_choice)}

/* Any text, and then calls whose arguments fit their tools' schemas. */
PIPPIN_API pippin_status pippin_tools_grammar(const pippin_tools *tools, const pippin_tool_choice *choice,
                                              pippin_grammar **out, pippin_error *err);

typedef struct pippin_call_parser pippin_call_parser; /* For one thread at a time. Its tools outlive it. */

typedef struct {
    const char *name;
    pippin_text arguments; /* The text of a JSON object, once the call is complete. Until then, its beginning. */
    bool complete;
} pippin_tool_call;

/* An answer so far. It belongs to the parser, only grows, and may gain fields. */
typedef struct {
    pippin_text content; /* Without the calls and the white space before them. */
    const pippin_tool_call *calls;
    size_t call_count;
} pippin_answer;

/* `choice` is that of the grammar. */
PIPPIN_API pippin_status pippin_call_parser_create(const pippin_tools *tools, const pippin_tool_choice *choice,
                                                   pippin_call_parser **out, pippin_error *err);
PIPPIN_API void pippin_call_parser_destroy(pippin_call_parser *parser);
/* Takes the next piece of an answer, and holds back what may begin a call until the `last` one. The result does not
 * depend on how the text is cut. PIPPIN_ERR_FORMAT for a malformed call, which the grammar rules out. */
PIPPIN_API pippin_status pippin_call_parser_push(pippin_call_parser *parser, const char *text, size_t size, bool last,
                                                 pippin_error *err);
/* The address stays the same for the parser's life. */
PIPPIN_API const pippin_answer *pippin_call_parser_answer(const pippin_call_parser *parser);

#endif
