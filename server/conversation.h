/* The messages and tools of a request, in the library's form, which is that of OpenAI's chat. */
#ifndef PIPPIN_SERVER_CONVERSATION_H
#define PIPPIN_SERVER_CONVERSATION_H

#include "request.h"

typedef struct {
    server_task_request *request;
    server_refusal *refusal;
    const char *field; /* The member that is being read, and its item, for messages. */
    size_t index;      /* SIZE_MAX: it is no list. */
    pippin_buffer message_text, tool_text;
    pippin_json_writer messages, tools;
    bool has_calls; /* Or results. */

    /* The open message. Further members go straight to `messages`. */
    const char *role;
    pippin_buffer content, reasoning, call_text;
    pippin_json_writer calls;
    size_t parts;
} server_conversation;

/* Each route's translation. */
bool server_read_chat(const pippin_json *root, server_conversation *to);
bool server_read_response(const pippin_json *root, server_conversation *to);
bool server_read_message(const pippin_json *root, server_conversation *to);

/* Runs the translation for the request's kind, and gives the request its prompt and its tools. */
bool server_conversation_read(const pippin_json *root, server_task_request *request, server_refusal *refusal);

typedef bool server_item_reader(const pippin_json *item, server_conversation *to);
/* Reads each item of the list `field`, which may be absent. */
bool server_conversation_read_list(const pippin_json *root, const char *field, server_item_reader *read,
                                   server_conversation *to);
/* The macros evaluate to false. The message starts with the place, as in "messages[2]". */
PIPPIN_PRINTF(3) void server_conversation_refuse(server_conversation *at, const char *code, const char *format, ...);
#define server_invalid(at, ...) (server_conversation_refuse((at), "invalid_value", __VA_ARGS__), false)
#define server_unsupported(at, ...) (server_conversation_refuse((at), "unsupported_value", __VA_ARGS__), false)

/* The template's word for a system, developer, user or assistant role; else NULL. */
const char *server_role(const pippin_json *role);
/* Opens a message. With `join`, one of that role that is open goes on. */
void server_conversation_open(server_conversation *to, const char *role, bool join);
/* Adds a string, a text part or a list of them to the open message, with a line break between parts. */
bool server_conversation_add_text(server_conversation *to, const pippin_json *content);
/* These open the message that they need. */
void server_conversation_add_reasoning(server_conversation *to, const pippin_json *text);
bool server_conversation_add_call(server_conversation *to, const pippin_json *id, const pippin_json *name,
                                  const pippin_json *arguments);
bool server_conversation_open_result(server_conversation *to, const pippin_json *id);
/* `function` has a name and perhaps a description. Its schema is the member `parameters`. */
bool server_conversation_add_tool(server_conversation *to, const pippin_json *function, const char *parameters);

#endif
